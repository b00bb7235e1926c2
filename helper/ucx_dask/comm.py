"""Dask's TLS comm, with large frames sent through a lane.

After the handshake, the stream holds records. Each starts with PREFIX, and a message's goes on
with the size of each frame, and then the small frames. The large ones follow a WHOLE record on the
stream. Those of an OFFER come through UCX, and the stream then has a BEAT each second until SENT.
The first OFFER of GPU memory is a GPU_TRIAL, whose last frame is a known one.
"""

import asyncio
import contextlib
import functools
import itertools
import math
import struct
import time
import weakref
from typing import Any, Dict, Generator, List, Optional, Sequence, Tuple

import dask.config
from dask.utils import parse_timedelta
from distributed.comm.core import CommClosedError
from distributed.comm.tcp import TLS, convert_stream_closed_error, read_bytes_rw
from distributed.comm.utils import from_frames, to_frames
from distributed.protocol.utils import host_array
from distributed.utils import ensure_memoryview, nbytes
from tornado import gen
from tornado.iostream import StreamClosedError

from . import bytes_sent, gpu, negotiation
from .lane import Lane, Transfer, warn_once_of_gpu

# In Dask's handshake. Ends of different formats keep Dask's own framing.
HANDSHAKE_KEY = "tls+ucx format 1"
LARGE_FRAME = 64 << 10
# The kind, the number of frames, and the bytes of the sizes and the small frames.
PREFIX = struct.Struct("<IIQ")
WHOLE, OFFER, BEAT, SENT, GPU_TRIAL = range(5)
# In a frame's size.
ON_GPU = 1 << 63
# OpenSSL takes less than 2 GiB in one call.
LONGEST_WRITE = 1 << 30
# Frames stay whole, so that an array lands in one allocation.
NO_SHARDS = 1 << 62
BEAT_SECONDS = 1.0
# After an error of UCX's. If the stream ends meanwhile, the peer has gone, and the lane is fine.
GRACE_SECONDS = 2.0
SLOWEST_BYTES_PER_SECOND = 4 << 20


def _patience(frames: Sequence[memoryview]) -> int:
    """The beats after which a transfer is taken to hang."""
    timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
    seconds = timeout + sum(map(len, frames)) / SLOWEST_BYTES_PER_SECOND
    return int(math.ceil(seconds / BEAT_SECONDS))


def _on_stream_closed(reference: "weakref.ref[Comm]") -> None:
    if comm := reference():
        comm._end()


def _close_if_never_taken(transfer: Transfer) -> None:
    """Nothing else takes back a send, which would hold its frames as long as the lane lives."""
    if not transfer.outcome.done():
        closing = asyncio.get_running_loop().call_later(GRACE_SECONDS, transfer.lane.close)
        transfer.outcome.add_done_callback(lambda _: closing.cancel())


class Comm(TLS):  # type: ignore[misc]
    stream: Any

    def __init__(self, *arguments: Any, is_worker: bool, requires_encryption: bool) -> None:
        super().__init__(*arguments)
        # Only workers start UCX.
        self._offer = negotiation.offer(requires_encryption) if is_worker else {}
        self._greeted = self._framed = False
        self._lane: Optional[Lane] = None
        self._send_tag = self._receive_tag = 0
        self._joins_workers = self._has_tried_gpu = False
        self._gpu_obstacle: Optional[gpu.Detour] = None
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        # The last of the messages that wait for UCX, or behind one that does.
        self._delivery: Optional[asyncio.Task[None]] = None
        self._held = contextlib.ExitStack()
        # Also if the comm is dropped without being closed.
        weakref.finalize(self, self._held.close).atexit = False  # type: ignore[misc]
        self.stream.set_close_callback(functools.partial(_on_stream_closed, weakref.ref(self)))

    def handshake_info(self) -> Dict[str, Any]:
        self._greeted = True
        return {**super().handshake_info(), HANDSHAKE_KEY: self._offer}

    async def _exchange(self, message: Any) -> Any:
        await self.write({"say": message})
        return (await super().read())["say"]

    async def _read_as_dask_does(self, deserializers: Any) -> Any:
        message = await super().read(deserializers)
        is_handshake, self._greeted = self._greeted, False
        if is_handshake and isinstance(message, dict) and HANDSHAKE_KEY in message:
            ours, theirs = self._offer, message[HANDSHAKE_KEY]
            self._joins_workers = bool(ours and theirs)
            if self._joins_workers and negotiation.should_work(ours, theirs):
                route = await negotiation.route(
                    self._exchange, (ours, theirs), self.peer_address, self._held
                )
                if route:
                    self._lane, self._send_tag, self._receive_tag, self._gpu_obstacle = route
                    route.lane.comms.add(self)
            elif self._joins_workers:
                self._gpu_obstacle = gpu.of_the_nodes("their nodes have no RDMA, or must encrypt")
            self._framed = True
        return message

    async def write(self, msg: Any, serializers: Any = None, on_error: str = "message") -> int:
        if not self._framed:
            written: int = await super().write(msg, serializers, on_error)
            bytes_sent["tls"] += written
            return written
        self._ensure_open()
        with gpu.pickling(self._joins_workers) as copies:
            frames = await to_frames(
                msg,
                allow_offload=self.allow_offload,
                serializers=serializers or (gpu.SERIALIZERS if self._joins_workers else None),
                on_error=on_error,
                context={
                    "sender": self.local_info,
                    "recipient": self.remote_info,
                    **self.handshake_options,
                },
                # Dask compresses a shard at a time.
                frame_split_size=(
                    self.max_shard_size if self.handshake_options.get("compression") else NO_SHARDS
                ),
            )
        if copies:
            largest = max(map(nbytes, frames))
            for size, detour in copies:
                self._note_copy_to_host(min(size, largest), detour)
        kind = OFFER
        if any(map(gpu.is_array, frames)):
            kind, frames = await self._with_gpu_frames_ready(frames)
        self._ensure_open()
        views = [frame if gpu.is_array(frame) else ensure_memoryview(frame) for frame in frames]
        is_queued = self._delivery and not self._delivery.done()
        if is_queued or (self._lane and any(len(view) >= LARGE_FRAME for view in views)):
            # A write must not wait for the reader.
            self._delivery = self._loop.create_task(self._deliver(kind, views, self._delivery))
        else:
            self._put_message(WHOLE, views)
        return sum(map(len, views))

    def _note_copy_to_host(self, size: int, detour: gpu.Detour) -> None:
        # With neither, the lane has failed, which has its own warning.
        if size >= LARGE_FRAME and (self._lane or self._gpu_obstacle):
            warn_once_of_gpu(self.peer_address, self._gpu_obstacle or detour)

    async def _with_gpu_frames_ready(self, frames: List[Any]) -> Tuple[int, List[Any]]:
        def ready(frame: Any) -> Any:
            if not gpu.is_array(frame):
                return frame
            return gpu.outgoing(frame, directly and frame.nbytes >= LARGE_FRAME)

        directly = bool(self._lane) and not self._gpu_obstacle
        prepared = await asyncio.to_thread(lambda: list(map(ready, frames)))
        for before, after in zip(frames, prepared):
            if gpu.is_array(before) and not gpu.is_array(after):
                self._note_copy_to_host(len(after), gpu.ON_ANOTHER_GPU)
        if not any(map(gpu.is_array, prepared)):
            return OFFER, prepared
        gpu.make_context_current()
        if self._has_tried_gpu:
            return OFFER, prepared
        self._has_tried_gpu = True
        return GPU_TRIAL, [*prepared, await asyncio.to_thread(gpu.probe)]

    def _ensure_open(self) -> None:
        if self.stream is None or self._closed:
            raise CommClosedError(f"{self!r} is closed")

    def _put(self, *parts: Any) -> None:
        if self.stream is None:
            raise CommClosedError(f"{self!r} is closed")
        try:
            for part in parts:
                for start in range(0, len(part), LONGEST_WRITE):
                    self.stream.write(part[start : start + LONGEST_WRITE])
                bytes_sent["tls"] += len(part)
        except BaseException as error:
            # Half a record may have gone.
            self.abort()
            if isinstance(error, StreamClosedError):
                convert_stream_closed_error(self, error)
            raise

    def _put_message(self, kind: int, views: Sequence[memoryview]) -> None:
        marked = (len(view) | ON_GPU * gpu.is_array(view) for view in views)
        sizes = struct.pack(f"<{len(views)}Q", *marked)
        small = [view for view in views if len(view) < LARGE_FRAME]
        prefix = PREFIX.pack(kind, len(views), len(sizes) + sum(map(len, small)))
        large = [view for view in views if len(view) >= LARGE_FRAME] if kind == WHOLE else []
        self._put(memoryview(b"".join([prefix, sizes, *small])), *large)

    async def _deliver(self, kind: int, views: List[Any], earlier: Optional[Any]) -> None:
        if earlier and not earlier.done():
            await asyncio.wait([earlier])
        large = [view for view in views if len(view) >= LARGE_FRAME]
        # The next read or write reports it.
        with contextlib.suppress(CommClosedError), contextlib.ExitStack() as afterwards:
            if not (large and self._lane and self._lane.is_open) or self._ended.done():
                if any(map(gpu.is_array, large)):
                    return self.abort()
                return self._put_message(WHOLE, views)
            transfer = self._watched(self._lane.send(large, self._send_tag))
            self._send_tag += len(large)
            afterwards.callback(_close_if_never_taken, transfer)
            self._put_message(kind, views)
            # Longer than the reader's, which can tell a lane that hangs from a peer that does.
            for _ in range(2 * _patience(large)):
                await self._wait(transfer, BEAT_SECONDS)
                if transfer.outcome.done() and transfer.outcome.result() is None:
                    bytes_sent["ucx"] += sum(map(len, large))
                    gpu.bytes_sent += sum(map(len, filter(gpu.is_array, large)))
                    return self._put(PREFIX.pack(SENT, 0, 0))
                self._put(PREFIX.pack(BEAT, 0, 0))
            self.abort()

    async def _wait(self, transfer: Transfer, seconds: float) -> None:
        """Until it has moved, or the comm has ended."""
        awaited: List[asyncio.Future[Any]] = [self._ended]
        if not (transfer.outcome.done() and transfer.outcome.result()):
            awaited.append(transfer.outcome)
        await asyncio.wait(awaited, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)

    def _watched(self, transfer: Transfer) -> Transfer:
        def on_outcome(outcome: "asyncio.Future[Optional[str]]") -> None:
            if cause := outcome.result():
                self._loop.call_later(GRACE_SECONDS, self._blame_lane, cause)

        transfer.outcome.add_done_callback(on_outcome)
        return transfer

    def _blame_lane(self, cause: str) -> None:
        """Dask then connects again, and gets TLS."""
        if self._lane and not self._ended.done():
            self._lane.fail(self.peer_address, f"a transfer failed: {cause}")
            self.abort()

    async def read(self, deserializers: Any = None) -> Any:
        if self.stream is None:
            raise CommClosedError(f"{self!r} is closed")
        try:
            if not self._framed:
                return await self._read_as_dask_does(deserializers)
            frames = await self._read_frames(self.stream)
        except BaseException as error:
            # What follows on the stream is the rest of a record.
            self.abort()
            if isinstance(error, StreamClosedError):
                convert_stream_closed_error(self, error)
            if isinstance(error, OSError) and not isinstance(error, CommClosedError):
                raise CommClosedError(f"in {self!r}: {error}") from error
            raise
        try:
            return await from_frames(
                frames,
                deserialize=self.deserialize,
                deserializers=deserializers,
                allow_offload=self.allow_offload,
            )
        except EOFError:
            self.abort()
            raise CommClosedError("a message was cut short") from None

    async def _read_frames(self, stream: Any) -> List[Any]:
        kind, count, length = await self._read_prefix(stream)
        body = await read_bytes_rw(stream, length)
        frames: List[Any] = []
        start = 8 * count
        sizes = struct.unpack_from(f"<{count}Q", body)
        for size in sizes:
            if size < LARGE_FRAME:
                # A copy, which is aligned and keeps no other frame alive.
                frames.append(bytearray(body[start : start + size]))
                start += size
            elif kind == WHOLE:
                frames.append(await read_bytes_rw(stream, size))
            elif size & ON_GPU:
                frames.append(await asyncio.to_thread(gpu.incoming, size - ON_GPU))
            else:
                frames.append(host_array(size))
        if max(sizes) & ON_GPU:
            gpu.make_context_current()
        if kind != WHOLE:
            await self._receive(stream, [frame for frame in frames if len(frame) >= LARGE_FRAME])
        if kind == GPU_TRIAL and not await asyncio.to_thread(gpu.is_probe, frames.pop()):
            self._blame_lane("a test message in GPU memory arrived changed")
            raise CommClosedError(f"in {self!r}: UCX changed GPU memory")
        return frames

    @staticmethod
    async def _read_prefix(stream: Any) -> Tuple[int, ...]:
        return PREFIX.unpack(await stream.read_bytes(PREFIX.size))

    async def _receive(self, stream: Any, buffers: List[memoryview]) -> None:
        """Until SENT nothing is believed: a sender that has given up may have freed its frames."""
        assert self._lane
        transfer = self._watched(self._lane.receive(buffers, self._receive_tag))
        self._receive_tag += len(buffers)
        beats, counted_at = itertools.count(1), time.monotonic()
        while (await self._read_prefix(stream))[0] == BEAT:
            # Only while both ends run. Beats pile up before one that is busy or stopped.
            if time.monotonic() - counted_at > BEAT_SECONDS / 2:
                counted_at = time.monotonic()
                if next(beats) >= _patience(buffers):
                    self._blame_lane("it hangs, though both workers run")
        if not transfer.outcome.done():
            await asyncio.wait([transfer.outcome], timeout=_patience(buffers) * BEAT_SECONDS)
        cause = transfer.outcome.result() if transfer.outcome.done() else "its end did not arrive"
        if cause:
            self._blame_lane(cause)
            raise CommClosedError(f"in {self!r}: UCX: {cause}")

    def _end(self) -> None:
        self._closed = True
        if not self._ended.done() and not self._loop.is_closed():
            self._ended.set_result(None)
        self._held.close()

    @gen.coroutine  # type: ignore[misc]
    def close(self) -> Generator[Any, Any, None]:
        """It starts without being awaited, as Dask's own does."""
        self._closed = True
        if self._delivery and not self._delivery.done():
            yield self._delivery
        yield super().close()
        self._end()

    def abort(self) -> None:
        super().abort()
        self._end()
