"""What the scenarios of the bare comm share: a peer in another process, and test data."""

import asyncio
import contextlib
import multiprocessing
import os

import numpy
import ucx_dask
from distributed.comm import CommClosedError, listen
from distributed.protocol import to_serialize

MIB = 1 << 20
HERE = "tls+ucx://127.0.0.1:0"
# Its children start UCX for themselves, and need not import Dask again.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["__main__", "ucx_dask.backend"])


def array(size, seed=0):
    block = numpy.random.default_rng(seed).integers(1, 256, min(size, MIB + 7), dtype="u1")
    return numpy.resize(block, size)


async def echo(channel):
    with contextlib.suppress(CommClosedError):
        while True:
            await channel.write(to_serialize(await channel.read()))


async def never_read(channel):
    await asyncio.sleep(280)


def serve(handler, pipe):
    async def main():
        async with listen("tls+ucx://192.0.2.1:0", handler) as listener:
            pipe.send(listener.contact_address)
            # Until the scenario has gone, however it ends.
            await asyncio.to_thread(pipe.poll, None)
            # An orderly exit would complain of the comms that the handlers still hold.
            os._exit(0)

    asyncio.run(main())


@contextlib.contextmanager
def peer(handler):
    ours, theirs = PROCESSES.Pipe()
    process = PROCESSES.Process(target=serve, args=(handler, theirs))
    process.start()
    try:
        assert ours.poll(60)
        yield ours.recv(), process.pid
    finally:
        process.kill()
        process.join()


async def round_trip(channel, value):
    await channel.write(to_serialize(value))
    return await channel.read()


async def echoes(channel, size=MIB, seed=0):
    """Returns the route that the array took."""
    before = ucx_dask.traffic()["ucx"]
    assert numpy.array_equal(await round_trip(channel, array(size, seed)), array(size, seed))
    return {0: "tls", size: "ucx"}[ucx_dask.traffic()["ucx"] - before]


async def raises(kind, awaitable, seconds=20):
    try:
        await asyncio.wait_for(awaitable, seconds)
    except kind:
        return True
    return False


async def raises_closed(awaitable, seconds=20):
    return await raises(CommClosedError, awaitable, seconds)


async def eventually(condition, seconds=20):
    for _ in range(50 * seconds):
        if condition():
            return True
        await asyncio.sleep(0.02)
    return False
