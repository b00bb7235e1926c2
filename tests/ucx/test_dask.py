"""ucx-py-check dask, on real Dask, UCXX and UCX."""

import contextlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import downloads
from support.bindings import findings
from support.commands import after, isolated, wait_until
from support.downloads import DASK, NEWER_DASK
from support.probes import MOCK_CUPY, NEW, mock_gpus

MULTI_BUFFER = {"DASK_DISTRIBUTED_UCXX__MULTI_BUFFER": "True"}
ON_DASKS_UCX = {"DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME": "ucx"}
INFINIBAND = {"DASK_DISTRIBUTED__COMM__UCX__INFINIBAND": "True"}


@pytest.fixture
def with_dask(tmp_path, dask_backend):
    """The environment with that Dask. Afterwards, no file or process may be left."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    def environ(built, version=DASK, backend=True, tls_ucx=True, **more):
        paths = [built.site_dir, downloads.dask_site(version)]
        if tls_ucx:
            paths.append(dask_backend)
        if backend:
            paths.append(downloads.dask_backend_site())
        return {
            "PYTHONPATH": ":".join(map(str, paths)),
            "TMPDIR": scratch,
            "HOME": tmp_path,
            **more,
        }

    yield environ
    assert list(scratch.iterdir()) == []

    def is_ours(process):
        # Any process may end meanwhile, or be another user's.
        with contextlib.suppress(OSError):
            return f"TMPDIR={scratch}".encode() in process.read_bytes()

    # Python's tracker of semaphores ends a moment after its parent.
    wait_until(lambda: not any(map(is_ours, Path("/proc").glob("[0-9]*/environ"))), 5)


def failure(built, environ, *arguments):
    result = built.check("dask", "--json", *arguments, environ=environ, status=1)
    assert "Traceback" not in result.output
    (problem,) = json.loads(result.stdout)["problems"]
    return problem


@pytest.mark.slow
def test_a_cluster_moves_arrays_under_the_users_configuration(ucxx, with_dask, tmp_path):
    (tmp_path / "dask.yaml").write_text(
        "distributed-ucxx: {tcp: true, environment: {max-eager-rails: '1', tcp-nodelay: 'y'}}\n"
        "jobqueue: {slurm: {scheduler-options: {protocol: 'ucx://'}}}"
    )
    environ = with_dask(ucxx, NEWER_DASK, DASK_CONFIG=tmp_path / "dask.yaml", UCX_TCP_NODELAY="n")
    report = ucxx.report("dask", environ=environ, cwd=environ["TMPDIR"])
    found = report["dask"]
    assert (found["stack"]["distributed"], found["stack"]["protocol"]) == (NEWER_DASK, "tls+ucx")
    derived = {"UCX_TLS": "tcp", "UCX_SOCKADDR_TLS_PRIORITY": "tcp", "UCX_MAX_EAGER_RAILS": "1"}
    assert found["stack"]["settings"] == derived
    assert len(found["workers"]) == 2
    for worker in found["workers"]:
        assert worker["address"].startswith("tls+ucx://127.0.0.1:")
        assert worker["libraries"] == report["libraries"]
        assert worker["settings"]["UCX_TCP_NODELAY"] == "n"
    assert found["job"]["ucx_bytes"] >= found["job"]["bytes"] == 64 << 20
    assert findings(report, "dask transport") == "ok: tcp/eth0"
    assert not (tmp_path / ".config/ucx-dask").exists()
    seconds = [found[job]["seconds"] for job in ("job", "tcp_job")]
    assert findings(report, "dask job").endswith(
        "{:.2f} s, against {:.2f} s through TLS alone".format(*seconds)
    )


@pytest.mark.slow
def test_what_only_the_high_layer_or_dasks_ucx_needs_is_no_concern(binding, with_dask, tmp_path):
    """No listener can open, get_address() fails, and the node's name is a loopback address."""
    (tmp_path / "hosts").write_text("127.0.1.1 node1\n")
    settings = {"UCX_TLS": "sm", "UCXPY_IFNAME": "ib0", **INFINIBAND, **MULTI_BUFFER}
    environ = binding.env(with_dask(binding, **settings))
    named = f"mount --bind {tmp_path}/hosts /etc/hosts; hostname node1"
    command = after(named, binding.command, "dask", "--require-transport=shm")
    lines = isolated("unshare", "--uts", *command, env=environ).stdout.splitlines()
    assert lines[0] == "dask route     ok       UCX (cma/memory): within node1"
    assert [line for line in lines if " warn " in line and not line.startswith("build")] == []
    assert "scheduler on node1: http for its owner, at 0.0.0.0:" in "\n".join(lines)


@pytest.mark.parametrize("in_file", [False, True])
def test_the_check_takes_the_binding_that_dask_is_set_to(ucxx, with_dask, tmp_path, in_file):
    (tmp_path / "dask.yaml").write_text("ucx-dask: {binding: UCX-Py}")
    named = (
        {"DASK_CONFIG": tmp_path / "dask.yaml"} if in_file else {"DASK_UCX_DASK__BINDING": "ucp"}
    )
    assert failure(ucxx, with_dask(ucxx, **named)).startswith("Cannot import ucp")


@pytest.mark.parametrize("has_record", [False, True])
def test_the_check_and_the_protocol_prefer_a_modules_binding_and_then_ucxx(
    binding, ucxx, with_dask, tmp_path, has_record
):
    shutil.copytree(binding.site_dir / "ucp", tmp_path / "ucp")
    environ = with_dask(ucxx)
    environ["PYTHONPATH"] = (
        f"{binding.site_dir if has_record else tmp_path}:{environ['PYTHONPATH']}"
    )
    ask = "import ucx_dask.adapters as a; print(a.chosen_binding())"
    chosen = (
        ucxx.python(ask, environ).stdout.strip(),
        ucxx.report("--no-transfer", environ=environ)["binding"],
    )
    assert chosen == (("ucp", "ucp") if has_record else ("ucxx", "ucxx"))


@pytest.mark.slow
def test_a_port_that_is_open_to_others_fails_unless_the_owner_asked(ucxx, with_dask, tmp_path):
    (tmp_path / "door.py").write_text("import socket\ndoor = socket.create_server(('', 0))\n")
    environ = with_dask(ucxx, DASK_UCX_DASK__OPEN_HTTP="true")
    environ["DASK_DISTRIBUTED__WORKER__PRELOAD"] = str([str(tmp_path / "door.py")])
    report = ucxx.report("dask", environ=environ, status=1)
    (problem,) = report["problems"]
    assert re.match(
        r"Another user can reach (0.0.0.0:\d+ \(unknown, of a worker on \S+\)(, )?){2}\.", problem
    )
    assert "http for anyone, as asked" in findings(report, "dask ports")


@pytest.mark.parametrize("which, protocol", [("ucxx", "ucxx"), ("binding", "ucx")])
def test_the_protocol_is_the_one_that_leads_to_this_binding(request, with_dask, which, protocol):
    built = request.getfixturevalue(which)
    report = built.report("dask", "--no-transfer", environ=with_dask(built))
    assert findings(report, "dask").endswith("The protocol to write is tls+ucx://")
    assert report["dask"]["stack"]["ucx_protocol"] == protocol
    assert report["dask"]["job"] is None


def test_no_dask_names_the_variant(binding):
    assert "Install py-ucx-py+dask" in failure(binding, {}, "--no-transfer")


@pytest.mark.slow
@pytest.mark.parametrize(
    "which, version, backend, remedy",
    [
        ("binding", NEWER_DASK, False, "py-ucx-py+dask"),
        # Its ucx:// works, but through UCXX.
        ("binding", NEWER_DASK, True, "py-ucx-py+dask"),
    ],
)
@pytest.mark.sweep_all_but("True")
def test_a_dask_with_no_backend(request, with_dask, which, version, backend, remedy):
    built = request.getfixturevalue(which)
    problem = failure(built, with_dask(built, version, backend, tls_ucx=False), "--no-transfer")
    assert problem.startswith(f"distributed {version} has no backend for") and remedy in problem


def test_what_the_node_lacks_fails_though_ucx_would_go_on_but_not_a_build(binding, with_dask):
    device = {"DASK_DISTRIBUTED__COMM__UCX__ENVIRONMENT__NET_DEVICES": "mlx5_0:1"}
    environ = with_dask(binding, **INFINIBAND, **ON_DASKS_UCX, **device)
    expected = "UCX_TLS=rc,tcp, but this node has no usable rc, mlx5_0:1."
    assert expected in failure(binding, environ, "--no-transfer")
    environ["PY_UCX_CHECK_FOR_BUILD"] = 1
    assert expected in binding.report("dask", "--no-transfer", environ=environ)["notes"][-1]


def test_a_required_transport_is_required_under_dasks_settings_too(binding, with_dask):
    environ = with_dask(
        binding, DASK_DISTRIBUTED__COMM__UCX__TCP="True", UCX_MM_ERROR_HANDLING="y", **ON_DASKS_UCX
    )
    problem = failure(binding, environ, "--require-transport=shm")
    assert problem.startswith("The data took tcp/eth0, not shm.\nThat is under Dask's settings")


@pytest.mark.slow
def test_cuda_ipc_is_required_under_dasks_settings_too(ucxx, with_dask, tmp_path):
    environ = with_dask(
        ucxx, DASK_DISTRIBUTED_UCXX__TCP="True", **ON_DASKS_UCX, **mock_gpus(tmp_path)
    )
    report = ucxx.report("dask", "--require-transport=cuda_ipc", environ=environ, status=1)
    assert findings(report, "gpu memory").startswith("ok: ")
    (problem,) = report["problems"]
    assert problem.startswith("No GPU memory moved") and "under Dask's settings" in problem


@pytest.mark.slow
@pytest.mark.parametrize(
    "path, environ, expected",
    [
        (MOCK_CUPY, {}, "ok: 4 MiB of CuPy's arrays moved from GPU to GPU"),
        ("", {}, "fail: No GPU array moved: ModuleNotFoundError: No module named 'cupy' -> Inst"),
        (MOCK_CUPY, {"UCX_TLS": "^cuda_ipc"}, "fail: GPU arrays went through the host"),
    ],
    ids=["direct", "no CuPy", "no IPC"],
)
@pytest.mark.sweep_all_but("direct")
def test_a_required_gpu_sends_between_the_workers(
    ucxx, with_dask, tmp_path, path, environ, expected
):
    environ = with_dask(ucxx, **mock_gpus(tmp_path), **environ)
    environ["PYTHONPATH"] += f":{path or tmp_path}"
    status = int(expected.startswith("fail"))
    report = ucxx.report("dask", "--require-gpu", environ=environ, status=status)
    assert findings(report, "dask gpu").startswith(expected)


@pytest.mark.slow
def test_a_listener_that_dasks_settings_rule_out_fails_and_names_them(ucxx, with_dask):
    rdmacm = {f"DASK_DISTRIBUTED__COMM__UCX__{name}": "True" for name in ("TCP", "RDMACM")}
    problem = failure(ucxx, with_dask(ucxx, **rdmacm, **ON_DASKS_UCX))
    assert problem.startswith("Under Dask's settings, no data moves: cannot open a listener")
    assert "Try without UCX_SOCKADDR_TLS_PRIORITY=rdmacm" in problem


SABOTAGE = """
import os, sys, time
if "--multiprocessing-fork" in sys.argv:
    from ucx_dask.message import Incoming
    honest = Incoming.wait
    async def wait(self):
        await honest(self)
        buffer = max(self.frames, key=len)
        {}
    Incoming.wait = wait
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault, cause",
    [
        ("buffer[9] ^= 1", "an array arrived changed"),
        ("os.abort()", "has died"),
        ("time.sleep(600)", "no answer before the timeout"),
    ],
)
@pytest.mark.sweep_all_but("changed")
def test_a_fault_in_the_job_is_named(binding, with_dask, tmp_path, fault, cause):
    environ = with_dask(binding)
    binding.at_startup(tmp_path, SABOTAGE.format(fault))
    environ["PYTHONPATH"] = f"{tmp_path}:{environ['PYTHONPATH']}"
    timeout = "--timeout=25" if "sleep" in fault else "--timeout=60"
    problem = failure(binding, environ, timeout)
    assert problem.startswith("`ucx-dask run` failed") and cause in problem


@pytest.mark.slow
def test_arrays_that_went_through_tls_fail_with_the_cause(binding, with_dask):
    problem = failure(binding, with_dask(binding, UCX_MM_ERROR_HANDLING="n"))
    assert problem.startswith(
        "The data did not take shared memory or RDMA:\n  TLS, because no endpoint"
    )


def test_a_dask_that_cannot_send_a_lambda_fails_even_an_install(binding, with_dask, tmp_path):
    environ = with_dask(binding)
    broken = "import cloudpickle; cloudpickle.dumps = lambda *_, **__: 1 / 0"
    environ["PYTHONPATH"] += f":{tmp_path}"
    binding.at_startup(tmp_path, broken)
    assert "cannot send a lambda to a worker: ZeroDiv" in failure(
        binding, environ, "--no-transfer"
    )


@pytest.mark.slow
def test_what_would_stop_a_cluster_of_the_users_own_is_raised(ucxx, with_dask, tmp_path):
    (tmp_path / "key.pem").touch(0o644)
    (tmp_path / "hosts").write_text("127.0.1.1 node1\n")
    (tmp_path / "ucxx.yaml").write_text("distributed-ucxx: {multi-buffer: true}")
    environ = with_dask(
        ucxx, DASK_UCX_DASK__KEY_DIR=tmp_path, DASK_CONFIG=tmp_path / "ucxx.yaml", **ON_DASKS_UCX
    )
    named = f"mount --bind {tmp_path}/hosts /etc/hosts; hostname node1"
    command = ["unshare", "--uts", *after(named, ucxx.command, "dask", "--json")]
    report = json.loads(isolated(*command, env=ucxx.env(environ), status=1).stdout)
    assert findings(report, "dask key").startswith("fail: Other users can read")
    assert "its name gives 127.0.1.1" in findings(report, "dask address")
    assert "--host 192.0.2.1" in findings(report, "dask address")
    assert "`multi-buffer` is on" in findings(report, "dask settings")


RUNNING = """
import json, os, subprocess, sys, traceback, distributed
protocol, directory, command, other_ucx = sys.argv[1:]
file = directory + "/scheduler.json"
dask = [sys.executable, "-m", "dask"]
common = ["--protocol", protocol, "--host", "192.0.2.1", "--scheduler-file", file]
quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
environ = {**os.environ, "TMPDIR": directory}
other = {"RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": "1", "LD_LIBRARY_PATH": other_ucx}
other["UCX_TLS"] = "tcp"
processes = [subprocess.Popen([*dask, "scheduler", *common], env=environ, **quiet)]
for more in ({}, other):
    worker = [*dask, "worker", "--no-nanny", *common]
    processes.append(subprocess.Popen(worker, env={**environ, **more}, **quiet))
try:
    client = distributed.Client(scheduler_file=file)
    client.wait_for_workers(2, timeout=120)
    kept = client.submit(sum, [1, 2])
    kept.result()
    def state():
        tasks = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        modules = client.run(lambda: "ucx_check.worker" in sys.modules)
        return tasks, modules, client.has_what()
    before = state()
    by_address = ["--scheduler", client.scheduler.address]
    target = ["--scheduler-file", file] if protocol == "tcp" else by_address
    checked = subprocess.run([command, "dask", "--json", *target], capture_output=True)
    if protocol == "ucxx":
        name = "DASK_DISTRIBUTED_UCXX__MULTI_BUFFER"
        unlike = {**os.environ, name: str(name not in os.environ)}
        refused = subprocess.run([command, "dask", *target], capture_output=True, env=unlike)
        remedy = f"-> Export {name}={name in os.environ} here."
        assert refused.returncode == 1 and remedy in refused.stdout.decode(), refused.stdout
    assert state() == before and kept.result() == 3
    open(directory + "/report.json", "wb").write(checked.stdout)
except BaseException:
    traceback.print_exc()
finally:
    for process in processes:
        process.kill()
        process.wait()
os._exit(0 if os.path.exists(directory + "/report.json") else 1)
"""


def running(ucxx, environ, protocol, directory):
    """The report on a cluster whose second worker has another UCX and other settings."""
    other = downloads.wheel_ucx(NEW) / "lib"
    arguments = [protocol, directory, ucxx.command, other]
    isolated(sys.executable, "-c", RUNNING, *arguments, env=ucxx.env(environ), cwd="/")
    return json.loads((directory / "report.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("protocol, settings", [("tls+ucx", {}), ("ucxx", MULTI_BUFFER)])
@pytest.mark.sweep_all_but("tls+ucx")
def test_the_workers_of_a_running_cluster_are_compared_and_left_alone(
    ucxx, with_dask, tmp_path, protocol, settings
):
    report = running(ucxx, with_dask(ucxx, **settings), protocol, tmp_path)
    assert findings(report, "dask settings").count("`multi-buffer` is on") == len(settings)
    # The second worker has only UCX's tcp, which tls+ucx:// leaves off.
    over_tls = [
        text for text in report["problems"] if "TLS, because no endpoint can be made" in text
    ]
    assert report["problems"] == over_tls and len(over_tls) == (protocol == "tls+ucx")
    assert report["dask"]["job"] is None
    text = findings(report, "dask workers")
    (other,) = (w["address"] for w in report["dask"]["workers"] if w["ucx_version"] == NEW)
    assert f"UCX {NEW} from {downloads.wheel_ucx(NEW)}/lib: {other}" in text
    assert text.startswith("warn: The workers differ:") and f"UCX_TLS=tcp: {other}" in text


@pytest.mark.slow
@pytest.mark.sweep
def test_a_running_cluster_on_tcp_fails(ucxx, with_dask, tmp_path):
    report = running(ucxx, with_dask(ucxx), "tcp", tmp_path)
    (problem,) = report["problems"]
    assert problem.startswith("2 of 2 are not on UCX") and "--protocol tls+ucx" in problem


LEAVING = """
import os, subprocess, sys, distributed

def end_at_the_first_echo(dask_worker):
    dask_worker.handlers["echo"] = lambda **_: os._exit(0)

options = {"protocol": "tls+ucx", "dashboard_address": "127.0.0.1:0", "n_workers": 1}
with distributed.LocalCluster(processes=False, **options) as cluster:
    client, address = cluster.get_client(), cluster.scheduler_address
    words = [sys.executable, "-m", "dask", "worker", "--no-nanny", "--nthreads=1", address]
    (staying,) = client.nthreads()
    with subprocess.Popen(words) as worker:
        try:
            client.wait_for_workers(2, timeout=120)
            client.run(end_at_the_first_echo, workers=list(client.nthreads().keys() - {staying}))
            subprocess.run([*sys.argv[1:], "--scheduler", address])
        finally:
            worker.kill()
"""


@pytest.mark.slow
def test_a_worker_that_leaves_during_the_check_fails_it(ucxx, with_dask, tmp_path):
    environ = with_dask(ucxx, DASK_TEMPORARY_DIRECTORY=tmp_path)
    # For so long, Dask tries to reach the one that has left.
    environ["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "5s"
    check = [ucxx.command, "dask", "--json"]
    result = isolated(sys.executable, "-c", LEAVING, *check, env=ucxx.env(environ), cwd="/")
    report = json.loads(result.stdout)
    assert "it left during the check" in findings(report, "dask workers")
    assert "Not all workers reach each other" in findings(report, "dask workers")


@pytest.mark.slow
@pytest.mark.parametrize("address", ["192.0.2.1", "tls+ucx://192.0.2.1:1"])
@pytest.mark.sweep_all_but("tls+ucx")
def test_a_scheduler_that_does_not_answer(ucxx, with_dask, address):
    problem = failure(ucxx, with_dask(ucxx), "--scheduler", address, "--timeout=10")
    assert f"{address}" in problem.split()[0] and "does not answer" in problem


@pytest.mark.parametrize(
    "content, cause", [(None, "No such file"), ("[]", "no scheduler's address")]
)
def test_a_bad_scheduler_file_is_refused_at_once(binding, tmp_path, content, cause):
    if content:
        (tmp_path / "s.json").write_text(content)
    problem = failure(binding, {}, "--scheduler-file", tmp_path / "s.json")
    assert problem.startswith(f"Cannot use {tmp_path}/s.json: ") and cause in problem
