"""Times an install of deploy/spack-ucx from source, and then from a signed build cache."""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

from find_spack import find_spack
from support.deployed import on_source_ucx
from support.spack_site import Site


def timed(title: str, install: Callable[[], object]) -> None:
    start = time.monotonic()
    install()
    print(f"{title:16}{time.monotonic() - start:5.0f} s", flush=True)


def main() -> None:
    spack = find_spack(os.environ) or sys.exit("This needs Spack, on PATH or in SPACK_ROOT.")
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(spack, Path(scratch))
        builder, cache = on_source_ucx(site), site.directory("cache")
        builder.solve()
        timed("from source", builder.install)
        key = builder.push_signed(cache)
        consumer = builder.consumer(site, cache)
        consumer.trust(key)
        timed("from the cache", lambda: consumer.install("--cache-only"))


if __name__ == "__main__":
    main()
