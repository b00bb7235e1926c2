"""What the benchmark sends: a ping-pong of each size, and many messages at once."""

from typing import NamedTuple, Optional

from ..protocol import Plan
from ..report import Speed

# Each size, with the round trips of one sample.
PING_PONG = [(8, 200), (1 << 10, 100), (32 << 10, 60), (1 << 20, 30), (8 << 20, 5), (64 << 20, 3)]
# The size of the messages, and how many are under way in each direction.
MANY = (256 << 10, 32)
# On a slow link, each size gets about so many seconds. One that would take more is left out.
SECONDS_FOR_A_SIZE, LONGEST_ROUND_TRIP = 0.1, 0.25


class Workloads(NamedTuple):
    ping_pong: Plan
    many: Plan

    @property
    def for_perftest(self) -> Plan:
        """Its round trips are cheap, and a few would not outlast its start-up."""
        cheap = self.ping_pong == PING_PONG
        return [(s, n * (20 if cheap and s < 1 << 20 else 2)) for s, n in self.ping_pong]


def fitting(speed: Optional[Speed]) -> Workloads:
    """For a link of that speed, or else for one within a node."""
    if not speed:
        return Workloads(PING_PONG, [MANY])

    def round_trip(size: int) -> float:
        return 2 * speed.latency + size / speed.to_peer + size / speed.from_peer

    ping_pong = [
        (size, max(1, min(count, int(SECONDS_FOR_A_SIZE / round_trip(size)))))
        for size, count in PING_PONG
        if size == PING_PONG[0][0] or round_trip(size) <= LONGEST_ROUND_TRIP
    ]
    size, count = MANY
    while size > 8 and round_trip(size * count) > LONGEST_ROUND_TRIP:
        size //= 2
    return Workloads(ping_pong, [(size, count)])
