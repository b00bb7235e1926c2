"""Binds a build under Spack's compiler wrapper to the UCX and hwloc of its spec."""

import os
import shutil
from typing import Any, Dict, List, Mapping

import ucx_paths
from ucx_paths import Installation

from . import InstallError

FINDERS = {"ucx": ucx_paths.find_ucx, "hwloc": ucx_paths.find_hwloc}
# The wrapper moves these to the end of the line, behind a conda Python's own.
DEMOTED_LIB_DIRS = [
    prefix + name for prefix in ("/", "/usr/", "/usr/local/") for name in ("lib", "lib64")
]


def _at_prefix(dependency: Any) -> Installation:
    try:
        return FINDERS[dependency.name](str(dependency.prefix), None)
    except ucx_paths.Error as error:
        raise InstallError(
            f"{dependency.format('{name}{@version}')} cannot be built against: "
            f"{error.reason}\nMend that, or correct its prefix in packages.yaml."
        ) from None


def installations(spec: Any) -> Dict[str, Installation]:
    """UCX, and hwloc where it is linked, as they lie at the spec's prefixes."""
    linked = spec.dependencies(deptype="link")
    return {each.name: _at_prefix(each) for each in linked if each.name in FINDERS}


def _for_the_wrapper(found: Installation) -> Installation:
    if len(found.lib_dir.split()) > 1:
        raise InstallError(
            f"Spack's compiler wrapper would split {found.lib_dir!r}. Make a symbolic link with "
            f"no space in its path, and give that as {found.name}'s prefix."
        )
    if found.lib_dir in DEMOTED_LIB_DIRS:
        return found._replace(lib_dir=found.lib_dir + "/.")
    return found


def linker_flags(found: Mapping[str, Installation]) -> List[str]:
    try:
        return ucx_paths.link_flags([_for_the_wrapper(each) for each in found.values()])
    except ucx_paths.Error as error:
        raise InstallError(str(error)) from None


def insist_on_rpath() -> None:
    """Under `shared_linking:type: runpath` the wrapper swaps our flag, and LD_LIBRARY_PATH wins.

    Spack sets these after setup_build_environment, so a later hook must call this.
    """
    os.environ["SPACK_DTAGS_TO_ADD"] = "--disable-new-dtags"
    os.environ["SPACK_DTAGS_TO_STRIP"] = "--enable-new-dtags"


def link_headers(found: Mapping[str, Installation], directory: str) -> None:
    # A failed build leaves its stage behind.
    shutil.rmtree(directory, ignore_errors=True)
    ucx_paths.link_headers(found.values(), directory)
