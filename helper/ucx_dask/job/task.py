"""Runs one task of the job, from its meeting to its exit. It leaves no key, file or process."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable, Dict, Iterator, List, Optional

import dask.config
import psutil

from .. import certificate, config
from . import ENDING_SIGNALS, JobError, Options, interruption, say, share
from .leader import Leader
from .meeting import Meeting
from .workers import Workers, root_cause


@contextlib.contextmanager
def _file_in_memory() -> Iterator[Path]:
    """Gives a path that the user's processes can open while this one lives, however that ends."""
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        yield Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")


@contextlib.contextmanager
def _scratch(options: Options, host: str) -> Iterator[str]:
    given = options.local_directory or dask.config.get("temporary-directory", None)
    parent = given or os.environ.get("SLURM_TMPDIR") or tempfile.gettempdir()
    try:
        os.makedirs(parent, exist_ok=True)
        directory = tempfile.TemporaryDirectory(prefix="ucx-dask-", dir=parent)
    except OSError as error:
        text = f"{host} cannot spill to {parent}: {error.strerror}. Give --local-directory."
        raise JobError(text) from None
    with directory as path:
        yield path


def _kill_descendants(key_file: Path, inherited: List[psutil.Process]) -> None:
    """Kills what the task has started. An orphan is known by the variable that names the key.

    `inherited` are the shell's, such as the reader of `> >(gzip)`, and stay.
    """
    found = set()
    for child in set(psutil.Process().children()).difference(inherited):
        with contextlib.suppress(psutil.Error):
            found.update([child, *child.children(recursive=True)])
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(config.variable(config.KEY_FILE)) == str(key_file):
                found.add(process)
    for process in found - {psutil.Process()}:
        # Python's own helper ends with this process, and must first remove its semaphores.
        with contextlib.suppress(psutil.Error):
            if "multiprocessing.resource_tracker" not in " ".join(process.cmdline()):
                process.kill()


def _end_slurms_step() -> None:
    """Cancels the step, since srun would wait for a task that hangs until the time limit."""
    # Otherwise the step is that of a shell, of another launcher or of the check.
    if os.environ.get("SLURM_TASK_PID") == str(os.getpid()) and "SLURM_STEP_ID" in os.environ:
        step = "{SLURM_JOB_ID}.{SLURM_STEP_ID}".format_map(os.environ)
        with contextlib.suppress(OSError):
            subprocess.run(["scancel", "--signal=KILL", step])


class _Task:
    def __init__(self, options: Options, meeting: Meeting, key_file: Path, counts: Path) -> None:
        self._options, self._meeting, self._key_file, self._counts = (
            options,
            meeting,
            key_file,
            counts,
        )
        self._signal: Optional[JobError] = None
        self.has_stragglers = False
        # Until a leader can end the job in order, a signal ends this task at once.
        self._fail: Callable[[JobError], object] = lambda _: False

    async def run(self, environ: Dict[str, str]) -> int:
        main = asyncio.current_task()
        assert main

        def on_signal(number: int) -> None:
            rank, host = self._meeting.task.rank, self._meeting.host
            self._signal = interruption(number, f", to task {rank} on {host}" if rank else "")
            if self._fail(self._signal) is False:
                main.cancel()

        for number in ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        try:
            return await (self._follow() if self._meeting.task.rank else self._lead(environ))
        except asyncio.CancelledError:
            raise self._signal or JobError() from None
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise JobError(f"{self._meeting.host} cannot start: {root_cause(error)}.") from None

    async def _follow(self) -> int:
        address, key = await self._meeting.invitation()
        self._key_file.write_text(key)
        workers = Workers(self._options, self._meeting, self._counts)
        self._fail = workers.fail
        try:
            await workers.run(address)
        except JobError:
            self.has_stragglers = self._meeting.task.rank == 1
            raise
        # Only the leader's status counts, and another task's failure could cut its output short.
        return 0

    async def _lead(self, environ: Dict[str, str]) -> int:
        key = certificate.generate().decode()
        self._key_file.write_text(key)
        leader = Leader(self._options, self._meeting, environ)
        address = await leader.open(key)
        self._fail = leader.fail

        async def work() -> None:
            try:
                await Workers(self._options, self._meeting, self._counts).run(address)
            except JobError as error:
                leader.fail(error)

        workers = asyncio.ensure_future(work())
        try:
            return await leader.run()
        finally:
            self.has_stragglers = leader.has_stragglers
            workers.cancel()


def run(options: Options, meeting: Meeting) -> int:
    share.memory_limit(options.memory_limit)
    if not dask.config.get("logging", None) and not dask.config.get("distributed.logging", None):
        logging.getLogger("distributed").setLevel(logging.WARNING)
    inherited = psutil.Process().children()
    with contextlib.ExitStack() as held:
        key_file, counts = (held.enter_context(_file_in_memory()) for _ in range(2))
        os.environ[config.variable(config.KEY_FILE)] = str(key_file)
        # Dask's nannies add to the environment what is meant for workers alone.
        scripts_environ = dict(os.environ)
        scratch = held.enter_context(_scratch(options, meeting.host))
        dask.config.set({config.KEY_FILE: str(key_file), "temporary-directory": scratch})
        task = _Task(options, meeting, key_file, counts)
        sys.path.insert(0, options.script_directory)
        try:
            status = asyncio.run(task.run(scripts_environ))
        except JobError as error:
            status = error.status
            if str(error):
                say(str(error))
        finally:
            logging.disable()
            for number in ENDING_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            meeting.close()
            _kill_descendants(key_file, inherited)
    # Or Python would spend a tenth of a second on collecting Dask's modules, as it exits.
    gc.freeze()
    if task.has_stragglers and status:
        _end_slurms_step()
    return status
