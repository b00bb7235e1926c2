"""The UCX libraries that a process has loaded, and what their files say."""

import mmap
import os
import re
from pathlib import Path
from typing import Iterable, List, Optional, Pattern

UCX_LIBRARIES = ("ucp", "uct", "ucs", "ucm")
# Wheels that bundle a library put a hash in its name.
LIBRARY_NAME = re.compile(r"lib(uc[ptsm]|hwloc)(-[0-9a-f]+)?\.so\b")
PLUGIN_NAME = re.compile(r"libuct_(\w+)\.so\b")
BUILT_IN_TRANSPORTS = ("posix", "self", "sysv", "tcp")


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


def version_beside(library: str) -> Optional[str]:
    header = in_prefix(library, "include/uct/api/version.h")
    if not (header and os.access(header, os.R_OK)):
        return None
    match = re.search(r'UCT_VERNO_STRING\s+"(.+)"', header.read_text(encoding="latin-1"))
    return match.group(1) if match else None


def built_transports(libuct: str, loaded_plugins: Iterable[str]) -> List[str]:
    """A plug-in that is installed counts, even if it cannot be loaded on this node."""
    files = [*Path(libuct).with_name("ucx").glob("*.so.0"), *map(Path, loaded_plugins)]
    plugins = {match.group(1) for file in files if (match := PLUGIN_NAME.match(file.name))}
    return sorted(plugins.union(BUILT_IN_TRANSPORTS))


def has_thread_support(libucp: str) -> bool:
    with open(libucp, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(b"without multi-thread support") < 0
