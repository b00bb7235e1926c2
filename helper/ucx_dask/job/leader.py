"""Task 0 leads, beside its worker: it gathers the tasks, runs the script, and ends the job."""

import asyncio
import contextlib
import importlib.util
import itertools
import logging
import os
import signal
import sys
from typing import Any, Callable, Coroutine, Dict, List, Optional, Set

import dask.config
from distributed import Security
from distributed.comm import get_address_host, listen
from ucx_check.checks.finding import MOST_NAMES, names
from ucx_check.system import libc

from .. import config, report
from ..connections import PREFIX
from . import JobError, Options, is_time_to_say, say, share, summary
from .meeting import Meeting
from .messages import Channel, Lost, Message
from .scheduler import JobScheduler

# A nanny kills a worker that has not closed in five.
SECONDS_FOR_TASKS_TO_END = 10.0
SECONDS_FOR_THE_SCRIPT_TO_END = 3.0
MOST_WORKERS_FOR_A_HEAD_START = 8
USERS_TLS_FILES = "distributed.comm.tls"


def _say_whose_key(security: Security, has_other_nodes: bool) -> None:
    if ca_file := dask.config.get(f"{USERS_TLS_FILES}.ca-file", None):
        say(
            f"Dask's configuration names TLS files ({USERS_TLS_FILES}), so the job uses those and "
            f"no key of its own. Whoever has a certificate from {ca_file} can join it."
        )
    if security.require_encryption and has_other_nodes:
        say(
            "Dask's configuration requires encryption (distributed.comm.require-encryption), so "
            "TLS carries all data between nodes, and RDMA none."
        )


class Leader:
    def __init__(self, options: Options, meeting: Meeting, environ: Dict[str, str]) -> None:
        """Prepares the job. `environ` is the environment that the script gets."""
        self._options, self._meeting, self._environ = options, meeting, environ
        self._scheduler = JobScheduler()
        self._channels: Dict[int, Channel] = {}
        self._hellos: Dict[int, Dict[str, Any]] = {}
        self._ready: Set[int] = set()
        self._counts: Dict[int, List[Dict[str, Any]]] = {}
        self._gone: Set[int] = set()
        self._changed = asyncio.Event()
        self._script: Optional[asyncio.subprocess.Process] = None
        self._tasks: Set[asyncio.Task[None]] = set()
        # The first cause for which the job must end.
        self._failure: asyncio.Future[JobError] = asyncio.get_running_loop().create_future()

    def fail(self, error: JobError) -> None:
        if not self._failure.done():
            self._failure.set_result(error)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        async def guarded() -> None:
            try:
                await work
            except JobError as error:
                self.fail(error)

        self._tasks.add(asyncio.ensure_future(guarded()))

    async def open(self, key: str) -> str:
        """Starts the scheduler, invites the tasks, and returns the address that they dial."""
        options, security = self._options, Security()
        _say_whose_key(security, self._meeting.is_launched)
        is_local = not (self._meeting.is_launched or options.interface)
        await self._scheduler.start(
            {
                "protocol": PREFIX[:-3],
                "port": 0,
                "host": "127.0.0.1" if is_local else None,
                "interface": options.interface or None,
                "dashboard": bool(importlib.util.find_spec("bokeh")),
                "dashboard_address": options.dashboard_address,
            }
        )
        host = get_address_host(self._scheduler.scheduler.address)
        arguments = security.get_listen_args("scheduler")
        self._listener = await listen(f"{PREFIX}{host}:0", self._accept, **arguments)
        self._meeting.invite(self._listener.contact_address, key)
        return str(self._listener.contact_address)

    async def _accept(self, comm: Any) -> None:
        self._in_background(self._serve(Channel(comm)))

    async def _serve(self, channel: Channel) -> None:
        try:
            _, hello = await channel.receive()
        except Lost:
            return channel.comm.abort()
        rank = hello["rank"]
        self._channels[rank], self._hellos[rank] = channel, hello
        self._in_background(channel.keep_alive())
        try:
            while True:
                self._changed.set()
                kind, content = await channel.receive()
                if kind is Message.READY:
                    self._ready.add(rank)
                elif kind is Message.FAILED:
                    self.fail(JobError(*content))
                elif kind is Message.ENDED:
                    self._counts[rank] = content
        except Lost as cause:
            raise JobError(f"Lost {self._name([rank])}: {cause}.") from None
        finally:
            self._gone.add(rank)
            self._changed.set()

    def _name(self, ranks: List[int]) -> str:
        return names(
            (f"task {rank} on {self._hellos[rank]['host']}" for rank in ranks), MOST_NAMES
        )

    async def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        async def wait() -> None:
            while not condition():
                self._changed.clear()
                await self._changed.wait()

        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(wait(), seconds)
        return condition()

    async def _gather_tasks(self) -> None:
        meeting = self._meeting
        for seconds in itertools.count(1):
            if await self._until(lambda: len(self._channels) == meeting.task.size, 1):
                return await asyncio.to_thread(meeting.close)
            awaited = meeting.awaited(self._channels)
            await asyncio.to_thread(meeting.check_heartbeats, awaited)
            if is_time_to_say(seconds):
                say(f"Waiting for {await asyncio.to_thread(meeting.describe, awaited)}.")

    def _start_workers(self) -> int:
        hellos = [self._hellos[rank] for rank in sorted(self._hellos)]
        workers = [hello for hello in hellos for _ in range(hello["workers"])]
        places = iter(share.places(*zip(*((each["host"], each["cores"]) for each in workers))))
        for hello in hellos:
            own = [list(next(places)) for _ in range(hello["workers"])]
            start = self._scheduler.scheduler.address, len(workers), own
            self._channels[hello["rank"]].send(Message.START, start)
        return len(workers)

    async def _await_workers(self, count: int) -> None:
        for seconds in itertools.count(1):
            if await self._until(lambda: len(self._ready) == len(self._hellos), 1):
                break
            if is_time_to_say(seconds):
                say(
                    f"Waiting for the workers of {self._name(self._meeting.awaited(self._ready))}."
                )
        hosts = names((self._hellos[rank]["host"] for rank in sorted(self._hellos)), MOST_NAMES)
        say(f"{count} {'worker' if count == 1 else 'workers'} on {hosts}.")
        self._say_way_to_dashboard()
        self._scheduler.admit_clients()

    def _say_way_to_dashboard(self) -> None:
        if not importlib.util.find_spec("bokeh"):
            return
        server: Any = self._scheduler.scheduler.http_server
        host = self._meeting.host
        login = os.environ.get("SLURM_SUBMIT_HOST") or os.environ.get("PBS_O_HOST")
        jump = f"-J {login} " if login and login != host else ""
        bound = "localhost" if server.address in ("0.0.0.0", "::") else server.address
        say(
            f"The dashboard is at http://{bound}:{server.port}/status on {host}. To see it at "
            "http://localhost:8787/status, run on your own computer, not on a shared one: "
            f"ssh {jump}-L 8787:{bound}:{server.port} {host}"
        )

    async def _run_script(self) -> int:
        await self._gather_tasks()
        workers = self._start_workers()
        # The script imports Dask while a few workers do. For many, its Client() would time out.
        if not self._meeting.is_launched and workers <= MOST_WORKERS_FOR_A_HEAD_START:
            await self._start_script(workers)
        await self._await_workers(workers)
        self._in_background(self._scheduler.watch_memory())
        status = await (self._script or await self._start_script(workers)).wait()
        return status if status >= 0 else 128 - status

    async def _start_script(self, workers: int) -> asyncio.subprocess.Process:
        environ = {
            config.variable(config.PEERS): str(config.count(config.PEERS) or workers),
            **self._environ,
            "DASK_SCHEDULER_ADDRESS": self._scheduler.scheduler.address,
        }
        self._script = await asyncio.create_subprocess_exec(
            sys.executable, *self._options.script, env=environ, preexec_fn=libc.die_with_parent
        )
        return self._script

    async def _stop_script(self, failure: JobError) -> None:
        script = self._script
        if not script or script.returncode is not None:
            return
        # A terminal has sent Ctrl-C to the script too, which may be clearing up.
        steps = [None] if failure.status == 128 + signal.SIGINT else []
        for step in [*steps, script.terminate, script.kill]:
            with contextlib.suppress(asyncio.TimeoutError, ProcessLookupError):
                if step:
                    step()
                await asyncio.wait_for(script.wait(), SECONDS_FOR_THE_SCRIPT_TO_END)
                return

    async def _end_cluster(self) -> None:
        """Closes the workers first, since one that outlives its scheduler logs tracebacks."""
        logging.disable()
        for channel in self._channels.values():
            channel.send(Message.END)

        # Under some launchers, this task's status would be lost if another still ran.
        def have_ended() -> bool:
            return all(rank in (self._gone if rank else self._counts) for rank in self._channels)

        await self._until(have_ended, SECONDS_FOR_TASKS_TO_END)
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._scheduler.close(), SECONDS_FOR_THE_SCRIPT_TO_END)
        self._listener.stop()

    @property
    def has_stragglers(self) -> bool:
        """Returns whether some task may never end by itself."""
        others = range(1, self._meeting.task.size)
        return any(rank not in self._gone or self._channels[rank].is_silent for rank in others)

    async def run(self) -> int:
        """Returns the status of the job, and has by then said all that there is to say."""
        script = asyncio.ensure_future(self._run_script())
        awaited: List[asyncio.Future[Any]] = [script, self._failure]
        await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        if script.done() and isinstance(error := script.exception(), JobError):
            self.fail(error)
        failure = self._failure.result() if self._failure.done() else None
        if failure:
            script.cancel()
            if str(failure):
                say(str(failure))
            self._meeting.close()
            await self._stop_script(failure)
        await self._end_cluster()
        status = failure.status if failure else script.result()
        if self._scheduler.was_used:
            workers = itertools.chain.from_iterable(self._counts.values())
            say(summary.last_line([report.totals(), *workers]))
        elif not status:
            say(summary.NEVER_USED)
        return status
