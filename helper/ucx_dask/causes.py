"""Names the causes for which large frames take TLS, or GPU memory goes through the host."""

import enum
from typing import NamedTuple


class Kind(str, enum.Enum):
    """Each cause is of one kind. The values are public, in `ucx_dask.status`."""

    # TLS is the best that these two ends have, and nobody is warned.
    SMALL_FRAMES = "small-frames"
    PLAIN_PEER = "plain-peer"
    NO_BINDING = "no-binding"
    TURNED_OFF = "turned-off"
    ENCRYPTION = "encryption"
    NO_RDMA = "no-rdma"
    PORTS_DOWN = "ports-down"
    OTHER_FABRIC = "other-fabric"
    # These pass by themselves, and are no fault of UCX's.
    PEER_IS_LATE = "peer-is-late"
    LANE_CLOSED = "lane-closed"
    # UCX should work, and does not.
    CANNOT_START = "cannot-start"
    SHORTAGE = "shortage"
    UNREACHABLE = "unreachable"
    SILENT = "silent"
    BROKEN = "broken"
    # UCX works, but not on this GPU memory.
    GPU_ROUTE = "gpu-route"
    GPU_MEMORY = "gpu-memory"


FAULTS = {Kind.CANNOT_START, Kind.SHORTAGE, Kind.UNREACHABLE, Kind.SILENT, Kind.BROKEN}
RUN_THE_CHECK = "Run `ucx-py-check dask` on those nodes. The workers' logs name them."


class Cause(NamedTuple):
    """A cause names no peer, so that a client shows the same warning of many workers once."""

    kind: Kind
    text: str
    remedy: str = ""

    @property
    def is_fault(self) -> bool:
        return self.kind in FAULTS

    @classmethod
    def decode(cls, fields: "tuple[str, ...]") -> "Cause":
        """Rebuilds a cause that has come from a peer as a plain tuple."""
        return cls(Kind(fields[0]), *fields[1:])

    def encode(self) -> "tuple[str, ...]":
        return self.kind.value, self.text, self.remedy


class NoLane(Exception):
    """UCX does not carry these frames, for the given cause."""

    def __init__(self, cause: Cause) -> None:
        super().__init__(cause.text)
        self.cause = cause


SMALL_FRAMES = Cause(Kind.SMALL_FRAMES, "no frame has been large enough for UCX")
PEER_IS_LATE = Cause(Kind.PEER_IS_LATE, "the other end did not answer in time")
LANE_CLOSED = Cause(Kind.LANE_CLOSED, "the lane was closed at one end")


def broken(text: str) -> Cause:
    return Cause(Kind.BROKEN, text, RUN_THE_CHECK)
