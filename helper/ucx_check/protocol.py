"""What the check and its workers say to each other, a line of JSON at a time."""

import dataclasses
import typing
from dataclasses import dataclass
from typing import Any, Dict, List, Optional, Tuple, Type, TypeVar, Union

T = TypeVar("T")
# Of an echo. UCX has different protocols for short, medium and long messages.
MESSAGE_SIZES = (8, 4096, 1 << 20)
# Message sizes, each with its number of messages.
Plan = List[Tuple[int, int]]
# What the two ends of a link can do. Tasks of other releases know a move by its place here.
MOVES = ECHO, PING, PUSH, PULL, BURST, WAIT = "echo", "ping", "push", "pull", "burst", "wait"
# In the error of a message that arrived, but not as it was sent.
CHANGED = "came back changed"
MEMORIES = HOST, CUDA = "host", "cuda"
# The GPU driver's word for a job that was given no GPU.
NO_DEVICE = "CUDA_ERROR_NO_DEVICE"


def decode(kind: Type[T], value: object) -> T:
    """JSON as the dataclass `kind`. Unknown keys are left out: a later release wrote them."""
    return typing.cast(T, _decode(kind, value))


def _decode(kind: Any, value: Any) -> object:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin is Union:
        return None if value is None else _decode(inner[0], value)
    if origin is list:
        return [_decode(inner[0], item) for item in value]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = typing.get_type_hints(kind)
        return kind(**{key: _decode(fields[key], value[key]) for key in fields if key in value})
    return value


# The role `describe`: a request, and its answers.


@dataclass
class Describe:
    # The first that is installed is imported, and with it the modules listed for it.
    bindings: Dict[str, List[str]]
    # Imported ahead of it, and then answered with Started.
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
    """Comes ahead of Imported, or of the import's error."""

    # The libucp that the import has loaded, or that it tried to use.
    libucp: Optional[str]


@dataclass
class Opened:
    transports: List[str]
    plugins: List[str]


@dataclass
class PluginErrors:
    # The loader's, by the path of each plug-in that cannot be loaded.
    errors: Dict[str, str]


# The role `gpus`: three answers.


@dataclass
class PynvmlFiles:
    # The one that `import pynvml` gives comes first.
    paths: List[str]


@dataclass
class Gpus:
    names: List[str]
    has_driver: bool


@dataclass
class CudaDevices:
    """Those that the driver shows to the job."""

    names: List[str]
    # Whether one of them serves a single process at a time.
    exclusive: bool = False
    # The driver's, or the loader's if there is no driver.
    failure: str = ""


# The roles `listen` and `send`.


@dataclass
class Traffic:
    binding: str
    secret: str
    # Modules to import ahead of the binding.
    first: List[str]
    memory: str
    # Whether to give way to other processes while it waits.
    yields: bool


@dataclass
class Listening:
    port: int


@dataclass
class Started:
    pass


@dataclass
class Connect:
    address: str
    port: int
    # The listener of the first release only echoes each of MESSAGE_SIZES once.
    takes_orders: bool


@dataclass
class Moves:
    """An echo is answered with Echoed and EndpointText, and any other kind with Timed."""

    kind: str
    plan: Plan


@dataclass
class Echoed:
    # None if the kernel does not count.
    tcp_bytes: Optional[int]


@dataclass
class EndpointText:
    text: str


@dataclass
class Timed:
    # For each size of the plan.
    seconds: List[float]


# The role `fork`: one Preload, and then any number of Parenting, each answered with Child.


@dataclass
class Preload:
    binding: str


@dataclass
class Fork:
    role: str
    settings: Dict[str, str]
    # Descriptors of the check.
    requests: int
    answers: int
    log: int


@dataclass
class Parenting:
    start: Optional[Fork] = None
    # A child's process id.
    end: Optional[int] = None


@dataclass
class Child:
    process: int
    # Once it has ended, as subprocess gives it.
    status: Optional[int] = None


@dataclass
class Raised:
    """Stands in for any answer, so no other may have this key."""

    error: str
