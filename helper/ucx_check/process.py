"""Runs a worker until a deadline, and turns each way it can fail into a sentence."""

import json
import math
import resource
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, Mapping

from . import worker

LOG_LINES_SHOWN = 6


class WorkerFailure(Exception):
    pass


class Interrupted(BaseException):
    """Raised on SIGINT or SIGTERM. Leaving by an exception ends the workers too."""


class Worker:
    def __init__(
        self, role: str, deadline: float, environ: Mapping[str, str], **arguments: object
    ) -> None:
        self._deadline = deadline
        self._log = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            [sys.executable, worker.__file__, str(self._time_left()), role],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environ,
            bufsize=0,
        )
        self.tell(arguments)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        with self._log, self._process:
            self._process.kill()

    def _time_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def pause(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]
        return int(pages) * resource.getpagesize()

    def tell(self, value: object) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(json.dumps(value).encode() + b"\n")
        except BrokenPipeError:
            pass  # answer() says why it ended.

    def answer(self, patience: float = math.inf) -> Dict[str, Any]:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], min(patience, self._time_left()))[0]:
            raise self._failure("no answer before the timeout")
        line = self._process.stdout.readline()
        if not line:
            self._process.kill()
            status = self._process.wait()
            if status < 0:
                raise self._failure(f"crashed ({signal.strsignal(-status)})")
            raise self._failure(f"ended with status {status}")
        fields: Dict[str, Any] = json.loads(line)
        if "error" in fields:
            raise self._failure(fields["error"])
        return fields

    def _failure(self, cause: str) -> WorkerFailure:
        self._log.seek(0)
        log = self._log.read().decode(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
        return WorkerFailure("\n".join([cause, *("  | " + line for line in log)]))
