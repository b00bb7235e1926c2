"""The rows of the benchmark: each takes one sample of every size when its turn comes."""

import contextlib
import time
from typing import List, Optional

from ..transfer import Link, Terms, TransferFailure
from . import perftest
from .tunings import Tuning

# Each size, with the round trips of one sample.
PLAN = ((8, 200), (1 << 10, 100), (32 << 10, 60), (1 << 20, 30), (8 << 20, 5), (64 << 20, 3))
# Its round trips are cheap, and a few would not outlast its start-up.
PERFTEST_PLAN = [(size, count * (20 if size < 1 << 20 else 2)) for size, count in PLAN]
SIZES = [size for size, _ in PLAN]
# A sample that hangs must leave time for the others.
LONGEST_SAMPLE = 20.0
FAILURES = (perftest.PerftestFailure, TransferFailure)


class Sampler(contextlib.ExitStack):
    """Closing one ends its processes. The next sample starts others."""

    def __init__(self, tuning: Tuning, terms: Terms) -> None:
        super().__init__()
        self.tuning = tuning
        self.rounds: List[List[float]] = []
        self.transports: Optional[List[str]] = None
        self._terms = terms._replace(environ={**terms.environ, **tuning.settings}, plan=PLAN)

    def sample(self) -> List[float]:
        """The one-way seconds of each size."""
        raise NotImplementedError

    def resident_bytes(self) -> int:
        """Of the processes that wait for the next round."""
        return 0

    @property
    def by_size(self) -> List[List[float]]:
        return [list(times) for times in zip(*self.rounds)]


class PerftestSampler(Sampler):
    def __init__(self, tuning: Tuning, terms: Terms, libucp: str) -> None:
        super().__init__(tuning, terms)
        self._libucp = libucp

    def sample(self) -> List[float]:
        deadline = min(self._terms.deadline, time.monotonic() + LONGEST_SAMPLE)
        return perftest.measure(self._libucp, PERFTEST_PLAN, deadline, self._terms.environ)


class BindingSampler(Sampler):
    """Its link waits between rounds, since starting CUDA can take longer than a sample."""

    def __init__(self, tuning: Tuning, terms: Terms, address: str) -> None:
        super().__init__(tuning, terms)
        self._address = address
        self._link: Optional[Link] = None

    def sample(self) -> List[float]:
        if not self._link:
            self._link = self.enter_context(Link(self._terms))
            self.callback(setattr, self, "_link", None)
            self.transports = self._link.echo([self._address], LONGEST_SAMPLE).transports
        return self._link.time(LONGEST_SAMPLE)

    def resident_bytes(self) -> int:
        return self._link.resident_bytes() if self._link else 0
