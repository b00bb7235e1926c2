"""Whether the workers of a Dask cluster run on the right UCX, and reach each other."""

import functools
import os
from typing import Callable, Dict, Iterator, List, Sequence

from ..bindings import WHEEL_DIR
from ..facts.dask import TLS_UCX, DaskWorker, Stack
from ..facts.node import NodeFacts
from .finding import FAIL, MOST_NAMES, OK, WARN, Finding, names
from .settings import as_typed

UCX_PROTOCOLS = (f"{TLS_UCX}://", "ucx://", "ucxx://")


def _ucx_of(worker: DaskWorker) -> str:
    homes = sorted({os.path.dirname(path) for path in worker.libraries})
    return f"UCX {worker.ucx_version} from {' and '.join(homes)}" if worker.binding else "no UCX"


def own_workers(node: NodeFacts, workers: Sequence[DaskWorker]) -> Iterator[Finding]:
    strays = {path for worker in workers for path in worker.libraries}
    strays -= {library.path for library in node.loaded.libraries} if node.loaded else set()
    if strays or any(worker.binding != node.module for worker in workers):
        message = f"Dask's workers loaded {names(map(_ucx_of, workers))}, unlike this check."
        remedy = "Look for what loads another UCX in Dask's preload scripts."
        yield Finding("dask workers", FAIL, message, remedy)
    else:
        yield Finding("dask workers", OK, f"{len(workers)} on {names(map(_ucx_of, workers))}")


def _differences(workers: Sequence[DaskWorker]) -> Iterator[str]:
    aspects: List[Callable[[DaskWorker], str]] = [
        lambda worker: f"Python {worker.python}",
        lambda worker: f"distributed {worker.distributed}",
        lambda worker: f"{worker.binding} {worker.binding_version}",
        _ucx_of,
    ]
    for name in sorted({name for worker in workers for name in worker.settings}):
        aspects.append(functools.partial(_setting_of, name))
    for aspect in aspects:
        groups: Dict[str, List[str]] = {}
        for worker in workers:
            groups.setdefault(aspect(worker), []).append(worker.address)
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
    for worker in workers:
        if worker.error:
            message = f"{worker.address} cannot describe itself: {worker.error}"
            yield Finding("dask workers", FAIL, message, "See that worker's log.")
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
        first, hosts = on_ucx[0], names((worker.host for worker in on_ucx), MOST_NAMES)
        software = f"{first.binding} {first.binding_version} and {_ucx_of(first)}"
        yield Finding("dask workers", OK, f"{len(on_ucx)} on {hosts}, with {software}")
    if on_wheel := [w.address for w in on_ucx if _ucx_of(w).endswith(WHEEL_DIR)]:
        message = (
            f"These run on a libucx wheel, which has no InfiniBand: {names(on_wheel, MOST_NAMES)}"
        )
        yield Finding("dask workers", WARN, message, "Start them from the binding's module.")


def pairs(workers: Sequence[DaskWorker], accepts_tls: bool) -> Iterator[Finding]:
    lines = [
        f"{worker.address} to {peer}: {error}"
        for worker in workers
        for peer, error in worker.unreachable.items()
    ]
    if lines:
        title = f"Not all workers reach each other. Of the exchanges, {len(lines)} failed:"
        remedy = "Look for a firewall between them. Or give both an --interface of one network."
        yield Finding("dask workers", FAIL, "\n  ".join([title, *lines[:MOST_NAMES]]), remedy)
    if fallen := [worker for worker in workers if worker.ucx_failure]:
        who = names((worker.address for worker in fallen), MOST_NAMES)
        message = f"{who} went on over TLS: {fallen[0].ucx_failure}"
        remedy = "Run the check between their nodes. To accept TLS, give --require-transport tcp."
        yield Finding("dask workers", WARN if accepts_tls else FAIL, message, remedy)
