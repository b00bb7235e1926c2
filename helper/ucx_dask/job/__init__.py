"""Runs the closed cluster that `ucx-dask run` starts for a script, and the check for itself.

Each task of the launcher runs a nanny and its worker. Task 0, the leader, also runs the scheduler
and the script. With no launcher, one task runs every nanny.
"""

import signal
import sys
from pathlib import Path
from typing import List, NamedTuple, Optional

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A task that is silent for this long is lost. With the clearing up, that is within a minute.
SECONDS_UNTIL_LOST = 45
HEARTBEAT_SECONDS = 3
# A wait says what it waits for after this long, and then each time that it has doubled.
SECONDS_BEFORE_SAYING = 20


class Options(NamedTuple):
    # The words for Python.
    script: List[str]
    # What Python puts first on the script's path. The cluster must find the same modules.
    script_directory: str
    workers: Optional[int]
    nthreads: Optional[int]
    memory_limit: Optional[str]
    interface: Optional[str]
    local_directory: Optional[Path]
    dashboard_address: str
    shared_dir: Optional[Path]


class JobError(Exception):
    """Ends the job. Its text is for the user, and is empty if another task has spoken."""

    def __init__(self, text: str = "", status: int = 1) -> None:
        super().__init__(text)
        self.status = status


def interruption(number: int, where: str = "") -> JobError:
    return JobError(f"The job was ended by {signal.Signals(number).name}{where}.", 128 + number)


def say(text: str) -> None:
    print(f"ucx-dask: {text}", file=sys.stderr, flush=True)


def is_time_to_say(seconds: int) -> bool:
    times, rest = divmod(seconds, SECONDS_BEFORE_SAYING)
    return not rest and bin(times).count("1") == 1
