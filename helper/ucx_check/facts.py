"""What is known of one node. `gather` fills it in, and `checks` judges it."""

from dataclasses import dataclass, field
from typing import Dict, List, NamedTuple, Optional, Sequence

from .bindings import Binding
from .protocol import Gpus
from .record import Record
from .report import Report, Transfer


class Library(NamedTuple):
    """A file that the binding has loaded."""

    # Such as ucp or hwloc.
    name: str
    path: str
    # Of the UCX headers in its prefix.
    version: Optional[str] = None
    # Of the directories that the record and the run path name, those that hold this very file.
    held_by: Sequence[str] = ()
    deleted: bool = False


@dataclass
class Loaded:
    """The binding, once imported."""

    version: Optional[str]
    path: str
    ucx_version: str
    libraries: List[Library]
    # Whether `path` is the file that the record names.
    is_recorded: bool = False
    # Where its run path leads to a libucp, and the version of the headers there.
    linked_dir: Optional[str] = None
    linked_version: Optional[str] = None

    def named(self, *names: str) -> List[Library]:
        return [library for name in names for library in self.libraries if library.name == name]


@dataclass
class Ucx:
    """What the loaded UCX can do here."""

    built: List[str]
    thread_support: bool
    # None if UCX did not start, and `failure` then says why.
    usable: Optional[List[str]] = None
    failure: str = ""
    foreign_plugins: List[str] = field(default_factory=list)


@dataclass
class Nvml:
    pynvml_files: List[str]
    # None if pynvml could not tell, and `failure` then says why.
    gpus: Optional[Gpus] = None
    failure: str = ""


@dataclass
class Facts:
    """A part that is None was not examined."""

    binding: Binding
    host: str = ""
    # Only the variables that steer UCX.
    environment: Dict[str, str] = field(default_factory=dict)
    # The state of each, under the name that UCX gives it.
    rdma_ports: Dict[str, str] = field(default_factory=dict)
    # In bytes. None is no limit.
    locked_memory: Optional[int] = None
    # The bindings that would do, and those of them that Python can find.
    asked: List[Binding] = field(default_factory=list)
    installed: List[Binding] = field(default_factory=list)
    # Those that were preferred and have a build record, but that Python cannot find.
    lost: List[Binding] = field(default_factory=list)
    record: Optional[Record] = None
    import_failure: str = ""
    out_of_time: bool = False
    loaded: Optional[Loaded] = None
    ucx: Optional[Ucx] = None
    nvml: Optional[Nvml] = None


class TransferFacts(NamedTuple):
    """A transfer that arrived, with the report of the node that sent it."""

    transfer: Transfer
    sender: Report
    # As in "echoed and verified with the next task".
    route: str
    required: Sequence[str] = ()
    between_nodes: bool = False
