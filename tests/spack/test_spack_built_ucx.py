"""All that needs a UCX which Spack built. In one file, so that it is built once."""

import sys

import pytest
import ucx_paths
from support import downloads
from support.commands import run, ucx_paths_command
from support.deployed import Deployed
from support.installs import WHEEL_ADVICE, assert_stopped_before_compiling, assert_works, notes
from support.probes import NEW
from support.spack_site import RDMA, copy_checkout, external


@pytest.fixture(scope="session")
def on_spack_built_ucx(site):
    """0.38 on Spack's default UCX, which has no threads and no InfiniBand."""
    environment = site.binding("0.38.0 ~rdma ~thread_multiple", **site.source_ucx)
    environment.install()
    return environment


@pytest.fixture(scope="session")
def plain_ucx(on_spack_built_ucx):
    """No threads and no InfiniBand."""
    return ucx_paths.find_ucx(on_spack_built_ucx.prefix("ucx"))


def test_false_version_and_features_stop_the_install(site, plain_ucx):
    declared = external(f"ucx@1.19.0+thread_multiple{RDMA}", plain_ucx.prefix)
    assert_stopped_before_compiling(
        site.binding(site.newest, declared),
        "the spec says: ucx@1.19.0+dc+mlx5_dv+rc+rdmacm+thread_multiple+ud+verbs",
        f"on disk:       ucx@{plain_ucx.version}~cma~cuda~dc",
        "py-ucx-py~rdma~thread_multiple",
    )


def test_no_thread_support_installs_and_is_reported(site, plain_ucx):
    declared = external(f"ucx@{plain_ucx.version}~thread_multiple~verbs", plain_ucx.prefix)
    environment = site.binding("0.39.2", declared)
    variants = environment.node("py-ucx-py")["parameters"]
    assert (variants["thread_multiple"], variants["rdma"]) == (False, False)
    environment.install()
    assert "no thread support" in notes(environment)
    assert "no InfiniBand" in notes(environment)


def test_the_owner_learns_that_an_external_was_passed_over(site, on_spack_built_ucx):
    unused = external(f"ucx@{NEW}", downloads.wheel_ucx(NEW), buildable=True)
    options = {**site.source_ucx, "ucx": {**site.source_ucx["ucx"], **unused}}
    environment = site.binding("0.37.0 ~rdma ~thread_multiple", **options)
    environment.install()
    assert f"has an external UCX (ucx@{NEW}), but Spack chose its own" in notes(environment)
    assert WHEEL_ADVICE in notes(environment)


def test_0_38_on_a_ucx_that_spack_built(on_spack_built_ucx):
    assert_works(on_spack_built_ucx, ucx_paths.find_ucx(on_spack_built_ucx.prefix("ucx")))


@pytest.mark.parametrize("route", ["vendor environment", "make install"])
def test_a_ucx_in_the_store_does_not_displace_the_vendors(site, on_spack_built_ucx, route):
    """The store's would allow a newer release, which the solver prefers."""
    spec, prefix = "py-ucx-py~rdma~thread_multiple", downloads.conda_ucx("1.9.0")
    store = site.root / "store"
    packages = {**site.python_externals, "hwloc": external("hwloc@2", "/usr")}
    environment = Deployed(site, "vendor-ucx", packages)
    entry = environment.directory / "ucx.yaml"
    entry.write_text(ucx_paths_command("spack-external", "--prefix", prefix).stdout)
    if route == "make install":
        environment.site.spack("config", "--scope", "user", "add", "--file", entry)
        checkout = copy_checkout(environment.site.root / "checkout")
        code = f"import install; install.write_environment({spec!r})"
        run(sys.executable, "-c", code, cwd=checkout / "deploy")
        environment.directory = checkout / ".build/install/environment"
    else:
        manifest = environment.directory / "spack.yaml"
        manifest.write_text(manifest.read_text().replace("py-ucx-py+rdma+thread_multiple", spec))
    environment.spack("config", "add", f"config:install_tree:root:{store}")
    assert environment.node("ucx").get("external", {}).get("path") == str(prefix)
