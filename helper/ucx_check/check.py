"""The steps of the check, and the report that they fill in."""

import time
from dataclasses import dataclass, field, replace
from typing import Any, Dict, List, Mapping, Optional

from . import identity, transfer
from .process import Worker, WorkerFailure

# `import ucp` does not load the one module that links hwloc.
HWLOC_MODULE = "ucp._libs.topological_distance"


@dataclass
class Report:
    """Its fields are the keys of --json."""

    ok: bool = False
    binding: str = "ucp"
    binding_version: Optional[str] = None
    binding_path: Optional[str] = None
    built_against: Optional[Dict[str, Any]] = None
    ucx_version: Optional[str] = None
    libraries: List[str] = field(default_factory=list)
    transfer: Optional[Dict[str, Any]] = None
    problems: List[str] = field(default_factory=list)
    notes: List[str] = field(default_factory=list)


def run(timeout: float, move_data: bool, environ: Mapping[str, str]) -> Report:
    deadline = time.monotonic() + timeout
    record = identity.read_record()
    report = Report(built_against=record["ucx"], notes=record["notes"]) if record else Report()

    modules = [HWLOC_MODULE] if record and "hwloc" in record["lib_dirs"] else []
    try:
        with Worker(["describe", *modules], deadline, environ) as worker:
            loaded = worker.answer()
    except WorkerFailure as failure:
        remedy = "On a slow file system, raise --timeout."
        if time.monotonic() < deadline:
            remedy = (
                "Load the package first (`module load` or `spack load`). If it is loaded, look "
                "for another UCX in LD_PRELOAD or LD_LIBRARY_PATH."
            )
        report.problems.append(f"Cannot import ucp: {failure}\n{remedy}")
        return report

    report = replace(report, **loaded, problems=identity.problems(loaded, record))
    if not record:
        report.notes += identity.wheel_notes(loaded)
    if move_data and not report.problems:
        try:
            report.transfer = transfer.echo(loaded["ucx_version"], deadline, environ)
        except transfer.TransferFailure as failure:
            report.problems.append(
                f"No data moved: {failure}\nCheck UCX_TLS and UCX_NET_DEVICES against "
                "`ucx_info -d`, and that an interface is up. On a slow host, raise --timeout."
            )
        else:
            report.notes += [
                f"This host has only a loopback address, where this UCX connects only with "
                f"{name}={value}. The check set that; your programs need it too."
                for name, value in report.transfer["settings"].items()
            ]
    report.ok = not report.problems
    return report
