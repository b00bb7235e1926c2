"""Builds what `ucx_dask.status` returns. It is plain data, whose keys the reference lists."""

import os
import platform
from collections import Counter
from typing import Any, Dict, List, Optional

import distributed

from . import __version__, engine, node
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
    """One name stands for several if a worker has restarted on its port, or within one loop."""
    meter, latest = Meter(), sides[-1]
    for side in sides:
        meter.add(side.meter)
    cause = latest.cause
    return {
        "host": latest.ends and latest.ends[1].host,
        "route": "tls" if cause else "ucx",
        "transports": latest.lane.transports if latest.lane and not cause else None,
        "cause": cause and _of_cause(cause),
        **_of_meter(meter),
    }


def _of_ucx(engines: List[engine.Engine]) -> Optional[Document]:
    drivers = (driver for each in engines for driver in list(each.drivers.values()))
    adapter = next(filter(None, (getattr(driver, "adapter", None) for driver in drivers)), None)
    return adapter and dict(adapter.description)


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
        "ucx": _of_ucx(engines),
        **_of_meter(engine.total_traffic()),
        "peers": {name: _of_peer(sides) for name, sides in by_name.items()},
    }
