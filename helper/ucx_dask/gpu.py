"""Decides which GPU frames UCX moves directly, and copies the others through the host.

UCX moves only plain memory directly, by CUDA IPC or GPUDirect RDMA. Anything else it would cut
into pieces of 8 KiB, so we copy that to the host ourselves. All of this runs in a thread.
"""

import importlib
import importlib.util
from collections import Counter
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from distributed.protocol.utils import host_array

from . import cuda
from .causes import Cause, Kind, NoLane
from .cuda import OWN_DEVICE, DeviceMemory

ON_ANOTHER_GPU = Cause(
    Kind.GPU_MEMORY,
    "they are not on their worker's first GPU",
    "Start a worker for each GPU, as dask-cuda and `ucx-dask run` do.",
)
NOT_PLAIN = Cause(
    Kind.GPU_MEMORY,
    "a worker allocates managed memory, or from an async pool, which UCX cannot move directly",
    "Use CuPy's default pool, or rmm's plain one.",
)


class Unplaced(NamedTuple):
    """These are the bytes of a GPU frame, in a process that cannot put them on a GPU."""

    data: memoryview
    library: str
    error: str

    @property
    def nbytes(self) -> int:
        return self.data.nbytes


def is_frame(frame: object) -> bool:
    """Returns whether the frame lies on a GPU, or belongs on one."""
    return type(frame) is Unplaced or hasattr(type(frame), "__cuda_array_interface__")


def for_sending(
    frames: List[Any], least_direct: int, obstacle: Optional[Cause]
) -> Tuple[List[Any], Dict[int, str], "Counter[Cause]"]:
    """Waits for the kernels that fill the GPU frames, and copies some of those to the host.

    It returns the frames, the library of each GPU frame, and the large copies by their causes.
    """
    ready, libraries = list(frames), {}
    fallbacks: Counter[Cause] = Counter()
    copies: Dict[int, List[Tuple[int, int, int]]] = {}
    for index, frame in enumerate(frames):
        if type(frame) is Unplaced:
            ready[index], libraries[index] = frame.data, frame.library
        elif is_frame(frame):
            libraries[index] = "cupy" if type(frame).__module__.startswith("cupy") else "rmm"
            memory = DeviceMemory.of(frame)
            ordinal, is_plain = memory.place() if memory.nbytes else (OWN_DEVICE, True)
            cause = obstacle or (ON_ANOTHER_GPU if ordinal != OWN_DEVICE else None)
            cause = cause or (None if is_plain else NOT_PLAIN)
            on_that_gpu = copies.setdefault(ordinal, [])
            if memory.nbytes >= least_direct and not cause:
                ready[index] = memory
                continue
            ready[index] = host_array(memory.nbytes)
            if memory.nbytes:
                on_that_gpu.append(
                    (cuda.host_address(ready[index]), memory.pointer, memory.nbytes)
                )
            if memory.nbytes >= least_direct and cause:
                fallbacks[cause] += memory.nbytes
    for ordinal, on_that_gpu in copies.items():
        cuda.copy(ordinal, on_that_gpu)
    return ready, libraries, fallbacks


def _allocate(size: int, library: str) -> Any:
    """Allocates with the library's own allocator, so that the user's pool and limits apply."""
    if library == "rmm" and importlib.util.find_spec("rmm"):
        return importlib.import_module("rmm").DeviceBuffer(size=size)
    return importlib.import_module("cupy").ndarray((size,), "u1")


def place(frames: List[Any], libraries: Dict[int, str]) -> List[Any]:
    """Puts the frames that `libraries` lists on the GPU, or raises NoLane.

    A frame that is only a size is yet to come through UCX, and gets memory that is ready for that.
    """
    placed, sources, copies = list(frames), [], []
    try:
        for index, library in libraries.items():
            frame = frames[index]
            is_to_come = type(frame) is int
            placed[index] = _allocate(frame if is_to_come else memoryview(frame).nbytes, library)
            memory = DeviceMemory.of(placed[index])
            if is_to_come and memory.place() != (OWN_DEVICE, True):
                raise NoLane(NOT_PLAIN)
            if memory.nbytes and not is_to_come:
                sources.append(bytearray(frame) if memoryview(frame).readonly else frame)
                copies.append((memory.pointer, cuda.host_address(sources[-1]), memory.nbytes))
        # Even with no copy this waits, since a pool hands out memory that kernels still use.
        cuda.copy(OWN_DEVICE, copies)
    except NoLane:
        raise
    except Exception as error:
        # The error's figures are left out, since they would make each warning a new one.
        text = f"a worker cannot put them on its GPU: {type(error).__name__}"
        raise NoLane(Cause(Kind.GPU_MEMORY, text, "Give it a GPU with room.")) from error
    return placed


def placed_or_not(frames: List[Any], libraries: Dict[int, str]) -> List[Any]:
    """Puts those GPU frames on the GPU that have come through the host, or marks them Unplaced."""
    on_host = {index: name for index, name in libraries.items() if not is_frame(frames[index])}
    try:
        return place(frames, on_host) if on_host else frames
    except NoLane as error:
        words = f"{type(error.__cause__).__name__}: {error.__cause__}"
    return [
        Unplaced(memoryview(frame).cast("B"), on_host[index], words) if index in on_host else frame
        for index, frame in enumerate(frames)
    ]
