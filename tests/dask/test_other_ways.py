"""The manual's other ways to start a cluster, each typed as it stands there."""

import re
import sys

import pytest
from support import downloads
from support.commands import CHECKOUT

pytestmark = pytest.mark.sweep

MANUAL = (CHECKOUT / "docs/dask.md").read_text()
JOB = """
import ucx_dask
client.wait_for_workers(1, timeout=100)
assert len(client.submit(bytes, 8 << 20).result()) == 8 << 20
print(client.scheduler.address.partition(":")[0], max(client.run(ucx_dask.traffic).values(),
      key=lambda sent: sent["ucx"])["ucx"] >= 8 << 20)
"""
SUCCESS = "tls+ucx True\n"


def documented(start):
    return re.search(rf"^{re.escape(start)}\(.*?\)", MANUAL, re.MULTILINE)[0]


@pytest.fixture
def run(cluster, dask_backend, tmp_path):
    sites = [downloads.ucxx_site(), dask_backend, downloads.dask_site(downloads.NEWER_DASK)]
    sites += [downloads.dask_extras_site(), downloads.dask_mpi_site()]

    def run(start, *launcher, **more):
        """`start` ends in a `with` that gives the client."""
        script = tmp_path / "job.py"
        body = JOB.replace("\n", "\n        ")
        script.write_text(
            f"from distributed import Client\nif __name__ == '__main__':{start}{body}"
        )
        environ = {"PYTHONPATH": ":".join(map(str, sites)), "HOME": str(tmp_path), **more}
        cluster.wait_until_idle()
        command = [*launcher, sys.executable, script]
        return cluster.run(*command, environ=environ, cwd=tmp_path, timeout=90).stdout

    return run


def test_a_notebook(run):
    assert run(f"\n    with {documented('Client')} as client:") == SUCCESS


def test_slurm_runner(run):
    start = f"""
    from dask_jobqueue.slurm import SLURMRunner
    with {documented("SLURMRunner")} as runner, Client(runner) as client:"""
    assert run(start, "srun", "-N1", "-n3", "--overcommit") == SUCCESS


def test_dask_mpi(run):
    start = f"""
    import dask_mpi
    {documented("dask_mpi.initialize")}
    with Client() as client:"""
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "3"]
    assert run(start, *mpirun, MPI4PY_MPIABI="openmpi") == SUCCESS


def test_a_sites_default_reaches_jobqueue_and_not_a_local_cluster(run, tmp_path):
    (tmp_path / "ucx.yaml").write_text(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    site = {"DASK_ROOT_CONFIG": str(tmp_path / "ucx.yaml")}
    start = """
    from dask_jobqueue import SLURMCluster
    with SLURMCluster(n_workers=1, cores=1, memory="2GB") as cluster, Client(cluster) as client:"""
    # The scheduler is on another node here, with no RDMA.
    assert run(start, **site) == "tls+ucx False\n"
    assert run("\n    with Client() as client:", **site) == "tcp False\n"
