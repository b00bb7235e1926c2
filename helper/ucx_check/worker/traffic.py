"""A worker's roles that move data through the binding."""

import asyncio
import contextlib
import hmac
import importlib
import itertools
import os
import socket
import statistics
import struct
import time
from types import ModuleType
from typing import Generic, Optional, Protocol, Tuple

from .. import protocol
from ..bindings import BINDINGS, Binding
from ..protocol import MESSAGE_SIZES
from . import libucp
from .channel import Channel
from .memory import Buffer, HostMemory, Memory

# Random data repeats after this, which no fragment size shares. os.urandom is slow for 64 MiB.
PATTERN_PERIOD = 65521
# The place of tcpi_bytes_received in Linux's struct tcp_info.
BYTES_RECEIVED = struct.Struct("128xQ")


class Endpoint(Protocol):
    """The binding's. Of the last two, each binding has one."""

    async def send(self, buffer: object) -> None: ...

    async def recv(self, buffer: object) -> None: ...

    def ucx_info(self) -> str: ...

    ucp_endpoint: int


def _tcp_bytes_received() -> Optional[int]:
    """Over all of this process's sockets. None if the kernel does not count."""
    total = 0
    for descriptor in os.listdir("/proc/self/fd"):
        # Most descriptors are no TCP socket.
        with contextlib.suppress(OSError):
            with socket.fromfd(int(descriptor), socket.AF_INET, socket.SOCK_STREAM) as twin:
                info = twin.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, BYTES_RECEIVED.size)
            if len(info) < BYTES_RECEIVED.size:
                return None
            total += BYTES_RECEIVED.unpack(info)[0]
    return total


def _proof(secret: str, side: str) -> bytearray:
    """Each side has its own, so a listener that only echoes is no peer either."""
    return bytearray(hmac.digest(secret.encode(), side.encode(), "sha256"))


async def _has_proof(endpoint: Endpoint, secret: str, side: str) -> bool:
    expected = _proof(secret, side)
    offered = bytearray(len(expected))
    await endpoint.recv(offered)
    return hmac.compare_digest(offered, expected)


class PingPong(Generic[Buffer]):
    """One end's moves. `pong` answers both of the others: one echo, then `count` replies."""

    def __init__(self, endpoint: Endpoint, memory: Memory[Buffer]) -> None:
        self._endpoint, self._memory = endpoint, memory

    def _buffers(self, size: int) -> Tuple[Buffer, Buffer]:
        # As in ucx_perftest, what is received and what is sent have a buffer each.
        inbox, outbox = self._memory.allocate(size), self._memory.allocate(size)
        self._memory.fill(outbox, os.urandom(min(size, PATTERN_PERIOD)))
        return inbox, outbox

    async def verify(self, size: int) -> Tuple[Buffer, Buffer]:
        inbox, outbox = self._buffers(size)
        await self._endpoint.send(outbox)
        await self._endpoint.recv(inbox)
        if not self._memory.equal(inbox, outbox):
            raise ValueError(f"a message of {size} bytes came back changed")
        return inbox, outbox

    async def ping(self, size: int, count: int) -> float:
        """The median one-way seconds, after an echo that verifies and warms up."""
        inbox, outbox = await self.verify(size)
        times = []
        for _ in range(count):
            start = time.perf_counter()
            await self._endpoint.send(outbox)
            await self._endpoint.recv(inbox)
            times.append((time.perf_counter() - start) / 2)
        return statistics.median(times)

    async def pong(self, size: int, count: int) -> None:
        inbox, outbox = self._buffers(size)
        await self._endpoint.recv(inbox)
        await self._endpoint.send(inbox)
        for _ in range(count):
            await self._endpoint.recv(inbox)
            await self._endpoint.send(outbox)


async def _listen(channel: Channel, module: ModuleType, traffic: protocol.Traffic) -> None:
    never = asyncio.Event()

    # Each connection has a task of its own, so a stranger's silence holds up no other.
    async def serve(endpoint: Endpoint) -> None:
        if not await _has_proof(endpoint, traffic.secret, "sender"):
            return
        await endpoint.send(_proof(traffic.secret, "listener"))
        game = PingPong(endpoint, HostMemory())
        for size in MESSAGE_SIZES:
            await game.pong(size, 0)
        for size, count in itertools.cycle(traffic.plan):
            await game.pong(size, count)
        # Returning would drop the endpoint, perhaps ahead of the last echo.
        await never.wait()

    listener = module.create_listener(serve)
    channel.answer(protocol.Listening(listener.port))
    await never.wait()


def _endpoint_text(binding: Binding, endpoint: Endpoint) -> str:
    if binding.has_ucx_info:
        return endpoint.ucx_info()
    return libucp.endpoint_text(endpoint.ucp_endpoint)


async def _send(channel: Channel, module: ModuleType, traffic: protocol.Traffic) -> None:
    # Now, while the listener is still starting too.
    module.init()
    channel.answer(protocol.Started())
    target = channel.request(protocol.Connect)
    endpoint = await module.create_endpoint(target.address, target.port)
    await endpoint.send(_proof(traffic.secret, "sender"))
    if not await _has_proof(endpoint, traffic.secret, "listener"):
        raise ConnectionError("the listener there does not belong to this run")

    game = PingPong(endpoint, HostMemory())
    before = _tcp_bytes_received()
    for size in MESSAGE_SIZES:
        await game.verify(size)
    after = _tcp_bytes_received()
    tcp_bytes = None if before is None or after is None else after - before
    channel.answer(protocol.Echoed(sum(MESSAGE_SIZES), tcp_bytes))
    channel.answer(protocol.EndpointText(_endpoint_text(BINDINGS[traffic.binding], endpoint)))

    for _ in channel.requests(protocol.Sample):
        channel.answer(protocol.Timed([await game.ping(*step) for step in traffic.plan]))


def _import(traffic: protocol.Traffic) -> ModuleType:
    return [importlib.import_module(name) for name in [*traffic.first, traffic.binding]][-1]


def listen(channel: Channel) -> None:
    traffic = channel.request(protocol.Traffic)
    asyncio.run(_listen(channel, _import(traffic), traffic))


def send(channel: Channel) -> None:
    """Verifies an echo of each of MESSAGE_SIZES, then times the plan whenever it is asked to."""
    traffic = channel.request(protocol.Traffic)
    asyncio.run(_send(channel, _import(traffic), traffic))
