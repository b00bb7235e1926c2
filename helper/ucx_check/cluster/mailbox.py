"""Passes notes between the tasks of one run."""

import contextlib
import hashlib
import json
import os
import shutil
import socket
import tempfile
import time
from pathlib import Path
from typing import Callable, Dict, Iterator, Optional

from . import NodesError
from .launchers import Task

FIRST_PAUSE, GROWTH, LONGEST_PAUSE = 0.005, 1.1, 0.2
VERDICT = "verdict"


class Mailbox:
    """This mailbox serves a task that is alone, and so waits for nobody."""

    task, shared_dir, directory = Task(0, 1, "", []), "", Path()
    # Whether others may be waiting for this task.
    joined = False

    def __init__(self) -> None:
        self._notes: Dict[str, object] = {}

    def join(self, deadline: float) -> None:
        pass

    def post(self, name: str, content: object) -> None:
        self._notes[name] = content

    def read(self, name: str) -> object:
        """Returns the content of the note, or None if there is no such note."""
        return self._notes.get(name)

    def has(self, name: str) -> bool:
        return name in self._notes

    def is_over(self) -> bool:
        return self.has(VERDICT)

    def wait(self, condition: Callable[[], object], deadline: float) -> bool:
        return bool(condition())

    def wait_for_all(self, condition: Callable[[int], bool], deadline: float) -> bool:
        """Waits until the condition holds for each rank, and returns whether it does.

        It asks about one rank at a time, so a poll costs the same however many there are.
        """
        pending = list(range(self.task.size))

        def none_pending() -> bool:
            while pending and condition(pending[-1]):
                pending.pop()
            return not pending

        return self.wait(none_pending, deadline)

    def claim_the_report(self) -> bool:
        """Returns True to the first task that asks, which is then the one to report."""
        return True

    def leave(self) -> None:
        pass

    def close(self) -> None:
        pass


class SharedMailbox(Mailbox):
    """This mailbox is a private directory on a file system that the nodes share."""

    def __init__(self, given: Optional[Path], task: Task, command: str = "ucx-py-check") -> None:
        if not task.run and not given:
            raise NodesError(
                "This launcher gives the run no name, so two runs could mix.",
                "Give --shared-dir a directory that only this run uses.",
            )
        shared_dir = Path(os.path.abspath(given or os.curdir))
        name = hashlib.sha256(os.fsencode(f"{os.getuid()} {task.size} {task.run}")).hexdigest()
        self.directory = shared_dir / f".{command}-{name[:16]}"
        self.task, self.shared_dir = task, str(shared_dir)
        self._presence, self._uid = self.directory / f"present.{task.rank}", os.getuid()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            host = socket.gethostname()
            raise NodesError(
                f"{host} cannot write in {self.directory.parent}: {error.strerror}.",
                "Start in a directory that every node can write, or give --shared-dir.",
            ) from None

    def join(self, deadline: float) -> None:
        taken = NodesError(
            f"{self.directory} belongs to another run.",
            "If one is running in this step, give each its own --shared-dir. If not, remove it.",
        )
        # An earlier check of the same step may be clearing up, and its verdict is not ours.
        if not self.wait(lambda: not self.has(VERDICT), deadline):
            raise taken
        with self._writing():
            self.directory.mkdir(mode=0o700, exist_ok=True)
            try:
                self._presence.touch(exist_ok=False)
            except FileExistsError:
                raise taken from None
            # The owner is not compared with our own id, which NFS may squash.
            self._uid = self._presence.stat().st_uid
            if self.directory.lstat().st_uid != self._uid:
                self._presence.unlink()
                raise taken
            self.joined = True

    def post(self, name: str, content: object) -> None:
        """Writes a note, which readers see whole or not at all. After the run, it does nothing."""
        try:
            with self._writing():
                # It is new, and closed to others even if one of them has swapped the directory.
                descriptor, draft = tempfile.mkstemp(prefix="draft.", dir=self.directory)
                with open(descriptor, "w") as file:
                    json.dump(content, file)
                os.replace(draft, self.directory / name)
        except NodesError:
            if not self.is_over():
                raise

    def read(self, name: str) -> object:
        try:
            with open(self.directory / name) as file:
                is_ours = os.fstat(file.fileno()).st_uid == self._uid
                return json.load(file) if is_ours else None
        except OSError:
            return None

    def has(self, name: str) -> bool:
        return os.path.exists(self.directory / name)

    def is_over(self) -> bool:
        return self.has(VERDICT) or not os.path.exists(self._presence)

    def wait(self, condition: Callable[[], object], deadline: float) -> bool:
        pause = FIRST_PAUSE
        while True:
            # Opening a directory makes NFS forget which files were not in it.
            with contextlib.suppress(OSError):
                os.close(os.open(self.directory, os.O_RDONLY))
            if condition():
                return True
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            time.sleep(min(pause, left))
            pause = min(pause * GROWTH, LONGEST_PAUSE)

    def claim_the_report(self) -> bool:
        try:
            (self.directory / "reporter").mkdir()
        except OSError:
            return False
        return True

    def leave(self) -> None:
        with contextlib.suppress(OSError):
            self._presence.unlink()

    def close(self) -> None:
        # Renamed first, so that a late task cannot write into what is being removed.
        closed = self.directory.with_suffix(f".closed-{self.task.rank}")
        with contextlib.suppress(OSError):
            self.directory.rename(closed)
        shutil.rmtree(closed, ignore_errors=True)
