"""Reads and writes a TLS socket for Tornado: guarded, counted, and many records at a time.

OpenSSL has one queue of errors for each thread, which Python does not empty before a read or a
write (python/cpython#148594). While an error lies there, a call that should only wait fails
instead. With OpenSSL 3.6, a peer that merely goes away leaves one, and so a scheduler could drop
all its workers.
"""

import socket
import ssl
from typing import Any, Callable, Optional

from tornado.iostream import IOStream

from .meter import Meter

# OpenSSL moves at most this much in one call.
RECORD_BYTES = 16 << 10
# Python refuses a buffer of 2 GiB.
LONGEST_CALL = 1 << 30

_MUST_WAIT = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
_SPARE = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


def _empty_the_queue() -> None:
    """Empties OpenSSL's queue by creating a connection, which is too slow for every call."""
    _SPARE.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)


def _again(call: Callable[[Any], int], buffer: memoryview) -> int:
    """Repeats a call on an empty queue, where only a failed or ended connection gives nothing."""
    _empty_the_queue()
    try:
        return call(buffer)
    except _MUST_WAIT:
        raise
    except OSError:
        _empty_the_queue()
        return 0


def _guarded(call: Callable[[Any], int], buffer: memoryview) -> int:
    try:
        count = call(buffer)
    except _MUST_WAIT:
        raise
    except OSError:
        if count := _again(call, buffer):
            return count
        # Only the first error can hold the cause, which OpenSSL tells once.
        raise
    # Python turns one error, a sudden end, into an empty read.
    return count or _again(call, buffer)


class Socket:
    """This takes over the two methods by which a stream reaches its socket.

    The user's SSLContext, and any socket class that it names, stay as they are.
    """

    def __init__(self, stream: IOStream, meter: Meter) -> None:
        self.meter, self._socket = meter, stream.socket
        # An error that came after some data, and is raised once Tornado has taken that.
        self._error: Optional[OSError] = None
        vars(stream).update(read_from_fd=self._read, write_to_fd=self._write)

    def _cork(self, is_corked: bool) -> None:
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, is_corked)

    def _write(self, data: memoryview) -> int:
        send, sent, size = self._socket.send, 0, min(len(data), LONGEST_CALL)
        # Without the cork, each record would be a packet of its own, and wake the reader.
        if is_bulk := size > RECORD_BYTES:
            self._cork(True)
        try:
            while sent < size:
                sent += _guarded(send, data[sent:size])
        except _MUST_WAIT:
            pass
        if is_bulk:
            self._cork(False)
        self.meter.sent["tls"] += sent
        return sent

    def _read(self, buffer: Any) -> Optional[int]:
        """Returns the number of bytes read, None if none has come, and 0 at the stream's end."""
        if self._error:
            raise self._error
        receive, filled, size = self._socket.recv_into, 0, min(len(buffer), LONGEST_CALL)
        with memoryview(buffer) as view:
            try:
                # A record that is not full is as a rule the last that has come.
                while True:
                    count = _guarded(receive, view[filled:size])
                    filled += count
                    if count < RECORD_BYTES or filled == size:
                        break
            except _MUST_WAIT:
                if not filled:
                    return None
            except OSError as error:
                if not filled:
                    raise
                self._error = error
        self.meter.received["tls"] += filled
        return filled
