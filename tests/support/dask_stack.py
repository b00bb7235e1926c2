"""Real Dask beside a binding and tls+ucx://, without Spack."""

import sys

from ucx_recipe import ship

from . import downloads
from .commands import ACTIVE_ENV

# What examples/dask_job.py prints, given the hosts of its two workers.
EXAMPLES_LINE = (
    rf"(?m)^{4 * sum(range(2000**2)) + 2000**2} from tls\+ucx://{{}}:\d+, tls\+ucx://{{}}:\d+$"
)


def install_backend(directory):
    """As its recipe and the check's do. Returns the directory, for PYTHONPATH."""
    ship.check(str(directory / "bin"), str(directory), sys.executable)
    ship.dask_backend(str(directory / "bin"), str(directory), sys.executable, "0")
    return directory


def environment(
    binding_site, backend_site, home, version=downloads.NEWER_DASK, python=sys.executable, **more
):
    paths = filter(None, [binding_site, backend_site, downloads.dask_site(version, python)])
    environ = {**ACTIVE_ENV, "PYTHONPATH": ":".join(map(str, paths)), "HOME": home, "TMPDIR": home}
    return {name: str(value) for name, value in {**environ, **more}.items()}
