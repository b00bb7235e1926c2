"""What is known of the data that was sent between two processes."""

from dataclasses import dataclass, field
from typing import Dict, List, Optional

MEMORIES = HOST, CUDA = "host", "cuda"
# How the error of a process that a signal has ended starts.
CRASHED = "crashed"
# Why a GPU that works may refuse a process, in the driver's words.
BUSY, FULL = "CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA_ERROR_OUT_OF_MEMORY"


@dataclass
class Transfer:
    address: str
    bytes: int
    tcp_bytes: Optional[int]
    # None if it cannot be told.
    transports: Optional[List[str]]
    # The version of the binding's headers, if UCX warned that they are newer than itself.
    newer_headers: Optional[str]
    # What the check had to set for it.
    settings: Dict[str, str] = field(default_factory=dict)
    # UCX's, in the process that sent.
    warnings: List[str] = field(default_factory=list)
    # Whether the binding would have given up before it was connected, left to itself.
    connected_late: bool = False


@dataclass
class Cure:
    """A change at both ends, under which a failed echo was seen to work."""

    # The user's variables. Any one of them is enough.
    unset: List[str] = field(default_factory=list)
    # Or else it took the settings of this transfer.
    transfer: Optional[Transfer] = None


@dataclass
class Echo:
    """From a task to the next. With neither a transfer nor an error, none was tried."""

    transfer: Optional[Transfer] = None
    error: Optional[str] = None
    # Whether the error is of the task's own listener, and not of the link.
    cannot_listen: bool = False
    data_changed: bool = False
    # The error of each of the peer's addresses that was tried in vain.
    failed_addresses: Dict[str, str] = field(default_factory=dict)
    # The sender's and the listener's, if they differ.
    mtus: Optional[List[int]] = None
    cure: Optional[Cure] = None

    def lacks_locked_memory(self) -> bool:
        """UCX says so itself."""
        return "ulimit -l" in str(self.error)


@dataclass
class Speed:
    # One way, in seconds.
    latency: float
    # In bytes a second.
    to_peer: float
    from_peer: float
    tries: int = 1


@dataclass
class LinkSpeed:
    sender: str
    peer: str
    transports: Optional[List[str]] = None
    # As the slower of its two ports states it.
    port_bytes_per_second: Optional[float] = None
    # Of its slower direction. None, as is `speed`, if it was not timed.
    bytes_per_second: Optional[float] = None
    speed: Optional[Speed] = None
    error: Optional[str] = None
    data_changed: bool = False
    # What a process got of a core at the busier end. Measured only if the link seems slow.
    core_share: Optional[float] = None

    def record(self, speed: Optional[Speed], error: Optional[str] = None) -> None:
        self.error = error
        if speed:
            self.speed, self.bytes_per_second = speed, min(speed.to_peer, speed.from_peer)


@dataclass
class GpuEcho:
    """From GPU memory. Within a node, the peer is the sender."""

    sender: str
    peer: str
    error: Optional[str] = None
    peer_memory: str = CUDA
    bytes: int = 0
    # Of the largest message. None if it cannot be told.
    route: Optional[str] = None
    transports: Optional[List[str]] = None
    # One way, for a message of `timed_bytes`.
    seconds: Optional[float] = None
    timed_bytes: int = 0
    # What the check had to set for it, and the error without that.
    settings: Dict[str, str] = field(default_factory=dict)
    uncured: Optional[str] = None
    # The user's variables without which it took a direct route, and its rate then.
    culprits: List[str] = field(default_factory=list)
    cured_bytes_per_second: Optional[float] = None
    data_changed: bool = False

    def hindrance(self) -> Optional[str]:
        return next((cause for cause in (BUSY, FULL) if cause in (self.error or "")), None)
