"""The job that the check's own cluster runs: its two workers exchange arrays, and verify them."""

import importlib
import random
import statistics
import sys
import time
import zlib
from typing import Any, List

import distributed
import numpy

from ..facts.dask import TLS_UCX, GpuJob, Job

# Half of the arrays go each way.
ARRAYS, ARRAY_BYTES = 32, 2 << 20
# After one run that warms up.
TIMED_RUNS = 3


def make_array(seed: int) -> Any:
    """Random, so that Dask cannot compress it."""
    return numpy.random.default_rng(seed).integers(0, 256, ARRAY_BYTES, dtype="uint8")


async def _timed_exchange(client: Any, pair: List[str]) -> float:
    seeds = [random.getrandbits(60) for _ in range(ARRAYS)]
    ends = [(pair[index % 2], pair[1 - index % 2]) for index in range(ARRAYS)]
    # A lambda travels as a user's functions do, and not by its name.
    arrays = [
        client.submit(lambda s: make_array(s), s, workers=[e[0]]) for s, e in zip(seeds, ends)
    ]
    expected = [zlib.crc32(make_array(seed)) for seed in seeds]
    await distributed.wait(arrays)
    start = time.perf_counter()
    sums = [client.submit(zlib.crc32, a, workers=[e[1]]) for a, e in zip(arrays, ends)]
    received = await client.gather(sums)
    seconds = time.perf_counter() - start
    if received != expected:
        raise ValueError("an array arrived changed")
    return seconds


def _use_of_ucx() -> Any:
    return sys.modules["ucx_dask"].traffic()["ucx"], sys.modules["ucx_dask.lane"].first_failure


def _make_on_gpu(seed: int) -> Any:
    return importlib.import_module("cupy").asarray(make_array(seed))


def _use_of_gpu() -> Any:
    return sys.modules["ucx_dask.gpu"].bytes_sent, sys.modules["ucx_dask.lane"].first_gpu_detour


async def _gpu_exchange(client: Any, pair: List[str]) -> GpuJob:
    for seed, (sender, receiver) in enumerate([pair, pair[::-1]]):
        made = client.submit(_make_on_gpu, seed, workers=[sender])
        # The copy fails unless it has arrived on a GPU.
        received = client.submit(lambda a: zlib.crc32(a.copy().get()), made, workers=[receiver])
        try:
            if await received != zlib.crc32(make_array(seed)):
                raise ValueError("an array arrived changed")
        except Exception as error:
            return GpuJob(error=f"{type(error).__name__}: {error}")
    counts, detours = zip(*(await client.run(_use_of_gpu)).values())
    return GpuJob(2 * ARRAY_BYTES, min(counts) >= ARRAY_BYTES, next(filter(None, detours), None))


async def exchanges(client: Any, pair: List[str], on_gpu_too: bool) -> Job:
    times = [await _timed_exchange(client, pair) for _ in range(1 + TIMED_RUNS)]
    job = Job(ARRAYS * ARRAY_BYTES, statistics.median(times[1:]))
    if pair[0].startswith(TLS_UCX):
        job.gpu = await _gpu_exchange(client, pair) if on_gpu_too else None
        counts, failures = zip(*(await client.run(_use_of_ucx)).values())
        job.ucx_bytes, job.ucx_failure = sum(counts), next(filter(None, failures), None)
    return job
