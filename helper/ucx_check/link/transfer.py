"""Links two workers, on one node or two. The ring and `bench` both use it."""

import contextlib
import functools
import math
import re
import time
from typing import Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple, Union

from ..bindings import Binding
from ..facts import transports, ucx_log
from ..facts.link import CUDA, HOST, Transfer
from ..facts.node import LOOPBACK, NodeFacts
from ..node.gather import Request
from ..worker import protocol
from ..worker.process import Worker, WorkerFailure
from ..worker.protocol import ECHO, MESSAGE_SIZES

# The seconds that an address gets while others are still to be tried, or else a share of all.
ANSWER_TIMEOUT, ADDRESS_SHARE_OF_TIME = 10.0, 0.25
# Sent to another node first, so that the echo can be cut down to what a slow link can carry.
TRIAL_SIZES, GROWTH, LONGEST_ECHO = (16 << 10, 64 << 10, 256 << 10), 4, 4.0
# All that UCX does about headers newer than itself is to print this.
NEWER_HEADERS = re.compile(r"version is incompatible[:,] required\D+(\d+\.\d+)")
MOST_ADDRESSES_WITHIN_HOST = 3


class TransferFailure(WorkerFailure):
    pass


class LinkConfig(NamedTuple):
    """The two workers of a link are started with this configuration."""

    binding: Binding
    deadline: float
    environ: Mapping[str, str]
    # Modules that the workers import ahead of the binding.
    first_imports: Sequence[str] = ()
    # Those of ucx.conf that are in force. UCX warns of an unused one only in the environment.
    file_settings: Mapping[str, str] = {}
    # The sender has its buffers in the first, and the listener in the second.
    memory: str = HOST
    listeners_memory: str = HOST
    listeners_settings: Mapping[str, str] = {}
    # Whether a worker gives way to other processes while it waits. A job's do not.
    yields: bool = True

    @classmethod
    def of(cls, request: Request, node: NodeFacts) -> "LinkConfig":
        environ, imports = request.worker_environ, request.first_imports
        return cls(node.binding, request.deadline, environ, imports, node.file_settings())

    def changed(self, settings: Mapping[str, Optional[str]]) -> "LinkConfig":
        """Returns a copy with these variables set. A value of None unsets one."""
        merged = {**self.environ, **settings}
        return self._replace(environ={k: v for k, v in merged.items() if v is not None})

    def start(self, role: str) -> Worker:
        # The listener keeps the user's log settings, since those can stop a job too.
        environ, memory = {**self.environ, **self.listeners_settings}, self.listeners_memory
        if role == "send":
            environ, memory = (
                {**self.file_settings, **self.environ, **ucx_log.AUDIBLE},
                self.memory,
            )
            if memory == CUDA:
                environ["UCX_PROTO_INFO"] = "y"
        worker = Worker(role, self.deadline, environ)
        first = list(self.first_imports)
        timeout = (self.deadline - time.monotonic()) * ADDRESS_SHARE_OF_TIME
        worker.tell(protocol.Traffic(self.binding.module, first, memory, self.yields, timeout))
        return worker


class Socket(NamedTuple):
    """A listener has this port, and answers only those who have the secret."""

    port: int
    secret: str


class Listener(contextlib.ExitStack):
    """This is the far end of a link, started on this node."""

    def __init__(self, config: LinkConfig) -> None:
        super().__init__()
        self.worker = self.enter_context(config.start("listen"))

    @functools.cached_property
    def socket(self) -> Socket:
        """Waits until the worker listens, and returns its socket."""
        try:
            listening = self.worker.answer(protocol.Listening)
        except WorkerFailure as failure:
            raise TransferFailure(f"cannot open a listener: {failure}") from None
        return Socket(listening.port, listening.secret)


def peer_addresses(sender: NodeFacts, peer: NodeFacts) -> List[str]:
    """Returns the peer's addresses that the sender should try, the best first."""
    if peer.host == sender.host:
        # UCX 1.9 and 1.20 have trouble with loopback.
        return [*peer.addresses[:MOST_ADDRESSES_WITHIN_HOST], LOOPBACK]
    # A container bridge has the same address on every node.
    return [address for address in peer.addresses if address not in sender.addresses]


class Link(contextlib.ExitStack):
    """This is the sending end of a link. Closing it ends its workers."""

    def __init__(self, config: LinkConfig) -> None:
        super().__init__()
        self._config = config
        # This deadline is for the next request. The workers live until that of `config`.
        self.deadline = config.deadline
        # The seconds that each `time` may take, within that.
        self.timeout = math.inf
        # In bytes a second, and rough: the echo's time includes all that goes with it.
        self.echo_rate = 0.0
        # An echo from GPU memory sets this, if the route can be told.
        self.gpu_route: Optional[str] = None
        # The error of each address that was tried in vain.
        self.failed_addresses: Dict[str, str] = {}
        # The listener is known only if it is on this node.
        self._listener: Optional[Listener] = None
        # A sender is started now, so that both ends import at once.
        self._spare: Optional[Worker] = self.enter_context(config.start("send"))
        # This is the sender that has connected.
        self.sender: Optional[Worker] = None

    def time_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def _failure_text(self, failure: WorkerFailure) -> str:
        """Returns the failure's text, with the listener's own error if that has died."""
        if self._listener and self._listener.worker.has_answer():
            try:
                self._listener.worker.answer(protocol.Started)
            except WorkerFailure as listeners:
                return f"{failure}\nThe listener: {listeners}"
        return str(failure)

    def _echoed(
        self, sender: Worker, sizes: Sequence[int], timeout: float
    ) -> Tuple[protocol.Echoed, str]:
        """Echoes each size, and returns the answer with UCX's description of the endpoint."""
        sender.tell(protocol.Moves(ECHO, [(size, 0) for size in sizes]))
        echoed = sender.answer(protocol.Echoed, min(timeout, self.time_left()))
        try:
            return echoed, sender.answer(protocol.EndpointText, ANSWER_TIMEOUT).text
        except WorkerFailure:
            return echoed, ""  # The data has arrived all the same.

    def _sizes(self, sender: Worker, timeout: float) -> Sequence[int]:
        if not self._listener:
            self._echoed(sender, MESSAGE_SIZES[:1], timeout)  # Connecting takes time too.
            for size in TRIAL_SIZES:
                started, affordable = time.monotonic(), min(LONGEST_ECHO, self.time_left() / 4)
                self._echoed(sender, [size], timeout)
                if (time.monotonic() - started) * GROWTH > affordable:
                    return (*MESSAGE_SIZES[:-1], size)
        return MESSAGE_SIZES

    def _echo(self, sender: Worker, address: str, timeout: float) -> Transfer:
        # A slow start is not held against the address.
        sender.answer(protocol.Started, self.time_left())
        sizes = self._sizes(sender, timeout)
        started = time.monotonic()
        echoed, text = self._echoed(sender, sizes, timeout)
        self.echo_rate = 2 * sum(sizes) / (time.monotonic() - started)
        printed, tcp_bytes = sender.printed(), echoed.tcp_bytes
        if self._config.memory == CUDA:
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
            warnings=ucx_log.warnings(
                printed, [*self._config.environ, *self._config.file_settings]
            ),
            connected_late=echoed.connected_late,
        )

    def echo(
        self, far: Union[Listener, Socket], addresses: Sequence[str], longest: float = math.inf
    ) -> Transfer:
        """Connects through the first address that works, and verifies an echo of each size."""
        self._listener, socket = (far, far.socket) if isinstance(far, Listener) else (None, far)
        changed = False
        for address in addresses:
            sender, self._spare = (
                self._spare or self.enter_context(self._config.start("send")),
                None,
            )
            sender.tell(protocol.Connect(address, *socket))
            is_last = address == addresses[-1]
            left = self.time_left()
            share = max(min(ANSWER_TIMEOUT, left / 2), left * ADDRESS_SHARE_OF_TIME)
            timeout = longest if is_last else min(longest, share)
            try:
                moved = self._echo(sender, address, timeout)
            except WorkerFailure as failure:
                self.failed_addresses[address], changed = (
                    self._failure_text(failure),
                    failure.data_changed,
                )
                sender.end()
                # Another address must not hide it.
                if changed:
                    break
            else:
                self.sender = sender
                return moved
        lines = [f"through {address}: {error}" for address, error in self.failed_addresses.items()]
        raise TransferFailure("\n".join(lines), data_changed=changed)

    def time(self, move: str, plan: Sequence[Tuple[int, int]]) -> List[float]:
        """Returns a figure for each size, as `moves.Leader` defines it. `echo` must come first."""
        assert self.sender
        self.sender.tell(protocol.Moves(move, list(plan)))
        try:
            timeout = min(self.timeout, self.time_left())
            return self.sender.answer(protocol.Timed, timeout).seconds
        except WorkerFailure as failure:
            raise TransferFailure(
                self._failure_text(failure), data_changed=failure.data_changed
            ) from None


def ends(
    config: LinkConfig, held: contextlib.ExitStack, far: Optional[Socket] = None
) -> Tuple[Link, Union[Listener, Socket]]:
    """Starts both ends of a link. Without `far`, the listener is on this node too."""
    listener = far or held.enter_context(Listener(config))
    return held.enter_context(Link(config)), listener
