"""deploy/dask.sbatch, dask-jobqueue and the check's own cluster, on nodes under real Slurm."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import dask_stack, downloads
from support.bindings import findings
from support.commands import CHECKOUT, run, wait_until
from support.modules import as_ordinary_user
from ucx_recipe import ship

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
    ship.check(str(root / "bin"), str(root / "site"), sys.executable)
    (root / "modules/py-ucxx").mkdir(parents=True)
    stacks = {
        "dask": sites,
        "dashboard": [*sites, downloads.dask_extras_site()],
        "old": sites[::2],
    }
    for name, paths in stacks.items():
        places = {"bin": root / "bin", "python": Path(sys.base_prefix, "bin")}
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
        assert cluster.processes("dask.__main__") == ""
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
            path = re.search(r"ssh -J head -L 8787:(\S+) node1", out.read_text())[1]
            get = "import socket, sys; s = socket.socket(1); s.connect(sys.argv[1]); "
            get += (
                r"s.sendall(b'GET /status HTTP/1.0\r\nHost: localhost\r\n\r\n'); print(s.recv(15))"
            )
            for who, prefix in (("owner", []), ("other", as_ordinary_user())):
                command = [*prefix, "/usr/bin/python3", "-c", get, path]
                found[who] = cluster.run(*command, node="node1", status=None).output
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
    # The scheduler's port and two workers', and then two workers'.
    assert found["ports"] == [[""] * 3, [""] * 2]
    assert "200 OK" in found["owner"] and "Permission denied" in found["other"]
    assert "Dask Performance Report" in (code / "report.html").read_text()
    # These nodes have no RDMA, so it takes UCX once within each, and TLS between them.
    assert re.search(
        r"\nThe workers sent (16|8).00 MiB through UCX, and (8|16)\.\d\d MiB through TLS.\n$",
        output,
    )
    assert "tls+ucx: UCX" not in output


@pytest.mark.sweep
def test_the_example_runs_where_a_nodes_name_is_a_loopback_address(submit, tmp_path):
    # For the job's Pythons alone: Slurm itself needs the true addresses.
    lie = "import socket\nhonest = socket.getaddrinfo\n"
    lie += "own = lambda host: '127.0.1.1' if host == socket.gethostname() else host\n"
    lie += "socket.getaddrinfo = lambda host, *more, **k: honest(own(host), *more, **k)\n"
    lie += "socket.gethostbyname = lambda host: socket.getaddrinfo(host, 0, 2)[0][4][0]\n"
    (tmp_path / "sitecustomize.py").write_text(lie)
    environ = {"PYTHONPATH": str(tmp_path), "UCX_TLS": "tcp,sm"}
    output = submit(CHECKOUT / "examples/dask_job.py", environ=environ)
    assert re.search(dask_stack.EXAMPLES_LINE.format("192.0.2.1", "192.0.2.2"), output)
    assert "2 on node1, node2, with ucxx 0.52.00" in output
    assert re.search(r"The workers sent [1-9]\S+ MiB through UCX", output)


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


def test_a_job_that_cannot_run_says_why(submit, tmp_path):
    assert "Usage: " in submit(status=2)
    assert "has no tls+ucx://" in submit("job.py", module="old", status=1)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to("/bin/echo")
    environ = {"VIRTUAL_ENV": str(tmp_path)}
    assert "is not of the module's Python 3" in submit("job.py", status=1, environ=environ)
    dying = "import distributed, os; distributed.Client().submit(os._exit, 9).result()"
    assert "a worker has failed" in submit("-c", dying, status=1)


QUEUED = """
import distributed, ucx_dask
from dask_jobqueue import SLURMCluster
options = {"cores": 1, "memory": "2GB", "job_extra_directives": ["--exclusive"]}
with SLURMCluster(protocol="tls+ucx://", n_workers=2, **options) as cluster:
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=100)
        first, second = sorted(client.nthreads())
        made = client.submit(bytes, 8 << 20, workers=[first])
        assert client.submit(len, made, workers=[second]).result() == 8 << 20
        print(*(address.rpartition(":")[0] for address in (first, second)))
        print(client.run(ucx_dask.traffic)[first]["ucx"])
"""


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.sweep_all_but("True")
def test_jobqueue_works_and_required_encryption_keeps_ucx_within_a_node(
    cluster, sites, tmp_path, encrypted
):
    path = ":".join(map(str, [*sites, downloads.dask_extras_site()]))
    environ = {"PYTHONPATH": path, "HOME": str(tmp_path), "UCX_TLS": "tcp,sm"}
    environ["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] = str(encrypted)
    cluster.wait_until_idle()
    printed = cluster.run(sys.executable, "-c", QUEUED, environ=environ, cwd=tmp_path, timeout=200)
    sent = "0" if encrypted else str(8 << 20)
    assert printed.stdout.split() == ["tls+ucx://192.0.2.1", "tls+ucx://192.0.2.2", sent]
    assert "tls+ucx: UCX" not in printed.stderr


# Each of the check's clusters waits until the test has tried its ports.
PAUSE = """
import asyncio, pathlib, sys
if "dask_scheduler" in sys.argv:
    import distributed
    honest = distributed.Client.wait_for_workers
    async def wait_for_workers(self, count):
        await honest(self, count)
        mark = pathlib.Path(__file__).with_name("paused-" + self.scheduler.address.split(":")[0])
        mark.touch()
        while mark.exists():
            await asyncio.sleep(0.1)
    distributed.Client.wait_for_workers = wait_for_workers
"""


@pytest.mark.parametrize("schemes", [["tls+ucx", "tls"], ["tls"]], ids=["both", "no backend"])
@pytest.mark.sweep_all_but("both")
def test_the_checks_own_clusters_let_no_other_user_in(cluster, sites, tmp_path, schemes):
    (tmp_path / "sitecustomize.py").write_text(PAUSE)
    paths = [
        tmp_path,
        downloads.dask_backend_site(),
        *(sites if "tls+ucx" in schemes else sites[::2]),
    ]
    ship.check(str(tmp_path / "bin"), str(tmp_path / "site"), sys.executable)
    words = cluster.command(
        tmp_path / "bin/ucx-py-check", "dask", "--json", "--timeout=120", node="node3"
    )
    env = {**cluster.slurm, "PYTHONPATH": ":".join(map(str, paths))}
    with subprocess.Popen(words, env=env, stdout=subprocess.PIPE) as check:
        for scheme in schemes:
            mark = tmp_path / f"paused-{scheme}"
            wait_until(mark.exists, 100)
            found = intrusions(cluster, "node3")
            mark.unlink()
            assert found == [""] * 3
        report = json.loads(check.stdout.read())
    is_whole = "tls+ucx" in schemes
    assert findings(report, "dask job").startswith("ok" if is_whole else "warn")
    assert ("Dask was not tried over UCX" in findings(report, "dask job")) != is_whole
