"""Once the ring has echoed, task 0 tells the others what to do next, by numbered notes.

Each task then looks for one note at a time, however many tasks there are.
"""

import itertools
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Callable, Dict, List, Optional

from ..protocol import HOST, Plan, decode
from ..report import GpuEcho, Speed
from .meeting import Meeting
from .notes import Door


@dataclass
class Cue:
    # The name of a method of `station.Station`.
    action: str
    ranks: List[int]
    # For each of those tasks, if it is to connect to a listener.
    doors: List[Door] = field(default_factory=list)
    # Of a server that is to start. None takes a variable away.
    settings: Dict[str, Optional[str]] = field(default_factory=dict)
    memory: str = HOST
    plan: Plan = field(default_factory=list)
    # Of a server that is to end.
    port: int = 0
    # If it is given, all other tasks stop their listeners, and those not in `ranks` their senders.
    listening: Optional[List[int]] = None
    # Whether a link is to be timed with less data, and so less exactly.
    brief: bool = False
    # What is left of the conductor's time.
    seconds: float = 0.0


@dataclass
class Reply:
    """With nothing in it, the task was done, or had no time."""

    error: Optional[str] = None
    speed: Optional[Speed] = None
    gpu_echo: Optional[GpuEcho] = None
    # Of a server that has started.
    door: Optional[Door] = None


# Gives None for a cue to other tasks.
Perform = Callable[[Cue], Optional[Reply]]


class Conductor:
    def __init__(self, meeting: Meeting, perform: Perform, deadline: float) -> None:
        self._meeting, self._perform, self.deadline = meeting, perform, deadline
        self._numbers = itertools.count()

    def tell(self, cue: Cue) -> int:
        """Gives the cue's number. Each task does its cues in that order."""
        number = next(self._numbers)
        cue = replace(cue, seconds=self.deadline - time.monotonic())
        self._meeting.post(f"cue.{number}", asdict(cue))
        _reply(self._meeting, number, cue, self._perform)
        return number

    def _replies(self, cue: Cue, deadline: float) -> List[object]:
        meeting, number = self._meeting, self.tell(cue)
        asked = set(cue.ranks)
        meeting.wait_for_all(
            lambda rank: rank not in asked or meeting.has(f"reply.{number}.{rank}"), deadline
        )
        return [meeting.read(f"reply.{number}.{rank}") for rank in cue.ranks]

    def ask(self, cue: Cue) -> List[Reply]:
        """The reply of each of the cue's tasks. One that is late has an empty one."""
        return [decode(Reply, note or {}) for note in self._replies(cue, self.deadline)]

    def silent(self, cue: Cue, deadline: float) -> List[int]:
        """Those of the cue's tasks that do not reply by then."""
        return [rank for rank, note in zip(cue.ranks, self._replies(cue, deadline)) if not note]


def _reply(meeting: Meeting, number: int, cue: Cue, perform: Perform) -> None:
    if reply := perform(cue):
        meeting.post(f"reply.{number}.{meeting.task.rank}", asdict(reply))


def follow(meeting: Meeting, perform: Perform, deadline: float) -> None:
    """Until the run is over."""
    for number in itertools.count():
        name = f"cue.{number}"
        meeting.wait(lambda: meeting.has(name) or meeting.is_over(), deadline)  # noqa: B023
        if (note := meeting.read(name)) is None:
            return
        _reply(meeting, number, decode(Cue, note), perform)
