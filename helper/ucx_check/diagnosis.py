"""The steps of the check on one node."""

import time
from dataclasses import replace
from typing import Mapping, NamedTuple, Sequence

from . import checks, gather, transfer, ucx_log
from .bindings import BINDINGS, Binding
from .facts import Facts, TransferFacts
from .nodes import launchers
from .process import Worker
from .record import RecordError
from .report import FAIL, UNKNOWN, Finding, Report

# A driver that hangs must leave time for the transfer.
PROBE_SHARE_OF_TIME = 0.25


class Request(NamedTuple):
    """What to check, and under which conditions."""

    # The first that is installed is checked.
    bindings: Sequence[Binding]
    required_transports: Sequence[str]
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
        facts.nvml = gather.nvml(nvml, patience)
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


def with_transfer(request: Request) -> Report:
    report = diagnose(request)
    if not report.ok:
        return report
    terms, ucx_version = request.terms(report), str(report.ucx_version)
    try:
        report.transfer = moved = transfer.echo_within_host(terms, ucx_version)
    except transfer.TransferFailure as failure:
        report.add(
            checks.no_data_moved(report, str(failure), transfer.culprits(terms, ucx_version))
        )
        return report
    route = f"between two processes, through {moved.address}"
    facts = TransferFacts(moved, report, route, request.required_transports)
    report.add(*checks.judge_transfer(facts))
    return report
