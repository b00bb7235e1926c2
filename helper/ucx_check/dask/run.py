"""The steps of `ucx-py-check dask`, after a check that passed."""

import contextlib
import json
import math
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Dict, List, Optional, Tuple, Union

from .. import protocol, transfer
from ..bindings import BINDINGS, Binding
from ..checks import dask as checks
from ..diagnosis import Request
from ..facts import TransferFacts
from ..process import Worker, WorkerFailure
from ..report import Report
from .messages import (
    TLS_UCX,
    Dask,
    DaskWorker,
    Framing,
    Job,
    Scheduler,
    Stack,
    StartCluster,
    UseBinding,
    Workers,
)

# Dask's own limit is longer than most people would wait.
LONGEST_CONNECT = 15.0
LONGEST_COMPARISON = 20.0
MAKE_KEY = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
    "-subj /CN=ucx-py-check -keyout - -out -"
).split()


def _start(role: str, binding: Binding, request: Request) -> Worker:
    environ = {**request.environ, "DASK_UCX_DASK__BINDING": binding.module}
    worker = Worker(role, request.deadline, environ)
    worker.tell(UseBinding(binding.module))
    return worker


def _stack(report: Report, found: Dask, worker: Worker) -> Optional[Stack]:
    try:
        found.stack = worker.answer(Stack)
    except WorkerFailure as failure:
        late = time.monotonic() >= worker.deadline
        report.add(checks.not_imported(BINDINGS[report.binding], str(failure), late))
    return found.stack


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


def _echo_as_dask_would(report: Report, request: Request, settings: Dict[str, str]) -> None:
    """A cluster does not tell which transport it takes, and hangs where an echo fails."""
    if not settings:
        return
    terms = request.terms(report)
    terms = terms._replace(environ={**terms.environ, **settings})
    try:
        moved = transfer.echo_within_host(terms, str(report.ucx_version))
    except transfer.TransferFailure as failure:
        report.add(checks.no_echo(settings, str(failure)))
    else:
        report.add(*checks.echo(TransferFacts(moved, report, "", request.demands.transports)))


def _new_key(directory: str) -> str:
    """Not the backend's work, since without the backend the cluster must still be closed."""
    try:
        made = subprocess.run(MAKE_KEY, capture_output=True, check=True)
    except subprocess.CalledProcessError as error:
        raise OSError(os.fsdecode(error.stderr).strip()) from None
    Path(directory, "key.pem").write_bytes(made.stdout)
    return os.path.join(directory, "key.pem")


def _own_cluster(report: Report, found: Dask, request: Request) -> None:
    """The same three processes serve tls+ucx:// and then tls://, so Dask is imported once."""
    binding = BINDINGS[report.binding]
    with contextlib.ExitStack() as held:
        scratch = held.enter_context(tempfile.TemporaryDirectory(prefix="ucx-py-check-"))
        request = request._replace(
            environ={**request.environ, "DASK_TEMPORARY_DIRECTORY": scratch}
        )
        scheduler = held.enter_context(_start("dask_scheduler", binding, request))
        count = 2 if report.transfer else 0
        workers = [
            held.enter_context(_start("dask_worker", binding, request)) for _ in range(count)
        ]
        if stack := _stack(report, found, scheduler):
            report.add(*checks.backend(binding, stack), *checks.settings(report, stack))
            report.add(*checks.what_a_job_needs(report, stack))
        if not (report.ok and report.transfer and stack and stack.protocol):
            return
        _echo_as_dask_would(report, request, checks.in_force(report, stack))
        if not report.ok:
            return
        try:
            key = _new_key(scratch)
        except OSError as error:
            return report.add(checks.no_key(str(error)))
        over_ucx, over_tcp = StartCluster(TLS_UCX, key), StartCluster("tls", key)
        # Never ucx://, on which any other user could run code.
        start = over_ucx if stack.protocol == TLS_UCX else over_tcp
        try:
            job, described = _run_job(scheduler, workers, start, math.inf)
        except WorkerFailure as failure:
            return report.add(checks.job_failed(start.protocol, str(failure)))
        if start is over_tcp:
            found.tcp_job = job
            return report.add(checks.job_without_ucx(binding, stack, job))
        found.job, found.workers = job, described
        # Only for comparison, so its failure is none of the check's.
        with contextlib.suppress(WorkerFailure):
            found.tcp_job, _ = _run_job(scheduler, workers, over_tcp, LONGEST_COMPARISON)
    report.add(*checks.own_workers(report, found.workers))
    report.add(checks.job(found.job, found.tcp_job))


def _address_in(file: Path) -> str:
    address = json.loads(file.read_bytes())["address"]
    if not isinstance(address, str):
        raise TypeError
    return address


def _running_cluster(report: Report, found: Dask, request: Request, at: Union[str, Path]) -> None:
    binding = BINDINGS[report.binding]
    try:
        # Read here, since Dask would wait for ever for a file that is not there.
        found.scheduler = _address_in(at) if isinstance(at, Path) else at
    except OSError as error:
        return report.add(checks.bad_scheduler_file(at, str(error.strerror)))
    except (ValueError, LookupError, TypeError):
        return report.add(checks.bad_scheduler_file(at, "It holds no scheduler's address"))
    with _start("dask_client", binding, request) as client:
        if not (stack := _stack(report, found, client)):
            return
        report.add(*checks.backend(binding, stack))
        patience = min(LONGEST_CONNECT, (request.deadline - time.monotonic()) / 2)
        client.tell(Scheduler(found.scheduler, patience))
        try:
            framing = client.answer(Framing, patience + 2)
            if framing.here != framing.there:
                return report.add(checks.other_framing(found.scheduler, framing.there))
            client.answer(protocol.Started)
        except WorkerFailure as failure:
            return report.add(checks.no_scheduler(found.scheduler, str(failure)))
        try:
            found.workers = client.answer(Workers).workers
        except WorkerFailure as failure:
            return report.add(checks.silent_workers(str(failure)))
    report.add(*checks.running_workers(found.scheduler, found.workers, stack))


def run(report: Report, request: Request, scheduler: Union[str, Path, None]) -> Dask:
    """Findings go into the report. If it has no transfer, no cluster is started either."""
    found = Dask()
    if scheduler:
        _running_cluster(report, found, request, scheduler)
    else:
        _own_cluster(report, found, request)
    return found
