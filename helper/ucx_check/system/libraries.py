"""The UCX libraries that a process has loaded, and what their files say."""

import functools
import mmap
import os
import re
import subprocess
from pathlib import Path
from typing import Iterable, List, Optional, Pattern

from ..facts.node import version_numbers

# Wheels that bundle a library put a hash in its name.
LIBRARY_NAME = re.compile(r"lib(uc[ptsm]|hwloc)(-[0-9a-f]+)?\.so\b")
PLUGIN_NAME = re.compile(r"libuct_(\w+)\.so\b")
BUILT_IN_TRANSPORTS = ("posix", "self", "sysv", "tcp")
# The oldest that is known to. In 1.9, libucp has no such message either way.
FIRST_TO_SAY_IT_LACKS_THREADS = [1, 13]


def mapped(name: Pattern[str] = LIBRARY_NAME, process: object = "self") -> List[str]:
    with open(f"/proc/{process}/maps", "rb") as maps:
        paths = {os.fsdecode(line.rstrip(b"\n").split(None, 5)[-1]) for line in maps}
    return sorted(path for path in paths if name.match(os.path.basename(path)))


def name_of(path: str) -> str:
    """Such as ucp or hwloc. Empty for any other library."""
    match = LIBRARY_NAME.match(os.path.basename(path))
    return match.group(1) if match else ""


def named(library: str, paths: Iterable[str]) -> List[str]:
    return [path for path in paths if name_of(path) == library]


def in_prefix(library: str, relative: str) -> Optional[Path]:
    """A file of the installation that holds the library, in lib, lib64 or lib/<multiarch>."""
    candidates = (prefix / relative for prefix in list(Path(library).parents)[1:3])
    return next(filter(os.path.isfile, candidates), None)


def holds(library: str, pattern: bytes) -> Optional[str]:
    """The first text in the file that matches."""
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        match = re.search(pattern, content)
        return match[0].decode() if match else None


@functools.lru_cache(maxsize=None)
def version_beside(library: str) -> Optional[str]:
    """Of UCX's libraries only libucp holds it. Headers may be absent, or another UCX's."""
    libucp = library if name_of(library) == "ucp" else os.path.dirname(library) + "/libucp.so.0"
    try:
        return holds(libucp, rb"1\.\d+\.\d+(?=\0)")
    except (OSError, ValueError):
        return None


def ucx_info(libucp: str) -> str:
    """For a remedy. The one on PATH may be another UCX's."""
    return str(in_prefix(libucp, "bin/ucx_info") or "ucx_info")


def built_transports(libuct: str, loaded_plugins: Iterable[str]) -> List[str]:
    """A plug-in that is installed counts, even if it cannot be loaded on this node."""
    files = [*Path(libuct).with_name("ucx").glob("*.so.0"), *map(Path, loaded_plugins)]
    plugins = {match.group(1) for file in files if (match := PLUGIN_NAME.match(file.name))}
    return sorted(plugins.union(BUILT_IN_TRANSPORTS))


def has_thread_support(libucp: str, version: str) -> Optional[bool]:
    """None if it cannot be told."""
    if holds(libucp, rb"without multi-thread support"):
        return False
    if version_numbers(version) >= FIRST_TO_SAY_IT_LACKS_THREADS:
        return True
    ucx_info = in_prefix(libucp, "bin/ucx_info")
    if not ucx_info:
        return None
    environ = {"LD_LIBRARY_PATH": os.path.dirname(libucp)}
    try:
        build = subprocess.check_output([ucx_info, "-b"], env=environ, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return bool(re.search(rb"#define ENABLE_MT\s+1", build))
