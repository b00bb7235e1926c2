"""Asks the rules of `ucx-dask run`, which need Dask. Each prints its answer as JSON."""

import asyncio
import json
import sys
from types import SimpleNamespace

from distributed.core import Status
from ucx_dask.job import JobError, Options, scheduler, share

share.MEMORY_LIMIT = 64 << 30


def shares(environ, hosts, cores):
    options = Options([], "", *[None] * 7)
    found = [share.share(options, environ, p, True, "ab") for p in share.places(hosts, cores)]
    return [[n, limit >> 30, own["CUDA_VISIBLE_DEVICES"][0]] for n, limit, own in found]


def memory_limit(text):
    return share.memory_limit(text) / (1 << 30)


def is_ended(paused, executing, share_kept):
    """Watches two workers for ten seconds, in each of which they keep a share of their memory."""
    workers = {
        name: SimpleNamespace(
            status=Status.paused if name < paused else Status.running,
            executing=[None] * executing,
            memory=SimpleNamespace(process=1 << 30),
            memory_limit=1 << 30,
        )
        for name in range(2)
    }
    seconds = iter(range(10))

    async def sleep(_):
        if next(seconds, None) is None:
            raise TimeoutError
        for worker in workers.values():
            worker.memory.process *= share_kept

    job = scheduler.JobScheduler()
    job.scheduler = SimpleNamespace(workers=workers, queued=["a task"])
    asyncio.sleep, scheduler.SECONDS_PAUSED_BEFORE_FAILING = sleep, 5
    scheduler.say = lambda _: None
    try:
        asyncio.run(job.watch_memory())
    except (JobError, TimeoutError) as error:
        return isinstance(error, JobError)


print(json.dumps([globals()[sys.argv[1]](*case) for case in json.loads(sys.argv[2])]))
