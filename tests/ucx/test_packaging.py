"""The package that pip installs, and `make demo`, each away from the checkout."""

import json
import shlex
import shutil
import sys

import pytest
import ucx_check
from support import downloads
from support.commands import BARE_ENV, HELPER, hiding, in_namespace, isolated, run
from support.probes import NEW, OLD
from support.spack_site import copy_checkout
from ucx_recipe import ship


def files_of(root):
    """Of the packages that are shipped."""
    paths = [
        path
        for name in ("ucx_check", "ucx_dask", "ucx_tools")
        for path in (root / name).rglob("*")
    ]
    return {path.relative_to(root) for path in paths if "__pycache__" not in path.parts}


@pytest.mark.parametrize(
    "route", ["wheel", pytest.param("directory", marks=pytest.mark.slow), "git"]
)
@pytest.mark.sweep_all_but("wheel", "directory")
def test_pip_installs_the_commands_and_the_library(tmp_path, route):
    checkout, target = copy_checkout(tmp_path / "checkout"), tmp_path / "venv"
    pip, env = [sys.executable, "-m", "pip"], {**BARE_ENV, **downloads.build_wheels()}
    source = checkout
    if route == "wheel":
        run(*pip, "wheel", "-w", tmp_path, checkout, env=env)
        (source,) = tmp_path.glob("*.whl")
    elif route == "git":
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            run("git", *step, cwd=checkout)
        source = "git+" + checkout.as_uri()
    run(sys.executable, "-m", "venv", "--without-pip", target)
    run(*pip, "--python", target / "bin/python", "install", source, env=env)
    shutil.rmtree(checkout)
    (site_packages,) = target.glob("lib/python*/site-packages")
    assert files_of(site_packages) == files_of(HELPER)

    env = {**BARE_ENV, "UCX_HOME": str(downloads.wheel_ucx(NEW))}
    code = "import ucx_paths; print(ucx_paths.find_ucx().version)"
    assert run(target / "bin/python", "-c", code, env=env, cwd="/").stdout == NEW + "\n"
    # This one compiles a file that the package must have shipped.
    run(target / "bin/ucx-paths", "run", "--redirect-version-header", "--", "true", env=env)
    assert "--timeout" in run(target / "bin/ucx-py-check", "--help", env=env).stdout
    for command in ("ucx-paths", "ucx-py-check"):
        printed = run(target / "bin" / command, "--version", env=env).stdout
        assert printed == f"{command} {ucx_check.__version__}\n"
    assert list(site_packages.glob(f"ucx_paths-{ucx_check.__version__}.dist-info"))
    (entry_points,) = site_packages.glob("ucx_paths-*/entry_points.txt")
    assert ship.DASK_ENTRY_POINT in entry_points.read_text()

    env = {**BARE_ENV, "PYTHONPATH": str(downloads.ucxx_site())}
    report = json.loads(isolated(target / "bin/ucx-py-check", "--json", env=env, cwd="/").stdout)
    assert (report["ok"], report["binding"]) == (True, "ucxx") and report["transfer"]["bytes"]


@pytest.mark.slow
def test_make_demo_uses_the_machines_ucx_or_else_the_wheel(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    needs = ["-r", checkout / "examples/requirements.txt", f"libucx-cu12=={NEW}"]
    wheels = downloads.kept("demo-wheels", lambda d: downloads.pip("download", "-d", d, *needs))
    env = {**BARE_ENV, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    make = ["make", "demo", "PYTHON=" + shlex.quote(sys.executable)]

    module = {"PATH": f"{downloads.wheel_ucx(OLD)}/bin:{env['PATH']}"}
    output = run(*in_namespace(*make), cwd=checkout, env={**env, **module}).stdout
    assert "received b'Hello through UCX'" in output and f"through UCX {OLD}" in output
    output = run(*hiding("/usr/include/ucp"), *make, cwd=checkout, env=env).stdout
    assert f"through UCX {NEW}, loaded from {checkout}/.build/demo/venv/" in output
