"""What Dask loads for the scheme tls+ucx: its TLS backend, with a key by default and our comm."""

import functools
import socket
import ssl
from typing import Any, Dict, Optional

import psutil
from distributed import Worker
from distributed.comm.addressing import get_address_host
from distributed.comm.tcp import TLSBackend, TLSConnector, TLSListener
from distributed.utils import get_ip

from . import gpu, keys, tls_socket
from .comm import Comm

PREFIX = "tls+ucx://"
# Any that is not this node's. Nothing is sent to it.
OUTSIDE_ADDRESS = "198.51.100.1"

gpu.register()


def _with_key(arguments: Dict[str, Any], server: bool) -> Dict[str, Any]:
    """A user's own Security wins."""
    context = arguments.get("ssl_context") or keys.context(keys.path(), server)
    context.sslsocket_class = tls_socket.Socket
    return {**arguments, "ssl_context": context}


def _comm_class(is_worker: bool, arguments: Dict[str, Any]) -> Any:
    requires_encryption = bool(arguments.get("require_encryption"))
    return functools.partial(Comm, is_worker=is_worker, requires_encryption=requires_encryption)


def _is_refused_certificate(error: Optional[BaseException]) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _public_address() -> str:
    """With no default route, Dask would take what the node's name resolves to, even 127.0.1.1."""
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


class Connector(TLSConnector):  # type: ignore[misc]
    prefix = PREFIX

    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Any:
        self.comm_class = _comm_class(bool(Worker._instances), arguments)
        try:
            return await super().connect(address, deserialize, **_with_key(arguments, False))
        except OSError as error:
            if _is_refused_certificate(error) and not arguments.get("ssl_context"):
                keys.context.cache_clear()
                raise keys.mismatch(PREFIX + address) from None
            raise


class Listener(TLSListener):  # type: ignore[misc]
    prefix = PREFIX
    default_host: Optional[str]

    def __init__(self, address: str, handler: Any, deserialize: bool, **arguments: Any) -> None:
        # A new cluster takes the key as it is now. A running one needs its file no more.
        keys.context.cache_clear()
        super().__init__(address, handler, deserialize, **_with_key(arguments, True))
        # Dask gives a listener no word of its server but this bound method.
        server = getattr(handler, "__self__", None)
        self.comm_class = _comm_class(isinstance(server, Worker), arguments)
        # For tcp and tls alone, Dask publishes the address that leads to the scheduler.
        scheduler = getattr(getattr(server, "scheduler", None), "address", None)
        if not self.default_host and self.ip in ("", "0.0.0.0"):
            own = get_ip(get_address_host(scheduler)) if scheduler else _public_address()
            self.default_host = own


class Backend(TLSBackend):  # type: ignore[misc]
    _connector_class = Connector
    _listener_class = Listener
