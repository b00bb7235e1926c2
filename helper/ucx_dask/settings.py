"""What UCX is told, over the user's own variables and files."""

import os
import re
import shutil
from pathlib import Path
from typing import Any, Dict, List

FIRST_WITH_NEW_PROTOCOLS = (1, 16)
# A worker takes about 4 MiB, and several may start at once.
LEAST_FREE = 32 << 20
# The names in UCX_TLS that stand for several transports of shared memory.
SHARED_MEMORY = {"sm", "shm", "mm"}
# Read now, since a binding's import sets some for its own high layer.
USERS = frozenset(name[len("UCX_") :] for name in os.environ if name.startswith("UCX_"))


def _names(transports: str) -> List[str]:
    """Those of a value of UCX_TLS, in which `rc:aux` and `\\rc` are forms of `rc`."""
    return re.findall(r"(?<![:\w])\w+", transports.lower())


def _is_exceptions(transports: str) -> bool:
    return transports.lstrip().startswith("^")


def asks_for_tcp() -> bool:
    """By name, in the environment. `all` and a list of exceptions do not count."""
    transports = os.environ.get("UCX_TLS", "")
    return "tcp" in _names(transports) and not _is_exceptions(transports)


def without_open_doors(transports: str, keep_tcp: bool) -> str:
    """tcp admits anyone and writes where a peer says. sysv is open to the user's group."""
    words = transports.replace(",", " ").split()
    if not words or "all" in _names(transports):
        return "^tcp,sysv"
    if _is_exceptions(transports):
        return ",".join([*words, "tcp", "sysv"])
    kept = []
    for word in words:
        if SHARED_MEMORY.intersection(_names(word)):
            kept += ["posix", "xpmem", *([] if _names(word) == ["mm"] else ["cma", "knem"])]
        elif keep_tcp or _names(word) != ["tcp"]:
            kept.append(word)
    return ",".join(kept) or "self"


def _admits_shared_memory(transports: str) -> bool:
    names = set(_names(transports))
    if _is_exceptions(transports):
        return not names & {*SHARED_MEMORY, "posix"}
    return bool(names & {"posix", "sysv"})


def _cma_can_invalidate() -> bool:
    """Spack's UCX has no cma by default, and early ones lack the setting."""
    loaded = re.findall(rb"(?m) (/.*)/libuct[-.][^/]*$", Path("/proc/self/maps").read_bytes())
    plugins = (Path(os.fsdecode(directory), "ucx/libuct_cma.so.0") for directory in set(loaded))
    return any(file.is_file() and b"MEMORY_INVALIDATE" in file.read_bytes() for file in plugins)


def of(api: Any, within_node: bool) -> Dict[str, str]:
    """`api` is a binding's low layer. None is for a transport that is off, or UCX would warn."""
    # UCX's reading, which includes its ucx.conf files.
    transports = api.get_current_options()["TLS"]
    has_tcp = asks_for_tcp() and not within_node
    transports = without_open_doors(transports, has_tcp)
    if _admits_shared_memory(transports) and shutil.disk_usage("/dev/shm").free < LEAST_FREE:
        raise OSError("/dev/shm is nearly full, and UCX would crash on it")
    defaults = {
        # Without these two, an endpoint that reports its peer's death has no shared memory.
        "MM_ERROR_HANDLING": _admits_shared_memory(transports),
        "CMA_MEMORY_INVALIDATE": _cma_can_invalidate(),
        # The bindings turn them off below 1.18, and shared memory is then slower than TCP.
        "PROTO_ENABLE": tuple(api.get_ucx_version()) >= FIRST_WITH_NEW_PROTOCOLS,
        # Or an endpoint blocks for two minutes on a path that drops packets.
        "TCP_CONN_NB": has_tcp,
    }
    chosen = {name: "y" for name, applies in defaults.items() if applies and name not in USERS}
    # So no frame waits in the receiver's memory, and none counts as sent before it is taken.
    chosen.update(TLS=transports, RNDV_THRESH="8192")
    # A node need not have all that `sm` stood for.
    chosen["WARN_INVALID_CONFIG"] = "n"
    if within_node:
        # Or UCX may go out through one adapter, and come back through another.
        chosen["NET_DEVICES"] = ""
    return chosen
