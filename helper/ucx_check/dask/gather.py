"""Gathers the facts of `ucx-py-check dask`, after a check that passed."""

import contextlib
import json
import socket
import time
import urllib.parse
from pathlib import Path
from typing import Iterator, Union

from .. import checks
from ..bindings import BINDINGS
from ..cluster import launchers
from ..cluster.coordinator import Coordinator
from ..cluster.orders import Order
from ..facts import dask as steps
from ..facts.dask import TLS_UCX, Dask, Failure, Framing, Job, Stack
from ..facts.node import FOR_DASK_UCX, NodeFacts
from ..link import gpu_echo, transfer
from ..link.transfer import LinkConfig
from ..node.gather import Request
from ..worker import protocol
from ..worker.process import Worker, WorkerFailure, dask_task
from ..worker.protocol import RunJob, Scheduler, UseBinding, Workers

# Dask's own limit is longer than most people would wait.
LONGEST_CONNECT = 15.0
LONGEST_COMPARISON, SECONDS_TO_KNOCK, SECONDS_TO_END = 20.0, 1.0, 2.0
# With no launcher, the job has this many workers.
LOCAL_WORKERS = 2


class Stopped(Exception):
    """The gathering cannot go on. Its failure has been recorded in the facts."""


@contextlib.contextmanager
def _step(found: Dask, name: str) -> Iterator[None]:
    try:
        yield
    except (WorkerFailure, OSError) as error:
        timed_out = isinstance(error, WorkerFailure) and error.timed_out
        found.failure = Failure(name, getattr(error, "strerror", None) or str(error), timed_out)
        raise Stopped from None


def as_dask_is_set(request: Request, scheduler: Union[str, Path, None]) -> Request:
    """Returns the request, changed to the binding and protocol that Dask is set to use."""
    settings = protocol.DaskSettings()
    # A Dask that cannot be imported has its own finding later.
    with Worker("dask_settings", request.deadline, request.environ) as worker:
        with contextlib.suppress(WorkerFailure):
            settings = worker.answer(protocol.DaskSettings)
    if len(request.bindings) == 1:
        named = {"DASK_UCX_DASK__BINDING": request.bindings[0].module}
        request = request._replace(environ={**request.environ, **named})
    elif settings.binding in BINDINGS:
        request = request._replace(bindings=[BINDINGS[settings.binding]])
    if isinstance(scheduler, Path):
        with contextlib.suppress(OSError):
            scheduler = _address_in(scheduler)
    if settings.uses_ucx_scheme or str(scheduler).startswith(("ucx://", "ucxx://")):
        return request._replace(purpose=FOR_DASK_UCX, echoes=request.moves_data)
    return request._replace(echoes=False)


def _echo_as_dask_would(found: Dask, coordinator: Coordinator, request: Request) -> None:
    """Echoes data under the UCX settings that Dask derives for its own ucx://.

    A cluster on ucx:// does not tell which transport it takes, and hangs where this fails.
    """
    node, addresses = coordinator.facts.nodes[0], coordinator.peer_addresses(0, 0)
    if settings := found.settings_in_force(node.environment):
        config = LinkConfig.of(request, node).changed(settings)
        with _step(found, steps.ECHO), contextlib.ExitStack() as held:
            link, listener = transfer.ends(config, held)
            found.echo = link.echo(listener, addresses)
        if coordinator.facts.demands.gpu:
            found.gpu_echo = gpu_echo.within_host(node, config, found.echo.address)


def _job(found: Dask, coordinator: Coordinator, request: Request) -> None:
    """Runs the check's job, for which each task of the check starts one of `ucx-dask run`."""
    facts, dispatcher = coordinator.facts, coordinator.dispatcher
    others = list(range(1, len(facts.tasks)))
    options = [f"--shared-dir={dispatcher.directory}" if others else f"--workers={LOCAL_WORKERS}"]
    dispatcher.ask(Order("start_dask", others, words=options))
    environ = request.environ if others else launchers.without_task(request.environ)
    with dask_task(options, request.deadline, environ) as script:
        script.tell(RunJob(facts.demands.gpu, bool(facts.demands.bandwidth)))
        try:
            with _step(found, steps.JOB):
                job, workers = script.answer(Job), script.answer(Workers)
        except Stopped:
            assert found.failure
            # A task that could not even meet the others knows the cause alone.
            for rank, reply in zip(others, dispatcher.ask(Order("end_dask", others))):
                if reply.error:
                    found.failure.cause += f"\nOn {facts.tasks[rank].host}: {reply.error}"
                    break
            raise
        found.job, found.workers, found.ports = job, workers.workers, workers.ports
        # This run is only a comparison, so its failure does not fail the check.
        with contextlib.suppress(WorkerFailure):
            timeout = min(LONGEST_COMPARISON, (request.deadline - time.monotonic()) / 2)
            found.tcp_job = script.answer(Job, timeout)
            script.has_answer(SECONDS_TO_END)


def _own_cluster(found: Dask, coordinator: Coordinator, request: Request) -> None:
    facts = coordinator.facts
    if request.echoes and checks.judge(facts).passed:
        _echo_as_dask_would(found, coordinator, request)
    can_run = found.stack and found.stack.protocol == TLS_UCX
    if request.moves_data and can_run and checks.judge(facts).passed:
        _job(found, coordinator, request)


def _address_in(file: Path) -> str:
    """Reads a scheduler file. Dask itself would wait for ever for one that is not there."""
    try:
        return str(json.loads(file.read_bytes())["address"].strip())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise OSError("It holds no scheduler's address") from None


def _is_open(address: str) -> bool:
    place = urllib.parse.urlsplit(address)
    with contextlib.suppress(OSError, ValueError):
        with socket.create_connection((place.hostname, place.port or 0), SECONDS_TO_KNOCK):
            return True
    return False


def _running_cluster(found: Dask, address: str, request: Request, times_links: bool) -> None:
    with Worker("dask_client", request.deadline, request.environ) as client:
        timeout = min(LONGEST_CONNECT, (request.deadline - time.monotonic()) / 3)
        client.tell(Scheduler(address, timeout, times_links))
        with _step(found, steps.CONNECT):
            try:
                found.framing = client.answer(Framing)
                if found.framing.here != found.framing.there:
                    return
                client.answer(protocol.Started)
            except WorkerFailure:
                found.port_is_open = _is_open(address)
                raise
        with _step(found, steps.DESCRIBE):
            workers = client.answer(Workers)
            found.workers, found.ports = workers.workers, workers.ports


def _stack(node: NodeFacts, request: Request) -> Stack:
    with Worker("dask_stack", request.deadline, request.environ) as worker:
        worker.tell(UseBinding(node.module))
        return worker.answer(Stack)


def gather(scheduler: Union[str, Path, None], coordinator: Coordinator, request: Request) -> None:
    found = coordinator.survey.dask = Dask(scheduler=str(scheduler) if scheduler else None)
    with contextlib.suppress(Stopped):
        if isinstance(scheduler, Path):
            with _step(found, steps.FILE):
                found.scheduler = _address_in(scheduler)
        with _step(found, steps.IMPORT):
            found.stack = _stack(coordinator.facts.nodes[0], request)
        if found.scheduler:
            _running_cluster(
                found, found.scheduler, request, bool(coordinator.facts.demands.bandwidth)
            )
        else:
            _own_cluster(found, coordinator, request)
