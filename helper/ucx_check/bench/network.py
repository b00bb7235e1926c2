"""The benchmark in a run of several tasks: task 0 sends, and a task of another node answers."""

from typing import ContextManager, Dict, Optional

from ..cluster.coordinator import Coordinator
from ..cluster.orders import Order
from ..link.transfer import Socket
from ..worker.protocol import Plan
from .tunings import Tuning, tuned_variables


class Peer:
    """Runs the far end of each row."""

    def __init__(
        self, coordinator: Coordinator, sender: int, memory: str, needed: Dict[str, str]
    ) -> None:
        """`needed` are the settings without which that memory does not move."""
        self._coordinator, self._rank, self._memory = coordinator, sender + 1, memory
        node = coordinator.facts.nodes[self._rank]
        self.host, self.speed = node.host, coordinator.links[sender].speed
        self.address = coordinator.peer_addresses(0, self._rank)[0]
        self._untuned = {**dict.fromkeys(tuned_variables(node.binding)), **needed}

    def _server(self, action: str, tuning: Tuning, plan: Plan) -> ContextManager[Socket]:
        settings = {**self._untuned, **tuning.settings}
        order = Order(action, [self._rank], settings=settings, memory=self._memory, plan=plan)
        return self._coordinator.server(order)

    def listener(self, tuning: Tuning) -> ContextManager[Socket]:
        return self._server("listen", tuning, [])

    def perftest(self, tuning: Tuning, plan: Plan) -> ContextManager[Socket]:
        return self._server("serve_perftest", tuning, plan)


def first_peer(coordinator: Coordinator, memory: str, needed: Dict[str, str]) -> Optional[Peer]:
    """The end of the ring's first link that leaves this node. None if there is no such link."""
    senders = [rank for rank, link in coordinator.links.items() if link.sender != link.peer]
    return Peer(coordinator, senders[0], memory, needed) if senders else None
