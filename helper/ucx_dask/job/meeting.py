"""Lets the tasks find the leader, through a private directory on a shared file system.

It holds the job's key, so it is removed as soon as every task has connected.
"""

import asyncio
import itertools
import os
import signal
import socket
import threading
import time
from pathlib import Path
from typing import Any, Container, Dict, Iterable, List, NoReturn, Optional, Tuple

from ucx_check.checks.finding import MOST_NAMES, names
from ucx_check.cluster import NodesError
from ucx_check.cluster.launchers import Task
from ucx_check.cluster.mailbox import Mailbox, SharedMailbox

from . import (
    ENDING_SIGNALS,
    HEARTBEAT_SECONDS,
    SECONDS_UNTIL_LOST,
    JobError,
    interruption,
    is_time_to_say,
    say,
)

INVITATION = "invitation"


def _interrupt(number: int, _: object) -> NoReturn:
    raise interruption(number)


class Meeting:
    def __init__(self, shared_dir: Optional[Path], task: Optional[Task]) -> None:
        self._mailbox = SharedMailbox(shared_dir, task, "ucx-dask") if task else Mailbox()
        self.task, self.is_launched = self._mailbox.task, bool(task)
        self.host = (self.task.nodes and os.environ.get("SLURMD_NODENAME")) or socket.gethostname()
        self._is_over = threading.Event()
        self._heartbeats = threading.Thread(target=self._post_heartbeats, daemon=True)
        # For each task that is awaited: its last heartbeat, and its age in seconds.
        self._seen: Dict[int, Tuple[Any, int]] = {}
        self._seconds_since_arrival = 0

    def __enter__(self) -> "Meeting":
        for number in ENDING_SIGNALS:
            # A signal that is ignored, as under nohup, stays ignored.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _interrupt)
        self._mailbox.join(time.monotonic())
        self._heartbeats.start()
        return self

    def _post_heartbeats(self) -> None:
        """Posts heartbeats from a thread, since importing Dask can outlast the timeout."""
        for count in itertools.count():
            try:
                self._mailbox.post(f"task.{self.task.rank}", [self.host, count])
            except NodesError:
                return
            if self._is_over.wait(HEARTBEAT_SECONDS):
                return

    def leave(self) -> None:
        self._is_over.set()
        self._heartbeats.join()

    def close(self) -> None:
        """Removes the directory, whether all have met or the meeting has failed."""
        if not self._is_over.is_set():
            self.leave()
            self._mailbox.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def invite(self, address: str, key: str) -> None:
        self._mailbox.post(INVITATION, [address, key])

    async def invitation(self) -> List[str]:
        """Waits for the leader's address and the job's key."""
        for seconds in itertools.count(1):
            ended = lambda: self._mailbox.has(INVITATION) or self._mailbox.is_over()  # noqa: E731
            await asyncio.to_thread(self._mailbox.wait, ended, time.monotonic() + 1)
            if isinstance(found := self._mailbox.read(INVITATION), list):
                return found
            if self._mailbox.is_over():
                break
            try:
                await asyncio.to_thread(self.check_heartbeats, [0])
            except JobError:
                # All the tasks have the same to say.
                if self._mailbox.claim_the_report():
                    raise
                self.leave()
                await asyncio.sleep(HEARTBEAT_SECONDS)
                break
            if self.task.rank == 1 and is_time_to_say(seconds):
                say(f"Waiting for {self.describe([0])} to start the scheduler.")
        raise JobError()

    def _host_of(self, rank: int) -> Optional[str]:
        note = self._mailbox.read(f"task.{rank}")
        return str(note[0]) if isinstance(note, list) else None

    def describe(self, ranks: Iterable[int]) -> str:
        """Names the tasks, with their nodes as far as those are known."""
        hosts = {rank: self._host_of(rank) for rank in ranks}
        text = names(
            (f"task {r} on {h}" if h else f"task {r}" for r, h in hosts.items()), MOST_NAMES
        )
        if not all(hosts.values()):
            arrived = list(filter(None, map(self._host_of, range(self.task.size))))
            if absent := [node for node in self.task.nodes if node not in arrived]:
                return f"{text} (of {names(absent, MOST_NAMES)})"
            return f"{text} (the others are on {names(arrived, MOST_NAMES)})"
        return text

    def awaited(self, connected: Container[int]) -> List[int]:
        return [rank for rank in range(self.task.size) if rank not in connected]

    def check_heartbeats(self, ranks: List[int]) -> None:
        """Raises JobError if one of these tasks is lost. It is to be called once a second."""
        if self._mailbox.is_over():
            raise JobError()
        # This also makes NFS look at the directory again.
        self._mailbox.wait(lambda: True, 0)
        self._seconds_since_arrival += 1
        for rank in ranks:
            if heartbeat := self._mailbox.read(f"task.{rank}"):
                if rank not in self._seen:
                    self._seconds_since_arrival = 0
                last, seconds = self._seen.get(rank, (None, 0))
                self._seen[rank] = heartbeat, seconds + 1 if heartbeat == last else 0
        if silent := [r for r in ranks if self._seen.get(r, (None, 0))[1] >= SECONDS_UNTIL_LOST]:
            raise JobError(f"Lost {self.describe(silent)} as it started. Look for a crash there.")
        absent = [rank for rank in ranks if rank not in self._seen]
        if absent and self._seconds_since_arrival >= SECONDS_UNTIL_LOST:
            raise JobError(
                f"Gave up waiting for {self.describe(absent)}. See that every node can start "
                f"ucx-dask, and shares {self._mailbox.shared_dir}. If not, give --shared-dir."
            )
