"""Connections that share a thread, and so OpenSSL's queue of errors. test_tls.py runs these."""

import _ssl
import asyncio
import ctypes
import os
import socket
import ssl
import sys

from distributed import Scheduler, Worker
from distributed.comm import CommClosedError, connect, listen
from ucx_dask import keys

HERE = "tls+ucx://127.0.0.1:0"
CRYPTO = ctypes.CDLL(_ssl.__file__)
CRYPTO.ERR_peek_error.restype = ctypes.c_ulong
LIB_SSL, UNEXPECTED_EOF_WHILE_READING = 20, 294
# More than the kernel's buffers hold, so that the writer has to wait.
BULK = os.urandom(16 << 20)
FORGED_RECORD = b"\x17\x03\x03\x00\x20" + bytes(32)


def own_context(server):
    """As a user's Security gives."""
    return {"ssl_context": keys.new_context(keys.path(), server)}


def a_missing_file():
    assert not CRYPTO.BIO_new_file(b"no such file", b"r") and CRYPTO.ERR_peek_error()


def a_sudden_end():
    CRYPTO.ERR_new()
    CRYPTO.ERR_set_error(LIB_SSL, UNEXPECTED_EOF_WHILE_READING, None)


async def an_error_that_was_left_closes_nothing(error):
    """Any library that shares Python's OpenSSL may leave one."""
    leave_an_error = globals()[error]
    for server, client in (({}, {}), (own_context(True), own_context(False))):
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
        # Dask logs a traceback for one that is under way when the worker closes.
        worker.periodic_callbacks["heartbeat"].stop()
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
        # A plain tls:// in this thread would take a leftover error for its own.
        assert visitor.stream.closed() and not CRYPTO.ERR_peek_error()


async def a_real_error_closes_and_keeps_its_cause():
    accepted = asyncio.Queue()
    async with listen(HERE, accepted.put) as listener:
        writer, reader = await connect(listener.contact_address), await accepted.get()
        both = asyncio.gather(writer.read(), reader.read(), return_exceptions=True)
        await asyncio.sleep(0)
        os.write(writer.stream.socket.fileno(), FORGED_RECORD)
        await writer.write("after it")
        told, refused = await both
    assert isinstance(refused, CommClosedError) and "[SSL" in str(refused)
    assert isinstance(told, CommClosedError) and "ALERT_BAD_RECORD_MAC" in str(told)


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(globals()[sys.argv[1]](*sys.argv[2:]), 60))
