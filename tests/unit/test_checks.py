"""The diagnoses of one node, on facts alone."""

import ast
import json
import re
from dataclasses import asdict, replace

import pytest
from support.bindings import line_of
from support.commands import HELPER
from ucx_check import checks
from ucx_check.bindings import LEAVE_WHEEL
from ucx_check.checks import dask
from ucx_check.facts.codec import decode
from ucx_check.facts.dask import Stack
from ucx_check.facts.node import (
    FOR_DASK_UCX,
    UCX_LIBRARIES,
    BuiltUcx,
    Gpus,
    Interface,
    Library,
    Loaded,
    NodeFacts,
    Nvml,
    OtherPython,
    OtherUcx,
    Record,
    Ucx,
)

SITE, OTHER, WHEEL = "/site/ucx/lib", "/other/lib", "/venv/libucx/lib"
# As UCX 1.22 lists them on Soft-RoCE.
VERBS = ["rc_verbs/rxe0:1", "ud_verbs/rxe0:1"]
RECORD = Record(
    "/store/ucp", BuiltUcx("1.19.0", "/site/ucx", []), dict.fromkeys(UCX_LIBRARIES, SITE), []
)


def library(name, directory=SITE, **more):
    return Library(name, f"{directory}/lib{name}.so.0", **{"held_by": [directory], **more})


def loaded(directory=SITE, **more):
    files = [library(name, directory) for name in UCX_LIBRARIES]
    return replace(
        Loaded("0.44.0", "/store/ucp/__init__.py", "1.19.0", files, True),
        **{"address": "10.0.0.1", **more},
    )


def ucx(**more):
    return replace(Ucx(["cuda", "ib", "tcp"], True, [*VERBS, "cuda_ipc/cuda"]), **more)


IB0, DOCKER = Interface("ib0", "10.0.0.1"), Interface("docker0", "172.17.0.1")
HEALTHY = NodeFacts(
    "ucp",
    asked=["ucp", "ucxx"],
    installed=["ucp"],
    rdma_ports={"rxe0:1": "ACTIVE"},
    interfaces=[IB0],
    python="/store/bin/python3",
    record=RECORD,
    loaded=loaded(),
    ucx=ucx(),
    nvml=Nvml(["/store/pynvml.py"], Gpus(["H200", "H200"], True)),
)


def raised(**changes):
    """What is not ok on a healthy node with these changes, a line each."""
    found = checks.judge_node(replace(HEALTHY, **changes))
    return [f"{f.name} {line_of(**asdict(f))}" for f in found if f.verdict != "ok"]


def message(name, **changes):
    (found,) = (f for f in checks.judge_node(replace(HEALTHY, **changes)) if f.name == name)
    assert found.verdict == "ok"
    return found.message


def test_a_healthy_node_raises_nothing():
    found = checks.judge_node(HEALTHY)
    names = "binding, libraries, built with, usable here, rdma, threads, address, gpus, pynvml"
    assert [(f.name, f.verdict) for f in found] == [(name, "ok") for name in names.split(", ")]
    assert message("gpus") == "2 x H200"


NOT_IMPORTED = {"import_failure": "boom", "loaded": None, "ucx": None}
ONLY_TCP = ucx(usable=["tcp/eth0", "cuda_ipc/cuda"])
MIXED = [library("ucp", OTHER, version="1.15.0"), *loaded().libraries[1:]]
NO_CUDA = VERBS
EFA = ucx(usable=["srd/rdmap0s6:1", "cuda_ipc/cuda"])
NOT_THERE = "cannot open shared object file: No such file or directory"
OLD_VERBS = "/lib/libibverbs.so.1: version `IBVERBS_1.16' not found (required by /libuct_ib.so.0)"
NO_HARDWARE = {"rdma_ports": {}, "nvml": Nvml(["/p.py"], Gpus([], False))}
NO_PYTHON = {
    "other_pythons": [OtherPython("python", "/usr/bin/python", None)],
    "has_own_python": False,
}
FAULTS = {
    "binding fail: Cannot import ucp: boom -> Load the package first .* Nor is ucxx installed.$": {
        **NOT_IMPORTED,
        "installed": [],
    },
    r"binding fail: Cannot import ucp: boom -> Load the package first .*\)\.$": {
        **NOT_IMPORTED,
        "installed": [],
        "asked": ["ucp"],
    },
    "binding fail: Cannot import ucp.* To check UCXX instead, give --binding ucxx.$": {
        **NOT_IMPORTED,
        "installed": ["ucp", "ucxx"],
    },
    "binding fail: Cannot import ucp.* LD_LIBRARY_PATH.$": NOT_IMPORTED,
    "binding fail: .* -> On a slow file system": {**NOT_IMPORTED, "out_of_time": True},
    "binding fail: py-ucx-py is loaded, but its ucp .* --binding ucxx": {
        "module": "ucxx",
        "lost": ["ucp"],
    },
    "binding fail: `import ucp` gives .* not the one in /store/ucp": {
        "loaded": loaded(is_recorded=False)
    },
    f"libraries fail: Wrong .*{OTHER}/libucp.so.0 is loaded in place of the one in {SITE}": {
        "loaded": loaded(libraries=MIXED)
    },
    "libraries fail: .*libhwloc is not loaded; it belongs in /hwloc": {
        "record": replace(RECORD, lib_dirs={"hwloc": "/hwloc"})
    },
    "libraries fail: The UCX in /site/ucx has been replaced.* install py-ucx-py again": {
        "loaded": loaded(ucx_version="1.19.1")
    },
    "libraries fail: ucp loaded no UCX library": {"record": None, "loaded": loaded(libraries=[])},
    "libraries fail: .*libucp.so.0 was replaced while": {
        "record": None,
        "loaded": loaded(libraries=[library("ucp", deleted=True), library("uct")]),
    },
    rf"libraries fail: .* from {OTHER} and {SITE}.*\(UCX 1.15.0\).*\(UCX of an unknown": {
        "record": None,
        "loaded": loaded(libraries=MIXED),
    },
    "libraries fail: .*linked against UCX 1.20.1, but loaded UCX 1.19.0": {
        "record": None,
        "loaded": loaded(linked_dir=OTHER, linked_version="1.20.1"),
    },
    "libraries warn: .* libucx wheel.* uninstall the wheel": {
        "record": None,
        "loaded": loaded(WHEEL),
    },
    f"libraries warn: .* libucx wheel.* {LEAVE_WHEEL}=1": {
        "module": "ucxx",
        "record": None,
        "loaded": loaded(WHEEL),
    },
    "libraries warn: Plug-ins .*/x/libuct_cuda": {"ucx": ucx(foreign_plugins=["/x/libuct_cuda"])},
    "usable here warn: UCX does not start: crashed": {"ucx": ucx(usable=None, failure="crashed")},
    "usable here warn: .* -> Compare any ucx.conf": {
        "ucx": ucx(usable=[]),
        "rdma_ports": {},
        "nvml": None,
    },
    "rdma warn: .* built without verbs.* py-ucx-py[+]rdma": {"ucx": replace(ONLY_TCP, built=[])},
    r"rdma warn: UCX cannot use rxe0:1 \(DOWN\).* No port is active": {
        "ucx": ONLY_TCP,
        "rdma_ports": {"rxe0:1": "DOWN"},
    },
    "rdma warn: .* -> Check UCX_TLS=tcp and UCX_NET_DEVICES=eth0.$": {
        "ucx": ONLY_TCP,
        "environment": {"UCX_NET_DEVICES": "eth0", "UCX_TLS": "tcp"},
    },
    r"rdma warn: .* /dev/infiniband.*\)\.$": {"ucx": ONLY_TCP},
    "limits warn: `ulimit -l` is 64 KiB": {"locked_memory": 65536},
    "limits warn: `ulimit -n` is 256, which allows about 74 peers": {"open_files": 256},
    "rdma warn: .* -> Check UCX_TLS=tcp in /b/ucx.conf.$": {
        "ucx": ONLY_TCP,
        "config_files": {"/a/ucx.conf": {"UCX_TLS": "rc"}, "/b/ucx.conf": {"UCX_TLS": "tcp"}},
    },
    "efa warn: .* Set UCXPY_NON_BLOCKING_MODE=1": {"ucx": EFA},
    "efa warn: UCXX needs .* ud or TCP": {"ucx": EFA, "module": "ucxx"},
    "threads unknown: cannot tell": {"ucx": ucx(thread_support=None)},
    "plug-ins warn: UCX cannot load libuct_cuda: libcuda.so.1.* Install libcuda.so.1": {
        "ucx": ucx(plugin_errors={"libuct_cuda": f"libcuda.so.1: {NOT_THERE}"})
    },
    "plug-ins warn: .*libuct_rdmacm: .* This node's libibverbs.so.1 is older": {
        "ucx": ucx(plugin_errors={"libuct_rdmacm": OLD_VERBS})
    },
    "plug-ins warn: The UCX of the build had libuct_rdmacm, which": {
        "record": replace(
            RECORD, ucx=BuiltUcx("1.19.0", "/", ["verbs", "rdmacm", "thread_multiple"])
        )
    },
    "address fail: get_address.. gives 172.17.0.1, of docker0.* UCXPY_IFNAME=ib0": {
        "interfaces": [DOCKER, IB0],
        "loaded": loaded(address=DOCKER.address),
    },
    "address warn: get_address.. fails: no such device -> Set UCXPY_IFNAME=ib0": {
        "loaded": loaded(address=None, address_error="no such device"),
        "purpose": FOR_DASK_UCX,
    },
    "devices warn: br0 is a bridge, which UCX skips.* UCX_TCP_BRIDGE_ENABLE=y": {
        **NO_HARDWARE,
        "interfaces": [Interface("br0", "10.0.0.1", is_bridge=True)],
        "ucx": ucx(usable=["tcp/lo"]),
    },
    "limits warn: /dev/shm has 64 MiB free, which holds about 14 processes": {
        "ucx": ucx(usable=[*ucx().usable, "posix/memory"]),
        "shared_memory": 64 << 20,
    },
    "python fail: `python` is /usr/bin/python, .* `import ucp` fails": NO_PYTHON,
    "python warn: `python` is /usr/bin/python, .* fails": {**NO_PYTHON, "is_build": True},
    "python warn: `python` is /usr/bin/python, but": {**NO_PYTHON, "has_own_python": True},
    "python fail: .* `import ucp` gives /here/ucp.py": {"shadows": {"ucp": "/here/ucp.py"}},
    "python warn: .* `import ssl` gives /here/ssl.py": {"shadows": {"ssl": "/here/ssl.py"}},
    "dask settings warn: Dask's `multi-buffer` is on": {
        "environment": {"DASK_DISTRIBUTED_UCXX__MULTI_BUFFER": "True"}
    },
    "other ucx warn: The MPI of /mpi/bin/mpirun is linked to another UCX, 1.15.0": {
        "other_ucxs": [OtherUcx(OTHER + "/libucp.so.0", "1.15.0", "/mpi/bin/mpirun")]
    },
    "binding fail: .* -> Two UCXs are mixed. torch loads it first": {
        **NOT_IMPORTED,
        "import_failure": f"OSError: {WHEEL}/libuct.so: undefined symbol: ucs_x",
        "failed_libucp": library("ucp", OTHER),
        "first_imports": ["torch"],
    },
    "gpus warn: NVIDIA's driver and its library differ.* reboot": {
        "nvml": Nvml(["/p.py"], failure="pynvml.NVMLError_LibRmVersionMismatch: RM")
    },
    "binding fail: Cannot import ucp.* reboot": {
        **NOT_IMPORTED,
        "import_failure": "pynvml.NVMLError_LibRmVersionMismatch: RM",
    },
    f"libraries fail: .* -> Take {OTHER} off LD_LIBRARY_PATH": {
        "loaded": loaded(libraries=[library("ucp", OTHER, held_by=[]), *MIXED[1:]]),
        "environment": {"LD_LIBRARY_PATH": f"/usr/lib:{OTHER}/"},
    },
    "libraries fail: .* -> A libucx wheel has taken its place.* uninstall the wheel": {
        "loaded": loaded(libraries=[library(n, WHEEL, held_by=[]) for n in UCX_LIBRARIES])
    },
    "threads warn: .* no thread support": {"ucx": ucx(thread_support=False)},
    "gpus warn: 2 x H200, but .* plug-in is idle": {"ucx": ucx(usable=NO_CUDA)},
    "gpus warn: .* py-ucx-py[+]cuda": {"ucx": ucx(usable=NO_CUDA, built=["ib"])},
    "gpus warn: pynvml cannot list the GPUs: stuck": {"nvml": Nvml(["/p.py"], failure="stuck")},
    "gpus unknown: cannot tell without pynvml": {"nvml": Nvml([], failure="no module")},
    "pynvml warn: .* gives /a/pynvml/__init__.py, which hides /b/pynvml.py. ": {
        "nvml": Nvml(["/a/pynvml/__init__.py", "/b/pynvml.py"], Gpus([], False))
    },
    "build warn: Mind this.$": {"record": replace(RECORD, notes=["Mind this."])},
}


@pytest.mark.parametrize("pattern", FAULTS)
def test_a_fault_raises_its_own_finding_and_no_other(pattern):
    facts = replace(HEALTHY, **FAULTS[pattern])
    # As another node's facts arrive.
    (found,) = raised(**vars(decode(NodeFacts, json.loads(json.dumps(asdict(facts))))))
    assert re.match(pattern, found, re.DOTALL), found


@pytest.mark.parametrize(
    "changes",
    [
        {"loaded": loaded(libraries=[library(n, "/view", held_by=[SITE]) for n in UCX_LIBRARIES])},
        {"record": replace(RECORD, ucx=BuiltUcx("1.19.0-hpcx", "/site/ucx", []))},
        {"record": None, "loaded": loaded(linked_dir=SITE)},
        {"record": None, "loaded": loaded(linked_dir=WHEEL), "environment": {LEAVE_WHEEL: "1"}},
        {"nvml": Nvml(["/a/pynvml.py", "/b/pynvml.py"], Gpus([], False))},
        {"open_files": 1024, "locked_memory": 1 << 30},
        {**NO_HARDWARE, "locked_memory": 65536},
        {"ucx": EFA, "environment": {"UCXPY_NON_BLOCKING_MODE": "1"}},
        {"ucx": ucx(plugin_errors={"libuct_cuda_gdrcopy": f"libgdrapi.so.2: {NOT_THERE}"})},
        {**NO_HARDWARE, "ucx": ucx(plugin_errors={"libuct_ib": OLD_VERBS})},
        {**NO_HARDWARE, "ucx": ucx(plugin_errors={"libuct_cuda": f"libcudart.so: {NOT_THERE}"})},
        {"loaded": loaded(address="127.0.0.1"), "environment": {"UCXPY_IFNAME": "lo"}},
    ],
)
def test_what_is_harmless_raises_nothing(changes):
    assert raised(**changes) == []


@pytest.mark.parametrize(
    "changes, remedy",
    [
        ({"locked_memory": 65536}, "limited to 64 KiB"),
        (
            {"ucx": replace(ONLY_TCP, plugin_errors={"libuct_ib": OLD_VERBS})},
            "-> Its InfiniBand plug-in does not load",
        ),
    ],
)
def test_the_remedy_for_an_idle_port_points_to_the_other_finding(changes, remedy):
    (found,) = (line for line in raised(**{"ucx": ONLY_TCP, **changes}) if line.startswith("rdma"))
    assert remedy in found


def test_more_devices_than_ucx_takes_explain_why_it_has_no_transport():
    many = [IB0, *(Interface(f"veth{n}", f"172.18.0.{n}") for n in range(129))]
    _, found = raised(**NO_HARDWARE, interfaces=many, ucx=ucx(usable=[]))
    assert re.match("devices warn: This node has 130 network devices.*DEVICES=ib0", found)


def test_a_port_that_is_left_out_beside_a_usable_one_is_named():
    ports = {"mlx5_1:1": "DOWN", "mlx5_1:10": "ACTIVE"}
    found = message("rdma", ucx=ucx(usable=["rc_mlx5/mlx5_1:10"]), rdma_ports=ports)
    assert found == "UCX can use rc_mlx5/mlx5_1:10, but not mlx5_1:1 (DOWN)"


def test_the_environment_is_shown_as_a_shell_would_take_it():
    shown = message("environment", environment={"UCX_TLS": "rc,tcp", "UCX_A": "a b"})
    assert shown == "UCX_A='a b'\nUCX_TLS=rc,tcp"


def test_no_module_but_bindings_holds_a_bindings_name():
    """`ucp` alone is also the name of UCX's library."""
    names = {"ucxx", "py-ucxx", "py-ucx-py"}
    holders = {
        path.name
        for path in (HELPER / "ucx_check").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert holders == {"bindings.py"}


@pytest.mark.parametrize("tls, verdict", [("tcp,cuda_copy", "warn"), ("rc,tcp", "ok")])
def test_dasks_settings_that_leave_rdma_idle_are_a_warning(tls, verdict):
    node = replace(
        HEALTHY, ucx=ucx(usable=["tcp/ib0", *VERBS, "cuda_copy/cuda"]), purpose=FOR_DASK_UCX
    )
    (found,) = dask.settings(node, Stack("", "", "ucx", "", {"UCX_TLS": tls}, "ucx"))
    assert found.verdict == verdict
