import tempfile
from pathlib import Path

import pytest
from support import downloads
from support import fabric as fabrics


@pytest.fixture(scope="session")
def on_verbs():
    """The variables under which UCXX takes a UCX that has verbs, in place of its wheel's."""
    libraries = downloads.conda_ucx_with_verbs() / "lib"
    return {"LD_LIBRARY_PATH": libraries, "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": 1}


@pytest.fixture(scope="session")
def fabric(scratch, ucxx, dask_backend, on_verbs):
    # A guest caches the host's directories, so all that it reads must be there before it starts.
    downloads.dask_site(downloads.NEWER_DASK)
    with fabrics.started(Path(tempfile.mkdtemp(prefix="fabric-", dir=scratch))) as running:
        yield running
