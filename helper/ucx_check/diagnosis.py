"""The steps of the check on one node."""

import contextlib
import functools
import time
from dataclasses import replace
from typing import Mapping, NamedTuple, Sequence

from . import checks, gather, gauge, gpu_echo, transfer, ucx_log
from .bindings import BINDINGS, Binding
from .facts import Demands, Facts, TransferFacts
from .nodes import launchers
from .process import Worker
from .record import RecordError
from .report import FAIL, UNKNOWN, Finding, LinkSpeed, Report, Transfer

# A driver that hangs must leave time for the transfer.
PROBE_SHARE_OF_TIME = 0.25


class Request(NamedTuple):
    """What to check, and under which conditions."""

    # The first that is installed is checked.
    bindings: Sequence[Binding]
    demands: Demands
    # On the monotonic clock.
    deadline: float
    environ: Mapping[str, str]
    # Modules that the job imports ahead of the binding.
    first_imports: Sequence[str] = ()

    def terms(self, report: Report) -> transfer.Terms:
        """For a link on the binding that the report is about."""
        terms = transfer.Terms(BINDINGS[report.binding], self.deadline, self.worker_environ)
        return terms._replace(
            first_imports=self.first_imports, file_settings=report.file_settings()
        )

    @property
    def worker_environ(self) -> Mapping[str, str]:
        # Several workers would each start MPI as this one task.
        return launchers.outside_the_run(self.environ) if self.first_imports else self.environ


def _examine(request: Request) -> Facts:
    deadline, environ = request.deadline, request.environ
    facts = replace(gather.host(request.bindings, environ), first_imports=request.first_imports)
    audible = {**request.worker_environ, **ucx_log.AUDIBLE}
    with Worker("describe", deadline, audible) as ucx, Worker("gpus", deadline, environ) as nvml:
        gather.add_binding(facts, ucx, environ)
        patience = max(0.0, deadline - time.monotonic()) * PROBE_SHARE_OF_TIME
        # What a wrong UCX can do is of no interest.
        if facts.loaded and all(found.verdict != FAIL for found in checks.judge(facts)):
            gather.add_surroundings(facts, facts.loaded, environ)
            facts.ucx = gather.ucx(facts, facts.loaded, ucx, patience)
        give_up = time.monotonic() + patience
        facts.nvml = gather.nvml(nvml, patience)
        facts.cuda = gather.cuda(nvml, max(0.0, give_up - time.monotonic()))
    return facts


def report_of(facts: Facts) -> Report:
    report = Report(
        host=facts.host,
        binding=facts.binding.module,
        built_against=facts.record.ucx if facts.record else None,
        variants=(facts.record.variants or None) if facts.record else None,
        environment=facts.environment,
        rdma_ports=facts.rdma_ports,
        config_files=facts.config_files,
        port_rates=facts.port_rates,
        cuda=facts.cuda,
    )
    if loaded := facts.loaded:
        report.binding_version, report.binding_path = loaded.version, loaded.path
        report.ucx_version, report.default_address = loaded.ucx_version, loaded.address
        report.binding_settings = loaded.settings
        report.libraries = [library.path for library in loaded.libraries]
    if ucx := facts.ucx:
        report.transports_built, report.transports_usable = ucx.built, ucx.usable
        report.thread_support, report.ucx_info = ucx.thread_support, ucx.ucx_info
    if nvml := facts.nvml:
        report.pynvml, report.gpus = nvml.pynvml_files, nvml.gpus.names if nvml.gpus else None
    report.add(*checks.judge(facts))
    return report


def diagnose(request: Request) -> Report:
    """Everything but the transfer."""
    try:
        return report_of(_examine(request))
    except RecordError as error:
        report = report_of(gather.host(request.bindings, request.environ))
        report.add(Finding("binding", FAIL, *error.args))
        return report


def without_transfer(request: Request) -> Report:
    report = diagnose(request)
    if report.ok:
        report.add(Finding("transfer", UNKNOWN, "not tried"))
    return report


def _timed(report: Report, link: transfer.Link, moved: Transfer, least: float) -> LinkSpeed:
    timed = LinkSpeed(report.host, report.host, moved.transports)
    try:
        for _ in range(gauge.MOST_TRIES):
            if (timed.bytes_per_second or 0) < least:
                timed.record(gauge.measure(link, timed.speed))
    except transfer.TransferFailure as failure:
        timed.record(None, str(failure) if time.monotonic() < link.deadline else None)
    return timed


def _echo_host_memory(report: Report, terms: transfer.Terms, demands: Demands) -> None:
    ucx_version = str(report.ucx_version)
    with contextlib.ExitStack() as held:
        try:
            link, moved = transfer.link_within_host(terms, ucx_version, held)
        except transfer.TransferFailure as failure:
            held.close()
            works = functools.partial(transfer.moves_data, ucx_version)
            culprits = transfer.culprits(terms, report.environment, works)
            return report.add(checks.no_data_moved(report, str(failure), culprits))
        if demands.bandwidth:
            report.links = [_timed(report, link, moved, demands.bandwidth)]
    report.transfer, route = moved, f"between two processes, through {moved.address}"
    report.add(*checks.judge_transfer(TransferFacts(moved, report, route, demands.transports)))
    report.add(*checks.judge_links(report.links, demands.bandwidth))


def with_transfer(request: Request) -> Report:
    report = diagnose(request)
    if not report.ok:
        return report
    terms = request.terms(report)
    _echo_host_memory(report, terms, request.demands)
    if moved := report.transfer:
        if report.cuda and report.cuda.names:
            terms = terms._replace(environ={**terms.environ, **moved.settings})
            report.gpu_echoes = [gpu_echo.within_host(report, terms, moved.address)]
        report.add(*checks.judge_gpu(report, request.demands))
    return report
