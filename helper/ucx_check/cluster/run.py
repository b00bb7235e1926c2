"""Runs the check: the tasks join, one of them reports for all, and all learn the verdict."""

import contextlib
import socket
import sys
import time
from dataclasses import replace
from typing import Callable, Optional

from .. import checks
from ..facts.link import Echo
from ..facts.run import RunFacts
from ..link.transfer import TransferFailure
from ..node import gather
from ..node.gather import Request
from ..worker.process import Interrupted
from . import notes
from .agent import Agent
from .coordinator import Coordinator
from .mailbox import VERDICT, Mailbox
from .orders import Dispatcher, follow

# The timeout ends with three such pauses: to gather, to pass on the verdict, and to clear up.
LONGEST_MARGIN = 1.0
# mpirun kills a task one second after it asks it to end.
MARGIN_WHEN_INTERRUPTED = 0.25
# A task that started earlier ends earlier.
COORDINATORS_SHARE_OF_TIME = 0.9
# With less time than this, a task that is only late could be taken for dead.
SECONDS_TO_REPLY = 1.0

# A subcommand, which adds its facts to the survey. It runs on task 0, after a check that passed.
Subcommand = Callable[[Coordinator, Request], None]


def _collected_facts(mailbox: Mailbox, blank: RunFacts) -> RunFacts:
    tasks = [notes.of_task(mailbox, rank) for rank in range(mailbox.task.size)]
    return replace(blank, tasks=tasks, launched=mailbox.task.nodes, shared_dir=mailbox.shared_dir)


def _take_part(mailbox: Mailbox, request: Request, held: contextlib.ExitStack) -> Agent:
    """Posts this task's name, then its node and listener, then its echo."""
    rank, following = mailbox.task.rank, (mailbox.task.rank + 1) % mailbox.task.size
    host = request.environ.get("SLURMD_NODENAME") if mailbox.task.nodes else None
    host = host or socket.gethostname()
    notes.post_host(mailbox, host)

    node, echo = notes.Node(gather.node(request, host), None), Echo()
    agent = held.enter_context(Agent(rank, node.facts, request))
    if request.echoes and checks.has_right_ucx(node.facts):
        try:
            node.socket = agent.listen()
        except TransferFailure as failure:
            echo = Echo(error=str(failure), cannot_listen=True)
    notes.post_node(mailbox, node)

    def is_next_settled() -> object:
        is_there = notes.node_of(mailbox, following) or notes.is_foreign(mailbox, following)
        return is_there or mailbox.is_over()

    if node.socket and mailbox.wait(is_next_settled, request.deadline):
        if (peer := notes.node_of(mailbox, following)) and peer.socket:
            echo = agent.echo(peer.facts, peer.socket)
    notes.post_echo(mailbox, rank, echo)
    return agent


def _reserved_seconds(deadline: float) -> float:
    """Returns the seconds that task 0 keeps back, in which to learn whether a task has died."""
    left = deadline - time.monotonic()
    return min(left / 2, max(left * (1 - COORDINATORS_SHARE_OF_TIME), 1.5 * SECONDS_TO_REPLY))


def _coordinate(
    mailbox: Mailbox,
    agent: Agent,
    request: Request,
    facts: RunFacts,
    subcommand: Optional[Subcommand],
) -> None:
    reserved = _reserved_seconds(request.deadline) if mailbox.joined else 0.0
    dispatcher = Dispatcher(mailbox, agent.perform, request.deadline - reserved)
    coordinator = Coordinator(dispatcher, facts)

    def find_the_dead() -> None:
        if request.deadline - time.monotonic() > SECONDS_TO_REPLY:
            coordinator.survey.lost = coordinator.release(request.deadline)

    for rank, echo in coordinator.cured_echoes():
        notes.post_echo(mailbox, rank, echo)
    # Nothing is measured in a ring that has failed.
    if all(task.echo and task.echo.transfer for task in facts.tasks):
        coordinator.measure()
        if not coordinator.is_complete():
            find_the_dead()
    elif request.echoes:
        return
    if subcommand and checks.judge(facts).passed:
        coordinator.release(dispatcher.deadline)
        subcommand(coordinator, request._replace(deadline=dispatcher.deadline))
        # To a subcommand, a task that has died looks like the end of its time.
        find_the_dead()
    notes.post_survey(mailbox, coordinator.survey)


def _take_part_and_wait(
    mailbox: Mailbox,
    request: Request,
    blank: RunFacts,
    margin: float,
    subcommand: Optional[Subcommand],
) -> None:
    request = request._replace(deadline=request.deadline - 3 * margin)
    mailbox.join(request.deadline)
    with contextlib.ExitStack() as held:
        agent = _take_part(mailbox, request, held)
        if mailbox.task.rank == 0:
            mailbox.wait_for_all(
                lambda rank: notes.has_finished(mailbox, rank) or mailbox.is_over(),
                request.deadline + margin,
            )
            _coordinate(mailbox, agent, request, _collected_facts(mailbox, blank), subcommand)
        else:
            follow(mailbox, agent.perform, request.deadline + margin)


def _post_sign_of_life(mailbox: Mailbox, deadline: float) -> None:
    """Posts that this task still ran, in case the launcher ends it for another's fault."""
    if not notes.has_finished(mailbox, mailbox.task.rank):
        notes.post_echo(mailbox, mailbox.task.rank, Echo())
    mailbox.wait_for_all(
        lambda rank: notes.has_finished(mailbox, rank) or not notes.has_joined(mailbox, rank),
        deadline,
    )


def run(
    mailbox: Mailbox,
    request: Request,
    blank: RunFacts,
    conclude: Callable[[RunFacts], bool],
    subcommand: Optional[Subcommand] = None,
) -> bool:
    """Returns whether the run passed. One task calls `conclude`, with `blank` filled in."""
    task, deadline = mailbox.task, request.deadline
    margin = min(LONGEST_MARGIN, (deadline - time.monotonic()) / 10) if task.size > 1 else 0.0
    interrupted = False
    try:
        _take_part_and_wait(mailbox, request, blank, margin, subcommand)
    except Interrupted:
        if not mailbox.joined:
            raise
        interrupted, margin = True, MARGIN_WHEN_INTERRUPTED
    except BaseException:
        if mailbox.joined:
            mailbox.close()
        raise

    def soon() -> float:
        return time.monotonic() + margin

    reporting, verdict = False, None
    try:
        if interrupted:
            _post_sign_of_life(mailbox, soon())
        # Task 0 gets here first, unless it is the one that is missing. The claimant may die too.
        reporting = mailbox.claim_the_report() or not mailbox.wait(mailbox.is_over, soon())
        if reporting:
            facts = replace(_collected_facts(mailbox, blank), survey=notes.survey_of(mailbox))
            # The report is shown before any task exits, since a launcher may then kill the rest.
            mailbox.post(VERDICT, conclude(replace(facts, interrupted=interrupted)))
        verdict = mailbox.read(VERDICT)
        mailbox.leave()
        # After a pass every task is there, and must get to see the verdict.
        timeout = max(deadline, soon()) if verdict and not interrupted else soon()
        if reporting:
            mailbox.wait_for_all(lambda rank: not mailbox.has(f"present.{rank}"), timeout)
        else:
            mailbox.wait(lambda: not mailbox.has(VERDICT), timeout + margin / 2)
    finally:
        # The directory may by now be that of the step's next check, which has no verdict yet.
        if reporting or mailbox.has(VERDICT):
            mailbox.close()
    if verdict is None:
        print(f"ucx-py-check: the run ended without task {task.rank}", file=sys.stderr)
    return verdict is True
