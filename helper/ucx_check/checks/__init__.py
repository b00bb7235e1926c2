"""Turns facts into findings. Nothing here reads a file, starts a process or looks at the clock.

A new diagnosis is one function, and its place in one of these lists.
"""

from dataclasses import replace
from typing import Callable, Dict, Iterable, Iterator, List, NamedTuple, Sequence

from ..facts.node import FOR_DASK, NodeFacts
from ..facts.run import RunFacts
from . import cluster, gpu, host, identity, job, network, plugins, settings, traffic
from .bench import judge_bench
from .dask import judge_dask
from .finding import MOST_NAMES, OK, Finding, has_failed, names
from .gpu_memory import judge_gpu
from .links import judge_links
from .traffic import EchoFacts

# In the order of the report. If one of the first list fails, no data is sent.
IDENTITY_CHECKS: Sequence[Callable[[NodeFacts], Iterable[Finding]]] = (
    identity.record_failure,
    identity.first_import_failure,
    identity.import_failure,
    identity.lost_binding,
    identity.binding,
    identity.other_bindings,
    settings.variants,
    identity.libraries,
)
NODE_CHECKS: Sequence[Callable[[NodeFacts], Iterable[Finding]]] = (
    *IDENTITY_CHECKS,
    identity.foreign_plugins,
    job.python,
    job.working_directory,
    job.other_ucx,
    host.built_with,
    plugins.failures,
    plugins.missing,
    host.usable_here,
    settings.ucx_warnings,
    host.rdma,
    host.efa,
    host.threads,
    network.address,
    network.bridge,
    network.too_many_devices,
    host.limits,
    host.locked_memory,
    host.shared_memory,
    gpu.gpus,
    gpu.pynvml,
    settings.build_notes,
    settings.multi_buffer,
    settings.environment,
    settings.config_files,
)
# These concern the binding's high layer, and so Dask's ucx://, but not tls+ucx://.
HIGH_LAYER_CHECKS = (
    host.efa,
    host.threads,
    host.locked_memory,
    network.address,
    network.bridge,
    settings.multi_buffer,
)
ECHO_CHECKS: Sequence[Callable[[EchoFacts], Iterable[Finding]]] = (
    traffic.mtu,
    traffic.no_data_moved,
    traffic.late_connection,
    traffic.echoed,
    traffic.crashes,
    traffic.jobs_addresses,
    traffic.transport,
)
RUN_CHECKS: Sequence[Callable[[RunFacts], Iterable[Finding]]] = (
    cluster.disagreement,
    cluster.missing_addresses,
    cluster.low_ports,
    cluster.absent_tasks,
    cluster.lost_tasks,
    cluster.isolated_nodes,
    cluster.interruption,
    cluster.lone_task,
)


class Verdict(NamedTuple):
    findings: List[Finding]
    # Each task also has a list of its own findings.
    of_tasks: List[List[Finding]]

    @property
    def passed(self) -> bool:
        return not has_failed(self.findings)


def judge_node(facts: NodeFacts) -> List[Finding]:
    left_out = HIGH_LAYER_CHECKS if facts.purpose == FOR_DASK else ()
    return [found for check in NODE_CHECKS if check not in left_out for found in check(facts)]


def judge_echo(facts: EchoFacts) -> List[Finding]:
    return [found for check in ECHO_CHECKS for found in check(facts)]


def has_right_ucx(facts: NodeFacts) -> bool:
    return not any(has_failed(check(facts)) for check in IDENTITY_CHECKS)


def _of_task(run: RunFacts, rank: int, has_network: bool) -> Iterator[Finding]:
    task, following = run.link_from(rank)
    if not task.node:
        return
    yield from judge_node(task.node)
    if task.echo:
        peer = task.node if task.echo.cannot_listen else following.node or task.node
        # The requirement is the network's, wherever the run has one.
        required = () if has_network and task.host == following.host else run.demands.transports
        yield from judge_echo(EchoFacts(task.echo, task.node, peer, required))
    if run.survey and task.node.echoes and run.speaks_for_gpus(rank):
        yield from judge_gpu(task.node, run.gpu_echoes_of(rank), run.demands)


def _merged(run: RunFacts, of_tasks: Sequence[Sequence[Finding]]) -> Iterator[Finding]:
    """Yields each finding once, and names its hosts unless it holds for all of them."""
    hosts: Dict[Finding, List[str]] = {}
    for task, findings in zip(run.tasks, of_tasks):
        for found in findings:
            hosts.setdefault(found, []).append(str(task.host))
    order = list(dict.fromkeys(found.name for found in hosts))
    all_hosts = max(len(run.hosts), len(run.launched))
    for found in sorted(hosts, key=lambda found: order.index(found.name)):
        if len(set(hosts[found])) < all_hosts:
            shown = names(hosts[found], MOST_NAMES if found.verdict == OK else None)
            yield replace(found, message=f"[{shown}] {found.message}")
        else:
            yield found


def judge(run: RunFacts) -> Verdict:
    has_network = len(run.hosts) > 1
    of_tasks = [list(_of_task(run, rank, has_network)) for rank in range(len(run.tasks))]
    # All else would only follow from this.
    if findings := list(cluster.other_releases(run)):
        return Verdict(findings, of_tasks)
    findings = [*_merged(run, of_tasks), *(found for check in RUN_CHECKS for found in check(run))]
    if run.survey and run.nodes[0].echoes:
        findings += judge_links(run.survey.links, run.demands.bandwidth)
    if not has_failed(findings):
        findings += cluster.coverage(run)
    if run.survey and run.survey.dask:
        # Its own finding names a fabric that tls+ucx:// cannot use, and is no warning.
        if any(worker.other_fabric for worker in run.survey.dask.workers or []):
            findings = [found for found in findings if found.name != "rdma" or found.verdict == OK]
        findings += judge_dask(run.survey.dask, run)
    if run.survey and run.survey.bench:
        findings += judge_bench(run.survey.bench)
    return Verdict(list(dict.fromkeys(findings)), of_tasks)
