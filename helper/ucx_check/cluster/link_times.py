"""In which order the ring's links are timed, and which of them again."""

import time
from typing import Dict, Iterator, List, Optional, Sequence, Set, Tuple

from ..checks import links as checks
from ..facts.link import LinkSpeed, Transfer
from ..facts.node import NodeFacts
from ..link.timing import MOST_TRIES
from .orders import Dispatcher, Order

# For links that are timed one at a time. The rest are then timed together.
SECONDS_ALONE = 1.6
# A slow link counts for no more, so that a few of them leave time for the others.
LONGEST_TURN = 0.3
# More than these, one at a time, would not fit into that.
MOST_THOROUGH_TURNS = 8


def _port_rate(ends: Sequence[NodeFacts], carriers: Sequence[str]) -> Optional[float]:
    """That of the slower end."""
    return min(filter(None, (end.port_rate(carriers) for end in ends)), default=None)


def links_of(nodes: Sequence[NodeFacts], moved: Sequence[Transfer]) -> Dict[int, LinkSpeed]:
    """Those to time, by the sender's rank: one from each node to each that follows it."""
    found: Dict[Tuple[str, str], Tuple[int, LinkSpeed]] = {}
    has_network = len({node.host for node in nodes}) > 1
    for rank, (sender, transfer) in enumerate(zip(nodes, moved)):
        peer = nodes[(rank + 1) % len(nodes)]
        link = LinkSpeed(sender.host, peer.host, transfer.transports)
        if sender.host != peer.host:
            link.port_bytes_per_second = _port_rate([sender, peer], transfer.transports or [])
        if sender.host != peer.host or not has_network:
            found.setdefault((sender.host, peer.host), (rank, link))
    return dict(found.values())


def turns(links: Dict[int, LinkSpeed], alone: bool) -> Iterator[List[int]]:
    """No two links of a turn share a node, where each would get half of its port."""
    waiting, left = dict(links), SECONDS_ALONE if alone else 0.0
    while waiting:
        busy: Set[str] = set()
        turn, started = [], time.monotonic()
        for rank, link in list(waiting.items())[: 1 if left > 0 else None]:
            if not {link.sender, link.peer} & busy:
                busy.update([link.sender, link.peer])
                turn.append(rank)
                del waiting[rank]
        yield turn
        left -= min(LONGEST_TURN, time.monotonic() - started)


def core_shares(
    dispatcher: Dispatcher, nodes: Sequence[NodeFacts], hosts: Set[str]
) -> Dict[str, float]:
    """One task spins for each kernel, or they would make each other look busy."""
    ranks = {node.boot_id: rank for rank, node in enumerate(nodes) if node.host in hosts}
    replies = dict(zip(ranks, dispatcher.ask(Order("measure_load", list(ranks.values())))))
    return {n.host: replies[n.boot_id].core_share or 1.0 for n in nodes if n.host in hosts}


def time_links(
    dispatcher: Dispatcher,
    links: Dict[int, LinkSpeed],
    nodes: Sequence[NodeFacts],
    least: Optional[float],
) -> None:
    """A link that seems slow is timed again, for longer and alone."""
    all_links, due, able = list(links.values()), list(links), set(links)
    # Or nodes that share their cores would time each other.
    alone = share_cores = len({n.boot_id for n in nodes}) < len({n.host for n in nodes})
    brief = share_cores and len(due) > MOST_THOROUGH_TURNS
    while due:
        for turn in turns({rank: links[rank] for rank in due}, alone):
            if time.monotonic() >= dispatcher.deadline:
                return
            # UCXX's threads wake a thousand times a second, and would take those cores too.
            listening = [(rank + 1) % len(nodes) for rank in turn] if share_cores else None
            order = Order("time", turn, listening=listening, brief=brief)
            for rank, reply in zip(turn, dispatcher.ask(order)):
                links[rank].record(reply.speed, reply.error)
                links[rank].data_changed = reply.data_changed
                if not reply.speed:
                    able.remove(rank)
        alone = True
        places = {*checks.slow(all_links), *checks.too_slow(all_links, least)}
        suspects = [rank for place, rank in enumerate(links) if place in places and rank in able]
        # At each try, since the load may pass, or the time run out.
        _add_load(dispatcher, [links[rank] for rank in suspects], nodes)
        due = [rank for rank in suspects if (s := links[rank].speed) and s.tries < MOST_TRIES]


def _add_load(dispatcher: Dispatcher, slow: List[LinkSpeed], nodes: Sequence[NodeFacts]) -> None:
    if hosts := {host for link in slow for host in (link.sender, link.peer)}:
        shares = core_shares(dispatcher, nodes, hosts)
        for link in slow:
            link.core_share = max(
                link.core_share or 0, min(shares[link.sender], shares[link.peer])
            )
