"""One task's part: it checks its node, listens, and echoes data off the next task."""

import contextlib
import socket
import time
from dataclasses import replace

from .. import checks, diagnosis
from ..addresses import own_addresses, to_try_within_host
from ..bindings import BINDINGS
from ..transfer import Link, Listener, RemoteListener, Terms, TransferFailure, loopback_cure
from . import notes
from .meeting import Meeting
from .notes import Door, Node, Outcome

# A task that started earlier reports earlier, and would take a waiting sender for dead.
SENDERS_SHARE_OF_TIME = 0.6


def _echo_off(peer: Door, own: Door, terms: Terms) -> Outcome:
    if peer.host == own.host:
        addresses, common = to_try_within_host(peer.addresses), []
    else:
        # A container bridge has the same address on every node.
        addresses = [address for address in peer.addresses if address not in own.addresses]
        common = [address for address in peer.addresses if address in own.addresses]
    if not addresses:
        return Outcome(error="it has no IPv4 address of its own on an interface that is up")
    now = time.monotonic()
    terms = terms._replace(deadline=now + (terms.deadline - now) * SENDERS_SHARE_OF_TIME)
    try:
        with Link(terms, RemoteListener(peer.port, peer.secret)) as link:
            return Outcome(transfer=link.echo(addresses))
    except TransferFailure as failure:
        lines = [str(failure)]
        if common:
            lines.append(
                f"Both nodes have {', '.join(common)}, which UCX may use for data. Name the right "
                "device in UCX_NET_DEVICES."
            )
        return Outcome(error="\n".join(lines))


def _next_door(meeting: Meeting, deadline: float) -> Door:
    rank = (meeting.task.rank + 1) % meeting.task.size
    meeting.wait(lambda: notes.node_of(meeting, rank) or meeting.is_over(), deadline)
    node = notes.node_of(meeting, rank)
    return node.listener if node else Door()


def take_part(meeting: Meeting, request: diagnosis.Request, held: contextlib.ExitStack) -> None:
    """Post this task's name, then its diagnosis and listener, then its transfer.

    The listener goes into `held`, since the task before this one may still need it afterwards.
    """
    environ = request.environ
    host = environ.get("SLURMD_NODENAME") if meeting.task.nodes else None
    host = host or socket.gethostname()
    notes.post_host(meeting, host)

    report = replace(diagnosis.diagnose(request), host=host)
    cure = loopback_cure(str(report.ucx_version), environ)
    terms = Terms(BINDINGS[report.binding], request.deadline, {**environ, **cure})
    own = Door(host, own_addresses(environ.get("UCX_NET_DEVICES", "")))
    if report.ok:
        try:
            listener = held.enter_context(Listener(terms))
            own = replace(own, port=listener.port, secret=listener.secret)
        except TransferFailure as failure:
            report.add(checks.no_data_moved(str(failure)))
    notes.post_node(meeting, Node(report, own))

    outcome = Outcome()
    if own.port and (peer := _next_door(meeting, request.deadline)).port:
        outcome = replace(_echo_off(peer, own, terms), settings=cure)
    notes.post_outcome(meeting, outcome)
