"""Defines the facts that the check gathers about Dask and about a cluster."""

from dataclasses import dataclass, field
from typing import Dict, List, Optional

from .link import GpuEcho, Transfer

# The protocol of the package ucx_dask.
TLS_UCX = "tls+ucx"


@dataclass
class Stack:
    """This describes the installed Dask, and its backend for the binding."""

    dask: str
    distributed: str
    # It is tls+ucx, or else ucx or ucxx, or None if no backend serves the binding.
    protocol: Optional[str]
    backend: str
    # The UCX variables that Dask derives for ucx://. None if it does not tell.
    settings: Optional[Dict[str, str]]
    # The name of Dask's own protocol for the binding, ucx or ucxx, if it has one.
    ucx_protocol: Optional[str] = None
    multi_buffer: bool = False
    # Why tls+ucx is not the protocol.
    tls_ucx_error: Optional[str] = None
    # What is wrong with the user's key for it.
    key_error: Optional[str] = None
    # Why a lambda cannot be sent to a worker.
    pickle_error: Optional[str] = None
    # What a scheduler on tcp:// or ucx:// publishes, unless it is told otherwise.
    default_host: str = ""


@dataclass
class Framing:
    """This says which sides have the backend's `multi-buffer`. Sides that differ crash."""

    here: bool = False
    there: bool = False


@dataclass
class Route:
    """This is how a worker sends large frames to one peer, as `ucx_dask.status` reports it."""

    # It is ucx or tls.
    route: str
    transports: Optional[List[str]] = None
    ucx_bytes: int = 0
    # Why it is TLS.
    kind: Optional[str] = None
    cause: Optional[str] = None
    remedy: Optional[str] = None
    is_fault: bool = False
    # What left straight from GPU memory, and why any did not.
    gpu_bytes: int = 0
    gpu_cause: Optional[str] = None
    gpu_remedy: Optional[str] = None
    # It is timed only under --min-bandwidth.
    bytes_per_second: Optional[float] = None


@dataclass
class Port:
    """A process of the cluster listens on this TCP port."""

    process: str
    host: str
    address: str
    serves: str
    admits: str


@dataclass
class DaskWorker:
    address: str
    host: str = ""
    python: str = ""
    distributed: str = ""
    # These are None, and the others empty, in a worker that has loaded no binding.
    binding: Optional[str] = None
    binding_version: Optional[str] = None
    ucx_version: Optional[str] = None
    libraries: List[str] = field(default_factory=list)
    # The UCX variables of its environment.
    settings: Dict[str, str] = field(default_factory=dict)
    # Why it could not describe itself.
    error: Optional[str] = None
    # The error of each worker that it could not exchange data with, by that one's address.
    unreachable: Dict[str, str] = field(default_factory=dict)
    # It has a route to each worker that it has sent to, by that one's address.
    routes: Dict[str, Route] = field(default_factory=dict)
    # The states of its InfiniBand and RoCE ports, and the name of any other RDMA fabric.
    rdma_ports: Dict[str, str] = field(default_factory=dict)
    other_fabric: Optional[str] = None
    # Its `ulimit -l`, if RDMA can reach that, and the least that it needs.
    locked_memory: Optional[int] = None
    least_locked_memory: int = 0


@dataclass
class GpuJob:
    """This is the outcome of an exchange of CuPy's arrays between the workers."""

    bytes: int = 0
    error: Optional[str] = None


@dataclass
class Job:
    bytes: int
    seconds: float
    # This counts all runs of the job.
    ucx_bytes: int = 0
    gpu: Optional[GpuJob] = None


@dataclass
class Failure:
    """The gathering stopped at this step, for this cause."""

    step: str
    cause: str
    timed_out: bool = False


# The steps.
IMPORT, ECHO, JOB = "import", "echo", "job"
FILE, CONNECT, DESCRIBE = "file", "connect", "describe"


@dataclass
class Dask:
    """These fields are the keys of --json's `dask`. What was not found out is None."""

    stack: Optional[Stack] = None
    # A scheduler is named only where a running cluster is examined.
    scheduler: Optional[str] = None
    workers: Optional[List[DaskWorker]] = None
    ports: List[Port] = field(default_factory=list)
    job: Optional[Job] = None
    # The same job on the same cluster, with UCX turned off.
    tcp_job: Optional[Job] = None
    # These echoes ran under the settings that Dask derives for ucx://.
    echo: Optional[Transfer] = None
    gpu_echo: Optional[GpuEcho] = None
    framing: Optional[Framing] = None
    # Whether the port of a scheduler that does not answer takes a plain TCP connection.
    port_is_open: bool = False
    failure: Optional[Failure] = None

    def settings_in_force(self, environment: Dict[str, str]) -> Dict[str, str]:
        """Returns the UCX settings that Dask derives, less those that a variable overrides."""
        derived = (self.stack and self.stack.settings) or {}
        return {name: value for name, value in derived.items() if name not in environment}
