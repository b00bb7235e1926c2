"""All that needs a UCX which Spack built. In one file, so that it is built once."""

import copy
import json
import re
import shutil
import sys

import pytest
import ucx_paths
from support import downloads
from support.commands import run, ucx_paths_command
from support.deployed import UCX_PY, Deployed, on_source_ucx
from support.installs import assert_works, notes
from support.probes import NEW
from support.spack_site import RDMA, copy_checkout, external

LIST_THE_STORE = "import spack.store; print(*spack.store.STORE.db.query('ucx'))"


def understated():
    return external("ucx@1.22.0", downloads.conda_ucx("1.22.0"), buildable=True)


@pytest.fixture(scope="session")
def air_gapped(site):
    """Spack builds UCX, from a mirror that was filled elsewhere, and sets an external aside."""
    connected = on_source_ucx(site, passed_over=understated())
    connected.solve()
    connected.spack("mirror", "create", "--all", "--directory", connected.directory / "mirror")

    include = ["build-cache.yaml", "air-gap.yaml"]
    inside = Deployed(site, "spack-ucx", connected.packages, include=include, spec=UCX_PY)
    shutil.copy(connected.directory / "spack.lock", inside.directory)
    inside.without_mirror = inside.spack("fetch", status=None)
    shutil.move(connected.directory / "mirror", inside.directory)
    inside.install(network="loopback")
    return inside


def test_behind_an_air_gap_the_mirror_alone_suffices(air_gapped):
    assert air_gapped.without_mirror.returncode != 0
    assert "All fetchers failed" in air_gapped.without_mirror.output
    ucx = ucx_paths.find_ucx(air_gapped.prefix("ucx"))
    report = air_gapped.passing_report()
    assert report["built_against"]["prefix"] == ucx.prefix and report["notes"] == []
    present = {feature for feature, has in ucx_paths.feature_evidence(ucx).items() if has}
    assert present == {"verbs", "rdmacm", "rc", "ud", "dc", "mlx5_dv", "thread_multiple"}


def test_a_signed_build_cache_installs_into_another_tree(site, air_gapped):
    cache = site.directory("cache")
    key = air_gapped.push_signed(cache)
    consumer = air_gapped.consumer(site, cache)
    refused = consumer.install("--cache-only", status=None)
    assert refused.returncode != 0 and consumer.prefix() is None
    assert re.search("(?i)signature|could not be verified|no public key", refused.output)
    consumer.trust(key)
    # Nothing may still lead to the tree in which it was built.
    store = air_gapped.site.root / "store"
    away = store.rename(store.with_name("away"))
    try:
        consumer.install("--cache-only")
        report = consumer.passing_report()
    finally:
        away.rename(store)
    assert consumer.solve().keys() == air_gapped.solve().keys()
    assert all(path.startswith(str(consumer.prefix("ucx"))) for path in report["libraries"])
    assert "ib" in report["transports_built"] and report["notes"] == []
    target = consumer.node("py-ucx-py")["arch"]["target"]
    assert isinstance(target, str) or target["vendor"] == "generic"


def test_0_38_on_a_ucx_that_spack_built(air_gapped):
    assert_works(air_gapped, ucx_paths.find_ucx(air_gapped.prefix("ucx")))


def beside(air_gapped, ucx):
    """The same lock file and store, where packages.yaml says that of UCX."""
    environment = copy.copy(air_gapped)
    environment.directory = air_gapped.directory.with_name(air_gapped.site.directory("ucx").name)
    shutil.copytree(air_gapped.directory, environment.directory, symlinks=True)
    manifest = environment.directory / "spack.yaml"
    settings = manifest.read_text().partition("  packages:")[0]
    manifest.write_text(f"{settings}  packages:\n    ucx:: {json.dumps(ucx)}\n")
    return environment


def reinstall(environment, **options):
    return environment.install("--overwrite", "--yes-to-all", **options)


def test_an_external_that_was_passed_over_only_for_its_entry_stops_the_install(air_gapped):
    result = reinstall(beside(air_gapped, understated()), status=None)
    output = " ".join(result.output.split())
    assert result.returncode != 0 and "but Spack chose its own build of UCX" in output
    assert "Declare it as `spec: ucx@1.22.0+cma+cuda+dc+mlx5_dv+rc+rdmacm+thread_m" in output


@pytest.mark.sweep
def test_a_vendors_cma_is_not_passed_over_in_silence(site):
    """The vendor's UCX has it, but its entry does not say so."""
    entry = external(f"ucx@1.22.0+thread_multiple{RDMA}~cma", downloads.conda_ucx("1.22.0"), True)
    source, packages = (
        site.source_ucx,
        {**site.dask_externals(downloads.DASK), **site.source_ucx["packages"]},
    )
    ucx = {**entry, "require": [{"any_of": ["@1.22.0", *source["ucx"]["require"]]}]}
    environment = site.binding("0.38.0 +dask", ucx, packages=packages, mirrors=source["mirrors"])
    assert environment.node("ucx")["parameters"]["cma"]
    output = " ".join(environment.failed_install().split())
    assert "has +cma, which packages.yaml does not declare" in output
    assert "cma" in ucx_paths.find_ucx(environment.prefix("ucx")).features


def test_a_ucx_that_is_reused_in_spite_of_buildable_false_stops_the_install(air_gapped):
    true = external(f"ucx@1.22.0+thread_multiple{RDMA}", downloads.conda_ucx("1.22.0"))
    result = reinstall(beside(air_gapped, true), status=None)
    assert result.returncode != 0 and "install with --fresh" in " ".join(result.output.split())


def test_the_owner_learns_that_an_external_without_infiniband_was_passed_over(air_gapped):
    environment = beside(air_gapped, external(f"ucx@{NEW}", downloads.wheel_ucx(NEW), True))
    reinstall(environment)
    assert f"has an external UCX (ucx@{NEW}), but Spack chose its own" in notes(environment)


@pytest.mark.parametrize("route", ["vendor environment", "make install"])
@pytest.mark.sweep_all_but("vendor environment")
def test_a_ucx_in_the_store_does_not_displace_the_vendors(site, air_gapped, route):
    """The store's would allow a newer release, which the solver prefers."""
    spec, prefix = "py-ucx-py~rdma~thread_multiple", downloads.conda_ucx("1.9.0")
    packages = {**site.python_externals, "hwloc": external("hwloc@2", "/usr")}
    environment = Deployed(site, "vendor-ucx", packages, spec=spec)
    entry = environment.directory / "ucx.yaml"
    entry.write_text(ucx_paths_command("spack-external", "--prefix", prefix).stdout)
    if route == "make install":
        environment.site.spack("config", "--scope", "user", "add", "--file", entry)
        checkout = copy_checkout(environment.site.root / "checkout")
        code = f"import install; install.write_environment({spec!r})"
        run(sys.executable, "-c", code, cwd=checkout / "deploy")
        environment.directory = checkout / ".build/install/environment"
    environment.spack("config", "add", f"config:install_tree:root:{air_gapped.site.root}/store")
    environment.spack("config", "add", "config:install_tree:padded_length:128")
    assert "ucx@" in environment.spack("python", "-c", LIST_THE_STORE).stdout
    assert environment.node("ucx").get("external", {}).get("path") == str(prefix)
