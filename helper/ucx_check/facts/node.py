"""Defines the facts of one node. `node.gather` fills them in, and `checks` judges them."""

import re
from dataclasses import dataclass, field
from typing import Dict, List, NamedTuple, Optional, Sequence, Union

from ..bindings import BINDINGS, Binding

LOOPBACK = "127.0.0.1"
UCX_LIBRARIES = ("ucp", "uct", "ucs", "ucm")
# Container and virtual machine bridges, which no other node can reach.
LOCAL_BRIDGES = ("docker", "virbr", "podman", "cni", "br-", "lxcbr", "lxdbr")
# The GPU driver's word for a job that was given no GPU.
NO_DEVICE = "CUDA_ERROR_NO_DEVICE"
# What a node is checked for: any program, Dask on tls+ucx://, or a Dask that is set to ucx://.
FOR_JOBS, FOR_DASK, FOR_DASK_UCX = "jobs", "dask", "dask on ucx"


def version_numbers(version: str) -> List[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


class Interface(NamedTuple):
    name: str
    # It is empty if the interface has no IPv4 address.
    address: str
    mtu: int = 1500
    is_infiniband: bool = False
    is_bridge: bool = False

    @property
    def is_local_bridge(self) -> bool:
        return self.name.startswith(LOCAL_BRIDGES)


@dataclass
class BuiltUcx:
    version: str
    prefix: str
    features: List[str]


@dataclass
class Record:
    binding_dir: str
    ucx: BuiltUcx
    # Each library, such as ucp or hwloc, has its directory here.
    lib_dirs: Dict[str, str]
    notes: List[str]
    # Older records have none.
    variants: Dict[str, Union[bool, str]] = field(default_factory=dict)


@dataclass
class Gpus:
    names: List[str]
    has_driver: bool


@dataclass
class CudaDevices:
    """These are the GPUs that the driver shows to the job."""

    names: List[str]
    # Whether one of them serves a single process at a time.
    exclusive: bool = False
    # This is the driver's error, or the loader's if there is no driver.
    failure: str = ""


class Library(NamedTuple):
    """The binding has loaded this file."""

    # The name has no prefix or suffix, as in ucp or hwloc.
    name: str
    path: str
    # This is the version of the UCX in the file's directory.
    version: Optional[str] = None
    # Of the directories that the record and the run path name, those that hold this very file.
    held_by: Sequence[str] = ()
    deleted: bool = False


@dataclass
class Loaded:
    """This describes the binding, once it has been imported."""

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

    def named(self, *names: str) -> List[Library]:
        return [library for name in names for library in self.libraries if library.name == name]


@dataclass
class Ucx:
    """This is what the loaded UCX can do on this node."""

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
    # An MPI that is linked to it has this mpirun. It is None for a UCX on LD_LIBRARY_PATH.
    mpirun: Optional[str] = None


@dataclass
class Nvml:
    pynvml_files: List[str]
    # None if pynvml could not tell, and `failure` then says why.
    gpus: Optional[Gpus] = None
    failure: str = ""


@dataclass
class NodeFacts:
    """This is all that is known of one node. A part that is None was not examined."""

    # The binding is imported by this name.
    module: str
    host: str = ""
    purpose: str = FOR_JOBS
    # Whether the check moves any data, and whether it does so through the binding's high layer.
    moves_data: bool = True
    echoes: bool = True
    # Whether this is an install's own proof, on a host that may run no job.
    is_build: bool = False
    # Why a library of the site's UCX does not load, if a wheel's has taken its place.
    sites_load_error: Optional[str] = None
    # Nodes with the same, as containers have, share their cores.
    boot_id: str = ""
    # It has only the variables that steer UCX.
    environment: Dict[str, str] = field(default_factory=dict)
    # The state of each, under the name that UCX gives it.
    rdma_ports: Dict[str, str] = field(default_factory=dict)
    # In bytes a second, of the RDMA ports and the interfaces that state one.
    port_rates: Dict[str, float] = field(default_factory=dict)
    # The first limit is in bytes. None means that there is none.
    locked_memory: Optional[int] = None
    open_files: Optional[int] = None
    # These have an IPv4 address. The best comes first.
    interfaces: List[Interface] = field(default_factory=list)
    # These are up, and have no IPv4 address.
    unaddressed: List[Interface] = field(default_factory=list)
    # What Dask publishes unless it is told otherwise, if the node has a default route.
    routed_address: Optional[str] = None
    # The free bytes of /dev/shm.
    shared_memory: Optional[int] = None
    ipv6_interfaces: List[str] = field(default_factory=list)
    python: str = ""
    # The modules of --with, and why they cannot be imported.
    first_imports: Sequence[str] = ()
    first_import_failure: str = ""
    # The bindings that would do, and those of them that Python can find.
    asked: List[str] = field(default_factory=list)
    installed: List[str] = field(default_factory=list)
    # Those that were preferred and have a build record, but that Python cannot find.
    lost: List[str] = field(default_factory=list)
    record: Optional[Record] = None
    record_failure: str = ""
    import_failure: str = ""
    # The one that the import had loaded when it failed.
    failed_libucp: Optional[Library] = None
    out_of_time: bool = False
    loaded: Optional[Loaded] = None
    ucx: Optional[Ucx] = None
    nvml: Optional[Nvml] = None
    cuda: Optional[CudaDevices] = None
    other_pythons: List[OtherPython] = field(default_factory=list)
    # Whether `python` or `python3` leads to the one that was checked.
    has_own_python: bool = True
    other_ucxs: List[OtherUcx] = field(default_factory=list)
    # The file in the working directory that `import` would give, by the module's name.
    shadows: Dict[str, str] = field(default_factory=dict)
    # The settings of each ucx.conf. A later file wins, and any variable wins over all.
    config_files: Dict[str, Dict[str, str]] = field(default_factory=dict)

    @property
    def binding(self) -> Binding:
        return BINDINGS[self.module]

    @property
    def usable(self) -> List[str]:
        return (self.ucx and self.ucx.usable) or []

    @property
    def has_active_port(self) -> bool:
        return "ACTIVE" in self.rdma_ports.values()

    @property
    def has_gpu(self) -> bool:
        """Returns whether the job may use a GPU, and not merely whether the node has one."""
        return bool(self.cuda and self.cuda.names)

    @property
    def gpu_names(self) -> Optional[List[str]]:
        """Returns the node's GPUs as pynvml lists them, or None if it cannot."""
        return self.nvml.gpus.names if self.nvml and self.nvml.gpus else None

    @property
    def addresses(self) -> List[str]:
        return [interface.address for interface in self.interfaces]

    def interface_of(self, address: Optional[str]) -> Optional[Interface]:
        return next((each for each in self.interfaces if each.address == address), None)

    def port_rate(self, carriers: Sequence[str]) -> Optional[float]:
        """Returns the rate of the fastest port under transports such as rc_mlx5/mlx5_0:1."""
        devices = {carrier.split("/")[1] for carrier in carriers if "/" in carrier}
        return max(
            (self.port_rates[name] for name in devices & self.port_rates.keys()), default=None
        )

    def file_settings(self) -> Dict[str, str]:
        """Returns the settings of the ucx.conf files that no variable overrides."""
        merged = {k: v for settings in self.config_files.values() for k, v in settings.items()}
        variables = {*self.environment, *(self.loaded.settings if self.loaded else ())}
        return {name: value for name, value in merged.items() if name not in variables}

    def source_of(self, variable: str) -> Optional[str]:
        """Returns words such as `UCX_TLS=tcp in /home/ucx.conf`, or None if it is not set."""
        if variable in self.environment:
            return f"{variable}={self.environment[variable]}"
        if self.loaded and variable in self.loaded.settings:
            return f"{variable}={self.loaded.settings[variable]}, from {self.binding.module}"
        for path, settings in reversed(list(self.config_files.items())):
            if variable in settings:
                return f"{variable}={settings[variable]} in {path}"
        return None
