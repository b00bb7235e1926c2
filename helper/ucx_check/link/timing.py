"""Times a link with as little data as will do, so that a fast one and a slow one both end soon."""

from dataclasses import replace
from typing import NamedTuple, Optional

from ..facts.link import Speed
from ..worker.protocol import PING, PULL, PUSH
from .transfer import Link

SMALLEST, LARGEST, GROWTH = 16 << 10, 16 << 20, 4
# A message that takes so long tells the rate, however small it is. It is not sent often.
LONG = 0.05
# A message that takes so long was too large: a rate limit's credit had hidden the rate.
TOO_LONG = 0.4
# A link that takes so many seconds over one message hangs, and must not hold up the others.
STALLED, STALLED_IN_A_SHORT_RUN = 10.0, 3.0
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


def _one_message(link: Link, move: str, size: int) -> float:
    return link.time(move, [(size, 1)])[0]


def _seconds(link: Link, move: str, size: int, count: int) -> float:
    times = [_one_message(link, move, size)]
    while len(times) < count and times[-1] < TOO_LONG:
        times.append(_one_message(link, move, size))
    # The first registers the buffer, and may get the credit that a rate limit has saved up.
    return times[-1] if times[-1] >= TOO_LONG else min(times[1:] or times)


def _rate_if_slow(link: Link, move: str, size: int, seconds: float) -> Optional[float]:
    """After a message that took too long: by a smaller one, unless that is quick."""
    while seconds >= TOO_LONG and size > SMALLEST:
        size, seconds = size // GROWTH, seconds / GROWTH
    seconds = _one_message(link, move, size)
    return size / seconds if seconds >= LONG else None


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
        seconds = _seconds(link, move, size, count)
        if seconds >= TOO_LONG and (rate := _rate_if_slow(link, move, size, seconds)):
            return rate
        if seconds >= (LONG if size < usual else TOO_LONG):
            # Again, since that may have been noise, or have spent a rate limit's last credit.
            seconds = _one_message(link, move, size)
        if size == LARGEST or seconds >= (LONG if size < usual else effort.least_seconds):
            return size / seconds
        size, expected = size * GROWTH, seconds * GROWTH


def measure(link: Link, earlier: Optional[Speed], brief: bool = False) -> Speed:
    """The best of this try and the earlier ones, since noise only ever slows a link."""
    # Ahead of the deadline, at which a link only counts as not timed.
    link.timeout = min(STALLED, max(STALLED_IN_A_SHORT_RUN, link.time_left() / 2))
    effort = TRIES[earlier.tries] if earlier else BRIEF if brief else TRIES[0]
    latency = _latency(link)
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
