import asyncio
import contextlib
import fcntl
import functools
import os
import socket

from ._libs import ucx_api
from ._libs.arr import Array

SIOCGIFADDR = 0x8915

worker = functools.lru_cache(maxsize=None)(ucx_api.Worker)


def init(options=(), env_takes_precedence=True):
    for name, value in dict(options).items():
        os.environ.setdefault("UCX_" + name, value)
    worker()


def get_address():
    present = sorted(name for _, name in socket.if_nameindex())
    usual = [n for start in ("ib", "eth", "en", "docker") for n in present if n.startswith(start)]
    for name in [os.environ["UCXPY_IFNAME"]] if "UCXPY_IFNAME" in os.environ else usual:
        with socket.socket() as control, contextlib.suppress(OSError):
            request = name.encode().ljust(40, b"\0")
            return socket.inet_ntoa(fcntl.ioctl(control, SIOCGIFADDR, request)[20:24])
    raise OSError("no such device")


def _pause():
    return asyncio.sleep(0 if os.environ.get("UCXPY_NON_BLOCKING_MODE") else 0.0005)


class Endpoint:
    def __init__(self, handle):
        self._handle, self._aborted = handle, False

    async def _finish(self, request):
        while not request.done():
            self._handle.raise_if_failed()
            if self._aborted:
                raise ConnectionError("aborted")
            if not worker().progress():
                await _pause()

    async def _exchange_tags(self):
        mine, theirs = bytearray(os.urandom(8)), bytearray(8)
        await self._finish(self._handle.stream_send(mine))
        await self._finish(self._handle.stream_recv(theirs))
        self._recv_tag = int.from_bytes(mine, "little")
        self._send_tag = int.from_bytes(theirs, "little")
        return self

    async def send(self, buffer):
        await self._finish(self._handle.tag_send(Array(buffer), self._send_tag))

    async def recv(self, buffer):
        # UCX may write into it even after the receive is cancelled.
        self._inbox = Array(buffer)
        await self._finish(worker().tag_recv(self._inbox, self._recv_tag))

    def abort(self):
        self._aborted = True

    def ucx_info(self):
        return self._handle.info()

    async def close(self):
        await self._finish(self._handle.close())


class Listener:
    def __init__(self, callback, port):
        self._handle = ucx_api.Listener(worker(), port or 0)
        self.port = self._handle.port
        self._tasks = [asyncio.ensure_future(self._accept(callback))]

    async def _accept(self, callback):
        async def serve(handle):
            await callback(await Endpoint(handle)._exchange_tags())

        while True:
            worker().progress()
            self._tasks += [asyncio.ensure_future(serve(h)) for h in self._handle.accept()]
            await asyncio.sleep(0.001)

    def close(self):
        self._tasks[0].cancel()
        self._handle.close()


def create_listener(callback, port=None):
    return Listener(callback, port)


async def create_endpoint(ip, port):
    return await Endpoint(worker().connect(ip, port))._exchange_tags()
