"""The steps of the check on one node."""

import os
import shlex
import socket
import time
from typing import Any, Dict, List, Mapping, Optional, Sequence

from . import identity, libraries, node, transfer, transports
from .process import Worker, WorkerFailure
from .report import FAIL, OK, UNKNOWN, WARN, Finding, Report, finding

BINDINGS = ("ucp", "ucxx")
# `import ucp` does not load the one module that links hwloc.
HWLOC_MODULE = "ucp._libs.topological_distance"
REPORTED_VARIABLES = ("UCX_", "UCXPY_", "RAPIDS_LIBUCX", "LD_PRELOAD", "LD_LIBRARY_PATH")
# A driver that hangs must leave time for the transfer.
PROBE_SHARE_OF_TIME = 0.25


def _import_failure(
    report: Report, asked: Sequence[str], installed: List[str], failure: Exception, late: bool
) -> Finding:
    if late:
        remedy = "On a slow file system, raise --timeout."
    elif not installed:
        remedy = "Load the package first (`module load` or `spack load`)."
        remedy += " Nor is ucxx installed." * (len(asked) > 1)
    else:
        remedy = (
            "Load the package with its dependencies (`module load` or `spack load`), and look "
            "for another UCX in LD_PRELOAD or LD_LIBRARY_PATH."
        )
        remedy += " To check UCXX instead, give --binding ucxx." * (len(installed) > 1)
    return finding("binding", FAIL, f"Cannot import {report.binding}: {failure}", remedy)


def _identify(
    report: Report,
    worker: Worker,
    asked: Sequence[str],
    record: Optional[identity.Record],
    deadline: float,
) -> List[Finding]:
    """Add the binding and its libraries to the report. Return what the build had to say."""
    installed: List[str] = []
    linked_dir = None
    try:
        installed = worker.answer()["installed"]
        report.binding = (installed or asked)[0]
        imported = worker.answer()
        linked_dir = imported.pop("linked_dir")
        vars(report).update(imported)
    except WorkerFailure as failure:
        late = time.monotonic() >= deadline
        report.add(_import_failure(report, asked, installed, failure, late))
    if record and report.binding != "ucp":
        message = "This command was installed with a ucp that is not on Python's path."
        remedy = "Load its module. To check UCXX instead, give --binding ucxx."
        report.add(finding("binding", FAIL, message, remedy))
        record = None
    if report.binding_path:
        if report.binding == "ucp":
            # A check that pip installed can be looking at a binding that Spack did.
            record = record or identity.read_record(os.path.realpath(report.binding_path))
        report.add(identity.binding(report, record))
        if record:
            report.add(identity.against_record(report, record))
        else:
            report.add(*identity.without_record(report, linked_dir))
    report.built_against = record["ucx"] if record else None
    return [finding("build", WARN, note) for note in (record["notes"] if record else [])]


def _examine_ucx(report: Report, worker: Worker, patience: float) -> None:
    libucp, libuct = (libraries.named(name, report.libraries)[0] for name in ("ucp", "uct"))
    try:
        started = worker.answer(patience)
    except WorkerFailure as failure:
        report.transports_built = libraries.built_transports(libuct, [])
        message, remedy = f"UCX does not start: {failure}", "See whether `ucx_info -d` works."
        report.add(node.built(report), finding("usable here", WARN, message, remedy))
    else:
        report.transports_built = libraries.built_transports(libuct, started["plugins"])
        report.transports_usable = started["usable"]
        report.add(*identity.foreign_plugins(libuct, started["plugins"]))
        report.add(node.built(report), node.usable(report), node.rdma(report))
    report.thread_support = libraries.has_thread_support(libucp)
    report.add(node.threads(report))


def _examine_gpus(report: Report, worker: Worker, patience: float) -> None:
    try:
        report.pynvml = worker.answer(patience)["files"]
        found = worker.answer(patience)
    except WorkerFailure as failure:
        report.add(node.gpus_unknown(report, failure))
    else:
        report.gpus = found["names"]
        report.add(node.gpus(report, found["driver"]))
    if report.pynvml:
        report.add(node.pynvml(report))


def diagnose(binding: Optional[str], deadline: float, environ: Mapping[str, str]) -> Report:
    """Everything but the transfer. Without a `binding`, the first that is installed."""
    asked = [binding] if binding else list(BINDINGS)
    report = Report(host=socket.gethostname(), binding=asked[0], rdma_ports=node.rdma_ports())
    report.environment = {
        name: value for name, value in environ.items() if name.startswith(REPORTED_VARIABLES)
    }
    record = identity.read_record() if "ucp" in asked else None
    extra = {"ucp": [HWLOC_MODULE]} if record and "hwloc" in record["lib_dirs"] else {}
    with Worker("describe", deadline, environ, bindings=asked, extra_modules=extra) as ucx:
        with Worker("gpus", deadline, environ) as nvml:
            build_notes = _identify(report, ucx, asked, record, deadline)
            patience = max(0.0, deadline - time.monotonic()) * PROBE_SHARE_OF_TIME
            if report.ok:
                _examine_ucx(report, ucx, patience)
            _examine_gpus(report, nvml, patience)
    report.add(*build_notes)
    if report.environment:
        settings = (f"{name}={shlex.quote(value)}" for name, value in report.environment.items())
        report.add(finding("environment", OK, "\n".join(sorted(settings))))
    return report


def no_data_moved(failure: transfer.TransferFailure) -> Finding:
    remedy = (
        "Check UCX_TLS and UCX_NET_DEVICES against `ucx_info -d`, and that an interface is up. On "
        "a slow host, raise --timeout."
    )
    return finding("transfer", FAIL, f"No data moved: {failure}", remedy)


def add_transfer(report: Report, moved: Dict[str, Any], route: str) -> None:
    report.transfer = moved
    report.add(finding("transfer", OK, f"{moved['bytes']} bytes echoed and verified {route}"))
    for name, value in moved["settings"].items():
        message = f"This host has only a loopback address, where this UCX needs {name}={value}."
        remedy = "The check set that; your programs need it too."
        report.add(finding("transfer", WARN, message, remedy))
    if moved["newer_headers"]:
        report.add(identity.older_than_headers(report, moved["newer_headers"]))


def echo_within_host(
    report: Report, required: Sequence[str], deadline: float, environ: Mapping[str, str]
) -> None:
    try:
        moved = transfer.echo(report.binding, str(report.ucx_version), deadline, environ)
    except transfer.TransferFailure as failure:
        report.add(no_data_moved(failure))
        return
    add_transfer(report, moved, f"between two processes, through {moved['address']}")
    report.add(transports.judge(report, required, between_nodes=False))


def run(
    binding: Optional[str],
    move_data: bool,
    required: Sequence[str],
    deadline: float,
    environ: Mapping[str, str],
) -> Report:
    report = diagnose(binding, deadline, environ)
    if report.ok and move_data:
        echo_within_host(report, required, deadline, environ)
    elif report.ok:
        report.add(finding("transfer", UNKNOWN, "not tried"))
    return report
