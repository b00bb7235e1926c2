"""Acts as a client of a Dask cluster: that of `ucx-dask run`, or one that was running.

All that it learns of the cluster's processes comes from `ucx_dask.status`.
"""

import asyncio
import contextlib
import importlib
import logging
import sys
import time
from typing import Any, Awaitable, Dict, List

import distributed
from distributed.comm.addressing import parse_address
from distributed.comm.registry import get_backend

from ..facts.codec import decode
from ..facts.dask import TLS_UCX, DaskWorker, Framing, Port, Route
from . import dask_job, protocol
from .channel import Channel
from .protocol import RunJob, Scheduler, Workers

NO_ROUTE = "the peer is on plain tls://, or on another release of ours"
SECONDS_TO_CLOSE = 2.0
PLAIN_GREETING_BYTES = 16
# With more workers, each exchanges data with the next only.
MOST_FOR_EVERY_PAIR = 16


def _run(channel: Channel, steps: Awaitable[None]) -> None:
    async def reported() -> None:
        # At once, since clearing up after a broken cluster can take half a minute.
        with channel:
            await steps

    # Its tracebacks would crowd out UCX's words, which the check quotes.
    logging.disable()
    asyncio.run(reported())


def _route(peer: Dict[str, Any]) -> Route:
    cause, gpu_cause = peer["cause"] or {}, (peer["gpu_fallbacks"] or [{}])[0]
    return Route(
        peer["route"],
        peer["transports"],
        peer["sent"]["ucx"],
        cause.get("kind"),
        cause.get("text"),
        cause.get("remedy") or None,
        bool(cause.get("is_fault")),
        peer["sent_from_gpu"],
        gpu_cause.get("text"),
        gpu_cause.get("remedy") or None,
    )


def _worker(address: str, status: Any, peers: List[str]) -> DaskWorker:
    if isinstance(status, BaseException):
        return DaskWorker(address, error=repr(status))
    ucx = status["ucx"] or {}
    known = {
        worker: _route(peer) for peer in status["peers"].values() for worker in peer["workers"]
    }
    return DaskWorker(
        address,
        status["host"],
        status["python"],
        status["distributed"],
        ucx.get("binding"),
        ucx.get("binding_version"),
        ucx.get("version"),
        ucx.get("libraries", []),
        status["environment"],
        routes={peer: known.get(peer, Route("tls", cause=NO_ROUTE)) for peer in peers},
        rdma_ports=status["rdma_ports"],
        other_fabric=status["other_fabric"],
        locked_memory=status["locked_memory"]["limit"],
        least_locked_memory=status["locked_memory"]["least"],
    )


async def _describe(client: Any, peers: Dict[str, List[str]]) -> Workers:
    """Describes the workers and the ports. `peers` lists whom each worker has sent to."""
    status = importlib.import_module("ucx_dask").status
    statuses = await client.run(status, on_error="return")
    workers = [_worker(a, statuses[a], peers.get(a, [])) for a in sorted(statuses)]
    left = sorted(peers.keys() - statuses.keys())
    workers += [DaskWorker(address, error="it left during the check") for address in left]
    if not client.scheduler.address.startswith(TLS_UCX) or any(each.error for each in workers):
        return Workers(workers, [])
    processes = [("scheduler", await client.run_on_scheduler(status))]
    processes += [("worker", each) for each in statuses.values()]
    nannies = await client.run(importlib.import_module("ucx_dask.exercise").has_nanny)
    if watched := [address for address, has_nanny in nannies.items() if has_nanny]:
        answers = await client.run(status, workers=watched, nanny=True)
        processes += [("nanny", each) for each in answers.values()]
    # One process may have several of these roles.
    ports = {
        (each["host"], port["address"]): decode(
            Port, {**port, "process": role, "host": each["host"]}
        )
        for role, each in reversed(processes)
        for port in each["ports"]
    }
    return Workers(workers, list(ports.values())[::-1])


async def _time_links(client: Any, workers: List[DaskWorker]) -> None:
    """Times each worker's link to the next, one at a time."""
    rate_to = importlib.import_module("ucx_dask.exercise").bytes_per_second
    for worker in workers:
        for peer in [peer for peer in worker.routes if peer not in worker.unreachable][:1]:
            rates = await client.run(rate_to, peer, workers=[worker.address])
            worker.routes[peer].bytes_per_second = rates[worker.address]


async def _job(channel: Channel, wanted: RunJob) -> None:
    client = await distributed.Client(asynchronous=True)
    # By their tasks' numbers, so that most neighbours share a node, and each node has a link out.
    names = await client.run(lambda dask_worker: dask_worker.name)
    ring = dask_job.Ring(client, sorted(names, key=names.get))
    job = await ring.unless_a_worker_leaves(ring.exchanges(wanted.on_gpu_too))
    workers = await _describe(client, {sender: [peer] for sender, peer in ring.links})
    job.ucx_bytes = sum(r.ucx_bytes for each in workers.workers for r in each.routes.values())
    if wanted.times_links:
        await ring.unless_a_worker_leaves(_time_links(client, workers.workers))
    channel.answer(job)
    channel.answer(workers)
    channel.answer(await ring.unless_a_worker_leaves(ring.exchanges_without_ucx()))
    await client.close()


async def _connected(connector: Any, place: str, timeout: float) -> Any:
    """Connects, and waits for a scheduler that is starting, as Dask's client does."""
    give_up = time.monotonic() + timeout
    while True:
        try:
            return await connector.connect(place)
        except OSError:
            if time.monotonic() >= give_up:
                raise
            await asyncio.sleep(0.5)


async def _framing(scheduler: Scheduler) -> Framing:
    """Tells the scheduler's framing from its greeting. A message in the other would crash it."""
    scheme, place = parse_address(scheduler.address)
    backend = get_backend(scheme)
    module = sys.modules[type(backend).__module__]
    if not hasattr(module, "multi_buffer"):
        return Framing()
    comm = await _connected(backend.get_connector(), place, scheduler.timeout)
    try:
        await comm.ep.recv(bytearray(PLAIN_GREETING_BYTES))
    except module.ucxx.exceptions.UCXMessageTruncatedError:
        return Framing(module.multi_buffer is True, True)
    finally:
        comm.abort()
    return Framing(module.multi_buffer is True, False)


async def _unreachable(client: Any, sender: str, peers: List[str], timeout: float) -> Any:
    echo = importlib.import_module("ucx_dask.exercise").unreachable
    try:
        found = await client.run(echo, peers, timeout, workers=[sender], on_error="return")
    except Exception as error:
        found = {sender: error}
    # One that lacks our package cannot describe itself either, which has its own finding.
    if isinstance(found[sender], ImportError):
        return {}
    if isinstance(found[sender], BaseException):
        return {"any other": f"it failed or left: {found[sender]!r}"}
    return found[sender]


async def _examine(channel: Channel, scheduler: Scheduler) -> None:
    framing = await _framing(scheduler)
    channel.answer(framing)
    if framing.here != framing.there:
        return
    connect = distributed.Client(scheduler.address, asynchronous=True, timeout=scheduler.timeout)
    client = await connect
    channel.answer(protocol.Started())
    ring = sorted(await client.nthreads())
    count = len(ring) - 1 if len(ring) <= MOST_FOR_EVERY_PAIR else 1
    peers = {each: (ring * 2)[place + 1 : place + 1 + count] for place, each in enumerate(ring)}
    tries = (_unreachable(client, *pair, scheduler.timeout) for pair in peers.items())
    unreachable = dict(zip(ring, await asyncio.gather(*tries)))
    workers = await _describe(client, peers)
    for worker in workers.workers:
        worker.unreachable = {} if worker.error else unreachable.get(worker.address, {})
    if scheduler.times_links:
        await _time_links(client, workers.workers)
    # It closes before it answers, since the check then ends this process.
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(client.close(), SECONDS_TO_CLOSE)
    channel.answer(workers)


def dask_script(channel: Channel) -> None:
    """Runs the check's job, as the script of `ucx-dask run`."""
    _run(channel, _job(channel, channel.request(RunJob)))


def dask_client(channel: Channel) -> None:
    """Looks at a running cluster, and submits nothing."""
    _run(channel, _examine(channel, channel.request(Scheduler)))
