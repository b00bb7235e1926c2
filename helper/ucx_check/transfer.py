"""A link between two workers, on one node or two. The check, the ring and `bench` all use it."""

import contextlib
import functools
import math
import os
import re
import time
from dataclasses import replace
from typing import Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple, Union

from . import protocol, transports, ucx_log
from .addresses import own_addresses, to_try_within_host
from .bindings import Binding
from .process import Worker, WorkerFailure
from .report import Transfer

# The seconds that an address gets while others are still to be tried.
PATIENCE = 10.0
# All that UCX does about headers newer than itself is to print this.
NEWER_HEADERS = re.compile(r"version is incompatible[:,] required\D+(\d+\.\d+)")


class TransferFailure(Exception):
    pass


class Terms(NamedTuple):
    """What the workers of a link run under."""

    binding: Binding
    deadline: float
    environ: Mapping[str, str]
    # Message sizes, each with the round trips that `Link.time` makes.
    plan: Sequence[Tuple[int, int]] = ()
    # Modules that the workers import ahead of the binding.
    first_imports: Sequence[str] = ()
    # Those of ucx.conf that are in force. UCX warns of an unused one only in the environment.
    file_settings: Mapping[str, str] = {}

    def start(self, role: str, secret: str) -> Worker:
        environ = self.environ
        # The listener keeps the user's log settings, since those can stop a job too.
        if role == "send":
            environ = {**self.file_settings, **environ, **ucx_log.AUDIBLE}
        worker = Worker(role, self.deadline, environ)
        plan, first = list(self.plan), list(self.first_imports)
        worker.tell(protocol.Traffic(self.binding.module, secret, plan, first))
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


class Link(contextlib.ExitStack):
    """Closing it ends its workers. Without a `remote`, both ends are on this node."""

    def __init__(self, terms: Terms, remote: Optional[RemoteListener] = None) -> None:
        super().__init__()
        self._terms = terms
        # The sender comes last, once it is connected.
        self._workers: List[Worker] = []
        self._listener: Union[Listener, RemoteListener]
        if remote:
            self._listener = remote
        else:
            self._listener = listener = self.enter_context(Listener(terms))
            self._workers.append(listener.worker)

    def echo(self, addresses: Sequence[str], patience: float = math.inf) -> Transfer:
        """Connect through the first address that works, and verify an echo of each size."""
        failures, users = [], [*self._terms.environ, *self._terms.file_settings]
        for address in addresses:
            with contextlib.ExitStack() as attempt:
                # Started ahead of the wait for the port, so that both ends import at once.
                sender = attempt.enter_context(self._terms.start("send", self._listener.secret))
                sender.tell(protocol.Connect(address, self._listener.port))
                half = max(0.0, self._terms.deadline - time.monotonic()) / 2
                limit = patience if address == addresses[-1] else min(PATIENCE, half)
                try:
                    moved = _await_echo(sender, address, limit, users)
                except WorkerFailure as failure:
                    failures.append(f"through {address}: {failure}")
                    continue
                self.push(attempt.pop_all())
                self._workers.append(sender)
                return moved
        raise TransferFailure("\n".join(failures))

    def time(self, patience: float) -> List[float]:
        """After `echo`: the one-way seconds of each size of the plan."""
        for worker in self._workers:
            worker.resume()
        sender = self._workers[-1]
        sender.tell(protocol.Sample())
        try:
            seconds = sender.answer(protocol.Timed, patience).seconds
        except WorkerFailure as failure:
            raise TransferFailure(str(failure)) from None
        # Stopped, or one that polls would take a core from whatever is timed next.
        for worker in self._workers:
            worker.pause()
        return seconds

    def resident_bytes(self) -> int:
        return sum(worker.resident_bytes() for worker in self._workers)


def _await_echo(
    sender: Worker, address: str, patience: float, users_variables: Sequence[str]
) -> Transfer:
    sender.answer(protocol.Started)  # A slow start is not held against the address.
    echoed = sender.answer(protocol.Echoed, patience)
    try:
        text = sender.answer(protocol.EndpointText, PATIENCE).text
    except WorkerFailure:
        text = ""  # The data has arrived all the same.
    used = transports.used(text, protocol.MESSAGE_SIZES, echoed.tcp_bytes)
    printed = sender.printed()
    headers = NEWER_HEADERS.search(printed)
    return Transfer(
        address,
        echoed.bytes,
        echoed.tcp_bytes,
        used,
        newer_headers=headers[1] if headers else None,
        warnings=ucx_log.warnings(printed, users_variables),
    )


def loopback_cure(ucx_version: str, environ: Mapping[str, str]) -> Dict[str, str]:
    """What UCX 1.20 may need on a host that has only loopback, unless the user has decided."""
    name = "UCX_MM_ERROR_HANDLING"
    needed = ucx_version.startswith("1.20.") and name not in environ and not own_addresses("")
    return {name: "y"} if needed else {}


def echo_within_host(terms: Terms, ucx_version: str) -> Transfer:
    addresses = to_try_within_host(own_addresses(terms.environ.get("UCX_NET_DEVICES", "")))
    cure = loopback_cure(ucx_version, terms.environ)
    first_deadline = (time.monotonic() + terms.deadline) / 2 if cure else terms.deadline
    try:
        with Link(terms._replace(deadline=first_deadline)) as link:
            return link.echo(addresses)
    except TransferFailure:
        if not cure:
            raise
    with Link(terms._replace(environ={**terms.environ, **cure})) as link:
        return replace(link.echo(addresses), settings=cure)


def culprits(terms: Terms, ucx_version: str) -> List[str]:
    """After a failure: variables of the user's without which data does move, as time allows."""

    def works_without(names: Sequence[str]) -> bool:
        environ = {name: value for name, value in terms.environ.items() if name not in names}
        deadline = min(terms.deadline, time.monotonic() + PATIENCE)
        try:
            echo_within_host(terms._replace(environ=environ, deadline=deadline), ucx_version)
        except TransferFailure:
            return False
        return True

    def narrowed(suspects: List[str]) -> List[str]:
        """Where it takes two to fail, either half cures it."""
        halves = (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :])
        guilty = list(filter(works_without, halves)) if len(suspects) > 1 else []
        return [name for half in guilty for name in narrowed(half)] or suspects

    suspects = sorted(name for name in terms.environ if name.startswith(("UCX_", "UCXPY_")))
    return narrowed(suspects) if suspects and works_without(suspects) else []
