"""Closes Dask's HTTP ports to all but their owner on their node.

Dask gives them no authentication, even under TLS (dask/distributed#6407). tls+ucx:// closes those
of each of its servers. Under another protocol, give this module to the scheduler and the workers
as a preload.
"""

import asyncio
import contextlib
import functools
import ipaddress
import os
import socket
import struct
from pathlib import Path
from typing import Any, Optional, Tuple

from distributed import Scheduler
from tornado import web
from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream

from . import config

SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
# Within a user namespace, the kernel shows every user from outside it as this one.
OVERFLOW_UID, UID_MAP = Path("/proc/sys/kernel/overflowuid"), Path("/proc/self/uid_map")
ALL_UIDS = "4294967295"
REFUSAL = """\
403: this page of a Dask cluster is open only to its owner, and only from the node {node}.

If the cluster is yours, run this on your own computer, and open http://localhost:8787/status:

    ssh -J LOGIN_NODE -L 8787:{host}:{port} {node}

To open the pages to everyone, as for Prometheus, start the cluster with {variable}=true.
"""

# An IPv6 address, in which IPv4 has its mapped form, and a port.
SocketEnd = Tuple[bytes, int]


def _end(host: str, port: int) -> SocketEnd:
    packed = ipaddress.ip_address(host.partition("%")[0]).packed
    return (packed if len(packed) == 16 else bytes(10) + b"\xff\xff" + packed), port


def _listed_end(field: str) -> SocketEnd:
    """Parses a field of /proc/net/tcp, whose address is 32-bit words in native byte order."""
    digits, port = field.split(":")
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    return _end(str(ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))), int(port, 16))


def _uid_of(caller: SocketEnd, server: SocketEnd) -> Optional[int]:
    """Returns the user who holds the calling socket, or None if that is not on this node."""
    for table in filter(Path.exists, SOCKET_TABLES):
        for row in table.read_text().splitlines()[1:]:
            _, local, remote, _, _, _, _, uid, _, inode, *_ = row.split()
            # A socket that its process has closed has no inode, and may show as root's.
            if inode != "0" and local.endswith(f":{caller[1]:04X}"):
                if (_listed_end(local), _listed_end(remote)) == (caller, server):
                    return int(uid)
    return None


def _is_owner(caller: SocketEnd, server: SocketEnd) -> bool:
    if os.geteuid() == int(OVERFLOW_UID.read_text()) and ALL_UIDS not in UID_MAP.read_text():
        return False
    return _uid_of(caller, server) == os.geteuid()


class _Refusal(web.RequestHandler):
    def initialize(self, host: str, port: int) -> None:
        self._place = {"host": f"[{host}]" if ":" in host else host, "port": port}

    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain")
        variable = config.variable(config.OPEN_HTTP)
        self.finish(REFUSAL.format(node=socket.gethostname(), variable=variable, **self._place))


def _guard(http_server: HTTPServer) -> None:
    """Makes the server judge each whole connection, which covers websockets and every route."""
    serve = http_server.handle_stream

    async def serve_or_refuse(stream: IOStream, address: Tuple[Any, ...]) -> None:
        host, port = stream.socket.getsockname()[:2]
        is_owner = False
        with contextlib.suppress(OSError):
            is_owner = await asyncio.to_thread(_is_owner, _end(*address[:2]), _end(host, port))
        if is_owner:
            return serve(stream, address)
        routes: Any = [(".*", _Refusal, {"host": host, "port": port})]
        # A site's scanner must not fill the job's log.
        refusals = web.Application(routes, log_function=lambda _: None)
        refuser = HTTPServer(refusals, no_keep_alive=True, max_body_size=1 << 16)
        refuser.handle_stream(stream, address)

    vars(http_server)["handle_stream"] = serve_or_refuse


def is_guarded(http_server: HTTPServer) -> bool:
    return "handle_stream" in vars(http_server)


async def close_to_others(server: Any) -> None:
    """Guards the HTTP server of a scheduler or a worker, whether it has started or is yet to."""
    if config.flag(config.OPEN_HTTP, False):
        if isinstance(server, Scheduler) and server.jupyter:
            raise config.BadSetting(
                f"With {config.OPEN_HTTP}, anyone could run code through this scheduler's "
                f"Jupyter. Export {config.variable(config.OPEN_HTTP)}=false, or leave Jupyter off."
            )
    elif hasattr(server, "http_server"):
        if not is_guarded(server.http_server):
            _guard(server.http_server)
            # It has listened since the scheduler was constructed.
            await server.http_server.close_all_connections()
    elif hasattr(server, "start_http_server"):
        start = server.start_http_server

        @functools.wraps(start)
        def start_and_guard(*arguments: Any, **options: Any) -> None:
            start(*arguments, **options)
            _guard(server.http_server)

        server.start_http_server = start_and_guard


async def dask_setup(server: Any) -> None:
    await close_to_others(server)
    if isinstance(server, Scheduler) and server.jupyter and server.address.startswith("tls://"):
        # After its preloads, Dask would listen on tcp://localhost too, for every local user.
        async def skip_once(_: str) -> None:
            del vars(server)["listen"]

        vars(server)["listen"] = skip_once
