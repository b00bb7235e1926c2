"""Makes one report out of what the tasks of a run left, or failed to leave."""

from dataclasses import replace
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from .. import checks
from ..facts import Demands, TransferFacts
from ..report import FAIL, MOST_NAMES, OK, WARN, Finding, PeerTransfer, Report, TaskReport, names
from .notes import Notes, Survey
from .survey import with_gpus


class Run(NamedTuple):
    # Of each task, in order.
    notes: List[Notes]
    # Every node of the run, where the launcher names them.
    nodes: Sequence[str]
    shared_dir: Path
    interrupted: bool = False
    # None if the ring failed, or task 0 did.
    survey: Optional[Survey] = None

    @property
    def hosts(self) -> List[str]:
        """Those that joined."""
        return list(dict.fromkeys(note.host for note in self.notes if note.host))

    @property
    def reports(self) -> List[Report]:
        return [note.report for note in self.notes if note.report]

    @property
    def links(self) -> Iterator[Tuple[Notes, Notes]]:
        """Each task, with the next."""
        return zip(self.notes, self.notes[1:] + self.notes[:1])


def _add_link(sender: Notes, peer: str, required: Sequence[str]) -> None:
    report, outcome = sender.report, sender.outcome
    if not (report and outcome):
        return
    if outcome.mtus:
        message = (
            f"The MTU is {outcome.mtus[0]} on {report.host}, but {outcome.mtus[1]} on {peer}. "
            "Small messages can pass while large ones hang."
        )
        remedy = "Give both the same, with `ip link set DEVICE mtu N`."
        report.add(Finding("mtu", WARN, message, remedy))
    if outcome.error:
        message = f"No data moved from {report.host} to {peer}: {outcome.error}"
        remedy = (
            f"Check that {peer} is up, that no firewall parts the two, and UCX_TLS and "
            "UCX_NET_DEVICES on both."
        )
        report.add(Finding("transfer", FAIL, message, remedy))
    elif outcome.transfer:
        moved = replace(outcome.transfer, settings=outcome.settings)
        report.transfer = PeerTransfer(**vars(moved), peer=peer)
        facts = TransferFacts(moved, report, "with the next task", required, sender.host != peer)
        report.add(*checks.judge_transfer(facts))


def _merged(run: Run) -> Iterator[Finding]:
    """Each finding once, with its hosts unless it holds for all."""
    hosts: Dict[Finding, List[str]] = {}
    for report in run.reports:
        for found in report.findings:
            hosts.setdefault(found, []).append(report.host)
    order = list(dict.fromkeys(found.name for found in hosts))
    all_hosts = max(len(run.hosts), len(run.nodes))
    for found in sorted(hosts, key=lambda found: order.index(found.name)):
        if len(set(hosts[found])) < all_hosts:
            shown = names(hosts[found], MOST_NAMES if found.verdict == OK else None)
            yield replace(found, message=f"[{shown}] {found.message}")
        else:
            yield found


def _disagreement(run: Run) -> Iterator[Finding]:
    hosts: Dict[str, List[str]] = {}
    for report in run.reports:
        if report.ucx_version:
            software = f"{report.binding} {report.binding_version} on UCX {report.ucx_version}"
            hosts.setdefault(software, []).append(report.host)
    if len(hosts) > 1:
        lines = [f"{names(group, MOST_NAMES)}: {text}" for text, group in hosts.items()]
        message = "\n  ".join(["The nodes differ:", *lines])
        yield Finding("nodes", WARN, message, "Load the same modules on every node.")


def _absentees(run: Run) -> Iterator[Finding]:
    absent = [rank for rank, note in enumerate(run.notes) if not note.host]
    if not absent:
        return
    message = f"Task {names(absent, MOST_NAMES)} of {len(run.notes)} never joined. "
    if silent := sorted(set(run.nodes).difference(run.hosts)):
        message += f"There is no word from {names(silent)}."
    else:
        message += f"The others are on {names(run.hosts, MOST_NAMES)}."
    remedy = (
        f"Check that the command starts there, and that {run.shared_dir} is shared "
        "(--shared-dir names another). For a check of each node by itself, give --local."
    )
    yield Finding("nodes", FAIL, message, remedy)


def _dropouts(run: Run) -> Iterator[Finding]:
    lost = set(run.survey.lost if run.survey else [])
    # A task that has no outcome because it is waiting for the next is not at fault.
    stopped = [
        f"{note.host} (task {rank})"
        for rank, (note, following) in enumerate(run.links)
        if rank in lost
        or (note.host and note.outcome is None and (following.report or not note.report))
    ]
    if stopped:
        message = f"{names(stopped)} joined, but did not finish."
        remedy = (
            "Look for a crash or a hang there, or on the next task's node. Or raise --timeout."
        )
        yield Finding("nodes", FAIL, message, remedy)


def _cut_off(run: Run) -> Iterator[Finding]:
    """One failed link could be the fault of either end. Two in a row point to the middle."""
    failed = [bool(note.outcome and note.outcome.error) for note in run.notes]
    hosts = [note.host for rank, note in enumerate(run.notes) if failed[rank] and failed[rank - 1]]
    if hosts and not all(failed):
        message = f"{names(hosts)} can neither reach the next task nor be reached."
        yield Finding("nodes", FAIL, message, "Check its network, or leave it out of the job.")


def _interruption(run: Run) -> Iterator[Finding]:
    if run.interrupted:
        yield Finding("nodes", FAIL, "The run was interrupted.", "Run it again.")


def _coverage(run: Run) -> Finding:
    """What a run in which nothing else failed has proved."""
    tasks, hosts = len(run.notes), run.hosts
    if unverified := [report.host for report in run.reports if not report.transfer]:
        message = f"The task after {names(unverified)} was not ready in time."
        return Finding("nodes", FAIL, message, "Raise --timeout.")
    if len(hosts) == 1:
        message = f"All {tasks} tasks ran on {hosts[0]}, so no network was checked."
        remedy = "Start one on each node: `srun -N2`, or `mpirun --map-by ppr:1:node`."
        return Finding("nodes", WARN, message, remedy)
    return Finding("nodes", OK, f"{tasks} tasks on {names(hosts, MOST_NAMES)}")


def _add_gpus(reports: Sequence[Report], survey: Survey, demands: Demands) -> None:
    """To one task of each node."""
    chosen = {report.host: report for report in reversed(reports)}
    chosen.update({reports[rank].host: reports[rank] for rank in with_gpus(reports)})
    for echo in survey.gpu_echoes:
        chosen[echo.sender].gpu_echoes.append(echo)
    for report in chosen.values():
        report.add(*checks.judge_gpu(report, demands))


def _unsurveyed(run: Run, demands: Demands) -> Finding:
    message = f"{run.hosts[0]} (task 0) did not finish timing the links."
    verdict = FAIL if demands.bandwidth or demands.gpu else WARN
    return Finding("links", verdict, message, "Look for a crash there, or raise --timeout.")


def combine(run: Run, demands: Demands) -> Report:
    has_network = len(run.hosts) > 1
    for note, following in run.links:
        # The requirement is the network's, wherever the run has one.
        exempt = has_network and note.host == following.host
        _add_link(note, str(following.host), () if exempt else demands.transports)
    if run.survey:
        _add_gpus(run.reports, run.survey, demands)
    nodes = [
        TaskReport(**vars(note.report or Report(ok=False, host=note.host or "")), task=rank)
        for rank, note in enumerate(run.notes)
    ]
    first = (run.reports or [Report()])[0]
    whole = replace(first, ok=True, findings=[], problems=[], notes=[], nodes=nodes)
    for check in (_merged, _disagreement, _absentees, _dropouts, _cut_off, _interruption):
        whole.add(*check(run))
    if run.survey:
        whole.links = run.survey.links
        whole.add(*checks.judge_links(whole.links, demands.bandwidth), *run.survey.findings)
    if whole.ok:
        whole.add(_coverage(run))
    if whole.ok and not run.survey:
        whole.add(_unsurveyed(run, demands))
    return whole
