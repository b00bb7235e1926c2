"""Judges the tasks together: which are missing, which differ, and what the run has proved."""

from typing import Dict, Iterator, List

from .. import __version__
from ..facts.rates import bit_rate_text
from ..facts.run import RunFacts
from .finding import FAIL, MOST_NAMES, OK, UNKNOWN, WARN, Finding, names

# A port of four lanes that has trained on one has this share of its rate.
LOW_SHARE_OF_RATE = 1 / 4


def other_releases(run: RunFacts) -> Iterator[Finding]:
    if foreign := [task.host for task in run.tasks if task.is_foreign]:
        message = (
            f"{names(foreign, MOST_NAMES)} runs another release of the check than {__version__}."
        )
        yield Finding("nodes", FAIL, message, "Load the same modules on every node.")


def disagreement(run: RunFacts) -> Iterator[Finding]:
    hosts: Dict[str, List[str]] = {}
    for node in run.nodes:
        if node.loaded:
            software = f"{node.module} {node.loaded.version} on UCX {node.loaded.ucx_version}"
            hosts.setdefault(software, []).append(node.host)
    if len(hosts) > 1:
        lines = [f"{names(group, MOST_NAMES)}: {text}" for text, group in hosts.items()]
        message = "\n  ".join(["The nodes differ:", *lines])
        yield Finding("nodes", WARN, message, "Load the same modules on every node.")


def missing_addresses(run: RunFacts) -> Iterator[Finding]:
    """Warns of an interface that has an address on some nodes only.

    Programs would then publish addresses of different networks.
    """
    picked: Dict[str, str] = {}
    for node in run.nodes:
        for each in node.interfaces:
            if each.is_infiniband or (node.loaded and node.loaded.address == each.address):
                picked.setdefault(each.name, node.host)
    for name, host in picked.items():
        lacking = [node.host for node in run.nodes if name in (i.name for i in node.unaddressed)]
        if lacking:
            message = (
                f"{name} has an IPv4 address on {host}, but none on {names(lacking, MOST_NAMES)}."
            )
            remedy = (
                "Give it one there, or set UCXPY_IFNAME to an interface that has one everywhere."
            )
            yield Finding("address", WARN, message, remedy)


def low_ports(run: RunFacts) -> Iterator[Finding]:
    """Warns of a port that states a far lower rate than those of the other nodes.

    One process cannot fill a fast port, so the timing would not show it.
    """
    rates: Dict[str, float] = {}
    for task in run.tasks:
        if task.node:
            carriers = (task.echo and task.echo.transfer and task.echo.transfer.transports) or []
            if rate := task.node.port_rate(carriers):
                rates[task.node.host] = rate
    usual = sorted(rates.values())[len(rates) // 2] if rates else 0
    low = [
        f"{host}: {bit_rate_text(r)}"
        for host, r in rates.items()
        if r <= usual * LOW_SHARE_OF_RATE
    ]
    if low:
        title = f"A port has trained far below the others' {bit_rate_text(usual)}:"
        remedy = "Reseat or replace its cable. `ibstat` and `ethtool` show its width and rate."
        yield Finding("links", WARN, f"{title} {names(low, MOST_NAMES)}", remedy)


def absent_tasks(run: RunFacts) -> Iterator[Finding]:
    absent = [rank for rank, task in enumerate(run.tasks) if not task.host]
    if not absent:
        return
    message = f"Task {names(absent, MOST_NAMES)} of {len(run.tasks)} never joined. "
    if silent := sorted(set(run.launched).difference(run.hosts)):
        message += f"There is no word from {names(silent)}."
    else:
        message += f"The others are on {names(run.hosts, MOST_NAMES)}."
    remedy = (
        f"Check that the command starts there, and that {run.shared_dir} is shared "
        "(--shared-dir names another). For a check of each node by itself, give --local."
    )
    yield Finding("nodes", FAIL, message, remedy)


def lost_tasks(run: RunFacts) -> Iterator[Finding]:
    lost, stopped = run.survey.lost if run.survey else [], []
    for rank in range(len(run.tasks)):
        task, following = run.link_from(rank)
        # A task that has no echo because it is waiting for the next is not at fault.
        if rank in lost or (task.host and not task.echo and (following.node or not task.node)):
            stopped.append(f"{task.host} (task {rank})")
    if stopped:
        message = f"{names(stopped)} joined, but did not finish."
        remedy = (
            "Look for a crash or a hang there, or on the next task's node. Or raise --timeout."
        )
        yield Finding("nodes", FAIL, message, remedy)


def isolated_nodes(run: RunFacts) -> Iterator[Finding]:
    """Fails a node whose links both ways have failed. One alone could be either end's fault."""
    failed = [bool(t.echo and t.echo.error and not t.echo.cannot_listen) for t in run.tasks]
    hosts = [task.host for rank, task in enumerate(run.tasks) if failed[rank] and failed[rank - 1]]
    if hosts and not all(failed):
        message = f"{names(hosts)} can neither reach the next task nor be reached."
        yield Finding("nodes", FAIL, message, "Check its network, or leave it out of the job.")


def interruption(run: RunFacts) -> Iterator[Finding]:
    if run.interrupted:
        yield Finding("nodes", FAIL, "The run was interrupted.", "Run it again.")


def lone_task(run: RunFacts) -> Iterator[Finding]:
    if not run.lone_task:
        return
    message = "Only this node was checked."
    remedy = "To check the network, start it on each node, with srun or mpirun."
    if sign := run.lone_task.launcher_sign:
        message += f" {sign} is set, by a launcher whose tasks the check cannot join."
        remedy = "Use srun, mpirun or flux run. For a check of each node by itself, give --local."
    elif run.lone_task.examines_running_cluster:
        remedy = "One task is enough for a running cluster. Start the check with no launcher."
    if run.demands.bandwidth or run.demands.transports:
        message += " So no link between nodes was held to what you require."
        yield Finding("nodes", FAIL, message, f"{remedy} If this node is all, give --local.")
    else:
        yield Finding("nodes", WARN, message, remedy)


def coverage(run: RunFacts) -> Iterator[Finding]:
    """Says what a run has proved, once nothing else in it has failed."""
    tasks, hosts = len(run.tasks), run.hosts
    unverified = [task.host for task in run.tasks if not (task.echo and task.echo.transfer)]
    if not run.nodes[0].moves_data:
        yield Finding("transfer", UNKNOWN, "not tried")
    elif run.nodes[0].echoes and unverified:
        message = f"The task after {names(unverified)} was not ready in time."
        yield Finding("nodes", FAIL, message, "Raise --timeout.")
    elif not run.survey:
        message = f"{hosts[0]} (task 0) did not finish its measurements."
        yield Finding("links", FAIL, message, "Look for a crash there, or raise --timeout.")
    elif len(hosts) > 1:
        yield Finding("nodes", OK, f"{tasks} tasks on {names(hosts, MOST_NAMES)}")
    elif tasks > 1:
        message = f"All {tasks} tasks ran on {hosts[0]}, so no network was checked."
        remedy = "Start one on each node: `srun -N2`, or `mpirun --map-by ppr:1:node`."
        yield Finding("nodes", WARN, message, remedy)
