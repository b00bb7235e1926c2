"""What Dask expects of any comm, each with small messages and with large ones."""

import asyncio
import sys
import types

import numpy
import ucx_dask
from distributed.comm import connect, get_address_host, listen, resolve_address
from distributed.protocol import Serialized, deserialize, to_serialize
from distributed.protocol.serialize import ToPickle
from peers import HERE, MIB, array, echo, eventually, raises, raises_closed


async def pair(listener, accepted, **options):
    return await connect(listener.contact_address, **options), await accepted.get()


async def messages_keep_their_order_and_their_types(near, far, size):
    messages = [{"op": "x", "n": n, "data": to_serialize(array(size, n))} for n in range(5)]
    for message in messages:
        assert await near.write(message) >= size
        await near.write(("between", None, 1.5, b"raw"))
    for n in range(5):
        message = await far.read()
        assert message["n"] == n and numpy.array_equal(message["data"], array(size, n))
        assert await far.read() == ("between", None, 1.5, b"raw")


async def both_ends_write_before_either_reads(near, far, size):
    for seed, end in enumerate([near, far]):
        await end.write(ToPickle(array(size, seed)))
    from_far, from_near = await asyncio.gather(near.read(), far.read())
    assert (from_near == array(size, 0)).all() and (from_far == array(size, 1)).all()


async def a_close_delivers_what_was_written_and_ends_both(near, far, size):
    await near.write(to_serialize(array(size)))
    closing = near.close()
    assert near.closed() and "(closed)" in repr(near) and await raises_closed(near.write("more"))
    assert numpy.array_equal(await far.read(), array(size))
    await closing
    assert await raises_closed(far.read()) and far.closed()
    assert await raises_closed(far.write("x")) and await raises_closed(near.read())
    await near.close()


async def an_abort_ends_a_read_at_each_end(near, far, size):
    await far.write(to_serialize(array(size)))
    await near.read()
    readings = [asyncio.ensure_future(end.read()) for end in (near, far)]
    await asyncio.sleep(0)
    near.abort()
    assert [await raises_closed(reading) for reading in readings] == [True, True]


async def a_cancelled_read_closes_the_comm(near, far, size):
    assert await raises(asyncio.TimeoutError, far.read(), 0.01) and far.closed()
    assert await eventually(near.closed)


async def a_reader_may_refuse_pickles(near, far, size):
    await near.write(to_serialize(types.SimpleNamespace(data=array(size))))
    assert await raises(TypeError, far.read(deserializers=["dask", "msgpack"]))


async def what_cannot_be_serialized_raises_and_leaves_the_comm_open(near, far, size):
    message = [to_serialize(array(size)), to_serialize(asyncio.get_running_loop())]
    assert await raises(TypeError, near.write(message, on_error="raise"))
    await near.write(to_serialize(array(size)), serializers=["pickle"])
    assert numpy.array_equal(await far.read(deserializers=["pickle"]), array(size))


RULES = [
    messages_keep_their_order_and_their_types,
    both_ends_write_before_either_reads,
    a_close_delivers_what_was_written_and_ends_both,
    an_abort_ends_a_read_at_each_end,
    a_cancelled_read_closes_the_comm,
    a_reader_may_refuse_pickles,
    what_cannot_be_serialized_raises_and_leaves_the_comm_open,
]


async def addresses_are_known_at_both_ends():
    accepted = asyncio.Queue()
    async with listen("tls+ucx://0.0.0.0:0", accepted.put) as listener:
        address = listener.contact_address
        assert listener.listen_address == address.replace("192.0.2.1", "0.0.0.0") != address
        assert get_address_host(address) == "192.0.2.1"
        assert resolve_address("tls+ucx://localhost:7") == "tls+ucx://127.0.0.1:7"
        near, far = await pair(listener, accepted, handshake_overrides={"pickle-protocol": 4})
        assert near.peer_address == far.local_address == address and near.same_host
        assert far.peer_address == near.local_address and near.extra_info["cipher"][2] >= 128
        assert near.handshake_options == far.handshake_options
        assert far.handshake_options["pickle-protocol"] == 4
    # A listener that stops takes no more comms, and leaves those that it has.
    assert await raises(OSError, connect(address, timeout=0.2))
    await messages_keep_their_order_and_their_types(near, far, MIB)
    near.abort(), far.abort()


async def a_scheduler_passes_frames_on_unopened():
    accepted = asyncio.Queue()
    async with listen(HERE, accepted.put, deserialize=False) as listener:
        near, far = await pair(listener, accepted)
        await near.write({"data": to_serialize(array(MIB))})
        sealed = (await far.read())["data"]
        assert isinstance(sealed, Serialized)
        assert numpy.array_equal(deserialize(sealed.header, sealed.frames), array(MIB))
        await far.write({"data": sealed})
        assert numpy.array_equal((await near.read())["data"], array(MIB))
        near.abort(), far.abort()


async def compressed_frames_arrive_whole():
    value = numpy.repeat(array(MIB), 70)
    async with listen(HERE, echo) as listener:
        channel = await connect(listener.contact_address)
        # Dask itself compresses only between nodes.
        channel.handshake_options["compression"] = "zlib"
        before = ucx_dask.traffic()["ucx"]
        await channel.write(to_serialize(value))
        assert numpy.array_equal(await channel.read(), value)
        # The echo comes back as it is.
        assert 1 < (ucx_dask.traffic()["ucx"] - before) / value.nbytes < 1.5
        await channel.close()


async def many_clients_at_once():
    async def talk(seed):
        channel = await connect(listener.contact_address)
        await channel.write(to_serialize(array(MIB, seed)))
        assert numpy.array_equal(await channel.read(), array(MIB, seed))
        await channel.close()

    async with listen(HERE, echo) as listener:
        before = ucx_dask.traffic()["ucx"]
        await asyncio.gather(*map(talk, range(20)))
        assert await eventually(lambda: ucx_dask.traffic()["ucx"] - before == 40 * MIB)


async def dasks_contract():
    accepted = asyncio.Queue()
    async with listen(HERE, accepted.put) as listener:
        for rule in RULES:
            for size in (100, MIB):
                for order in (1, -1):
                    ends = (await pair(listener, accepted))[::order]
                    await asyncio.wait_for(rule(*ends, size), 30)
                    for end in ends:
                        end.abort()
    assert ucx_dask.traffic()["ucx"] >= 20 * MIB
    await a_scheduler_passes_frames_on_unopened()
    await compressed_frames_arrive_whole()
    await many_clients_at_once()
    assert not ucx_dask.status()["fallbacks"]
    await asyncio.wait_for(addresses_are_known_at_both_ends(), 20)


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
