"""`make install` with a real Spack, whose configuration offers the stand-in."""

from pathlib import Path

import pytest
from support import downloads
from support.commands import BARE_ENV, isolated
from support.modules import startup_file
from support.probes import NEW, OLD
from support.spack_site import copy_checkout, external, write_yaml


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def make_install(site, wheel_external):
    checkout = copy_checkout(site.directory("make-install") / "checkout")

    def make(spec, mirrors, packages=(), **options):
        packages = {**site.python_externals, "ucx": wheel_external, **dict(packages)}
        environ = site.user_scope(site.directory("user"), packages, mirrors)
        config = Path(environ["SPACK_USER_CONFIG_PATH"])
        modules = {"default": {"enable": ["tcl"], "roots": {"tcl": str(config / "m")}}}
        write_yaml(config / "modules.yaml", {"modules": modules})
        before = contents(config)
        command = ["make", "install", f"SPEC={spec}"]
        result = isolated(*command, cwd=checkout, env=environ, timeout=1800, **options)
        assert contents(config) == before
        return result

    return make


@pytest.mark.sweep
def test_installs_checks_and_prints_lines_that_work(site, make_install):
    mirrors = [site.standin_mirror("0.41.0"), site.sdist_mirror]
    output = make_install("@0.41.0 ~rdma", mirrors).stdout
    assert "echoed and verified" in output
    without, _, use, load = output.splitlines()[-4:]
    assert load.startswith(f"  module load py-ucx-py/0.41.0-ucx{NEW}-")
    script = f'source "$0"\n{use}\n{load}\nucx-py-check'
    assert "OK" in isolated("bash", "-c", script, startup_file("lmod"), env=BARE_ENV).stdout
    assert "OK" in isolated("bash", "-c", without + "\nucx-py-check", env=site.environ).stdout
    # A second run finds everything done.
    assert make_install("@0.41.0 ~rdma", mirrors).stdout.splitlines()[-1] == load


def test_names_a_download_that_is_out_of_reach_before_it_builds(site, make_install):
    result = make_install("0.41.0 ~rdma", [site.sdist_mirror], status=2)
    assert "https://github.com/rapidsai/ucx-py/archive/v0.41.00.tar.gz" in result.stderr
    assert "spack mirror add" in result.stderr
    assert "[+]" not in result.output


def test_where_ucxx_cannot_be_had_it_says_so_and_takes_ucx_py(site, make_install):
    ucx = external(f"ucx@{OLD}+thread_multiple", downloads.wheel_ucx(OLD))
    mirrors = [site.standin_mirror(site.newest), site.sdist_mirror]
    output = make_install("~rdma", mirrors, {"ucx": ucx}).stdout
    assert "==> UCXX cannot be had" in output
    assert output.splitlines()[-1].startswith(f"  module load py-ucx-py/{site.newest}-ucx{OLD}-")


def test_ucxx_is_the_default_and_with_dask_ends_with_a_module_load_line(site, make_install):
    mirrors = [site.wheel_mirror, site.sdist_mirror]
    output = make_install("+dask ~rdma", mirrors, site.ucxx_externals).stdout
    assert "moved between 2 workers and verified" in output
    assert output.splitlines()[-1].startswith(f"  module load py-ucxx/0.52.0-dask-ucx{NEW}-")
