"""Runs the job's scheduler in a thread of its own, so that a large graph silences no task."""

import asyncio
import functools
import inspect
import logging
import threading
import time
from typing import Any, Callable, Coroutine, Dict, Optional, TypeVar

from dask.utils import format_bytes
from distributed import Scheduler, SchedulerPlugin
from distributed.core import Status

from . import JobError, say

Result = TypeVar("Result")

FIRST_CALLS_OF_A_CLIENT = ("identity", "register-client")
# Workers also pause while they spill, and then go on by themselves.
SECONDS_PAUSED_BEFORE_SAYING, SECONDS_PAUSED_BEFORE_FAILING = 10, 300
SECONDS_FOR_WORKERS_TO_CLOSE = 5.0
RAISE_THE_LIMIT = "Give the job more memory or fewer workers, or look for a leak in its tasks."


class _Usage(SchedulerPlugin):
    name = "ucx-dask run"
    has_had_a_client = False

    def add_client(self, scheduler: Scheduler, client: str) -> None:
        self.has_had_a_client = True


class _OrderlyShutdown(SchedulerPlugin):
    """This closes the workers before their scheduler when a script calls `client.shutdown()`.

    Dask closes all at once, so that a last heartbeat may find its worker unknown, and log that.
    """

    name = "ucx-dask shutdown"

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    async def before_close(self) -> None:
        # Dask would report each worker's end as a loss.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)

    async def close(self) -> None:
        # Only now, since the user's plugins may need the workers in their `before_close`.
        for address in list(self._scheduler.workers):
            self._scheduler.close_worker(address)
        deadline = time.monotonic() + SECONDS_FOR_WORKERS_TO_CLOSE
        while self._scheduler.workers and time.monotonic() < deadline:
            await asyncio.sleep(0.02)


class JobScheduler:
    scheduler: Scheduler

    def __init__(self) -> None:
        self._loop, self._usage = asyncio.new_event_loop(), _Usage()
        threading.Thread(target=self._loop.run_forever, name="scheduler", daemon=True).start()

    @property
    def was_used(self) -> bool:
        return self._usage.has_had_a_client

    async def _in_its_loop(self, work: Coroutine[Any, Any, Result]) -> Result:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def start(self, options: Dict[str, Any]) -> None:
        async def construct() -> None:
            self.scheduler = Scheduler(plugins=[self._usage], **options)
            self.scheduler.add_plugin(_OrderlyShutdown(self.scheduler))
            self._has_all_workers, handlers = asyncio.Event(), self.scheduler.handlers
            for name in FIRST_CALLS_OF_A_CLIENT:
                handlers[name] = self._after_all_workers(handlers[name])
            await self.scheduler

        await self._in_its_loop(construct())

    def _after_all_workers(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        # Dask reads from the signature whether to pass the comm.
        @functools.wraps(handler)
        async def held(*arguments: Any, **options: Any) -> Any:
            await self._has_all_workers.wait()
            result = handler(*arguments, **options)
            return await result if inspect.isawaitable(result) else result

        return held

    def admit_clients(self) -> None:
        """Lets Client() connect. It waits until then, so that a script finds all its workers."""
        self._loop.call_soon_threadsafe(self._has_all_workers.set)

    async def close(self) -> None:
        if hasattr(self, "scheduler"):
            await self._in_its_loop(self.scheduler.close())

    async def _memory_if_stalled(self) -> Optional[Dict[str, int]]:
        """Returns the workers' memory if all are paused while tasks wait."""
        workers = self.scheduler.workers.values()
        if not workers or any(each.status != Status.paused for each in workers):
            return None
        is_waiting = self.scheduler.queued or self.scheduler.unrunnable
        if not (is_waiting or any(each.processing for each in workers)):
            return None
        return {
            "limit": min(each.memory_limit for each in workers),
            "used": sum(each.memory.process for each in workers),
            "running": sum(len(each.executing) for each in workers),
        }

    async def watch_memory(self) -> None:
        """Says so if every worker has paused, and ends the job once nothing can change that."""
        paused = stuck = least = 0
        while True:
            await asyncio.sleep(1)
            memory = await self._in_its_loop(self._memory_if_stalled())
            if not memory:
                paused = stuck = least = 0
                continue
            if memory["running"] or not 0 < 0.99 * least < memory["used"]:
                stuck, least = 0, memory["used"]
            paused, stuck = paused + 1, stuck + 1
            limit = format_bytes(memory["limit"])
            text = f"Every worker has paused, being near its memory limit of {limit}"
            if stuck >= SECONDS_PAUSED_BEFORE_FAILING:
                raise JobError(f"{text}, and none has freed any for {stuck} s. {RAISE_THE_LIMIT}")
            if paused == SECONDS_PAUSED_BEFORE_SAYING:
                say(f"{text}. {RAISE_THE_LIMIT}")
