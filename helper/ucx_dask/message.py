"""Prepares a message with large frames for sending, and receives one."""

import asyncio
import math
import sys
import time
from collections import Counter
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import dask.config
from dask.utils import parse_timedelta
from distributed.protocol import Serialize
from distributed.protocol.utils import host_array

from . import causes, gpu
from .causes import Cause, NoLane
from .cuda import DeviceMemory
from .driver import Transfer
from .lane import Lane

LARGE_FRAME = 64 << 10
BEAT_SECONDS = 1.0
SLOWEST_BYTES_PER_SECOND = 4 << 20


def timeout_beats(frames: Sequence[Any]) -> int:
    """Returns the number of beats after which a transfer of these frames is taken to hang."""
    timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
    seconds = timeout + sum(frame.nbytes for frame in frames) / SLOWEST_BYTES_PER_SECOND
    return int(math.ceil(seconds / BEAT_SECONDS))


def has_only_arrays(message: Any) -> bool:
    """Returns whether this is a worker's answer with contiguous NumPy arrays, and nothing else.

    Those are described and never copied. A thread for that would only cost turns of the GIL.
    """
    data = message.get("data") if type(message) is dict and len(message) == 2 else None
    ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
    if type(data) is not dict or message.get("status") != "OK":
        return False
    arrays = (
        getattr(value, "data", None) if type(value) is Serialize else None
        for value in data.values()
    )
    return all(type(a) is ndarray and a.flags.forc and not a.dtype.hasobject for a in arrays)  # type: ignore[union-attr]


class Outgoing(NamedTuple):
    # Each is a memoryview of bytes, or GPU memory that UCX can move directly.
    frames: List[Any]
    # For each frame that belongs on a GPU, by its index, the library that should allocate it.
    libraries: Dict[int, str]
    # The bytes of the large GPU frames that were copied to the host.
    gpu_fallbacks: "Counter[Cause]"

    @classmethod
    async def of(cls, frames: List[Any], gpu_obstacle: Optional[Cause]) -> "Outgoing":
        if not any(map(gpu.is_frame, frames)):
            return cls(frames, {}, Counter())
        return cls(*await asyncio.to_thread(gpu.for_sending, frames, LARGE_FRAME, gpu_obstacle))

    @property
    def large_frames(self) -> List[Any]:
        return [frame for frame in self.frames if frame.nbytes >= LARGE_FRAME]

    def offer(self, lane_number: int, number: int) -> Dict[str, Any]:
        return {
            "lane": lane_number,
            "number": number,
            "frames": [f if f.nbytes < LARGE_FRAME else f.nbytes for f in self.frames],
            "libraries": self.libraries,
            "direct": [index for index in self.libraries if gpu.is_frame(self.frames[index])],
        }


class Incoming:
    def __init__(
        self, lane: Lane, transfer: Transfer, frames: List[Any], libraries: Dict[int, str]
    ) -> None:
        self.frames, self.libraries = frames, libraries
        self._lane, self._transfer = lane, transfer
        self.large_bytes = transfer.nbytes
        self._beats_left = timeout_beats([transfer])
        self._counted_at = time.monotonic()

    @classmethod
    async def accept(cls, offer: Dict[str, Any], lane: Optional[Lane]) -> Optional["Incoming"]:
        """Starts to receive. It returns None if the sender is bound to withdraw the offer."""
        if not lane or lane.number != offer["lane"]:
            return None
        libraries, direct, listed = offer["libraries"], offer["direct"], offer["frames"]
        # A small frame is copied, so that it is aligned and keeps no other frame alive.
        frames: List[Any] = [each if type(each) is int else bytearray(each) for each in listed]
        if direct:
            # The small ones go along, so that the message costs one wait for the GPU.
            now = {i: name for i, name in libraries.items() if type(listed[i]) is not int}
            now.update((index, libraries[index]) for index in direct)
            try:
                frames = await asyncio.to_thread(gpu.place, frames, now)
            except NoLane as error:
                lane.refuse(offer["number"], error.cause)
                return None
        frames = [host_array(each) if type(each) is int else each for each in frames]
        large = [
            DeviceMemory.of(frame) if index in direct else frame
            for index, frame in enumerate(frames)
            if type(listed[index]) is int
        ]
        transfer = lane.receive(offer["number"], large)
        return cls(lane, transfer, frames, libraries) if transfer else None

    def count_beat(self) -> None:
        """Counts a beat of the sender's, and fails the lane once too many have passed.

        Beats pile up before a busy reader, so those that are read together count as one.
        """
        if time.monotonic() - self._counted_at > BEAT_SECONDS / 2:
            self._counted_at = time.monotonic()
            self._beats_left -= 1
            if self._beats_left == 0:
                self._lane.fail(causes.broken("a transfer hangs, though both ends run"))

    async def wait(self) -> None:
        """Waits for the last of what the sender has sent, or raises NoLane."""
        if not self._transfer.outcome.done():
            seconds = timeout_beats([self._transfer]) * BEAT_SECONDS
            await asyncio.wait([self._transfer.outcome], timeout=seconds)
        if not self._transfer.outcome.done():
            cause = causes.broken("the end of a transfer did not arrive")
            self._lane.fail(cause)
            raise NoLane(cause)
        self._transfer.check()
