"""Judges whether Dask has a backend for the binding, and whether a cluster works on it."""

from dataclasses import replace
from typing import Iterator, List, Mapping, Optional, Sequence

from ..bindings import Binding
from ..facts import dask as steps
from ..facts import transports
from ..facts.dask import TLS_UCX, Dask, DaskWorker, Failure, Job, Stack
from ..facts.link import Echo
from ..facts.node import FOR_DASK_UCX, NodeFacts
from ..facts.run import RunFacts
from . import dask_routes, dask_workers
from .finding import FAIL, OK, UNKNOWN, WARN, Finding, names
from .gpu_memory import judge_gpu
from .settings import MULTI_BUFFER_IS_ON, as_typed, senders_warnings
from .traffic import EchoFacts, transport

DASKS_CONFIGURATION = (
    "`distributed.comm.ucx` or `distributed-ucxx`, in DASK_* variables or YAML files"
)


def _get_tls_ucx(binding: Binding) -> str:
    return (
        f"Install {binding.spack_package}+dask, or pip install this repository. It needs UCXX or "
        "UCX-Py 0.22, and UCX 1.12."
    )


def backend(binding: Binding, stack: Stack) -> Iterator[Finding]:
    if stack.protocol:
        versions = f"dask {stack.dask}, distributed {stack.distributed}, {stack.backend}"
        yield Finding("dask", OK, f"{versions}\nThe protocol to write is {stack.protocol}://")
    else:
        message = (
            f"distributed {stack.distributed} has no backend for {binding.title}.\n"
            f"{TLS_UCX}:// cannot be used: {stack.tls_ucx_error}."
        )
        yield Finding("dask", FAIL, message, _get_tls_ucx(binding))


def what_a_job_needs(node: NodeFacts, stack: Stack) -> Iterator[Finding]:
    if stack.pickle_error:
        message = f"Dask cannot send a lambda to a worker: {stack.pickle_error}"
        yield Finding("dask", FAIL, message, "Take a newer cloudpickle, or an older Python.")
    if node.is_build:
        return
    if stack.key_error:
        yield Finding("dask key", FAIL, stack.key_error, "Mend that, and run the check again.")
    if node.purpose == FOR_DASK_UCX and stack.default_host.startswith("127.") and node.addresses:
        message = (
            f"This node has no default route, and its name gives {stack.default_host}. A "
            "scheduler that is started by hand on ucx:// would publish that address."
        )
        remedy = f"Write the protocol {TLS_UCX}://, or give it --host {node.addresses[0]}."
        yield Finding("dask address", WARN, message, remedy)


def _lacking(settings: Mapping[str, str], usable: Sequence[str]) -> List[str]:
    devices = settings.get("UCX_NET_DEVICES", "all")
    asked = [] if devices == "all" or devices.startswith("^") else devices.split(",")
    present = {each.partition("/")[2] for each in usable}
    absent = [device for device in map(str.strip, asked) if device not in present]
    return transports.unmet(settings.get("UCX_TLS", ""), usable) + absent


def settings(node: NodeFacts, stack: Stack) -> Iterator[Finding]:
    """Judges the UCX settings of Dask's own ucx://, which have no part in tls+ucx://."""
    if not (stack.ucx_protocol and node.purpose == FOR_DASK_UCX):
        return
    if stack.multi_buffer:
        yield MULTI_BUFFER_IS_ON
    if stack.settings is None:
        yield Finding("dask settings", UNKNOWN, "this Dask does not tell what it derives")
        return
    own, usable = Dask(stack).settings_in_force(node.environment), node.usable
    has_rdma, asked = transports.matching("ib", usable), own.get("UCX_TLS", "all").split(",")
    if usable and (lacking := _lacking(own, usable)):
        message = f"Dask asks for {as_typed(own)}, but this node has no usable {names(lacking)}."
        remedy = f"Run where it has, or turn that off in {DASKS_CONFIGURATION}."
        # UCX would go on over TCP.
        yield Finding("dask settings", WARN if node.is_build else FAIL, message, remedy)
    elif has_rdma and set(asked) <= {"tcp", "cuda_copy", "cuda_ipc"}:
        message = f"Dask asks for {as_typed(own)}, which leaves this node's RDMA port idle."
        remedy = f"Turn on `infiniband` in {DASKS_CONFIGURATION}."
        yield Finding("dask settings", WARN, message, remedy)
    else:
        lines = [as_typed(own) or "Dask adds no UCX setting"]
        if overridden := sorted(stack.settings.keys() - own.keys()):
            lines.append(f"The environment overrides its {' and '.join(overridden)}")
        yield Finding("dask settings", OK, "\n".join(lines))


def _under_dasks_settings(found: Dask, run: RunFacts) -> Iterator[Finding]:
    node = run.nodes[0]
    findings: List[Finding] = []
    if found.echo:
        yield from senders_warnings(node, found.echo)
        findings += transport(EchoFacts(Echo(found.echo), node, node, run.demands.transports))
    if found.gpu_echo:
        findings += judge_gpu(node, [found.gpu_echo], run.demands)
    remedy = f"That is under Dask's settings. Change them in {DASKS_CONFIGURATION}."
    for each in findings:
        yield replace(each, name="dask transport", remedy=each.remedy and remedy)


def _no_scheduler(found: Dask, cause: str) -> Finding:
    remedy = (
        "Check that it runs, and give its address with the protocol that it printed, such as "
        f"{TLS_UCX}://node1:8786."
    )
    if found.port_is_open and str(found.scheduler).startswith(("ucx://", "ucxx://")):
        remedy = (
            "Its port is open, but UCX needs further ones. Open a range in the firewall, and name "
            f"it in UCX_TCP_PORT_RANGE on every node. Or write {TLS_UCX}://, which needs none."
        )
    elif found.port_is_open:
        remedy = "Its port is open. Give the protocol that it printed, and use its key."
    return Finding("dask scheduler", FAIL, f"{found.scheduler} does not answer: {cause}", remedy)


def _stopped(found: Dask, node: NodeFacts, failure: Failure) -> Finding:
    cause = failure.cause
    if failure.step == steps.CONNECT:
        return _no_scheduler(found, cause)
    install = (
        f"Install {node.binding.spack_package}+dask, and load the module that has -dask- in its "
        "name. Or install Dask with pip."
    )
    if "No module named" not in cause:
        install = "Look for a fault in Dask's configuration, and for a dask of another version."
    derived = as_typed(found.settings_in_force(node.environment))
    name, message, remedy = {
        steps.IMPORT: ("dask", f"Cannot import distributed: {cause}", install),
        steps.ECHO: (
            "dask settings",
            f"Under Dask's settings, no data moves: {cause}",
            f"Try without {derived}. Dask has that from {DASKS_CONFIGURATION}.",
        ),
        steps.JOB: (
            "dask job",
            f"`ucx-dask run` failed: {cause}",
            "Look at Dask's configuration, and try the distributed that +dask brings.",
        ),
        steps.FILE: (
            "dask scheduler",
            f"Cannot use {found.scheduler}: {cause}.",
            "Give the file that `dask scheduler --scheduler-file` wrote, once it has started.",
        ),
        steps.DESCRIBE: (
            "dask workers",
            f"Not every worker answered: {cause}",
            "Look for a worker that hangs, in the scheduler's log.",
        ),
    }[failure.step]
    late = " On a slow or busy node, raise --timeout." if failure.timed_out else ""
    return Finding(name, FAIL, message, remedy + late)


def no_job(binding: Binding, stack: Stack, verdict: str) -> Finding:
    message = (
        f"Dask was not tried over UCX. {TLS_UCX}:// cannot be used: {stack.tls_ucx_error}. "
        f"On {stack.protocol}://, any other user could run code on the cluster."
    )
    return Finding("dask job", verdict, message, _get_tls_ucx(binding))


def job(found: Job, without_ucx: Optional[Job], workers: int) -> Finding:
    message = (
        f"{found.bytes >> 20} MiB moved between {workers} workers and verified: "
        f"{found.seconds:.2f} s"
    )
    if without_ucx and found.ucx_bytes:
        message += f", against {without_ucx.seconds:.2f} s through TLS alone"
    return Finding("dask job", OK, message)


def other_framing(address: str, has_it: bool) -> Finding:
    message = (
        f"{address} runs {'with' if has_it else 'without'} Dask's `multi-buffer`, unlike this "
        "environment. A client from here would crash it, or itself. The check did not join."
    )
    remedy = f"Export DASK_DISTRIBUTED_UCXX__MULTI_BUFFER={has_it} here."
    return Finding("dask scheduler", FAIL, message, remedy)


def _cluster(
    found: Dask, stack: Stack, workers: Sequence[DaskWorker], run: RunFacts
) -> Iterator[Finding]:
    links, demands = dask_routes.links_of(workers), run.demands
    yield from dask_workers.errors(workers)
    if found.job:
        yield from dask_workers.own_workers(run.nodes, workers)
        yield job(found.job, found.tcp_job, len(workers))
    else:
        yield from dask_workers.running_workers(str(found.scheduler), workers, stack)
    # On Dask's own ucx://, only the binding's echo shows a transport.
    if found.job or str(found.scheduler).startswith(TLS_UCX):
        name = "dask job" if found.job else "dask workers"
        yield from dask_routes.judge(name, links, demands.transports)
        yield from dask_routes.bandwidth(links, demands.bandwidth)
    yield from dask_workers.locked_memory(workers)
    yield from dask_workers.ports(found.ports, bool(found.job))
    if found.job and found.job.gpu:
        yield dask_routes.gpu(found.job.gpu, links, demands)
    elif demands.gpu:
        remedy = "Leave the option out here, and give it to the check on their nodes."
        message = "A GPU is required, but those of a running cluster are not examined."
        yield Finding("dask gpu", FAIL, message, remedy)


def judge_dask(found: Dask, run: RunFacts) -> Iterator[Finding]:
    node, stack = run.nodes[0], found.stack
    if stack:
        yield from backend(node.binding, stack)
    if stack and not found.scheduler:
        yield from settings(node, stack)
        yield from what_a_job_needs(node, stack)
        yield from _under_dasks_settings(found, run)
    if found.failure:
        yield _stopped(found, node, found.failure)
    elif found.framing and found.framing.here != found.framing.there:
        yield other_framing(str(found.scheduler), found.framing.there)
    elif stack and found.workers is not None:
        yield from _cluster(found, stack, found.workers, run)
    elif stack and stack.protocol not in (None, TLS_UCX) and node.moves_data:
        yield no_job(node.binding, stack, FAIL if any(run.demands) else WARN)
