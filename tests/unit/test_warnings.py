"""What a job survives is a warning and no failure, and what is harmless is neither."""

from dataclasses import replace

import pytest
from support.facts import (
    BY_RDMA,
    LOADED,
    MOVED,
    NODE,
    ON_UCX,
    PORTS,
    RC,
    STACK,
    WANTS_RC,
    of_dask,
    of_echo,
    of_gpu,
    of_job,
    of_running,
    pair,
    said,
)
from ucx_check.checks import bench, cluster, gpu, host, identity, network, plugins
from ucx_check.facts.bench import FEWEST_ROUNDS, Bench, BenchFacts
from ucx_check.facts.dask import Route
from ucx_check.facts.link import Echo
from ucx_check.facts.node import FOR_DASK, NO_DEVICE, CudaDevices, Gpus, Interface, Nvml, Ucx
from ucx_check.facts.run import Demands, RunFacts, TaskFacts

ETH0, BRIDGE = Interface("eth0", "10.0.0.1"), Interface("br0", "10.0.0.1", is_bridge=True)
H200 = Nvml(["/pynvml.py"], Gpus(["H200"], True))
NO_ROUTE = replace(STACK, default_host="127.0.1.1")
BROKEN = Route("tls", kind="broken", cause="a fault", is_fault=True)
NO_EFA = "libefa.so.1: cannot open shared object file"


def of_bench(rounds=FEWEST_ROUNDS, **found):
    return bench.judge_bench(BenchFacts(Bench("", rounds, [], None, None, 0, "host", []), **found))


def of_ucx_saying(words, known=()):
    sender = replace(NODE, ucx=replace(NODE.ucx, warnings=list(known)))
    return of_echo(Echo(replace(MOVED, warnings=[words])), sender)


def of_second_worker(**fields):
    first, second = pair(BY_RDMA, binding="ucxx", binding_version="1", ucx_version="1.19")
    return of_running([first, replace(second, **fields)])


def of_locked_memory(kib):
    return of_job(pair(BY_RDMA, locked_memory=kib << 10, least_locked_memory=128 << 10))


def of_bridge(version, *usable):
    loaded, ucx = replace(LOADED, ucx_version=version), Ucx([], True, list(usable))
    return network.bridge(replace(NODE, interfaces=[BRIDGE], loaded=loaded, ucx=ucx))


def of_plugin(name, error, **node):
    return plugins.failures(replace(NODE, ucx=Ucx([], True, plugin_errors={name: error}), **node))


def of_unaddressed(interface):
    nodes = [replace(NODE, interfaces=[interface]), replace(NODE, host="b", unaddressed=[ETH0])]
    return cluster.missing_addresses(RunFacts([TaskFacts(node.host, node) for node in nodes]))


WARNINGS = {
    "UCX_TLS is set, but": of_bench(left_out=["UCX_TLS"]),
    "gets 10% of a core": of_bench(core_share=0.1),
    "Too few rounds": of_bench(FEWEST_ROUNDS - 1),
    "eth0 has an IPv4 address on a, but none on b": of_unaddressed(ETH0),
    "its name gives 127.0.1.1": of_dask(node=replace(ON_UCX, interfaces=[ETH0]), stack=NO_ROUTE),
    "`multi-buffer` is on": of_dask(
        node=ON_UCX, stack=replace(WANTS_RC, settings={}, multi_buffer=True)
    ),
    "RDMA port idle": of_dask(
        node=replace(ON_UCX, ucx=Ucx([], True, [RC, "tcp/a", "cuda_copy/a", "cuda_ipc/a"])),
        stack=replace(WANTS_RC, settings={"UCX_TLS": "tcp,cuda_copy,cuda_ipc"}),
    ),
    "under Dask's settings": of_dask(echo=replace(MOVED, warnings=["under Dask's settings"])),
    "did not take shared memory": of_job(pair(BROKEN), Demands(["tcp"])),
    "ucxx 2: tls+ucx://2": of_second_worker(binding_version="2"),
    "UCX 1.20 from": of_second_worker(ucx_version="1.20"),
    "no UCX_TLS: tls+ucx://1": of_second_worker(settings={"UCX_TLS": "rc"}),
    "run on a libucx wheel": of_second_worker(libraries=["/venv/libucx/lib/libucp.so"]),
    "is 64 KiB. A busy worker needs 128 KiB": of_locked_memory(64),
    "1 x H200, but UCX has no usable CUDA": gpu.gpus(
        replace(NODE, nvml=H200, cuda=CudaDevices(["H200"]))
    ),
    "1 x L4, but": gpu.gpus(replace(NODE, nvml=Nvml([]), cuda=CudaDevices(["L4"]))),
    "moved only with A=b": of_gpu(Demands(), route="cuda_ipc", settings={"A": "b"}),
    "ib0 has only IPv6": network.address(replace(NODE, ipv6_interfaces=["ib0"])),
    "br0 is a bridge": of_bridge("1.16", "tcp/lo"),
    "cannot load libuct_ib_efa": of_plugin("libuct_ib_efa", NO_EFA, rdma_ports={"efa_0:1": ""}),
    "cannot load libuct_cma": of_plugin("libuct_cma", "undefined symbol: x"),
    "is 9000 on a, but 1500 on b": of_echo(Echo(MOVED, mtus=[9000, 1500])),
    "get_address() picks": of_echo(
        Echo(MOVED, failed_addresses={"10.0.0.1": "x"}), purpose=FOR_DASK
    ),
    "Dask's ucx:// picks": of_echo(
        Echo(MOVED, failed_addresses={"10.0.0.9": "x"}), routed_address="10.0.0.9"
    ),
    "a new warning": of_ucx_saying("a new warning"),
    "UCX_TSL": of_ucx_saying("unused env variable: UCX_TSL"),
    "UCX_IB_GID (maybe": of_ucx_saying("unused env variable: UCX_IB_GID (maybe: UCX_IB_GID_X?)"),
}


@pytest.mark.parametrize("words", WARNINGS)
def test_it_warns(words):
    findings = list(WARNINGS[words])
    assert words in said("warn", findings) and not said("fail", findings)


@pytest.mark.parametrize(
    "findings",
    [
        of_bench(),
        of_unaddressed(ETH0._replace(address="10.9.9.9")),
        of_dask(node=replace(NODE, interfaces=[ETH0]), stack=NO_ROUTE),
        of_second_worker(),
        of_locked_memory(128),
        gpu.gpus(replace(NODE, nvml=H200, cuda=CudaDevices([], failure=NO_DEVICE))),
        host.shared_memory(replace(NODE, shared_memory=1 << 20)),
        network.address(replace(NODE, interfaces=[ETH0], ipv6_interfaces=["ib0"])),
        of_bridge("1.15.0", "tcp/lo"),
        of_bridge("1.16.0", "tcp/lo", RC),
        of_plugin("libuct_ib_efa", NO_EFA, rdma_ports=PORTS),
        of_plugin("libucm_cuda", "libnvrtc.so.12: cannot open shared object file"),
        network.too_many_devices(replace(NODE, interfaces=[ETH0] * 64, ucx=Ucx([], True, []))),
        # A worker also has routes to the scheduler and to clients.
        of_second_worker(routes={"tls+ucx://0": BROKEN}),
        of_ucx_saying("an old warning", known=["an old warning"]),
        # A site sets this on every node, also on one with no InfiniBand.
        of_ucx_saying("unused env variable: UCX_IB_GID_INDEX"),
    ],
)
def test_its_harmless_neighbour_is_quiet(findings):
    assert {found.verdict for found in findings} <= {"ok"}


def test_what_was_not_examined_is_unknown():
    assert "does not tell" in said(
        "unknown", of_dask(node=ON_UCX, stack=replace(WANTS_RC, settings=None))
    )
    both = replace(NODE, installed=["ucxx", "ucp"])
    assert "ucp is installed too" in said("unknown", identity.other_bindings(both))


@pytest.mark.parametrize("fault", [{"error": "x"}, {"address": "tcp://2"}])
def test_a_worker_that_has_failed_the_check_is_not_also_compared(fault):
    findings = list(of_second_worker(python="2.7", **fault))
    assert said("fail", findings) and not said("warn", findings)
