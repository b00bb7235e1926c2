"""The check on several nodes: each task echoes data off the next, and one reports for all."""

import contextlib
import os
import socket
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence

from . import check, summary, transfer
from .launch import Task
from .meeting import VERDICT, Meeting
from .process import Interrupted
from .report import Report

# The timeout ends with three such pauses: to gather, to pass on the verdict, and to clear up.
LONGEST_MARGIN = 1.0
# mpirun kills a task one second after it asks it to end.
MARGIN_WHEN_INTERRUPTED = 0.25
# A task that started earlier reports earlier, and would take a waiting sender for dead.
SENDERS_SHARE_OF_TIME = 0.6


def _addresses_to_try(own: Dict[str, Any], peer: Dict[str, Any]) -> List[str]:
    addresses: List[str] = peer["addresses"]
    if peer["host"] == own["host"]:
        return transfer.to_try_within_host(addresses)
    # A container bridge has the same address on every node.
    return [address for address in addresses if address not in own["addresses"]]


def _send_to_next(
    link: transfer.Link, own: Dict[str, Any], peer: Dict[str, Any]
) -> Dict[str, Any]:
    addresses = _addresses_to_try(own, peer)
    if not addresses:
        return {"error": "it has no IPv4 address of its own on an interface that is up"}
    try:
        return {"transfer": link.send(addresses, lambda: int(peer["port"]))}
    except transfer.TransferFailure as failure:
        common = [address for address in peer["addresses"] if address not in addresses]
        hint = (
            f"\nBoth nodes have {', '.join(common)}, which UCX may use for data. Name the right "
            "device in UCX_NET_DEVICES."
        )
        return {"error": str(failure) + hint * (bool(common) and peer["host"] != own["host"])}


def _take_part(
    meeting: Meeting,
    task: Task,
    binding: Optional[str],
    deadline: float,
    environ: Mapping[str, str],
    listeners: contextlib.ExitStack,
) -> None:
    """Post this task's name, then its diagnosis and listener, then its transfer."""
    host = environ.get("SLURMD_NODENAME") if task.nodes else None
    host = host or socket.gethostname()
    meeting.post(f"host.{task.rank}", host)
    report = check.diagnose(binding, deadline, environ)
    report.host = host
    own = {"host": host, "addresses": transfer.own_addresses(environ.get("UCX_NET_DEVICES", ""))}
    cure = transfer.loopback_cure(str(report.ucx_version), environ)
    environ = {**environ, **cure}
    listening: Dict[str, Any] = {}
    if report.ok:
        link = transfer.Link(report.binding, deadline, environ)
        try:
            port = transfer.port_of(listeners.enter_context(link.listener()))
            listening = {**own, "port": port, "secret": link.secret}
        except transfer.TransferFailure as failure:
            report.add(check.no_data_moved(failure))
    meeting.post(f"node.{task.rank}", {"report": asdict(report), "listener": listening})

    outcome: Dict[str, Any] = {}
    if listening:
        next_node = f"node.{(task.rank + 1) % task.size}"
        meeting.wait(lambda: meeting.has(next_node) or meeting.is_over(), deadline)
        peer = (meeting.read(next_node) or {}).get("listener")
        if peer:
            now = time.monotonic()
            give_up = now + (deadline - now) * SENDERS_SHARE_OF_TIME
            link = transfer.Link(report.binding, give_up, environ, peer["secret"])
            outcome = {**_send_to_next(link, own, peer), "settings": cure}
    meeting.post(f"outcome.{task.rank}", outcome)


def _show_to_be_alive(meeting: Meeting, rank: int, deadline: float) -> None:
    """So that tasks which the launcher ends for another's fault are not taken for dead."""
    if not meeting.has(f"outcome.{rank}"):
        meeting.post(f"outcome.{rank}", {})
    meeting.wait_for_all(
        lambda other: meeting.has(f"outcome.{other}") or not meeting.has(f"host.{other}"), deadline
    )


def _gather(meeting: Meeting, rank: int) -> summary.Notes:
    node = meeting.read(f"node.{rank}")
    report = Report(**node["report"]) if node else None
    return summary.Notes(meeting.read(f"host.{rank}"), report, meeting.read(f"outcome.{rank}"))


def run(
    task: Task,
    shared_dir: Path,
    binding: Optional[str],
    required: Sequence[str],
    deadline: float,
    environ: Mapping[str, str],
    show: Callable[[Report], None],
) -> bool:
    """Whether the run passed. `show` is called on one task only."""
    margin = min(LONGEST_MARGIN, (deadline - time.monotonic()) / 10)
    meeting = Meeting(Path(os.path.abspath(shared_dir)), task)
    interrupted = False
    try:
        meeting.join(deadline - 3 * margin)
        with contextlib.ExitStack() as listeners:
            _take_part(meeting, task, binding, deadline - 3 * margin, environ, listeners)
            if task.rank == 0:
                meeting.wait_for_all(
                    lambda rank: meeting.has(f"outcome.{rank}") or meeting.is_over(),
                    deadline - 2 * margin,
                )
            else:
                meeting.wait(meeting.is_over, deadline - 2 * margin)
    except Interrupted:
        if not meeting.joined:
            raise
        interrupted, margin = True, MARGIN_WHEN_INTERRUPTED
    except BaseException:
        if meeting.joined:
            meeting.close()
        raise

    def soon() -> float:
        return time.monotonic() + margin

    reporting, verdict = False, None
    try:
        if interrupted:
            _show_to_be_alive(meeting, task.rank, soon())
        # Task 0 gets here first, unless it is the one that is missing. The claimant may die too.
        reporting = meeting.claim_the_report() or not meeting.wait(meeting.is_over, soon())
        if reporting:
            notes = [_gather(meeting, rank) for rank in range(task.size)]
            report = summary.combine(task, notes, required, shared_dir, interrupted)
            # Shown before any task exits, since a launcher may then kill the rest.
            show(report)
            meeting.post(VERDICT, report.ok)
        verdict = meeting.read(VERDICT)
        meeting.leave()
        # After a pass every task is there, and must get to see the verdict.
        patience = max(deadline, soon()) if verdict and not interrupted else soon()
        if reporting:
            meeting.wait_for_all(lambda rank: not meeting.has(f"present.{rank}"), patience)
        else:
            meeting.wait(lambda: not meeting.has(VERDICT), patience + margin / 2)
    finally:
        # The directory may by now be that of the step's next check, which has no verdict yet.
        if reporting or meeting.has(VERDICT):
            meeting.close()
    if verdict is None:
        print(f"ucx-py-check: the run ended without task {task.rank}", file=sys.stderr)
    return verdict is True
