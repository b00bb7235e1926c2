"""`ucx-dask run` on one machine, and the meeting of tasks that have a launcher's variables."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import dask_stack, downloads
from support.commands import CHECKOUT, in_namespace, isolated, wait_until
from support.downloads import NEWEST_DASK, OLDEST_DASK
from support.probes import mock_driver
from ucx_dask import certificate

slow = pytest.mark.slow
# With this, a test need not wait for what a job waits for.
IMPATIENT = """
import ucx_dask.job as job
job.SECONDS_UNTIL_LOST, job.HEARTBEAT_SECONDS, job.SECONDS_BEFORE_SAYING = 6, 1, 2
"""


class Machine:
    def __init__(self, backend, root):
        self.command, self._backend, self.root = [backend / "bin/ucx-dask", "run"], backend, root
        self.work, self.home = root / "work", root / "home"
        self.work.mkdir(), self.home.mkdir()

    def env(self, dask=downloads.NEWER_DASK, startup=None, **more):
        env = dask_stack.environment(downloads.ucxx_site(), self._backend, self.home, dask, **more)
        if startup:
            (self.root / "sitecustomize.py").write_text(startup)
            env["PYTHONPATH"] += f":{self.root}"
        return env

    def run(self, *words, status=0, **environ):
        options = {"env": self.env(**environ), "cwd": self.work, "status": status}
        return isolated(*self.command, *words, timeout=120, **options)

    def tasks(self, size, ranks, *words, status=0, prefix=":", **environ):
        """Starts these of the tasks. The status is that of the first."""
        script = f'for rank in {ranks}; do (export PMI_RANK=$rank; {prefix}; exec "$@") & '
        script += "first=${first:-$!}; done; wait $first; status=$?; wait; exit $status"
        env = self.env(PMI_SIZE=size, PMI_JOBID=1, **environ)
        command = ["sh", "-c", script, "sh", *self.command, *words]
        return isolated(*command, env=env, cwd=self.work, status=status, timeout=120)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return found


@pytest.fixture
def machine(dask_backend, tmp_path):
    """Every test must leave no process, no key and no other file."""
    machine = Machine(dask_backend, tmp_path)
    yield machine
    wait_until(lambda: not machine.processes(), 10)
    assert [*machine.work.iterdir(), *machine.home.iterdir()] == []


def ours(result):
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()


@pytest.mark.parametrize("dask", [NEWEST_DASK, pytest.param(OLDEST_DASK, marks=slow)])
def test_the_readmes_job_goes_through_ucx_and_says_so_in_two_lines(machine, dask):
    result = machine.run("--workers", "2", CHECKOUT / "examples/dask_job.py", dask=dask)
    assert re.search(dask_stack.EXAMPLES_LINE.format("127.0.0.1", "127.0.0.1"), result.stdout)
    first, last = ours(result)
    assert first.startswith("ucx-dask: 2 workers on ")
    assert re.fullmatch(
        r"ucx-dask: The cluster sent \d\d\.\d\d MiB through UCX, and \S+ \S+ through TLS\. "
        r"TLS carried only small frames\.",
        last,
    )


@slow
@pytest.mark.sweep
def test_the_example_starts_itself_in_that_way(machine):
    machine.command = ["python3"]
    assert " MiB through UCX" in ours(machine.run(CHECKOUT / "examples/dask_job.py"))[-1]


VIEW = """
import json, os, sys, dask, distributed
def view(dask_worker):
    limit, threads = dask_worker.memory_manager.memory_limit, dask_worker.state.nthreads
    gpus, peers = os.getenv("CUDA_VISIBLE_DEVICES"), dask.config.get("ucx-dask.peers")
    return [gpus, threads, limit, peers, dask_worker.local_directory.split("/")[:-3]]
with distributed.Client() as client:
    mine = [sys.argv[1:], sys.stdin.read(), os.getenv("OMP_NUM_THREADS"), client.scheduler.address]
    print(json.dumps([mine, *sorted(client.run(view).values())]))
sys.exit(7)
"""


@slow
def test_options_arguments_and_the_status_reach_their_places(machine, tmp_path):
    options = ["--workers=2", "--nthreads", "3", "--memory-limit", "1.5 GiB", "--interface=eth0"]
    options += ["--local-directory", tmp_path / "spill"]
    words = ["python", "-c", VIEW]
    result = machine.run(*options, *words, "--workers", "a b", status=7, **mock_driver(tmp_path))
    (*script, address), *workers = json.loads(result.stdout)
    assert script == [["--workers", "a b"], "", None] and address.startswith(
        "tls+ucx://192.0.2.1:"
    )
    spill = str(tmp_path / "spill").split("/")
    assert workers == [[gpus, 3, 1536 << 20, 2, spill] for gpus in ("0,1", "1,0")]
    assert list((tmp_path / "spill").iterdir()) == []


RESTARTS = """
import os, time, distributed, numpy
with distributed.Client() as client:
    client.submit(numpy.ones, 8 << 20, "u1").result()
    client.restart()
    assert len(client.nthreads()) == 2
    before = client.run(os.getpid)
    os.kill(min(before.values()), 9)
    while len(set(client.nthreads()) - set(before)) != 1:
        time.sleep(0.1)
    # One that merely loses its connection comes back too.
    before = set(client.nthreads())
    abort = lambda dask_scheduler: dask_scheduler.stream_comms[min(before)].comm.abort()
    client.run_on_scheduler(abort)
    while len(set(client.nthreads()) - before) != 1:
        time.sleep(0.1)
    client.submit(numpy.ones, 4 << 20, "u1").result()
    client.shutdown()
print("the script goes on")
"""


@slow
def test_workers_come_back_and_their_bytes_count_after_a_restart_and_a_shutdown(machine):
    result = machine.run("--workers=2", "-c", RESTARTS)
    assert result.stdout == "the script goes on\n"
    # Each result goes to the scheduler, and from there to the script.
    assert result.stderr.splitlines()[-1].startswith(
        "ucx-dask: The cluster sent 24.00 MiB through UCX"
    )


SLOW_SHUTDOWN = """
import asyncio, time, distributed
class SlowScheduler(distributed.SchedulerPlugin):
    async def start(self, scheduler):
        self.scheduler = scheduler
    async def before_close(self):
        await asyncio.sleep(0.2)
        print("before:", len(await self.scheduler.broadcast(msg={"op": "ping"})), flush=True)
    async def close(self):
        asyncio.ensure_future(self.stall())
    async def stall(self):
        # Heartbeats queue up in the turn of the loop before Dask drops the workers.
        for _ in range(4):
            await asyncio.sleep(0)
        time.sleep(0.7)
class SlowWorker(distributed.WorkerPlugin):
    async def teardown(self, worker):
        await asyncio.sleep(1.5)
        print("heard:", await worker.scheduler.echo(data="scheduler"), flush=True)
with distributed.Client() as client:
    client.register_plugin(SlowScheduler())
    client.register_plugin(SlowWorker())
    client.shutdown()
"""


@slow
@pytest.mark.parametrize("dask", [NEWEST_DASK, OLDEST_DASK])
def test_a_shutdown_closes_the_workers_first_and_so_is_quiet_on_a_busy_node(machine, dask):
    result = machine.tasks(2, "0 1", "-c", SLOW_SHUTDOWN, dask=dask)
    assert ours(result)[1:-1] == []
    assert result.stdout.splitlines() == ["before: 2", "heard: scheduler", "heard: scheduler"]


STUCK_AT_SHUTDOWN = """
import ctypes, distributed, time
with distributed.Client() as client:
    stuck = client.submit(lambda: ctypes.PyDLL(None).sleep(200) or ctypes.PyDLL(None).sleep(200))
    time.sleep(1)
    client.shutdown()
print("the script goes on")
"""


@slow
def test_a_shutdown_does_not_wait_for_ever_for_a_stuck_worker(machine):
    result = machine.run("--workers=2", "-c", STUCK_AT_SHUTDOWN)
    assert result.stdout == "the script goes on\n" and ours(result)[1:-1] == []


@slow
@pytest.mark.parametrize(
    "code",
    [
        "pass",
        pytest.param(
            "import distributed as d; d.LocalCluster(processes=False).get_client().shutdown()",
            marks=pytest.mark.sweep,
        ),
    ],
)
def test_a_script_that_never_uses_the_cluster_is_told_so(machine, code):
    environ = {"DASK_TEMPORARY_DIRECTORY": machine.root}
    *lines, last = ours(machine.run("--workers=1", "-c", code, **environ))
    assert any(line.startswith("ucx-dask: 1 worker on ") for line in lines)
    assert last.startswith("ucx-dask: The script never used the job's cluster.")


@slow
def test_the_end_spares_the_shells_own_children_and_a_step_that_is_not_the_jobs(machine):
    (machine.root / "scancel").write_text(f"#!/bin/sh\ntouch {machine.work}/cancelled\n")
    (machine.root / "scancel").chmod(0o755)
    slurm = {"SLURM_JOB_ID": 1, "SLURM_STEP_ID": 0, "SLURM_TASK_PID": 1}
    path = f"{machine.root}:{machine.env()['PATH']}"
    machine.command = ["bash", "-c", 'exec "$@" 2> >(tac)', "bash", *machine.command]
    result = machine.tasks(2, "0", "-c", "", status=1, startup=IMPATIENT, PATH=path, **slurm)
    assert result.stdout.startswith("ucx-dask: Gave up waiting for task 1")
    assert not (machine.work / "cancelled").exists()


LEAK = """
import distributed, sys, time
def leak(dask_worker):
    sys.modules["os"].leaked = b"x" * (750 << 20)
with distributed.Client() as client:
    client.run(leak)
    time.sleep(1)
    client.submit(abs, -1).result()
"""


@slow
def test_a_job_whose_workers_have_all_paused_says_so_and_ends(machine):
    startup = "import sys\nif sys.argv[0].endswith('ucx-dask'):\n"
    startup += "    import ucx_dask.job.scheduler as s\n"
    startup += "    s.SECONDS_PAUSED_BEFORE_SAYING, s.SECONDS_PAUSED_BEFORE_FAILING = 1, 3\n"
    result = machine.run(
        "--workers=1", "--memory-limit=1000MiB", "-c", LEAK, status=1, startup=startup
    )
    said, failed = (line for line in ours(result) if "Every worker has paused" in line)
    assert "its memory limit of 0.98 GiB. Give" in said and "none has freed any" in failed


@slow
def test_old_tls_files_in_dasks_configuration_are_named(machine, tmp_path):
    key = tmp_path / "old.pem"
    key.write_bytes(certificate.generate())
    roles = {role: {"cert": str(key)} for role in ("scheduler", "worker", "client")}
    comm = {"tls": {"ca-file": str(key), **roles}, "require-encryption": True}
    (tmp_path / "dask.yaml").write_text(json.dumps({"distributed": {"comm": comm}}))
    code = "import distributed; distributed.Client().submit(abs, 1).result()"
    whose, rdma, *_ = ours(machine.tasks(2, "0 1", "-c", code, DASK_CONFIG=tmp_path / "dask.yaml"))
    assert f"no key of its own. Whoever has a certificate from {key} can join" in whose
    assert "TLS carries all data between nodes, and RDMA none" in rdma
    key.unlink()
    result = machine.run("-c", code, status=1, DASK_CONFIG=tmp_path / "dask.yaml")
    assert "names TLS files" in ours(result)[0] and "No such file" in ours(result)[-1]


@slow
def test_a_slow_start_and_a_long_silence_lose_no_task(machine):
    """The script then dies of a signal, whose status is the one that a shell would give."""
    late = (
        "import os, sys, time\nif os.environ['PMI_RANK'] == '1' and 'ucx-dask' in sys.argv[0]:\n"
    )
    late += "    import ucx_dask.job.meeting as m\n    enter = m.Meeting.__enter__\n"
    late += "    m.Meeting.__enter__ = lambda self: [enter(self), time.sleep(9)][0]\n"
    code = "import os, time; time.sleep(7); os.kill(os.getpid(), 9)"
    result = machine.tasks(2, "0 1", "--", "-c", code, status=128 + 9, startup=IMPATIENT + late)
    assert "Waiting for task 1" in ours(result)[0] and "2 workers" in ours(result)[-1]


@slow
def test_a_client_waits_for_the_last_worker(machine):
    late = "def dask_setup(worker): __import__('time').sleep(3 * worker.name)"
    code = "import distributed; print(len(distributed.Client().nthreads()))"
    preload = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([late])}
    assert machine.run("--workers=2", "-c", code, **preload).stdout == "2\n"


@slow
@pytest.mark.parametrize("dask", [NEWEST_DASK, OLDEST_DASK])
@pytest.mark.parametrize("is_first_start", [True, False])
def test_a_worker_that_dies_as_it_starts_fails_the_job_and_is_named(machine, is_first_start, dask):
    doom = machine.root / "doom"
    if is_first_start:
        doom.touch()
    dies = "import os\ndef dask_setup(worker):\n"
    dies += f"    if worker.name and os.path.exists({str(doom)!r}): os._exit(3)"
    code = "import distributed, os, time\n"
    code += (
        "pids = distributed.Client().run(lambda dask_worker: (dask_worker.name, os.getpid()))\n"
    )
    code += f"open({str(doom)!r}, 'w'); os.kill(dict(pids.values())[1], 9); time.sleep(100)"
    preload = {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([dies])}
    result = machine.tasks(2, "0 1", "-c", code, status=1, dask=dask, **preload)
    assert re.search("ucx-dask: The worker of task 1 on .* dies as it starts", result.stderr)


STUCK = """
import ctypes, distributed, subprocess, sys, time
client = distributed.Client()
subprocess.run("setsid sleep 200 &", shell=True)
stuck = client.submit(lambda: ctypes.PyDLL(None).sleep(200) or ctypes.PyDLL(None).sleep(200))
time.sleep(1)
try:
    print("running", flush=True)
    time.sleep(200)
except KeyboardInterrupt:
    sys.exit(0)
"""


@slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.sweep_all_but("SIGINT")
def test_a_signal_leaves_nothing_though_a_worker_is_stuck(machine, name):
    number = getattr(signal, name)
    code = STUCK.replace("setsid sleep 200", ":") if name == "SIGKILL" else STUCK
    # A job goes on ignoring what its parent ignores, and a test run in the background ignores one.
    command = in_namespace("env", "--default-signal=INT", *machine.command)
    command += ["--workers=2", "-c", code]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # After SIGKILL, nobody can remove the scratch.
    env = machine.env(TMPDIR=machine.root if name == "SIGKILL" else machine.home)
    with subprocess.Popen(
        command, env=env, cwd=machine.work, start_new_session=True, **pipes
    ) as job:
        assert job.stdout.readline() == "running\n"
        key = Path(psutil.Process(job.pid).children()[-1].environ()["DASK_UCX_DASK__KEY_FILE"])
        assert "PRIVATE KEY" in key.read_text() and key.stat().st_mode & 0o077 == 0
        (os.killpg if name == "SIGINT" else os.kill)(job.pid, number)
        _, errors = job.communicate(timeout=60)
    assert not key.exists() and "Traceback" not in errors
    if name != "SIGKILL":
        assert job.returncode == 128 + number and f"The job was ended by {name}." in errors


@slow
@pytest.mark.parametrize(
    "ranks, prefix, lost",
    [
        ("0 1", ":", "Gave up waiting for task 2 (the others are on "),
        ("1 2", ":", "Gave up waiting for task 0 (the others are on "),
        ("0 1 2", "[ $rank != 2 ] || export DIES=1", "Lost task 2 on "),
    ],
    ids=["absent", "no leader", "dies"],
)
@pytest.mark.sweep_all_but("absent", "dies")
def test_a_task_that_never_comes_fails_the_job_and_is_named_once(machine, ranks, prefix, lost):
    dies = "import os, sys, time\nif 'DIES' in os.environ:\n"
    dies += "    dask = sys.modules['distributed'] = type(sys)('')\n"
    dies += "    dask.__getattr__ = lambda _: time.sleep(1) or os._exit(9)\n"
    result = machine.tasks(
        3, ranks, "-c", "print(1)", status=1, prefix=prefix, startup=IMPATIENT + dies
    )
    *waits, last = ours(result)
    assert lost in last and waits and all("Waiting for task" in line for line in waits), waits
    assert result.stdout == ""


@slow
@pytest.mark.parametrize(
    "rank, name, cause",
    [
        (1, "SIGKILL", "it has ended"),
        (1, "SIGSTOP", "silent"),
        (0, "SIGKILL", "with the scheduler"),
    ],
)
@pytest.mark.sweep_all_but("SIGSTOP")
def test_a_task_that_is_lost_fails_the_job_and_is_named(machine, rank, name, cause):
    code = f"""
import distributed, os, subprocess, time
task = distributed.Client().run(lambda dask_worker: (dask_worker.name, os.getppid()))
pid = dict(task.values())[{rank}]
open({str(machine.root / "lost")!r}, "w").write(str(pid))
os.kill(pid, {int(getattr(signal, name))})
time.sleep(100)
"""
    # As a launcher would in the end.
    end = f'"$@"; status=$?; kill -9 $(cat {machine.root}/lost); exit $status'
    prefix = f"[ $rank != 0 ] || {{ {end}; }}"
    options = {"prefix": prefix, "startup": IMPATIENT, "TMPDIR": machine.root}
    result = machine.tasks(2, "0 1" if rank else "1 0", "-c", code, status=1, **options)
    (line,) = (line for line in result.stderr.splitlines() if "ucx-dask: Lost" in line)
    assert line.startswith(f"ucx-dask: Lost task {rank} on ") and cause in line


@pytest.mark.parametrize(
    "words, environ, status, cause",
    [
        ([], {}, 2, "name the script to run"),
        (["-u", "none.py", "/"], {}, 2, "there is no script none.py in "),
        (["/opt/bin/python3.12", "-c", ""], {}, 2, "and not in /opt/bin/python3.12"),
        (["--workers=0", "-c", ""], {}, 2, "give a number from 1 to 4096"),
        (["--nworkers", "2", "-c", ""], {}, 2, "unrecognized arguments: --nworkers"),
        (["--memory-limit=4", "-c", ""], {}, 2, "'4' is no size for a worker"),
        (["--interface=ib9", "-c", ""], {}, 1, "'ib9' is not a valid network interface"),
        (["--local-directory=/proc/x", "-c", ""], {}, 1, "cannot spill to /proc/x"),
        (["-c", ""], {"PALS_RANKID": 0}, 1, "each would run the script"),
        (["--workers=3", "-c", ""], {"PMI_RANK": 0, "PMI_SIZE": 2}, 1, "has started 2 tasks"),
        (["-c", ""], {"VIRTUAL_ENV": "/nowhere"}, 1, "/nowhere is not of the module's Python 3"),
    ],
)
def test_a_job_that_cannot_run_says_why(machine, words, environ, status, cause):
    assert cause in ours(machine.run(*words, status=status, **environ))[-1]
