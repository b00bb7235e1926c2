"""One task's part: it checks its node, listens, and echoes data off the next task."""

import contextlib
import socket
import time
from dataclasses import replace
from typing import List, Optional

from .. import checks, diagnosis
from ..addresses import interfaces, source_address, to_try_within_host
from ..transfer import Link, Listener, RemoteListener, Terms, TransferFailure, loopback_cure
from . import notes
from .meeting import Meeting
from .notes import Door, Node, Outcome

# A task that started earlier reports earlier, and would take a waiting sender for dead.
SENDERS_SHARE_OF_TIME = 0.6


def _unequal_mtus(peer: Door, own: Door, addresses: List[str]) -> Optional[List[int]]:
    for address in addresses:
        ends = [own.mtus.get(source_address(address) or "", 0), peer.mtus.get(address, 0)]
        if all(ends) and ends[0] != ends[1]:
            return ends
    return None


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
            moved = link.echo(addresses)
        return Outcome(transfer=moved, mtus=_unequal_mtus(peer, own, [moved.address]))
    except TransferFailure as failure:
        lines = [str(failure)]
        if common:
            lines.append(
                f"Both nodes have {', '.join(common)}, which UCX may use for data. Name the right "
                "device in UCX_NET_DEVICES."
            )
        return Outcome(error="\n".join(lines), mtus=_unequal_mtus(peer, own, addresses))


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
    terms = request.terms(report)._replace(environ={**request.worker_environ, **cure})
    mtus = {each.address: each.mtu for each in interfaces(environ.get("UCX_NET_DEVICES", ""))}
    own = Door(host, list(mtus), mtus=mtus)
    if report.ok:
        try:
            listener = held.enter_context(Listener(terms))
            own = replace(own, port=listener.port, secret=listener.secret)
        except TransferFailure as failure:
            report.add(checks.no_data_moved(report, str(failure)))
    notes.post_node(meeting, Node(report, own))

    outcome = Outcome()
    if own.port and (peer := _next_door(meeting, request.deadline)).port:
        outcome = replace(_echo_off(peer, own, terms), settings=cure)
    notes.post_outcome(meeting, outcome)
