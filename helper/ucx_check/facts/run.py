"""Defines the facts of a whole run, once those of its tasks have been collected."""

from dataclasses import dataclass, field
from typing import List, NamedTuple, Optional, Sequence, Tuple

from .bench import BenchFacts
from .dask import Dask
from .link import Echo, GpuEcho, LinkSpeed
from .node import NodeFacts


class Demands(NamedTuple):
    """The user wants the check to fail unless it finds these."""

    # Host memory must take one of these.
    transports: Sequence[str] = ()
    # It is in bytes a second.
    bandwidth: Optional[float] = None
    gpu: bool = False
    cuda_ipc: bool = False


@dataclass
class TaskFacts:
    """This is what one task has posted. Each part is None unless the task got that far."""

    host: Optional[str] = None
    node: Optional[NodeFacts] = None
    echo: Optional[Echo] = None
    # Whether it runs another release of the check, whose facts cannot be read.
    is_foreign: bool = False

    @property
    def has_gpu(self) -> bool:
        return bool(self.node and self.node.has_gpu)


@dataclass
class Survey:
    """Task 0 has these measured, once every task has echoed."""

    links: List[LinkSpeed] = field(default_factory=list)
    gpu_echoes: List[GpuEcho] = field(default_factory=list)
    # The ranks of the tasks that died or hung meanwhile.
    lost: List[int] = field(default_factory=list)
    dask: Optional[Dask] = None
    bench: Optional[BenchFacts] = None


class LoneTask(NamedTuple):
    """The task is alone, though the user meant to check more than this one node."""

    # The variable of a launcher whose tasks cannot be joined.
    launcher_sign: Optional[str] = None
    # Whether it examines a running cluster, and so joins no other task.
    examines_running_cluster: bool = False


@dataclass
class RunFacts:
    tasks: List[TaskFacts]
    demands: Demands = Demands()
    # None if the ring failed, or task 0 did.
    survey: Optional[Survey] = None
    # Every node of the run, where the launcher names them.
    launched: Sequence[str] = ()
    shared_dir: str = ""
    interrupted: bool = False
    lone_task: Optional[LoneTask] = None

    @property
    def hosts(self) -> List[str]:
        """Returns the hosts whose tasks have joined, each once."""
        return list(dict.fromkeys(task.host for task in self.tasks if task.host))

    @property
    def nodes(self) -> List[NodeFacts]:
        return [task.node for task in self.tasks if task.node]

    def link_from(self, rank: int) -> Tuple[TaskFacts, TaskFacts]:
        """Returns the task of that rank, and the next one in the ring."""
        return self.tasks[rank], self.tasks[(rank + 1) % len(self.tasks)]

    def speaks_for_gpus(self, rank: int) -> bool:
        """Returns whether this is its node's first task with a GPU, or else its first task."""
        host = self.tasks[rank].host
        neighbours = [place for place, task in enumerate(self.tasks) if task.host == host]
        return rank == min(neighbours, key=lambda place: not self.tasks[place].has_gpu)

    def gpu_echoes_of(self, rank: int) -> List[GpuEcho]:
        echoes = self.survey.gpu_echoes if self.survey else []
        own = [echo for echo in echoes if echo.sender == self.tasks[rank].host]
        return own if own and self.speaks_for_gpus(rank) else []

    def gpu_ranks(self) -> List[int]:
        """Returns one task of each node that has a GPU. More would only fill its memory."""
        having = (rank for rank, task in enumerate(self.tasks) if task.has_gpu)
        return list(filter(self.speaks_for_gpus, having))
