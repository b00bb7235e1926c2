"""Judges whether data moved to the next task, and whether it took the right transport."""

from typing import Iterator, List, NamedTuple, Optional, Sequence

from ..facts.link import CRASHED, Cure, Echo
from ..facts.node import FOR_JOBS, NodeFacts
from ..facts.transports import matching
from .finding import FAIL, OK, UNKNOWN, WARN, Finding, names
from .identity import FOREIGN_UCX_REMEDY, wrong_libraries
from .network import too_many_devices
from .settings import as_typed, senders_warnings

WITHOUT_RDMA = (
    "Without InfiniBand or RoCE on both nodes, only TCP joins them. Run on nodes that have "
    "it, or give --require-transport tcp."
)


class EchoFacts(NamedTuple):
    """An echo with its two ends. Where there is only one task, the peer is the sender."""

    echo: Echo
    sender: NodeFacts
    peer: NodeFacts
    # Any one of these transports meets the requirement.
    required: Sequence[str] = ()

    @property
    def between_nodes(self) -> bool:
        return self.sender.host != self.peer.host

    @property
    def is_alone(self) -> bool:
        return self.sender is self.peer or self.echo.cannot_listen


def _proven_remedy(facts: EchoFacts, cure: Cure) -> str:
    if cure.transfer:
        where = " on both nodes" if facts.between_nodes else ""
        return f"Set {as_typed(cure.transfer.settings)}{where}. With that, data moves."
    values = {**facts.peer.environment, **facts.sender.environment}
    settings = " or ".join(f"{name}={values[name]}" for name in cure.unset)
    return f"Correct or unset {settings}. Without that, data moves."


def _guessed_remedy(facts: EchoFacts) -> str:
    node = facts.sender
    if facts.echo.data_changed:
        return "Run no job here. Have the memory and the network adapters tested."
    if any(too_many_devices(node)):
        return "Set UCX_NET_DEVICES, as the finding `devices` says."
    if "Too many open files" in str(facts.echo.error):
        return "Raise `ulimit -n`."
    if facts.echo.lacks_locked_memory():
        return "Lift the limit on locked memory, with `ulimit -l unlimited`."
    if node.binding.was_too_slow(str(facts.echo.error)):
        return (
            f"The node is too slow or too busy for {node.binding.title}'s progress thread. "
            f"Give the task another core, or try {as_typed(node.binding.without_thread)}."
        )
    if in_files := node.file_settings():
        return (
            f"Try without {as_typed(in_files)}, which UCX reads from {names(node.config_files)}."
        )
    if not facts.is_alone:
        return f"Check that {facts.peer.host} is up, and that no firewall parts the two."
    suspects = [name for name in node.environment if name.startswith("UCX")]
    return (
        f"Check {names(['UCX_TLS', 'UCX_NET_DEVICES', *suspects])} against "
        f"`{node.ucx.ucx_info if node.ucx else 'ucx_info'} -d`, and that an interface is up. On a "
        "slow host, raise --timeout."
    )


def no_data_moved(facts: EchoFacts) -> Iterator[Finding]:
    if not facts.echo.error:
        return
    route = "" if facts.is_alone else f" from {facts.sender.host} to {facts.peer.host}"
    lines = [f"No data moved{route}: {facts.echo.error}"]
    common = [address for address in facts.peer.addresses if address in facts.sender.addresses]
    if common and facts.between_nodes:
        lines.append(f"Both nodes have {', '.join(common)}, which UCX may use for data.")
    cure = facts.echo.cure
    remedy = _proven_remedy(facts, cure) if cure else _guessed_remedy(facts)
    yield Finding("transfer", FAIL, "\n".join(lines), remedy)


def mtu(facts: EchoFacts) -> Iterator[Finding]:
    if mtus := facts.echo.mtus:
        message = (
            f"The MTU is {mtus[0]} on {facts.sender.host}, but {mtus[1]} on {facts.peer.host}. "
            "Small messages can pass while large ones hang."
        )
        yield Finding("mtu", WARN, message, "Give both the same, with `ip link set DEVICE mtu N`.")


def late_connection(facts: EchoFacts) -> Iterator[Finding]:
    """Warns if connecting took longer than the binding would wait in a user's program.

    It does not fail, because the check loads the node more than a job does.
    """
    binding = facts.sender.binding
    if facts.echo.transfer and facts.echo.transfer.connected_late:
        message = (
            f"Connecting took longer than {binding.title} waits by default, so a program may time "
            "out here. The node or its file system is slow or busy."
        )
        remedy = (
            f"Import {binding.thread_import} ahead of {binding.module}, or set "
            f"{as_typed(binding.without_thread)}. Give create_endpoint and create_listener a "
            "connect_timeout. Dask's tls+ucx:// needs none of that."
        )
        yield Finding("transfer", WARN, message, remedy)


def echoed(facts: EchoFacts) -> Iterator[Finding]:
    if not (moved := facts.echo.transfer):
        return
    yield from senders_warnings(facts.sender, moved)
    route = (
        f"between two processes, through {moved.address}"
        if facts.is_alone
        else "with the next task"
    )
    yield Finding("transfer", OK, f"{moved.bytes} bytes echoed and verified {route}")
    if moved.newer_headers and (loaded := facts.sender.loaded):
        older = f"the older UCX {loaded.ucx_version}"
        versions = f"built against UCX {moved.newer_headers}, but loaded {older}"
        yield wrong_libraries(
            versions, [file.path for file in loaded.libraries], FOREIGN_UCX_REMEDY
        )


def crashes(facts: EchoFacts) -> Iterator[Finding]:
    """Fails an address that crashed a transfer, though another worked. A job may take either."""
    for address, error in facts.echo.failed_addresses.items() if facts.echo.transfer else ():
        if error.startswith(CRASHED):
            message = f"A transfer through {address} of {facts.peer.host} {error}"
            remedy = "Keep its device out of UCX_NET_DEVICES, and have its driver looked at."
            yield Finding("transfer", FAIL, message, remedy)


def _interface_name(node: NodeFacts, address: Optional[str]) -> str:
    interface = node.interface_of(address)
    return interface.name if interface else "lo"


def jobs_addresses(facts: EchoFacts) -> Iterator[Finding]:
    """Reports a dead address that a user's program would be given, and the check avoided."""
    moved, peer = facts.echo.transfer, facts.peer
    if not (moved and peer.loaded):
        return
    good = _interface_name(peer, moved.address)
    pickers = [
        ("get_address()", peer.loaded.address, f"Set UCXPY_IFNAME={good}."),
        ("Dask's ucx://", peer.routed_address, f"Give Dask --interface {good}."),
    ]
    for place, (picker, address, remedy) in enumerate(pickers):
        if address in facts.echo.failed_addresses:
            message = (
                f"On {peer.host}, {picker} picks {address} of {_interface_name(peer, address)}, "
                f"through which no data moves from {facts.sender.host}. Through {good} it does."
            )
            # Every program takes get_address(), while only some are Dask's.
            verdict = FAIL if not place and peer.purpose == FOR_JOBS else WARN
            if moved.connected_late:
                verdict, remedy = WARN, f"It may only be slow: raise --timeout. If not: {remedy}"
            yield Finding("address", verdict, message, remedy)


def _remedy(facts: EchoFacts) -> str:
    if facts.between_nodes:
        return "See the rdma finding of both nodes, and UCX_TLS and UCX_NET_DEVICES."
    package = facts.sender.binding.spack_package
    return (
        f"Within a node, shared memory needs UCX_MM_ERROR_HANDLING=y or {package}+shm. "
        "To check a network, run on two nodes."
    )


def _judged(facts: EchoFacts, carriers: List[str]) -> Finding:
    required, tcp = facts.required, matching("tcp", carriers)
    took = ", ".join(carriers)
    # The kernel counts for TCP alone. Of UCX's other lanes, any may have been idle.
    if len(carriers) - len(tcp) > 1:
        took = f"one or more of {took}"
    if required and set(carriers).difference(*(matching(name, carriers) for name in required)):
        message = f"The data took {took}, not {' or '.join(required)}."
        has_ports = facts.sender.rdma_ports and facts.peer.rdma_ports
        remedy = WITHOUT_RDMA if facts.between_nodes and not has_ports else _remedy(facts)
        return Finding("transport", FAIL, message, remedy)
    fell_back = tcp and "tcp" not in required
    if fell_back and facts.between_nodes and facts.sender.has_active_port:
        message = f"The data took {took}, though this node has an active RDMA port."
        remedy = f"{_remedy(facts)} To accept TCP, give --require-transport tcp."
        return Finding("transport", FAIL, message, remedy)
    return Finding("transport", OK, took)


def transport(facts: EchoFacts) -> Iterator[Finding]:
    if not facts.echo.transfer:
        return
    if facts.echo.transfer.transports is not None:
        yield _judged(facts, facts.echo.transfer.transports)
        return
    message = "cannot tell which transport carried the data"
    if facts.required:
        message += f", and {' or '.join(facts.required)} is required"
    remedy = "With UCX_LOG_LEVEL=info, UCX prints what it chooses in any program."
    yield Finding("transport", FAIL if facts.required else UNKNOWN, message, remedy)
