"""ucx-py-check on a binding from pip, conda or another recipe, which has no record."""

import json
import shutil
import sys

import pytest
from support import downloads
from support.bindings import findings
from support.commands import HELPER, isolated, lacking, run
from support.probes import NEW, OLD


def alone(directory):
    """The environment in which only that directory is searched, for a binding or its record."""
    return {"PYTHONPATH": directory, "PY_UCX_CHECK_PATH": ""}


def test_without_a_record_the_libraries_must_share_a_directory(binding, tmp_path):
    shutil.copytree(binding.site_dir / "ucp", tmp_path / "ucp")
    command, environ = [sys.executable, "-m", "ucx_check", "--json"], alone(tmp_path)
    found = json.loads(isolated(*command, env=binding.env(environ), cwd=HELPER).stdout)
    assert found["ok"] and "from a libucx wheel" in found["notes"][0]
    stray = downloads.wheel_ucx(OLD) / "lib/libucm.so.0"
    mixed = binding.env({**environ, "LD_PRELOAD": stray})
    text = isolated(*command, env=mixed, cwd=HELPER, status=1).stdout
    assert "libraries come from" in text and f"{stray} (UCX {OLD})" in text
    assert f"{binding.ucx.lib_dir}/libucp.so.0 (UCX {NEW})" in text


def patchelf(*arguments):
    if not shutil.which("patchelf"):
        lacking("patchelf")
    run("patchelf", *arguments)


def without_record(binding, directory, *options):
    """A copy of the binding alone, relinked, under a check from elsewhere."""
    shutil.copytree(binding.site_dir / "ucp", directory / "ucp")
    patchelf(*options, *directory.glob("ucp/_libs/ucx_api*.so"))

    def report(status, **environ):
        command = [sys.executable, "-m", "ucx_check", "--json"]
        env = binding.env({**alone(directory), **environ})
        return json.loads(isolated(*command, env=env, cwd=HELPER, status=status).stdout)

    return report


def whole_ucx(lib_dir):
    return " ".join(f"{lib_dir}/lib{name}.so.0" for name in ("ucm", "ucs", "uct", "ucp"))


@pytest.mark.parametrize("kind", ["RPATH", "RUNPATH", "ORIGIN"])
def test_without_a_record_the_run_path_names_the_ucx_of_the_build(binding, tmp_path, kind):
    linked, other = downloads.lib64_ucx(NEW) / "lib64", downloads.wheel_ucx(OLD) / "lib"
    (tmp_path / "view").symlink_to(linked)
    entry = "${ORIGIN}/../../view" if kind == "ORIGIN" else linked
    tag = [] if kind == "RUNPATH" else ["--force-rpath"]
    report = without_record(binding, tmp_path, *tag, "--set-rpath", f"/gone:/opt:{entry}")
    assert "as its run path says" in findings(report(0), "libraries")

    swap = {"LD_LIBRARY_PATH": other} if kind == "RUNPATH" else {"LD_PRELOAD": whole_ucx(other)}
    (text,) = report(1, **swap)["problems"]
    assert f"off {next(iter(swap))}" in text or "out of LD_PRELOAD" in text
    assert f"linked against UCX {NEW}, but loaded UCX {OLD}" in text
    assert f"{other}/libucp.so.0 is loaded in place of the one in {linked}" in text


def test_a_binding_on_the_wheel_may_be_moved_to_the_sites_ucx_on_purpose(binding, tmp_path):
    report = without_record(binding, tmp_path, "--set-rpath", binding.ucx.lib_dir)
    site = {"LD_LIBRARY_PATH": downloads.lib64_ucx(NEW) / "lib64"}
    assert "in place of" in report(1, **site)["problems"][0]
    assert report(0, RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY=1, **site)["notes"] == []


@pytest.mark.parametrize("version", ["1.9.0", OLD, "1.22.0"])
def test_with_no_run_path_either_a_ucx_older_than_the_headers_fails(binding, tmp_path, version):
    report = without_record(binding, tmp_path, "--remove-rpath")
    older = version != "1.22.0"
    found = report(int(older), LD_LIBRARY_PATH=downloads.conda_ucx(version) / "lib")
    expected = f"built against UCX 1.20, but loaded the older UCX {version}"
    assert (expected in findings(found, "libraries")) == older


def test_a_wheel_that_displaces_the_ucx_of_ucxxs_run_path_fails(ucxx, tmp_path):
    linked = downloads.lib64_ucx(NEW) / "lib64"
    shutil.copytree(downloads.ucxx_site() / "ucxx", tmp_path / "ucxx")
    patchelf("--add-rpath", linked, tmp_path / "ucxx/_lib/libucxx.abi3.so")
    report = ucxx.report(environ={"PYTHONPATH": f"{tmp_path}:{ucxx.site_dir}"}, status=1)
    assert f"is loaded in place of the one in {linked}" in report["problems"][0]
    assert "from a libucx wheel" in report["notes"][0]
