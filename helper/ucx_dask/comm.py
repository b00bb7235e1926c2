"""Extends Dask's TLS comm, so that it sends large frames through the lane to its peer.

The stream always has Dask's framing, and a message with only small frames is Dask's own. A message
with large frames becomes a series of records, each a small message of Dask's:

    INVITE      asks the other end to start UCX, if the two have no lane yet
    OFFER       has the small frames, and the sizes of the large ones, which UCX now holds
    BEAT        follows each second, to show that the sender still runs
    SENT        says that UCX has delivered them all, and whether they are only arrays

Until SENT nothing is believed, because a sender that has given up may have freed its frames. Any
other message in its place withdraws the offer. So when a lane fails, the sender writes the same
message again through TLS, and the comm lives on.
"""

import asyncio
import contextlib
import enum
import functools
import logging
import pickle
import weakref
from typing import Any, Awaitable, Callable, Dict, Generator, List, Optional

from distributed import protocol
from distributed.comm.core import CommClosedError
from distributed.comm.tcp import TLS, convert_stream_closed_error
from distributed.comm.utils import from_frames, to_frames
from distributed.protocol.serialize import ToPickle
from distributed.utils import ensure_memoryview, nbytes
from tornado import gen
from tornado.iostream import StreamClosedError

from . import causes, dask_internals, engine, gpu, gpu_serializers, tls_socket
from .causes import Cause, Kind, NoLane
from .lane import Lane
from .message import BEAT_SECONDS, LARGE_FRAME, Incoming, Outgoing, has_only_arrays, timeout_beats
from .node import End
from .peer import Peer

logger = logging.getLogger("distributed.comm.ucx_dask")

# The keys in Dask's handshake. To an end of another format, this one is Dask's plain TLS.
HANDSHAKE_KEY, CONTROL_KEY = "tls+ucx format 2", "tls+ucx control"
RECORD_KEY = "tls+ucx record"
# Frames stay whole, so that an array lands in one allocation.
NO_SHARDS = 1 << 62


class Record(enum.IntEnum):
    INVITE = 0
    # The answer of an end that cannot open the lane's control connection, with its cause.
    DECLINE = 1
    OFFER = 2
    BEAT = 3
    SENT = 4
    # A message with frames for a GPU, all of which come through TLS.
    WHOLE = 5


class State(enum.Enum):
    HANDSHAKE = "in Dask's handshake"
    TLS_ONLY = "on TLS for good"
    TLS = "on TLS until its next large frame"
    UPGRADING = "waiting for a lane"
    UCX = "sending large frames through UCX"
    CLOSED = "closed"


def _on_stream_closed(reference: "weakref.ref[Comm]", release: Callable[[], None]) -> None:
    """Ends the comm of a closed stream, or only its hold if it has been collected already."""
    if comm := reference():
        comm.abort()
    release()


class Comm(TLS):
    stream: Any

    def __init__(
        self,
        *arguments: Any,
        requires_encryption: bool,
        is_control: bool = False,
        dial: Optional[Callable[[], Awaitable[Any]]] = None,
    ) -> None:
        """Wraps a stream. `dial` opens a control connection, and an accepted comm has none."""
        super().__init__(*arguments)
        self.state, self.is_control = State.HANDSHAKE, is_control
        self.peer: Optional[Peer] = None
        self._dial, self._engine = dial, engine.current()
        self._ours = self._engine.describe(requires_encryption, self.deserialize)
        self._joins_workers = False
        self._socket = tls_socket.Socket(self.stream, self._engine.meter)
        self._ended: asyncio.Future[None] = self._engine.loop.create_future()
        # The last of the messages that wait for UCX, or behind one that does.
        self._delivery: Optional[asyncio.Task[None]] = None
        self._hold = self._engine.hold()
        on_close = functools.partial(_on_stream_closed, weakref.ref(self), self._hold.release)
        self.stream.set_close_callback(on_close)

    def _enter(self, state: State) -> None:
        if self.state not in (state, State.CLOSED):
            logger.debug("%r is %s", self, state.value)
            self.state = state

    def handshake_info(self) -> Dict[str, Any]:
        own = {HANDSHAKE_KEY: self._ours._asdict(), CONTROL_KEY: self.is_control}
        return {**super().handshake_info(), **own}

    def handshake_configuration(  # type: ignore[override]
        self, local: Dict[str, Any], remote: Dict[str, Any]
    ) -> Dict[str, Any]:
        """Finds the peer and leaves the handshake. Dask calls this once both ends have spoken."""
        self._ensure_open()
        if HANDSHAKE_KEY in remote:
            theirs = End(*map(remote[HANDSHAKE_KEY].get, End._fields))
            self.is_control |= remote[CONTROL_KEY]
            self._joins_workers = self._ours.is_worker and theirs.is_worker
            self.peer = self._engine.peer(self._ours, theirs, is_dialer=bool(self._dial))
        else:
            self.peer = self._engine.plain_peer(self.peer_address)
        self._socket.meter = self.peer.meter
        if self.is_control:
            # A lane must not keep its own engine open.
            self._hold.release()
        else:
            self._hold.extend_to(self.peer)
        self._enter(State.TLS_ONLY if self.is_control or self.peer.obstacle else State.TLS)
        return super().handshake_configuration(local, remote)

    async def upgrade(self) -> Lane:
        """Returns the lane to the peer, opening it if need be, or raises NoLane with the cause."""
        assert self.peer
        if self.peer.obstacle:
            raise NoLane(self.peer.obstacle)
        try:
            lane = await self.peer.open_lane(self._invite)
        except NoLane:
            self._enter(State.TLS)
            raise
        self._enter(State.UCX)
        return lane

    def _invite(self) -> None:
        assert self.peer
        self._enter(State.UPGRADING)
        self._put_record(Record.INVITE)
        self.peer.prepare_lane(self._dial, self._decline)

    def _decline(self, cause: Cause) -> None:
        with contextlib.suppress(CommClosedError):
            self._put_record(Record.DECLINE, cause.encode())

    async def write(self, msg: Any, serializers: Any = None, on_error: str = "message") -> int:
        if has_gpu := gpu_serializers.is_in_use():
            gpu_serializers.stand_in_for_numba()
        to_gpu = has_gpu and self._joins_workers and not serializers
        self._ensure_open()
        if self.state in (State.HANDSHAKE, State.TLS_ONLY) and not (to_gpu or self._delivery):
            written: int = await super().write(msg, serializers, on_error)
            if self.peer and self.peer.obstacle and written >= LARGE_FRAME:
                self.peer.note_fallback(written, self.peer.obstacle)
            return written

        compresses = bool(self.handshake_options.get("compression"))
        is_light = has_only_arrays(msg) and not compresses
        options = {
            "serializers": gpu_serializers.FAMILIES if to_gpu else serializers,
            "on_error": on_error,
            "context": {
                "sender": self.local_info,
                "recipient": self.remote_info,
                **self.handshake_options,
            },
            # Dask compresses a shard at a time.
            "frame_split_size": self.max_shard_size if compresses else NO_SHARDS,
        }
        if to_gpu and gpu_serializers.has_payload(msg):
            # A serializer may wait for the GPU, however small the message is.
            frames = await asyncio.to_thread(protocol.dumps, msg, **options)
        else:
            frames = await to_frames(msg, self.allow_offload and not is_light, **options)
        self._ensure_open()
        sizes = list(map(nbytes, frames))
        is_queued = self._delivery and not self._delivery.done()
        if is_queued or max(sizes) >= LARGE_FRAME or (to_gpu and any(map(gpu.is_frame, frames))):
            # A write must not wait for the reader.
            delivery = self._deliver(frames, is_light, self._delivery)
            self._delivery = self._engine.loop.create_task(delivery)
        else:
            self._put(frames)
        return sum(sizes)

    def _ensure_open(self) -> None:
        if self.stream is None or self._closed:
            raise CommClosedError(f"{self!r} is closed")

    def _put(self, frames: List[Any]) -> None:
        if self.stream is None:
            raise CommClosedError(f"{self!r} is closed")
        try:
            dask_internals.write_frames(self.stream, frames)
        except BaseException as error:
            # Half a message may have gone.
            self.abort()
            if isinstance(error, StreamClosedError):
                convert_stream_closed_error(self, error)
            raise

    def put(self, message: Any) -> None:
        """Writes a message of plain values at once, ahead of any that waits for UCX."""
        self._put(protocol.dumps(message, context={"compression": None}))

    def _put_record(self, record: Record, content: Any = None) -> None:
        self.put({RECORD_KEY: (record.value, content)})

    async def _deliver(
        self, frames: List[Any], is_light: bool, earlier: "Optional[asyncio.Task[None]]"
    ) -> None:
        if earlier and not earlier.done():
            await asyncio.wait([earlier])
        try:
            if self.state is not State.CLOSED:
                await self._send(frames, is_light)
        except CommClosedError:
            pass  # The next read or write reports it.
        except Exception:
            logger.exception("%r cannot send a message", self)
            self.abort()

    async def _send(self, frames: List[Any], is_light: bool) -> None:
        assert self.peer
        frames = [frame if gpu.is_frame(frame) else ensure_memoryview(frame) for frame in frames]
        large_bytes = sum(size for size in map(nbytes, frames) if size >= LARGE_FRAME)
        cause = causes.SMALL_FRAMES
        if large_bytes:
            try:
                return await self._send_through(await self.upgrade(), frames, is_light)
            except NoLane as error:
                cause = error.cause
                self.peer.note_fallback(large_bytes, cause)
        message = await Outgoing.of(frames, gpu_obstacle=cause)
        if message.libraries:
            buffers = list(map(pickle.PickleBuffer, message.frames))
            self._put_record(Record.WHOLE, ToPickle((buffers, message.libraries)))
        else:
            self._put(message.frames)
        self.peer.note_gpu_fallbacks(message.gpu_fallbacks)

    async def _send_through(self, lane: Lane, frames: List[Any], is_light: bool) -> None:
        try:
            await self._offer(lane, await Outgoing.of(frames, lane.gpu_obstacle), is_light)
        except NoLane as error:
            if error.cause.kind is not Kind.GPU_MEMORY:
                raise
            # The receiver has no GPU memory that UCX could write to.
            await self._offer(lane, await Outgoing.of(frames, error.cause), is_light)

    async def _offer(self, lane: Lane, message: Outgoing, is_light: bool) -> None:
        assert self.peer
        number, transfer = lane.send(message.large_frames)
        try:
            self._put_record(Record.OFFER, message.offer(lane.number, number))
            # Longer than the reader's timeout, since only the reader can tell that UCX hangs.
            for _ in range(2 * timeout_beats(message.large_frames)):
                awaited: List[asyncio.Future[Any]] = [transfer.outcome, self._ended]
                await asyncio.wait(awaited, timeout=BEAT_SECONDS, return_when="FIRST_COMPLETED")
                if transfer.outcome.done():
                    transfer.check()
                    break
                self._put_record(Record.BEAT)
            else:
                raise NoLane(causes.PEER_IS_LATE)
        except BaseException:
            lane.abandon(number, transfer)
            raise
        self._put_record(Record.SENT, is_light)
        self.peer.note_sent(message)

    async def read(self, deserializers: Any = None) -> Any:
        incoming: Optional[Incoming] = None
        while True:
            message = await super().read(deserializers)
            if type(message) is not dict or RECORD_KEY not in message:
                return message
            assert self.peer
            record, content = message[RECORD_KEY]
            try:
                if record == Record.INVITE:
                    self.peer.prepare_lane(self._dial, self._decline)
                elif record == Record.DECLINE:
                    self.peer.settle(Cause.decode(content))
                elif record == Record.OFFER:
                    incoming = await Incoming.accept(content, self.peer.lane)
                elif record == Record.BEAT:
                    if incoming:
                        incoming.count_beat()
                elif record == Record.SENT:
                    (frames, libraries), is_light = await self._arrived(incoming), content
                    break
                else:
                    (frames, libraries), is_light = content, False
                    break
            except BaseException:
                # What follows on the stream is the rest of a message.
                self.abort()
                raise
        if libraries:
            return await asyncio.to_thread(gpu_serializers.load, frames, libraries, deserializers)
        offloads = self.allow_offload and not is_light
        return await from_frames(frames, self.deserialize, deserializers, offloads)

    async def _arrived(self, incoming: Optional[Incoming]) -> "tuple[List[Any], Dict[int, str]]":
        assert self.peer
        try:
            if not incoming:
                raise NoLane(causes.LANE_CLOSED)
            await incoming.wait()
        except NoLane as error:
            # The sender has seen no error, and will not send the message again.
            raise CommClosedError(f"in {self!r}: UCX: {error}") from None
        self.peer.meter.received["ucx"] += incoming.large_bytes
        return incoming.frames, incoming.libraries

    @gen.coroutine
    def close(self) -> Generator[Any, Any, None]:
        """Sends what has been written, and then closes. It starts without being awaited."""
        self._closed = True
        if self._delivery and not self._delivery.done():
            yield asyncio.ensure_future(
                asyncio.wait([self._delivery, self._ended], return_when="FIRST_COMPLETED")
            )
        yield super().close()
        self.abort()

    def abort(self) -> None:
        super().abort()
        dask_internals.detach_finalizer(self)
        self._enter(State.CLOSED)
        if not self._ended.done() and not self._engine.loop.is_closed():
            self._ended.set_result(None)
        self._hold.release()
