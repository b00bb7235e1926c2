"""Times a link with as little data as will do, so that a fast one and a slow one both end soon."""

from dataclasses import replace
from typing import NamedTuple, Optional

from .protocol import PING, PULL, PUSH
from .report import Speed
from .transfer import Link

SMALLEST, LARGEST, GROWTH = 16 << 10, 16 << 20, 4
# A message that takes so long tells the rate, however small it is. It is not sent often.
LONG = 0.05
# A link that takes so many seconds over a few messages hangs, and must not hold up the others.
STALLED = 10.0
# What a rate limit may let pass at once.
USUAL_CREDIT = 64 << 10
SECONDS_FOR_LATENCY, MOST_PINGS = 0.005, 25


class Effort(NamedTuple):
    usual_size: int
    # Of that size, and of a larger one.
    messages: int
    # If a message of the usual size takes less, its start and end count too much.
    least_seconds: float


TRIES = (Effort(4 << 20, 3, 0.001), Effort(4 << 20, 4, 0.001), Effort(4 << 20, 6, LONG))
# In place of the first try.
BRIEF = Effort(1 << 20, 4, 0.0)
MOST_TRIES = len(TRIES)


def _latency(link: Link) -> float:
    (first,) = link.time(PING, [(8, 1)])
    return link.time(PING, [(8, min(MOST_PINGS, 3 + int(SECONDS_FOR_LATENCY / first)))])[0]


def _rate(link: Link, move: str, effort: Effort) -> float:
    size, expected = SMALLEST, SMALLEST / link.echo_rate
    usual = effort.usual_size
    while size < usual and expected < LONG:
        size, expected = size * GROWTH, expected * GROWTH
    while True:
        # A size that is only on the way to a larger one is sent once.
        count = effort.messages if size >= usual else 1
        if expected >= LONG or size <= USUAL_CREDIT:
            count = 2
        (seconds,) = link.time(move, [(size, count)])
        if seconds >= LONG and size < usual:
            # Again, since that may have been noise, or have spent a rate limit's last credit.
            (seconds,) = link.time(move, [(size, 1)])
        if size == LARGEST or seconds >= (LONG if size < usual else effort.least_seconds):
            return size / seconds
        size, expected = size * GROWTH, seconds * GROWTH


def measure(link: Link, earlier: Optional[Speed], brief: bool = False) -> Speed:
    """The best of this try and the earlier ones, since noise only ever slows a link."""
    latency, effort = (
        _latency(link),
        TRIES[earlier.tries] if earlier else BRIEF if brief else TRIES[0],
    )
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
