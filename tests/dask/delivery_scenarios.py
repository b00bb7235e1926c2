"""A message arrives whole and in order, or its comm closes. Both ends are in this process."""

import asyncio
import contextlib
import sys
import time
import types
from unittest.mock import patch

import dask.config
import numpy
import ucx_dask
from distributed.comm import connect, listen
from distributed.protocol import to_serialize
from peers import HERE, MIB, array, eventually, raises, raises_closed
from ucx_dask import adapters, causes, dask_internals, engine, limits, message, negotiation
from ucx_dask.message import LARGE_FRAME


@contextlib.asynccontextmanager
async def two_ends(**options):
    accepted = asyncio.Queue()
    async with listen(HERE, accepted.put) as listener:
        ends = await connect(listener.contact_address, **options), await accepted.get()
        yield ends
        for end in ends:
            end.abort()


async def route_of(writer, reader, size=MIB):
    before = ucx_dask.traffic()["ucx"]
    await writer.write(to_serialize(array(size, size)))
    assert numpy.array_equal(await reader.read(), array(size, size))
    return {0: "tls", size: "ucx"}[ucx_dask.traffic()["ucx"] - before]


def receiving_by(receive):
    """`receive` gets a function that posts a buffer, and the buffer that it should post."""
    adapter = adapters.load()
    honest = adapter.receive

    def instead(self, endpoint, buffer, tag):
        return receive(lambda other: honest(self, endpoint, other, tag), buffer)

    return patch.object(adapter, "receive", instead)


async def ucx_takes_a_frame_from_64_kib_on_whoever_writes_first(near, far):
    before = ucx_dask.status()["received"]["ucx"]
    sizes = LARGE_FRAME - 1, LARGE_FRAME, MIB
    assert [await route_of(far, near, size) for size in sizes] == ["tls", "ucx", "ucx"]
    assert await route_of(near, far) == "ucx"
    assert ucx_dask.status()["received"]["ucx"] - before == LARGE_FRAME + 2 * MIB


async def frames_in_pieces_arrive_whole(near, far):
    """They are cut up under a low `ulimit -l`."""
    posted, sizes = [], [LARGE_FRAME, MIB, MIB + 1, 5 * MIB - 3]
    with patch.object(limits.Pinning, "of", lambda _: limits.Pinning(4 * MIB, MIB)):
        await route_of(near, far)
    with receiving_by(lambda post, buffer: posted.append(len(buffer)) or post(buffer)):
        await near.write([to_serialize(array(size, size)) for size in sizes])
        arrived = await far.read()
    assert all(numpy.array_equal(a, array(size, size)) for a, size in zip(arrived, sizes))
    assert (len(posted), max(posted), sum(posted)) == (9, MIB, sum(sizes))


async def a_send_that_fails_goes_again_through_tls(near, far):
    assert await route_of(near, far) == "ucx"
    with patch.object(adapters.load(), "send", side_effect=OSError("the adapter is gone")):
        assert await route_of(near, far) == "tls"
    assert await eventually(lambda: near.peer.failure and far.peer.failure)
    assert "the adapter is gone" in far.peer.failure.text
    assert [await route_of(far, near) for _ in range(2)] == ["tls", "tls"]
    assert far.peer.meter.fallbacks == {far.peer.failure: 2 * MIB}


async def a_receive_that_fails_unknown_to_the_sender_closes_the_comm(near, far):
    await route_of(near, far)
    far.peer.lane._tell = lambda *_: None
    # UCX itself refuses the short buffer, and tells the sender that all is well.
    with receiving_by(lambda post, buffer: post(buffer[:-1])):
        await near.write(to_serialize(array(MIB)))
        await near.write("the next")
        assert await raises_closed(far.read()) and far.closed()


def landing_late(*seconds):
    """The data of each of the next receives lands this long after it was posted."""
    delays = iter(seconds)

    def receive(post, buffer):
        elsewhere, due = memoryview(bytearray(len(buffer))), time.monotonic() + next(delays, 0)
        request = post(elsewhere)

        def has_ended():
            if has_landed := request.has_ended() and time.monotonic() > due:
                buffer[:] = elsewhere
            return has_landed

        return types.SimpleNamespace(has_ended=has_ended, error=request.error)

    return receiving_by(receive)


async def data_that_lands_late_is_waited_for(near, far):
    # First comes one end's test message, which so outlasts a round of the probe.
    with landing_late(1.1, 0, 0.2):
        assert await route_of(near, far) == "ucx"


async def no_message_takes_a_lane_before_it_is_proven(near, far):
    def loses_the_data(post, buffer):
        elsewhere = memoryview(bytearray(len(buffer)))
        request = post(elsewhere)
        return types.SimpleNamespace(
            has_ended=lambda: may_end and request.has_ended(), error=request.error, held=elsewhere
        )

    may_end = False
    async with two_ends() as others:
        with receiving_by(loses_the_data):
            routes = [asyncio.ensure_future(route_of(near, far))]
            assert await eventually(lambda: near.peer.lane)
            # The first message stops waiting for the probe, and a second starts to.
            near.peer.settle(causes.LANE_CLOSED)
            routes.append(asyncio.ensure_future(route_of(*others)))
            await asyncio.sleep(0.1)
            may_end = True
            assert await asyncio.gather(*routes) == ["tls", "tls"]


async def data_that_never_lands_closes_the_comm(near, far):
    def never_lands(post, buffer):
        request = post(buffer)
        return types.SimpleNamespace(has_ended=far.closed, error=request.error)

    await route_of(near, far)
    with receiving_by(never_lands), patch.object(message, "BEAT_SECONDS", 0.1):
        with patch.object(message, "timeout_beats", lambda _: 3):
            await near.write(to_serialize(array(MIB)))
            assert await raises_closed(far.read())
    assert await eventually(lambda: near.peer.failure)
    assert "the end of a transfer did not arrive" in near.peer.failure.text


async def a_message_that_cannot_be_sent_is_not_skipped(near, far):
    with patch.object(message.Outgoing, "of", side_effect=MemoryError):
        await near.write(to_serialize(array(MIB)))
        assert await eventually(near.closed, 5)
    assert await raises_closed(far.read())


async def a_message_that_cannot_be_received_is_not_skipped(near, far):
    await near.write(to_serialize(array(MIB)))
    with patch.object(message, "host_array", side_effect=MemoryError):
        assert await raises(MemoryError, far.read()) and far.closed()


async def half_a_message_closes_the_comm(near, far):
    with patch.object(dask_internals, "write_frames", side_effect=MemoryError):
        assert await raises(MemoryError, near.write("small")) and near.closed()


async def a_close_does_not_wait_for_a_reader_that_has_gone(near, far):
    await route_of(near, far)
    with patch("ucx_dask.comm.BEAT_SECONDS", 60):
        await near.write(to_serialize(array(MIB)))
        await asyncio.sleep(0.1)
        closing = near.close()
        near.stream.close()
        await asyncio.wait_for(closing, 5)


async def a_peer_that_is_late_gets_its_message_through_tls(near, far):
    with dask.config.set({"distributed.comm.timeouts.connect": 0.1}):
        with patch.object(negotiation, "PROBE_ROUNDS", 0):
            await far.write(to_serialize(array(MIB)))
            assert await eventually(lambda: far.peer.meter.fallbacks, 5)
    assert far.peer.meter.fallbacks == {causes.PEER_IS_LATE: MIB}
    assert numpy.array_equal(await near.read(), array(MIB))


async def an_offer_of_a_lane_that_has_closed_takes_nothing_from_the_next(near, far):
    await route_of(near, far)
    await near.write(to_serialize(array(MIB)))
    assert await eventually(lambda: near.peer.lane._sending)
    near.peer.close()
    assert await eventually(lambda: not (near.peer.lane or far.peer.lane))
    async with two_ends() as others:
        assert await route_of(*others[::-1]) == "ucx"
        assert numpy.array_equal(await far.read(), array(MIB))
        assert [await route_of(near, far) for _ in range(2)] == ["ucx", "ucx"]


async def a_lane_ends_some_time_after_the_last_comm_to_its_peer(near, far):
    await route_of(near, far)
    peer, lane = near.peer, near.peer.lane
    with patch("ucx_dask.peer.LINGER_SECONDS", 0.1):
        async with two_ends():
            near.abort(), far.abort()
            await asyncio.sleep(0.2)
            assert peer.lane is lane
        assert await eventually(lambda: peer.is_idle and not lane._driver._endpoints, 5)


def settings_of(end):
    return end.peer.lane._driver.adapter.description["settings"]


async def a_comm_that_requires_encryption_shares_no_lane_with_one_that_does_not(near, far):
    await route_of(near, far)
    assert "NET_DEVICES" not in settings_of(near)
    async with two_ends(require_encryption=True) as ends:
        assert await route_of(*ends) == "ucx"
        assert [settings_of(end)["NET_DEVICES"] for end in ends] == ["", ""]


RULES = [
    ucx_takes_a_frame_from_64_kib_on_whoever_writes_first,
    frames_in_pieces_arrive_whole,
    a_send_that_fails_goes_again_through_tls,
    a_receive_that_fails_unknown_to_the_sender_closes_the_comm,
    data_that_lands_late_is_waited_for,
    no_message_takes_a_lane_before_it_is_proven,
    data_that_never_lands_closes_the_comm,
    a_message_that_cannot_be_sent_is_not_skipped,
    a_message_that_cannot_be_received_is_not_skipped,
    half_a_message_closes_the_comm,
    a_close_does_not_wait_for_a_reader_that_has_gone,
    a_peer_that_is_late_gets_its_message_through_tls,
    an_offer_of_a_lane_that_has_closed_takes_nothing_from_the_next,
    a_lane_ends_some_time_after_the_last_comm_to_its_peer,
    a_comm_that_requires_encryption_shares_no_lane_with_one_that_does_not,
]


async def whole_or_closed():
    for rule in RULES:
        async with two_ends() as ends:
            await asyncio.wait_for(rule(*ends), 30)
        # So each rule starts on a UCX of its own.
        assert await eventually(lambda: not engine.all_engines()), rule


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]]())
