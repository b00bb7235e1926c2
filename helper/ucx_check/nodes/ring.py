"""One task's part: it checks its node, listens, and echoes data off the next task."""

import contextlib
import socket
import time
from dataclasses import replace
from pathlib import Path
from typing import List, Optional

from .. import checks, diagnosis
from ..addresses import interfaces, source_address
from ..transfer import Link, Listener, RemoteListener, TransferFailure, loopback_cure
from . import notes
from .meeting import Meeting
from .notes import Door, Node, Outcome
from .station import Station

# A task that started earlier reports earlier, and would take a waiting sender for dead.
SENDERS_SHARE_OF_TIME = 0.6
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def _unequal_mtus(peer: Door, own: Door, addresses: List[str]) -> Optional[List[int]]:
    for address in addresses:
        ends = [own.mtus.get(source_address(address) or "", 0), peer.mtus.get(address, 0)]
        if all(ends) and ends[0] != ends[1]:
            return ends
    return None


def _echo_off(peer: Door, station: Station) -> Outcome:
    own, addresses = station.door, station.door.ways_to(peer)
    common = [address for address in peer.addresses if address not in addresses]
    if not addresses:
        return Outcome(error="it has no IPv4 address of its own on an interface that is up")
    far = RemoteListener(peer.port, peer.secret, peer.takes_orders)
    station.link = link = station.enter_context(Link(station.terms, far))
    link.deadline -= (link.deadline - time.monotonic()) * (1 - SENDERS_SHARE_OF_TIME)
    try:
        moved = link.echo(addresses)
        return Outcome(transfer=moved, mtus=_unequal_mtus(peer, own, [moved.address]))
    except TransferFailure as failure:
        lines = [str(failure)]
        if common and peer.host != own.host:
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


def take_part(meeting: Meeting, request: diagnosis.Request, held: contextlib.ExitStack) -> Station:
    """Post this task's name, then its diagnosis and listener, then its transfer.

    The station goes into `held`, since its listener and its link are needed afterwards.
    """
    environ = request.environ
    host = environ.get("SLURMD_NODENAME") if meeting.task.nodes else None
    host = host or socket.gethostname()
    notes.post_host(meeting, host)

    report = replace(diagnosis.diagnose(request), host=host)
    cure = loopback_cure(str(report.ucx_version), environ)
    terms = request.terms(report)._replace(environ={**request.worker_environ, **cure})
    mtus = {each.address: each.mtu for each in interfaces(environ.get("UCX_NET_DEVICES", ""))}
    own = Door(host, list(mtus), mtus=mtus, takes_orders=True)
    with contextlib.suppress(OSError):
        own.boot_id = BOOT_ID.read_text()
    station = held.enter_context(Station(meeting.task.rank, report, terms, own))
    if report.ok:
        try:
            listener = station.listener = station.enter_context(Listener(terms))
            own.port, own.secret = listener.port, listener.secret
        except TransferFailure as failure:
            report.add(checks.no_data_moved(report, str(failure)))
    notes.post_node(meeting, Node(report, own))

    outcome = Outcome()
    if own.port and (peer := _next_door(meeting, request.deadline)).port:
        outcome = replace(_echo_off(peer, station), settings=cure)
    notes.post_outcome(meeting, outcome)
    return station
