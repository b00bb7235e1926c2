"""Judges what the loaded UCX can do with this node's adapters, threads and limits."""

from typing import Iterator

from ..facts import transports
from ..facts.node import NodeFacts, Ucx
from .finding import OK, UNKNOWN, WARN, Finding

RESTRICTING_VARIABLES = ("UCX_TLS", "UCX_NET_DEVICES")
UNDER_SLURM = "Under Slurm, srun passes on the limit of the shell that ran it."
# The usual limit. UCX takes some descriptors at its start, and then two or three for each peer.
ENOUGH_OPEN_FILES, FILES_AT_START, FILES_PER_PEER = 1024, 32, 3
# An adapter locks every buffer that it sends from or receives into.
ENOUGH_LOCKED_BYTES = 512 << 20
# What the transport posix takes of /dev/shm in each process that starts UCX.
SHARED_BYTES_PER_PROCESS, ENOUGH_PROCESSES = 4400 << 10, 64


def _restrictions(facts: NodeFacts) -> str:
    return " and ".join(filter(None, map(facts.source_of, RESTRICTING_VARIABLES)))


def built_with(facts: NodeFacts) -> Iterator[Finding]:
    if facts.ucx:
        yield Finding("built with", OK, ", ".join(facts.ucx.built))


def usable_here(facts: NodeFacts) -> Iterator[Finding]:
    """Lists the usable transports. It never fails, since a build host may have no network."""
    if not facts.ucx:
        return
    if facts.ucx.usable is None:
        message = f"UCX does not start: {facts.ucx.failure}"
        yield Finding(
            "usable here", WARN, message, f"See whether `{facts.ucx.ucx_info} -d` works."
        )
    elif facts.ucx.usable:
        yield Finding("usable here", OK, ", ".join(facts.ucx.usable))
    else:
        remedy = (
            f"Compare {_restrictions(facts) or 'any ucx.conf'} with `{facts.ucx.ucx_info} -d`."
        )
        yield Finding("usable here", WARN, "UCX starts with no transport.", remedy)


def _rdma_remedy(facts: NodeFacts, ucx: Ucx) -> str:
    if "libuct_ib" in ucx.plugin_errors:
        return "Its InfiniBand plug-in does not load. See the finding `plug-ins`."
    if facts.record and "verbs" in facts.record.ucx.features and "ib" not in ucx.built:
        return "Its InfiniBand plug-in is gone. See the finding `plug-ins`."
    if "ib" not in ucx.built:
        package = facts.binding.spack_package
        return f"This UCX was built without verbs. Use one that has it, as {package}+rdma does."
    if not facts.has_active_port:
        return "No port is active. Check the cable and the subnet manager (`ibstat`)."
    if _restrictions(facts):
        return f"Check {_restrictions(facts)}."
    remedy = "Check access to /dev/infiniband, and the verbs provider (`ibv_devinfo`)."
    if facts.locked_memory is None:
        return remedy
    limit = f"{facts.locked_memory // 1024} KiB"
    return f"{remedy} Locked memory is limited to {limit}: lift `ulimit -l`."


def rdma(facts: NodeFacts) -> Iterator[Finding]:
    if not facts.ucx or facts.ucx.usable is None:
        return
    carriers = transports.matching("ib", facts.ucx.usable)
    in_use = {carrier.partition("/")[2] for carrier in carriers}
    ports = ", ".join(f"{p} ({state})" for p, state in facts.rdma_ports.items() if p not in in_use)
    if carriers:
        # No warning, since an adapter's second port often has no cable.
        left_out = f", but not {ports}" if ports else ""
        yield Finding("rdma", OK, f"UCX can use {', '.join(carriers)}{left_out}")
    elif ports:
        message = f"UCX cannot use {ports}, so data would go to other nodes over TCP."
        yield Finding("rdma", WARN, message, _rdma_remedy(facts, facts.ucx))
    else:
        yield Finding("rdma", OK, "this node has no InfiniBand or RoCE device")


def threads(facts: NodeFacts) -> Iterator[Finding]:
    if not facts.ucx:
        return
    if facts.ucx.thread_support is None:
        message = "cannot tell: this UCX is too old to say, and its ucx_info does not run"
        yield Finding("threads", UNKNOWN, message, "Install its ucx_info (Debian: ucx-utils).")
    elif facts.ucx.thread_support:
        yield Finding("threads", OK, "UCX has thread support")
    else:
        message = "This UCX has no thread support (thread_multiple), so a second thread hangs."
        yield Finding("threads", WARN, message, "Use one thread, or a UCX built with --enable-mt.")


def efa(facts: NodeFacts) -> Iterator[Finding]:
    """Warns that UCX lists EFA's srd as usable, but skips it, since it cannot wake a process."""
    if not (facts.ucx and transports.matching("srd", facts.ucx.usable or [])):
        return
    binding = facts.binding
    if not (binding.no_wakeup and binding.no_wakeup in facts.environment):
        message = f"{binding.title} needs a transport that can wake it. EFA's srd cannot."
        remedy = "Data takes ud or TCP instead. Confirm that it does, with a run on two nodes."
        if binding.no_wakeup:
            remedy = f"Set {binding.no_wakeup}=1, at the price of a spinning core."
        yield Finding("efa", WARN, message, remedy)


def limits(facts: NodeFacts) -> Iterator[Finding]:
    if facts.open_files is not None and facts.open_files < ENOUGH_OPEN_FILES:
        peers = max(0, facts.open_files - FILES_AT_START) // FILES_PER_PEER
        message = f"`ulimit -n` is {facts.open_files}, which allows about {peers} peers."
        yield Finding(
            "limits", WARN, message, f"Raise it, as with `ulimit -n 65536`. {UNDER_SLURM}"
        )


def locked_memory(facts: NodeFacts) -> Iterator[Finding]:
    locked = facts.locked_memory
    if facts.has_active_port and locked is not None and locked < ENOUGH_LOCKED_BYTES:
        message = f"`ulimit -l` is {locked // 1024} KiB. RDMA fails once its buffers exceed that."
        yield Finding(
            "limits", WARN, message, f"Lift it with `ulimit -l unlimited`. {UNDER_SLURM}"
        )


def shared_memory(facts: NodeFacts) -> Iterator[Finding]:
    if facts.shared_memory is None or not transports.matching("posix", facts.usable):
        return
    if (count := facts.shared_memory // SHARED_BYTES_PER_PROCESS) < ENOUGH_PROCESSES:
        message = (
            f"/dev/shm has {facts.shared_memory >> 20} MiB free, which holds about {count} "
            "processes. More may crash as UCX starts."
        )
        remedy = "Enlarge it, as with a container's --shm-size=1g, or set UCX_TLS=^posix."
        yield Finding("limits", WARN, message, remedy)
