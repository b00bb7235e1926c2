"""The comm alone, between real processes, while all is well."""

import asyncio
import contextlib
import gc
import logging
import os
import sys
import threading
import time
import zlib

import numpy
import psutil
import ucx_dask
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize
from peers import HERE, MIB, array, echo, echoes, eventually, peer, raises_closed, round_trip
from ucx_dask import adapters, negotiation
from ucx_dask import peer as peers
from ucx_dask.message import LARGE_FRAME

BY_TLS = "DASK_UCX_DASK__USE_UCX" in os.environ


async def frames_arrive_whole():
    square = array(1024 * 1024).reshape(1024, 1024)
    frozen = array(MIB + 1)
    frozen.flags.writeable = False
    edges = [0, 1, 7, LARGE_FRAME - 1, LARGE_FRAME, LARGE_FRAME + 1, 70 * MIB + 3]
    values = [*map(array, edges), frozen, square.T, square[::3, 1::2], numpy.arange(MIB / 3)]
    with peer(echo) as (address, _):
        channel = await connect(address)
        for value in values:
            back = await round_trip(channel, value)
            assert back.dtype == value.dtype and numpy.array_equal(back, value)
            assert back.flags.writeable or value is frozen
        # A small frame's place in its offer depends on what comes before it.
        for shift in range(8):
            *_, back = await round_trip(channel, [array(MIB), array(shift), numpy.arange(5.0)])
            assert (back.flags.aligned or BY_TLS) and back.flags.writeable
        together = await round_trip(channel, values)
        assert all(map(numpy.array_equal, together, values))
        for text in (b"", b"x" * MIB, bytearray(b"y" * MIB), "z" * MIB):
            assert await round_trip(channel, text) == text
        await channel.close()
    sent = ucx_dask.traffic()
    large, small = ("tls", "ucx") if BY_TLS else ("ucx", "tls")
    assert sent[large] > 140 * MIB and sent[small] < MIB
    assert ("ucxx" in sys.modules or "ucp" in sys.modules) != BY_TLS


async def a_write_does_not_wait_and_close_flushes():
    received, may_read, finished = [], asyncio.Event(), asyncio.Event()

    async def late_reader(channel):
        await may_read.wait()
        with contextlib.suppress(CommClosedError):
            while True:
                received.append(await channel.read())
        finished.set()

    values = [array(size, size) for size in (8 * MIB, 5, 3 * MIB, MIB, 9)]
    async with listen(HERE, late_reader) as listener:
        channel = await connect(listener.contact_address)
        for value in values:
            await asyncio.wait_for(channel.write(to_serialize(value)), 5)
        closing = channel.close()
        assert channel.closed() and await raises_closed(channel.write("more"))
        may_read.set()
        await closing
        await finished.wait()
    assert len(received) == 5 and all(map(numpy.array_equal, received, values))
    assert ucx_dask.traffic()["ucx"] == 12 * MIB


async def the_status_and_the_log_tell_each_route():
    lines = []
    logger = logging.getLogger("distributed.comm.ucx_dask")
    logger.setLevel(logging.DEBUG)
    logger.addFilter(lambda record: lines.append(record.getMessage()))
    with peer(echo) as (address, _):
        channel = await connect(address)
        await round_trip(channel, array(1000))
        before = ucx_dask.status()
        assert before["ucx"] is None and "ucxx" not in sys.modules
        assert before["peers"][address]["cause"]["kind"] == "small-frames"
        assert await echoes(channel) == "ucx"
        status = ucx_dask.status()
        route = status["peers"][address]
        assert (route["route"], route["cause"], route["fallbacks"]) == ("ucx", None, [])
        assert route["sent"]["ucx"] == route["received"]["ucx"] == MIB
        assert 1000 < route["sent"]["tls"] < 10000 and 1000 < route["received"]["tls"] < 10000
        assert route["transports"] == ["cma/memory"] and status["ucx"]["binding"] == "ucxx"
        await channel.close()
    assert lines.count(f"Large frames to {address} take UCX") == 1


async def a_proven_lane_needs_no_second_probe():
    probes, honest = [], negotiation._probe
    negotiation._probe = lambda *arguments: probes.append(1) or honest(*arguments)
    with peer(echo) as (address, _):
        async with listen(HERE, echo):
            for _ in range(3):
                channel = await connect(address)
                assert await echoes(channel) == "ucx"
                await channel.close()
    assert len(probes) == 1


async def dial_back(channel):
    back = await connect(await channel.read())
    await channel.write("ready")
    await asyncio.gather(echo(channel), round_trip(back, array(MIB)))
    back.abort()


async def two_ends_that_dial_at_once_get_one_lane():
    for _ in range(3):
        async with listen(HERE, echo) as listener:
            with peer(dial_back) as (address, pid):
                channel = await connect(address)
                await round_trip(channel, listener.contact_address)
                await round_trip(channel, array(MIB))
                assert await eventually(
                    lambda: ucx_dask.status()["peers"][address]["sent"]["ucx"] == 2 * MIB
                )

                def connections(pid=pid):
                    found = psutil.Process(pid).net_connections()
                    return sum(each.status == "ESTABLISHED" for each in found)

                # Two comms, and one control connection.
                assert await eventually(lambda: connections() == 3)
                await channel.close()


async def ucx_never_holds_up_the_event_loop():
    """Every call into the binding is made slow. The loop must go on meanwhile."""
    adapter = adapters.load()
    for name in ("__init__", "connect", "send", "receive", "close"):

        def slow(*arguments, honest=getattr(adapter, name)):  # noqa: B008
            assert threading.current_thread() is not threading.main_thread()
            time.sleep(0.05)
            return honest(*arguments)

        setattr(adapter, name, slow)
    with peer(echo) as (address, _):
        channel = await connect(address)
        assert await echoes(channel) == "ucx"
        await channel.close()
    assert await eventually(lambda: "UCX" not in [each.name for each in threading.enumerate()])


async def several_loops_in_one_process():
    together = threading.Barrier(3)

    async def talk(address, seed):
        channel = await connect(address)
        together.wait(60)
        for _ in range(20):
            assert numpy.array_equal(await round_trip(channel, array(MIB, seed)), array(MIB, seed))
        await channel.close()

    with peer(echo) as (address, _):
        await asyncio.gather(*(asyncio.to_thread(asyncio.run, talk(address, n)) for n in range(3)))
    assert ucx_dask.traffic()["ucx"] == 60 * MIB


async def checksum(channel):
    await channel.write(zlib.crc32(await channel.read()))
    await channel.close()


async def a_frame_over_two_gib():
    value = array((2 << 30) + 12345)
    with peer(checksum) as (address, _):
        channel = await connect(address)
        assert await round_trip(channel, value) == zlib.crc32(value)
        await channel.close()
    assert ucx_dask.traffic()["tls" if BY_TLS else "ucx"] >= value.nbytes


async def memory_stays_flat(kind):
    """With `clients`, each connection has an engine and a UCX of its own, as a client has."""
    peers.LINGER_SECONDS = 0
    value = array(128 << 10)

    async def transfers(address, count):
        channel = await connect(address)
        for _ in range(count):
            await round_trip(channel, value)
        await channel.close()

    async def clients(address, count):
        for _ in range(count):
            await transfers(address, 1)

    async def lanes(address, count):
        async with listen(HERE, echo):
            for _ in range(count):
                await transfers(address, 1)
                # This end closes the lane, so the other must start afresh each time.
                await asyncio.sleep(0.02)

    async def usage(*processes):
        await asyncio.sleep(0.5)
        gc.collect()
        return numpy.array([(p.memory_info().rss, p.num_fds()) for p in processes])

    work, count = {
        "transfers": (transfers, 2500),
        "lanes": (lanes, 500),
        "clients": (clients, 1000),
    }[kind]
    with peer(echo) as (address, pid):
        both = psutil.Process(), psutil.Process(pid)
        await work(address, count // 5)
        before = await usage(*both)
        await work(address, count)
        growth = await usage(*both) - before
    assert ucx_dask.traffic()["ucx"] == (count + count // 5) * value.nbytes
    assert (growth <= [4 * MIB, 0]).all(), growth


async def an_engine_closes_with_its_last_comm_or_its_loop():
    def usage():
        return psutil.Process().num_fds(), [each.name for each in threading.enumerate()].count(
            "UCX"
        )

    async def talk(address, closes):
        channel = await connect(address)
        await round_trip(channel, array(MIB))
        if closes:
            await channel.close()
        else:
            channel.stream.socket.close()
            channel._finalizer.detach()

    with peer(echo) as (address, _):
        await asyncio.to_thread(asyncio.run, talk(address, True))
        assert await eventually(lambda: usage()[1] == 0)
        first = usage()
        for closes in (True, False, True):
            await asyncio.to_thread(asyncio.run, talk(address, closes))
        assert await eventually(lambda: usage() == first), (usage(), first)


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
