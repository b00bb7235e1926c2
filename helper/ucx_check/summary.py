"""Makes one report out of what the tasks of a run left, or failed to leave."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple

from . import check, transports
from .launch import Task
from .report import FAIL, OK, WARN, Finding, Report, finding

MOST_NAMES_SHOWN = 8


class Notes(NamedTuple):
    """A task's, each None unless it got that far."""

    host: Optional[str]
    report: Optional[Report]
    outcome: Optional[Dict[str, Any]]


def _names(items: Iterable[object], most: Optional[int] = None) -> str:
    names = list(dict.fromkeys(map(str, items)))
    shown = names[:most]
    return ", ".join(shown) + f" and {len(names) - len(shown)} more" * (shown != names)


def _add_link(report: Report, outcome: Dict[str, Any], peer: str) -> None:
    if "error" in outcome:
        message = f"No data moved from {report.host} to {peer}: {outcome['error']}"
        remedy = (
            f"Check that {peer} is up, that no firewall parts the two, and UCX_TLS and "
            "UCX_NET_DEVICES on both."
        )
        report.add(finding("transfer", FAIL, message, remedy))
    elif "transfer" in outcome:
        moved = {**outcome["transfer"], "settings": outcome["settings"], "peer": peer}
        check.add_transfer(report, moved, "with the next task")


def _absentees(task: Task, notes: List[Notes], shared_dir: Path) -> List[Finding]:
    present = [note.host for note in notes if note.host]
    absent = [rank for rank, note in enumerate(notes) if not note.host]
    if not absent:
        return []
    silent = sorted(set(task.nodes).difference(present))
    message = f"Task {_names(absent, MOST_NAMES_SHOWN)} of {task.size} never joined. "
    if silent:
        message += f"There is no word from {_names(silent)}."
    else:
        message += f"The others are on {_names(present, MOST_NAMES_SHOWN)}."
    remedy = (
        f"Check that the command starts there, and that {shared_dir.absolute()} is shared "
        "(--shared-dir names another). For a check of each node by itself, give --local."
    )
    return [finding("nodes", FAIL, message, remedy)]


def _dropouts(notes: List[Notes]) -> List[Finding]:
    # A task that has no outcome because it is waiting for the next is not at fault.
    stopped = [
        f"{note.host} (task {rank})"
        for rank, (note, following) in enumerate(zip(notes, notes[1:] + notes[:1]))
        if note.host and note.outcome is None and (following.report or not note.report)
    ]
    if not stopped:
        return []
    remedy = "Look for a crash or a hang there, or on the next task's node. Or raise --timeout."
    return [finding("nodes", FAIL, f"{_names(stopped)} joined, but did not finish.", remedy)]


def _cut_off(notes: List[Notes]) -> List[Finding]:
    """One failed link could be the fault of either end. Two in a row point to the middle."""
    failed = ["error" in (note.outcome or {}) for note in notes]
    hosts = [note.host for rank, note in enumerate(notes) if failed[rank] and failed[rank - 1]]
    if not hosts or all(failed):
        return []
    message = f"{_names(hosts)} can neither reach the next task nor be reached."
    return [finding("nodes", FAIL, message, "Check its network, or leave it out of the job.")]


def _disagreement(reports: List[Report]) -> List[Finding]:
    hosts: Dict[str, List[str]] = {}
    for report in reports:
        if report.ucx_version:
            software = f"{report.binding} {report.binding_version} on UCX {report.ucx_version}"
            hosts.setdefault(software, []).append(report.host)
    if len(hosts) < 2:
        return []
    lines = [f"  {_names(names, MOST_NAMES_SHOWN)}: {text}" for text, names in hosts.items()]
    message = "\n".join(["The nodes differ:", *lines])
    return [finding("nodes", WARN, message, "Load the same modules on every node.")]


def _merged(reports: List[Report], all_hosts: int) -> List[Finding]:
    """Each finding once, with its hosts unless it holds for all."""
    hosts: Dict[Tuple[Any, ...], List[str]] = {}
    for report in reports:
        for found in report.findings:
            hosts.setdefault(tuple(found.values()), []).append(report.host)
    order = list(dict.fromkeys(key[0] for key in hosts))
    merged = []
    for key in sorted(hosts, key=lambda key: order.index(key[0])):
        found = finding(*key)
        if len(set(hosts[key])) < all_hosts:
            most = MOST_NAMES_SHOWN if found["verdict"] == OK else None
            found["message"] = f"[{_names(hosts[key], most)}] {found['message']}"
        merged.append(found)
    return merged


def combine(
    task: Task, notes: List[Notes], required: Sequence[str], shared_dir: Path, interrupted: bool
) -> Report:
    hosts = list(dict.fromkeys(note.host for note in notes if note.host))
    for note, following in zip(notes, notes[1:] + notes[:1]):
        if note.report and note.outcome:
            _add_link(note.report, note.outcome, str(following.host))
            between_nodes = note.host != following.host
            # The requirement is the network's, wherever the run has one.
            required_here = required if between_nodes or len(hosts) == 1 else ()
            if note.report.transfer:
                note.report.add(transports.judge(note.report, required_here, between_nodes))

    reports = [note.report for note in notes if note.report]
    nodes = [
        {"task": rank, **asdict(note.report or Report(ok=False, host=note.host or ""))}
        for rank, note in enumerate(notes)
    ]
    first = reports[0] if reports else Report()
    whole = replace(first, ok=True, findings=[], problems=[], notes=[], nodes=nodes)
    whole.add(*_merged(reports, max(len(hosts), len(task.nodes))), *_disagreement(reports))
    whole.add(*_absentees(task, notes, shared_dir), *_dropouts(notes), *_cut_off(notes))
    if interrupted:
        whole.add(finding("nodes", FAIL, "The run was interrupted.", "Run it again."))
    unverified = [report.host for report in reports if not report.transfer]
    if whole.ok and unverified:
        message = f"The task after {_names(unverified)} was not ready in time."
        whole.add(finding("nodes", FAIL, message, "Raise --timeout."))
    if whole.ok and len(hosts) == 1:
        message = f"All {task.size} tasks ran on {hosts[0]}, so no network was checked."
        remedy = "Start one on each node: `srun -N2`, or `mpirun --map-by ppr:1:node`."
        whole.add(finding("nodes", WARN, message, remedy))
    elif whole.ok:
        whole.add(finding("nodes", OK, f"{task.size} tasks on {_names(hosts, MOST_NAMES_SHOWN)}"))
    return whole
