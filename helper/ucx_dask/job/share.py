"""Works out a worker's share of its node: its threads, its memory and its GPU."""

from typing import Dict, List, Mapping, NamedTuple, Optional, Sequence

from dask.utils import parse_bytes
from distributed.system import MEMORY_LIMIT

from . import JobError, Options

MIB = 1 << 20


class Place(NamedTuple):
    """This is where a worker stands among those of its node."""

    local_rank: int
    local_size: int
    # Its cores, less those that go to the other workers that may run on them.
    cores: int


def places(hosts: Sequence[str], cores: Sequence[Sequence[int]]) -> List[Place]:
    """Works out each worker's place from its host, and from the cores that it may run on."""
    neighbours: Dict[str, List[int]] = {}
    for rank, host in enumerate(hosts):
        neighbours.setdefault(host, []).append(rank)
    found = []
    for rank, host in enumerate(hosts):
        sharing = sum(not set(cores[rank]).isdisjoint(cores[other]) for other in neighbours[host])
        own_cores = max(1, len(cores[rank]) // sharing)
        found.append(Place(neighbours[host].index(rank), len(neighbours[host]), own_cores))
    return found


def _number(environ: Mapping[str, str], name: str) -> int:
    value = environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _cpus(environ: Mapping[str, str], place: Place, is_task: bool) -> int:
    """Returns a worker's CPUs. Slurm may leave a task on every core, though it granted fewer."""
    if not is_task or "SLURM_JOB_ID" not in environ:
        return place.cores
    by_gpus = _number(environ, "SLURM_CPUS_PER_GPU") * _number(environ, "SLURM_GPUS_ON_NODE")
    return _number(environ, "SLURM_CPUS_PER_TASK") or max(1, by_gpus // place.local_size)


def _node_memory(environ: Mapping[str, str], place: Place, is_task: bool) -> int:
    cpus = _cpus(environ, place, is_task) * place.local_size
    granted = (
        _number(environ, "SLURM_MEM_PER_CPU")
        * (cpus if is_task else _number(environ, "SLURM_CPUS_ON_NODE"))
        or _number(environ, "SLURM_MEM_PER_NODE")
        or _number(environ, "SLURM_MEM_PER_GPU") * _number(environ, "SLURM_GPUS_ON_NODE")
    )
    return granted * MIB or int(MEMORY_LIMIT)


def memory_limit(text: Optional[str]) -> Optional[int]:
    """Reads --memory-limit as Dask does: a size, a fraction of the node's, or 0 for none."""
    typed = (text or "auto").strip()
    if typed.lower() == "auto":
        return None
    try:
        if typed.replace(".", "", 1).isdecimal() and float(typed) <= 1:
            return int(float(typed) * MEMORY_LIMIT)
        if (size := int(parse_bytes(typed))) >= MIB:
            return size
    except ValueError:
        pass
    raise JobError(f"--memory-limit {typed!r} is no size for a worker. Write it like 4GiB.", 2)


class Share(NamedTuple):
    nthreads: int
    memory_limit: int
    environ: Dict[str, str]


def share(
    options: Options, environ: Mapping[str, str], place: Place, is_task: bool, gpus: Sequence[str]
) -> Share:
    """Returns one worker's share. `is_task` says whether it has a launcher's task to itself."""
    memory = memory_limit(options.memory_limit)
    if memory is None:
        # Left alone, each worker would count on all of its node's.
        memory = _node_memory(environ, place, is_task) // place.local_size
    # Each has another GPU first. The rest stay in sight, since CUDA IPC needs that.
    own = place.local_rank % max(1, len(gpus))
    visible = {"CUDA_VISIBLE_DEVICES": ",".join([*gpus[own:], *gpus[:own]])} if gpus[1:] else {}
    return Share(options.nthreads or _cpus(environ, place, is_task), memory, visible)
