"""Starts a task's workers when the leader says so, and ends them."""

import asyncio
import contextlib
import json
import logging
import os
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence

import dask.config
from dask.system import CPU_COUNT
from distributed import Nanny, Security
from distributed.comm import connect, get_address_host
from distributed.core import Status
from distributed.deploy.utils import nprocesses_nthreads
from distributed.diagnostics import nvml
from ucx_check.cluster import launchers

from .. import config
from . import JobError, Options, share, worker_preload
from .meeting import Meeting
from .messages import Channel, Lost, Message

LOST_THE_SCHEDULER = ("worker-handle-scheduler-connection-broken", "worker-heartbeat-missing")
MOST_RESTARTS_IN_A_ROW = 3
BLAS_VARIABLES = ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def root_cause(error: BaseException) -> str:
    """Returns the first error's text. Dask's wrappers say only that something failed to start."""
    while error.__cause__ and not str(error).startswith("Timed out"):
        error = error.__cause__
    return str(error).rstrip(".") or type(error).__name__


def _gpus() -> List[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
    return list(map(str, range(nvml.device_get_count())))


class _Nanny(Nanny):
    """This nanny tells the failures that must end the job from those that a restart mends."""

    # Why it has closed.
    reason = ""
    # The first start must succeed, since Dask would wait for it even after a restart.
    _starts_left = 1

    def __init__(self, give_up: Callable[[], object], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._give_up = give_up

    async def instantiate(self) -> Status:
        """Gives up a worker that dies as it starts.

        Dask would start it again for ever (dask/distributed#1879).
        """
        status = Status.failed
        if self._starts_left:
            self._starts_left -= 1
            status = await super().instantiate()
        if status == Status.running:
            self._starts_left = MOST_RESTARTS_IN_A_ROW
        elif not self._starts_left:
            self._give_up()
        return status

    def close_gracefully(self, reason: str = "nanny-close-gracefully") -> None:
        """Ignores a lost scheduler, so that the worker restarts until the leader ends the job."""
        if reason not in LOST_THE_SCHEDULER:
            super().close_gracefully(reason)

    async def close(self, timeout: float = 5, reason: str = "nanny-close") -> Any:  # type: ignore[override]
        self.reason = self.reason or reason
        return await super().close(timeout, reason)


class Workers:
    def __init__(self, options: Options, meeting: Meeting, counts_file: Path) -> None:
        self._options, self._meeting, self._counts_file = options, meeting, counts_file
        self._is_task = not options.workers and launchers.is_launched(os.environ)
        self._is_task |= meeting.is_launched
        self._count = 1 if self._is_task else options.workers or nprocesses_nthreads()[0]
        self._nannies: List[_Nanny] = []
        self._channel: Optional[Channel] = None
        self._where = f"task {meeting.task.rank} on {meeting.host}"

    def fail(self, error: JobError) -> bool:
        """Tells the leader, which then ends the job. It returns False if there is none yet."""
        if self._channel:
            self._channel.send(Message.FAILED, (str(error), error.status))
        return bool(self._channel)

    def _nanny(self, scheduler: str, name: int, place: share.Place, gpus: List[str]) -> _Nanny:
        own = share.share(self._options, os.environ, place, self._is_task, gpus)
        is_local = get_address_host(scheduler) == "127.0.0.1" and not self._options.interface
        dies = JobError(
            f"The worker of {self._where} dies as it starts. Look for a crash in what it imports "
            "or preloads, and for a lack of memory there."
        )
        return _Nanny(
            lambda: self.fail(dies),
            scheduler,
            name=name,
            nthreads=own.nthreads,
            memory_limit=own.memory_limit,
            env={**own.environ, worker_preload.COUNTS_VARIABLE: str(self._counts_file)},
            host="127.0.0.1" if is_local else None,
            interface=self._options.interface or None,
            preload=[*dask.config.get("distributed.worker.preload"), worker_preload.__name__],
            silence_logs=logging.getLogger("distributed").level,
            dashboard=False,
        )

    async def _run_nannies(self, scheduler: str, total: int, places: Sequence[Any]) -> None:
        assert self._channel
        dask.config.set({config.PEERS: config.count(config.PEERS) or total})
        if threads := os.environ.get("OMP_NUM_THREADS"):
            os.environ.update({name: os.environ.get(name, threads) for name in BLAS_VARIABLES})

        async def watch(nanny: _Nanny) -> None:
            await nanny.finished()
            if nanny.reason.endswith(("failed", "timeout")):
                raise RuntimeError("it has died, and does not start again")

        try:
            gpus = _gpus()
            for name, place in enumerate(places, self._meeting.task.rank):
                self._nannies.append(self._nanny(scheduler, name, share.Place(*place), gpus))
            await asyncio.gather(*(nanny.start() for nanny in self._nannies))
            self._channel.send(Message.READY)
            await asyncio.gather(*map(watch, self._nannies))
        except Exception as error:
            self.fail(JobError(f"The worker of {self._where} has failed: {root_cause(error)}."))

    async def _close_nannies(self) -> List[Dict[str, Any]]:
        logging.disable()
        await asyncio.gather(*(nanny.close() for nanny in self._nannies), return_exceptions=True)
        return list(map(json.loads, self._counts_file.read_text().splitlines()))

    async def _join(self, address: str) -> Channel:
        try:
            comm: Any = await connect(address, **Security().get_connection_args("worker"))
        except (OSError, RuntimeError) as error:
            raise JobError(
                f"{self._where.capitalize()} cannot reach {self._meeting.describe([0])}: "
                f"{root_cause(error)}. Give --interface a network that joins the nodes."
            ) from None
        # The leader takes this socket's end for the task's, so it stays open until the exit.
        os.dup(comm.stream.socket.fileno())
        cores = sorted(os.sched_getaffinity(0))[:CPU_COUNT]
        hello = {"rank": self._meeting.task.rank, "host": self._meeting.host, "cores": cores}
        channel = Channel(comm)
        channel.send(Message.HELLO, {**hello, "workers": self._count})
        return channel

    async def run(self, leaders_address: str) -> None:
        """Returns once the workers have ended. It raises JobError if the leader is lost."""
        leader = self._meeting.describe([0])
        channel = self._channel = await self._join(leaders_address)
        if self._meeting.task.rank:
            await asyncio.to_thread(self._meeting.leave)
        background = [asyncio.ensure_future(channel.keep_alive())]
        try:
            kind, content = await channel.receive()
            if kind is Message.START:
                background.append(asyncio.ensure_future(self._run_nannies(*content)))
                await channel.receive()
        except Lost as cause:
            # All the tasks have the same to say.
            is_speaker = self._meeting.task.rank == 1
            raise JobError(f"Lost {leader}, with the scheduler: {cause}." * is_speaker) from None
        finally:
            with contextlib.suppress(OSError):
                channel.send(Message.ENDED, await self._close_nannies())
            for task in background:
                task.cancel()
