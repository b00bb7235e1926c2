"""The buffers that a transfer sends from and receives into."""

from typing import Protocol, TypeVar

Buffer = TypeVar("Buffer")


class MemoryFailure(Exception):
    pass


class Memory(Protocol[Buffer]):
    """One kind of memory. Its buffers are what a binding's send and recv take."""

    def allocate(self, size: int) -> Buffer: ...

    def fill(self, buffer: Buffer, block: bytes) -> None:
        """With `block`, over and over."""

    def equal(self, first: Buffer, second: Buffer) -> bool: ...


class HostMemory:
    def allocate(self, size: int) -> bytearray:
        return bytearray(size)

    def fill(self, buffer: bytearray, block: bytes) -> None:
        for start in range(0, len(buffer), len(block)):
            buffer[start : start + len(block)] = block[: len(buffer) - start]

    def equal(self, first: bytearray, second: bytearray) -> bool:
        return first == second
