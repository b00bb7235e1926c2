"""What task 0 has the ring do: find cures, time the links, and echo GPU memory."""

import contextlib
import functools
import time
from dataclasses import replace
from typing import Dict, Iterator, List, Mapping, Optional, Tuple

from ..facts.link import CUDA, HOST, Cure, Echo, GpuEcho, LinkSpeed, Transfer
from ..facts.run import RunFacts, Survey
from ..link import cures, transfer
from ..link.transfer import Socket, TransferFailure
from . import link_times
from .orders import Dispatcher, Order, Target

# Many links that fail have one cause as a rule.
MOST_CURED_LINKS = 2


class Coordinator:
    def __init__(self, dispatcher: Dispatcher, facts: RunFacts) -> None:
        self.dispatcher, self.facts = dispatcher, facts
        self.survey = facts.survey = Survey()
        # By the sender's rank.
        self.links: Dict[int, LinkSpeed] = {}

    def peer_addresses(self, sender: int, peer: int) -> List[str]:
        """The address that has worked for the peer comes first."""
        own, other = self.facts.tasks[sender].node, self.facts.tasks[peer].node
        assert own and other
        echo = self.facts.tasks[peer - 1].echo
        proven = echo.transfer.address if echo and echo.transfer else None
        return sorted(transfer.peer_addresses(own, other), key=lambda address: address != proven)

    @contextlib.contextmanager
    def server(self, order: Order) -> Iterator[Socket]:
        """The one that the order starts."""
        (reply,) = self.dispatcher.ask(order)
        if not reply.socket:
            host = self.facts.tasks[order.ranks[0]].host
            raise TransferFailure(f"on {host}: {reply.error or 'no answer in time'}")
        try:
            yield reply.socket
        finally:
            self.dispatcher.tell(Order("end_server", order.ranks, port=reply.socket.port))

    def _try(
        self, sender: int, peer: int, addresses: List[str], settings: Mapping[str, Optional[str]]
    ) -> Optional[Transfer]:
        if time.monotonic() >= self.dispatcher.deadline:
            return None
        with contextlib.ExitStack() as held, contextlib.suppress(TransferFailure):
            listen = Order("listen", [peer], settings=dict(settings))
            socket = None if sender == peer else held.enter_context(self.server(listen))
            order = Order("try_echo", [sender], [Target("", addresses, socket)], dict(settings))
            return self.dispatcher.ask(order)[0].transfer
        return None

    def _cure(self, sender: int, peer: int, error: str) -> Optional[Cure]:
        own, other = self.facts.tasks[sender].node, self.facts.tasks[peer].node
        assert own and other
        attempt = functools.partial(self._try, sender, peer)
        works = functools.partial(attempt, self.peer_addresses(sender, peer))
        if unset := cures.culprits({*own.environment, *other.environment}, works):
            return Cure(unset)
        for settings, addresses in cures.trials(own, other, error):
            if moved := attempt(addresses, settings):
                return Cure(transfer=replace(moved, settings=settings))
        return None

    def cured_echoes(self) -> Iterator[Tuple[int, Echo]]:
        """Those that failed, and that a change of settings was seen to cure."""
        tasks = self.facts.tasks
        failed = [(rank, t.echo) for rank, t in enumerate(tasks) if t.echo and t.echo.error]
        for rank, echo in failed[:MOST_CURED_LINKS]:
            peer = rank if echo.cannot_listen else (rank + 1) % len(tasks)
            # Changed data that comes right the next time is not cured, and a dead task is silent.
            can_try = tasks[peer].echo and not (echo.data_changed or echo.lacks_locked_memory())
            if can_try and (cure := self._cure(rank, peer, str(echo.error))):
                yield rank, replace(echo, cure=cure)

    def release(self, deadline: float) -> List[int]:
        """Ends the ring's processes. Gives the tasks that do not answer."""
        everyone = list(range(len(self.facts.tasks)))
        return self.dispatcher.silent(Order("release", everyone), deadline)

    def measure(self) -> None:
        facts, least = self.facts, self.facts.demands.bandwidth
        if len(facts.tasks) > 1 or least:
            moved = [
                task.echo.transfer for task in facts.tasks if task.echo and task.echo.transfer
            ]
            self.links = link_times.links_of(facts.nodes, moved)
            self.survey.links = list(self.links.values())
            link_times.time_links(self.dispatcher, self.links, facts.nodes, least)
        if ranks := facts.gpu_ranks():
            # UCXX's workers hold a GPU even when they send host memory.
            self.release(self.dispatcher.deadline)
            self.survey.gpu_echoes = self._echo_gpus(ranks)

    def _echo_gpus(self, ranks: List[int]) -> List[GpuEcho]:
        """Within each node, and then between those where that worked."""
        targets = [Target("", self.peer_addresses(rank, rank)) for rank in ranks]
        within = [
            r.gpu_echo for r in self.dispatcher.ask(Order("echo_gpu_within", ranks, targets))
        ]
        working = [rank for rank, echo in zip(ranks, within) if echo and not echo.error]
        return [*filter(None, within), *(self._across(working) if len(working) > 1 else [])]

    def _across(self, ranks: List[int]) -> List[GpuEcho]:
        """In a ring of their own."""
        listening = self.dispatcher.ask(Order("listen_beside_gpu_sender", ranks))
        echoes, order, nodes = [], Order("echo_gpu_across", []), self.facts.nodes
        for sender, peer, reply in zip(ranks[-1:] + ranks, ranks, listening):
            node = nodes[peer]
            is_taken = node.cuda and node.cuda.exclusive and len(node.cuda.names) == 1
            late = reply.error or "no answer before the timeout"
            echoes.append(GpuEcho(nodes[sender].host, node.host, late, HOST if is_taken else CUDA))
            if reply.socket:
                order.ranks.append(sender)
                order.targets.append(
                    Target(node.host, self.peer_addresses(sender, peer), reply.socket)
                )
        done = {r.gpu_echo.peer: r.gpu_echo for r in self.dispatcher.ask(order) if r.gpu_echo}
        return [replace(done.get(e.peer, e), peer_memory=e.peer_memory) for e in echoes]

    def is_complete(self) -> bool:
        """Whether nothing failed or is missing, as it would be if a task had died."""
        survey = self.survey
        return (
            all(link.speed and not link.error for link in survey.links)
            and not any(echo.error for echo in survey.gpu_echoes)
            and len({echo.sender for echo in survey.gpu_echoes}) == len(self.facts.gpu_ranks())
        )
