"""`ucx-dask run`, dask-jobqueue and the check, on nodes under real Slurm and real MPIs."""

import concurrent.futures
import contextlib
import json
import re
import sys
from pathlib import Path

import pytest
from support import dask_stack, downloads
from support.bindings import findings
from support.commands import CHECKOUT, run, wait_until
from support.modules import as_ordinary_user, startup_file

SBATCH = CHECKOUT / "deploy/dask.sbatch"
MODULE = """#%Module
prepend-path PATH {{{bin}}}
prepend-path PATH {{{python}}}
prepend-path PYTHONPATH {{{path}}}
"""


@pytest.fixture(scope="module")
def sites(dask_backend):
    return [downloads.ucxx_site(), dask_backend, downloads.dask_site(downloads.NEWER_DASK)]


@pytest.fixture(scope="module")
def modules(sites, tmp_path_factory):
    """Written by hand, so that these tests need no Spack."""
    root = tmp_path_factory.mktemp("modules")
    (root / "modules/py-ucxx").mkdir(parents=True)
    stacks = {
        "dask": sites,
        "dashboard": [*sites, downloads.dask_extras_site()],
        "old": sites[::2],
    }
    for name, paths in stacks.items():
        places = {"bin": paths[1] / "bin", "python": Path(sys.base_prefix, "bin")}
        text = MODULE.format(path=":".join(map(str, paths)), **places)
        (root / "modules/py-ucxx" / name).write_text(text)
    return root / "modules"


@pytest.fixture
def submit(cluster, modules, tmp_path):
    work = tmp_path / "a job's directory"
    work.mkdir()

    def job(*arguments, options=(), module="dask", status=0, **more):
        words = [*options, SBATCH, f"py-ucxx/{module}", *arguments]
        output = cluster.submit(modules, *words, cwd=work, status=status, **more)
        assert [path.name for path in work.iterdir()] == ["out"]
        assert cluster.processes("ucx.dask|spawn_main") == ""
        return output

    return job


def intrusions(cluster, node):
    """What each port of the node gives to another Unix user."""
    code = Path(__file__).with_name("intruder.py").read_text()
    # Slurm's own are left alone.
    listening = cluster.run("ss", "-Hltnp", node=node).stdout.splitlines()
    places = [line.split()[3] for line in listening if not re.search('"(slurm|srun)', line)]
    command = [*as_ordinary_user(), "/usr/bin/python3", "-c", code, *places]
    given = dict.fromkeys((place.rpartition(":")[2] for place in places), "")
    for place, answer in zip(places, json.loads(cluster.run(*command, node=node).stdout)):
        given[place.rpartition(":")[2]] += answer  # By IPv4 and by IPv6.
    return list(given.values())


JOB = """
import json, os, pathlib, sys, time, zlib
import distributed, numpy, from_venv, beside
here = pathlib.Path(__file__).parent

def view():
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return [sys.prefix, beside.__file__, sys.modules["toolz"].OURS, *map(os.getenv, names)]

with distributed.Client() as client:
    workers = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
    made = client.submit(beside.array, workers=[min(workers)])
    for worker in workers:
        crc = client.submit(zlib.crc32, made, workers=[worker], pure=False).result()
        assert crc == zlib.crc32(beside.array())
    assert client.run_on_scheduler(beside.array) == beside.array()
    with distributed.performance_report(here / "report.html"):
        seen = client.submit(view).result()
    (here / "seen").write_text(json.dumps([view()[:3], seen, list(workers.values())]))
    while not (here / "go").exists():
        time.sleep(0.1)
    client.shutdown()
"""


def test_a_job_sees_its_own_modules_and_no_other_user_gets_in(cluster, submit, tmp_path):
    code, venv = tmp_path / "my code", tmp_path / "venv"
    code.mkdir()
    (code / "job.py").write_text(JOB)
    (code / "beside.py").write_text("def array():\n    return bytes(range(256)) * 32768\n")
    run(Path(sys.base_prefix, "bin/python3"), "-m", "venv", "--without-pip", venv)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "from_venv.py").touch()
    # The module has this one too.
    run("cp", "-r", downloads.dask_site(downloads.NEWER_DASK) / "toolz", packages)
    with open(packages / "toolz/__init__.py", "a") as toolz:
        toolz.write("OURS = True\n")
    out, found = tmp_path / "a job's directory/out", {}

    def meanwhile():
        try:
            wait_until(
                lambda: (code / "seen").exists() or not cluster.run("squeue", "-h").stdout,
                200,
                0.5,
            )
            assert (code / "seen").exists(), out.read_text()
            found["ports"] = [intrusions(cluster, node) for node in ("node1", "node2")]
            port = re.search(r"ssh -J head -L 8787:localhost:(\d+) node1", out.read_text())[1]
            get = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).status)"
            found["owner"] = [
                cluster.run("/usr/bin/python3", "-c", get, url, node=node, status=None).output
                for node, url in (
                    ("node1", f"http://localhost:{port}/status"),
                    ("node2", f"http://node1:{port}/status"),
                )
            ]
            found["files"] = [path.name for path in out.parent.iterdir()]
        finally:
            (code / "go").touch()

    output = submit(
        "-u",
        code / "job.py",
        options=["--ntasks-per-node=2", "--mem=3000"],
        module="dashboard",
        meanwhile=meanwhile,
        environ={"VIRTUAL_ENV": str(venv), "OPENBLAS_NUM_THREADS": "2"},
    )
    in_script, in_worker, limits = json.loads((code / "seen").read_text())
    assert in_script == [str(venv), str(code / "beside.py"), True]
    assert in_worker == [*in_script, "1", "2"] and limits == [1500 << 20] * 4
    # A worker has two ports and its nanny one. The scheduler has two, and the leader one.
    assert found["ports"] == [[""] * 9, [""] * 6] and found["files"] == ["out"]
    assert found["owner"][0] == "200\n" and "403: Forbidden" in found["owner"][1]
    assert "Dask Performance Report" in (code / "report.html").read_text()
    # These nodes have no RDMA, so it takes UCX once within each, and TLS between them.
    assert re.search(
        r"\nucx-dask: The cluster sent \S+ MiB through UCX, and \S+ MiB through TLS\. TLS carried "
        r"(8|16).00 MiB because the nodes have no RDMA between them; and small frames.\n$",
        output,
    )
    # The intruder's attempts are logged, as by Dask's own tls://.
    lines = [line for line in output.splitlines() if "TLS handshake failed" not in line]
    assert len(lines) == 3 and "tls+ucx: UCX" not in output


@pytest.mark.sweep
def test_the_example_runs_where_a_nodes_name_is_a_loopback_address(submit, tmp_path):
    # For the job's Pythons alone: Slurm itself needs the true addresses.
    lie = "import socket\nhonest = socket.getaddrinfo\n"
    lie += "own = lambda host: '127.0.1.1' if host == socket.gethostname() else host\n"
    lie += "socket.getaddrinfo = lambda host, *more, **k: honest(own(host), *more, **k)\n"
    lie += "socket.gethostbyname = lambda host: socket.getaddrinfo(host, 0, 2)[0][4][0]\n"
    (tmp_path / "sitecustomize.py").write_text(lie)
    environ = {"PYTHONPATH": str(tmp_path), "DASK_UCX_DASK__UCX_TCP": "true"}
    output = submit(CHECKOUT / "examples/dask_job.py", environ=environ)
    assert re.search(dask_stack.EXAMPLES_LINE.format("192.0.2.1", "192.0.2.2"), output)
    assert re.search(r"The cluster sent [1-9]\S+ MiB through UCX", output)


@pytest.mark.parametrize(
    "gpus", ["--gres=gpu:2", pytest.param("--gpus-per-task=1", marks=pytest.mark.sweep)]
)
def test_each_task_has_another_gpu_first_sees_the_rest_and_shares_their_memory(submit, gpus):
    code = "import distributed, os\n"
    code += "def view(dask_worker):\n"
    code += "    limit = dask_worker.memory_manager.memory_limit >> 20\n"
    code += "    return f'{os.getenv(\"CUDA_VISIBLE_DEVICES\")} with {limit} MiB'\n"
    code += "print(*sorted(distributed.Client().run(view).values()), sep=', ')"
    options = ["--nodes=1", "--ntasks-per-node=2", gpus, "--mem-per-gpu=900"]
    assert "\n0,1 with 900 MiB, 1,0 with 900 MiB\n" in submit("-c", code, options=options)


THREADS = "import distributed; print('threads', *distributed.Client().nthreads().values())"


@pytest.mark.parametrize(
    "options, threads",
    [
        (["--ntasks=4"], "1 1 1 1"),
        (["--gres=gpu:1", "--cpus-per-gpu=3"], "3 3"),
        (["--nodes=1", "--cpus-per-task=2"], "2"),
        (["--export=NONE"], "1 1"),
    ],
    ids=str,
)
@pytest.mark.sweep_all_but("per-gpu")
def test_each_way_to_ask_slurm_gives_a_worker_for_each_task(
    cluster, modules, tmp_path, options, threads
):
    # Slurm 23.02 may set no SLURM_NTASKS.
    module = (modules / "py-ucxx/dask").read_text() + "unsetenv SLURM_NTASKS\n"
    (modules / "py-ucxx/bare").write_text(module)
    # --export=NONE drops MODULEPATH, so a site's own profile must set it.
    with contextlib.ExitStack() as held:
        if "--export=NONE" in options:
            profile = f"source {startup_file('lmod')}; module use {modules}; export PATH=/usr/bin"
            (tmp_path / "profile").write_text(profile + "\n")
            cluster.run("mount", "--bind", tmp_path / "profile", "/etc/profile", node="node1")
            held.callback(cluster.run, "umount", "/etc/profile", node="node1")
        words = [*options, SBATCH, "py-ucxx/bare", "-c", THREADS]
        output = cluster.submit(modules, *words, cwd=tmp_path, status=0)
    assert f"\nthreads {threads}\n" in output


def test_a_job_that_cannot_run_says_why_and_a_script_that_fails_gives_its_status(submit):
    assert "Usage: " in submit(status=2)
    assert "run `module use` on its directory" in submit("job.py", module="none", status=1)
    assert "has no ucx-dask" in submit("job.py", module="old", status=1)
    assert "Traceback" not in submit("-c", "exit(3)", status=3)


WAITS = """
import ctypes, distributed, os, pathlib, sys, time
client = distributed.Client()
task = client.run(lambda dask_worker: (dask_worker.name, os.getppid()))
stuck = client.submit(lambda: ctypes.PyDLL(None).sleep(200) or ctypes.PyDLL(None).sleep(200))
time.sleep(1)
pathlib.Path(sys.argv[1]).write_text(f"{os.environ['SLURM_JOB_ID']} {dict(task.values())[1]}")
time.sleep(200)
"""


@pytest.mark.parametrize("fault", ["scancel", "KILL", "STOP"])
@pytest.mark.sweep_all_but("scancel")
def test_nothing_is_left_of_a_job_that_is_cancelled_or_loses_a_task(
    cluster, submit, tmp_path, fault
):
    def meanwhile():
        wait_until(lambda: (tmp_path / "ids").exists(), 200, 0.2)
        job, task = (tmp_path / "ids").read_text().split()
        cluster.run(*(["scancel", job] if fault == "scancel" else ["kill", f"-{fault}", task]))

    environ = {"TMPDIR": str(tmp_path / "scratch")}
    (tmp_path / "scratch").mkdir()
    output = submit(
        "-c", WAITS, tmp_path / "ids", meanwhile=meanwhile, status=None, environ=environ
    )
    if fault == "scancel":
        assert list((tmp_path / "scratch").iterdir()) == []
    else:
        assert "ucx-dask: Lost task 1 on node2" in output


@pytest.fixture
def launch(cluster, sites, tmp_path):
    """Runs a command under a launcher, on two nodes."""
    work = tmp_path / "work"
    work.mkdir()

    def run(launcher, command, *words, status=0, **more):
        starts = {
            "srun": ["srun", "-N2"],
            "Open MPI": [
                "salloc",
                "-N2",
                "mpirun.openmpi",
                "--allow-run-as-root",
                "-npernode",
                "1",
            ],
            "MPICH": ["salloc", "-N2", "mpirun.mpich", "-ppn", "1"],
        }
        environ = {"PYTHONPATH": ":".join(map(str, sites)), "HOME": str(tmp_path), **more}
        cluster.wait_until_idle()
        command = [*starts[launcher], sites[1] / "bin" / command, *words]
        result = cluster.run(*command, environ=environ, cwd=work, status=status)
        assert list(work.iterdir()) == [] and cluster.processes("ucx.dask|spawn_main") == ""
        return result

    return run


@pytest.mark.parametrize("launcher", ["Open MPI", "MPICH"])
def test_the_readmes_job_runs_under_mpirun(launch, launcher):
    result = launch(launcher, "ucx-dask", "run", CHECKOUT / "examples/dask_job.py")
    assert re.search(dask_stack.EXAMPLES_LINE.format("192.0.2.1", "192.0.2.2"), result.stdout)
    assert "ucx-dask: 2 workers on node1, node2." in result.stderr
    assert "because the nodes have no RDMA" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "launcher, options, environ, route, problem",
    [
        ("srun", [], {}, "ok: TLS, because the nodes have no RDMA between them", None),
        ("srun", ["--require-transport=ib"], {}, "warn: TLS", "The data did not take ib:"),
        (
            "MPICH",
            ["--require-transport=tcp", "--min-bandwidth=1MB/s"],
            {"DASK_UCX_DASK__UCX_TCP": "true"},
            "ok: UCX (tcp/eth0)",
            None,
        ),
        ("Open MPI", ["--min-bandwidth=900GB/s"], {}, "ok: TLS", "Dask's slowest link, between"),
    ],
)
@pytest.mark.sweep_all_but("did not take ib")
def test_the_check_proves_the_job_between_nodes(
    launch, launcher, options, environ, route, problem
):
    words = ["ucx-py-check", "dask", "--json", *options]
    report = json.loads(launch(launcher, *words, status=int(bool(problem)), **environ).stdout)
    assert findings(report, "dask route").startswith(route)
    assert findings(report, "dask route").endswith(": between node1 and node2")
    assert [text.startswith(problem) for text in report["problems"]] == [True] * bool(problem)
    assert [worker["host"] for worker in report["dask"]["workers"]] == ["node1", "node2"]
    assert "nanny on node2: tls+ucx for holders of the key" in findings(report, "dask ports")


QUEUED = """
import pathlib, sys, time, distributed, ucx_dask
from dask_jobqueue import SLURMCluster
options = {"cores": 1, "memory": "2GB", "job_extra_directives": ["--exclusive"]}
options["job_script_prologue"] = sys.argv[1:]
with SLURMCluster(protocol="tls+ucx://", n_workers=2, **options) as cluster:
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=15 if sys.argv[1:] else 100)
        first, second = sorted(client.nthreads())
        made = client.submit(bytes, 8 << 20, workers=[first])
        assert client.submit(len, made, workers=[second]).result() == 8 << 20
        print(*(address.rpartition(":")[0] for address in (first, second)))
        print(client.run(ucx_dask.traffic)[first]["ucx"])
        pathlib.Path("running").touch()
        while pathlib.Path("running").exists():
            time.sleep(0.1)
"""


@pytest.fixture
def queued(cluster, sites, tmp_path):
    def run(*prologue, status=0, **more):
        path = ":".join(map(str, [*sites, downloads.dask_extras_site()]))
        environ = {"PYTHONPATH": path, "HOME": str(tmp_path), **more}
        cluster.wait_until_idle()
        command = [sys.executable, "-c", QUEUED, *prologue]
        return cluster.run(*command, environ=environ, cwd=tmp_path, timeout=200, status=status)

    return run


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.sweep_all_but("True")
def test_jobqueue_is_closed_to_others_and_required_encryption_keeps_ucx_within_a_node(
    cluster, queued, tmp_path, encrypted
):
    environ = {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": str(encrypted)}
    with concurrent.futures.ThreadPoolExecutor() as pool:
        job = pool.submit(queued, DASK_UCX_DASK__UCX_TCP="true", **environ)
        wait_until(lambda: (tmp_path / "running").exists() or job.done(), 150)
        try:
            # Unless encryption is required, UCX listens on its tcp ports, as it was asked to.
            found = encrypted and [intrusions(cluster, node) for node in (None, "node1", "node2")]
        finally:
            (tmp_path / "running").unlink(missing_ok=True)
        printed = job.result()
    assert not encrypted or found == [[""] * 2, [""] * 3, [""] * 3]
    sent = "0" if encrypted else str(8 << 20)
    assert printed.stdout.split() == ["tls+ucx://192.0.2.1", "tls+ucx://192.0.2.2", sent]
    assert "tls+ucx: UCX" not in printed.stderr


@pytest.mark.sweep
def test_jobqueues_user_sees_that_the_nodes_have_another_key(queued, tmp_path):
    printed = queued(f"export HOME={tmp_path}/on-the-nodes", status=1).stderr
    assert printed.count("was turned away, since it has another key than") == 1
    assert "export DASK_UCX_DASK__KEY_DIR with one that they do" in printed
