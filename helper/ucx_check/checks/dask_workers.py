"""Judges whether the workers of a Dask cluster run on the right UCX, and reach each other."""

import functools
import os
from typing import Callable, Dict, Iterator, List, Optional, Sequence

from ..bindings import WHEEL_DIR
from ..facts.dask import TLS_UCX, DaskWorker, Port, Stack
from ..facts.node import NodeFacts
from .finding import FAIL, MOST_NAMES, OK, WARN, Finding, names
from .host import UNDER_SLURM
from .settings import as_typed

UCX_PROTOCOLS = (f"{TLS_UCX}://", "ucx://", "ucxx://")
WHO = {"key": "holders of the key", "owner": "its owner"}
MOST_PORT_LINES = 12


def _ucx_of(worker: DaskWorker) -> str:
    homes = sorted({os.path.dirname(path) for path in worker.libraries})
    return f"UCX {worker.ucx_version} from {' and '.join(homes)}"


def own_workers(nodes: Sequence[NodeFacts], workers: Sequence[DaskWorker]) -> Iterator[Finding]:
    """Fails if a worker of the check's own job has loaded another UCX than the check.

    A worker that reaches all its peers by TLS loads none, which is no fault.
    """
    checked = {file.path for node in nodes if node.loaded for file in node.loaded.libraries}
    loaded = [worker for worker in workers if worker.binding]
    if any(w.binding != nodes[0].module or not checked.issuperset(w.libraries) for w in loaded):
        message = f"Dask's workers loaded {names(map(_ucx_of, loaded))}, unlike this check."
        remedy = "Look for what loads another UCX in Dask's preload scripts."
        yield Finding("dask workers", FAIL, message, remedy)
    else:
        where = f" on {names(map(_ucx_of, loaded))}" if loaded else ", none of which needed UCX"
        message = f"{len(workers)}{where}"
        yield Finding("dask workers", OK, message)


def _differences(workers: Sequence[DaskWorker]) -> Iterator[str]:
    aspects: List[Callable[[DaskWorker], Optional[str]]] = [
        lambda worker: f"Python {worker.python}",
        lambda worker: f"distributed {worker.distributed}",
        lambda worker: worker.binding and f"{worker.binding} {worker.binding_version}",
        lambda worker: worker.binding and _ucx_of(worker),
    ]
    for name in sorted({name for worker in workers for name in worker.settings}):
        aspects.append(functools.partial(_setting_of, name))
    for aspect in aspects:
        groups: Dict[str, List[str]] = {}
        for worker in workers:
            if text := aspect(worker):
                groups.setdefault(text, []).append(worker.address)
        if len(groups) > 1:
            yield from (f"{text}: {names(group, MOST_NAMES)}" for text, group in groups.items())


def _setting_of(name: str, worker: DaskWorker) -> str:
    return as_typed({name: worker.settings[name]}) if name in worker.settings else f"no {name}"


def running_workers(
    scheduler: str, workers: Sequence[DaskWorker], stack: Stack
) -> Iterator[Finding]:
    if not workers:
        yield Finding("dask workers", FAIL, f"{scheduler} has no worker.", "Start them first.")
        return
    on_ucx = [w for w in workers if w.address.startswith(UCX_PROTOCOLS) and not w.error]
    if others := [w.address for w in workers if not w.address.startswith(UCX_PROTOCOLS)]:
        message = f"{len(others)} of {len(workers)} are not on UCX: {names(others, MOST_NAMES)}"
        remedy = (
            f"Start the scheduler and the workers with --protocol {stack.protocol or TLS_UCX}."
        )
        yield Finding("dask workers", FAIL, message, remedy)
    if lines := list(_differences(on_ucx)):
        message = "\n  ".join(["The workers differ:", *lines])
        yield Finding("dask workers", WARN, message, "Load the same modules and settings on each.")
    elif on_ucx:
        first = max(on_ucx, key=lambda worker: bool(worker.binding))
        hosts, software = names((worker.host for worker in on_ucx), MOST_NAMES), "no UCX loaded"
        if first.binding:
            software = f"{first.binding} {first.binding_version} and {_ucx_of(first)}"
        yield Finding("dask workers", OK, f"{len(on_ucx)} on {hosts}, with {software}")
    if on_wheel := [w.address for w in on_ucx if w.binding and _ucx_of(w).endswith(WHEEL_DIR)]:
        message = (
            f"These run on a libucx wheel, which has no InfiniBand: {names(on_wheel, MOST_NAMES)}"
        )
        yield Finding("dask workers", WARN, message, "Start them from the binding's module.")


def errors(workers: Sequence[DaskWorker]) -> Iterator[Finding]:
    for worker in workers:
        if worker.error and worker.address.startswith(UCX_PROTOCOLS):
            message = f"{worker.address} cannot describe itself: {worker.error}"
            remedy = "See that worker's log. It needs the module that this check came with."
            yield Finding("dask workers", FAIL, message, remedy)
    lines = [
        f"{worker.address} to {peer}: {error}"
        for worker in workers
        for peer, error in worker.unreachable.items()
    ]
    if lines:
        title = f"Not all workers reach each other. Of the exchanges, {len(lines)} failed:"
        remedy = "Look for a firewall between them. Or give both an --interface of one network."
        yield Finding("dask workers", FAIL, "\n  ".join([title, *lines[:MOST_NAMES]]), remedy)


def locked_memory(workers: Sequence[DaskWorker]) -> Iterator[Finding]:
    for worker in workers:
        if worker.locked_memory is not None and worker.locked_memory < worker.least_locked_memory:
            message = (
                f"`ulimit -l` is {worker.locked_memory >> 10} KiB. A busy worker needs "
                f"{worker.least_locked_memory >> 10} KiB for RDMA, and else goes on over TLS."
            )
            remedy = f"Lift it with `ulimit -l unlimited`. {UNDER_SLURM}"
            yield Finding("limits", WARN, message, remedy)


def ports(found: Sequence[Port], is_own_cluster: bool) -> Iterator[Finding]:
    """Lists the cluster's listening ports, and reports those that admit other users.

    In a running cluster, a port that Dask does not know may be a task's, and only warns.
    """
    groups: Dict[str, List[str]] = {}
    for port in found:
        title = (
            f"{port.process} on {port.host}: {port.serves} for {WHO.get(port.admits, port.admits)}"
        )
        groups.setdefault(title, []).append(port.address)
    lines = [f"{title}, at {names(addresses, MOST_NAMES)}" for title, addresses in groups.items()]
    if lines:
        more = [f"and {len(lines) - MOST_PORT_LINES} more"] if lines[MOST_PORT_LINES:] else []
        yield Finding("dask ports", OK, "\n".join(lines[:MOST_PORT_LINES] + more))
    if open_ports := [port for port in found if port.admits == "anyone"]:
        places = (f"{p.address} ({p.serves}, of a {p.process} on {p.host})" for p in open_ports)
        is_dasks = any(port.serves != "unknown" for port in open_ports)
        yield Finding(
            "dask ports",
            FAIL if is_own_cluster or is_dasks else WARN,
            f"Another user can reach {names(places, MOST_NAMES)}.",
            "Look for what opens it in Dask's preload scripts, plugins and protocols.",
        )
