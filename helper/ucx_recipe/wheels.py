"""Installs UCXX's wheels, and binds their libraries to the UCX of the spec."""

import os
import subprocess
from pathlib import Path
from typing import List

import ucx_paths
from ucx_paths import Installation

from . import InstallError

# Within site-packages. The wheels' own libraries, which their modules need.
OWN_LIB_DIRS = ("ucxx/lib64", "libucxx/lib64")


def install(python: str, wheels: List[str], prefix: str) -> None:
    """Installs these wheels, and none of what their metadata asks for."""
    # The files are compiled later, once they have been edited.
    options = ["--no-index", "--no-deps", "--ignore-installed", "--no-compile", "--prefix", prefix]
    if subprocess.call([python, "-m", "pip", "install", *options, *wheels]):
        raise InstallError(
            "pip did not install UCXX's wheels, for the reason above. They need CPython 3.11 or "
            "later that is not free-threaded, glibc 2.27 or later (2.26 on aarch64), and a target "
            "of this host's family. On another host, install py-ucx-py instead."
        )


def _run_path(library: Path, site_dir: str, ucx: Installation) -> List[str]:
    # UCX's directory comes last, since a conda prefix may hold a libucxx of its own.
    own = (os.path.relpath(os.path.join(site_dir, d), str(library.parent)) for d in OWN_LIB_DIRS)
    return [*("$ORIGIN/" + directory for directory in own), ucx.lib_dir]


def bind(site_dir: str, ucx: Installation, patchelf: str) -> None:
    """Binds every library of the wheels to all of UCX, since the first to be loaded decides."""
    try:
        ucx_paths.directory_flags([ucx])
    except ucx_paths.Error as error:
        raise InstallError(str(error)) from None
    # A library that only libucp needs would be sought on a moved libucp's stale run path.
    needed = [f"lib{name}.so.0" for name in ucx.libraries if name != "ucp"]
    additions = [word for name in needed for word in ("--add-needed", name)]
    for library in sorted(Path(site_dir).rglob("*.so")):
        # DT_RPATH, because LD_LIBRARY_PATH overrides DT_RUNPATH.
        run_path = ["--force-rpath", "--set-rpath", ":".join(_run_path(library, site_dir, ucx))]
        for options in (additions, run_path):
            subprocess.run([patchelf, *options, str(library)], check=True)
