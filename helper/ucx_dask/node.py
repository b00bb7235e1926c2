"""Finds what this process's node offers, and whether two ends can have a lane at all."""

import contextlib
import functools
import importlib.util
import os
import socket
from pathlib import Path
from typing import Any, Dict, NamedTuple, Optional, Sequence

from . import config
from .causes import Cause, Kind

RDMA_DEVICES = Path("/sys/class/infiniband")
# UCX refuses iWARP and usNIC. EFA's transports cannot wake a process that sleeps.
OTHER_FABRICS = {"RNIC": "iWARP", "usNIC": "usNIC", "DRIVER=efa": "EFA"}
ACTIVE = "ACTIVE"
OTHER_NAMESPACES = Cause(
    Kind.UNREACHABLE,
    "the two ends are in different user or process namespaces, as in two containers",
    "Start a node's processes in one container, as with `apptainer instance`. Or export "
    "UCX_POSIX_USE_PROC_LINK=n and UCX_TLS=^cma in each.",
)


class Node(NamedTuple):
    host: str
    # Containers on one machine share it, and are told apart by their host names.
    boot_id: str
    # Processes in different user or process namespaces may not reach each other's memory.
    namespaces: str
    # The state of each InfiniBand or RoCE port, by a name such as mlx5_0:1.
    ports: Dict[str, str]
    # The name of an RDMA fabric that this protocol cannot use, if the node has one.
    other_fabric: Optional[str]
    has_binding: bool

    @property
    def has_active_port(self) -> bool:
        return ACTIVE in self.ports.values()


def _read(path: Path) -> str:
    """Returns the file's text, or nothing if it cannot be read, as with a faulty adapter."""
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


@functools.lru_cache(maxsize=None)
def this_node() -> Node:
    """Reads the node once, as UCX does. The first call may block, and belongs in a thread."""
    ports, other_fabric = {}, None
    for device in sorted(RDMA_DEVICES.glob("*")):
        signs = (_read(device / "node_type") + _read(device / "device/uevent")).split()
        if fabric := next(filter(None, map(OTHER_FABRICS.get, signs)), None):
            other_fabric = fabric
            continue
        for port in sorted(device.glob("ports/*")):
            state = _read(port / "state").partition(":")[2].strip()
            ports[f"{device.name}:{port.name}"] = state or "UNREADABLE"
    return Node(
        socket.gethostname(),
        _read(Path("/proc/sys/kernel/random/boot_id")).strip(),
        " ".join(os.readlink(f"/proc/self/ns/{name}") for name in ("user", "pid")),
        ports,
        other_fabric,
        any(map(importlib.util.find_spec, ("ucxx", "ucp"))),
    )


class End(NamedTuple):
    """Each end of a comm says this of itself in Dask's handshake."""

    # It names the engine, of which each event loop has one.
    engine: str
    # For people: the address of the engine's first server, or else its host and process.
    name: str
    # Its workers, by the addresses that the scheduler knows.
    workers: Sequence[str]
    node: str
    host: str
    namespaces: str
    # Whether its UCX shares memory through /proc, which serves only the same namespaces.
    shares_through_proc: bool
    has_ports: bool
    has_active_port: bool
    other_fabric: Optional[str]
    has_binding: bool
    uses_ucx: bool
    uses_ucx_tcp: bool
    requires_encryption: bool
    # Only a worker takes GPU memory as it is. A scheduler may pass frames on to a plain client.
    is_worker: bool
    # Whether a test message to another node has been lost, and none has arrived since.
    doubts_fabric: bool


def surroundings() -> Dict[str, Any]:
    """Returns the fields of an End that follow from the node and the settings."""
    node, proc_link = this_node(), os.environ.get("UCX_POSIX_USE_PROC_LINK", "y")
    return {
        "node": f"{node.boot_id} {node.host}",
        "host": node.host,
        "namespaces": node.namespaces,
        "shares_through_proc": proc_link.strip().lower() not in ("n", "no", "0", "off"),
        "has_ports": bool(node.ports),
        "has_active_port": node.has_active_port,
        "other_fabric": node.other_fabric,
        # A binding that the user has named must be there, or they are warned.
        "has_binding": node.has_binding or bool(config.text(config.BINDING)),
        "uses_ucx": config.flag(config.USE_UCX, True),
        "uses_ucx_tcp": config.flag(config.UCX_TCP, False),
    }


def obstacle(ours: End, theirs: End) -> Optional[Cause]:
    """Returns why these two can never have a lane. Both come to the same answer."""
    if not (ours.uses_ucx and theirs.uses_ucx):
        return Cause(Kind.TURNED_OFF, f"{config.USE_UCX} is false")
    if not (ours.has_binding and theirs.has_binding):
        text = "one end has neither UCXX nor UCX-Py"
        return Cause(Kind.NO_BINDING, text, "Load the module of py-ucxx+dask there.")
    if ours.node == theirs.node:
        # Shared memory fails between namespaces (openucx/ucx#4224). It cannot even be tried,
        # since UCX crashes when a peer that it cannot reach connects to it.
        is_apart = ours.namespaces != theirs.namespaces
        needs_proc = ours.shares_through_proc or theirs.shares_through_proc
        return OTHER_NAMESPACES if is_apart and needs_proc else None
    if ours.requires_encryption or theirs.requires_encryption:
        return Cause(
            Kind.ENCRYPTION,
            "encryption is required, so UCX is used only within a node",
            "Dask requires it under distributed.comm.require-encryption, and where a Security is "
            "given its files.",
        )
    if ours.uses_ucx_tcp and theirs.uses_ucx_tcp:
        return None
    if ours.has_active_port and theirs.has_active_port:
        return None
    if fabrics := [e.other_fabric for e in (ours, theirs) if e.other_fabric and not e.has_ports]:
        text = f"the nodes' fabric is {min(fabrics)}, which tls+ucx cannot use"
        return Cause(Kind.OTHER_FABRIC, text)
    if not (ours.has_ports and theirs.has_ports):
        return Cause(Kind.NO_RDMA, "the nodes have no RDMA between them")
    remedy = "Have the administrator look at the ports, which `ibstat` lists."
    if ours.has_active_port or theirs.has_active_port:
        return Cause(Kind.UNREACHABLE, "the RDMA ports of one node are down", remedy)
    return Cause(Kind.PORTS_DOWN, "the nodes' RDMA ports are down", remedy)
