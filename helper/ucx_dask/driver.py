"""Drives a UCX worker in a thread of its own, since any call into UCX may block.

It knows endpoints, tags and buffers, and nothing of Dask. The thread sleeps while UCX is idle.
"""

import asyncio
import atexit
import collections
import contextlib
import math
import mmap
import os
import select
import threading
import time
from typing import Any, Callable, Deque, Dict, List, Optional, Sequence, Set, Tuple, TypeVar

from . import causes, limits
from .adapters import Adapter, Request
from .causes import Cause, NoLane

Result = TypeVar("Result")

# While a request is open, in case a transport fails to wake the thread.
POLL_SECONDS = 0.05
# UCX will not sleep while a stopped peer's queue is full. After this many tries, the thread does.
MOST_SPINS, SECONDS_AFTER_SPINS = 100, 0.001
# While UCX's cache may hold pinned memory, the thread wakes this often to let it go.
UNPIN_SECONDS = 1.0
# For the receives of a closing endpoint. The sender may have finished before its data has landed.
CLOSING_SECONDS = 2.0

# What UCX may still write to, though its driver has stopped. It is never freed.
_left_to_ucx: List[object] = []
_running: Set["Driver"] = set()
_exiting = threading.Event()


class Endpoint:
    """The event loop holds this in place of the binding's endpoint, which stays in the thread."""

    def __init__(self, handle: Any, number: int) -> None:
        self.handle, self.number = handle, number
        self.close_by = math.inf


class Transfer:
    """A transfer holds the buffers of one message, each under its tag, until UCX is done."""

    def __init__(
        self,
        endpoint: Endpoint,
        is_send: bool,
        first_tag: int,
        buffers: Sequence[Any],
        ignores_errors: bool = False,
    ) -> None:
        self.endpoint, self.is_send, self.ignores_errors = endpoint, is_send, ignores_errors
        self.count, self.nbytes = len(buffers), sum(buffer.nbytes for buffer in buffers)
        self.waiting: Deque[Tuple[int, Any]] = collections.deque(enumerate(buffers, first_tag))
        self.moving: List[Tuple[Request, Any]] = []
        self.has_failed = False
        # It becomes None once all have moved. It belongs to the event loop.
        self.outcome: asyncio.Future[Optional[Cause]] = asyncio.get_running_loop().create_future()

    def end(self, cause: Optional[Cause]) -> None:
        if not self.outcome.done():
            self.outcome.set_result(cause)

    def check(self) -> None:
        """Raises NoLane if the transfer has ended badly."""
        if cause := self.outcome.result():
            raise NoLane(cause)


def _settle(future: "asyncio.Future[Any]", result: Any, error: Optional[Exception]) -> None:
    if not future.done():
        future.set_exception(error) if error else future.set_result(result)


class Driver:
    """The driver owns UCX's thread. The event loop calls its public methods."""

    adapter: Adapter

    def __init__(self, start: Callable[[], Adapter], pinning: limits.Pinning) -> None:
        """Starts the thread, which calls `start`. The future `started` gets the outcome."""
        if _exiting.is_set():
            raise NoLane(causes.LANE_CLOSED)
        self._loop, self._pinning = asyncio.get_running_loop(), pinning
        self._calls: Deque[Callable[[], None]] = collections.deque()
        self._transfers: List[Transfer] = []
        self._endpoints: Set[Endpoint] = set()
        self._closing: Set[Endpoint] = set()
        # How many endpoints have been made to each peer. UCX too remembers that for good.
        self.endpoints_made: Dict[str, int] = {}
        self.is_stopping = False
        self.started: asyncio.Future[None] = self._loop.create_future()
        self.started.add_done_callback(asyncio.Future.exception)
        # As files, the ends of the pipe cannot be written to once they are closed.
        self._wakeups, self._waker = map(open, os.pipe(), ("rb", "wb"), (0, 0))
        os.set_blocking(self._waker.fileno(), False)
        self._thread = threading.Thread(target=self._run, args=[start], name="UCX", daemon=True)
        self._thread.start()
        _running.add(self)

    def _submit(self, call: Callable[[], None]) -> None:
        self._calls.append(call)
        with contextlib.suppress(OSError, ValueError):
            self._waker.write(b"\0")

    def _tell_loop(self, function: Callable[..., None], *arguments: Any) -> None:
        try:
            self._loop.call_soon_threadsafe(function, *arguments)
        except RuntimeError:
            self.is_stopping = True  # The loop has closed.

    def call(self, function: Callable[..., Result], *arguments: Any) -> "asyncio.Future[Result]":
        future: asyncio.Future[Result] = self._loop.create_future()

        def run() -> None:
            try:
                self._tell_loop(_settle, future, function(*arguments), None)
            except Exception as error:
                self._tell_loop(_settle, future, None, error)

        self._submit(run)
        if self.is_stopping:
            _settle(future, None, NoLane(causes.LANE_CLOSED))
        return future

    def connect(self, peer: str, address: bytes, number: int) -> "asyncio.Future[Endpoint]":
        """Makes an endpoint to the peer, whose number is at least `number`.

        UCX pairs endpoints by their numbers, so an end that has made fewer catches up.
        """

        def in_thread() -> Endpoint:
            while True:
                made = self.endpoints_made.get(peer, 0)
                endpoint = Endpoint(self.adapter.connect(address), made)
                self.endpoints_made[peer] = made + 1
                self._endpoints.add(endpoint)
                if made >= number:
                    return endpoint
                self._start_closing(endpoint)

        return self.call(in_thread)

    def move(self, transfer: Transfer) -> None:
        self._submit(lambda: self._transfers.append(transfer))
        if self.is_stopping:
            transfer.end(causes.LANE_CLOSED)

    def close(self, endpoint: Endpoint) -> None:
        self._submit(lambda: self._start_closing(endpoint))

    def stop(self) -> None:
        self.is_stopping = True
        self._submit(lambda: None)

    def _run(self, start: Callable[[], Adapter]) -> None:
        try:
            self.adapter = start()
        except Exception as error:
            self._tell_loop(_settle, self.started, None, error)
        else:
            self._tell_loop(_settle, self.started, None, None)
            try:
                self._serve()
            finally:
                self._clear_up()
        finally:
            self._wakeups.close()
            self._waker.close()
            _running.discard(self)

    def _serve(self) -> None:
        poller, spins = select.poll(), 0
        idle = UNPIN_SECONDS if self._pinning.outlasts_transfers else None
        for descriptor in (self._wakeups.fileno(), self.adapter.descriptor):
            poller.register(descriptor, select.POLLIN)
        while not self.is_stopping:
            while self._calls:
                self._calls.popleft()()
            self._post()
            self.adapter.progress()
            has_more = self._collect()
            self._close_endpoints()
            if has_more:
                continue
            if self.adapter.arm():
                spins, seconds = 0, POLL_SECONDS if self._transfers or self._closing else idle
            elif (spins := spins + 1) < MOST_SPINS:
                continue
            else:
                seconds = SECONDS_AFTER_SPINS
            if self._wakeups.fileno() in dict(poller.poll(seconds and 1000 * seconds)):
                self._wakeups.read(1 << 16)
            elif idle and not self._transfers:
                # UCX unpins memory that has been freed only when more is unmapped after it.
                mmap.mmap(-1, mmap.PAGESIZE).close()

    def _post(self) -> None:
        """Hands waiting buffers to UCX, up to the bound on the memory that they pin.

        Each transfer gets one buffer beyond that bound. Without it, the frames of a late reader
        could hold up those of every other comm.
        """
        moving = sum(buffer.nbytes for each in self._transfers for _, buffer in each.moving)
        most = self._pinning.most_bytes_moving
        for transfer in self._transfers:
            post = self.adapter.send if transfer.is_send else self.adapter.receive
            while transfer.waiting and (not transfer.moving or moving < most):
                if transfer.endpoint.handle is None:
                    self._fail(transfer, causes.LANE_CLOSED)
                    break
                tag, buffer = transfer.waiting.popleft()
                try:
                    transfer.moving.append((post(transfer.endpoint.handle, buffer, tag), buffer))
                    moving += buffer.nbytes
                except Exception as error:
                    self._note_error(transfer, str(error) or repr(error))

    def _collect(self) -> bool:
        """Ends the transfers that UCX is done with. It returns whether one can post more."""
        has_more = False
        for transfer in list(self._transfers):
            unfinished = []
            for request, buffer in transfer.moving:
                if not request.has_ended():
                    unfinished.append((request, buffer))
                elif error := request.error():
                    self._note_error(transfer, error)
            has_more |= bool(transfer.waiting) and len(unfinished) < len(transfer.moving)
            transfer.moving = unfinished
            if not (transfer.moving or transfer.waiting):
                self._transfers.remove(transfer)
                if not transfer.has_failed:
                    self._tell_loop(transfer.end, None)
        return has_more

    def _note_error(self, transfer: Transfer, error: str) -> None:
        if not transfer.ignores_errors:
            self._fail(transfer, limits.explain(causes.broken(f"a transfer failed: {error}")))

    def _fail(self, transfer: Transfer, cause: Cause) -> None:
        transfer.waiting.clear()
        if not transfer.has_failed:
            transfer.has_failed = True
            self._tell_loop(transfer.end, cause)

    def _start_closing(self, endpoint: Endpoint) -> None:
        if endpoint in self._endpoints - self._closing:
            endpoint.close_by = time.monotonic() + CLOSING_SECONDS
            self._closing.add(endpoint)

    def _close_endpoints(self) -> None:
        for endpoint in list(self._closing):
            own = [transfer for transfer in self._transfers if transfer.endpoint is endpoint]
            is_receiving = not all(transfer.is_send for transfer in own)
            if is_receiving and time.monotonic() < endpoint.close_by and not self.is_stopping:
                continue
            for transfer in own:
                self._fail(transfer, causes.LANE_CLOSED)
            if self.adapter.close(endpoint.handle, [r for each in own for r, _ in each.moving]):
                endpoint.handle = None
                self._closing.remove(endpoint)
                self._endpoints.remove(endpoint)

    def _clear_up(self) -> None:
        self.is_stopping = True
        while self._calls:
            self._calls.popleft()()
        for transfer in self._transfers:
            self._fail(transfer, causes.LANE_CLOSED)
        self._closing |= self._endpoints
        self._close_endpoints()
        self.adapter.progress()
        self._collect()
        if self._transfers or self._endpoints:
            _left_to_ucx.append(self)
        else:
            # UCX's worker and context are destroyed here, and not in the event loop.
            del self.adapter


@atexit.register
def _stop_all() -> None:
    """Stops every driver at the exit, when UCX's libraries unload and must not be in use.

    Dask closes its client after this, and TLS then carries what that has yet to send.
    """
    _exiting.set()
    for driver in list(_running):
        driver.stop()
        driver._thread.join(CLOSING_SECONDS)
