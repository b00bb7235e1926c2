"""Holds the roles of a worker that move data through the binding, between proven peers."""

import asyncio
import contextlib
import functools
import hmac
import importlib
import inspect
import math
import os
import selectors
import socket
import stat
import struct
import time
from types import ModuleType
from typing import Any, Awaitable, Callable, Coroutine, List, Optional, Tuple

from ..bindings import BINDINGS, Binding
from ..facts.link import CUDA
from ..system import libucp
from . import protocol
from .channel import Channel
from .cuda import CudaMemory
from .memory import HostMemory, Memory, MemoryFailure
from .moves import Endpoint, Follower, Leader, Order

# The place of tcpi_bytes_received in Linux's struct tcp_info.
BYTES_RECEIVED = struct.Struct("128xQ")
# A listener that has had no order for so long sleeps that long between looks.
IDLE_SECONDS = 0.01
CONNECT_TIMEOUT = "connect_timeout"


class YieldingSelector(selectors.DefaultSelector):
    """This selector yields the core, which a spinning binding would keep from its peer."""

    def select(self, timeout: Optional[float] = None) -> List[Tuple[selectors.SelectorKey, int]]:
        if timeout == 0:
            os.sched_yield()
        return super().select(timeout)


def _tcp_bytes_received() -> Optional[int]:
    """Returns what all of this process's sockets have received, or None if unknown."""
    total = 0
    for descriptor in os.listdir("/proc/self/fd"):
        # Most descriptors are no TCP socket.
        with contextlib.suppress(OSError):
            # fromfd would leak its copy of one that is no socket at all.
            if not stat.S_ISSOCK(os.fstat(int(descriptor)).st_mode):
                continue
            with socket.fromfd(int(descriptor), socket.AF_INET, socket.SOCK_STREAM) as twin:
                info = twin.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, BYTES_RECEIVED.size)
            if len(info) < BYTES_RECEIVED.size:
                return None
            total += BYTES_RECEIVED.unpack(info)[0]
    return total


def _proof(secret: str, side: str) -> bytearray:
    """Returns one side's proof of the secret. The two differ, so a mere echo proves nothing."""
    return bytearray(hmac.digest(secret.encode(), side.encode(), "sha256"))


async def _proves(endpoint: Endpoint, secret: str, side: str) -> bool:
    offered = _proof("", "")
    await endpoint.recv(offered)
    return hmac.compare_digest(offered, _proof(secret, side))


async def _sleeping_while_idle(order: Awaitable[Order], is_alone: Callable[[], bool]) -> Order:
    task = asyncio.ensure_future(order)
    await asyncio.wait([task], timeout=IDLE_SECONDS)
    while not task.done() and is_alone():
        # This sleep holds up the whole loop, in which the binding may be spinning.
        time.sleep(IDLE_SECONDS)
        for _ in range(4):
            await asyncio.sleep(0)
    return await task


def _start(module: ModuleType) -> float:
    """Starts the binding, and returns the seconds that its progress thread needed to get ready.

    Connecting before then may time out.
    """
    module.init()
    binding, started = BINDINGS[module.__name__], time.monotonic()
    if binding.thread_import and not binding.without_thread.items() <= os.environ.items():
        # The thread goes on without it too.
        with contextlib.suppress(Exception):
            importlib.import_module(binding.thread_import)
    return time.monotonic() - started


def _default_timeout(connect: Callable[..., Any]) -> float:
    """Returns the seconds after which the binding gives up on a peer, or infinity."""
    parameter = inspect.signature(connect).parameters.get(CONNECT_TIMEOUT)
    return parameter.default if parameter else math.inf


def _with_timeout(connect: Callable[..., Any], seconds: float) -> Callable[..., Any]:
    """Returns `connect` with a longer timeout, since the check loads a node more than a job."""
    if seconds <= _default_timeout(connect):
        return connect
    return functools.partial(connect, **{CONNECT_TIMEOUT: seconds})


async def _listen(
    channel: Channel, module: ModuleType, memory: Memory[Any], timeout: float
) -> None:
    secret = os.urandom(16).hex()
    proven: List[Endpoint] = []

    # Each connection has a task of its own, so a stranger's silence holds up no other.
    async def serve(endpoint: Endpoint) -> None:
        if not await _proves(endpoint, secret, "sender"):
            return
        proven.append(endpoint)
        await endpoint.send(_proof(secret, "listener"))
        follower = Follower(endpoint, memory)
        try:
            while True:
                await follower.obey(
                    await _sleeping_while_idle(follower.order(), lambda: proven[-1] is endpoint)
                )
        except MemoryFailure as error:
            # The binding would only log it, and the sender might wait for ever.
            channel.answer(protocol.Raised(str(error)))
            os._exit(1)

    _start(module)
    listener = _with_timeout(module.create_listener, timeout)(serve)
    channel.answer(protocol.Listening(secret, listener.port))
    await asyncio.Event().wait()


def _endpoint_text(binding: Binding, endpoint: Endpoint) -> str:
    """Returns UCX's description of the endpoint, or nothing: the link works without it."""
    try:
        if binding.has_ucx_info:
            return endpoint.ucx_info()
        return libucp.endpoint_text(endpoint.ucp_endpoint)
    except Exception:
        return ""


async def _send(channel: Channel, module: ModuleType, memory: Memory[Any], timeout: float) -> None:
    # The binding starts now, while the listener is starting too.
    thread_seconds = _start(module)
    channel.answer(protocol.Started())
    target = channel.request(protocol.Connect)
    started = time.monotonic()
    endpoint = await _with_timeout(module.create_endpoint, timeout)(target.address, target.port)
    is_late = thread_seconds + time.monotonic() - started > _default_timeout(
        module.create_endpoint
    )
    await endpoint.send(_proof(target.secret, "sender"))
    if not await _proves(endpoint, target.secret, "listener"):
        raise ConnectionError("the listener there does not belong to this run")

    leader = Leader(endpoint, memory)
    for moves in channel.requests(protocol.Moves):
        if moves.kind != protocol.ECHO:
            channel.answer(protocol.Timed([await leader.time(moves.kind, *s) for s in moves.plan]))
            continue
        before = _tcp_bytes_received()
        for size, _ in moves.plan:
            await leader.echo(size)
        after = _tcp_bytes_received()
        channel.answer(
            protocol.Echoed(None if before is None or after is None else after - before, is_late)
        )
        channel.answer(protocol.EndpointText(_endpoint_text(BINDINGS[module.__name__], endpoint)))


def _memory(kind: str) -> Memory[Any]:
    return CudaMemory() if kind == CUDA else HostMemory()


def _run_role(
    channel: Channel,
    role: Callable[[Channel, ModuleType, Memory[Any], float], Coroutine[Any, Any, None]],
) -> None:
    traffic = channel.request(protocol.Traffic)
    module = [importlib.import_module(name) for name in [*traffic.first, traffic.binding]][-1]
    # The GPU's context must be there before the binding starts.
    memory = _memory(traffic.memory)
    loop = asyncio.SelectorEventLoop(YieldingSelector() if traffic.yields else None)
    asyncio.set_event_loop(loop)
    loop.run_until_complete(role(channel, module, memory, traffic.connect_timeout))


def listen(channel: Channel) -> None:
    _run_role(channel, _listen)


def send(channel: Channel) -> None:
    _run_role(channel, _send)
