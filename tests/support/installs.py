"""What the Spack tests ask of an install, or of one that was refused."""

import json

from . import downloads
from .commands import NAMESPACE_ADDRESS
from .modules import SYSTEMS, in_module_shell
from .probes import NEW, OLD, PROBE, assert_bound_to

WHEEL_ADVICE = (
    f"`spec: ucx@{NEW}+cma+cuda+thread_multiple"
    "~dc~gdrcopy~knem~mlx5_dv~rc~rdmacm~rocm~ud~verbs~xpmem`"
)


def notes(environment):
    return " ".join(check(environment)["notes"])


def assert_stopped_before_compiling(environment, *phrases):
    output = environment.failed_install()
    for phrase in phrases:
        assert phrase in output
    assert not list(environment.directory.rglob("ucx_api.c"))


def decoys():
    old = downloads.wheel_ucx(OLD)
    return {
        "LD_LIBRARY_PATH": str(old / "lib"),
        "PYTHONPATH": str(old.parent),
        "CPATH": str(old / "include"),
        "UCX_HOME": str(old),
    }


def probe(environment, system="lmod", environ=()):
    script = 'python3 -c "$PROBE"'
    result = in_module_shell(system, environment, script, {"PROBE": PROBE, **dict(environ)})
    return json.loads(result.stdout.splitlines()[-1])


def check(environment, system="lmod", environ=(), status=0):
    result = in_module_shell(system, environment, "ucx-py-check --json", environ, status=status)
    return json.loads(result.stdout)


def assert_works(environment, ucx, hwloc=None):
    """In an empty shell and among decoys, as an ordinary user."""
    for system, environ in zip(SYSTEMS, ({}, decoys())):
        assert_bound_to(probe(environment, system, environ), ucx, hwloc)
        report = check(environment, system, environ)
        assert report["ok"]
        assert report["ucx_version"] == report["built_against"]["version"] == ucx.version
        assert len(report["libraries"]) == 4 + bool(hwloc)
        assert report["transfer"]["address"] == NAMESPACE_ADDRESS
    (site_packages,) = environment.prefix().glob("lib*/python*/site-packages")
    installed = {path.name for path in site_packages.iterdir() if "-info" not in path.name}
    assert installed == {"ucp", "ucp-build.txt"}
