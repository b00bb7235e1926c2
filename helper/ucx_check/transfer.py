"""A link between two workers, on one node or two. The check, the ring and `bench` all use it."""

import contextlib
import functools
import math
import os
import re
import time
from dataclasses import replace
from typing import Callable, Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from . import protocol, transports, ucx_log
from .addresses import own_addresses, to_try_within_host
from .bindings import Binding
from .process import Worker, WorkerFailure
from .protocol import CUDA, ECHO, HOST, MESSAGE_SIZES
from .report import Transfer

# The seconds that an address gets while others are still to be tried.
PATIENCE = 10.0
# Sent to another node first, so that the echo can be cut down to what a slow link can carry.
TRIAL_SIZES, GROWTH, LONGEST_ECHO = (16 << 10, 64 << 10, 256 << 10), 4, 4.0
# All that UCX does about headers newer than itself is to print this.
NEWER_HEADERS = re.compile(r"version is incompatible[:,] required\D+(\d+\.\d+)")
# Takes its role, deadline and environment.
NewWorker = Callable[[str, float, Mapping[str, str]], Worker]


class TransferFailure(Exception):
    pass


class Terms(NamedTuple):
    """What the workers of a link run under."""

    binding: Binding
    deadline: float
    environ: Mapping[str, str]
    # Modules that the workers import ahead of the binding.
    first_imports: Sequence[str] = ()
    # Those of ucx.conf that are in force. UCX warns of an unused one only in the environment.
    file_settings: Mapping[str, str] = {}
    # The sender's, and the listener's.
    memory: str = HOST
    listeners_memory: str = HOST
    listeners_settings: Mapping[str, str] = {}
    # Whether a worker gives way to other processes while it waits. A job's do not.
    yields: bool = True
    new_worker: NewWorker = Worker

    def start(self, role: str, secret: str) -> Worker:
        # The listener keeps the user's log settings, since those can stop a job too.
        environ, memory = {**self.environ, **self.listeners_settings}, self.listeners_memory
        if role == "send":
            environ, memory = (
                {**self.file_settings, **self.environ, **ucx_log.AUDIBLE},
                self.memory,
            )
            if memory == CUDA:
                environ["UCX_PROTO_INFO"] = "y"
        worker = self.new_worker(role, self.deadline, environ)
        first = list(self.first_imports)
        worker.tell(protocol.Traffic(self.binding.module, secret, first, memory, self.yields))
        return worker


class Listener(contextlib.ExitStack):
    """The far end of a link, started on this node. It answers only those who have the secret."""

    def __init__(self, terms: Terms) -> None:
        super().__init__()
        self.secret = os.urandom(16).hex()
        self.worker = self.enter_context(terms.start("listen", self.secret))

    @functools.cached_property
    def port(self) -> int:
        """Waits until it listens."""
        try:
            return self.worker.answer(protocol.Listening).port
        except WorkerFailure as failure:
            raise TransferFailure(f"cannot open a listener: {failure}") from None


class RemoteListener(NamedTuple):
    port: int
    secret: str
    takes_orders: bool = True


class Link(contextlib.ExitStack):
    """Closing it ends its workers. Without a `remote`, both ends are on this node."""

    def __init__(self, terms: Terms, remote: Optional[RemoteListener] = None) -> None:
        super().__init__()
        self._terms, self._remote = terms, remote
        # Of what it is asked next. The workers live until that of the terms.
        self.deadline = terms.deadline
        # The seconds that each `time` may take, within that.
        self.patience = math.inf
        # In bytes a second, and rough: the echo's time includes all that goes with it.
        self.echo_rate = 0.0
        # After an echo from GPU memory, if it can be told.
        self.gpu_route: Optional[str] = None
        self._listener = remote or self.enter_context(Listener(terms))
        # Once it is connected.
        self.sender: Optional[Worker] = None

    def _time_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def _told(self, failure: WorkerFailure) -> str:
        """A listener that has died knows the cause better."""
        if isinstance(self._listener, Listener) and self._listener.worker.has_news():
            try:
                self._listener.worker.answer(protocol.Started)
            except WorkerFailure as listeners:
                return f"{failure}\nThe listener: {listeners}"
        return str(failure)

    def _echoed(
        self, sender: Worker, sizes: Sequence[int], patience: float
    ) -> Tuple[Optional[int], str]:
        """The bytes that came over TCP, and UCX's text about the endpoint."""
        sender.tell(protocol.Moves(ECHO, [(size, 0) for size in sizes]))
        tcp_bytes = sender.answer(protocol.Echoed, min(patience, self._time_left())).tcp_bytes
        try:
            return tcp_bytes, sender.answer(protocol.EndpointText, PATIENCE).text
        except WorkerFailure:
            return tcp_bytes, ""  # The data has arrived all the same.

    def _sizes(self, sender: Worker, patience: float) -> Sequence[int]:
        if self._remote and self._remote.takes_orders:
            self._echoed(sender, MESSAGE_SIZES[:1], patience)  # Connecting takes time too.
            for size in TRIAL_SIZES:
                started, affordable = time.monotonic(), min(LONGEST_ECHO, self._time_left() / 4)
                self._echoed(sender, [size], patience)
                if (time.monotonic() - started) * GROWTH > affordable:
                    return (*MESSAGE_SIZES[:-1], size)
        return MESSAGE_SIZES

    def _echo(self, sender: Worker, address: str, patience: float) -> Transfer:
        # A slow start is not held against the address.
        sender.answer(protocol.Started, self._time_left())
        sizes = self._sizes(sender, patience)
        started = time.monotonic()
        tcp_bytes, text = self._echoed(sender, sizes, patience)
        self.echo_rate = 2 * sum(sizes) / (time.monotonic() - started)
        printed = sender.printed()
        if self._terms.memory == CUDA:
            self.gpu_route, used = transports.used_by_gpu(text, printed, sizes[-1], tcp_bytes)
        else:
            used = transports.used(text, sizes, tcp_bytes)
        headers = NEWER_HEADERS.search(printed)
        return Transfer(
            address,
            sum(sizes),
            tcp_bytes,
            used,
            newer_headers=headers[1] if headers else None,
            warnings=ucx_log.warnings(printed, [*self._terms.environ, *self._terms.file_settings]),
        )

    def echo(self, addresses: Sequence[str]) -> Transfer:
        """Connect through the first address that works, and verify an echo of each size."""
        failures, takes_orders = [], not self._remote or self._remote.takes_orders
        for address in addresses:
            with contextlib.ExitStack() as attempt:
                # Started ahead of the wait for the port, so that both ends import at once.
                sender = attempt.enter_context(self._terms.start("send", self._listener.secret))
                sender.tell(protocol.Connect(address, self._listener.port, takes_orders))
                is_last = address == addresses[-1]
                patience = math.inf if is_last else min(PATIENCE, self._time_left() / 2)
                try:
                    moved = self._echo(sender, address, patience)
                except WorkerFailure as failure:
                    failures.append(f"through {address}: {self._told(failure)}")
                    continue
                self.push(attempt.pop_all())
                self.sender = sender
                return moved
        raise TransferFailure("\n".join(failures))

    def time(self, move: str, plan: Sequence[Tuple[int, int]]) -> List[float]:
        """After `echo`: a figure for each size. `worker.moves.Leader` says what each move's is."""
        assert self.sender
        self.sender.tell(protocol.Moves(move, list(plan)))
        try:
            patience = min(self.patience, self._time_left())
            return self.sender.answer(protocol.Timed, patience).seconds
        except WorkerFailure as failure:
            raise TransferFailure(self._told(failure)) from None


def loopback_cure(ucx_version: str, environ: Mapping[str, str]) -> Dict[str, str]:
    """What UCX 1.20 may need on a host that has only loopback, unless the user has decided."""
    name = "UCX_MM_ERROR_HANDLING"
    needed = ucx_version.startswith("1.20.") and name not in environ and not own_addresses("")
    return {name: "y"} if needed else {}


def link_within_host(
    terms: Terms, ucx_version: str, held: contextlib.ExitStack
) -> Tuple[Link, Transfer]:
    """After its echo. It stays open as long as `held`."""
    addresses = to_try_within_host(own_addresses(terms.environ.get("UCX_NET_DEVICES", "")))
    cure = loopback_cure(ucx_version, terms.environ)
    link = held.enter_context(Link(terms))
    if cure:
        link.deadline = (time.monotonic() + terms.deadline) / 2
    try:
        return link, link.echo(addresses)
    except TransferFailure:
        link.close()
        if not cure:
            raise
    finally:
        link.deadline = terms.deadline
    link = held.enter_context(Link(terms._replace(environ={**terms.environ, **cure})))
    return link, replace(link.echo(addresses), settings=cure)


def echo_within_host(terms: Terms, ucx_version: str) -> Transfer:
    with contextlib.ExitStack() as held:
        return link_within_host(terms, ucx_version, held)[1]


def moves_data(ucx_version: str, terms: Terms) -> bool:
    deadline = min(terms.deadline, time.monotonic() + PATIENCE)
    try:
        echo_within_host(terms._replace(deadline=deadline), ucx_version)
    except TransferFailure:
        return False
    return True


def culprits(terms: Terms, users: Iterable[str], works: Callable[[Terms], bool]) -> List[str]:
    """After a failure: those of the user's variables without which it works, as time allows."""

    def works_without(names: Sequence[str]) -> bool:
        environ = {name: value for name, value in terms.environ.items() if name not in names}
        return works(terms._replace(environ=environ))

    def narrowed(suspects: List[str]) -> List[str]:
        """Where it takes two to fail, either half cures it."""
        halves = (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :])
        guilty = list(filter(works_without, halves)) if len(suspects) > 1 else []
        return [name for half in guilty for name in narrowed(half)] or suspects

    suspects = sorted(name for name in users if name.startswith(("UCX_", "UCXPY_")))
    return narrowed(suspects) if suspects and works_without(suspects) else []
