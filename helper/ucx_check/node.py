"""Judges what the loaded UCX can do with this node's hardware."""

import resource
from collections import Counter
from pathlib import Path
from typing import Dict

from . import transports
from .report import OK, UNKNOWN, WARN, Finding, Report, finding

RDMA_DEVICES = Path("/sys/class/infiniband")
RESTRICTING_VARIABLES = ("UCX_TLS", "UCX_NET_DEVICES")


def _port_state(path: Path) -> str:
    try:
        return path.read_text().split()[-1]
    except (OSError, IndexError):
        return "UNREADABLE"  # The adapter is faulty.


def rdma_ports() -> Dict[str, str]:
    """The state of each, under the name that UCX gives it."""
    return {
        f"{state.parents[2].name}:{state.parent.name}": _port_state(state)
        for state in sorted(RDMA_DEVICES.glob("*/ports/*/state"))
    }


def restrictions(report: Report) -> str:
    names = [name for name in RESTRICTING_VARIABLES if name in report.environment]
    return " and ".join(f"{name}={report.environment[name]}" for name in names)


def built(report: Report) -> Finding:
    return finding("built with", OK, ", ".join(report.transports_built or []))


def usable(report: Report) -> Finding:
    if report.transports_usable:
        return finding("usable here", OK, ", ".join(report.transports_usable))
    remedy = f"Compare {restrictions(report) or 'any ucx.conf'} with `ucx_info -d`."
    return finding("usable here", WARN, "UCX starts with no transport.", remedy)


def rdma(report: Report) -> Finding:
    carriers = transports.matching("ib", report.transports_usable or [])
    in_use = {carrier.partition("/")[2] for carrier in carriers}
    ports = ", ".join(
        f"{p} ({state})" for p, state in report.rdma_ports.items() if p not in in_use
    )
    if carriers:
        # No warning, since an adapter's second port often has no cable.
        left_out = f", but not {ports}" if ports else ""
        return finding("rdma", OK, f"UCX can use {', '.join(carriers)}{left_out}")
    if not report.rdma_ports:
        return finding("rdma", OK, "this node has no InfiniBand or RoCE device")

    if "ib" not in (report.transports_built or []):
        remedy = "This UCX was built without verbs. Use one that has it, as py-ucx-py+rdma does."
    elif "ACTIVE" not in report.rdma_ports.values():
        remedy = "No port is active. Check the cable and the subnet manager (`ibstat`)."
    elif restrictions(report):
        remedy = f"Check {restrictions(report)}."
    else:
        limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
        remedy = "Check access to /dev/infiniband, and the verbs provider (`ibv_devinfo`)."
        if limit != resource.RLIM_INFINITY:
            remedy += f" Locked memory is limited to {limit // 1024} KiB: lift `ulimit -l`."
    message = f"UCX cannot use {ports}, so data would go to other nodes over TCP."
    return finding("rdma", WARN, message, remedy)


def threads(report: Report) -> Finding:
    if report.thread_support:
        return finding("threads", OK, "UCX has thread support")
    message = "This UCX has no thread support (thread_multiple), so a second thread hangs."
    return finding("threads", WARN, message, "Use one thread, or a UCX built with --enable-mt.")


def gpus(report: Report, has_driver: bool) -> Finding:
    if not report.gpus:
        return finding(
            "gpus", OK, "no GPU" + ("" if has_driver else ": no NVIDIA driver is loaded")
        )
    names = ", ".join(f"{count} x {name}" for name, count in Counter(report.gpus).items())
    if report.transports_usable is None or transports.matching("cuda", report.transports_usable):
        return finding("gpus", OK, names)
    remedy = "For GPU buffers, use a UCX built with CUDA, as py-ucx-py+cuda does."
    if "cuda" in (report.transports_built or []):
        remedy = "Its CUDA plug-in is idle. Check UCX_TLS and CUDA_VISIBLE_DEVICES."
    return finding("gpus", WARN, f"{names}, but UCX has no usable CUDA transport.", remedy)


def gpus_unknown(report: Report, failure: Exception) -> Finding:
    if not report.pynvml:
        return finding("gpus", UNKNOWN, "cannot tell without pynvml", "Install nvidia-ml-py.")
    remedy = "See whether `nvidia-smi` works on this node."
    return finding("gpus", WARN, f"pynvml cannot list the GPUs: {failure}", remedy)


def pynvml(report: Report) -> Finding:
    winner = report.pynvml[0]
    # pynvml's is a package and nvidia-ml-py's a module. A second copy of one is harmless.
    hidden = [path for path in report.pynvml if Path(path).name != Path(winner).name]
    if not hidden:
        return finding("pynvml", OK, winner)
    message = f"`import pynvml` gives {winner}, which hides {' and '.join(hidden)}."
    remedy = "Keep one: pynvml 11 or older, or nvidia-ml-py, with which pynvml 12 agrees."
    return finding("pynvml", WARN, message, remedy)
