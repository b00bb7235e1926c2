"""Times a link with as little data as will do, so that a fast one and a slow one both end soon."""

from dataclasses import replace
from typing import Optional

from .protocol import PING, PULL, PUSH
from .report import Speed
from .transfer import Link

SMALLEST, LARGEST, GROWTH = 16 << 10, 16 << 20, 4
# The least time that a message must take, for each try. A longer one outlasts more noise.
SECONDS_OF_A_MESSAGE = (0.002, 0.04, 0.15)
MOST_TRIES = len(SECONDS_OF_A_MESSAGE)
# So that the start and the end of a message are a small part of it.
LATENCIES_IN_A_MESSAGE = 10
SECONDS_FOR_LATENCY, MOST_PINGS = 0.005, 25
# Such a message is not worth sending three times.
LONG = 0.1


def _latency(link: Link) -> float:
    (first,) = link.time(PING, [(8, 1)])
    return link.time(PING, [(8, min(MOST_PINGS, 3 + int(SECONDS_FOR_LATENCY / first)))])[0]


def _rate(link: Link, move: str, least_seconds: float) -> float:
    size = SMALLEST
    while True:
        (seconds,) = link.time(move, [(size, 2)])
        if seconds >= least_seconds or size == LARGEST:
            # Again, since that may have been noise, or have spent a rate limit's last credit.
            (seconds,) = link.time(move, [(size, 1 if seconds > LONG else 3)])
            if seconds >= least_seconds or size == LARGEST:
                return size / seconds
        size *= GROWTH


def measure(link: Link, earlier: Optional[Speed]) -> Speed:
    """The best of this try and the earlier ones, since noise only ever slows a link."""
    latency = _latency(link)
    least = max(
        SECONDS_OF_A_MESSAGE[earlier.tries if earlier else 0], latency * LATENCIES_IN_A_MESSAGE
    )
    speed = Speed(latency, _rate(link, PUSH, least), _rate(link, PULL, least))
    if not earlier:
        return speed
    return replace(
        earlier,
        latency=min(latency, earlier.latency),
        to_peer=max(speed.to_peer, earlier.to_peer),
        from_peer=max(speed.from_peer, earlier.from_peer),
        tries=earlier.tries + 1,
    )
