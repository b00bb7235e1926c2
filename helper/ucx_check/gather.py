"""Collects the facts of one node, from the workers' answers and from the files that they name."""

import contextlib
import os
import resource
import socket
import sys
import time
from pathlib import Path
from typing import Dict, Iterable, List, Mapping, Optional, Sequence

from . import addresses, libraries, protocol, record, surroundings, ucx_log
from .addresses import RDMA_DEVICES
from .bindings import BINDINGS, MULTI_BUFFER, Binding
from .facts import Facts, Library, Loaded, Nvml, Ucx
from .process import Worker, WorkerFailure
from .record import Record

REPORTED_VARIABLES = ("UCX_", "UCXPY_", "RAPIDS_LIBUCX", "LD_PRELOAD", "LD_LIBRARY_PATH")


def _port_state(path: Path) -> str:
    try:
        return path.read_text().split()[-1]
    except (OSError, IndexError):
        return "UNREADABLE"  # The adapter is faulty.


def _limit(kind: int) -> Optional[int]:
    soft = resource.getrlimit(kind)[0]
    return None if soft == resource.RLIM_INFINITY else soft


def host(asked: Sequence[Binding], environ: Mapping[str, str]) -> Facts:
    """What needs no worker."""
    return Facts(
        binding=asked[0],
        asked=list(asked),
        host=socket.gethostname(),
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
        interfaces=addresses.interfaces(environ.get("UCX_NET_DEVICES", "")),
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
        modules=imported.modules,
    )


def _further_modules(binding: Binding, built: Optional[Record]) -> List[str]:
    return list(binding.hwloc_modules) if built and "hwloc" in built.lib_dirs else []


def _await_import(facts: Facts, worker: Worker) -> Optional[protocol.Imported]:
    in_first_imports = False
    try:
        facts.installed = [BINDINGS[name] for name in worker.answer(protocol.Installed).modules]
        facts.binding = (facts.installed or facts.asked)[0]
        in_first_imports = bool(facts.first_imports)
        worker.answer(protocol.Started)
        in_first_imports = False
        libucp = worker.answer(protocol.Attempted).libucp
        facts.failed_libucp = _library(libucp, ()) if libucp else None
        imported = worker.answer(protocol.Imported)
    except WorkerFailure as failure:
        facts.out_of_time = time.monotonic() >= worker.deadline
        if in_first_imports:
            facts.first_import_failure = str(failure)
        else:
            facts.import_failure = str(failure)
        return None
    facts.failed_libucp = None
    return imported


def add_binding(facts: Facts, worker: Worker, environ: Mapping[str, str]) -> None:
    """`worker` has the role `describe`."""
    records: Dict[str, Optional[Record]] = {
        binding.module: record.along_path(binding, environ) for binding in facts.asked
    }
    # What a module has brought goes ahead of what merely lies on the path.
    facts.asked.sort(key=lambda binding: not records[binding.module])
    facts.binding = facts.asked[0]
    modules = {each.module: _further_modules(each, records[each.module]) for each in facts.asked}
    worker.tell(protocol.Describe(modules, list(facts.first_imports)))
    imported = _await_import(facts, worker)
    preferred = facts.asked[: facts.asked.index(facts.binding)]
    facts.lost = [binding for binding in preferred if records[binding.module]]
    facts.record = records[facts.binding.module]
    if imported:
        facts.record = facts.record or record.beside(facts.binding, imported.path)
        facts.loaded = _loaded(imported, facts.record)


def add_surroundings(facts: Facts, loaded: Loaded, environ: Mapping[str, str]) -> None:
    facts.other_pythons = surroundings.other_pythons(facts.binding.module, loaded, environ)
    facts.other_ucxs = surroundings.other_ucxs(loaded, environ)
    facts.shadows = surroundings.shadows(loaded)
    facts.config_files = surroundings.config_files(loaded, environ)


def ucx(facts: Facts, loaded: Loaded, worker: Worker, patience: float) -> Ucx:
    """`worker` is the one that imported the binding."""
    libucp, libuct = (loaded.named(name)[0].path for name in ("ucp", "uct"))
    threads = libraries.has_thread_support(libucp, loaded.ucx_version)
    found = Ucx(
        libraries.built_transports(libuct, []), threads, ucx_info=libraries.ucx_info(libucp)
    )
    try:
        opened = worker.answer(protocol.Opened, patience)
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
        errors = worker.answer(protocol.PluginErrors, patience).errors
        found.plugin_errors = {Path(p).name.partition(".")[0]: e for p, e in errors.items()}
    return found


def nvml(worker: Worker, patience: float) -> Nvml:
    """`worker` has the role `gpus`."""
    found = Nvml([])
    try:
        found.pynvml_files = worker.answer(protocol.PynvmlFiles, patience).paths
        found.gpus = worker.answer(protocol.Gpus, patience)
    except WorkerFailure as failure:
        found.failure = str(failure)
    return found


def cuda(worker: Worker, patience: float) -> protocol.CudaDevices:
    """After `nvml`, from the same worker."""
    try:
        return worker.answer(protocol.CudaDevices, patience)
    except WorkerFailure as failure:
        return protocol.CudaDevices([], failure=str(failure))
