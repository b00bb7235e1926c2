"""A run from start to end: the tasks join, one reports for all, and all learn the verdict."""

import contextlib
import sys
import time
from typing import Callable, Dict, Optional, Sequence

from ..diagnosis import Request
from ..process import Interrupted
from ..report import Finding, LinkSpeed, Report
from . import notes, ring, summary, survey
from .cues import Conductor, Cue, follow
from .meeting import VERDICT, Meeting
from .notes import Node, Survey
from .station import Station

# The timeout ends with three such pauses: to gather, to pass on the verdict, and to clear up.
LONGEST_MARGIN = 1.0
# mpirun kills a task one second after it asks it to end.
MARGIN_WHEN_INTERRUPTED = 0.25
# A task that started earlier ends earlier.
CONDUCTORS_SHARE_OF_TIME = 0.9
# With less time than this, a task that is only late could be taken for dead.
SECONDS_TO_REPLY = 1.0

# Takes the conductor, each task's node, and the links. Gives findings.
Sequel = Callable[[Conductor, Sequence[Node], Dict[int, LinkSpeed]], Sequence[Finding]]


def _combined(
    meeting: Meeting, request: Request, surveyed: Optional[Survey], interrupted: bool = False
) -> Report:
    left = [notes.of_task(meeting, rank) for rank in range(meeting.task.size)]
    whole = summary.Run(left, meeting.task.nodes, meeting.directory.parent, interrupted, surveyed)
    return summary.combine(whole, request.demands)


def _spare(deadline: float) -> float:
    """The seconds that the conductor leaves, in which to learn whether a task has died."""
    left = deadline - time.monotonic()
    return min(left / 2, max(left * (1 - CONDUCTORS_SHARE_OF_TIME), 1.5 * SECONDS_TO_REPLY))


def _conduct(meeting: Meeting, station: Station, request: Request, then: Optional[Sequel]) -> None:
    """Nothing is measured in a ring that has failed."""
    ranks = list(range(meeting.task.size))
    outcomes = [notes.outcome_of(meeting, rank) for rank in ranks]
    moved = [outcome.transfer for outcome in outcomes if outcome and outcome.transfer]
    nodes = [node for rank in ranks if (node := notes.node_of(meeting, rank))]
    if not len(moved) == len(nodes) == len(ranks):
        return
    for node, transfer in zip(nodes[1:] + nodes, moved):
        # The address that has worked is tried first from now on.
        node.listener.addresses.sort(key=transfer.address.__ne__)
    reports = [node.report for node in nodes]
    conductor = Conductor(meeting, station.perform, request.deadline - _spare(request.deadline))
    links, doors = survey.links_of(reports, moved), [node.listener for node in nodes]
    survey.time_links(conductor, links, doors, request.demands.bandwidth)
    found = Survey(list(links.values()))
    # UCXX's workers hold a GPU even when they send host memory.
    release = Cue("release", [rank for rank in ranks if doors[rank].takes_orders])
    if survey.with_gpus(reports):
        conductor.ask(release)
        found.gpu_echoes = survey.echo_gpus(conductor, nodes)
    if (
        not survey.is_whole(found, reports)
        and request.deadline - time.monotonic() > SECONDS_TO_REPLY
    ):
        found.lost = conductor.silent(release, request.deadline)
    if then and _combined(meeting, request, found).ok:
        conductor.ask(release)
        reports[0].transfer = moved[0]
        reports[0].gpu_echoes = [e for e in found.gpu_echoes if e.sender == reports[0].host]
        found.findings = list(then(conductor, nodes, links))
    notes.post_survey(meeting, found)


def _take_part_and_wait(
    meeting: Meeting, request: Request, margin: float, then: Optional[Sequel]
) -> None:
    request = request._replace(deadline=request.deadline - 3 * margin)
    meeting.join(request.deadline)
    with contextlib.ExitStack() as held:
        station = ring.take_part(meeting, request, held)
        if meeting.task.rank == 0:
            meeting.wait_for_all(
                lambda rank: notes.has_finished(meeting, rank) or meeting.is_over(),
                request.deadline + margin,
            )
            _conduct(meeting, station, request, then)
        else:
            follow(meeting, station.perform, request.deadline + margin)


def _show_to_be_alive(meeting: Meeting, deadline: float) -> None:
    """So that tasks which the launcher ends for another's fault are not taken for dead."""
    if not notes.has_finished(meeting, meeting.task.rank):
        notes.post_outcome(meeting, notes.Outcome())
    meeting.wait_for_all(
        lambda rank: notes.has_finished(meeting, rank) or not notes.has_joined(meeting, rank),
        deadline,
    )


def run(
    meeting: Meeting,
    request: Request,
    show: Callable[[Report], None],
    then: Optional[Sequel] = None,
) -> bool:
    """Whether the run passed. `show` is called on one task only."""
    task, deadline = meeting.task, request.deadline
    margin = min(LONGEST_MARGIN, (deadline - time.monotonic()) / 10)
    interrupted = False
    try:
        _take_part_and_wait(meeting, request, margin, then)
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
            _show_to_be_alive(meeting, soon())
        # Task 0 gets here first, unless it is the one that is missing. The claimant may die too.
        reporting = meeting.claim_the_report() or not meeting.wait(meeting.is_over, soon())
        if reporting:
            report = _combined(meeting, request, notes.survey_of(meeting), interrupted)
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
