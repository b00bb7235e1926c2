"""What a task does on a cue, with the processes that it keeps for that."""

import contextlib
import time
from dataclasses import replace
from typing import Dict, Optional

from .. import gauge, gpu_echo, libraries
from ..addresses import to_try_within_host
from ..report import Report, Speed
from ..transfer import Link, Listener, NewWorker, RemoteListener, Terms, TransferFailure
from .cues import Cue, Reply
from .notes import Door


class Station(contextlib.ExitStack):
    """Closing it ends the task's listener, its link to the next task, and any server."""

    def __init__(self, rank: int, report: Report, terms: Terms, door: Door) -> None:
        super().__init__()
        self.rank, self.report, self.terms, self.door = rank, report, terms, door
        self.listener: Optional[Listener] = None
        self.link: Optional[Link] = None
        self._speed: Optional[Speed] = None
        self._new_worker: Optional[NewWorker] = None
        self._servers: Dict[int, contextlib.ExitStack] = {}

    def perform(self, cue: Cue) -> Optional[Reply]:
        if cue.listening is not None and self.listener and self.link and self.link.sender:
            self.listener.worker.set_awake(self.rank in cue.listening)
            self.link.sender.set_awake(self.rank in cue.ranks)
        if self.rank not in cue.ranks:
            return None
        if not (action := getattr(self, f"_{cue.action}", None)):
            return Reply(error=f"{self.report.host} has an older release of the check")
        deadline = min(self.terms.deadline, time.monotonic() + cue.seconds)
        changed = {**self.terms.environ, **cue.settings}
        environ = {name: value for name, value in changed.items() if value is not None}
        try:
            reply: Reply = action(cue, self.terms._replace(deadline=deadline, environ=environ))
        except TransferFailure as failure:
            return Reply(error=str(failure) if time.monotonic() < deadline else None)
        return reply

    def _time(self, cue: Cue, terms: Terms) -> Reply:
        assert self.link
        self.link.deadline = terms.deadline
        self._speed = gauge.measure(self.link, self._speed, cue.brief)
        return Reply(speed=self._speed)

    def _release(self, *_: object) -> Reply:
        self.close()
        return Reply()

    def _echo_gpu_within(self, _: Cue, terms: Terms) -> Reply:
        address = to_try_within_host(self.door.addresses)[0]
        echo = gpu_echo.within_host(self.report, terms, address)
        # What that took, the echo to the next node takes too.
        self.terms = self.terms._replace(environ={**self.terms.environ, **echo.settings})
        return Reply(gpu_echo=echo)

    def _echo_gpu_across(self, cue: Cue, terms: Terms) -> Reply:
        peer = cue.doors[cue.ranks.index(self.rank)]
        far = RemoteListener(peer.port, peer.secret)
        addresses = self.door.ways_to(peer)
        return Reply(gpu_echo=gpu_echo.to_peer(self.report, terms, peer.host, addresses, far))

    def _serving(self, server: contextlib.ExitStack, port: int, secret: str = "") -> Reply:
        self._servers[port] = server
        return Reply(door=replace(self.door, port=port, secret=secret))

    def _listen(self, cue: Cue, terms: Terms) -> Reply:
        terms = terms._replace(listeners_memory=cue.memory, yields=False)
        listener = self.enter_context(Listener(terms))
        return self._serving(listener, listener.port, listener.secret)

    def _listen_beside_gpu_sender(self, cue: Cue, terms: Terms) -> Reply:
        assert self.report.cuda
        terms = gpu_echo.terms_on_gpu(terms, self.report.cuda)
        return self._listen(replace(cue, memory=terms.listeners_memory), terms)

    def _fork_listener(self, cue: Cue, terms: Terms) -> Reply:
        """The cue's settings name every variable that a later one may set."""
        from ..bench.nursery import Nursery

        if not self._new_worker:
            common = {name: v for name, v in terms.environ.items() if name not in cue.settings}
            nursery = self.enter_context(Nursery(terms._replace(environ=common)))
            self._new_worker = nursery.new_worker
        return self._listen(cue, terms._replace(new_worker=self._new_worker))

    def _serve_perftest(self, cue: Cue, terms: Terms) -> Reply:
        from ..bench import perftest

        libucp = libraries.named("ucp", self.report.libraries)[0]
        test = perftest.Test(libucp, cue.plan, cue.memory, terms.deadline, terms.environ)
        server = self.enter_context(contextlib.ExitStack())
        return self._serving(server, server.enter_context(perftest.server(test)))

    def _end_server(self, cue: Cue, _: Terms) -> Reply:
        self._servers.pop(cue.port).close()
        return Reply()
