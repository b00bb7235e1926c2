"""How the two ends of a new comm agree on a lane, inside TLS, and prove it before they use it.

Both run the same steps, and decide from what both have said. So they always decide alike.
"""

import asyncio
import contextlib
import functools
import random
import socket
from pathlib import Path
from typing import Any, Awaitable, Callable, Dict, NamedTuple, Optional, Sequence

from . import gpu, settings
from . import lane as lanes
from .lane import Lane

# Sends a message to the other end, and returns the one that it sent.
Exchange = Callable[[Any], Awaitable[Any]]
Offer = Dict[str, Any]

NO_PORT, PORT_DOWN, PORT_ACTIVE = range(3)
PROBE_BYTES = 256 << 10
# Of a second each. One counts only when both ends have run, so a busy worker fails no probe.
PROBE_ROUNDS = 10
WAITING = "waiting"


class Route(NamedTuple):
    lane: Lane
    # A comm numbers its frames from these.
    send_tag: int
    receive_tag: int
    # Why GPU memory must go through the host, if it must.
    gpu_obstacle: Optional[gpu.Detour] = None


@functools.lru_cache(maxsize=None)
def _node() -> str:
    """Containers share the first, and may not share memory."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + socket.gethostname()


def _best_rdma_port() -> int:
    best = NO_PORT
    for state in Path("/sys/class/infiniband").glob("*/ports/*/state"):
        # A faulty adapter's cannot be read.
        with contextlib.suppress(OSError):
            best = max(best, PORT_ACTIVE if "ACTIVE" in state.read_text() else PORT_DOWN)
    return best


def offer(requires_encryption: bool) -> Offer:
    """What a worker says of itself in Dask's handshake."""
    return {
        "node": _node(),
        "rdma": _best_rdma_port(),
        "tcp": settings.asks_for_tcp(),
        "encrypt": requires_encryption,
    }


def should_work(ours: Offer, theirs: Offer) -> bool:
    """If not, TLS is the best that these two have, and nobody is warned."""
    if ours["node"] == theirs["node"]:
        return True
    if ours["encrypt"] or theirs["encrypt"]:
        return False
    worse, better = sorted([ours["rdma"], theirs["rdma"]])
    return bool(ours["tcp"] and theirs["tcp"]) or (worse != NO_PORT and better == PORT_ACTIVE)


def _pattern(tag: int) -> bytes:
    return tag.to_bytes(8, "little") * (PROBE_BYTES // 8)


async def _probe(exchange: Exchange, route: Route) -> Optional[str]:
    """Why the lane does not work, if it does not."""
    lane, arrived = route.lane, bytearray(PROBE_BYTES)
    outcomes = [
        lane.receive([memoryview(arrived)], route.receive_tag).outcome,
        lane.send([memoryview(_pattern(route.send_tag))], route.send_tag).outcome,
    ]
    for _ in range(PROBE_ROUNDS):
        done, waiting = await asyncio.wait(outcomes, timeout=1)
        state = next(filter(None, (each.result() for each in done)), WAITING if waiting else None)
        if state is None and arrived != _pattern(route.receive_tag):
            state = "a test message arrived changed"
        states = {state, await exchange(state)} - {None}
        if states != {WAITING}:
            return min(states - {WAITING}, default=None)
    return f"a test message did not arrive in {PROBE_ROUNDS} s"


async def route(
    exchange: Exchange, offers: Sequence[Offer], peer_address: str, held: contextlib.ExitStack
) -> Optional[Route]:
    """None if TLS must carry everything. The lane stays open as long as `held`."""
    tag = random.SystemRandom().getrandbits(62)
    try:
        engine = await lanes.engine(any(each["encrypt"] for each in offers))
        ours: Dict[str, Any] = {"name": engine.name, "address": engine.adapter.address, "tag": tag}
        ours["gpu"] = engine.adapter.gpu_transports if gpu.has_cupy() else []
    except Exception as error:
        ours = {"error": f"UCX does not start: {error}"}
    theirs = await exchange(ours)
    if cause := ours.get("error") or theirs.get("error"):
        lanes.warn_once(peer_address, str(cause))
        return None
    peer, loop = theirs["name"], asyncio.get_running_loop()

    def hold(lane: Lane) -> Lane:
        lane.acquire()
        held.callback(lane.release, loop)
        return lane

    if peer in engine.lanes:
        hold(engine.lanes[peer])
    failed, number = engine.has_failed(peer), engine.lane_number(peer)
    they_failed, their_number = await exchange([failed, number])
    if failed or they_failed:
        return None
    try:
        lane = hold(engine.lane_to(peer, theirs["address"], max(number, their_number)))
    except Exception as error:
        cause = f"no endpoint can be made: {error}"
        await exchange(cause)
        engine.note_failure(peer, peer_address, cause)
        return None
    if cause := await _probe(exchange, Route(lane, tag, theirs["tag"])):
        lane.fail(peer_address, cause)
        return None
    obstacle = gpu.obstacle(ours["gpu"], theirs["gpu"], offers[0]["node"] == offers[1]["node"])
    return Route(lane, tag + 1, theirs["tag"] + 1, obstacle)
