"""Judges whether a link is far slower than it should be, and which node is the likely cause."""

import bisect
from typing import Collection, Dict, Iterable, Iterator, List, Optional, Sequence, Set

from ..facts.link import LinkSpeed
from ..facts.rates import bit_rate_text, rate_text, time_text
from ..facts.transports import matching
from .finding import FAIL, MOST_NAMES, OK, UNKNOWN, WARN, Finding, names

NAME = "links"
SHARE_OF_PORT, SHARE_OF_OTHERS = 1 / 10, 1 / 4
# One Python process cannot fill a faster port than these. In bytes a second.
FASTEST_TCP_PORT, FASTEST_PORT = 10e9 / 8, 100e9 / 8
# This is assumed of a port that states no rate, as in a virtual machine.
SLOWEST_USUAL_PORT = 1e9 / 8
MOST_LINES = 16
# With less of a core, the two ends wait for their turns, and not for the link.
BUSY_SHARE = 1 / 4


def _name(link: LinkSpeed) -> str:
    return f"within {link.sender}" if link.sender == link.peer else f"{link.sender} to {link.peer}"


def _below_port(link: LinkSpeed, rate: float) -> Optional[str]:
    stated = link.port_bytes_per_second
    fastest = FASTEST_TCP_PORT if matching("tcp", link.transports or ["tcp"]) else FASTEST_PORT
    if (
        link.sender == link.peer
        or rate >= min(stated or SLOWEST_USUAL_PORT, fastest) * SHARE_OF_PORT
    ):
        return None
    return f"its port's {bit_rate_text(stated)}" if stated else "any usual port's rate"


def _below_others(links: Sequence[LinkSpeed]) -> Dict[int, str]:
    rates = sorted(link.bytes_per_second for link in links if link.bytes_per_second)
    # The upper quartile of the others, since one bad node of three slows most of the links.
    index, found = (len(rates) - 1) * 3 // 4, {}
    for place, link in enumerate(links):
        if rate := link.bytes_per_second:
            usual = rates[min(index + (bisect.bisect_left(rates, rate) <= index), len(rates) - 1)]
            if rate < usual * SHARE_OF_OTHERS:
                found[place] = f"the other links' {rate_text(usual)}"
    return found


def slow(links: Sequence[LinkSpeed]) -> Dict[int, str]:
    """Returns the rate that each slow link is far below, in words, by the link's index."""
    others, found = _below_others(links), {}
    for place, link in enumerate(links):
        port = _below_port(link, link.bytes_per_second) if link.bytes_per_second else None
        if below := list(filter(None, [port, others.get(place)])):
            found[place] = " and ".join(below)
    return found


def too_slow(links: Sequence[LinkSpeed], least: Optional[float]) -> List[int]:
    rates = [link.bytes_per_second for link in links]
    return [place for place, rate in enumerate(rates) if rate and rate < (least or 0)]


def _ends(links: Iterable[LinkSpeed]) -> Set[str]:
    return {host for link in links for host in (link.sender, link.peer)}


def _cleared(links: Sequence[LinkSpeed], bad: Collection[int]) -> Set[str]:
    return _ends(link for at, link in enumerate(links) if at not in bad and link.bytes_per_second)


def _likely_causes(links: Sequence[LinkSpeed], bad: Collection[int]) -> List[str]:
    """Returns the nodes that have only bad links, unless their neighbours explain that."""
    neighbours: Dict[str, Set[str]] = {}
    for place in sorted(bad):
        link = links[place]
        neighbours.setdefault(link.sender, set()).add(link.peer)
        neighbours.setdefault(link.peer, set()).add(link.sender)
    cleared = _cleared(links, bad)
    suspects = {host for host, near in neighbours.items() if host not in cleared and len(near) > 1}
    sure = {host for host in suspects if neighbours[host] - suspects}
    return [h for h in neighbours if h in sure or (h in suspects and neighbours[h] - sure)]


def _cause(links: Sequence[LinkSpeed], slow_ones: Iterable[int]) -> str:
    hosts = _ends(links)
    if len(hosts) < 3:
        return (
            "With a third node, the check can tell which is the cause." if len(hosts) > 1 else ""
        )
    broken = {place for place, link in enumerate(links) if link.error}
    bad = broken.union(slow_ones)
    # Where all are slow, some may be far slower still.
    tiers = [t for t in (broken.union(_below_others(links)), bad) if t and _cleared(links, t)]
    if not tiers:
        return "No link that was timed is much faster, so the cause may be common to all."
    for tier in tiers:
        if causes := _likely_causes(links, tier):
            state = "slow or broken" if broken else "slow"
            return f"The likely cause is {names(causes, MOST_NAMES)}: its links are all {state}."
    if _ends(links[place] for place in tiers[0]) <= _cleared(links, tiers[0]):
        return "Each of these nodes has a faster link, so the likely cause lies between them."
    return "Not every link was timed, so the check cannot tell which node is the cause."


def _lines(lines: Sequence[str]) -> List[str]:
    more = len(lines) - MOST_LINES
    return [*lines[:MOST_LINES], *([f"and {more} more"] if more > 0 else [])]


def _rate_of(link: LinkSpeed) -> str:
    assert link.speed and link.bytes_per_second
    text = rate_text(link.bytes_per_second)
    if link.bytes_per_second < max(link.speed.to_peer, link.speed.from_peer) * SHARE_OF_OTHERS:
        text += (
            f" out of {link.sender if link.speed.to_peer < link.speed.from_peer else link.peer}"
        )
    return text


def _raised(
    links: Sequence[LinkSpeed], verdict: str, title: str, below: Dict[int, str], bad: Sequence[int]
) -> Iterator[Finding]:
    if not below:
        return
    places = list(below)
    if len(places) > MOST_LINES:
        places.sort(key=lambda at: links[at].bytes_per_second or 0)
    lines = [f"  {_name(links[at])}: {_rate_of(links[at])}, {below[at]}" for at in places]
    message = "\n".join(filter(None, [title, *_lines(lines), _cause(links, bad)]))
    remedy = (
        "Look there for a rate limit (`tc qdisc`), a port with errors or a low rate (`ethtool`, "
        "`ibstat`), and other jobs' traffic."
    )
    if all(link.sender == link.peer for link in links):
        remedy = (
            "`ucx-py-check bench` finds faster settings. To check a network, run on two nodes."
        )
    yield Finding(NAME, verdict, message, remedy)


def _timed(links: Sequence[LinkSpeed]) -> Iterator[Finding]:
    if len(links) > MOST_LINES:
        links = sorted(links, key=lambda link: link.bytes_per_second or 0)
    lines = [
        f"{_name(link)}: {_rate_of(link)}, latency {time_text(link.speed.latency)}"
        for link in links
        if link.speed
    ]
    if lines:
        yield Finding(NAME, OK, "\n".join(_lines(lines)))


def _broken(links: Sequence[LinkSpeed], bad: Sequence[int]) -> Iterator[Finding]:
    errors = [
        (f"  {_name(link)}: {link.error}", link.data_changed) for link in links if link.error
    ]
    if changed := [line for line, is_changed in errors if is_changed]:
        message = "\n".join(["A link changed the data:", *_lines(changed)])
        remedy = "Run no job on these nodes. Have their memory and network adapters tested."
        yield Finding(NAME, FAIL, message, remedy)
    if failed := [line for line, is_changed in errors if not is_changed]:
        # If links are slow too, their finding names the cause.
        cause = [] if bad else [_cause(links, bad)]
        lines = ["A link broke down while it was timed:", *_lines(failed), *filter(None, cause)]
        remedy = (
            "Your job's large messages would fail too. Look there at `ulimit -l`, the MTU, and "
            "any rate limit (`tc qdisc`)."
        )
        yield Finding(NAME, FAIL, "\n".join(lines), remedy)


def _untimed(links: Sequence[LinkSpeed], least: Optional[float]) -> Iterator[Finding]:
    if left := [_name(link) for link in links if not (link.speed or link.error)]:
        message = f"not timed: {names(left, MOST_NAMES)}"
        yield Finding(NAME, FAIL if least else UNKNOWN, message, "Raise --timeout.")


def _busy(links: Sequence[LinkSpeed], places: Iterable[int]) -> Iterator[Finding]:
    lines = [
        f"  {_name(links[at])}: {_rate_of(links[at])}, with {links[at].core_share:.0%} of a core"
        for at in places
    ]
    if lines:
        message = "\n".join(
            ["The nodes are too busy to tell whether these are slow:", *_lines(lines)]
        )
        yield Finding(NAME, UNKNOWN, message, "Run the check when they are idle.")


def judge_links(links: Sequence[LinkSpeed], least: Optional[float]) -> Iterator[Finding]:
    """Judges the timed links. `least` is the required rate in bytes a second, if any."""
    failing = dict.fromkeys(too_slow(links, least), f"below the required {rate_text(least or 0)}")
    suspects = {*failing, *slow(links)}
    busy = sorted(at for at in suspects if (links[at].core_share or 1) < BUSY_SHARE)
    warned = {
        at: f"far below {why}" for at, why in slow(links).items() if at not in {*failing, *busy}
    }
    yield from _timed([link for at, link in enumerate(links) if at not in suspects])
    yield from _busy(links, busy)
    bad = sorted({*failing, *warned})
    yield from _broken(links, bad)
    yield from _untimed(links, least)
    yield from _raised(links, WARN, "Slow links:", warned, bad)
    yield from _raised(links, FAIL, "Links that are too slow:", failing, bad)
