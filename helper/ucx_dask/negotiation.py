"""Lets two ends agree on a lane, inside TLS, and prove it before they use it.

Both run the same steps, and decide from what both have said. So they always decide alike.
"""

import asyncio
import os
import secrets
from typing import Any, Awaitable, Callable, Dict, List, Optional, Tuple

from . import causes, cuda, limits, settings
from .causes import RUN_THE_CHECK, Cause, Kind, NoLane
from .driver import Driver
from .lane import Control, Lane
from .node import End

PROBE_BYTES = 256 << 10
# Of a second each. One counts only when both ends have run, so a busy worker fails no probe.
PROBE_ROUNDS = 10
SILENCE = Cause(Kind.SILENT, "a test message did not arrive", RUN_THE_CHECK)
CHECK_THE_GPUS = "Run `ucx-py-check --require-gpu` on the nodes. The workers' logs name them."


async def _exchange(control: Control, content: Any, cause: Optional[Cause] = None) -> Any:
    """Returns the other end's content. If either end has a cause, both raise the same one."""
    control.put((content, cause and cause.encode()))
    theirs, their_cause = await control.read()
    if found := [each for each in (cause, their_cause and Cause.decode(their_cause)) if each]:
        raise NoLane(min(found))
    return theirs


def _pattern(tag: int) -> bytes:
    return tag.to_bytes(8, "little") * (PROBE_BYTES // 8)


async def _probe(
    lane: Lane, control: Control, number: int, buffers: Tuple[Any, Any], verify: Any
) -> bool:
    """Sends the first buffer and fills the second. It returns whether both ends verify theirs."""
    transfers = [lane.receive(number, [buffers[1]]), lane.send([buffers[0]])[1]]
    outcomes = [transfer.outcome for transfer in transfers if transfer]
    for _ in range(PROBE_ROUNDS):
        done, waiting = await asyncio.wait(outcomes, timeout=1)
        cause = next(filter(None, (each.result() for each in done)), None)
        ours = None if waiting or cause else await verify()
        theirs = await _exchange(control, ours, cause)
        if ours is not None and theirs is not None:
            return bool(ours and theirs)
    raise NoLane(SILENCE)


async def _prove_host_memory(lane: Lane, control: Control, tags: Tuple[int, int]) -> None:
    arrived = bytearray(PROBE_BYTES)

    async def verify() -> bool:
        return arrived == _pattern(tags[1])

    buffers = memoryview(_pattern(tags[0])), memoryview(arrived)
    if not await _probe(lane, control, 0, buffers, verify):
        raise NoLane(causes.broken("a test message arrived changed"))


def _gpu_route(text: str) -> Cause:
    return Cause(Kind.GPU_ROUTE, text, CHECK_THE_GPUS)


async def _gpu_obstacle(
    lane: Lane, control: Control, hellos: List[Dict[str, Any]], same_node: bool
) -> Optional[Cause]:
    """Finds why UCX must not get GPU memory. Short of a direct route, it would crawl."""
    # Without cuda_copy, UCX takes GPU memory for the host's, and crashes.
    for needed in ["cuda_copy", *(["cuda_ipc"] if same_node else [])]:
        if not all(needed in hello["gpu transports"] for hello in hellos):
            return _gpu_route(f"one of the workers has no GPU, or a UCX without {needed}")
    if not same_node and not all(hello["gpudirect"] for hello in hellos):
        return _gpu_route("the nodes have no GPUDirect RDMA, which needs nvidia_peermem or dmabuf")
    probe, cause = None, None
    try:
        probe = await asyncio.to_thread(cuda.ProbeBuffers, PROBE_BYTES)
    except cuda.CudaError as error:
        cause = _gpu_route(f"a worker cannot use its GPU: {error}")
    try:
        their_handle = await _exchange(control, probe and probe.ipc_handle, cause)
        assert probe
        if same_node and hellos[0]["process"] != hellos[1]["process"]:
            is_open = await asyncio.to_thread(cuda.can_open, their_handle)
            cause = None if is_open else _gpu_route("CUDA IPC does not work between their GPUs")
            await _exchange(control, None, cause)
    except NoLane as error:
        cause = error.cause
    else:
        buffers, verify = (probe.source, probe.target), probe.has_arrived
        if not await _probe(lane, control, 1, buffers, lambda: asyncio.to_thread(verify)):
            cause = _gpu_route("a test message in GPU memory arrived changed")
    if probe:
        probe.release()
    return cause


def _explained(cause: Cause) -> Cause:
    """Adds a low `ulimit -l` to a failure of UCX's, whose own words seldom say what to do."""
    if cause.kind in (Kind.UNREACHABLE, Kind.BROKEN, Kind.SILENT):
        return limits.explain(cause)
    return cause


async def open_lane(
    control: Control,
    driver: Awaitable[Driver],
    key: str,
    ends: Tuple[End, End],
    publish: Callable[[Lane], None],
) -> Lane:
    """Returns a proven lane, or raises NoLane. `key` names the peer to the driver.

    `publish` gets the lane before that, because the other end may finish first and use it.
    """
    try:
        return await _open_lane(control, driver, key, ends[0].node == ends[1].node, publish)
    except NoLane as error:
        raise NoLane(_explained(error.cause)) from None


async def _open_lane(
    control: Control,
    starting: Awaitable[Driver],
    key: str,
    same_node: bool,
    publish: Callable[[Lane], None],
) -> Lane:
    try:
        driver = await starting
    except NoLane as error:
        await _exchange(control, None, error.cause)
        raise
    adapter = driver.adapter
    ours: Dict[str, Any] = {
        "address": adapter.address,
        "endpoints": driver.endpoints_made.get(key, 0),
        "tag": secrets.randbits(62),
        "piece bytes": adapter.piece_bytes,
        "gpu transports": adapter.gpu_transports,
        "gpudirect": adapter.has_gpudirect,
        "process": os.getpid(),
    }
    theirs = await _exchange(control, ours)
    hellos, tags = [ours, theirs], (ours["tag"], theirs["tag"])
    try:
        limits.ensure_descriptors(limits.DESCRIPTORS_FOR_A_LANE)
        number = max(hello["endpoints"] for hello in hellos)
        endpoint = await driver.connect(key, theirs["address"], number)
    except NoLane as error:
        await _exchange(control, None, error.cause)
        raise
    except Exception as error:
        text = f"no endpoint can be made: {error}"
        await _exchange(control, None, Cause(Kind.UNREACHABLE, text, settings.remedy(same_node)))
        raise
    piece_bytes = min(filter(None, (hello["piece bytes"] for hello in hellos)), default=None)
    lane = Lane(driver, endpoint, control, tags, piece_bytes)
    publish(lane)
    await _prove_host_memory(lane, control, tags)
    lane.gpu_obstacle = await _gpu_obstacle(lane, control, hellos, same_node)
    lane.transports = await driver.call(lambda: adapter.transports_of(endpoint.handle))
    lane.is_proven = True
    return lane
