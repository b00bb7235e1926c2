"""Runs the check's job: each worker sends arrays to the next, which verifies them."""

import asyncio
import importlib
import random
import statistics
import sys
import time
import zlib
from typing import Any, Awaitable, List, TypeVar

import cloudpickle
import distributed
import numpy

from ..facts.dask import GpuJob, Job

Result = TypeVar("Result")

# The workers send this many arrays in all, but each sends at least two.
ARRAYS, ARRAY_BYTES = 32, 2 << 20
# The timed runs follow one that warms up. A slow link gets fewer.
TIMED_RUNS, SECONDS_FOR_FURTHER_RUNS = 3, 3.0


def make_array(seed: int) -> Any:
    """Returns an array of random bytes, which Dask cannot compress."""
    return numpy.random.default_rng(seed).integers(0, 256, ARRAY_BYTES, dtype="uint8")


def make_on_gpu(seed: int) -> Any:
    return importlib.import_module("cupy").asarray(make_array(seed))


def checksum_on_gpu(array: Any) -> int:
    """Returns the array's checksum, and fails unless the array has arrived on a GPU."""
    return zlib.crc32(array.copy().get())


# They travel as a user's own functions do, and not by their names.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Ring:
    def __init__(self, client: Any, workers: List[str]) -> None:
        self._client, self._exercise = client, importlib.import_module("ucx_dask.exercise")
        self.links = list(zip(workers, workers[1:] + workers[:1]))

    async def unless_a_worker_leaves(self, work: Awaitable[Result]) -> Result:
        """Awaits the work, but raises if a worker dies. Dask would wait for it for ever."""
        task = asyncio.ensure_future(work)
        while not (await asyncio.wait([task], timeout=0.5))[0]:
            if gone := dict(self.links).keys() - (await self._client.nthreads()).keys():
                raise ConnectionError(f"the worker {min(gone)} has died")
        return task.result()

    async def _exchange(
        self, each: int, make: Any = make_array, checksum: Any = zlib.crc32
    ) -> float:
        submit, links = self._client.submit, self.links * each
        seeds = [random.getrandbits(60) for _ in links]
        arrays = [submit(make, seed, workers=[link[0]]) for seed, link in zip(seeds, links)]
        expected = [zlib.crc32(make_array(seed)) for seed in seeds]
        await distributed.wait(arrays)
        start = time.perf_counter()
        sums = [submit(checksum, array, workers=[link[1]]) for array, link in zip(arrays, links)]
        received = await self._client.gather(sums)
        seconds = time.perf_counter() - start
        if received != expected:
            raise ValueError("an array arrived changed")
        return seconds

    async def exchanges(self, on_gpu_too: bool) -> Job:
        each = max(2, ARRAYS // len(self.links))
        times: List[float] = []
        while not times or (len(times) <= TIMED_RUNS and sum(times) < SECONDS_FOR_FURTHER_RUNS):
            times.append(await self._exchange(each))
        job = Job(each * len(self.links) * ARRAY_BYTES, statistics.median(times[1:] or times))
        if on_gpu_too:
            job.gpu = GpuJob(len(self.links) * ARRAY_BYTES)
            try:
                await self._exchange(1, make_on_gpu, checksum_on_gpu)
            except Exception as error:
                job.gpu.error = f"{type(error).__name__}: {error}"
        return job

    async def exchanges_without_ucx(self) -> Job:
        await self._client.run(self._exercise.turn_ucx_off, list(dict(self.links)))
        return await self.exchanges(False)
