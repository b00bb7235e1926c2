"""What is known of one node. `gather` fills it in, and `checks` judges it."""

from dataclasses import dataclass, field
from typing import Dict, List, NamedTuple, Optional, Sequence

from .addresses import Interface
from .bindings import Binding
from .protocol import CudaDevices, Gpus
from .record import Record
from .report import Report, Transfer


class Library(NamedTuple):
    """A file that the binding has loaded."""

    # Such as ucp or hwloc.
    name: str
    path: str
    # Of the UCX in its directory.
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
    # Where its run path leads to a libucp, and that one's version.
    linked_dir: Optional[str] = None
    linked_version: Optional[str] = None
    # What its get_address() gives, or else the error.
    address: Optional[str] = None
    address_error: str = ""
    # The UCX variables that its import sets.
    settings: Dict[str, str] = field(default_factory=dict)
    # The file of each top-level module that it needs.
    modules: Dict[str, str] = field(default_factory=dict)

    def named(self, *names: str) -> List[Library]:
        return [library for name in names for library in self.libraries if library.name == name]


@dataclass
class Ucx:
    """What the loaded UCX can do here."""

    built: List[str]
    thread_support: Optional[bool]
    # None if UCX did not start, and `failure` then says why.
    usable: Optional[List[str]] = None
    failure: str = ""
    foreign_plugins: List[str] = field(default_factory=list)
    # The loader's error, by the name of each plug-in that is installed and does not load.
    plugin_errors: Dict[str, str] = field(default_factory=dict)
    warnings: List[str] = field(default_factory=list)
    # Its own, which another ucx_info on PATH need not be.
    ucx_info: str = "ucx_info"


class OtherPython(NamedTuple):
    name: str
    command: str
    # What the binding's import gives there.
    binding_path: Optional[str]


class OtherUcx(NamedTuple):
    libucp: str
    version: Optional[str]
    # Of the MPI that is linked to it. None for one on LD_LIBRARY_PATH.
    mpirun: Optional[str] = None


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
    # In bytes a second, of the RDMA ports and the interfaces that state one.
    port_rates: Dict[str, float] = field(default_factory=dict)
    # In bytes. None is no limit.
    locked_memory: Optional[int] = None
    open_files: Optional[int] = None
    # With an IPv4 address, the best first.
    interfaces: List[Interface] = field(default_factory=list)
    ipv6_interfaces: List[str] = field(default_factory=list)
    python: str = ""
    # The modules of --with, and why they cannot be imported.
    first_imports: Sequence[str] = ()
    first_import_failure: str = ""
    # The bindings that would do, and those of them that Python can find.
    asked: List[Binding] = field(default_factory=list)
    installed: List[Binding] = field(default_factory=list)
    # Those that were preferred and have a build record, but that Python cannot find.
    lost: List[Binding] = field(default_factory=list)
    record: Optional[Record] = None
    import_failure: str = ""
    # The one that the import had loaded when it failed.
    failed_libucp: Optional[Library] = None
    out_of_time: bool = False
    loaded: Optional[Loaded] = None
    ucx: Optional[Ucx] = None
    nvml: Optional[Nvml] = None
    cuda: Optional[CudaDevices] = None
    other_pythons: List[OtherPython] = field(default_factory=list)
    other_ucxs: List[OtherUcx] = field(default_factory=list)
    # The file in the working directory that `import` would give, by the module's name.
    shadows: Dict[str, str] = field(default_factory=dict)
    # The settings of each ucx.conf. A later file wins, and any variable wins over all.
    config_files: Dict[str, Dict[str, str]] = field(default_factory=dict)

    def source_of(self, variable: str) -> Optional[str]:
        """Such as `UCX_TLS=tcp`, or `UCX_TLS=tcp in /home/ucx.conf`. None if it is not set."""
        if variable in self.environment:
            return f"{variable}={self.environment[variable]}"
        if self.loaded and variable in self.loaded.settings:
            return f"{variable}={self.loaded.settings[variable]}, from {self.binding.module}"
        for path, settings in reversed(list(self.config_files.items())):
            if variable in settings:
                return f"{variable}={settings[variable]} in {path}"
        return None


class Demands(NamedTuple):
    """What the user wants the check to fail without."""

    # Any of these, for host memory.
    transports: Sequence[str] = ()
    # In bytes a second.
    bandwidth: Optional[float] = None
    gpu: bool = False
    cuda_ipc: bool = False


class TransferFacts(NamedTuple):
    """A transfer that arrived, with the report of the node that sent it."""

    transfer: Transfer
    sender: Report
    # As in "echoed and verified with the next task".
    route: str
    required: Sequence[str] = ()
    between_nodes: bool = False
