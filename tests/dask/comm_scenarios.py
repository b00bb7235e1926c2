"""The comm alone, between real processes. test_comm.py runs each of these in its own Python."""

import asyncio
import contextlib
import functools
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import zlib
from pathlib import Path

import dask
import numpy
import psutil
import ucx_dask
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize
from ucx_dask import adapters, backend, comm, lane, negotiation

MIB = 1 << 20
negotiation.PROBE_ROUNDS = 3
# As between two workers.
backend._comm_class = lambda _, arguments: functools.partial(
    comm.Comm, is_worker="BY_TLS" not in os.environ, requires_encryption=False
)
# Its children start UCX for themselves, and need not import Dask again.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["__main__", "ucxx"])


def array(size, seed=0):
    block = numpy.random.default_rng(seed).integers(1, 256, min(size, MIB + 7), dtype="u1")
    return numpy.resize(block, size)


async def echo(channel):
    with contextlib.suppress(CommClosedError):
        while True:
            await channel.write(to_serialize(await channel.read()))


def serve(handler, pipe):
    async def main():
        async with listen("tls+ucx://192.0.2.1:0", handler) as listener:
            pipe.send(listener.contact_address)
            # Until the scenario has gone, however it ends.
            await asyncio.to_thread(pipe.poll, None)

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


async def raises_closed(reading, seconds=20):
    try:
        await asyncio.wait_for(reading, seconds)
    except CommClosedError:
        return True
    return False


async def frames_arrive_whole():
    square = array(1024 * 1024).reshape(1024, 1024)
    frozen = array(MIB + 1)
    frozen.flags.writeable = False
    edges = [0, 1, 7, comm.LARGE_FRAME - 1, comm.LARGE_FRAME, comm.LARGE_FRAME + 1, 70 * MIB + 3]
    values = [*map(array, edges), frozen, square.T, square[::3, 1::2], numpy.arange(MIB / 3)]
    with peer(echo) as (address, _):
        channel = await connect(address)
        for value in values:
            back = await round_trip(channel, value)
            assert back.dtype == value.dtype and numpy.array_equal(back, value)
            assert back.flags.aligned and (back.flags.writeable or value is frozen)
        # A small frame's place in its record depends on the length of Dask's header.
        for shift in range(8):
            _, back = await round_trip(channel, [array(shift), numpy.arange(5.0)])
            assert back.flags.aligned and back.flags.writeable
        together = await round_trip(channel, values)
        assert all(map(numpy.array_equal, together, values))
        for text in (b"", b"x" * MIB, bytearray(b"y" * MIB), "z" * MIB):
            assert await round_trip(channel, text) == text
        await channel.close()
    sent = ucx_dask.traffic()
    large, small = ("tls", "ucx") if "BY_TLS" in os.environ else ("ucx", "tls")
    assert sent[large] > 140 * MIB and sent[small] < MIB


async def a_write_does_not_wait_and_close_flushes():
    received, may_read, finished = [], asyncio.Event(), asyncio.Event()

    async def late_reader(channel):
        await may_read.wait()
        with contextlib.suppress(CommClosedError):
            while True:
                received.append(await channel.read())
        finished.set()

    values = [array(size, size) for size in (8 * MIB, 5, 3 * MIB, MIB, 9)]
    async with listen("tls+ucx://127.0.0.1:0", late_reader) as listener:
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


async def several_loops_in_one_process():
    turn, together = threading.Lock(), threading.Barrier(3)

    async def talk(address, seed):
        # In turn, so that a later loop finds the UCX worker of an earlier one.
        with turn:
            channel = await connect(address)
        together.wait(60)
        for _ in range(20):
            assert numpy.array_equal(await round_trip(channel, array(MIB, seed)), array(MIB, seed))
        await channel.close()
        return channel._lane

    with peer(echo) as (address, _):
        talks = (asyncio.to_thread(asyncio.run, talk(address, n)) for n in range(3))
        assert len(set(await asyncio.gather(*talks))) == 3
    assert ucx_dask.traffic()["ucx"] > 50 * MIB


async def checksum(channel):
    await channel.write(zlib.crc32(await channel.read()))
    await channel.close()


async def a_frame_over_two_gib():
    value = array((2 << 30) + 12345)
    with peer(checksum) as (address, _):
        channel = await connect(address)
        assert await round_trip(channel, value) == zlib.crc32(value)
        await channel.close()
    assert ucx_dask.traffic()["tls" if "BY_TLS" in os.environ else "ucx"] >= value.nbytes


async def memory_stays_flat(kind):
    lane.LINGER_SECONDS = 0
    value = array(128 << 10)

    async def transfers(address, count):
        channel = await connect(address)
        for _ in range(count):
            await round_trip(channel, value)
        await channel.close()

    async def connections(address, count):
        for _ in range(count):
            await transfers(address, 1)
            # The lane closes at this end alone, so the other must start afresh each time.
            await asyncio.sleep(0.002)

    async def usage(*processes):
        await asyncio.sleep(0.2)
        gc.collect()
        return numpy.array([(p.memory_info().rss, p.num_fds()) for p in processes])

    work, count = {"transfers": (transfers, 5000), "connections": (connections, 1000)}[kind]
    with peer(echo) as (address, pid):
        both = psutil.Process(), psutil.Process(pid)
        await work(address, count // 5)
        before = await usage(*both)
        await work(address, count)
        growth = await usage(*both) - before
    assert ucx_dask.traffic()["ucx"] == (count + count // 5) * value.nbytes
    assert (growth <= [4 * MIB, 0]).all(), growth


SIZE = 192 * MIB


async def send_on_request(channel):
    with contextlib.suppress(CommClosedError):
        await channel.write(to_serialize(array(SIZE, await channel.read())))
        await channel.read()


@contextlib.contextmanager
def in_mid_transfer(action):
    """Acts when the start of the frame has landed. Yields whether its end then had not."""
    target, proofs = numpy.zeros(SIZE, "u1"), []
    comm.host_array = lambda size: target.data

    def watch():
        while not target[0]:
            time.sleep(0.0002)
        action()
        proofs.append(not target[-1])

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    yield proofs
    watcher.join()


async def a_killed_sender_closes_the_comm(rounds):
    proven = 0
    for seed in range(3 * int(rounds)):
        with peer(send_on_request) as (address, pid):
            channel = await connect(address)
            with in_mid_transfer(functools.partial(os.kill, pid, signal.SIGKILL)) as proofs:
                await channel.write(seed)
                with contextlib.suppress(CommClosedError):
                    arrived = await asyncio.wait_for(channel.read(), 10)
                    assert numpy.array_equal(arrived, array(SIZE, seed))
            proven += proofs[0] and channel.closed()
            channel.abort()
        if proven == int(rounds):
            break
    await asyncio.sleep(max(comm.GRACE_SECONDS, lane.LINGER_SECONDS) + 0.5)
    engine = await lane.engine(False)
    assert proven == int(rounds) and not (lane.first_failure or engine.transfers or engine.lanes)


async def a_stopped_sender_is_waited_for_or_can_be_left():
    dask.config.set({"distributed.comm.timeouts.tcp": "11s"})
    comm.BEAT_SECONDS, comm._patience = 0.1, lambda frames: 10
    for resumes in (True, False):
        with peer(send_on_request) as (address, pid):
            channel = await connect(address)
            with in_mid_transfer(functools.partial(os.kill, pid, signal.SIGSTOP)):
                await channel.write(1)
                reading = asyncio.ensure_future(channel.read())
                await asyncio.sleep(4)
            assert not reading.done()
            if resumes:
                os.kill(pid, signal.SIGCONT)
                assert numpy.array_equal(await reading, array(SIZE, 1))
            await asyncio.wait_for(channel.close(), 5)
            assert resumes or await raises_closed(reading, 5)
    assert not lane.first_failure


async def beats_that_pile_up_before_a_late_reader_are_no_hang():
    comm.BEAT_SECONDS, comm._patience = 0.02, lambda frames: 50
    accepted = asyncio.Queue()
    async with listen("tls+ucx://127.0.0.1:0", accepted.put) as listener:
        channel = await connect(listener.contact_address)
        await channel.write(to_serialize(array(MIB)))
        await asyncio.sleep(0.01)
        enough = ucx_dask.traffic()["tls"] + 55 * comm.PREFIX.size
        while ucx_dask.traffic()["tls"] < enough:
            await asyncio.sleep(0.01)
        reader = await accepted.get()
        assert numpy.array_equal(await reader.read(), array(MIB))
        await asyncio.gather(channel.close(), reader.close())
    assert ucx_dask.traffic()["ucx"] == MIB and not lane.first_failure


async def give_up_and_reuse_the_memory(channel):
    value = array(MIB)
    await channel.write(to_serialize(value))
    await asyncio.sleep(0.1)
    channel.abort()
    value[:] = 0


async def what_an_aborted_sender_leaves_is_not_believed():
    with peer(give_up_and_reuse_the_memory) as (address, _):
        channel = await connect(address)
        # The offer then waits on the stream, and UCX could still fetch the frame.
        channel.stream.set_close_callback(None)
        await asyncio.sleep(0.5)
        assert await raises_closed(channel.read())


async def never_read(channel):
    await asyncio.sleep(280)


async def a_killed_receiver_frees_the_sender():
    with peer(never_read) as (address, pid):
        channel = await connect(address)
        await channel.write(to_serialize(array(MIB)))
        await asyncio.sleep(0.2)
        os.kill(pid, signal.SIGKILL)
        assert await raises_closed(channel.read())
    await asyncio.sleep(lane.LINGER_SECONDS + 0.5)
    assert not (await lane.engine(False)).transfers and not lane.first_failure


async def frames_that_are_never_taken_are_freed():
    with peer(never_read) as (address, _):
        kept, given_up = await connect(address), await connect(address)
        await given_up.write(to_serialize(array(MIB)))
        await asyncio.sleep(0.1)
        given_up.abort()
        await asyncio.sleep(comm.GRACE_SECONDS + 0.5)
        assert not (await lane.engine(False)).transfers and kept.closed()
        assert (await connect(address))._lane.is_open and not lane.first_failure
        os._exit(0)


async def an_abandoned_handshake_does_no_harm():
    """The peer makes an endpoint, and closes it, while this end makes none."""
    honest = comm.Comm._exchange

    async def exchange(self, message):
        if isinstance(message, list):
            await self.write({"say": message})
            await asyncio.sleep(0.2)
            raise asyncio.TimeoutError
        return await honest(self, message)

    with peer(echo) as (address, _):
        comm.Comm._exchange = exchange
        assert await raises_closed(connect(address))
        comm.Comm._exchange = honest
        await asyncio.sleep(lane.LINGER_SECONDS + 0.5)
        channel = await connect(address)
        await round_trip(channel, array(MIB))
        await channel.close()
    assert ucx_dask.traffic()["ucx"] == MIB


async def closed_loops_leave_nothing():
    async def talk(address):
        channel = await connect(address)
        await round_trip(channel, array(MIB))
        await channel.close()
        gc.collect()
        return psutil.Process().num_fds()

    with peer(echo) as (address, _):
        counts = [await asyncio.to_thread(asyncio.run, talk(address)) for _ in range(4)]
    assert counts[1] == counts[-1], counts


def sabotage(fault):
    """From now on, in this process."""
    adapter = adapters.load()
    honest, elsewhere = adapter.receive, memoryview(bytearray(MIB))

    def receive(self, endpoint, buffer, tag):
        if fault == "error":
            raise OSError("the adapter is gone")
        if fault == "silence":
            return honest(self, endpoint, buffer, tag ^ 1 << 40)
        return honest(self, endpoint, elsewhere[: len(buffer)], tag)

    adapter.receive = receive


async def goes_on_over_tls(address):
    before = ucx_dask.traffic()["ucx"]
    for seed in range(3):
        channel = await asyncio.wait_for(connect(address), 30)
        assert numpy.array_equal(await round_trip(channel, array(MIB, seed)), array(MIB, seed))
        await channel.close()
    assert ucx_dask.traffic()["ucx"] == before


async def a_lane_that_fails_its_probe_is_left_out(fault):
    sabotage(fault)
    with peer(echo) as (address, _):
        await goes_on_over_tls(address)


async def a_lane_that_breaks_later_is_left_out(fault):
    comm._patience = lambda frames: 3
    with peer(echo) as (address, _):
        channel = await connect(address)
        await round_trip(channel, array(MIB))
        sabotage(fault)
        assert await raises_closed(round_trip(channel, array(MIB)))
        await goes_on_over_tls(address)


async def ucx_does_not_serve():
    with peer(echo) as (address, _):
        await goes_on_over_tls(address)


async def listening_ports():
    with peer(echo) as (address, pid):
        channel = await connect(address)
        await round_trip(channel, array(MIB))
        sockets = psutil.Process(pid).net_connections() + psutil.Process().net_connections()
        await channel.close()
        # Memory that is shared by a name or a key is open to whoever its mode admits.
        shared = [m.path for m in psutil.Process().memory_maps(grouped=False) if "s" in m.perms]
        assert shared and not [path for path in shared if "SYSV" in path]
        files = [
            each for each in Path("/proc/self/fd").iterdir() if "ucx_shm" in str(each.resolve())
        ]
        assert files and not [each for each in files if each.stat().st_mode & 0o077]
    assert ucx_dask.traffic()["ucx"] == MIB
    print(sum(each.status == "LISTEN" for each in sockets))


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
