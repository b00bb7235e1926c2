"""Collects the facts of one node, from the workers' answers and from the files that they name."""

import contextlib
import os
import resource
import shutil
import sys
import time
from pathlib import Path
from typing import Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence

from .. import checks, choice
from ..bindings import BINDINGS, MULTI_BUFFER, Binding
from ..facts import ucx_log
from ..facts.node import CudaDevices, Gpus, Library, Loaded, NodeFacts, Nvml, Record, Ucx
from ..system import libraries
from ..worker import protocol
from ..worker.process import Worker, WorkerFailure
from . import addresses, record, surroundings
from .addresses import RDMA_DEVICES

REPORTED_VARIABLES = ("UCX_", "UCXPY_", "RAPIDS_LIBUCX", "LD_PRELOAD", "LD_LIBRARY_PATH")
BOOT_ID, SHARED_MEMORY = Path("/proc/sys/kernel/random/boot_id"), "/dev/shm"
# A recipe sets it. A build host need not be fit for jobs, so what would stop only those warns.
BUILD_VARIABLE = "PY_UCX_CHECK_FOR_BUILD"
# A driver that hangs must leave time for the transfer.
PROBE_SHARE_OF_TIME = 0.25
SECONDS_TO_SPIN = 0.2


class Request(NamedTuple):
    """This says what to check, and under which conditions."""

    # The first that is installed is checked.
    bindings: Sequence[Binding]
    purpose: str
    # On the monotonic clock.
    deadline: float
    environ: Mapping[str, str]
    # The workers that import the binding get this environment.
    worker_environ: Mapping[str, str]
    # Modules that the job imports ahead of the binding.
    first_imports: Sequence[str] = ()
    # False under --no-transfer.
    moves_data: bool = True
    # Whether data moves through the binding's high layer, which tls+ucx:// does not use.
    echoes: bool = True


def _port_state(path: Path) -> str:
    try:
        return path.read_text().split()[-1]
    except (OSError, IndexError):
        return "UNREADABLE"  # The adapter is faulty.


def _limit(kind: int) -> Optional[int]:
    soft = resource.getrlimit(kind)[0]
    return None if soft == resource.RLIM_INFINITY else soft


def _of_host(request: Request, host: str) -> NodeFacts:
    """Returns the facts that can be read without starting a worker."""
    environ = request.environ
    interfaces = addresses.interfaces(environ.get("UCX_NET_DEVICES", ""))
    has_shared_memory = os.path.isdir(SHARED_MEMORY)
    return NodeFacts(
        module=request.bindings[0].module,
        asked=[binding.module for binding in request.bindings],
        host=host,
        purpose=request.purpose,
        moves_data=request.moves_data,
        echoes=request.echoes,
        is_build=BUILD_VARIABLE in environ,
        first_imports=request.first_imports,
        boot_id=BOOT_ID.read_text() if BOOT_ID.exists() else "",
        environment={
            name: value
            for name, value in environ.items()
            if name.startswith((*REPORTED_VARIABLES, MULTI_BUFFER))
        },
        rdma_ports={
            f"{state.parents[2].name}:{state.parent.name}": _port_state(state)
            for state in sorted(RDMA_DEVICES.glob("*/ports/*/state"))
        },
        port_rates=addresses.port_rates(),
        locked_memory=_limit(resource.RLIMIT_MEMLOCK),
        open_files=_limit(resource.RLIMIT_NOFILE),
        interfaces=[each for each in interfaces if each.address],
        unaddressed=[each for each in interfaces if not each.address],
        routed_address=addresses.source_address(addresses.OUTSIDE_ADDRESS),
        shared_memory=shutil.disk_usage(SHARED_MEMORY).free if has_shared_memory else None,
        ipv6_interfaces=addresses.ipv6_interfaces(),
        python=sys.executable,
    )


def _is_among(path: str, candidates: Iterable[Path]) -> bool:
    return any(surroundings.is_same_file(str(each), path) for each in candidates)


def _library(path: str, directories: Iterable[str]) -> Library:
    name = libraries.name_of(path)
    held_by = [d for d in directories if _is_among(path, Path(d).glob(f"lib{name}.so*"))]
    return Library(name, path, libraries.version_beside(path), held_by, not os.path.exists(path))


def _loaded(imported: protocol.Imported, built: Optional[Record]) -> Loaded:
    linked_dir = imported.linked_dir
    expected = set(built.lib_dirs.values() if built else filter(None, [linked_dir]))
    recorded = [Path(built.binding_dir, "__init__.py")] if built else []
    return Loaded(
        imported.version,
        imported.path,
        imported.ucx_version,
        [_library(path, expected) for path in imported.libraries],
        is_recorded=_is_among(imported.path, recorded),
        linked_dir=linked_dir,
        linked_version=linked_dir and libraries.version_beside(linked_dir + "/libucp.so.0"),
        address=imported.address,
        address_error=imported.address_error,
        settings=imported.settings,
    )


def _further_modules(binding: Binding, built: Optional[Record]) -> List[str]:
    return list(binding.hwloc_modules) if built and "hwloc" in built.lib_dirs else []


def _await_import(facts: NodeFacts, worker: Worker) -> Optional[protocol.Imported]:
    in_first_imports = False
    try:
        facts.installed = worker.answer(protocol.Installed).modules
        facts.module = (facts.installed or facts.asked)[0]
        in_first_imports = bool(facts.first_imports)
        worker.answer(protocol.Started)
        in_first_imports = False
        attempt = worker.answer(protocol.Attempted)
        libucp, facts.sites_load_error = attempt.libucp, attempt.sites_load_error
        facts.failed_libucp = _library(libucp, ()) if libucp else None
        imported = worker.answer(protocol.Imported)
    except WorkerFailure as failure:
        facts.out_of_time = failure.timed_out
        if in_first_imports:
            facts.first_import_failure = str(failure)
        else:
            facts.import_failure = str(failure)
        return None
    facts.failed_libucp = None
    return imported


def _add_binding(
    facts: NodeFacts, worker: Worker, environ: Mapping[str, str]
) -> Optional[protocol.Imported]:
    """Has a worker in the role `describe` import the binding, and records the outcome."""
    records: Dict[str, Optional[Record]] = {
        module: record.along_path(BINDINGS[module], environ) for module in facts.asked
    }
    facts.asked = choice.in_order(facts.asked, environ)
    facts.module = facts.asked[0]
    modules = {name: _further_modules(BINDINGS[name], records[name]) for name in facts.asked}
    worker.tell(protocol.Describe(modules, list(facts.first_imports)))
    imported = _await_import(facts, worker)
    facts.lost = [name for name in facts.asked[: facts.asked.index(facts.module)] if records[name]]
    facts.record = records[facts.module]
    if imported:
        facts.record = facts.record or record.beside(facts.binding, imported.path)
        facts.loaded = _loaded(imported, facts.record)
    return imported


def _add_surroundings(facts: NodeFacts, loaded: Loaded, environ: Mapping[str, str]) -> None:
    facts.other_pythons = surroundings.other_pythons(facts.module, loaded, environ)
    facts.has_own_python = len(surroundings.python_commands(environ)) > len(facts.other_pythons)
    facts.other_ucxs = surroundings.other_ucxs(loaded, environ)
    facts.config_files = surroundings.config_files(loaded, environ)


def _ucx(facts: NodeFacts, loaded: Loaded, worker: Worker, timeout: float) -> Ucx:
    """Asks the worker that has imported the binding what its UCX can do."""
    libucp, libuct = (loaded.named(name)[0].path for name in ("ucp", "uct"))
    threads = libraries.has_thread_support(libucp, loaded.ucx_version)
    found = Ucx(
        libraries.built_transports(libuct, []), threads, ucx_info=libraries.ucx_info(libucp)
    )
    try:
        opened = worker.answer(protocol.Opened, timeout)
    except WorkerFailure as failure:
        found.failure = str(failure)
        return found
    own = list(Path(libuct).with_name("ucx").glob("*"))
    found.built, found.usable = (
        libraries.built_transports(libuct, opened.plugins),
        opened.transports,
    )
    found.foreign_plugins = [path for path in opened.plugins if not _is_among(path, own)]
    found.warnings = ucx_log.warnings(worker.printed(), facts.environment)
    # A plug-in that crashes here is one that UCX itself leaves alone.
    with contextlib.suppress(WorkerFailure):
        errors = worker.answer(protocol.PluginErrors, timeout).errors
        found.plugin_errors = {Path(p).name.partition(".")[0]: e for p, e in errors.items()}
    return found


def _nvml(worker: Worker, timeout: float) -> Nvml:
    """Asks a worker in the role `gpus` what pynvml sees."""
    found = Nvml([])
    try:
        found.pynvml_files = worker.answer(protocol.PynvmlFiles, timeout).paths
        found.gpus = worker.answer(Gpus, timeout)
    except WorkerFailure as failure:
        found.failure = str(failure)
    return found


def _cuda(worker: Worker, timeout: float) -> CudaDevices:
    """Asks the same worker what the CUDA driver shows. It must come after `_nvml`."""
    try:
        return worker.answer(CudaDevices, timeout)
    except WorkerFailure as failure:
        return CudaDevices([], failure=str(failure))


def node(request: Request, host: str) -> NodeFacts:
    """Returns the facts of this node. It opens no port, so a build host can run it."""
    facts, deadline, environ = _of_host(request, host), request.deadline, request.environ
    audible = {**request.worker_environ, **ucx_log.AUDIBLE}
    with Worker("describe", deadline, audible) as ucx, Worker("gpus", deadline, environ) as nvml:
        try:
            imported = _add_binding(facts, ucx, environ)
        except record.RecordError as error:
            facts.record_failure = str(error)
            return facts
        timeout = max(0.0, deadline - time.monotonic()) * PROBE_SHARE_OF_TIME
        # What a wrong UCX can do is of no interest.
        if imported and facts.loaded and checks.has_right_ucx(facts):
            _add_surroundings(facts, facts.loaded, environ)
            facts.shadows = surroundings.shadows(imported.modules)
            facts.ucx = _ucx(facts, facts.loaded, ucx, timeout)
        give_up = time.monotonic() + timeout
        facts.nvml = _nvml(nvml, timeout)
        facts.cuda = _cuda(nvml, max(0.0, give_up - time.monotonic()))
    return facts


def core_share() -> float:
    """Returns the share of a core that a busy process gets now. A load average would lag."""
    started, used = time.monotonic(), time.process_time()
    while (passed := time.monotonic() - started) < SECONDS_TO_SPIN:
        pass
    return (time.process_time() - used) / passed
