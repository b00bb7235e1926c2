"""Finds this process's place among those that a launcher has started together."""

import os
import re
from pathlib import Path
from typing import Dict, List, Mapping, NamedTuple, Optional, Tuple

from . import NodesError

# Launchers that give a task its number, but not all that is needed to meet the others.
OTHER_SIGNS = (
    *("PALS_RANKID", "ALPS_APP_PE", "FLUX_TASK_RANK", "PMIX_RANK", "PMI_RANK", "PMI_ID"),
    *("OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "MPIRUN_RANK", "MPI_RANKID", "MPT_MPI_RANK"),
    *("JSM_NAMESPACE_RANK", "LSF_PM_TASKID", "TORCHELASTIC_RUN_ID"),
)
# By these, an MPI finds the run that it is part of.
RUN_VARIABLES = (
    *("PMI_", "PMIX_", "PALS_", "FLUX_", "SLURM_", "HYDRA_", "I_MPI_HYDRA_", "MPI_LOCAL", "PRTE_"),
    *("OMPI_COMM_WORLD_", "OMPI_MCA_ess", "OMPI_MCA_orte", "OMPI_MCA_pmix"),
)


class Launcher(NamedTuple):
    """A launcher is known by the names of the variables that it sets."""

    # All of these are set, beside `size`.
    signs: Tuple[str, ...]
    rank: str
    size: str
    # Together, they name the run.
    run: Tuple[str, ...]
    nodes: str = ""


HYDRA = Launcher(("MPI_LOCALRANKID",), "PMI_RANK", "PMI_SIZE", ("I_MPI_HYDRA_UUID",))
SLURM = Launcher(
    (),
    "SLURM_PROCID",
    # A batch script has SLURM_NTASKS, but no step.
    "SLURM_STEP_NUM_TASKS",
    ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID"),
    "SLURM_STEP_NODELIST",
)
# The innermost first: mpirun and Flux start their daemons with srun, whose variables then stay.
LAUNCHERS = (
    Launcher(
        (),
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri"),
    ),
    HYDRA,
    Launcher(("PALS_APID",), "PALS_RANKID", "PMI_SIZE", ("PALS_APID",)),
    Launcher(("PALS_APID",), "PALS_RANKID", "PALS_WORLD_SIZE", ("PALS_APID",)),
    # A job's id is unique only within its instance of Flux.
    Launcher((), "FLUX_TASK_RANK", "FLUX_JOB_SIZE", ("FLUX_JOB_ID", "FLUX_JOB_ID_PATH")),
    SLURM,
    Launcher((), "PMI_RANK", "PMI_SIZE", ("PMI_JOBID",)),
)


class Task(NamedTuple):
    rank: int
    size: int
    # The same for every task of a run, and for no other run. Empty if the launcher has none.
    run: str
    # Every node of the run, as the launcher names them, where it does.
    nodes: List[str]


def expand_hostlist(hostlist: str) -> List[str]:
    """Expands a list of Slurm's, such as gpu[08-10,12],login, into single names."""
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
    """Returns a name for a run of MPICH's mpirun, which exports none: its control port."""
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
    """Returns whether this process was started from the shell of `srun --pty`.

    A step that is started from that shell inherits its variables too, but has slurmstepd as its
    parent.
    """
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    parent = Path(f"/proc/{os.getppid()}/comm")
    # With hidepid, a parent that is root's cannot be seen.
    return parent.exists() and not parent.read_bytes().startswith(b"slurmstepd")


def _launcher(environ: Mapping[str, str]) -> Optional[Launcher]:
    return next((each for each in LAUNCHERS if environ.keys() >= {*each.signs, each.size}), None)


def is_launched(environ: Mapping[str, str]) -> bool:
    """Returns whether a known launcher has started this process, if only as its one task."""
    launcher = _launcher(environ)
    is_typed = launcher is SLURM and "SLURM_PTY_PORT" in environ and _typed_in_a_shell()
    return bool(launcher) and not is_typed


def current_task(environ: Mapping[str, str]) -> Optional[Task]:
    """Returns this process's task, or None if it is alone or its launcher is not known."""
    launcher = _launcher(environ)
    if not (launcher and is_launched(environ)):
        return None
    rank, size = (environ.get(name, "") for name in (launcher.rank, launcher.size))
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise NodesError(
            f"{launcher.rank}={rank!r} and {launcher.size}={size!r} name no task of a run.",
            "Unset them, or start the tasks with srun or mpirun.",
        )
    run = " ".join(environ[name] for name in launcher.run if name in environ)
    if launcher is HYDRA:
        run = run or _hydra_run()
    nodes = expand_hostlist(environ.get(launcher.nodes, ""))
    return Task(int(rank), int(size), run, nodes) if int(size) > 1 else None


def sign_of_unknown_launcher(environ: Mapping[str, str]) -> Optional[str]:
    """Returns a variable that shows a launcher whose tasks cannot meet, or None.

    Such a launcher may itself run as the only task of a known one.
    """
    signs = [sign for sign in OTHER_SIGNS if sign in environ]
    if known := _launcher(environ):
        # Any launcher may offer PMI to its tasks.
        signs = [sign for sign in signs if sign != known.rank and not sign.startswith("PMI")]
    elif environ.get("SLURM_PROCID", "0") != "0":
        signs.append("SLURM_PROCID")
    # PBS gives these to the job's script too, which is its first task.
    elif "PBS_NODENUM" in environ and (environ["PBS_NODENUM"], environ.get("PBS_TASKNUM")) != (
        "0",
        "1",
    ):
        signs.append("PBS_NODENUM")
    return next(iter(signs), None)


def outside_the_run(environ: Mapping[str, str]) -> Dict[str, str]:
    return {name: value for name, value in environ.items() if not name.startswith(RUN_VARIABLES)}


def without_task(environ: Mapping[str, str]) -> Dict[str, str]:
    """Returns an environment in which a process is alone, but keeps what its job was granted."""
    sizes = {launcher.size for launcher in LAUNCHERS}
    return {name: value for name, value in environ.items() if name not in sizes}
