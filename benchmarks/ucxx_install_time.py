"""Times `spack install py-ucxx` after the solve, into an empty store, on an external UCX."""

import os
import sys
import tempfile
import time
from pathlib import Path

from find_spack import find_spack
from support import downloads
from support.probes import NEW
from support.spack_site import Site, external


def main() -> None:
    spack = find_spack(os.environ) or sys.exit("This needs Spack, on PATH or in SPACK_ROOT.")
    ucx = external(f"ucx@{NEW}+thread_multiple", downloads.wheel_ucx(NEW))
    with tempfile.TemporaryDirectory() as scratch:
        environment = Site(spack, Path(scratch)).ucxx("py-ucxx ~rdma", ucx=ucx)
        environment.solve()
        start = time.monotonic()
        environment.install()
        print(f"py-ucxx, with its dependencies: {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
