"""This process's place among those that srun or mpirun started together."""

import os
import re
from pathlib import Path
from typing import List, Mapping, NamedTuple, Optional

from . import NodesError


class Task(NamedTuple):
    rank: int
    size: int
    # The same for every task of a run, and for no other run. Empty if the launcher has none.
    run: str
    # Every node of the run, as the launcher names them, where it does.
    nodes: List[str]


def expand_hostlist(hostlist: str) -> List[str]:
    """Slurm's gpu[08-10,12],login as single names."""
    names = []
    for pattern in re.findall(r"(?:\[[^\]]*\]|[^,\[])+", hostlist):
        head, bracket, rest = pattern.partition("[")
        if not bracket:
            names.append(pattern)
            continue
        ranges, _, tail = rest.partition("]")
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges):
            for number in range(int(first), int(last or first) + 1):
                names += expand_hostlist(f"{head}{number:0{len(first)}}{tail}")
    return names


def _hydra_run() -> str:
    """MPICH's mpirun exports no name for a run, but tells its proxies where it listens."""
    process = os.getppid()
    try:
        while process > 1:
            words = os.fsdecode(Path(f"/proc/{process}/cmdline").read_bytes()).split("\0")
            if "hydra" in os.path.basename(words[0]) and "--control-port" in words:
                return words[words.index("--control-port") + 1]
            process = int(
                Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1]
            )
    except OSError:
        pass  # The rest of the ancestry is hidden.
    return ""


def _typed_in_a_shell() -> bool:
    """`srun --pty` gives one task a shell. Steps started there inherit its variables only."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    parent = Path(f"/proc/{os.getppid()}/comm")
    # With hidepid, a parent that is root's cannot be seen.
    return parent.exists() and not parent.read_bytes().startswith(b"slurmstepd")


def current_task(environ: Mapping[str, str]) -> Optional[Task]:
    """None for a process that was started alone."""

    def joined(*names: str) -> str:
        return " ".join(environ[name] for name in names if name in environ)

    def task(rank: str, size: str, run: str, nodes: str = "") -> Optional[Task]:
        numbers = [environ.get(name, "") for name in (rank, size)]
        if not all(map(str.isdecimal, numbers)) or int(numbers[0]) >= int(numbers[1]):
            raise NodesError(
                f"{rank}={numbers[0]!r} and {size}={numbers[1]!r} name no task of a run.",
                "Start the check with srun or mpirun, or give --local.",
            )
        found = Task(int(numbers[0]), int(numbers[1]), run, expand_hostlist(nodes))
        return found if found.size > 1 else None

    # Inside a job, mpirun starts its daemons with srun, whose variables then describe those.
    if "OMPI_COMM_WORLD_SIZE" in environ:
        run = joined("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri")
        return task("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", run)
    if "MPI_LOCALRANKID" in environ and "PMI_SIZE" in environ:
        return task("PMI_RANK", "PMI_SIZE", _hydra_run())
    # A batch script has SLURM_NTASKS, but no step.
    if "SLURM_STEP_NUM_TASKS" in environ:
        if "SLURM_PTY_PORT" in environ and _typed_in_a_shell():
            return None
        run = joined("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID")
        nodes = environ.get("SLURM_STEP_NODELIST", "")
        return task("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", run, nodes)
    if "PMI_SIZE" in environ:
        return task("PMI_RANK", "PMI_SIZE", joined("PMI_JOBID"))
    return None
