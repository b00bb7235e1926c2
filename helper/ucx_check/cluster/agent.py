"""Plays one task's part: it listens, echoes data off the next task, and then follows orders."""

import contextlib
import time
from dataclasses import replace
from typing import Dict, List, Optional, Union

from ..facts.link import Echo, Speed
from ..facts.node import LOOPBACK, NodeFacts
from ..link import gpu_echo, timing, transfer
from ..link.transfer import Link, LinkConfig, Listener, Socket, TransferFailure
from ..node import addresses, gather
from ..worker import protocol
from ..worker.process import Worker, WorkerFailure, dask_task
from .orders import Order, Reply

# The rest is for the cures. Also, a task that started earlier would take a waiting one for dead.
SENDERS_SHARE_OF_TIME = 0.6
# For an echo that may well hang, once its processes have started. A slow node gets more.
SHORTEST_TRIAL, TRIALS_SHARE_OF_TIME = 3.0, 0.1


def _trial_timeout(config: LinkConfig) -> float:
    return max(SHORTEST_TRIAL, (config.deadline - time.monotonic()) * TRIALS_SHARE_OF_TIME)


def _unequal_mtus(own: NodeFacts, peer: NodeFacts, candidates: List[str]) -> Optional[List[int]]:
    for address in candidates:
        here = own.interface_of(addresses.source_address(address))
        if here and (there := peer.interface_of(address)) and here.mtu != there.mtu:
            return [here.mtu, there.mtu]
    return None


class Agent(contextlib.ExitStack):
    """An agent owns the task's listener, link and servers. Closing it ends them all."""

    def __init__(self, rank: int, node: NodeFacts, request: gather.Request) -> None:
        super().__init__()
        self._rank, self._node, self._config = rank, node, LinkConfig.of(request, node)
        self._environ = request.environ
        self._listener: Optional[Listener] = None
        self._link: Optional[Link] = None
        self._speed: Optional[Speed] = None
        self._dask: Optional[Worker] = None
        self._servers: Dict[int, contextlib.ExitStack] = {}

    def listen(self) -> Socket:
        self._listener = self.enter_context(Listener(self._config))
        self._link = self.enter_context(Link(self._config))
        return self._listener.socket

    def _failed_addresses_of_jobs(
        self, peer: NodeFacts, far: Union[Listener, Socket], first: str
    ) -> Dict[str, str]:
        """Tries the addresses that get_address() and Dask would pick, and returns the errors."""
        published = {peer.loaded and peer.loaded.address, peer.routed_address} - {first, LOOPBACK}
        found: Dict[str, str] = {}
        for address in published.intersection(transfer.peer_addresses(self._node, peer)):
            with Link(self._config) as link:
                try:
                    link.echo(far, [str(address)], _trial_timeout(self._config))
                except TransferFailure as failure:
                    # Another address must not hide it.
                    if failure.data_changed:
                        raise
            found.update(link.failed_addresses)
        return found

    def echo(self, peer: NodeFacts, socket: Socket) -> Echo:
        assert self._listener and self._link
        link, candidates = self._link, transfer.peer_addresses(self._node, peer)
        if not candidates:
            return Echo(error="it has no IPv4 address of its own on an interface that is up")
        far: Union[Listener, Socket] = (
            self._listener if socket == self._listener.socket else socket
        )
        link.deadline -= (link.deadline - time.monotonic()) * (1 - SENDERS_SHARE_OF_TIME)
        echo = Echo()
        try:
            # These come first, since a listener sleeps only on its latest connection.
            echo.failed_addresses = self._failed_addresses_of_jobs(peer, far, candidates[0])
            echo.transfer = link.echo(far, candidates)
            candidates = [echo.transfer.address]
            echo.failed_addresses.pop(echo.transfer.address, None)
        except TransferFailure as failure:
            echo.error, echo.data_changed = str(failure), failure.data_changed
        echo.failed_addresses.update(link.failed_addresses)
        return replace(echo, mtus=_unequal_mtus(self._node, peer, candidates))

    def perform(self, order: Order) -> Optional[Reply]:
        if order.listening is not None and self._listener and self._link and self._link.sender:
            self._listener.worker.set_awake(self._rank in order.listening)
            self._link.sender.set_awake(self._rank in order.ranks)
        if self._rank not in order.ranks:
            return None
        deadline = min(self._config.deadline, time.monotonic() + order.seconds)
        config = self._config.changed(order.settings)._replace(deadline=deadline)
        own = replace(order, targets=order.targets[order.ranks.index(self._rank) :][:1])
        try:
            reply: Reply = getattr(self, f"_{order.action}")(own, config)
        except TransferFailure as failure:
            error = str(failure) if time.monotonic() < deadline else None
            return Reply(error, failure.data_changed)
        return reply

    def _time(self, order: Order, config: LinkConfig) -> Reply:
        assert self._link
        self._link.deadline = config.deadline
        self._speed = timing.measure(self._link, self._speed, order.brief)
        return Reply(speed=self._speed)

    def _measure_load(self, *_: object) -> Reply:
        return Reply(core_share=gather.core_share())

    def _release(self, *_: object) -> Reply:
        self.close()
        return Reply()

    def _try_echo(self, order: Order, config: LinkConfig) -> Reply:
        (target,) = order.targets
        with contextlib.ExitStack() as held:
            link, far = transfer.ends(config, held, target.socket)
            return Reply(transfer=link.echo(far, target.addresses, _trial_timeout(config)))

    def _echo_gpu_within(self, order: Order, config: LinkConfig) -> Reply:
        echo = gpu_echo.within_host(self._node, config, order.targets[0].addresses[0])
        # What that took, the echo to the next node takes too.
        self._config = self._config.changed(echo.settings)
        return Reply(gpu_echo=echo)

    def _echo_gpu_across(self, order: Order, config: LinkConfig) -> Reply:
        ((host, candidates, socket),) = order.targets
        assert socket
        return Reply(gpu_echo=gpu_echo.to_peer(self._node, config, host, candidates, socket))

    def _serving(self, server: contextlib.ExitStack, socket: Socket) -> Reply:
        self._servers[socket.port] = server
        return Reply(socket=socket)

    def _listen(self, order: Order, config: LinkConfig) -> Reply:
        config = config._replace(listeners_memory=order.memory, yields=False)
        listener = self.enter_context(Listener(config))
        return self._serving(listener, listener.socket)

    def _listen_beside_gpu_sender(self, order: Order, config: LinkConfig) -> Reply:
        assert self._node.cuda
        config = gpu_echo.config_on_gpu(config, self._node.cuda)
        return self._listen(replace(order, memory=config.listeners_memory), config)

    def _serve_perftest(self, order: Order, config: LinkConfig) -> Reply:
        from ..link import perftest

        assert self._node.loaded
        libucp = self._node.loaded.named("ucp")[0].path
        test = perftest.Test(libucp, order.plan, order.memory, config.deadline, config.environ)
        server = self.enter_context(contextlib.ExitStack())
        return self._serving(server, Socket(server.enter_context(perftest.server(test)), ""))

    def _start_dask(self, order: Order, config: LinkConfig) -> Reply:
        self._dask = self.enter_context(dask_task(order.words, config.deadline, self._environ))
        return Reply()

    def _end_dask(self, *_: object) -> Reply:
        """Replies with the error of this task's `ucx-dask run`, if that has ended with one."""
        assert self._dask
        try:
            if self._dask.has_answer() and self._dask.printed():
                self._dask.answer(protocol.Started)
        except WorkerFailure as failure:
            return Reply(str(failure))
        return Reply()

    def _end_server(self, order: Order, _: LinkConfig) -> Reply:
        self._servers.pop(order.port).close()
        return Reply()
