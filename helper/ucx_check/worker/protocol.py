"""Defines what the check and its workers say to each other, a line of JSON at a time."""

from dataclasses import dataclass
from typing import Dict, List, Optional, Tuple

from ..facts.dask import DaskWorker, Port

# Of an echo. UCX has different protocols for short, medium and long messages.
MESSAGE_SIZES = (8, 4096, 1 << 20)
# Message sizes, each with its number of messages.
Plan = List[Tuple[int, int]]
# What the two ends of a link can do.
MOVES = ECHO, PING, PUSH, PULL, BURST, WAIT = "echo", "ping", "push", "pull", "burst", "wait"


class DataChanged(Exception):
    """A message arrived, but not as it was sent."""


# The role `describe`: a request, and its answers.


@dataclass
class Describe:
    # The first that is installed is imported, and with it the modules listed for it.
    bindings: Dict[str, List[str]]
    # These are imported ahead of the binding, and the worker then answers with Started.
    first: List[str]


@dataclass
class Installed:
    modules: List[str]


@dataclass
class Imported:
    version: Optional[str]
    path: str
    ucx_version: str
    libraries: List[str]
    # Where the binding's run path leads to a libucp.
    linked_dir: Optional[str]
    # The UCX variables that the import has set.
    settings: Dict[str, str]
    # The file of each top-level module that is loaded by now.
    modules: Dict[str, str]
    # What its get_address() gives, or else the error.
    address: Optional[str] = None
    address_error: str = ""


@dataclass
class Attempted:
    """This answer comes ahead of Imported, or ahead of the import's error."""

    # The libucp that the import has loaded, or that it tried to use.
    libucp: Optional[str]
    # Why a library of the site's UCX does not load, if a wheel's has taken its place.
    sites_load_error: Optional[str] = None


@dataclass
class Opened:
    transports: List[str]
    plugins: List[str]


@dataclass
class PluginErrors:
    # It has the loader's error, by the path of each plug-in that cannot be loaded.
    errors: Dict[str, str]


# The role `gpus` answers with this, with Gpus, and with CudaDevices.


@dataclass
class PynvmlFiles:
    # The one that `import pynvml` gives comes first.
    paths: List[str]


# The roles `listen` and `send`.


@dataclass
class Traffic:
    binding: str
    # Modules to import ahead of the binding.
    first: List[str]
    memory: str
    # Whether to give way to other processes while it waits.
    yields: bool
    # The seconds that a peer's first answer may take, if the binding would wait less.
    connect_timeout: float


@dataclass
class Listening:
    # It answers only those who have this.
    secret: str
    port: int


@dataclass
class Started:
    pass


@dataclass
class Connect:
    address: str
    port: int
    secret: str


@dataclass
class Moves:
    """This orders traffic. An echo gets Echoed and EndpointText, and any other kind gets Timed."""

    kind: str
    plan: Plan


@dataclass
class Echoed:
    # None if the kernel does not count.
    tcp_bytes: Optional[int]
    # Whether the connection took longer than the binding would wait in a user's program.
    connected_late: bool


@dataclass
class EndpointText:
    text: str


@dataclass
class Timed:
    # Each size of the plan has one figure.
    seconds: List[float]


# The roles of Dask.


@dataclass
class UseBinding:
    module: str


@dataclass
class DaskSettings:
    # The module that `ucx-dask.binding` names, if any.
    binding: str = ""
    # Whether Dask is set to use its own ucx://.
    uses_ucx_scheme: bool = False


@dataclass
class RunJob:
    on_gpu_too: bool
    times_links: bool


@dataclass
class Scheduler:
    address: str
    # The seconds that it gets to answer.
    timeout: float
    times_links: bool


@dataclass
class Workers:
    workers: List[DaskWorker]
    ports: List[Port]


@dataclass
class Raised:
    """This may replace any answer. It is known by the key `error`, which no other may have."""

    error: str
    data_changed: bool = False
