"""A run from start to end: the tasks join, one reports for all, and all learn the verdict."""

import contextlib
import sys
import time
from typing import Callable

from ..diagnosis import Request
from ..process import Interrupted
from ..report import Report
from . import notes, ring, summary
from .meeting import VERDICT, Meeting

# The timeout ends with three such pauses: to gather, to pass on the verdict, and to clear up.
LONGEST_MARGIN = 1.0
# mpirun kills a task one second after it asks it to end.
MARGIN_WHEN_INTERRUPTED = 0.25


def _take_part_and_wait(meeting: Meeting, request: Request, margin: float) -> None:
    request = request._replace(deadline=request.deadline - 3 * margin)
    meeting.join(request.deadline)
    with contextlib.ExitStack() as held:
        ring.take_part(meeting, request, held)
        if meeting.task.rank == 0:
            meeting.wait_for_all(
                lambda rank: notes.has_finished(meeting, rank) or meeting.is_over(),
                request.deadline + margin,
            )
        else:
            meeting.wait(meeting.is_over, request.deadline + margin)


def _show_to_be_alive(meeting: Meeting, deadline: float) -> None:
    """So that tasks which the launcher ends for another's fault are not taken for dead."""
    if not notes.has_finished(meeting, meeting.task.rank):
        notes.post_outcome(meeting, notes.Outcome())
    meeting.wait_for_all(
        lambda rank: notes.has_finished(meeting, rank) or not notes.has_joined(meeting, rank),
        deadline,
    )


def run(meeting: Meeting, request: Request, show: Callable[[Report], None]) -> bool:
    """Whether the run passed. `show` is called on one task only."""
    task, deadline = meeting.task, request.deadline
    margin = min(LONGEST_MARGIN, (deadline - time.monotonic()) / 10)
    interrupted = False
    try:
        _take_part_and_wait(meeting, request, margin)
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
            left = [notes.of_task(meeting, rank) for rank in range(task.size)]
            required, shared_dir = request.required_transports, meeting.directory.parent
            report = summary.combine(
                summary.Run(left, task.nodes, shared_dir, interrupted), required
            )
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
