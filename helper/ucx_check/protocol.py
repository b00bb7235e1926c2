"""What the check and its workers say to each other, a line of JSON at a time."""

import dataclasses
import typing
from dataclasses import dataclass
from typing import Any, Dict, List, Optional, Tuple, Type, TypeVar, Union

T = TypeVar("T")
# Of an echo. UCX has different protocols for short, medium and long messages.
MESSAGE_SIZES = (8, 4096, 1 << 20)
# Message sizes, each with its number of round trips.
Plan = List[Tuple[int, int]]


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


# The role `gpus`: two answers.


@dataclass
class PynvmlFiles:
    # The one that `import pynvml` gives comes first.
    paths: List[str]


@dataclass
class Gpus:
    names: List[str]
    has_driver: bool


# The roles `listen` and `send`.


@dataclass
class Traffic:
    binding: str
    secret: str
    plan: Plan
    # Modules to import ahead of the binding.
    first: List[str]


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


@dataclass
class Echoed:
    bytes: int
    # None if the kernel does not count.
    tcp_bytes: Optional[int]


@dataclass
class EndpointText:
    text: str


@dataclass
class Sample:
    pass


@dataclass
class Timed:
    # One way, for each size of the plan.
    seconds: List[float]


@dataclass
class Raised:
    """Stands in for any answer."""

    error: str
