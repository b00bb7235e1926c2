"""A worker's roles that move data through the binding."""

import asyncio
import contextlib
import ctypes
import hmac
import itertools
import json
import os
import socket
import statistics
import struct
import sys
import time
from typing import Any, Callable, Coroutine, Dict, List, Optional

from .probes import Answer, ucx_text

# UCX has different protocols for short, medium and long messages.
MESSAGE_SIZES = (8, 4096, 1 << 20)
# The place of tcpi_bytes_received in Linux's struct tcp_info.
BYTES_RECEIVED = struct.Struct("128xQ")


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


async def _has_proof(endpoint: Any, secret: str, side: str) -> bool:
    expected = _proof(secret, side)
    offered = bytearray(len(expected))
    await endpoint.recv(offered)
    return hmac.compare_digest(offered, expected)


async def _verify_echo(endpoint: Any, message: bytearray, echo: bytearray) -> None:
    await endpoint.send(message)
    await endpoint.recv(echo)
    if echo != message:
        raise ValueError(f"a message of {len(message)} bytes came back changed")


def _pattern(size: int) -> bytearray:
    """Random, with a period that no fragment size shares; os.urandom is slow for 64 MiB."""
    block = os.urandom(min(size, 65521))
    message = bytearray(block) * (size // len(block) + 1)
    del message[size:]
    return message


async def _ping(endpoint: Any, size: int, count: int) -> float:
    """The median one-way seconds, after an echo that verifies and warms up."""
    # As in ucx_perftest, what is sent and what is received have a buffer each.
    inbox, outbox = bytearray(size), _pattern(size)
    await _verify_echo(endpoint, outbox, inbox)
    times = []
    for _ in range(count):
        start = time.perf_counter()
        await endpoint.send(outbox)
        await endpoint.recv(inbox)
        times.append((time.perf_counter() - start) / 2)
    return statistics.median(times)


async def _pong(endpoint: Any, size: int, count: int) -> None:
    inbox, outbox = bytearray(size), _pattern(size)
    await endpoint.recv(inbox)
    await endpoint.send(inbox)
    for _ in range(count):
        await endpoint.recv(inbox)
        await endpoint.send(outbox)


async def listen(answer: Answer, binding: Any, secret: str, plan: List[List[int]]) -> None:
    never = asyncio.Event()

    # Each connection has a task of its own, so a stranger's silence holds up no other.
    async def serve(endpoint: Any) -> None:
        if not await _has_proof(endpoint, secret, "sender"):
            return
        await endpoint.send(_proof(secret, "listener"))
        for size in MESSAGE_SIZES:
            await _pong(endpoint, size, 0)
        for size, count in itertools.cycle(plan):
            await _pong(endpoint, size, count)
        # Returning would drop the endpoint, perhaps ahead of the last echo.
        await never.wait()

    listener = binding.create_listener(serve)
    answer({"port": listener.port})
    await never.wait()


async def send(answer: Answer, binding: Any, secret: str, plan: List[List[int]]) -> None:
    """Verify MESSAGE_SIZES, then time the plan's sizes and counts for each line of input."""
    # Now, while the listener is still starting too.
    binding.init()
    # UCX's warnings wait in C's buffer.
    ctypes.CDLL(None).fflush(None)
    answer({"started": True})
    address, port = json.loads(sys.stdin.readline())
    endpoint = await binding.create_endpoint(address, port)
    await endpoint.send(_proof(secret, "sender"))
    if not await _has_proof(endpoint, secret, "listener"):
        raise ConnectionError("the listener there does not belong to this run")

    before = _tcp_bytes_received()
    for size in MESSAGE_SIZES:
        await _verify_echo(endpoint, _pattern(size), bytearray(size))
    after = _tcp_bytes_received()
    tcp_bytes = None if before is None or after is None else after - before

    answer({"bytes": sum(MESSAGE_SIZES), "tcp_bytes": tcp_bytes})

    # UCXX has no ucx_info(), but gives the handle that UCX needs.
    if hasattr(endpoint, "ucx_info"):
        answer({"text": endpoint.ucx_info()})
    else:
        answer({"text": ucx_text("ucp_ep_print_info", endpoint.ucp_endpoint)})

    while plan and sys.stdin.readline():
        answer({"seconds": [await _ping(endpoint, size, count) for size, count in plan]})


ROLES: Dict[str, Callable[..., Coroutine[Any, Any, None]]] = {"listen": listen, "send": send}
