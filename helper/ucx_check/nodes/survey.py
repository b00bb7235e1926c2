"""What task 0 has the ring measure: the speed of its links, and the route of GPU memory."""

import time
from dataclasses import replace
from typing import Dict, Iterator, List, Optional, Sequence, Set, Tuple

from ..checks import links as checks
from ..gauge import MOST_TRIES
from ..protocol import CUDA, HOST
from ..report import GpuEcho, LinkSpeed, Report, Transfer
from .cues import Conductor, Cue
from .notes import Door, Node, Survey

# For links that are timed one at a time. The rest are then timed together.
SECONDS_ALONE = 1.6
# A slow link counts for no more, so that a few of them leave time for the others.
LONGEST_TURN = 0.3
# More than these, one at a time, would not fit into that.
MOST_THOROUGH_TURNS = 8


def _port_rate(ends: Sequence[Report], carriers: Sequence[str]) -> Optional[float]:
    """That of the slower end. UCX writes a transport as tcp/eth0, or rc_mlx5/mlx5_0:1/path0."""
    devices = {carrier.split("/")[1] for carrier in carriers if "/" in carrier}
    rates = [[end.port_rates[name] for name in devices if name in end.port_rates] for end in ends]
    return min((max(each) for each in rates if each), default=None)


def links_of(reports: Sequence[Report], moved: Sequence[Transfer]) -> Dict[int, LinkSpeed]:
    """Those to time, by the sender's rank: one from each node to each that follows it."""
    found: Dict[Tuple[str, str], Tuple[int, LinkSpeed]] = {}
    has_network = len({report.host for report in reports}) > 1
    for rank, (sender, transfer) in enumerate(zip(reports, moved)):
        peer = reports[(rank + 1) % len(reports)]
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


def time_links(
    conductor: Conductor,
    links: Dict[int, LinkSpeed],
    doors: Sequence[Door],
    least: Optional[float],
) -> None:
    """A link that seems slow is timed again, for longer and alone."""
    all_links = list(links.values())
    able = {r for r in links if doors[r].takes_orders and doors[(r + 1) % len(doors)].takes_orders}
    due = sorted(able)
    # Or nodes that share their cores would time each other.
    alone = share_cores = len({d.boot_id for d in doors}) < len({d.host for d in doors})
    brief = share_cores and len(due) > MOST_THOROUGH_TURNS
    while due:
        for turn in turns({rank: links[rank] for rank in due}, alone):
            if time.monotonic() >= conductor.deadline:
                return
            # UCXX's threads wake a thousand times a second, and would take those cores too.
            listening = [(rank + 1) % len(doors) for rank in turn] if share_cores else None
            cue = Cue("time", turn, listening=listening, brief=brief)
            for rank, reply in zip(turn, conductor.ask(cue)):
                links[rank].record(reply.speed, reply.error)
                if not reply.speed:
                    able.remove(rank)
        alone = True
        suspects = {*checks.slow(all_links), *checks.too_slow(all_links, least)}
        due = [
            rank
            for place, (rank, link) in enumerate(links.items())
            if place in suspects and rank in able and link.speed and link.speed.tries < MOST_TRIES
        ]


def with_gpus(reports: Sequence[Report]) -> List[int]:
    """One task of each node that has a GPU. More would only fill it."""
    first: Dict[str, int] = {}
    for rank, report in enumerate(reports):
        if report.cuda and report.cuda.names:
            first.setdefault(report.host, rank)
    return list(first.values())


def _across(conductor: Conductor, nodes: Sequence[Node], ranks: List[int]) -> List[GpuEcho]:
    """In a ring of their own."""
    listening = conductor.ask(Cue("listen_beside_gpu_sender", ranks))
    echoes, cue = [], Cue("echo_gpu_across", [])
    for sender, peer, reply in zip(ranks[-1:] + ranks, ranks, listening):
        report = nodes[peer].report
        is_taken = report.cuda and report.cuda.exclusive and len(report.cuda.names) == 1
        late = reply.error or "no answer before the timeout"
        blank = GpuEcho(nodes[sender].report.host, report.host, late, HOST if is_taken else CUDA)
        echoes.append(blank)
        if reply.door:
            cue.ranks.append(sender)
            cue.doors.append(replace(reply.door, addresses=nodes[peer].listener.addresses))
    done = {r.gpu_echo.peer: r.gpu_echo for r in conductor.ask(cue) if r.gpu_echo}
    return [replace(done.get(e.peer, e), peer_memory=e.peer_memory) for e in echoes]


def echo_gpus(conductor: Conductor, nodes: Sequence[Node]) -> List[GpuEcho]:
    """Within each node, and then between those where that worked."""
    ranks = with_gpus([node.report for node in nodes])
    within = [reply.gpu_echo for reply in conductor.ask(Cue("echo_gpu_within", ranks))]
    working = [rank for rank, echo in zip(ranks, within) if echo and not echo.error]
    across = _across(conductor, nodes, working) if len(working) > 1 else []
    return [*filter(None, within), *across]


def is_whole(found: Survey, reports: Sequence[Report]) -> bool:
    """Whether nothing failed or is missing, as it would be if a task had died."""
    echoed = {echo.sender for echo in found.gpu_echoes}
    return (
        all(link.speed and not link.error for link in found.links)
        and not any(echo.error for echo in found.gpu_echoes)
        and len(echoed) == len(with_gpus(reports))
    )
