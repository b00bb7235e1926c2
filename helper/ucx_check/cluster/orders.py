"""Once the ring has echoed, task 0 tells the others what to do next, by numbered notes.

Each task then looks for one note at a time, however many tasks there are.
"""

import itertools
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Callable, Dict, List, NamedTuple, Optional

from ..facts.codec import decode
from ..facts.link import HOST, GpuEcho, Speed, Transfer
from ..link.transfer import Socket
from ..worker.protocol import Plan
from . import notes
from .mailbox import Mailbox


class Target(NamedTuple):
    host: str
    addresses: List[str]
    socket: Optional[Socket] = None


@dataclass
class Order:
    # The name of a method of `agent.Agent`.
    action: str
    ranks: List[int]
    # If those tasks are to connect, each has a target.
    targets: List[Target] = field(default_factory=list)
    # These variables are set for what the order starts. None unsets one.
    settings: Dict[str, Optional[str]] = field(default_factory=dict)
    memory: str = HOST
    plan: Plan = field(default_factory=list)
    # This names the server that is to end.
    port: int = 0
    # If it is given, all other tasks stop their listeners, and those not in `ranks` their senders.
    listening: Optional[List[int]] = None
    # Whether a link is to be timed with less data, and so less exactly.
    brief: bool = False
    # The options of `ucx-dask run`.
    words: List[str] = field(default_factory=list)
    # What is left of the coordinator's time.
    seconds: float = 0.0


@dataclass
class Reply:
    """A task answers an order with this. It is empty if the task is done, or had no time."""

    error: Optional[str] = None
    data_changed: bool = False
    transfer: Optional[Transfer] = None
    speed: Optional[Speed] = None
    gpu_echo: Optional[GpuEcho] = None
    core_share: Optional[float] = None
    # A server that has started listens here.
    socket: Optional[Socket] = None


# It returns None for an order to other tasks.
Perform = Callable[[Order], Optional[Reply]]


class Dispatcher:
    """Task 0 gives its orders through this, and collects the replies."""

    def __init__(self, mailbox: Mailbox, perform: Perform, deadline: float) -> None:
        self._mailbox, self._perform, self.deadline = mailbox, perform, deadline
        self._numbers, self.directory = itertools.count(), mailbox.directory

    def tell(self, order: Order) -> int:
        """Posts the order, performs task 0's part of it, and returns the order's number."""
        number = next(self._numbers)
        order = replace(order, seconds=self.deadline - time.monotonic())
        self._mailbox.post(f"order.{number}", asdict(order))
        _reply(self._mailbox, number, order, self._perform)
        return number

    def _replies(self, order: Order, deadline: float) -> List[object]:
        mailbox, number = self._mailbox, self.tell(order)
        asked = set(order.ranks)
        mailbox.wait_for_all(
            lambda rank: rank not in asked or mailbox.has(f"reply.{number}.{rank}"), deadline
        )
        return [mailbox.read(f"reply.{number}.{rank}") for rank in order.ranks]

    def ask(self, order: Order) -> List[Reply]:
        """Returns the reply of each of the order's tasks. That of a late task is empty."""
        return [decode(Reply, note or {}) for note in self._replies(order, self.deadline)]

    def silent(self, order: Order, deadline: float) -> List[int]:
        """Gives the order, and returns the ranks that have not replied by the deadline."""
        return [
            rank for rank, note in zip(order.ranks, self._replies(order, deadline)) if not note
        ]


def _reply(mailbox: Mailbox, number: int, order: Order, perform: Perform) -> None:
    if reply := perform(order):
        mailbox.post(f"reply.{number}.{mailbox.task.rank}", asdict(reply))


def follow(mailbox: Mailbox, perform: Perform, deadline: float) -> None:
    """Performs task 0's orders in turn, until the run is over."""
    for number in itertools.count():
        name = f"order.{number}"
        mailbox.wait(
            lambda: mailbox.has(name) or mailbox.is_over() or notes.is_foreign(mailbox, 0),  # noqa: B023
            deadline,
        )
        if notes.is_foreign(mailbox, 0) or (note := mailbox.read(name)) is None:
            return
        _reply(mailbox, number, decode(Order, note), perform)
