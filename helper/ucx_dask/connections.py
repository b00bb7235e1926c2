"""Makes and accepts connections: Dask's TLS, with the user's key by default and with our comm."""

import asyncio
import contextlib
import functools
import logging
import socket
import ssl
import warnings
from typing import Any, Dict, Optional

import msgpack
import psutil
from distributed import Worker
from distributed.comm import connect
from distributed.comm.addressing import get_address_host
from distributed.comm.core import FatalCommClosedError
from distributed.comm.tcp import TLSConnector
from distributed.utils import get_ip
from tornado.iostream import IOStream

from . import dask_internals, engine, gpu_serializers, keys, node, private_http
from .comm import Comm

logger = logging.getLogger("distributed.comm.ucx_dask")

PREFIX = "tls+ucx://"
# Any address that is not this node's would do, since nothing is sent to it.
OUTSIDE_ADDRESS = "198.51.100.1"
SECONDS_TO_READ_A_REFUSAL = 5.0
# What a caller answers to a certificate that is not its own.
OTHER_KEY = ("TLSV1_ALERT_UNKNOWN_CA", "TLSV1_ALERT_DECRYPT_ERROR")


def _context(arguments: Dict[str, Any], server: bool) -> ssl.SSLContext:
    """Returns the context of the user's Security, or else the key's. It belongs in a thread."""
    node.this_node()
    own: Optional[ssl.SSLContext] = arguments.get("ssl_context")
    return own or keys.context(keys.path(), server)


def _is_refused_certificate(error: Optional[BaseException]) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def public_address() -> str:
    """Returns an address that other nodes can reach.

    With no default route, Dask would take what the node's name resolves to, even 127.0.1.1.
    """
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex((OUTSIDE_ADDRESS, 1)) == 0:
            return str(probe.getsockname()[0])
    states = psutil.net_if_stats()
    own = [
        address.address
        for name, addresses in psutil.net_if_addrs().items()
        for address in addresses
        if address.family == socket.AF_INET and name in states and states[name].isup
        if not address.address.startswith(("127.", "169.254."))
    ]
    try:
        named = socket.gethostbyname(socket.gethostname())
    except OSError:
        named = None
    return str(named if named in own else next(iter(own), "127.0.0.1"))


class Connector(TLSConnector):
    prefix = PREFIX
    comm_class: Any

    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Any:
        context = arguments.get("ssl_context") or keys.loaded(keys.path(), False)
        # A thread costs a turn of the GIL, so only the first connection takes one.
        if not (context and node.this_node.cache_info().currsize):
            context = await asyncio.to_thread(_context, arguments, False)
        secured = {**arguments, "ssl_context": context}
        self.comm_class = functools.partial(
            Comm,
            requires_encryption=bool(arguments.get("require_encryption")),
            is_control=bool(arguments.get("is_control")),
            dial=functools.partial(connect, PREFIX + address, **{**secured, "is_control": True}),
        )
        try:
            return await super().connect(address, deserialize, **secured)
        except OSError as error:
            if _is_refused_certificate(error) and not arguments.get("ssl_context"):
                keys.forget()
                raise keys.mismatch(PREFIX + address) from None
            if arguments.get("is_control"):
                # Dask would try again for half a minute, while a message waits.
                raise FatalCommClosedError(str(error)) from error
            raise


async def _first_bytes(stream: IOStream) -> bytes:
    """Returns the start of what the caller has sent, and leaves it to be read."""
    loop, descriptor, has_come = (
        asyncio.get_running_loop(),
        stream.socket.fileno(),
        asyncio.Event(),
    )
    while True:
        with contextlib.suppress(BlockingIOError):
            return stream.socket.recv(8, socket.MSG_PEEK)
        has_come.clear()
        loop.add_reader(descriptor, has_come.set)
        try:
            await has_come.wait()
        finally:
            loop.remove_reader(descriptor)


async def _name_the_scheme(stream: IOStream) -> None:
    """Answers a caller on tcp://, in whose Dask this message raises an error with our text.

    Nothing that the caller has sent is interpreted.
    """
    text = f"This address speaks {PREFIX}, not tcp://. Write {PREFIX}HOST:PORT."
    header = {"serializer": "error", "num-sub-frames": 1}
    frames = [msgpack.dumps({"__Serialized__": 1}), msgpack.dumps(header), text.encode()]
    with contextlib.suppress(OSError, asyncio.TimeoutError):
        dask_internals.write_frames(stream, frames)
        # Closing with unread data would reset the connection, and lose the answer.
        await asyncio.wait_for(stream.read_bytes(1 << 16), SECONDS_TO_READ_A_REFUSAL)


class Listener(dask_internals.PeekingListener):
    prefix = PREFIX
    comm_class: Any
    default_host: Optional[str]

    def __init__(self, address: str, handler: Any, deserialize: bool, **arguments: Any) -> None:
        super().__init__(address, self._route, deserialize, **arguments)
        self._handler, self._arguments = handler, arguments
        self._server = dask_internals.server_of(handler)
        self._engine: Optional[engine.Engine] = None
        requires_encryption = bool(arguments.get("require_encryption"))
        self.comm_class = functools.partial(Comm, requires_encryption=requires_encryption)

    def _prepare(self) -> None:
        # A new cluster takes the key as it is now. A running one needs its file no more.
        keys.forget()
        self._context = _context(self._arguments, True)
        # A bad setting should stop the server, and not each of its connections.
        node.surroundings()
        # For tcp and tls alone, Dask publishes the address that leads to the scheduler.
        scheduler = getattr(getattr(self._server, "scheduler", None), "address", None)
        if not self.default_host and self.ip in ("", "0.0.0.0"):
            own = get_ip(get_address_host(scheduler)) if scheduler else public_address()
            self.default_host = own
        if isinstance(self._server, Worker):
            gpu_serializers.stand_in_for_numba()

    async def start(self) -> None:
        await private_http.close_to_others(self._server)
        await asyncio.to_thread(self._prepare)
        await super().start()
        self._engine = engine.current()
        self._engine.add_listener(self, self.contact_address, self._server)

    def stop(self) -> None:
        if self._engine:
            self._engine.remove_listener(self)
            self._engine = None
        super().stop()

    async def start_tls(self, stream: IOStream, address: str) -> Optional[IOStream]:
        try:
            # Dask's framing starts with a small length in 8 bytes, which TLS never does.
            if (await _first_bytes(stream)).endswith(bytes(6)):
                await _name_the_scheme(stream)
                raise ConnectionError(f"it has written tcp:// or no scheme in place of {PREFIX}")
            return await stream.start_tls(True, self._context)
        except OSError as error:
            cause = getattr(error, "real_error", None) or error
            logger.warning("TLS handshake failed with %s: %s", address, cause)
            if getattr(cause, "reason", None) in OTHER_KEY and not self._arguments.get(
                "ssl_context"
            ):
                # It is a warning, since dask-jobqueue hides the log lines of its scheduler.
                warnings.warn(keys.caller_has_another(), RuntimeWarning, stacklevel=1)
            if stream.socket:
                stream.close()
            return None

    async def _route(self, comm: Comm) -> None:
        """Gives a comm to Dask's server, unless it is the control connection of a lane."""
        if not comm.is_control:
            await self._handler(comm)
        elif comm.peer:
            comm.peer.take(comm)
