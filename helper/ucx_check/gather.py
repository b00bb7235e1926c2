"""Collects the facts of one node, from the workers' answers and from the files that they name."""

import os
import resource
import socket
import time
from pathlib import Path
from typing import Dict, Iterable, List, Mapping, Optional, Sequence

from . import libraries, protocol, record
from .bindings import BINDINGS, Binding
from .facts import Facts, Library, Loaded, Nvml, Ucx
from .process import Worker, WorkerFailure
from .record import Record

RDMA_DEVICES = Path("/sys/class/infiniband")
REPORTED_VARIABLES = ("UCX_", "UCXPY_", "RAPIDS_LIBUCX", "LD_PRELOAD", "LD_LIBRARY_PATH")


def _port_state(path: Path) -> str:
    try:
        return path.read_text().split()[-1]
    except (OSError, IndexError):
        return "UNREADABLE"  # The adapter is faulty.


def host(asked: Sequence[Binding], environ: Mapping[str, str]) -> Facts:
    """What needs no worker."""
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return Facts(
        binding=asked[0],
        asked=list(asked),
        host=socket.gethostname(),
        environment={k: v for k, v in environ.items() if k.startswith(REPORTED_VARIABLES)},
        rdma_ports={
            f"{state.parents[2].name}:{state.parent.name}": _port_state(state)
            for state in sorted(RDMA_DEVICES.glob("*/ports/*/state"))
        },
        locked_memory=None if limit == resource.RLIM_INFINITY else limit,
    )


def _is_among(path: str, candidates: Iterable[Path]) -> bool:
    # Compared as files, since views and sites reach one file by many paths.
    return os.path.exists(path) and any(c.exists() and c.samefile(path) for c in candidates)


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
    )


def _further_modules(binding: Binding, built: Optional[Record]) -> List[str]:
    return list(binding.hwloc_modules) if built and "hwloc" in built.lib_dirs else []


def add_binding(facts: Facts, worker: Worker, environ: Mapping[str, str]) -> None:
    """`worker` has the role `describe`."""
    records: Dict[str, Optional[Record]] = {
        binding.module: record.along_path(binding, environ) for binding in facts.asked
    }
    # What a module has brought goes ahead of what merely lies on the path.
    facts.asked.sort(key=lambda binding: not records[binding.module])
    facts.binding = facts.asked[0]
    modules = {each.module: _further_modules(each, records[each.module]) for each in facts.asked}
    worker.tell(protocol.Describe(modules))
    imported = None
    try:
        facts.installed = [BINDINGS[name] for name in worker.answer(protocol.Installed).modules]
        facts.binding = (facts.installed or facts.asked)[0]
        imported = worker.answer(protocol.Imported)
    except WorkerFailure as failure:
        facts.import_failure, facts.out_of_time = str(failure), time.monotonic() >= worker.deadline
    preferred = facts.asked[: facts.asked.index(facts.binding)]
    facts.lost = [binding for binding in preferred if records[binding.module]]
    facts.record = records[facts.binding.module]
    if imported:
        facts.record = facts.record or record.beside(facts.binding, imported.path)
        facts.loaded = _loaded(imported, facts.record)


def ucx(loaded: Loaded, worker: Worker, patience: float) -> Ucx:
    """`worker` is the one that imported the binding."""
    libucp, libuct = (loaded.named(name)[0].path for name in ("ucp", "uct"))
    threads = libraries.has_thread_support(libucp)
    try:
        opened = worker.answer(protocol.Opened, patience)
    except WorkerFailure as failure:
        return Ucx(libraries.built_transports(libuct, []), threads, failure=str(failure))
    own = list(Path(libuct).with_name("ucx").glob("*"))
    return Ucx(
        libraries.built_transports(libuct, opened.plugins),
        threads,
        usable=opened.transports,
        foreign_plugins=[path for path in opened.plugins if not _is_among(path, own)],
    )


def nvml(worker: Worker, patience: float) -> Nvml:
    """`worker` has the role `gpus`."""
    found = Nvml([])
    try:
        found.pynvml_files = worker.answer(protocol.PynvmlFiles, patience).paths
        found.gpus = worker.answer(protocol.Gpus, patience)
    except WorkerFailure as failure:
        found.failure = str(failure)
    return found
