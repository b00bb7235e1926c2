"""Runs a worker until a deadline, and turns each way it can fail into a sentence."""

import contextlib
import json
import math
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, Iterator, Mapping, Optional, Sequence, Type

from ..facts.codec import T, decode
from ..facts.link import CRASHED
from ..facts.ucx_log import ABOUT_UNUSED, PREFIX, TABLE_LINE
from ..system import libc
from .protocol import Raised

WORKER = str(Path(__file__).with_name("__main__.py"))
LOG_LINES_SHOWN = 6
# UCX may retry what cannot work for ever, and print an error each time.
FLOOD_BYTES, FLOOD_ERRORS, SECONDS_BETWEEN_LOOKS = 64 << 10, 100, 1.0
SECONDS_TO_DIE = 0.5


class WorkerFailure(Exception):
    def __init__(self, text: str, timed_out: bool = False, data_changed: bool = False) -> None:
        super().__init__(text)
        self.timed_out, self.data_changed = timed_out, data_changed


class Interrupted(BaseException):
    """A signal has asked the check to end. As this unwinds, it ends the workers too."""


def end(process: "subprocess.Popen[bytes]") -> Optional[int]:
    """Kills the process, and returns its status, or None if it is stuck in a driver."""
    process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_DIE)
    return process.returncode


class Worker:
    def __init__(
        self, role: str, deadline: float, environ: Mapping[str, str], runner: Sequence[str] = ()
    ) -> None:
        """Starts a worker. `runner` has the arguments of a Python program that is to start it."""
        self.deadline = deadline
        self._log = tempfile.TemporaryFile()
        # A pipe of their own for the answers, since UCX and Python's start-up files print.
        (reader, answers), (requests, writer) = os.pipe(), os.pipe()
        self._answers = os.fdopen(reader, "rb", buffering=0)
        self._requests = os.fdopen(writer, "wb", buffering=0)
        try:
            self._process = subprocess.Popen(
                [sys.executable, *runner, WORKER, str(self._time_left()), str(answers), role],
                pass_fds=[answers],
                stdin=requests,
                stdout=self._log,
                stderr=self._log,
                env=environ,
                preexec_fn=libc.die_with_parent if runner else None,
            )
        finally:
            os.close(requests)
            os.close(answers)

    def end(self) -> None:
        end(self._process)

    def set_awake(self, awake: bool) -> None:
        self._process.send_signal(signal.SIGCONT if awake else signal.SIGSTOP)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        with self._log, self._answers, self._requests:
            end(self._process)

    def _time_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def tell(self, message: Any) -> None:
        """Sends the worker a request, which is one of the dataclasses of `protocol`."""
        try:
            self._requests.write(json.dumps(asdict(message)).encode() + b"\n")
        except BrokenPipeError:
            pass  # answer() says why it ended.

    def _wait(self, until: float) -> None:
        while not self.has_answer(min(SECONDS_BETWEEN_LOOKS, max(0.0, until - time.monotonic()))):
            if time.monotonic() >= until:
                raise self._failure("no answer before the timeout", timed_out=True)
            if self.printed(FLOOD_BYTES).count("UCX  ERROR") > FLOOD_ERRORS:
                self.end()
                raise self._failure("UCX prints errors without end")

    def answer(self, kind: Type[T], timeout: float = math.inf) -> T:
        self._wait(time.monotonic() + min(timeout, self._time_left()))
        line = self._answers.readline()
        if not line:
            status = end(self._process)
            if status and status < 0:
                raise self._failure(f"{CRASHED} ({signal.strsignal(-status)})")
            raise self._failure(f"ended with status {status}")
        fields = json.loads(line)
        if "error" in fields:
            raised = decode(Raised, fields)
            raise self._failure(raised.error, data_changed=raised.data_changed)
        return decode(kind, fields)

    def has_answer(self, seconds: float = 0.0) -> bool:
        """Returns whether `answer` would return or fail within that time."""
        return bool(select.select([self._answers], [], [], seconds)[0])

    def printed(self, last_bytes: int = sys.maxsize) -> str:
        # Without a seek, which would move the place at which the worker writes.
        descriptor = self._log.fileno()
        size = os.fstat(descriptor).st_size
        return os.pread(descriptor, min(size, last_bytes), max(0, size - last_bytes)).decode(
            errors="replace"
        )

    def _failure(self, cause: str, **kind: bool) -> WorkerFailure:
        lines = self.printed(FLOOD_BYTES).splitlines()
        # Unused variables are reported apart, without those that the binding itself sets.
        kept = (
            line for line in lines if not (TABLE_LINE.match(line) or ABOUT_UNUSED.search(line))
        )
        last = dict.fromkeys(PREFIX.sub("", line) for line in [*kept][-LOG_LINES_SHOWN:])
        return WorkerFailure("\n".join([cause, *("  | " + line for line in last)]), **kind)


@contextlib.contextmanager
def dask_task(
    options: Sequence[str], deadline: float, environ: Mapping[str, str]
) -> Iterator[Worker]:
    """Starts a task of `ucx-dask run`. On task 0, the answers are those of its script."""
    # The task may be killed, and could then not remove its own scratch.
    with tempfile.TemporaryDirectory(prefix="ucx-py-check-") as scratch:
        runner = ["-m", "ucx_dask", "run", *options]
        with Worker("dask_script", deadline, {**environ, "TMPDIR": scratch}, runner) as task:
            yield task
