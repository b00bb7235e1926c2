"""The only test of UCX-Py itself. It runs wherever the archives can be downloaded."""

import json
import urllib.request

import pytest
import ucx_paths
from support import downloads
from support.commands import RELEASES
from support.modules import in_module_shell
from support.probes import NEW
from support.spack_site import external, serve

ONE_PER_ERA = ("0.16.0", "0.22.0", "0.27.0", "0.30.0", "0.38.0", "0.44.0")


@pytest.fixture(scope="session")
def download():
    """Fetches an archive. After one failure, it skips without trying again."""
    failures = []

    def fetch(version, path):
        url = f"https://github.com/rapidsai/ucx-py/archive/{RELEASES[version]['tag']}.tar.gz"
        if not failures:
            try:
                with urllib.request.urlopen(url, timeout=20) as response:
                    return path.write_bytes(response.read())
            except OSError as error:
                failures.append(f"UCX-Py's archives are out of reach ({url}: {error})")
        pytest.skip(failures[0])

    return fetch


@pytest.mark.parametrize(
    "version",
    [pytest.param(v, marks=[] if v in ONE_PER_ERA else pytest.mark.sweep) for v in RELEASES],
)
def test_published_release_moves_data(site, download, wheel_external, tmp_path, version):
    if version > site.newest:
        pytest.skip("Spack 0.23 has no nvidia-ml-py 12")
    download(version, tmp_path / "archive")
    if version < "0.34":
        site.require_old_python()
    serve(tmp_path, tmp_path / "archive", RELEASES[version]["sha256"])
    packages = {**site.python_externals, "ucx": wheel_external}
    if version < "0.25":
        hwloc = ucx_paths.find_hwloc(downloads.system_hwloc())
        packages["hwloc"] = external(f"hwloc@{hwloc.version}", hwloc.prefix)
    # The stand-in may be installed under this very hash, so the store and modules are apart.
    apart = site.with_own_store()
    environment = apart.environment(
        f"py-ucx-py@{version}~rdma",
        packages=packages,
        mirrors=[tmp_path, site.sdist_mirror],
        config={"checksum": True},
    )
    environment.install("--test=root")
    report = json.loads(in_module_shell("lmod", environment, "ucx-py-check --json").stdout)
    assert report["ok"] and report["ucx_version"] == NEW
    assert "standin" not in report["binding_version"]
