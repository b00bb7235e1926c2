"""Facts in, findings out. Nothing here reads a file, starts a process or looks at the clock.

A new diagnosis is one function, and its place in one of these lists.
"""

from typing import Callable, Iterable, List, Sequence

from ..facts import Facts, TransferFacts
from ..report import Finding
from . import gpu, host, identity, job, network, plugins, settings, traffic
from .gpu_memory import judge_gpu
from .links import judge_links
from .traffic import no_data_moved

__all__ = ["judge", "judge_gpu", "judge_links", "judge_transfer", "no_data_moved"]

# In the order of the report.
NODE_CHECKS: Sequence[Callable[[Facts], Iterable[Finding]]] = (
    identity.first_import_failure,
    identity.import_failure,
    identity.lost_binding,
    identity.binding,
    identity.other_bindings,
    settings.variants,
    identity.libraries,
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
    network.too_many_devices,
    host.limits,
    gpu.gpus,
    gpu.pynvml,
    settings.build_notes,
    settings.multi_buffer,
    settings.environment,
    settings.config_files,
)
TRANSFER_CHECKS: Sequence[Callable[[TransferFacts], Iterable[Finding]]] = (
    settings.senders_warnings,
    traffic.echoed,
    identity.older_than_headers,
    traffic.transport,
)


def judge(facts: Facts) -> List[Finding]:
    return [found for check in NODE_CHECKS for found in check(facts)]


def judge_transfer(facts: TransferFacts) -> List[Finding]:
    return [found for check in TRANSFER_CHECKS for found in check(facts)]
