"""Forks the benchmark's workers from one that has the binding, whose import outlasts a sample."""

from typing import Mapping, Optional

from .. import ucx_log
from ..process import Worker, WorkerFailure
from ..protocol import HOST, Child, Fork, Parenting, Preload
from ..transfer import Terms, TransferFailure


class Nursery(Worker):
    """Only for variables that are read when UCX starts, and not at the import."""

    def __init__(self, terms: Terms) -> None:
        self.environ = {**terms.environ, **ucx_log.AUDIBLE}
        super().__init__("fork", terms.deadline, self.environ)
        self.tell(Preload(terms.binding.module))

    def new_worker(self, role: str, deadline: float, environ: Mapping[str, str]) -> Worker:
        return _Forked(self, role, deadline, environ)

    def start_child(self, child: Fork) -> int:
        self.tell(Parenting(start=child))
        try:
            return self.answer(Child).process
        except WorkerFailure as failure:
            raise TransferFailure(f"cannot start a process: {failure}") from None

    def end_child(self, process: int) -> Optional[int]:
        self.tell(Parenting(end=process))
        try:
            return self.answer(Child).status
        except WorkerFailure:
            return None  # It ends with the nursery.


def may_fork(terms: Terms) -> bool:
    """Neither CUDA nor an MPI survives a fork."""
    return terms.memory == HOST and not terms.first_imports


class _Forked(Worker):
    def __init__(
        self, nursery: Nursery, role: str, deadline: float, environ: Mapping[str, str]
    ) -> None:
        self._nursery = nursery
        super().__init__(role, deadline, environ)

    def _start(self, role: str, environ: Mapping[str, str], requests: int, answers: int) -> None:
        # Only what differs, since the import may have changed the rest.
        settings = dict(environ.items() - self._nursery.environ.items())
        child = Fork(role, settings, requests, answers, self._log.fileno())
        self._child: Optional[int] = self._nursery.start_child(child)

    def _end(self) -> Optional[int]:
        # Once only: afterwards the number may be another process's.
        child, self._child = self._child, None
        return self._nursery.end_child(child) if child else None
