"""The comm alone, between real processes, while peers die and UCX fails."""

import asyncio
import contextlib
import functools
import gc
import os
import shutil
import signal
import socket
import sys
import threading
import time
import types
import weakref

import numpy
import ucx_dask
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize
from peers import HERE, MIB, array, echo, echoes, eventually, never_read, peer, raises_closed
from ucx_dask import adapters, comm, engine, message, negotiation
from ucx_dask import peer as peers

SIZE = 192 * MIB
negotiation.PROBE_ROUNDS = 3
if "OTHER_NODES" in os.environ:
    socket.gethostname = lambda: f"node{os.getpid()}"


def be_impatient(beat_seconds, beats):
    for module in (comm, message):
        module.BEAT_SECONDS, module.timeout_beats = beat_seconds, lambda frames: beats


def route_to(address):
    return ucx_dask.status()["peers"][address]


def has_no_fault():
    return not any(each["is_fault"] for each in ucx_dask.status()["fallbacks"])


def is_collected(reference):
    gc.collect()
    return reference() is None


def holds_nothing():
    return not any(driver._transfers for driver in engine.current().drivers.values())


async def send_on_request(channel):
    with contextlib.suppress(CommClosedError):
        await channel.write(to_serialize(array(SIZE, await channel.read())))
        await channel.read()


@contextlib.contextmanager
def in_mid_transfer(action):
    """Acts when the start of the frame has landed. Yields whether its end then had not."""
    target, proofs = numpy.zeros(SIZE, "u1"), []
    message.host_array = lambda size: target.data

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
    async with listen(HERE, echo):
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
        assert proven == int(rounds) and await eventually(holds_nothing)
        assert all(each.is_idle and not each.failure for each in engine.current().peers.values())


async def a_stopped_sender_is_waited_for_or_can_be_left():
    be_impatient(0.1, 10)
    for resumes in (True, False):
        with peer(send_on_request) as (address, pid):
            channel = await connect(address)
            with in_mid_transfer(functools.partial(os.kill, pid, signal.SIGSTOP)):
                await channel.write(1)
                reading = asyncio.ensure_future(channel.read())
                await asyncio.sleep(3)
            assert not reading.done() and route_to(address)["route"] == "ucx"
            if resumes:
                os.kill(pid, signal.SIGCONT)
                assert numpy.array_equal(await reading, array(SIZE, 1))
            await asyncio.wait_for(channel.close(), 5)
            assert resumes or await raises_closed(reading, 5)


async def a_late_reader_is_no_fault(beats, route):
    """Beats pile up before it. In the end the sender gives UCX up, for that message alone."""
    accepted = asyncio.Queue()
    async with listen(HERE, accepted.put) as listener:
        channel, reader = await connect(listener.contact_address), await accepted.get()
        await channel.write(to_serialize(array(MIB, 1)))
        await reader.read()
        be_impatient(0.02, 50)
        sent, honest = [], channel._put_record
        channel._put_record = lambda *record: sent.append(record[0]) or honest(*record)
        await channel.write(to_serialize(array(MIB)))
        assert await eventually(lambda: sent.count(comm.Record.BEAT) >= int(beats))
        assert route == "ucx" or await eventually(lambda: ucx_dask.status()["fallbacks"])
        assert numpy.array_equal(await reader.read(), array(MIB))
        assert ucx_dask.traffic()["ucx"] == {"ucx": 2 * MIB, "tls": MIB}[route]
        assert await eventually(holds_nothing) and has_no_fault()
        await channel.write(to_serialize(array(MIB, 2)))
        assert numpy.array_equal(await reader.read(), array(MIB, 2))
        assert ucx_dask.traffic()["ucx"] == {"ucx": 3 * MIB, "tls": 2 * MIB}[route]
        await asyncio.gather(channel.close(), reader.close())


async def give_up_and_reuse_the_memory(channel):
    await channel.write(to_serialize(await channel.read()))
    await channel.read()
    value = array(MIB)
    await channel.write(to_serialize(value))
    await asyncio.sleep(0.1)
    # Without the notice, the frame can still be fetched.
    channel.peer.lane.abandon = lambda *_: None
    channel.abort()
    value[:] = 0


async def what_an_aborted_sender_leaves_is_not_believed():
    with peer(give_up_and_reuse_the_memory) as (address, _):
        channel = await connect(address)
        assert await echoes(channel) == "ucx"
        # The offer then waits on the stream.
        channel.stream.set_close_callback(None)
        await channel.write("go")
        await asyncio.sleep(0.5)
        assert await raises_closed(channel.read())


async def echo_once(channel):
    await channel.write(to_serialize(await channel.read()))
    await never_read(channel)


async def frames_that_are_never_taken_are_freed(how):
    with peer(echo_once) as (address, pid):
        given_up, kept = await connect(address), await connect(address)
        assert await echoes(given_up) == "ucx"
        value = array(MIB).copy()
        held = weakref.ref(value)
        await given_up.write(to_serialize(value))
        del value
        await asyncio.sleep(0.2)
        assert held() is not None
        if how == "killed":
            kept = await listen(HERE, echo)
            os.kill(pid, signal.SIGKILL)
            assert await raises_closed(given_up.read())
            # If TLS has tried the frame again, its error holds the frame in a cycle.
            assert await eventually(lambda: is_collected(held))
        else:
            given_up.abort()
            assert await eventually(lambda: held() is None)
        assert has_no_fault()
        assert how == "killed" or await echoes(kept) == "ucx"
        os._exit(0)


async def a_comm_whose_write_has_failed_is_freed():
    with peer(never_read) as (address, pid):
        channel = await connect(address)
        os.kill(pid, signal.SIGKILL)

        async def write_until_it_fails(channel):
            while True:
                # The loop gets no turn, so that a write is the first to learn of the death.
                time.sleep(0.05)
                await channel.write("anyone there?")

        assert await raises_closed(write_until_it_fails(channel))
        held = weakref.ref(channel)
        del channel
        await asyncio.sleep(0.1)
        assert is_collected(held)


async def an_abandoned_negotiation_does_no_harm():
    """The peer makes an endpoint, and closes it, while this end makes none."""
    honest = negotiation._exchange

    async def exchange(control, *arguments):
        await honest(control, *arguments)
        await asyncio.sleep(0.2)
        raise CommClosedError

    with peer(echo) as (address, _):
        channel = await connect(address)
        negotiation._exchange = exchange
        await channel.write(to_serialize(array(MIB)))
        assert await eventually(lambda: ucx_dask.status()["fallbacks"])
        negotiation._exchange = honest
        assert numpy.array_equal(await channel.read(), array(MIB))
        assert await echoes(channel) == "ucx" and has_no_fault()
        await channel.close()


@contextlib.contextmanager
def sabotaged(fault):
    adapter = adapters.load()
    honest, elsewhere = adapter.receive, memoryview(bytearray(MIB))

    def receive(self, endpoint, buffer, tag):
        if fault == "error":
            raise OSError("the adapter is gone")
        if fault == "silence":
            return honest(self, endpoint, buffer, tag ^ 1 << 60)
        return honest(self, endpoint, elsewhere[: len(buffer)], tag)

    adapter.receive = receive
    yield
    adapter.receive = honest


async def goes_on_over_tls(channel, address):
    other = await connect(address)
    assert [await echoes(each, seed=1) for each in (channel, other)] == ["tls", "tls"]
    await other.close()
    route = route_to(address)
    assert route["route"] == "tls" and route["cause"]["is_fault"] and route["cause"]["remedy"]
    assert route["fallbacks"] == [{**route["cause"], "bytes": route["fallbacks"][0]["bytes"]}]


async def a_bad_lane_is_left_out_until_it_works_again(when, fault):
    be_impatient(1, 3)
    with peer(echo) as (address, _):
        channel = await connect(address)
        assert when == "at once" or await echoes(channel) == "ucx"
        with sabotaged(fault):
            # The message that meets the fault arrives too, and its comm stays open.
            await echoes(channel)
            await goes_on_over_tls(channel, address)
        assert await echoes(channel) == "tls"
        peers.time = types.SimpleNamespace(monotonic=lambda: time.monotonic() + 601)
        # After silence, the message that starts the new probe does not wait for it.
        await echoes(channel)
        assert await eventually(lambda: route_to(address)["cause"] is None)
        assert await echoes(channel) == "ucx"
        await channel.close()


async def ucx_does_not_serve():
    if "FULL_SHM" in os.environ:
        shutil.disk_usage = lambda _: types.SimpleNamespace(free=MIB)
    with peer(echo) as (address, _):
        channel = await connect(address)
        await goes_on_over_tls(channel, address)
        await channel.close()


async def a_fabric_that_drops_packets_costs_one_wait():
    with contextlib.ExitStack() as held, sabotaged("silence"):
        addresses = [held.enter_context(peer(echo))[0] for _ in range(3)]
        channels, waited = [], []
        for address in addresses:
            channels.append(await connect(address))
            assert await echoes(channels[-1]) == "tls"
            # A probe that is still under way has not been waited for.
            waited.append(not channels[-1].peer._tasks)
            assert route_to(address)["cause"]["kind"] == "silent"
        assert waited == [True, False, False]
        os._exit(0)


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
