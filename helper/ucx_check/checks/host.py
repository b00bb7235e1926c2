"""What the loaded UCX can do with this node's network and threads."""

from typing import Iterator

from .. import transports
from ..facts import Facts, Ucx
from ..report import OK, WARN, Finding

RESTRICTING_VARIABLES = ("UCX_TLS", "UCX_NET_DEVICES")


def _restrictions(facts: Facts) -> str:
    names = [name for name in RESTRICTING_VARIABLES if name in facts.environment]
    return " and ".join(f"{name}={facts.environment[name]}" for name in names)


def built_with(facts: Facts) -> Iterator[Finding]:
    if facts.ucx:
        yield Finding("built with", OK, ", ".join(facts.ucx.built))


def usable_here(facts: Facts) -> Iterator[Finding]:
    """Never a failure, since a build host may have no network."""
    if not facts.ucx:
        return
    if facts.ucx.usable is None:
        message = f"UCX does not start: {facts.ucx.failure}"
        yield Finding("usable here", WARN, message, "See whether `ucx_info -d` works.")
    elif facts.ucx.usable:
        yield Finding("usable here", OK, ", ".join(facts.ucx.usable))
    else:
        remedy = f"Compare {_restrictions(facts) or 'any ucx.conf'} with `ucx_info -d`."
        yield Finding("usable here", WARN, "UCX starts with no transport.", remedy)


def _rdma_remedy(facts: Facts, ucx: Ucx) -> str:
    if "ib" not in ucx.built:
        package = facts.binding.spack_package
        return f"This UCX was built without verbs. Use one that has it, as {package}+rdma does."
    if "ACTIVE" not in facts.rdma_ports.values():
        return "No port is active. Check the cable and the subnet manager (`ibstat`)."
    if _restrictions(facts):
        return f"Check {_restrictions(facts)}."
    remedy = "Check access to /dev/infiniband, and the verbs provider (`ibv_devinfo`)."
    if facts.locked_memory is None:
        return remedy
    limit = f"{facts.locked_memory // 1024} KiB"
    return f"{remedy} Locked memory is limited to {limit}: lift `ulimit -l`."


def rdma(facts: Facts) -> Iterator[Finding]:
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


def threads(facts: Facts) -> Iterator[Finding]:
    if not facts.ucx:
        return
    if facts.ucx.thread_support:
        yield Finding("threads", OK, "UCX has thread support")
    else:
        message = "This UCX has no thread support (thread_multiple), so a second thread hangs."
        yield Finding("threads", WARN, message, "Use one thread, or a UCX built with --enable-mt.")
