"""Builds what `ucx_dask.status` returns. It is plain data, whose keys the reference lists."""

import contextlib
import os
import platform
import sys
from collections import Counter
from typing import Any, Dict, List, Optional

import distributed
import psutil
from distributed.comm import get_address_host_port, unparse_host_port
from distributed.comm.utils import get_tcp_server_addresses

from . import __version__, adapters, config, engine, limits, node, private_http
from .causes import Cause
from .meter import Meter
from .peer import Peer

Document = Dict[str, Any]


def _of_cause(cause: Cause) -> Document:
    fields = {"kind": cause.kind.value, "text": cause.text, "remedy": cause.remedy}
    return {**fields, "is_fault": cause.is_fault}


def _of_fallbacks(sizes: "Counter[Cause]") -> List[Document]:
    return [{**_of_cause(cause), "bytes": size} for cause, size in sizes.most_common()]


def _of_meter(meter: Meter) -> Document:
    return {
        "sent": meter.sent,
        "received": meter.received,
        "fallbacks": _of_fallbacks(meter.fallbacks),
        "sent_from_gpu": meter.sent_from_gpu,
        "gpu_fallbacks": _of_fallbacks(meter.gpu_fallbacks),
    }


def _of_peer(sides: List[Peer]) -> Document:
    """Describes the peers of one name: several after a restart on a port, or within one loop."""
    meter, latest = Meter(), sides[-1]
    for side in sides:
        meter.add(side.meter)
    cause = latest.cause
    return {
        "host": latest.ends and latest.ends[1].host,
        "workers": list(latest.ends[1].workers) if latest.ends else [],
        "route": "tls" if cause else "ucx",
        "transports": latest.lane.transports if latest.lane and not cause else None,
        "cause": cause and _of_cause(cause),
        **_of_meter(meter),
    }


def _of_ucx(engines: List[engine.Engine]) -> Optional[Document]:
    drivers = (driver for each in engines for driver in list(each.drivers.values()))
    adapter = next(filter(None, (getattr(driver, "adapter", None) for driver in drivers)), None)
    if adapter:
        return dict(adapter.description)
    # The program, or Dask's own ucx://, may have loaded one.
    imported = next(filter(sys.modules.get, adapters.ADAPTERS), None)
    if imported and not adapters.loading.locked():
        return {**adapters.describe_binding(imported), "settings": None, "transports": None}
    return None


def _of_ports(engines: List[engine.Engine]) -> List[Document]:
    """Lists the process's listening TCP ports, with what serves each and whom it admits."""
    known: Dict[int, "tuple[str, str]"] = {}
    for address, server in (each for one in engines for each in list(one.listeners.values())):
        known[get_address_host_port(address)[1]] = "tls+ucx", "key"
        for listener in getattr(server, "listeners", []):
            scheme = listener.listen_address.partition("://")[0]
            if scheme != "inproc":
                admits = "key" if scheme.startswith("tls") else "anyone"
                known[get_address_host_port(listener.listen_address)[1]] = scheme, admits
        if http_server := getattr(server, "http_server", None):
            admits = "owner" if private_http.is_guarded(http_server) else "anyone, as asked"
            with contextlib.suppress(RuntimeError):  # It has been stopped.
                known.update(
                    {a[1]: ("http", admits) for a in get_tcp_server_addresses(http_server)}
                )
    has_ucx_tcp = config.flag(config.UCX_TCP, False) and any(each.drivers for each in engines)
    other = ("ucx", "anyone, as asked") if has_ucx_tcp else ("unknown", "anyone")
    process = psutil.Process()
    # psutil 6 has renamed it.
    sockets = (getattr(process, "net_connections", None) or process.connections)("tcp")
    return [
        dict(
            zip(
                ("address", "serves", "admits"),
                (unparse_host_port(ip, port), *known.get(port, other)),
            )
        )
        for ip, port in sorted(each.laddr for each in sockets if each.status == psutil.CONN_LISTEN)
    ]


def totals() -> Document:
    return _of_meter(engine.total_traffic())


def of_this_process() -> Document:
    engines, here = engine.all_engines(), node.this_node()
    by_name: Dict[str, List[Peer]] = {}
    for each in engines:
        for peer in list(each.peers.values()):
            by_name.setdefault(peer.name, []).append(peer)
    return {
        "version": __version__,
        "host": here.host,
        "python": platform.python_version(),
        "distributed": distributed.__version__,
        "environment": {k: v for k, v in os.environ.items() if k.startswith(("UCX_", "UCXPY_"))},
        "rdma_ports": dict(here.ports),
        "other_fabric": here.other_fabric,
        "locked_memory": {
            "limit": limits.lockable_bytes(),
            "least": limits.least_lockable_bytes(),
        },
        "ucx": _of_ucx(engines),
        "ports": _of_ports(engines),
        **totals(),
        "peers": {name: _of_peer(sides) for name, sides in by_name.items()},
    }
