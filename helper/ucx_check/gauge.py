"""Times a link with as little data as will do, so that a fast one and a slow one both end soon."""

from dataclasses import replace
from typing import NamedTuple, Optional

from .protocol import PING, PULL, PUSH
from .report import Speed
from .transfer import Link

SMALLEST, USUAL, LARGEST, GROWTH = 16 << 10, 4 << 20, 16 << 20, 4
# A message that takes so long tells the rate, however small it is. It is not sent often.
LONG = 0.05
SECONDS_FOR_LATENCY, MOST_PINGS = 0.005, 25


class Effort(NamedTuple):
    # Of each size.
    messages: int
    # If a message of the usual size takes less, its start and end count too much.
    least_seconds: float


TRIES = (Effort(3, 0.001), Effort(4, 0.001), Effort(6, LONG))
MOST_TRIES = len(TRIES)


def _latency(link: Link) -> float:
    (first,) = link.time(PING, [(8, 1)])
    return link.time(PING, [(8, min(MOST_PINGS, 3 + int(SECONDS_FOR_LATENCY / first)))])[0]


def _rate(link: Link, move: str, effort: Effort) -> float:
    size, expected = SMALLEST, SMALLEST / link.echo_rate
    while size < USUAL and expected < LONG:
        size, expected = size * GROWTH, expected * GROWTH
    while True:
        (seconds,) = link.time(move, [(size, 2 if expected >= LONG else effort.messages)])
        if seconds >= LONG and size < USUAL:
            # Again, since that may have been noise, or have spent a rate limit's last credit.
            (seconds,) = link.time(move, [(size, 1)])
        if size == LARGEST or seconds >= (LONG if size < USUAL else effort.least_seconds):
            return size / seconds
        size, expected = size * GROWTH, seconds * GROWTH


def measure(link: Link, earlier: Optional[Speed]) -> Speed:
    """The best of this try and the earlier ones, since noise only ever slows a link."""
    latency, effort = _latency(link), TRIES[earlier.tries if earlier else 0]
    speed = Speed(latency, _rate(link, PUSH, effort), _rate(link, PULL, effort))
    if not earlier:
        return speed
    return replace(
        earlier,
        latency=min(latency, earlier.latency),
        to_peer=max(speed.to_peer, earlier.to_peer),
        from_peer=max(speed.from_peer, earlier.from_peer),
        tries=earlier.tries + 1,
    )
