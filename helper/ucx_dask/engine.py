"""Keeps all that one event loop has of this protocol: its peers, its UCX and its warnings.

An engine closes with the last of its listeners and comms, and so with its server or client.
"""

import asyncio
import contextlib
import functools
import logging
import os
import pickle
import secrets
import threading
from typing import Any, Dict, List, Optional, Set, Tuple

from distributed import Scheduler, Worker
from distributed.comm.addressing import get_address_host
from distributed.system import MEMORY_LIMIT

from . import adapters, limits, node
from .causes import Cause, Kind, NoLane
from .driver import Driver
from .meter import Meter
from .node import End
from .peer import Peer

logger = logging.getLogger("distributed.comm.ucx_dask")

# Beyond these, the peers that have gone count only in the totals.
MOST_IDLE_PEERS = 128
NO_UCX = (
    "tls+ucx: UCX does not work between some processes, so TLS carries their data, more slowly"
)
NO_GPU_ROUTE = "tls+ucx: GPU arrays go through the host, more slowly"

_engines: Dict[asyncio.AbstractEventLoop, "Engine"] = {}
_of_closed_engines = Meter()
_lock = threading.RLock()


class Hold:
    """A comm keeps its engine open through this, and after its handshake its peer too."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._peer: Optional[Peer] = None

    def extend_to(self, peer: Peer) -> None:
        self._peer = peer
        peer.add_comm()

    def release(self) -> None:
        """Gives up the hold. Any thread may call it, as the garbage collector ends comms too."""
        engine = self._engine
        if threading.get_ident() != engine.thread:
            with contextlib.suppress(RuntimeError):
                engine.loop.call_soon_threadsafe(self.release)
        elif self in engine.holds and not engine.loop.is_closed():
            engine.holds.remove(self)
            if self._peer:
                self._peer.remove_comm()
            engine.close_if_unused()


class Engine:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self.thread, self._id = loop, threading.get_ident(), secrets.token_hex(8)
        self.holds: Set[Hold] = set()
        # Each listener's address, and its scheduler, worker or nanny.
        self.listeners: Dict[object, Tuple[str, Any]] = {}
        self.peers: Dict[str, Peer] = {}
        # It counts Dask's handshakes, and the peers that have been forgotten.
        self.meter = Meter()
        self.doubts_fabric = False
        # The second kind is for comms that require encryption, and has no network device.
        self.drivers: Dict[bool, Driver] = {}
        self._warned_of: Set[object] = set()

    def hold(self) -> Hold:
        hold = Hold(self)
        self.holds.add(hold)
        return hold

    def add_listener(self, listener: object, address: str, server: Any) -> None:
        self.listeners[listener] = address, server

    def remove_listener(self, listener: object) -> None:
        del self.listeners[listener]
        self.close_if_unused()

    def _servers(self, *kinds: type) -> List[Any]:
        return [server for _, server in self.listeners.values() if isinstance(server, kinds)]

    def describe(self, requires_encryption: bool, deserializes: bool) -> End:
        surroundings, workers = node.surroundings(), self._servers(Worker)
        addresses = (address for address, _ in self.listeners.values())
        return End(
            engine=self._id,
            name=next(addresses, f"{surroundings['host']}, process {os.getpid()}"),
            workers=[each.contact_address or each.address for each in workers if each.listeners],
            requires_encryption=requires_encryption,
            is_worker=deserializes and bool(workers),
            doubts_fabric=self.doubts_fabric,
            **surroundings,
        )

    def peer(self, ours: End, theirs: End, is_dialer: bool) -> Peer:
        # A scheduler and a client in one loop are two peers of each other.
        leads = is_dialer if ours.engine == theirs.engine else ours.engine < theirs.engine
        encrypts = ours.requires_encryption or theirs.requires_encryption
        peer = self._peer(
            f"{theirs.engine} {leads} {encrypts}", theirs.name, (ours, theirs), leads
        )
        peer.name, peer.ends, peer.obstacle = (
            theirs.name,
            (ours, theirs),
            node.obstacle(ours, theirs),
        )
        return peer

    def plain_peer(self, address: str) -> Peer:
        name = f"tls://{get_address_host(address)}"
        return self._peer(name, name, None, False)

    def _peer(self, key: str, name: str, ends: Optional[Tuple[End, End]], leads: bool) -> Peer:
        if key not in self.peers:
            idle = [peer for peer in self.peers.values() if peer.is_idle]
            with _lock:
                for peer in idle[:-MOST_IDLE_PEERS]:
                    self.meter.add(self.peers.pop(peer.key).meter)
                self.peers[key] = Peer(self, key, name, ends, leads)
        return self.peers[key]

    def has_driver(self, within_node: bool) -> bool:
        return within_node in self.drivers

    def start_driver(self, within_node: bool) -> Driver:
        """Returns the driver. It starts UCX only now, after dask-cuda has chosen a GPU."""
        if within_node not in self.drivers or self.drivers[within_node].is_stopping:
            workers = self._servers(Worker)
            memory = sum(w.memory_manager.memory_limit or 0 for w in workers) or MEMORY_LIMIT
            pinning = limits.Pinning.of(memory)
            start = functools.partial(adapters.start, within_node, bool(workers), pinning)
            try:
                self.drivers[within_node] = Driver(start, pinning)
            except (OSError, RuntimeError) as error:
                text = f"UCX's thread does not start: {error}"
                raise NoLane(Cause(Kind.SHORTAGE, text, "Raise `ulimit -u`.")) from None
        return self.drivers[within_node]

    async def driver(self, within_node: bool) -> Driver:
        driver = self.start_driver(within_node)
        try:
            await asyncio.shield(driver.started)
        except NoLane:
            # The next attempt starts afresh, since a shortage may have passed by then.
            if self.drivers.get(within_node) is driver:
                del self.drivers[within_node]
            raise
        return driver

    def note_success(self, peer: Peer) -> None:
        if peer.failure:
            self._warned_of.discard(peer.failure.kind)
        self.doubts_fabric &= not peer.is_on_another_node

    def note_failure(self, peer: Peer, cause: Cause) -> None:
        self.doubts_fabric |= cause.kind is Kind.SILENT and peer.is_on_another_node
        if cause.is_fault:
            self._warn_once(cause.kind, NO_UCX, cause, peer)
        elif cause.kind is Kind.OTHER_FABRIC and cause.kind not in self._warned_of:
            self._warned_of.add(cause.kind)
            logger.info("tls+ucx: TLS carries the data between nodes, because %s.", cause.text)

    def note_gpu_fallback(self, peer: Peer, cause: Cause) -> None:
        # A fault has its own warning.
        if not cause.is_fault and cause.kind not in (Kind.PEER_IS_LATE, Kind.LANE_CLOSED):
            self._warn_once(cause, NO_GPU_ROUTE, cause, peer)

    def _warn_once(self, subject: object, title: str, cause: Cause, peer: Peer) -> None:
        if subject in self._warned_of:
            return
        self._warned_of.add(subject)
        text = f"{title}.\nThe cause: {cause.text}\n{cause.remedy}".strip()
        logger.warning("%s\nThe other end is %s.", text, peer.name)
        # This is what `distributed.warn` sends, which works only within a task.
        event = {"message": pickle.dumps(text), "category": pickle.dumps(RuntimeWarning)}
        for server in self._servers(Worker, Scheduler)[:1]:
            server.log_event("warn", event)

    def total_traffic(self) -> Meter:
        total = Meter()
        for meter in [self.meter, *(peer.meter for peer in list(self.peers.values()))]:
            total.add(meter)
        return total

    def close_if_unused(self) -> None:
        if not (self.holds or self.listeners):
            for peer in self.peers.values():
                peer.close()
            self.retire()

    def retire(self) -> None:
        with _lock:
            if _engines.get(self.loop) is self:
                del _engines[self.loop]
                _of_closed_engines.add(self.total_traffic())
        for driver in self.drivers.values():
            driver.stop()


def current() -> Engine:
    """Returns the engine of the running event loop."""
    loop = asyncio.get_running_loop()
    if loop not in _engines:
        for abandoned in [each for each in all_engines() if each.loop.is_closed()]:
            abandoned.retire()
        _engines[loop] = Engine(loop)
    return _engines[loop]


def all_engines() -> List[Engine]:
    return list(_engines.values())


def total_traffic() -> Meter:
    """Returns the counts of the whole process, since its start."""
    total = Meter()
    with _lock:
        for meter in [_of_closed_engines, *(each.total_traffic() for each in all_engines())]:
            total.add(meter)
    return total
