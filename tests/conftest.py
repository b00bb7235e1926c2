import os
import shutil
import tempfile
from pathlib import Path

import pytest
from find_spack import find_spack
from support import cluster as clusters
from support import dask_stack
from support import released as released_main
from support.bindings import Binding, Ucxx
from support.commands import lacking
from support.downloads import WORK, wheel_ucx
from support.probes import NEW
from support.spack_site import Site

SLOW_FIXTURES = {"cluster", "wheel_cuda"}


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="fail a test that lacks Spack or another tool, instead of skipping it",
    )
    parser.addoption(
        "--spack",
        action="append",
        metavar="COMMAND",
        help="a Spack to test on, once for each (default: SPACK_ROOT's, or the one on PATH)",
    )


def pytest_generate_tests(metafunc):
    if "spack" in metafunc.fixturenames and (commands := metafunc.config.getoption("--spack")):
        metafunc.parametrize("spack", commands, indirect=True, scope="session")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if kept := item.get_closest_marker("sweep_all_but"):
            if not any(part in item.callspec.id for part in kept.args):
                item.add_marker("sweep")
        if "spack" in item.fixturenames:
            item.add_marker("spack")
        if "fabric" in item.fixturenames:
            item.add_marker("rdma")
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason.startswith("needs "):
            report.outcome, report.longrepr = "failed", f"--no-skips: this test {reason}"
    return report


@pytest.fixture(scope="session")
def scratch(request):
    """Like tmp_path, but for the whole run, and open to the non-root user of the module tests."""
    umask = os.umask(0o022)
    WORK.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="run-", dir=WORK))
    directory.chmod(0o755)
    yield directory
    os.umask(umask)
    if not request.session.testsfailed:
        shutil.rmtree(directory)


@pytest.fixture(scope="session")
def spack(request):
    command = getattr(request, "param", None) or find_spack(os.environ)
    if not command:
        lacking("Spack, on PATH or in SPACK_ROOT")
    return command


@pytest.fixture(scope="session")
def site(spack, scratch):
    return Site(spack, Path(tempfile.mkdtemp(prefix="site-", dir=scratch)))


@pytest.fixture(scope="session")
def binding(tmp_path_factory):
    """The stand-in for 0.44, on UCX 1.20.1, with the check installed."""
    directory = tmp_path_factory.mktemp("binding")
    return Binding(directory, "0.44.0", wheel_ucx(NEW)).install(notes=["A note from the build."])


@pytest.fixture(scope="session")
def ucxx(tmp_path_factory):
    return Ucxx(tmp_path_factory.mktemp("ucxx"))


@pytest.fixture(scope="session")
def dask_backend(scratch):
    return dask_stack.install_backend(scratch / "dask-backend")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A checkout of the latest release. Tests must not change it."""
    return released_main.checkout(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return released_main.checkout(tmp_path_factory.mktemp("first"), released_main.FIRST)


@pytest.fixture(scope="session")
def release_with_ucxx(tmp_path_factory):
    """The one that has UCXX, but no tls+ucx://."""
    return released_main.checkout(tmp_path_factory.mktemp("ucxx"), released_main.WITH_UCXX)


@pytest.fixture(params=["binding", "ucxx"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def cluster(scratch):
    # Open to the ordinary user who submits a job.
    directory = Path(tempfile.mkdtemp(prefix="cluster-", dir=scratch))
    directory.chmod(0o755)
    with clusters.started(directory) as running:
        yield running
