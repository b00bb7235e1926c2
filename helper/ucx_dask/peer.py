"""A peer is another process, with the lane to it, or the reason why there is none.

A lane opens over a control connection of its own, so that Dask's comms never wait on each other's
readers. The end that dialled a comm dials that too. If both ends dial at once, the leading end
takes one connection and closes the other.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from typing import TYPE_CHECKING, Any, Awaitable, Callable, Optional, Set, Tuple

import dask.config
from dask.utils import parse_timedelta
from distributed.comm.core import CommClosedError

from . import causes, gpu, limits, negotiation, node
from .causes import Cause, Kind, NoLane
from .lane import Control, Lane
from .message import Outgoing
from .meter import Meter
from .node import End

if TYPE_CHECKING:
    from .engine import Engine

logger = logging.getLogger("distributed.comm.ucx_dask")

# UCX is tried again long after a fault, and soon after a cause that may pass by itself.
SECONDS_BEFORE_RETRY, SECONDS_BEFORE_EARLY_RETRY = 600.0, 30.0
# A lane outlives the peer's last comm, so that the next one needs no new probe.
LINGER_SECONDS = 60.0
# A second control connection waits this long, in case the first one's lane is ending.
SECONDS_FOR_A_SPARE = 2.0
PLAIN = Cause(Kind.PLAIN_PEER, "the other end is on plain tls://, or on another release of ours")


class Peer:
    def __init__(
        self, engine: "Engine", key: str, name: str, ends: Optional[Tuple[End, End]], leads: bool
    ) -> None:
        """Notes a peer. `ends` are this end and the other, or None if that is on plain TLS."""
        self._engine, self.key, self.name, self.ends, self._leads = engine, key, name, ends, leads
        self.meter, self.comms = Meter(), 0
        # Why these two can never have a lane.
        self.obstacle = node.obstacle(*ends) if ends else PLAIN
        # It is there from the start of its probe until it has closed.
        self.lane: Optional[Lane] = None
        # Why the last lane failed, or did not open. It is forgotten when one opens.
        self.failure: Optional[Cause] = None
        self._retry_at = 0.0
        # The attempt to open a lane for which messages are waiting.
        self._attempt: Optional[asyncio.Future[Optional[Cause]]] = None
        self._is_dialling = self._is_negotiating = False
        self._turn = asyncio.Lock()
        self._tasks: Set[asyncio.Task[None]] = set()
        self._linger: Optional[asyncio.TimerHandle] = None

    @property
    def is_idle(self) -> bool:
        return not (self.comms or self._tasks)

    @property
    def is_on_another_node(self) -> bool:
        return bool(self.ends and self.ends[0].node != self.ends[1].node)

    @property
    def cause(self) -> Optional[Cause]:
        """Returns why large frames take TLS now, or None if they take UCX, or last did."""
        if self.lane and self.lane.is_proven:
            return self.lane.failure
        has_used_ucx = self.meter.sent["ucx"] or self.meter.received["ucx"]
        return self.obstacle or self.failure or (None if has_used_ucx else causes.SMALL_FRAMES)

    def add_comm(self) -> None:
        self.comms += 1
        if self._linger:
            self._linger.cancel()

    def remove_comm(self) -> None:
        self.comms -= 1
        if not self.comms and self._tasks:
            self._linger = self._engine.loop.call_later(LINGER_SECONDS, self.close)

    def close(self) -> None:
        if self._linger:
            self._linger.cancel()
        for task in self._tasks:
            task.cancel()
        self.settle(causes.LANE_CLOSED)

    async def open_lane(self, invite: Callable[[], None]) -> Lane:
        """Returns the proven lane, or raises NoLane. It calls `invite` if one must be opened."""
        if self.lane and self.lane.is_proven:
            return self.lane
        if self.failure and time.monotonic() < self._retry_at:
            raise NoLane(self.failure)
        if not self._is_negotiating:
            try:
                self._check_descriptors()
            except NoLane as error:
                self.settle(error.cause)
                raise
            invite()
        if self._expects_silence():
            # The probe goes on, but this message does not wait for it.
            self.failure = negotiation.SILENCE
            self._retry_at = time.monotonic() + SECONDS_BEFORE_EARLY_RETRY
            raise NoLane(self.failure)
        attempt = self._attempt = self._attempt or self._engine.loop.create_future()
        timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        await asyncio.wait([attempt], timeout=timeout + negotiation.PROBE_ROUNDS)
        if not attempt.done():
            self.settle(causes.PEER_IS_LATE)
        if attempt.result() or not self.lane:
            raise NoLane(attempt.result() or causes.LANE_CLOSED)
        return self.lane

    def _expects_silence(self) -> bool:
        """Returns whether the probe will probably be lost, so that no message waits for it.

        A fabric that drops packets then costs one wait, and not one for each peer and retry.
        """
        assert self.ends
        is_doubted = self._engine.doubts_fabric or self.ends[1].doubts_fabric
        return self.failure == negotiation.SILENCE or (is_doubted and self.is_on_another_node)

    def _check_descriptors(self) -> None:
        if not self._engine.has_driver(self._is_within_node):
            limits.ensure_descriptors(limits.descriptors_to_start())

    @property
    def _is_within_node(self) -> bool:
        return bool(self.ends and any(end.requires_encryption for end in self.ends))

    def settle(self, cause: Optional[Cause]) -> None:
        """Ends the attempt to open a lane, and remembers how long not to try again."""
        if cause is None:
            logger.debug("Large frames to %s take UCX", self.name)
            self._engine.note_success(self)
            self.failure = None
        elif cause.kind is not Kind.LANE_CLOSED:
            logger.debug("Large frames to %s take TLS: %s", self.name, cause.text)
            may_pass = cause.kind in (Kind.SHORTAGE, Kind.PEER_IS_LATE)
            pause = SECONDS_BEFORE_EARLY_RETRY if may_pass else SECONDS_BEFORE_RETRY
            self.failure, self._retry_at = cause, time.monotonic() + pause
            self._engine.note_failure(self, cause)
        attempt, self._attempt = self._attempt, None
        if attempt:
            attempt.set_result(cause)

    def prepare_lane(
        self, dial: Optional[Callable[[], Awaitable[Any]]], decline: Callable[[Cause], None]
    ) -> None:
        """Starts UCX, and dials the control connection if this end can."""
        if self._is_dialling or self._is_negotiating:
            return
        try:
            self._check_descriptors()
            self._engine.start_driver(self._is_within_node)
        except NoLane as error:
            decline(error.cause)
            return self.settle(error.cause)
        if dial:
            self._is_dialling = True
            self._start(self._dial(dial, decline))

    def _start(self, work: Awaitable[None]) -> "asyncio.Task[None]":
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _dial(
        self, dial: Callable[[], Awaitable[Any]], decline: Callable[[Cause], None]
    ) -> None:
        try:
            self.take(await dial())
        except OSError:
            if not self.lane:
                decline(causes.PEER_IS_LATE)
                self.settle(causes.PEER_IS_LATE)
        finally:
            self._is_dialling = False

    def take(self, control: Control) -> None:
        """Runs a lane over a control connection, unless another connection does so."""
        self._start(self._take(control)).add_done_callback(lambda _: control.abort())

    async def _take(self, control: Control) -> None:
        with contextlib.suppress(CommClosedError, asyncio.TimeoutError):
            is_spare = self._turn.locked()
            if not self._leads:
                # The leading end speaks once it has chosen this connection, or else closes it.
                await control.read()
            timeout = SECONDS_FOR_A_SPARE if self._leads and is_spare else None
            await asyncio.wait_for(self._turn.acquire(), timeout)
            try:
                if self._leads:
                    if is_spare and self.failure:
                        return
                    control.put("chosen")
                await self._run_lane(control)
            finally:
                self._turn.release()

    async def _run_lane(self, control: Control) -> None:
        assert self.ends
        cause = causes.LANE_CLOSED
        self._is_negotiating = True
        try:
            driver = self._engine.driver(self._is_within_node)
            lane = await negotiation.open_lane(control, driver, self.key, self.ends, self._publish)
            self._is_negotiating = False
            self.settle(None)
            cause = await lane.serve()
        except NoLane as error:
            cause = error.cause
        finally:
            self._is_negotiating = False
            if self.lane:
                self.lane.close()
            self.lane = None
            self.settle(cause)

    def _publish(self, lane: Lane) -> None:
        self.lane = lane

    def note_sent(self, message: Outgoing) -> None:
        for frame in message.large_frames:
            self.meter.sent["ucx"] += frame.nbytes
            self.meter.sent_from_gpu += frame.nbytes * gpu.is_frame(frame)
        self.note_gpu_fallbacks(message.gpu_fallbacks)

    def note_fallback(self, size: int, cause: Cause) -> None:
        self.meter.fallbacks[cause] += size
        if cause is self.obstacle:
            self._engine.note_failure(self, cause)

    def note_gpu_fallbacks(self, fallbacks: "Counter[Cause]") -> None:
        self.meter.gpu_fallbacks.update(fallbacks)
        for cause in fallbacks:
            self._engine.note_gpu_fallback(self, cause)
