"""The rows of the benchmark: each takes one sample of every size when its turn comes."""

import contextlib
import time
from typing import List, Mapping, Optional

from . import perftest, transfer
from .process import Worker, WorkerFailure
from .tunings import Tuning

# Each size, with the round trips of one sample.
PLAN = ((8, 200), (1 << 10, 100), (32 << 10, 60), (1 << 20, 30), (8 << 20, 5), (64 << 20, 3))
# Its round trips are cheap, and a few would not outlast its start-up.
PERFTEST_PLAN = [(size, count * (20 if size < 1 << 20 else 2)) for size, count in PLAN]
SIZES = [size for size, _ in PLAN]
# A sample that hangs must leave time for the others.
LONGEST_SAMPLE = 20.0
FAILURES = (perftest.PerftestFailure, transfer.TransferFailure, WorkerFailure)


class Sampler(contextlib.ExitStack):
    """Closing one ends its processes. The next sample starts others."""

    def __init__(self, tuning: Tuning, deadline: float, environ: Mapping[str, str]) -> None:
        super().__init__()
        self.tuning = tuning
        self.rounds: List[List[float]] = []
        self.transports: Optional[List[str]] = None
        self._deadline = deadline
        self._environ = {**environ, **tuning.settings}
        self._workers: List[Worker] = []

    def sample(self) -> List[float]:
        """The one-way seconds of each size."""
        raise NotImplementedError

    def resident_bytes(self) -> int:
        return sum(worker.resident_bytes() for worker in self._workers)

    @property
    def by_size(self) -> List[List[float]]:
        return [list(times) for times in zip(*self.rounds)]


class PerftestSampler(Sampler):
    def __init__(
        self, tuning: Tuning, deadline: float, environ: Mapping[str, str], libucp: str
    ) -> None:
        super().__init__(tuning, deadline, environ)
        self._libucp = libucp

    def sample(self) -> List[float]:
        deadline = min(self._deadline, time.monotonic() + LONGEST_SAMPLE)
        return perftest.measure(self._libucp, PERFTEST_PLAN, deadline, self._environ)


class BindingSampler(Sampler):
    """Its two processes wait between rounds, since starting CUDA can take longer than a sample."""

    def __init__(
        self,
        tuning: Tuning,
        deadline: float,
        environ: Mapping[str, str],
        binding: str,
        address: str,
    ) -> None:
        super().__init__(tuning, deadline, environ)
        self._binding, self._address = binding, address

    def _start(self) -> None:
        link = transfer.Link(self._binding, self._deadline, self._environ, plan=PLAN)
        self.callback(self._workers.clear)
        self._workers += [self.enter_context(link.listener()), self.enter_context(link.sender())]
        listener, sender = self._workers
        moved = transfer.verify(sender, self._address, transfer.port_of(listener), LONGEST_SAMPLE)
        self.transports = moved["transports"]

    def sample(self) -> List[float]:
        if not self._workers:
            self._start()
        for worker in self._workers:
            worker.resume()
        self._workers[-1].tell("sample")
        seconds: List[float] = self._workers[-1].answer(LONGEST_SAMPLE)["seconds"]
        # Stopped, or one that polls would take a core from the others.
        for worker in self._workers:
            worker.pause()
        return seconds
