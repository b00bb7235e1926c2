"""A TLS socket that does not take another connection's error for its own.

OpenSSL has one queue of errors for each thread, which Python does not empty before a read or a
write (CPython's issue 148594). While an error lies there, a call that should only wait fails
instead. With OpenSSL 3.6, a peer that merely goes away leaves one, and so a scheduler could drop
all its workers.
"""

import ssl
from typing import Any, Callable

_MUST_WAIT = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
_SPARE = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


def _empty_the_queue() -> None:
    """Python empties it when it creates a connection. That is too slow to precede every call."""
    _SPARE.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)


def _again(call: Callable[..., Any], *arguments: Any) -> Any:
    """On an empty queue, only a connection that has really failed or ended gives nothing."""
    _empty_the_queue()
    try:
        return call(*arguments)
    except _MUST_WAIT:
        raise
    except OSError:
        _empty_the_queue()
        return None


def _own_outcome(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        outcome = call(*arguments)
    except _MUST_WAIT:
        raise
    except OSError:
        if outcome := _again(call, *arguments):
            return outcome
        # Only the first error can hold the cause, which OpenSSL tells once.
        raise
    # Python turns one error, a sudden end, into an empty read.
    return outcome or _again(call, *arguments) or outcome


class Socket(ssl.SSLSocket):
    """Tornado's reads and writes all come through these."""

    def read(self, len: int = 1024, buffer: Any = None) -> Any:
        return _own_outcome(super().read, len, buffer)

    def send(self, data: Any, flags: int = 0) -> Any:
        return _own_outcome(super().send, data, flags)
