"""What the check and its Dask workers say to each other, and what the check keeps of it."""

from dataclasses import dataclass, field
from typing import Dict, List, Optional


@dataclass
class UseBinding:
    module: str


@dataclass
class Stack:
    """The Dask that is installed."""

    dask: str
    distributed: str
    # ucx or ucxx. None if no backend serves the binding, and `backend` may then say why.
    protocol: Optional[str]
    backend: str
    # The UCX variables that Dask derives from its configuration. None if it does not tell.
    settings: Optional[Dict[str, str]]


@dataclass
class StartCluster:
    protocol: str
    host: str


@dataclass
class Scheduler:
    address: str
    # The seconds that it gets to answer.
    patience: float = 0.0


@dataclass
class Framing:
    """Whether each side has the backend's `multi-buffer`. Sides that differ must not meet."""

    here: bool = False
    there: bool = False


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
    # The UCX variables of its environment, over those that Dask derived.
    settings: Dict[str, str] = field(default_factory=dict)
    # Why it could not describe itself.
    error: Optional[str] = None


@dataclass
class Workers:
    workers: List[DaskWorker]


@dataclass
class Job:
    bytes: int
    seconds: float


@dataclass
class Dask:
    """Its fields are the keys of --json's `dask`. What was not found out is None."""

    stack: Optional[Stack] = None
    # Of a running cluster.
    scheduler: Optional[str] = None
    workers: Optional[List[DaskWorker]] = None
    job: Optional[Job] = None
    tcp_job: Optional[Job] = None
