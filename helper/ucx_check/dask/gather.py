"""Gathers the facts of `ucx-py-check dask`, after a check that passed."""

import contextlib
import json
import math
import os
import socket
import subprocess
import tempfile
import time
import urllib.parse
from pathlib import Path
from typing import Iterator, List, Tuple, Union

from .. import checks
from ..cluster.coordinator import Coordinator
from ..facts import dask as steps
from ..facts.dask import TLS_UCX, Dask, DaskWorker, Failure, Framing, Job, Stack
from ..facts.node import FOR_BUILD, NodeFacts
from ..link import gpu_echo, transfer
from ..link.transfer import Terms
from ..node.gather import Request
from ..worker import protocol
from ..worker.process import Worker, WorkerFailure
from ..worker.protocol import Scheduler, StartCluster, UseBinding, Workers

# Dask's own limit is longer than most people would wait.
LONGEST_CONNECT = 15.0
LONGEST_COMPARISON, SECONDS_TO_KNOCK = 20.0, 1.0
MAKE_KEY = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
    "-subj /CN=ucx-py-check -keyout - -out -"
).split()


class Stopped(Exception):
    """The facts say why."""


@contextlib.contextmanager
def _step(found: Dask, name: str) -> Iterator[None]:
    try:
        yield
    except (WorkerFailure, OSError) as error:
        timed_out = isinstance(error, WorkerFailure) and error.timed_out
        found.failure = Failure(name, getattr(error, "strerror", None) or str(error), timed_out)
        raise Stopped from None


def _start(role: str, node: NodeFacts, request: Request) -> Worker:
    environ = {**request.environ, "DASK_UCX_DASK__BINDING": node.module}
    worker = Worker(role, request.deadline, environ)
    worker.tell(UseBinding(node.module))
    return worker


def _run_job(
    scheduler: Worker, workers: List[Worker], start: StartCluster, patience: float
) -> Tuple[Job, List[DaskWorker]]:
    give_up = time.monotonic() + patience

    def left() -> float:
        return max(0.0, give_up - time.monotonic())

    scheduler.tell(start)
    address = scheduler.answer(Scheduler, left())
    for worker in workers:
        worker.tell(start)
        worker.tell(address)
    for worker in workers:
        worker.answer(protocol.Started, left())
    try:
        return scheduler.answer(Job, left()), scheduler.answer(Workers, left()).workers
    except WorkerFailure:
        # A worker that has died knows the cause better.
        for worker in filter(Worker.has_news, workers):
            worker.answer(protocol.Started)
        raise


def _echo_as_dask_would(found: Dask, coordinator: Coordinator, request: Request) -> None:
    """A cluster on ucx:// does not tell which transport it takes, and hangs where this fails."""
    node, ways = coordinator.facts.nodes[0], coordinator.ways(0, 0)
    if settings := found.settings_in_force(node.environment):
        terms = Terms.of(request, node).changed(settings)
        with _step(found, steps.ECHO), contextlib.ExitStack() as held:
            link, listener = transfer.ends(terms, held)
            found.echo = link.echo(listener, ways)
        if coordinator.facts.demands.gpu:
            found.gpu_echo = gpu_echo.within_host(node, terms, found.echo.address)


def _new_key(directory: str) -> str:
    """Not the backend's work, since without the backend the cluster must still be closed."""
    try:
        made = subprocess.run(MAKE_KEY, capture_output=True, check=True)
    except subprocess.CalledProcessError as error:
        raise OSError(os.fsdecode(error.stderr).strip()) from None
    Path(directory, "key.pem").write_bytes(made.stdout)
    return os.path.join(directory, "key.pem")


def _own_cluster(found: Dask, coordinator: Coordinator, request: Request) -> None:
    """The same three processes serve tls+ucx:// and then tls://, so Dask is imported once."""
    facts, count = coordinator.facts, 0 if request.purpose == FOR_BUILD else 2
    node = facts.nodes[0]
    with contextlib.ExitStack() as held:
        scratch = held.enter_context(tempfile.TemporaryDirectory(prefix="ucx-py-check-"))
        own = request._replace(environ={**request.environ, "DASK_TEMPORARY_DIRECTORY": scratch})
        second = own._replace(
            environ={**own.environ, **gpu_echo.second_gpu(node.cuda, own.environ)}
        )
        roles = [("dask_scheduler", own), ("dask_worker", own), ("dask_worker", second)]
        scheduler, *workers = (
            held.enter_context(_start(role, node, terms)) for role, terms in roles[: 1 + count]
        )
        with _step(found, steps.IMPORT):
            found.stack = scheduler.answer(Stack)
        if workers and checks.judge(facts).passed:
            _echo_as_dask_would(found, coordinator, request)
        if not (workers and checks.judge(facts).passed):
            return
        with _step(found, steps.KEY):
            key = _new_key(scratch)
        over_ucx, over_tcp = (
            StartCluster(TLS_UCX, key, facts.demands.gpu),
            StartCluster("tls", key),
        )
        with _step(found, steps.JOB):
            # Never ucx://, on which any other user could run code.
            if found.stack.protocol != TLS_UCX:
                found.tcp_job, _ = _run_job(scheduler, workers, over_tcp, math.inf)
                return
            found.job, found.workers = _run_job(scheduler, workers, over_ucx, math.inf)
        # Only for comparison, so its failure is none of the check's.
        with contextlib.suppress(WorkerFailure):
            found.tcp_job, _ = _run_job(scheduler, workers, over_tcp, LONGEST_COMPARISON)


def _address_in(file: Path) -> str:
    """Read here, since Dask would wait for ever for a file that is not there."""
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


def _running_cluster(found: Dask, node: NodeFacts, request: Request, at: Union[str, Path]) -> None:
    found.scheduler = str(at)
    if isinstance(at, Path):
        with _step(found, steps.FILE):
            found.scheduler = _address_in(at)
    with _start("dask_client", node, request) as client:
        with _step(found, steps.IMPORT):
            found.stack = client.answer(Stack)
        patience = min(LONGEST_CONNECT, (request.deadline - time.monotonic()) / 3)
        client.tell(Scheduler(found.scheduler, patience))
        with _step(found, steps.CONNECT):
            try:
                found.framing = client.answer(Framing, patience + 2)
                if found.framing.here != found.framing.there:
                    return
                client.answer(protocol.Started)
            except WorkerFailure:
                found.port_is_open = _is_open(found.scheduler)
                raise
        with _step(found, steps.DESCRIBE):
            found.workers = client.answer(Workers).workers


def gather(scheduler: Union[str, Path, None], coordinator: Coordinator, request: Request) -> None:
    found = coordinator.survey.dask = Dask()
    with contextlib.suppress(Stopped):
        if scheduler:
            _running_cluster(found, coordinator.facts.nodes[0], request, scheduler)
        else:
            _own_cluster(found, coordinator, request)
