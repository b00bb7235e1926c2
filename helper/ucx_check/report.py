"""What the check found, as JSON and as text."""

from dataclasses import dataclass, field
from typing import Dict, Iterable, List, Optional, Union

from .protocol import CUDA, CudaDevices
from .record import BuiltUcx

OK, UNKNOWN, WARN, FAIL = "ok", "unknown", "warn", "fail"
NAME_WIDTH, VERDICT_WIDTH = 15, 9
MOST_NAMES = 8
# Why a GPU that works may refuse a process, in the driver's words.
BUSY, FULL = "CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA_ERROR_OUT_OF_MEMORY"


@dataclass(frozen=True)
class Finding:
    name: str
    verdict: str
    message: str
    remedy: Optional[str] = None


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


@dataclass
class PeerTransfer(Transfer):
    peer: str = ""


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

    def hindrance(self) -> Optional[str]:
        return next((cause for cause in (BUSY, FULL) if cause in (self.error or "")), None)


@dataclass
class Report:
    """Its fields are the keys of --json."""

    ok: bool = True
    host: str = ""
    binding: str = "ucp"
    binding_version: Optional[str] = None
    binding_path: Optional[str] = None
    built_against: Optional[BuiltUcx] = None
    ucx_version: Optional[str] = None
    libraries: List[str] = field(default_factory=list)
    environment: Dict[str, str] = field(default_factory=dict)
    transports_built: Optional[List[str]] = None
    transports_usable: Optional[List[str]] = None
    rdma_ports: Dict[str, str] = field(default_factory=dict)
    thread_support: Optional[bool] = None
    gpus: Optional[List[str]] = None
    pynvml: List[str] = field(default_factory=list)
    transfer: Optional[Transfer] = None
    findings: List[Finding] = field(default_factory=list)
    problems: List[str] = field(default_factory=list)
    notes: List[str] = field(default_factory=list)
    nodes: Optional[List["TaskReport"]] = None
    variants: Optional[Dict[str, Union[bool, str]]] = None
    default_address: Optional[str] = None
    config_files: Dict[str, Dict[str, str]] = field(default_factory=dict)
    ucx_info: Optional[str] = None
    binding_settings: Dict[str, str] = field(default_factory=dict)
    port_rates: Dict[str, float] = field(default_factory=dict)
    links: List[LinkSpeed] = field(default_factory=list)
    cuda: Optional[CudaDevices] = None
    gpu_echoes: List[GpuEcho] = field(default_factory=list)

    def file_settings(self) -> Dict[str, str]:
        """Those of the ucx.conf files that no variable overrides."""
        merged = {k: v for settings in self.config_files.values() for k, v in settings.items()}
        variables = {*self.environment, *self.binding_settings}
        return {name: value for name, value in merged.items() if name not in variables}

    def add(self, *findings: Finding) -> None:
        for found in findings:
            self.findings.append(found)
            text = "\n".join(filter(None, [found.message, found.remedy]))
            if found.verdict == FAIL:
                self.ok = False
                self.problems.append(text)
            elif found.verdict == WARN:
                self.notes.append(text)


@dataclass
class TaskReport(Report):
    task: int = 0


def names(items: Iterable[object], most: Optional[int] = None) -> str:
    """Each once, for a message."""
    unique = list(dict.fromkeys(map(str, items)))
    shown = unique[:most]
    more = len(unique) - len(shown)
    return f"{', '.join(shown)} and {more} more" if more else ", ".join(shown)


def render(report: Report) -> str:
    indent = "\n" + " " * (NAME_WIDTH + VERDICT_WIDTH)
    lines = []
    # Failures come last, since Spack 1.2 shows only the end of a build's log.
    for found in sorted(report.findings, key=lambda found: found.verdict == FAIL):
        text = found.message + (f"\n-> {found.remedy}" if found.remedy else "")
        label = f"{found.name:{NAME_WIDTH}}{found.verdict:{VERDICT_WIDTH}}"
        lines.append(label + text.replace("\n", indent))
    # On several nodes, the findings carry the names.
    if report.host and report.nodes is None:
        lines.append(f"{'host':{NAME_WIDTH}}{report.host}")
    return "\n".join([*lines, f"{'result':{NAME_WIDTH}}{'OK' if report.ok else 'FAILED'}"])
