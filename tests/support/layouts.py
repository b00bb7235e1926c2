"""The ways in which UCX lies on real machines. The vendors' are emulated with real UCX files.

Each takes a scratch directory, and gives the environment that a user would have, and the library
directory of the right UCX, or None where the right answer is to refuse.
"""

import functools
import os
import shutil

from . import downloads
from .probes import NEW, OLD

CONDA_VERSIONS = ("1.9.0", "1.12.1", "1.14.1", "1.16.0", "1.18.1", "1.19.0", "1.20.1", "1.22.0")


def path_with(prefix):
    return {"PATH": f"{prefix}/bin:/usr/bin:/bin"}


def spack_module(prefix, lib="lib"):
    variables = {"PKG_CONFIG_PATH": prefix / lib / "pkgconfig", "CMAKE_PREFIX_PATH": f"{prefix}/."}
    return {**path_with(prefix), **variables}


def compiler_paths(headers, libraries):
    return {"CPATH": headers / "include", "LIBRARY_PATH": libraries}


def linked_copy(source, destination, leave_out=()):
    ignore = shutil.ignore_patterns("*.a", *leave_out)
    return shutil.copytree(source, destination, ignore=ignore, copy_function=os.symlink)


def real_copy(source, destination, leave_out=()):
    ignore = shutil.ignore_patterns("*.a", "*.so.0.0.0", "io_demo", "ucx_perftest*", *leave_out)
    return shutil.copytree(source, destination, ignore=ignore)


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def debian(_):
    system = downloads.system_ucx()
    library = next(p for d in ("lib/*", "lib64", "lib") for p in system.glob(d + "/libucp.so"))
    return {}, library.parent


def conda(version, _):
    prefix = downloads.conda_ucx(version)
    return {**path_with(prefix), "CONDA_PREFIX": prefix}, prefix / "lib"


def wheel(_):
    return {"PYTHONPATH": downloads.wheel_site(NEW), "PATH": ""}, downloads.wheel_ucx(NEW) / "lib"


def source_lib64(_):
    prefix = downloads.source_built_ucx()
    return spack_module(prefix, "lib64"), prefix / "lib64"


def moved_hpcx(_):
    prefix = downloads.lib64_ucx(NEW)
    environ = {**moved_cray(_)[0], **compiler_paths(prefix, prefix / "lib64")}
    return {**environ, "HPCX_UCX_DIR": prefix}, prefix / "lib64"


def moved_spack_module(_):
    prefix = downloads.lib64_ucx(NEW)
    return spack_module(prefix, "lib64"), prefix / "lib64"


def moved_cray(_):
    prefix = downloads.lib64_ucx(NEW)
    lib = prefix / "lib64"
    return {**path_with(prefix), "LD_LIBRARY_PATH": lib, "PKG_CONFIG_PATH": lib / "pkgconfig"}, lib


def view(scratch):
    prefix = downloads.conda_ucx("1.20.1")
    return spack_module(linked_copy(prefix, scratch / "view")), prefix / "lib"


def spaced(scratch):
    prefix = real_copy(downloads.wheel_ucx(NEW), scratch / "vendor ucx")
    return spack_module(prefix), prefix / "lib"


def libraries_only(scratch):
    prefix = real_copy(
        downloads.wheel_ucx(NEW), scratch / "run", ["include", "*.so", "pkgconfig", "cmake"]
    )
    return {**path_with(prefix), "LD_LIBRARY_PATH": prefix / "lib"}, None


def two_versions(_):
    return compiler_paths(downloads.wheel_ucx(NEW), downloads.wheel_ucx(OLD) / "lib"), None


def cpath_only(_):
    prefix = downloads.lib64_ucx(NEW)
    return compiler_paths(prefix, prefix / "lib64"), prefix / "lib64"


def easybuild(scratch):
    prefix, plugins = downloads.conda_ucx("1.19.0"), scratch / "UCX-CUDA/ucx"
    linked_copy(prefix / "lib/ucx", plugins)
    environ = {**spack_module(prefix), **compiler_paths(prefix, prefix / "lib")}
    return {**environ, "EBROOTUCX": prefix, "UCX_MODULE_DIR": plugins}, prefix / "lib"


def wrapper_with_debug_log(scratch):
    prefix = downloads.conda_ucx("1.20.1")
    script(scratch / "bin/ucx_info", f'UCX_LOG_LEVEL=debug exec "{prefix}/bin/ucx_info" "$@"')
    return {**path_with(scratch), "UCX_LOG_LEVEL": "debug"}, prefix / "lib"


LAYOUTS = {
    **{f"conda-{version}": functools.partial(conda, version) for version in CONDA_VERSIONS},
    **{
        layout.__name__: layout
        for layout in (
            *(debian, wheel, source_lib64, moved_hpcx, moved_spack_module, moved_cray, view),
            *(spaced, libraries_only, two_versions, cpath_only, easybuild, wrapper_with_debug_log),
        )
    },
}
