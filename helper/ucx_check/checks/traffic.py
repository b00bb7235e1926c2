"""Whether data moved, and whether it took the transport that was required."""

from typing import Iterator, List, Sequence

from ..bindings import BINDINGS
from ..facts import TransferFacts
from ..report import FAIL, OK, UNKNOWN, WARN, Finding, Report, names
from ..transports import matching


def no_data_moved(report: Report, cause: str, culprits: Sequence[str] = ()) -> Finding:
    """`culprits` are variables without which it was seen to work."""
    if culprits:
        settings = " or ".join(f"{name}={report.environment[name]}" for name in culprits)
        remedy = f"Correct or unset {settings}. Without that, data moves."
    elif any(found.name == "devices" for found in report.findings):
        remedy = "Set UCX_NET_DEVICES, as the finding `devices` says."
    elif "Too many open files" in cause:
        remedy = "Raise `ulimit -n`."
    elif in_files := report.file_settings():
        settings = " ".join(f"{name}={value}" for name, value in in_files.items())
        remedy = f"Try without {settings}, which UCX reads from {names(report.config_files)}."
    else:
        suspects = [name for name in report.environment if name.startswith("UCX")]
        remedy = (
            f"Check {names(['UCX_TLS', 'UCX_NET_DEVICES', *suspects])} against "
            f"`{report.ucx_info or 'ucx_info'} -d`, and that an interface is up. On a slow host, "
            "raise --timeout."
        )
    return Finding("transfer", FAIL, f"No data moved: {cause}", remedy)


def echoed(facts: TransferFacts) -> Iterator[Finding]:
    message = f"{facts.transfer.bytes} bytes echoed and verified {facts.route}"
    yield Finding("transfer", OK, message)
    for name, value in facts.transfer.settings.items():
        message = f"This host has only a loopback address, where this UCX needs {name}={value}."
        yield Finding("transfer", WARN, message, "The check set that; your programs need it too.")


def _remedy(facts: TransferFacts) -> str:
    if facts.between_nodes:
        return "See the rdma finding of both nodes, and UCX_TLS and UCX_NET_DEVICES."
    package = BINDINGS[facts.sender.binding].spack_package
    return (
        f"Within a node, shared memory needs UCX_MM_ERROR_HANDLING=y or {package}+shm. "
        "To check a network, run on two nodes."
    )


def _judged(facts: TransferFacts, carriers: List[str]) -> Finding:
    required, tcp = facts.required, matching("tcp", carriers)
    took = ", ".join(carriers)
    # The kernel counts for TCP alone. Of UCX's other lanes, any may have been idle.
    if len(carriers) - len(tcp) > 1:
        took = f"one or more of {took}"
    if required and set(carriers).difference(*(matching(name, carriers) for name in required)):
        message = f"The data took {took}, not {' or '.join(required)}."
        return Finding("transport", FAIL, message, _remedy(facts))
    fell_back = tcp and "tcp" not in required
    if fell_back and facts.between_nodes and "ACTIVE" in facts.sender.rdma_ports.values():
        message = f"The data took {took}, though this node has an active RDMA port."
        return Finding("transport", WARN, message, _remedy(facts))
    return Finding("transport", OK, took)


def transport(facts: TransferFacts) -> Iterator[Finding]:
    if facts.transfer.transports is not None:
        yield _judged(facts, facts.transfer.transports)
        return
    message = "cannot tell which transport carried the data"
    if facts.required:
        message += f", and {' or '.join(facts.required)} is required"
    remedy = "With UCX_LOG_LEVEL=info, UCX prints what it chooses in any program."
    yield Finding("transport", FAIL if facts.required else UNKNOWN, message, remedy)
