"""Judges the route that the data took between each pair of Dask's workers."""

from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence

from ..facts import rates, transports
from ..facts.dask import DaskWorker, GpuJob, Route
from ..facts.run import Demands
from .finding import FAIL, MOST_NAMES, OK, WARN, Finding, names
from .traffic import WITHOUT_RDMA

TLS = "TLS"
LACKS_RDMA = ("no-rdma", "other-fabric")
# With one of these causes, TLS is the best that two nodes have, unless they have RDMA ports.
OF_THE_NETWORK = (*LACKS_RDMA, "encryption")
TO_ACCEPT_TLS = "To accept TLS, give --require-transport tcp."


class Link(NamedTuple):
    sender: DaskWorker
    peer: DaskWorker
    route: Route

    @property
    def is_between_nodes(self) -> bool:
        return self.sender.host != self.peer.host

    @property
    def place(self) -> str:
        ends = sorted({self.sender.host, self.peer.host})
        return f"between {ends[0]} and {ends[1]}" if ends[1:] else f"within {ends[0]}"

    @property
    def way(self) -> str:
        if self.route.route != "ucx":
            return f"{TLS}, because {self.route.cause}"
        return f"UCX ({', '.join(self.route.transports or ['it does not tell by what'])})"


def links_of(workers: Sequence[DaskWorker]) -> List[Link]:
    by_address = {worker.address: worker for worker in workers if not worker.error}
    return [
        Link(worker, by_address[peer], route)
        for worker in by_address.values()
        for peer, route in worker.routes.items()
        if peer in by_address and peer not in worker.unreachable
    ]


def _held_to_demands(links: Sequence[Link]) -> Sequence[Link]:
    """Returns the links that a requirement applies to: those between nodes, or else all."""
    return [link for link in links if link.is_between_nodes] or links


def _grouped(links: Sequence[Link]) -> List[str]:
    places: Dict[str, List[str]] = {}
    for link in links:
        places.setdefault(link.way, []).append(link.place)
    return [f"{way}: {names(where, MOST_NAMES)}" for way, where in places.items()]


def _is_lost_speed(link: Link) -> bool:
    """Returns whether TLS or TCP carries what shared memory or RDMA should."""
    has_ports = bool(link.sender.rdma_ports or link.peer.rdma_ports)
    if link.route.route == "ucx":
        by_tcp = transports.matching("tcp", link.route.transports or [])
        return bool(by_tcp and link.is_between_nodes and has_ports)
    return link.route.kind not in OF_THE_NETWORK or has_ports


def _meets(link: Link, required: Sequence[str]) -> bool:
    carriers = link.route.transports if link.route.route == "ucx" else ["tcp"]
    allowed = [each for name in required for each in transports.matching(name, carriers or [])]
    return bool(carriers) and set(carriers or []) <= set(allowed)


def _faults(name: str, links: Sequence[Link], required: Sequence[str]) -> Iterator[Finding]:
    if slow := list(filter(_is_lost_speed, links)):
        remedy = next(filter(None, (link.route.remedy for link in slow)), "")
        message = "\n  ".join(["The data did not take shared memory or RDMA:", *_grouped(slow)])
        if "tcp" not in required:
            yield Finding(name, FAIL, message, f"{remedy} {TO_ACCEPT_TLS}".strip())
        elif any(link.route.is_fault for link in slow):
            yield Finding(name, WARN, message, remedy)
    unmet = [link for link in _held_to_demands(links) if required and not _meets(link, required)]
    if unmet := [link for link in unmet if link not in slow or "tcp" in required]:
        message = "\n  ".join(
            [f"The data did not take {' or '.join(required)}:", *_grouped(unmet)]
        )
        remedy = "See the finding `rdma`, UCX_TLS and UCX_NET_DEVICES."
        if any(link.route.kind in LACKS_RDMA for link in unmet):
            remedy = WITHOUT_RDMA
        yield Finding(name, FAIL, message, remedy)


def judge(name: str, links: Sequence[Link], required: Sequence[str]) -> Iterator[Finding]:
    """Lists the routes, and reports what is wrong with them under the finding `name`."""
    faults = list(_faults(name, links, required))
    if links:
        yield Finding("dask route", WARN if faults else OK, "\n".join(_grouped(links)))
    elif required:
        message = f"No data moved between workers, so none was held to {' or '.join(required)}."
        yield Finding(name, FAIL, message, "Start at least two workers, on tls+ucx://.")
    yield from faults


def bandwidth(links: Sequence[Link], least: Optional[float]) -> Iterator[Finding]:
    if not least:
        return
    held = _held_to_demands([link for link in links if link.route.bytes_per_second])
    if not held:
        message = "A rate is required, but no link between two workers was timed."
        yield Finding("links", FAIL, message, "Start at least two workers that reach each other.")
        return
    slowest = min(held, key=lambda link: link.route.bytes_per_second or 0)
    rate = slowest.route.bytes_per_second or 0
    message = f"Dask's slowest link, {slowest.place}, moves {rates.rate_text(rate)}"
    if rate < least:
        remedy = "To find the cause, run the check without `dask`, which times the binding."
        yield Finding("links", FAIL, f"{message}, below {rates.rate_text(least)}.", remedy)
    else:
        yield Finding("links", OK, message)


def gpu(found: GpuJob, links: Sequence[Link], demands: Demands) -> Finding:
    if found.error:
        remedy = "See whether CuPy works here, in two processes at once."
        if "No module named" in found.error:
            remedy = "Install CuPy beside Dask. The manual's page on Dask says how."
        return Finding("dask gpu", FAIL, f"No GPU array moved: {found.error}", remedy)
    for link in links:
        if not link.route.gpu_bytes:
            message = f"GPU arrays went through the host {link.place}: {link.route.gpu_cause}"
            return Finding("dask gpu", FAIL, message, link.route.gpu_remedy or link.route.remedy)
    if demands.cuda_ipc and all(link.is_between_nodes for link in links):
        message = "CUDA IPC is required, but no two workers share a node."
        return Finding("dask gpu", FAIL, message, "Start a task for each GPU.")
    message = f"{found.bytes >> 20} MiB of CuPy's arrays moved from GPU to GPU, and were verified"
    return Finding("dask gpu", OK, message)
