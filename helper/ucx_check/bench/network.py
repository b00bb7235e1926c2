"""The benchmark in a run of several tasks: task 0 sends, and a task of another node answers."""

import contextlib
from dataclasses import replace
from typing import Dict, Iterator, Optional, Sequence

from ..bindings import BINDINGS
from ..nodes.cues import Conductor, Cue
from ..nodes.notes import Door, Node
from ..protocol import CUDA, Plan
from ..report import LinkSpeed, Speed
from ..transfer import RemoteListener, TransferFailure
from .tunings import Tuning, tuned_variables


class Peer:
    """A `samplers.OtherNode`."""

    def __init__(
        self,
        conductor: Conductor,
        rank: int,
        node: Node,
        address: str,
        speed: Optional[Speed],
        memory: str,
        needed: Dict[str, str],
    ) -> None:
        """`needed` are the settings without which that memory does not move."""
        self.host, self.address, self.speed = node.report.host, address, speed
        self._conductor, self._cue = conductor, Cue("", [rank], memory=memory)
        tuned = tuned_variables(BINDINGS[node.report.binding])
        self._untuned = {**dict.fromkeys(tuned), **needed}

    @contextlib.contextmanager
    def _server(self, action: str, tuning: Tuning, plan: Plan) -> Iterator[Door]:
        settings = {**self._untuned, **tuning.settings}
        (reply,) = self._conductor.ask(
            replace(self._cue, action=action, settings=settings, plan=plan)
        )
        if not reply.door:
            raise TransferFailure(f"on {self.host}: {reply.error or 'no answer in time'}")
        try:
            yield reply.door
        finally:
            self._conductor.tell(replace(self._cue, action="end_server", port=reply.door.port))

    @contextlib.contextmanager
    def listener(self, tuning: Tuning, forks: bool) -> Iterator[RemoteListener]:
        with self._server("fork_listener" if forks else "listen", tuning, []) as door:
            yield RemoteListener(door.port, door.secret)

    @contextlib.contextmanager
    def perftest(self, tuning: Tuning, plan: Plan) -> Iterator[int]:
        with self._server("serve_perftest", tuning, plan) as door:
            yield door.port


def first_peer(
    conductor: Conductor, nodes: Sequence[Node], links: Dict[int, LinkSpeed], memory: str
) -> Optional[Peer]:
    """The end of the ring's first link that leaves this node. None if there is no such link."""
    for rank, link in links.items():
        if link.sender != link.peer:
            node = nodes[rank + 1]
            address = nodes[0].listener.ways_to(node.listener)[0]
            needed = nodes[0].report.gpu_echoes[0].settings if memory == CUDA else {}
            return Peer(conductor, rank + 1, node, address, link.speed, memory, needed)
    return None
