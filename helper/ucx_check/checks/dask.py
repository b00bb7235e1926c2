"""Whether Dask has a backend for the binding, and whether its workers run on the right UCX."""

import functools
import os
import shlex
from dataclasses import replace
from typing import Callable, Dict, Iterator, List, Mapping, Optional, Sequence

from .. import transports
from ..bindings import WHEEL_DIR, Binding
from ..dask.messages import TLS_UCX, DaskWorker, Job, Stack
from ..facts import TransferFacts
from ..report import FAIL, MOST_NAMES, OK, UNKNOWN, WARN, Finding, Report, names
from .settings import MULTI_BUFFER_IS_ON, senders_warnings
from .traffic import transport

UCX_PROTOCOLS = (f"{TLS_UCX}://", "ucx://", "ucxx://")
DASKS_CONFIGURATION = (
    "`distributed.comm.ucx` or `distributed-ucxx`, in DASK_* variables or YAML files"
)


def _text(settings: Mapping[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in sorted(settings.items()))


def not_imported(binding: Binding, cause: str, late: bool) -> Finding:
    remedy = (
        f"Install {binding.spack_package}+dask, and load the module that has -dask- in its name. "
        "Or install Dask with pip."
    )
    if late:
        remedy = "On a slow file system, raise --timeout."
    elif "No module named" not in cause:
        remedy = "Look for a fault in Dask's configuration, and for a dask of another version."
    return Finding("dask", FAIL, f"Cannot import distributed: {cause}", remedy)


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


def what_a_job_needs(report: Report, stack: Stack) -> Iterator[Finding]:
    if stack.pickle_error:
        message = f"Dask cannot send a lambda to a worker: {stack.pickle_error}"
        yield Finding("dask", FAIL, message, "Take a newer cloudpickle, or an older Python.")
    # With no transfer, this may be a build host.
    if not report.transfer:
        return
    if stack.key_error:
        yield Finding("dask key", FAIL, stack.key_error, "Mend that, and run the check again.")
    if stack.default_host.startswith("127.") and not report.transfer.address.startswith("127."):
        message = (
            f"This node has no default route, and its name gives {stack.default_host}. A "
            "scheduler that is started by hand on tcp:// or ucx:// would publish that address."
        )
        remedy = f"Write the protocol {TLS_UCX}://, or give it --host {report.transfer.address}."
        yield Finding("dask address", WARN, message, remedy)


def in_force(report: Report, stack: Stack) -> Dict[str, str]:
    """The environment wins over Dask's configuration."""
    return {k: v for k, v in (stack.settings or {}).items() if k not in report.environment}


def _lacking(settings: Mapping[str, str], usable: Sequence[str]) -> List[str]:
    devices = settings.get("UCX_NET_DEVICES", "all")
    asked = [] if devices == "all" or devices.startswith("^") else devices.split(",")
    present = {each.partition("/")[2] for each in usable}
    absent = [device for device in map(str.strip, asked) if device not in present]
    return transports.unmet(settings.get("UCX_TLS", ""), usable) + absent


def settings(report: Report, stack: Stack) -> Iterator[Finding]:
    """Of Dask's own ucx://. They have no part in tls+ucx://."""
    if not stack.ucx_protocol:
        return
    if stack.multi_buffer and MULTI_BUFFER_IS_ON not in report.findings:
        yield MULTI_BUFFER_IS_ON
    if stack.settings is None:
        yield Finding("dask settings", UNKNOWN, "this Dask does not tell what it derives")
        return
    own, usable = in_force(report, stack), report.transports_usable or []
    has_rdma, asked = transports.matching("ib", usable), own.get("UCX_TLS", "all").split(",")
    if usable and (lacking := _lacking(own, usable)):
        message = f"Dask asks for {_text(own)}, but this node has no usable {names(lacking)}."
        remedy = f"Run where it has, or turn that off in {DASKS_CONFIGURATION}."
        # UCX would go on over TCP. With no transfer, this may be a build host.
        yield Finding("dask settings", FAIL if report.transfer else WARN, message, remedy)
    elif has_rdma and set(asked) <= {"tcp", "cuda_copy", "cuda_ipc"}:
        message = f"Dask asks for {_text(own)}, which leaves this node's RDMA port idle."
        remedy = f"Turn on `infiniband` in {DASKS_CONFIGURATION}."
        yield Finding("dask settings", WARN, message, remedy)
    else:
        lines = [_text(own) or "Dask adds no UCX setting"]
        if overridden := sorted(stack.settings.keys() - own.keys()):
            lines.append(f"The environment overrides its {' and '.join(overridden)}")
        yield Finding("dask settings", OK, "\n".join(lines))


def _without(settings: Mapping[str, str]) -> str:
    return f"Try without {_text(settings)}. Dask has that from {DASKS_CONFIGURATION}."


def no_echo(settings: Mapping[str, str], cause: str) -> Finding:
    message = f"Under Dask's settings, no data moves: {cause}"
    return Finding("dask settings", FAIL, message, _without(settings))


def echo(facts: TransferFacts) -> Iterator[Finding]:
    """Of a transfer under Dask's settings."""
    yield from senders_warnings(facts)
    for found in transport(facts):
        remedy = f"That is under Dask's settings. Change them in {DASKS_CONFIGURATION}."
        yield replace(found, name="dask transport", remedy=found.remedy and remedy)


def no_key(cause: str) -> Finding:
    remedy = f"Put a working `openssl` on PATH. {TLS_UCX}:// needs it too."
    return Finding("dask job", FAIL, f"Cannot make a key for the cluster: {cause}", remedy)


def job_failed(protocol: str, cause: str) -> Finding:
    if "before the timeout" in cause:
        remedy = "On a slow or busy node, raise --timeout."
    else:
        remedy = "Look at Dask's configuration, and try the distributed that +dask brings."
    return Finding("dask job", FAIL, f"A cluster on {protocol}:// failed: {cause}", remedy)


def _moved(job: Job) -> str:
    return f"{job.bytes >> 20} MiB moved between two workers and verified"


def job_without_ucx(binding: Binding, stack: Stack, over_tcp: Job) -> Finding:
    message = (
        f"{_moved(over_tcp)}, but on tls://. Dask was not tried over UCX.\n"
        f"{TLS_UCX}:// cannot be used: {stack.tls_ucx_error}. "
        f"On {stack.protocol}://, any other user could run code on the cluster."
    )
    return Finding("dask job", WARN, message, _get_tls_ucx(binding))


def job(over_ucx: Job, over_tcp: Optional[Job]) -> Finding:
    if over_ucx.ucx_failure or over_ucx.ucx_bytes < over_ucx.bytes:
        cause = over_ucx.ucx_failure or "the workers did not try UCX"
        message = f"On {TLS_UCX}://, the arrays went through TLS: {cause}"
        remedy = "Within a node it needs shared memory. Let UCX_TLS admit `sm`, or unset it."
        return Finding("dask job", FAIL, message, remedy)
    tcp = f"{over_tcp.seconds:.2f} s" if over_tcp else "not timed"
    message = f"{_moved(over_ucx)}: {over_ucx.seconds:.2f} s on {TLS_UCX}://, {tcp} on tls://"
    return Finding("dask job", OK, message)


def _ucx_of(worker: DaskWorker) -> str:
    homes = sorted({os.path.dirname(path) for path in worker.libraries})
    return f"UCX {worker.ucx_version} from {' and '.join(homes)}" if worker.binding else "no UCX"


def own_workers(report: Report, workers: Sequence[DaskWorker]) -> Iterator[Finding]:
    strays = {path for worker in workers for path in worker.libraries} - set(report.libraries)
    if strays or any(worker.binding != report.binding for worker in workers):
        message = f"Dask's workers loaded {names(map(_ucx_of, workers))}, unlike this check."
        remedy = "Look for what loads another UCX in Dask's preload scripts."
        yield Finding("dask workers", FAIL, message, remedy)
    else:
        yield Finding("dask workers", OK, f"{len(workers)} on {names(map(_ucx_of, workers))}")


def bad_scheduler_file(path: object, cause: str) -> Finding:
    remedy = "Give the file that `dask scheduler --scheduler-file` wrote, once it has started."
    return Finding("dask scheduler", FAIL, f"Cannot use {path}: {cause}.", remedy)


def no_scheduler(address: str, cause: str) -> Finding:
    remedy = (
        "Check that it runs, and give its address with the protocol that it printed, such as "
        "tls+ucx://node1:8786."
    )
    return Finding("dask scheduler", FAIL, f"{address} does not answer: {cause}", remedy)


def other_framing(address: str, has_it: bool) -> Finding:
    message = (
        f"{address} runs {'with' if has_it else 'without'} Dask's `multi-buffer`, unlike this "
        "environment. A client from here would crash it, or itself. The check did not join."
    )
    remedy = f"Export DASK_DISTRIBUTED_UCXX__MULTI_BUFFER={has_it} here."
    return Finding("dask scheduler", FAIL, message, remedy)


def silent_workers(cause: str) -> Finding:
    remedy = "Look for a worker that hangs, in the scheduler's log. Or raise --timeout."
    return Finding("dask workers", FAIL, f"Not every worker answered: {cause}", remedy)


def _differences(workers: Sequence[DaskWorker]) -> Iterator[str]:
    aspects: List[Callable[[DaskWorker], str]] = [
        lambda worker: f"Python {worker.python}",
        lambda worker: f"distributed {worker.distributed}",
        lambda worker: f"{worker.binding} {worker.binding_version}",
        _ucx_of,
    ]
    for name in sorted({name for worker in workers for name in worker.settings}):
        aspects.append(functools.partial(_setting_of, name))
    for aspect in aspects:
        groups: Dict[str, List[str]] = {}
        for worker in workers:
            groups.setdefault(aspect(worker), []).append(worker.address)
        if len(groups) > 1:
            yield from (f"{text}: {names(group, MOST_NAMES)}" for text, group in groups.items())


def _setting_of(name: str, worker: DaskWorker) -> str:
    return _text({name: worker.settings[name]}) if name in worker.settings else f"no {name}"


def running_workers(
    scheduler: str, workers: Sequence[DaskWorker], stack: Stack
) -> Iterator[Finding]:
    if not workers:
        yield Finding("dask workers", FAIL, f"{scheduler} has no worker.", "Start them first.")
        return
    for worker in workers:
        if worker.error:
            message = f"{worker.address} cannot describe itself: {worker.error}"
            yield Finding("dask workers", FAIL, message, "See that worker's log.")
    on_ucx = [w for w in workers if w.address.startswith(UCX_PROTOCOLS) and not w.error]
    if others := [w.address for w in workers if not w.address.startswith(UCX_PROTOCOLS)]:
        message = f"{len(others)} of {len(workers)} are not on UCX: {names(others, MOST_NAMES)}"
        remedy = (
            f"Start the scheduler and the workers with --protocol {stack.protocol or TLS_UCX}."
        )
        yield Finding("dask workers", FAIL, message, remedy)
    if lines := list(_differences(on_ucx)):
        message = "\n  ".join(["The workers differ:", *lines])
        yield Finding("dask workers", WARN, message, "Load the same modules and settings on each.")
    elif on_ucx:
        first, hosts = on_ucx[0], names((worker.host for worker in on_ucx), MOST_NAMES)
        software = f"{first.binding} {first.binding_version} and {_ucx_of(first)}"
        yield Finding("dask workers", OK, f"{len(on_ucx)} on {hosts}, with {software}")
    if on_wheel := [w.address for w in on_ucx if _ucx_of(w).endswith(WHEEL_DIR)]:
        message = (
            f"These run on a libucx wheel, which has no InfiniBand: {names(on_wheel, MOST_NAMES)}"
        )
        yield Finding("dask workers", WARN, message, "Start them from the binding's module.")
