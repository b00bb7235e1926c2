"""Sends the messages of a connected link. One end orders a move, and the other obeys."""

import asyncio
import functools
import os
import statistics
import struct
import time
from typing import Generic, List, NamedTuple, Protocol, Tuple

from .memory import Buffer, Memory
from .protocol import BURST, ECHO, MOVES, PING, PULL, PUSH, WAIT, DataChanged

# Random data repeats after this, which no fragment size shares. os.urandom is slow for 64 MiB.
PATTERN_PERIOD = 65521
# The move's place in MOVES, the size of its messages, and their number.
ORDER = struct.Struct("!BQQ")
SECONDS_OF_WAIT = 0.2
# These follow one burst that warms up.
TIMED_BURSTS = 3


class Endpoint(Protocol):
    """This is a binding's endpoint. Each binding has only one of the last two members."""

    async def send(self, buffer: object) -> None: ...

    async def recv(self, buffer: object) -> None: ...

    def ucx_info(self) -> str: ...

    ucp_endpoint: int


class Order(NamedTuple):
    move: str
    size: int
    times: int


class End(Generic[Buffer]):
    def __init__(self, endpoint: Endpoint, memory: Memory[Buffer]) -> None:
        self._send, self._recv, self._memory = endpoint.send, endpoint.recv, memory
        # Kept for both directions, since new pages cost more than the message does.
        self._stream_buffer = functools.lru_cache(1)(memory.allocate)

    def _filled(self, size: int) -> Buffer:
        buffer = self._memory.allocate(size)
        self._memory.fill(buffer, os.urandom(min(size, PATTERN_PERIOD)))
        return buffer

    def _inboxes(self, order: Order) -> List[Buffer]:
        return [self._memory.allocate(order.size) for _ in range(order.times)]

    async def _send_ack(self) -> None:
        await self._send(bytearray(1))

    async def _await_ack(self) -> None:
        await self._recv(bytearray(1))


class Leader(End[Buffer]):
    async def _give(self, order: Order) -> None:
        """Sends the order, and returns once the follower has acknowledged it."""
        await self._send(bytearray(ORDER.pack(MOVES.index(order.move), *order[1:])))
        await self._await_ack()

    def _compare(self, order: Order, sent: Buffer, received: Buffer) -> None:
        if not self._memory.equal(sent, received):
            raise DataChanged(f"a message of {order.size} bytes came back changed")

    async def _echo(self, order: Order) -> Tuple[Buffer, Buffer]:
        # As in ucx_perftest, what is received and what is sent have a buffer each.
        await self._give(order)
        inbox, outbox = self._memory.allocate(order.size), self._filled(order.size)
        await self._send(outbox)
        await self._recv(inbox)
        self._compare(order, outbox, inbox)
        return inbox, outbox

    async def echo(self, size: int) -> None:
        await self._echo(Order(ECHO, size, 0))

    async def _ping(self, order: Order) -> float:
        """Returns the median one-way seconds, after an echo that verifies and warms up."""
        inbox, outbox = await self._echo(order)
        times = []
        for _ in range(order.times):
            start = time.perf_counter()
            await self._send(outbox)
            await self._recv(inbox)
            times.append((time.perf_counter() - start) / 2)
        return statistics.median(times)

    async def _stream(self, order: Order) -> float:
        """Returns the seconds of one message in one direction, and its acknowledgement."""
        buffer = self._stream_buffer(order.size)
        await self._give(order)
        start = time.perf_counter()
        if order.move == PUSH:
            await self._send(buffer)
            await self._await_ack()
        else:
            await self._send_ack()
            await self._recv(buffer)
        return time.perf_counter() - start

    async def _burst(self, order: Order) -> float:
        """Returns the seconds for each of many messages that go both ways at once."""
        inboxes, outbox = self._inboxes(order), self._filled(order.size)
        await self._give(order)
        times = []
        for _ in range(1 + TIMED_BURSTS):
            start = time.perf_counter()
            await asyncio.gather(*map(self._recv, inboxes), *(self._send(outbox) for _ in inboxes))
            times.append((time.perf_counter() - start) / order.times / 2)
        for inbox in inboxes:
            self._compare(order, outbox, inbox)
        return statistics.median(times[1:])

    async def _wait(self, order: Order) -> float:
        """Returns the CPU seconds that a second of waiting costs."""
        await self._give(order)
        start, cpu = time.perf_counter(), time.process_time()
        await self._await_ack()
        return (time.process_time() - cpu) / (time.perf_counter() - start)

    async def time(self, move: str, size: int, times: int) -> float:
        timers = {PING: self._ping, BURST: self._burst, WAIT: self._wait}
        return await timers.get(move, self._stream)(Order(move, size, times))


class Follower(End[Buffer]):
    async def order(self) -> Order:
        packed = bytearray(ORDER.size)
        await self._recv(packed)
        move, size, times = ORDER.unpack(packed)
        return Order(MOVES[move], size, times)

    async def echo(self, size: int) -> Buffer:
        return await self._return(self._memory.allocate(size))

    async def _return(self, inbox: Buffer) -> Buffer:
        await self._recv(inbox)
        await self._send(inbox)
        return inbox

    async def _pong(self, order: Order) -> None:
        outbox = self._filled(order.size)
        inbox = await self.echo(order.size)
        for _ in range(order.times):
            await self._recv(inbox)
            await self._send(outbox)

    async def _take(self, order: Order) -> None:
        await self._recv(self._stream_buffer(order.size))
        await self._send_ack()

    async def _hand_over(self, order: Order) -> None:
        buffer = self._stream_buffer(order.size)
        await self._await_ack()
        await self._send(buffer)

    async def _burst(self, order: Order) -> None:
        inboxes = self._inboxes(order)
        for _ in range(1 + TIMED_BURSTS):
            await asyncio.gather(*map(self._return, inboxes))

    async def obey(self, order: Order) -> None:
        await self._send_ack()
        if order.move == ECHO:
            await self.echo(order.size)
        elif order.move == WAIT:
            await asyncio.sleep(SECONDS_OF_WAIT)
            await self._send_ack()
        else:
            parts = {PING: self._pong, PUSH: self._take, PULL: self._hand_over, BURST: self._burst}
            await parts[order.move](order)
