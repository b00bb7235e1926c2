"""Carries the messages between the leader and a task, on a connection that lasts the job."""

import asyncio
import contextlib
import enum
from typing import Any, Tuple

from distributed.comm.core import CommClosedError

from ..comm import Comm
from . import HEARTBEAT_SECONDS, SECONDS_UNTIL_LOST


class Message(enum.IntEnum):
    # From a task: its rank, its host, its cores, and how many workers it has.
    HELLO = 0
    # From the leader: the scheduler's address, and the places of the task's workers.
    START = 1
    # From a task, once its workers have joined the scheduler.
    READY = 2
    # From a task: the text and the status of its JobError.
    FAILED = 3
    # From the leader.
    END = 4
    # From a task, once its workers have ended: their counts.
    ENDED = 5
    # From both.
    ALIVE = 6


class Lost(Exception):
    """The other end has gone, or is silent."""


class Channel:
    def __init__(self, comm: Comm) -> None:
        self.comm = comm
        self.is_silent = False

    def send(self, kind: Message, content: Any = None) -> None:
        with contextlib.suppress(CommClosedError):
            self.comm.put((kind.value, content))

    async def receive(self) -> Tuple[Message, Any]:
        """Returns the next message other than ALIVE, or raises Lost."""
        while True:
            reading = asyncio.ensure_future(self.comm.read())
            reading.add_done_callback(lambda done: done.cancelled() or done.exception())
            # Counted in steps, so that a job which is suspended as a whole loses no task.
            for _ in range(SECONDS_UNTIL_LOST // HEARTBEAT_SECONDS):
                if (await asyncio.wait([reading], timeout=HEARTBEAT_SECONDS))[0]:
                    break
            else:
                self.is_silent = True
                raise Lost(f"it has been silent for {SECONDS_UNTIL_LOST} s")
            if reading.exception():
                raise Lost("it has ended, or its node cannot be reached")
            kind, content = reading.result()
            if kind != Message.ALIVE:
                return Message(kind), content

    async def keep_alive(self) -> None:
        while not self.comm.closed():
            self.send(Message.ALIVE)
            await asyncio.sleep(HEARTBEAT_SECONDS)
