"""Chooses the settings of our UCX context, over UCX's defaults and beside the user's own.

The reference lists each setting with its reason.
"""

import contextlib
import os
import re
from pathlib import Path
from typing import Dict, Iterator, List, Mapping, Set, Tuple

from . import config, limits
from .causes import RUN_THE_CHECK

FIRST_WITH_NEW_PROTOCOLS = (1, 16)
# The names in UCX_TLS that stand for several transports of shared memory.
SHARED_MEMORY = {"sm", "shm", "mm"}
# These would take a context on the GPU.
GPU_TRANSPORTS = ("cuda_copy", "cuda_ipc", "gdr_copy", "rocm_copy", "rocm_ipc")
# UCX reads these when its libraries load. The first two keep it from taking signals, which
# crashes a JVM in the same process (openucx/ucx#3337).
WHILE_LOADING = {"HANDLE_ERRORS": "none", "DEBUG_SIGNO": "0", "MEMTYPE_CACHE": "n"}
# What the bindings export for their own high layers, and UCX's default for each.
BINDINGS_TUNING = {
    "MAX_RNDV_RAILS": ("1", "2"),
    "RNDV_FRAG_MEM_TYPE": ("cuda", "host"),
    "PROTO_ENABLE": ("n", "y"),
}


def _users_settings() -> Set[str]:
    """Returns the names that the user has set, in the environment or in a ucx.conf."""
    names = {name[len("UCX_") :] for name in os.environ if name.startswith("UCX_")}
    for directory in ("~", os.environ.get("UCX_CONFIG_DIR", "."), "."):
        with contextlib.suppress(OSError):
            text = Path(os.path.expanduser(directory), "ucx.conf").read_text(errors="replace")
            names.update(re.findall(r"(?m)^\s*UCX_(\w+)\s*=", text))
    return names


@contextlib.contextmanager
def loading_ucx() -> Iterator[None]:
    """Lets the imports within it leave the signal handlers and the environment as they were."""
    before, users = set(os.environ), _users_settings()
    os.environ.update({f"UCX_{k}": v for k, v in WHILE_LOADING.items() if k not in users})
    try:
        yield
    finally:
        for name in set(os.environ) - before:
            if name.startswith("UCX_"):
                del os.environ[name]


def _exported_by_a_binding() -> Set[str]:
    """Finds what a binding has left in the environment, if the program itself imported one."""
    at_start = Path("/proc/self/environ").read_bytes().split(b"\0")
    return {
        name
        for name, (value, _) in BINDINGS_TUNING.items()
        if os.environ.get(f"UCX_{name}") == value
        and f"UCX_{name}={value}".encode() not in at_start
    }


def _names(transports: str) -> List[str]:
    """Lists the names in a value of UCX_TLS, in which `rc:aux` and `\\rc` are forms of `rc`."""
    return re.findall(r"(?<![:\w])\w+", transports.lower())


def _is_exceptions(transports: str) -> bool:
    return transports.lstrip().startswith("^")


def safe_transports(transports: str, with_tcp: bool, with_gpu: bool) -> str:
    """Rewrites a value of UCX_TLS, which a site may have set for its MPI.

    tcp admits anyone and writes where a peer says. sysv is open to the user's Unix group.
    """
    barred = ["sysv", *([] if with_tcp else ["tcp"]), *([] if with_gpu else GPU_TRANSPORTS)]
    words = transports.replace("^", " ").replace(",", " ").split()
    if not words or "all" in _names(transports):
        return "^" + ",".join(barred)
    if _is_exceptions(transports):
        return "^" + ",".join([word for word in words if _names(word) != ["tcp"]] + barred)
    kept = []
    for word in words:
        if SHARED_MEMORY.intersection(_names(word)):
            kept += ["posix", "xpmem", *([] if _names(word) == ["mm"] else ["cma", "knem"])]
        elif _names(word) == ["sysv"]:
            kept.append("posix")
        elif not {"tcp", *barred, *([] if with_gpu else ["cuda", "rocm"])} & set(_names(word)):
            kept.append(word)
    # With `self`, UCX starts in any case, and its later error can be told from a broken UCX.
    return ",".join(dict.fromkeys([*kept, *["tcp"] * with_tcp, "self"]))


def _admits_shared_memory(transports: str) -> bool:
    names = set(_names(transports))
    return (
        not names & {*SHARED_MEMORY, "posix"} if _is_exceptions(transports) else "posix" in names
    )


def _cma_can_invalidate(transports: str, libraries: List[str]) -> bool:
    """Returns whether cma is in use and has MEMORY_INVALIDATE, which early UCXs lack."""
    names = set(_names(transports))
    if names & {"cma", "sm", "shm"} if _is_exceptions(transports) else "cma" not in names:
        return False
    plugins = {Path(library).with_name("ucx") / "libuct_cma.so.0" for library in libraries}
    return any(file.is_file() and b"MEMORY_INVALIDATE" in file.read_bytes() for file in plugins)


def for_context(
    current: Mapping[str, str],
    version: Tuple[int, ...],
    libraries: List[str],
    within_node: bool,
    with_gpu: bool,
    pinning: limits.Pinning,
    was_imported: bool,
) -> Dict[str, str]:
    """Returns the context's settings. `current` has UCX's own, with those of ucx.conf."""
    with_tcp = config.flag(config.UCX_TCP, False) and not within_node
    transports = safe_transports(current["TLS"], with_tcp, with_gpu)
    inherited = _exported_by_a_binding() if was_imported else set()
    defaults = {name: BINDINGS_TUNING[name][1] for name in inherited}
    # UCX warns of a setting for a transport that is off, so each is given only where it applies.
    if _admits_shared_memory(transports):
        limits.ensure_shared_memory()
        # Without these two, an endpoint that reports its peer's death has no shared memory
        # (openucx/ucx#8477).
        defaults["MM_ERROR_HANDLING"] = "y"
    if _cma_can_invalidate(transports, libraries):
        defaults["CMA_MEMORY_INVALIDATE"] = "y"
    # With the old protocols, shared memory is slower than TCP.
    defaults["PROTO_ENABLE"] = "y" if version >= FIRST_WITH_NEW_PROTOCOLS else "n"
    if with_tcp:
        # An endpoint would otherwise block for two minutes on a path that drops packets.
        defaults["TCP_CONN_NB"] = "y"
    if peers := config.count(config.PEERS):
        # From this, UCX chooses DC over RC at scale.
        defaults["NUM_EPS"] = str(peers)
    if "RCACHE_MAX_SIZE" in current:
        defaults.update(RCACHE_MAX_SIZE=str(pinning.bound), RCACHE_MAX_UNRELEASED="0")
        if pinning.piece_bytes:
            # The cache would merge neighbouring pieces, and pin the whole frame after all.
            defaults["RCACHE_ENABLE"] = "n"
    users = _users_settings() - inherited
    chosen = {name: value for name, value in defaults.items() if name not in users}

    # So no frame waits in the receiver's memory, and none counts as sent before it is taken.
    chosen.update(TLS=transports, RNDV_THRESH="8192")
    # Both of these allocate System V segments.
    methods = [
        each for each in current["ALLOC_PRIO"].split(",") if each not in ("md:sysv", "huge")
    ]
    chosen["ALLOC_PRIO"] = ",".join(methods) or "mmap"
    # A node need not have all that `sm` stood for.
    chosen["WARN_INVALID_CONFIG"] = "n"
    if within_node:
        # UCX could otherwise go out through one adapter, and come back through another.
        chosen["NET_DEVICES"] = ""
    return chosen


def remedy(same_node: bool) -> str:
    """Says what to do where UCX finds no way to a peer."""
    steering = ["TLS"] if same_node else ["TLS", "NET_DEVICES"]
    if names := [f"UCX_{name}" for name in steering if name in _users_settings()]:
        needed = "shared memory (`sm`)" if same_node else "the RDMA port"
        return f"Let {' and '.join(names)} admit {needed}, or unset that for this job."
    return RUN_THE_CHECK
