"""A lane is a UCX endpoint to one peer, with a TLS connection over which its two ends talk.

All comms to that peer share it. It knows none of them, so no comm's end can harm another.
"""

import asyncio
import contextlib
import enum
import math
from typing import Any, Dict, List, Optional, Protocol, Sequence, Set, Tuple

from distributed.comm.core import CommClosedError

from . import causes
from .causes import Cause
from .driver import Driver, Endpoint, Transfer

# Each message has this many tags, one for each of its pieces.
TAGS_PER_MESSAGE = 1 << 24


class Control(Protocol):
    """The two ends of a lane talk through a comm with these methods, which carries no data."""

    def put(self, message: Any) -> None: ...

    async def read(self) -> Any: ...

    def abort(self) -> None: ...


class Notice(enum.IntEnum):
    # The sender has given a message up. UCX cannot cancel a send (openucx/ucx#1162), so the
    # receiver drains it.
    ABANDONED = 0
    # The receiver cannot take a message as it was offered.
    REFUSED = 1
    # UCX has failed. The fault counts once the other end repeats this, and so shows that it lives.
    FAILED = 2


class Lane:
    def __init__(
        self,
        driver: Driver,
        endpoint: Endpoint,
        control: Control,
        tags: Tuple[int, int],
        piece_bytes: Optional[int],
    ) -> None:
        """Takes over the endpoint. `tags` are the secret first tags to send and to receive by."""
        self._driver, self.endpoint, self._control = driver, endpoint, control
        self._tags, self._piece_bytes = tags, piece_bytes
        self.number = endpoint.number
        self.transports: Optional[List[str]] = None
        # Why GPU memory must go through the host, if it must.
        self.gpu_obstacle: Optional[Cause] = None
        # Why it takes no more messages.
        self.failure: Optional[Cause] = None
        # While the two ends prove it, they tell each other of errors themselves.
        self.is_proven = False
        self._sent = 0
        self._sending: Dict[int, Transfer] = {}
        # The peer's messages below `_expected` are being received or drained, but for these.
        self._expected = 0
        self._skipped: Set[int] = set()

    def _pieces(self, buffers: Sequence[Any]) -> List[Any]:
        """Cuts up the buffers, since a whole frame might be too large to pin under `ulimit -l`."""
        pieces = []
        for buffer in buffers:
            if self._piece_bytes and isinstance(buffer, memoryview):
                step = math.ceil(len(buffer) / math.ceil(len(buffer) / self._piece_bytes))
                pieces += [buffer[start : start + step] for start in range(0, len(buffer), step)]
            else:
                pieces.append(buffer)
        return pieces

    def _start(self, is_send: bool, number: int, pieces: List[Any], drain: bool) -> Transfer:
        first_tag = self._tags[not is_send] + number * TAGS_PER_MESSAGE
        transfer = Transfer(self.endpoint, is_send, first_tag, pieces, ignores_errors=drain)
        transfer.outcome.add_done_callback(self._on_outcome)
        self._driver.move(transfer)
        return transfer

    def _on_outcome(self, outcome: "asyncio.Future[Optional[Cause]]") -> None:
        cause = outcome.result()
        if cause and cause.is_fault and self.is_proven:
            self.fail(cause)
        elif cause and self._driver.is_stopping:
            self._control.abort()

    def send(self, buffers: Sequence[Any]) -> Tuple[int, Transfer]:
        """Starts to send, and returns the number by which the receiver asks for the message."""
        if self.failure:
            raise causes.NoLane(self.failure)
        number, self._sent = self._sent, self._sent + 1
        transfer = self._sending[number] = self._start(True, number, self._pieces(buffers), False)
        transfer.outcome.add_done_callback(lambda _: self._sending.pop(number))
        return number, transfer

    def _claim(self, number: int) -> bool:
        """Returns whether the message is heard of for the first time, and notes that it has been.

        An offer and its ABANDONED come by different connections, and only the first counts.
        """
        self._skipped.update(range(self._expected, number + 1))
        self._expected = max(self._expected, number + 1)
        is_first = number in self._skipped
        self._skipped.discard(number)
        return is_first

    def receive(self, number: int, buffers: Sequence[Any]) -> Optional[Transfer]:
        """Starts to receive, unless the sender has already given that message up."""
        if self.failure or not self._claim(number):
            return None
        return self._start(False, number, self._pieces(buffers), False)

    def _tell(self, notice: Notice, *content: Any) -> None:
        with contextlib.suppress(CommClosedError):
            self._control.put((notice.value, *content))

    def abandon(self, number: int, transfer: Transfer) -> None:
        if not self.failure:
            self._tell(Notice.ABANDONED, number, transfer.count)

    def refuse(self, number: int, cause: Cause) -> None:
        self._tell(Notice.REFUSED, number, cause.encode())

    def fail(self, cause: Cause) -> None:
        if not self.failure:
            self._tell(Notice.FAILED, cause.encode())
            self._stop_sending(cause)

    def _stop_sending(self, cause: Cause) -> None:
        self.failure = cause
        for transfer in list(self._sending.values()):
            transfer.end(cause)

    async def serve(self) -> Cause:
        """Answers the other end until the lane ends, and returns why it has."""
        with contextlib.suppress(CommClosedError):
            while True:
                notice, *content = await self._control.read()
                if notice == Notice.FAILED:
                    theirs = Cause.decode(content[0])
                    self.fail(theirs)
                    return min(theirs, self.failure or theirs)
                number, detail = content
                if notice == Notice.REFUSED and number in self._sending:
                    self._sending[number].end(Cause.decode(detail))
                elif notice == Notice.ABANDONED and self._claim(number):
                    # UCX ends a send at once if the receiver's buffer is too small for it.
                    self._start(False, number, [memoryview(bytearray(1))] * detail, True)
        return causes.LANE_CLOSED

    def close(self) -> None:
        self._stop_sending(self.failure or causes.LANE_CLOSED)
        self._driver.close(self.endpoint)
