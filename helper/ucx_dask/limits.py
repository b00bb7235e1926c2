"""Keeps UCX within the process's limits. Short of descriptors or shared memory, it would abort."""

import math
import os
import resource
import shutil
from typing import List, NamedTuple, Optional

from distributed.system import MEMORY_LIMIT

from . import node
from .causes import Cause, Kind, NoLane

# UCX keeps about 12 on a node with no adapter, and opens more for a moment.
DESCRIPTORS_TO_START, DESCRIPTORS_FOR_A_PORT, DESCRIPTORS_FOR_A_LANE = 32, 16, 8
# A worker takes about 4 MiB, and several may start at once.
LEAST_SHARED_MEMORY = 32 << 20
# A worker has up to 100 transfers, and each keeps at least one piece pinned.
PIECES_IN_THE_BOUND, SMALLEST_PIECE = 128, 1 << 20


def descriptors_to_start() -> int:
    return DESCRIPTORS_TO_START + DESCRIPTORS_FOR_A_PORT * len(node.this_node().ports)


def ensure_descriptors(count: int) -> None:
    """Raises NoLane unless the process can open `count` more file descriptors."""
    opened: List[int] = []
    try:
        while len(opened) < count:
            opened.append(os.open("/", os.O_PATH))
    except OSError:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        text = f"a process has nearly used up its {limit} file descriptors"
        raise NoLane(Cause(Kind.SHORTAGE, text, "Raise `ulimit -n`.")) from None
    finally:
        for descriptor in opened:
            os.close(descriptor)


def ensure_shared_memory() -> None:
    if shutil.disk_usage("/dev/shm").free < LEAST_SHARED_MEMORY:
        text = "/dev/shm is nearly full, and UCX would crash on it"
        raise NoLane(Cause(Kind.SHORTAGE, text, "Empty it, or give the container a larger one."))


def lockable_bytes() -> Optional[int]:
    """Returns `ulimit -l`, or None if RDMA cannot reach it."""
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return limit if node.this_node().has_active_port and 0 <= limit < 2 * MEMORY_LIMIT else None


def _lockable_per_pinned_byte() -> int:
    """Returns the bytes of `ulimit -l` that are needed to pin one byte of a frame.

    Half is left to UCX's own buffers, and each of up to two adapters pins a frame again.
    """
    return 2 * min(2, len(node.this_node().ports))


def least_lockable_bytes() -> int:
    """Returns the `ulimit -l` under which a busy worker's smallest pieces keep the bound."""
    return PIECES_IN_THE_BOUND * SMALLEST_PIECE * _lockable_per_pinned_byte()


class Pinning(NamedTuple):
    """This is the bound on the memory that RDMA pins, and the way in which it is kept."""

    bound: int
    # With `ulimit -l`, frames move in pieces, and nothing stays pinned afterwards. Without it,
    # frames move whole, and UCX's cache keeps up to `bound` pinned until they are freed.
    piece_bytes: Optional[int]

    @classmethod
    def of(cls, memory_limit: int) -> "Pinning":
        bound, lockable = memory_limit // 8, lockable_bytes()
        if lockable is None:
            return cls(bound, None)
        bound = min(bound, lockable // _lockable_per_pinned_byte())
        return cls(bound, max(SMALLEST_PIECE, bound // PIECES_IN_THE_BOUND))

    @property
    def outlasts_transfers(self) -> bool:
        return not self.piece_bytes and node.this_node().has_active_port

    @property
    def most_bytes_moving(self) -> float:
        return self.bound // 2 if self.piece_bytes else math.inf


def explain(cause: Cause) -> Cause:
    """Adds `ulimit -l` to an error of UCX's, which reports it only as one of input or output."""
    lockable = lockable_bytes()
    if lockable is None or lockable >= least_lockable_bytes():
        return cause
    return cause._replace(remedy=f"Raise `ulimit -l`, which is only {lockable >> 10} KiB.")
