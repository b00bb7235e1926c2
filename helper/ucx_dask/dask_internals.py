"""Holds all that this protocol takes from Dask beyond its public interface.

The tests run it on the oldest Dask that we allow, and on the newest.
"""

import abc
from typing import Any, Dict, Optional, Sequence

from distributed.comm import tcp
from distributed.utils import ensure_memoryview
from tornado.iostream import IOStream


def server_of(handler: Any) -> Any:
    """Returns the scheduler, worker or nanny of a listener, which gets only its bound method."""
    return getattr(handler, "__self__", None)


def write_frames(stream: IOStream, frames: Sequence[Any]) -> None:
    """Writes a serialized message in Dask's framing. Dask's `write` would serialize it again."""
    parts, sizes, _ = tcp._add_frames_header(list(frames))
    for part, size in zip(parts, sizes):
        if size:
            stream.write(ensure_memoryview(part))


class PeekingListener(tcp.TLSListener):
    """This is Dask's TLS listener, with a look at each connection before TLS starts on it."""

    @abc.abstractmethod
    async def start_tls(self, stream: IOStream, address: str) -> Optional[IOStream]:
        """Returns the stream under TLS, or None once the caller has been turned away."""

    def _get_server_args(self, **_: Any) -> Dict[str, Any]:
        return {}

    async def _prepare_stream(self, stream: IOStream, address: str) -> Optional[IOStream]:
        return await self.start_tls(stream, address)


def detach_finalizer(comm: Any) -> None:
    """Lets a closed comm be collected, which Dask does only if it has closed the stream itself.

    The finalizer holds the stream, whose last error holds the comm and the frames being written.
    """
    comm._finalizer.detach()
