"""What the benchmark sends: a ping-pong of each size, and many messages at once."""

import math
from typing import NamedTuple, Optional, Sequence

from ..facts.link import Speed
from ..worker.protocol import Plan

# Each size, with the round trips of one sample.
PING_PONG = [(8, 200), (1 << 10, 100), (32 << 10, 60), (1 << 20, 30), (8 << 20, 5), (64 << 20, 3)]
# The size of the messages, and how many are under way in each direction.
MANY = (256 << 10, 32)
# In a slow row or on a slow link, each size gets about so many seconds.
SECONDS_FOR_A_SIZE = 0.06
# On a slow link, a size that would take longer is left out.
LONGEST_ROUND_TRIP = 0.25
# Of two round trips, its median can be half of the true time.
FEWEST_FOR_PERFTEST = 5


class Workloads(NamedTuple):
    ping_pong: Plan
    many: Plan

    @property
    def for_perftest(self) -> Plan:
        """Its round trips are cheap, and a few would not outlast its start-up."""
        cheap = self.ping_pong == PING_PONG
        return [
            (size, max(FEWEST_FOR_PERFTEST, count * (20 if cheap and size < 1 << 20 else 2)))
            for size, count in self.ping_pong
        ]


def shortened(plan: Plan, one_way: Sequence[float]) -> Plan:
    """With as many round trips as each size has time for."""
    return [
        (size, max(1, min(count, math.ceil(SECONDS_FOR_A_SIZE / seconds / 2))))
        for (size, count), seconds in zip(plan, one_way)
    ]


def fitting(speed: Optional[Speed]) -> Workloads:
    """For a link of that speed, or else for one within a node."""
    if not speed:
        return Workloads(PING_PONG, [MANY])

    def round_trip(size: int) -> float:
        return 2 * speed.latency + size / speed.to_peer + size / speed.from_peer

    sizes = [PING_PONG[0], *(s for s in PING_PONG[1:] if round_trip(s[0]) <= LONGEST_ROUND_TRIP)]
    ping_pong = shortened(sizes, [round_trip(size) / 2 for size, _ in sizes])
    size, count = MANY
    while size > 8 and round_trip(size * count) > LONGEST_ROUND_TRIP:
        size //= 2
    return Workloads(ping_pong, [(size, count)])
