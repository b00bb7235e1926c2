"""UCX in an event loop: a lane to each peer process, and the transfers on it."""

import asyncio
import logging
import os
import pickle
import time
import weakref
from typing import Any, Callable, Dict, List, Optional, Sequence, Set

from distributed import Worker

from . import adapters, settings
from .adapters import Adapter, Request
from .gpu import Detour

logger = logging.getLogger("distributed.comm.ucx_dask")

# While a request is open, in case a transport fails to wake us.
POLL_SECONDS = 0.05
# After its last comm. What UCX has taken may still be on its way.
LINGER_SECONDS = 2.0
SECONDS_BEFORE_RETRY = 600.0

# Why UCX first failed in this process, if it has.
first_failure: Optional[str] = None
# Why a large GPU array first went through the host, if one has.
first_gpu_detour: Optional[str] = None
_gpu_remedies_given: Set[str] = set()


def _tell_the_client(text: str) -> None:
    """Without the peer's name, so that the client shows the same words of many workers once."""
    event = {"message": pickle.dumps(text), "category": pickle.dumps(RuntimeWarning)}
    for worker in list(Worker._instances):
        worker.log_event("warn", event)


def warn_once(peer: str, cause: str) -> None:
    global first_failure
    if first_failure:
        return logger.debug("No UCX to %s: %s", peer, cause)
    first_failure = cause
    text = (
        f"tls+ucx: UCX does not work between some workers, so TLS carries their data, more slowly."
        f"\nThe cause: {cause}\nRun ucx-py-check on those nodes. The workers' logs name them."
    )
    logger.warning("%s This one cannot reach %s.", text, peer)
    _tell_the_client(text)


def warn_once_of_gpu(peer: str, detour: Detour) -> None:
    """Once for each remedy, so that a lesser cause does not hide a greater."""
    global first_gpu_detour
    first_gpu_detour = first_gpu_detour or detour.cause
    if detour.remedy not in _gpu_remedies_given:
        _gpu_remedies_given.add(detour.remedy)
        text = (
            "tls+ucx: GPU arrays go through the host, more slowly.\n"
            f"The cause: {detour.cause}\n{detour.remedy}"
        )
        logger.warning("%s This one sends to %s.", text, peer)
        _tell_the_client(text)


class Transfer:
    """The frames of one message. `outcome` becomes None once all have moved, or else an error."""

    def __init__(self, lane: "Lane", buffers: Sequence[memoryview]) -> None:
        self.lane, self.buffers = lane, buffers
        self.requests: List[Request] = []
        self.outcome: asyncio.Future[Optional[str]] = asyncio.get_running_loop().create_future()

    def settle(self, error: Optional[str] = None) -> bool:
        """Whether UCX is done with every buffer."""
        unfinished = []
        for request in self.requests:
            if request.has_ended():
                error = error or request.error()
            else:
                unfinished.append(request)
        self.requests = unfinished
        if (error or not unfinished) and not self.outcome.done():
            self.outcome.set_result(error)
        return not unfinished


class Lane:
    """The one endpoint to a peer, which all their comms share."""

    def __init__(self, engine: "Engine", peer: str, number: int, endpoint: Any) -> None:
        self._engine, self._peer, self._endpoint = engine, peer, endpoint
        self.number, self.is_open = number, True
        # They are aborted when it closes, and Dask connects again.
        self.comms: weakref.WeakSet[Any] = weakref.WeakSet()
        self._users = 0
        self._linger: Optional[asyncio.TimerHandle] = None

    def acquire(self) -> None:
        self._users += 1
        if self._linger:
            self._linger.cancel()

    def release(self, loop: asyncio.AbstractEventLoop) -> None:
        """From any thread, since the garbage collector may be the one to end a comm."""

        def in_loop() -> None:
            self._users -= 1
            if not self._users:
                self._linger = loop.call_later(LINGER_SECONDS, self.close)

        if not loop.is_closed():
            loop.call_soon_threadsafe(in_loop)

    def send(self, buffers: Sequence[memoryview], first_tag: int) -> Transfer:
        return self._start(self._engine.adapter.send, buffers, first_tag)

    def receive(self, buffers: Sequence[memoryview], first_tag: int) -> Transfer:
        return self._start(self._engine.adapter.receive, buffers, first_tag)

    def _start(
        self, post: Callable[..., Request], buffers: Sequence[memoryview], first_tag: int
    ) -> Transfer:
        transfer = Transfer(self, buffers)
        try:
            if not self.is_open:
                raise ConnectionError("the lane was closed")
            for tag, buffer in enumerate(buffers, first_tag):
                transfer.requests.append(post(self._endpoint, buffer, tag))
        except Exception as error:
            transfer.settle(str(error) or repr(error))
        self._engine.transfers.add(transfer)
        self._engine.progress()
        return transfer

    def fail(self, peer_address: str, cause: str) -> None:
        self._engine.note_failure(self._peer, peer_address, cause)
        self.close()

    def close(self) -> None:
        if self._engine.lanes.get(self._peer) is self:
            del self._engine.lanes[self._peer]
        self.is_open = False
        for comm in list(self.comms):
            comm.abort()
        self.comms.clear()
        own = [transfer for transfer in self._engine.transfers if transfer.lane is self]
        unfinished = [request for transfer in own for request in transfer.requests]
        for transfer in own:
            transfer.settle("the lane was closed")
        if self._endpoint is not None and self._engine.adapter.close(self._endpoint, unfinished):
            self._endpoint = None
        self._engine.progress_soon()


class Engine:
    """A UCX worker, which its event loop drives. It has no thread, and sleeps while idle."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter, self.name = adapter, os.urandom(8).hex()
        self.lanes: Dict[str, Lane] = {}
        # How many endpoints have been made to each peer.
        self._made: Dict[str, int] = {}
        # When each peer may be tried again.
        self.failures: Dict[str, float] = {}
        # They hold their buffers until UCX is done with them, whatever became of their comms.
        self.transfers: Set[Transfer] = set()
        self._next: Optional[asyncio.Handle] = None
        asyncio.get_running_loop().add_reader(adapter.descriptor, self.progress)
        self.progress()

    def has_failed(self, peer: str) -> bool:
        now = time.monotonic()
        self.failures = {name: until for name, until in self.failures.items() if until > now}
        return peer in self.failures

    def note_failure(self, peer: str, peer_address: str, cause: str) -> None:
        """For a while, this peer's new comms do not try UCX."""
        self.failures[peer] = time.monotonic() + SECONDS_BEFORE_RETRY
        warn_once(peer_address, cause)

    def lane_number(self, peer: str) -> int:
        """That of the open lane, or else of the next."""
        return self.lanes[peer].number if peer in self.lanes else self._made.get(peer, 0)

    def lane_to(self, peer: str, address: bytes, number: int) -> Lane:
        """UCX pairs endpoints by their numbers, so the end that lags behind must catch up."""
        while peer not in self.lanes or self.lanes[peer].number < number:
            if peer in self.lanes:
                self.lanes[peer].close()
            endpoint, made = self.adapter.connect(address), self._made.get(peer, 0)
            self.lanes[peer], self._made[peer] = Lane(self, peer, made, endpoint), made + 1
        return self.lanes[peer]

    def progress_soon(self, delay: float = 0.0) -> None:
        if self._next:
            self._next.cancel()
        self._next = asyncio.get_running_loop().call_later(delay, self.progress)

    def progress(self) -> None:
        if self._next:
            self._next.cancel()
        self._next = None
        self.adapter.progress()
        for transfer in [transfer for transfer in self.transfers if transfer.settle()]:
            self.transfers.remove(transfer)
            if not transfer.lane.is_open:
                transfer.lane.close()
        if not self.adapter.arm():
            self.progress_soon()
        elif self.transfers and not self._next:
            self.progress_soon(POLL_SECONDS)


_engines: Dict[asyncio.AbstractEventLoop, Dict[bool, Engine]] = {}


async def engine(within_node: bool) -> Engine:
    """Starts UCX at the first need, and so after dask-cuda has made its CUDA context."""
    loop = asyncio.get_running_loop()
    for earlier in list(_engines):
        if earlier.is_closed():
            _engines.pop(earlier, None)
    engines = _engines.setdefault(loop, {})
    if within_node not in engines:
        # On a shared file system, the import can take long enough to miss heartbeats.
        adapter = await loop.run_in_executor(None, adapters.load)
        if within_node not in engines:
            engines[within_node] = Engine(adapter(settings.of(adapter.api(), within_node)))
    return engines[within_node]
