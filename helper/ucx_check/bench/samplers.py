"""Measures the rows of the benchmark. Each takes one sample of every size in its turn."""

import contextlib
import time
from typing import List, NamedTuple, Optional

from ..link import perftest, transfer
from ..link.transfer import LinkConfig
from ..worker.protocol import BURST, PING, WAIT
from .network import Peer
from .tunings import Tuning
from .workloads import Workloads, shortened

# A sample that hangs must leave time for the others.
LONGEST_SAMPLE = 20.0


class Stage(NamedTuple):
    """All rows are measured with these in common."""

    config: LinkConfig
    workloads: Workloads
    libucp: str
    address: str
    other_node: Optional[Peer] = None


class Sampler:
    """A sampler starts new processes for each sample, since kept ones would hold the memory."""

    def __init__(self, tuning: Tuning, stage: Stage) -> None:
        self.tuning, self._stage = tuning, stage
        self.rounds: List[List[float]] = []
        self.transports: Optional[List[str]] = None
        # This is the share of a core that is used while a receive waits.
        self.waiting_cpu: Optional[float] = None
        self._config = stage.config.changed(tuning.settings)

    def sample(self) -> List[float]:
        """Returns the one-way seconds of each size, and then of each of many messages, if any."""
        raise NotImplementedError

    def _deadline(self) -> float:
        return min(self._config.deadline, time.monotonic() + LONGEST_SAMPLE)

    @property
    def by_size(self) -> List[List[float]]:
        return [list(times) for times in zip(*self.rounds)][: len(self._stage.workloads.ping_pong)]

    @property
    def of_many(self) -> List[float]:
        return [times[-1] for times in self.rounds]


class PerftestSampler(Sampler):
    def sample(self) -> List[float]:
        stage, plan = self._stage, self._stage.workloads.for_perftest
        config = self._config
        test = perftest.Test(stage.libucp, plan, config.memory, self._deadline(), config.environ)
        if stage.other_node:
            with stage.other_node.perftest(self.tuning, plan) as socket:
                return perftest.client(test, stage.address, socket.port)
        with perftest.server(test) as port:
            return perftest.client(test, "127.0.0.1", port)


class BindingSampler(Sampler):
    def sample(self) -> List[float]:
        stage, other_node = self._stage, self._stage.other_node
        plan = stage.workloads.ping_pong
        if self.rounds:
            plan = shortened(plan, [min(times) for times in self.by_size])
        with contextlib.ExitStack() as held:
            far = None
            if other_node:
                far = held.enter_context(other_node.listener(self.tuning))
            link, listener = transfer.ends(self._config, held, far)
            link.deadline = self._deadline()
            self.transports = link.echo(listener, [stage.address]).transports
            link.deadline = self._deadline()
            times = link.time(PING, plan) + link.time(BURST, stage.workloads.many)
            if self.waiting_cpu is None:
                (self.waiting_cpu,) = link.time(WAIT, [(0, 0)])
            return times
