import pytest
import ucx_paths
from support import downloads
from support.probes import NEW
from support.spack_site import RDMA, external


@pytest.fixture(scope="session")
def wheel_external():
    return external(f"ucx@{NEW}+thread_multiple+cma", downloads.wheel_ucx(NEW))


@pytest.fixture(scope="session")
def system_external():
    ucx = ucx_paths.find_ucx(downloads.system_ucx())
    return external(f"ucx@{ucx.version}+thread_multiple{RDMA}", ucx.prefix)
