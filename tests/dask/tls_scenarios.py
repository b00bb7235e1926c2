"""Connections that share a thread, and so OpenSSL's queue of errors. test_tls.py runs these."""

import _ssl
import asyncio
import ctypes
import os
import socket
import ssl
import sys

from distributed import Scheduler, Worker
from distributed.comm import connect, listen
from ucx_dask import keys

HERE = "tls+ucx://127.0.0.1:0"
CRYPTO = ctypes.CDLL(_ssl.__file__)
CRYPTO.ERR_peek_error.restype = ctypes.c_ulong
# More than the kernel's buffers hold, so that the writer has to wait.
BULK = os.urandom(16 << 20)
FORGED_RECORD = b"\x17\x03\x03\x00\x20" + bytes(32)


def context(server):
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    made.check_hostname, made.verify_mode = False, ssl.CERT_REQUIRED
    made.load_verify_locations(keys.path())
    return made


def own_contexts():
    keys.context(keys.path(), False)
    server, client = context(True), context(False)
    for each in (server, client):
        each.load_cert_chain(keys.path())
    return {"ssl_context": server}, {"ssl_context": client}


def leave_an_error():
    """As any library that shares Python's OpenSSL may."""
    assert not CRYPTO.BIO_new_file(b"no such file", b"r") and CRYPTO.ERR_peek_error()


async def an_error_that_was_left_closes_nothing():
    for server, client in (({}, {}), own_contexts()):
        accepted = asyncio.Queue()
        async with listen(HERE, accepted.put, **server) as listener:
            ends = [await connect(listener.contact_address, **client), await accepted.get()]
            for writer, reader in (ends, ends[::-1]):
                reading = asyncio.ensure_future(reader.read())
                leave_an_error()
                await asyncio.sleep(0)
                await writer.write("small")
                assert await reading == "small"
                # Or Dask would serialize in a thread, and the loop would run meanwhile.
                writer.allow_offload = False
                leave_an_error()
                await writer.write(BULK)
                assert await reader.read() == BULK
            for end in ends:
                await end.close()


async def those_that_leave_take_nobody_with_them():
    assert ssl.OPENSSL_VERSION_INFO >= (3, 4)
    quiet = {"protocol": "tls+ucx", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    async with Scheduler(**quiet) as scheduler, Worker(scheduler.address, **quiet) as worker:
        for count in range(20):
            visitor = await connect(scheduler.address)
            # The answer meets a closed socket, as when a nanny has registered.
            await visitor.write({"op": "identity"})
            if count % 2:
                visitor.abort()
            else:
                await visitor.close()
            worker.log_event("visits", count)
            await asyncio.sleep(0.05)
            assert list(scheduler.workers) == [worker.address]
        while len(scheduler.get_events("visits")) < 20:
            assert scheduler.workers
            await asyncio.sleep(0.05)

        visitor = await connect(scheduler.address)
        socket.socket.shutdown(visitor.stream.socket, socket.SHUT_WR)
        await visitor.write("too late")
        # A plain tls:// in this thread would take it for its own.
        assert visitor.stream.closed() and not CRYPTO.ERR_peek_error()


async def failure_of(call):
    try:
        await call
    except OSError as error:
        return f"{error!r} from {error.__cause__!r}"
    return "none"


async def a_real_error_closes_and_keeps_its_cause():
    ours, _ = own_contexts()
    stranger, other_key = context(False), keys.path().parent / "other/key.pem"
    keys.context(other_key, False)
    stranger.load_cert_chain(other_key)
    accepted = asyncio.Queue()
    async with listen(HERE, accepted.put, **ours) as listener:
        # Under TLS 1.3, a client first hears of its refusal when it reads.
        refused = connect(listener.contact_address, ssl_context=stranger)
        assert "UNKNOWN_CA" in await failure_of(refused)

        writer, reader = await connect(listener.contact_address), await accepted.get()
        reading = asyncio.ensure_future(reader.read())
        os.write(writer.stream.socket.fileno(), FORGED_RECORD)
        await writer.write("after it")
        assert "SSLError" in await failure_of(reading) and reader.closed()
        writer.abort()


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(globals()[sys.argv[1]](), 60))
