"""The real sdists, with their checksums verified."""

import pytest
from support.spack_site import PYNVML_VERSIONS


@pytest.mark.parametrize("version", PYNVML_VERSIONS)
@pytest.mark.sweep_all_but("13.0.1")
def test_installs_and_passes_its_tests_with_or_without_a_driver(site, version):
    if site.version < (1, 0) and version.startswith(("12", "13")):
        pytest.skip("Spack 0.23 has no nvidia-ml-py 12")
    if version == "8.0.4":
        site.require_old_python()
    # Other tests install these too, unverified and untested.
    environment = site.with_own_store().environment(
        f"py-pynvml@{version}",
        packages=site.python_externals,
        mirrors=[site.sdist_mirror],
        config={"checksum": True},
    )
    environment.install("--test=root")
    environment.spack("test", "run", "--alias", "nvml", "py-pynvml")
    log = environment.spack("test", "results", "--logs", "nvml").output
    assert "\nNo usable GPU driver: NVML" in log or "\nGPUs: " in log
