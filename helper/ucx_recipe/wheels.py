"""Installs UCXX's wheels, and binds their libraries to the UCX of the spec."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import List, NamedTuple, Optional

import ucx_paths
from ucx_paths import Installation

from . import InstallError

HOST_QUERY = """
import json, platform, sys, sysconfig
free = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
kind = "free-threaded Python" if free else platform.python_implementation()
print(json.dumps([platform.machine(), " ".join(platform.libc_ver()), kind, sys.version_info[1]]))
"""
# Within site-packages. The wheels' own libraries, which their modules need.
OWN_LIB_DIRS = ("ucxx/lib64", "libucxx/lib64")


class Host(NamedTuple):
    """As the spec's Python sees it."""

    machine: str
    # Such as "glibc 2.36". Blank for a C library that Python does not know.
    libc: str
    python_kind: str
    python_minor: int


def unsuitability(wheel: str, host: Host) -> Optional[str]:
    """Why a wheel of that name cannot run there, and what to do. pip would not say."""
    platforms = re.findall(r"manylinux_2_(\d+)_(\w+)", wheel)
    if host.machine not in [machine for _, machine in platforms]:
        return f"it is not for {host.machine}. Ask for a target of this host's family"
    needed = min(int(minor) for minor, _ in platforms)
    glibc = re.match(r"glibc 2\.(\d+)", host.libc)
    if not glibc or int(glibc.group(1)) < needed:
        libc = host.libc.strip() or "another C library"
        return f"it needs glibc 2.{needed}, but this host has {libc}. Install py-ucx-py instead"
    oldest = re.search(r"-cp3(\d+)-", wheel)
    if oldest and (host.python_kind != "CPython" or host.python_minor < int(oldest.group(1))):
        return (
            f"it needs CPython 3.{oldest.group(1)} or later, but the spec's Python is "
            f"{host.python_kind} 3.{host.python_minor}. Ask for another, or correct its external"
        )
    return None


def install(python: str, directory: str, prefix: str) -> None:
    """Every wheel under `directory`, and none of what their metadata asks for."""
    host = Host(*json.loads(subprocess.check_output([python, "-I", "-c", HOST_QUERY])))
    wheels = sorted(Path(directory).rglob("*.whl"))
    for wheel in wheels:
        reason = unsuitability(wheel.name, host)
        if reason:
            raise InstallError(f"{wheel.name} does not suit this host: {reason}.")
    # Compiled later, once they are edited.
    options = ["--no-index", "--no-deps", "--ignore-installed", "--no-compile", "--prefix", prefix]
    subprocess.run([python, "-m", "pip", "install", *options, *map(str, wheels)], check=True)


def _run_path(library: Path, site_dir: str, ucx: Installation) -> List[str]:
    # UCX's directory comes last, since a conda prefix may hold a libucxx of its own.
    own = (os.path.relpath(os.path.join(site_dir, d), str(library.parent)) for d in OWN_LIB_DIRS)
    return [*("$ORIGIN/" + directory for directory in own), ucx.lib_dir]


def bind(site_dir: str, ucx: Installation, patchelf: str) -> None:
    """Whichever library is loaded first decides, so each one gets the whole of UCX."""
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
