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


def named(library: str, paths: Iterable[str]) -> List[str]:
    matches = ((path, LIBRARY_NAME.match(os.path.basename(path))) for path in paths)
    return [path for path, match in matches if match and match.group(1) == library]


def in_prefix(library: str, relative: str) -> Optional[Path]:
    """A file of the installation that holds the library, in lib, lib64 or lib/<multiarch>."""
    candidates = (prefix / relative for prefix in list(Path(library).parents)[1:3])
    return next((path for path in candidates if path.is_file()), None)


def version_beside(library: str) -> Optional[str]:
    header = in_prefix(library, "include/uct/api/version.h")
    match = header and re.search(r'UCT_VERNO_STRING\s+"(.+)"', header.read_text())
    return match.group(1) if match else None


def built_transports(libuct: str, loaded_plugins: Iterable[str]) -> List[str]:
    """A plug-in that is installed counts, even if it cannot be loaded on this node."""
    files = [*Path(libuct).with_name("ucx").glob("*.so.0"), *map(Path, loaded_plugins)]
    plugins = {match.group(1) for file in files if (match := PLUGIN_NAME.match(file.name))}
    return sorted(plugins.union(BUILT_IN_TRANSPORTS))


def has_thread_support(libucp: str) -> bool:
    with open(libucp, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(b"without multi-thread support") < 0
