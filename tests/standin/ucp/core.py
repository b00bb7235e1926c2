import asyncio
import functools
import os

from ._libs import ucx_api

worker = functools.lru_cache(maxsize=None)(ucx_api.Worker)


def init(options=(), env_takes_precedence=True):
    for name, value in dict(options).items():
        os.environ.setdefault("UCX_" + name, value)
    worker()


def _pause():
    return asyncio.sleep(0 if os.environ.get("UCXPY_NON_BLOCKING_MODE") else 0.0005)


def _bytes_of(buffer):
    return memoryview(buffer).cast("B")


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
        await self._finish(self._handle.tag_send(_bytes_of(buffer), self._send_tag))

    async def recv(self, buffer):
        # UCX may write into it even after the receive is cancelled.
        self._inbox = _bytes_of(buffer)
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
