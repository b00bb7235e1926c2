"""A worker's roles in a Dask cluster. They run under the user's own Dask configuration."""

import asyncio
import contextlib
import inspect
import logging
import sys
import time
from typing import Any, Awaitable, Dict, List

import dask
import distributed
from distributed.comm.addressing import parse_address
from distributed.comm.registry import get_backend

from ..bindings import BINDINGS
from ..facts.codec import decode
from ..facts.dask import DaskWorker, Framing, Job
from ..facts.node import LOOPBACK
from . import dask_job, dask_probe, dask_stack, protocol
from .channel import Channel
from .protocol import Scheduler, StartCluster, UseBinding, Workers

# Dask always opens an HTTP port, which has no authentication.
NO_PAGES = {f"distributed.{role}.http.routes": () for role in ("scheduler", "worker")}
SECONDS_TO_CLOSE = 2.0
PLAIN_GREETING_BYTES = 16
# Text, since a function's bytecode would not run on a worker with another Python.
PROBE_CALL = "exec(source, names) or names[function](*arguments)"
# With more workers, each exchanges data with the next only.
MOST_FOR_EVERY_PAIR = 16


def _run(channel: Channel, steps: Awaitable[None]) -> None:
    async def reported() -> None:
        # At once, since clearing up after a broken cluster can take half a minute.
        with channel:
            try:
                await steps
            except RuntimeError as error:
                # Dask wraps each cause in "failed to start".
                raise error.__cause__ or error from None

    # Its tracebacks would crowd out UCX's words, which the check quotes.
    logging.disable()
    dask.config.set(NO_PAGES)
    asyncio.run(reported())


async def _probe(client: Any, function: str, *arguments: object, **options: object) -> Any:
    call = {"function": function, "arguments": arguments}
    scope = {"source": inspect.getsource(dask_probe), "names": {}, **call}
    return await client.run(eval, PROBE_CALL, scope, **options)


async def _unreachable(client: Any, sender: str, peers: List[str], patience: float) -> Any:
    try:
        await _probe(client, "start_echoes", sender, peers, patience, workers=[sender])
        while (found := await _probe(client, "echoes", sender, workers=[sender]))[sender] is None:
            await asyncio.sleep(0.1)
    except Exception as error:
        return {"any other": f"it failed or left: {error!r}"}
    return found[sender]


async def _pairs(client: Any, patience: float) -> Dict[str, Any]:
    ring = sorted(await client.nthreads())
    count = len(ring) - 1 if len(ring) <= MOST_FOR_EVERY_PAIR else 1
    peers = [(ring * 2)[place + 1 : place + 1 + count] for place in range(len(ring))]
    tries = (_unreachable(client, *pair, patience) for pair in zip(ring, peers))
    return dict(zip(ring, await asyncio.gather(*tries)))


async def _workers(client: Any) -> Workers:
    backends = {binding.module: binding.dask_backend for binding in BINDINGS.values()}
    answers = await _probe(client, "describe", backends, on_error="return")
    workers = []
    for address, answer in sorted(answers.items()):
        fields = {"error": repr(answer)} if isinstance(answer, BaseException) else answer
        workers.append(decode(DaskWorker, {**fields, "address": address}))
    return Workers(workers)


async def _unless_a_worker_leaves(scheduler: Any, job: Awaitable[Job]) -> Job:
    """Dask would wait for ever for the worker that a task is tied to."""
    task = asyncio.ensure_future(job)
    while not task.done():
        await asyncio.wait([task], timeout=0.1)
        if len(scheduler.workers) < 2:
            raise ConnectionError("a worker left the cluster")
    return task.result()


def _private(start: StartCluster) -> Dict[str, Any]:
    """The arguments of a server that lets no one in without the key."""
    files = ["tls_ca_file"]
    files += [f"tls_{r}_{f}" for r in ("client", "scheduler", "worker") for f in ("cert", "key")]
    encrypt = bool(dask.config.get("distributed.comm.require-encryption"))
    return {
        "protocol": start.protocol,
        "host": LOOPBACK,
        "security": distributed.Security(encrypt, **dict.fromkeys(files, start.key)),
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
    }


async def _schedule(channel: Channel, start: StartCluster) -> None:
    scheduler = distributed.Scheduler(port=0, **_private(start))
    scheduler.http_server.stop()
    await scheduler
    channel.answer(Scheduler(scheduler.address))
    client = await distributed.Client(
        scheduler.address, security=scheduler.security, asynchronous=True
    )
    await client.wait_for_workers(2)
    job = dask_job.exchanges(client, list(scheduler.workers), start.on_gpu_too)
    channel.answer(await _unless_a_worker_leaves(scheduler, job))
    channel.answer(await _workers(client))
    await client.close()
    await scheduler.close()


async def _work(channel: Channel, start: StartCluster, scheduler: Scheduler) -> None:
    worker = await distributed.Worker(scheduler.address, nthreads=1, **_private(start))
    worker.http_server.stop()
    channel.answer(protocol.Started())
    await worker.finished()


async def _connected(connector: Any, place: str, patience: float) -> Any:
    """As Dask's client does, it waits for a scheduler that is starting."""
    give_up = time.monotonic() + patience
    while True:
        try:
            return await connector.connect(place)
        except OSError:
            if time.monotonic() >= give_up:
                raise
            await asyncio.sleep(0.5)


async def _framing(scheduler: Scheduler) -> Framing:
    """By the size of its greeting, since a word in the wrong framing would crash it."""
    scheme, place = parse_address(scheduler.address)
    backend = get_backend(scheme)
    module = sys.modules[type(backend).__module__]
    if not hasattr(module, "multi_buffer"):
        return Framing()
    comm = await _connected(backend.get_connector(), place, scheduler.patience)
    try:
        await comm.ep.recv(bytearray(PLAIN_GREETING_BYTES))
    except module.ucxx.exceptions.UCXMessageTruncatedError:
        return Framing(module.multi_buffer is True, True)
    finally:
        comm.abort()
    return Framing(module.multi_buffer is True, False)


async def _examine(channel: Channel, scheduler: Scheduler) -> None:
    framing = await _framing(scheduler)
    channel.answer(framing)
    if framing.here != framing.there:
        return
    connect = distributed.Client(scheduler.address, asynchronous=True, timeout=scheduler.patience)
    client = await connect
    channel.answer(protocol.Started())
    unreachable = await _pairs(client, scheduler.patience)
    workers = await _workers(client)
    for worker in workers.workers:
        worker.unreachable = unreachable.pop(worker.address, {})
    workers.workers += [DaskWorker(each, error="it left during the check") for each in unreachable]
    # Ahead of the answer, on which the check ends this process.
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(client.close(), SECONDS_TO_CLOSE)
    channel.answer(workers)


def dask_scheduler(channel: Channel) -> None:
    """For each cluster that is asked for: its scheduler, and the client that runs the job."""
    channel.answer(dask_stack.describe(BINDINGS[channel.request(UseBinding).module]))
    for start in channel.requests(StartCluster):
        _run(channel, _schedule(channel, start))


def dask_worker(channel: Channel) -> None:
    channel.request(UseBinding)
    for start in channel.requests(StartCluster):
        _run(channel, _work(channel, start, channel.request(Scheduler)))


def dask_client(channel: Channel) -> None:
    """Looks at a running cluster, and submits nothing."""
    channel.answer(dask_stack.describe(BINDINGS[channel.request(UseBinding).module]))
    _run(channel, _examine(channel, channel.request(Scheduler)))
