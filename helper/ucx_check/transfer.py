"""Echoes data between a listener and a sender, each in a worker."""

import fcntl
import functools
import math
import re
import secrets
import socket
import struct
import time
from typing import Any, Callable, Dict, List, Mapping, Sequence, Tuple

from . import transports
from .process import Worker, WorkerFailure

LOOPBACK = "127.0.0.1"
MOST_ADDRESSES = 3
# The seconds that an address gets while others are still to be tried.
PATIENCE = 10.0
# All that UCX does about headers newer than itself is to print this.
NEWER_HEADERS = re.compile(r"version is incompatible[:,] required\D+(\d+\.\d+)")

SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFHWADDR = 0x8913, 0x8915, 0x8927
ARPHRD_INFINIBAND = 32
IFF_LOOPBACK, IFF_RUNNING = 0x8, 0x40


class TransferFailure(Exception):
    pass


def own_addresses(net_devices: str) -> List[str]:
    """This host's IPv4 addresses but loopback: those that UCX is told to use, then IPoIB's."""
    named = [device.strip() for device in net_devices.split(",")]
    ranked = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:

        def ask(question: int, interface: str) -> bytes:
            return fcntl.ioctl(control, question, struct.pack("40s", interface.encode()))[16:]

        for index, name in socket.if_nameindex():
            try:
                (flags,) = struct.unpack_from("H", ask(SIOCGIFFLAGS, name))
                (kind,) = struct.unpack_from("H", ask(SIOCGIFHWADDR, name))
                address = socket.inet_ntoa(ask(SIOCGIFADDR, name)[4:8])
            except OSError:
                continue  # It has no IPv4 address.
            if flags & IFF_RUNNING and not flags & IFF_LOOPBACK:
                ranked.append((name not in named, kind != ARPHRD_INFINIBAND, index, address))
    return [address for *_, address in sorted(ranked)]


def to_try_within_host(addresses: Sequence[str]) -> List[str]:
    """Loopback comes last, since UCX 1.9 and 1.20 have trouble with it."""
    return [*addresses[:MOST_ADDRESSES], LOOPBACK]


def loopback_cure(ucx_version: str, environ: Mapping[str, str]) -> Dict[str, str]:
    """What UCX 1.20 may need on a host that has only loopback, unless the user has decided."""
    name = "UCX_MM_ERROR_HANDLING"
    needed = ucx_version.startswith("1.20.") and name not in environ and not own_addresses("")
    return {name: "y"} if needed else {}


class Link:
    """What the two ends of a transfer share. `plan` holds sizes and counts to time."""

    def __init__(
        self,
        binding: str,
        deadline: float,
        environ: Mapping[str, str],
        secret: str = "",
        plan: Sequence[Tuple[int, int]] = (),
    ) -> None:
        self.secret = secret or secrets.token_hex(16)
        self._deadline, self._environ = deadline, environ
        self._arguments = {"binding": binding, "secret": self.secret, "plan": plan}

    def listener(self) -> Worker:
        return Worker("listen", self._deadline, self._environ, **self._arguments)

    def sender(self) -> Worker:
        return Worker("send", self._deadline, self._environ, **self._arguments)

    def send(self, addresses: Sequence[str], port: Callable[[], int]) -> Dict[str, Any]:
        """Echo through the first address that works. `port` may wait for the listener."""
        failures = []
        for address in addresses:
            try:
                with self.sender() as sender:
                    target = (address, port())
                    half = max(0.0, self._deadline - time.monotonic()) / 2
                    last = address == addresses[-1]
                    return verify(sender, *target, math.inf if last else min(PATIENCE, half))
            except WorkerFailure as failure:
                failures.append(f"through {address}: {failure}")
        raise TransferFailure("\n".join(failures))

    def within_host(self, addresses: Sequence[str]) -> Dict[str, Any]:
        # The sender imports the binding while the listener does.
        with self.listener() as listener:
            return self.send(addresses, functools.lru_cache(lambda: port_of(listener)))


def verify(sender: Worker, address: str, port: int, patience: float) -> Dict[str, Any]:
    sender.tell([address, port])
    sender.answer()  # A slow start is not held against the address.
    echoed = sender.answer(patience)
    try:
        text = sender.answer(PATIENCE)["text"]
    except WorkerFailure:
        text = ""  # The data has arrived all the same.
    used = transports.used(text, echoed["bytes"], echoed["tcp_bytes"])
    warning = NEWER_HEADERS.search(sender.printed())
    newer_headers = warning and warning.group(1)
    return {"address": address, **echoed, "transports": used, "newer_headers": newer_headers}


def port_of(listener: Worker) -> int:
    try:
        return int(listener.answer()["port"])
    except WorkerFailure as failure:
        raise TransferFailure(f"cannot open a listener: {failure}") from None


def echo(
    binding: str, ucx_version: str, deadline: float, environ: Mapping[str, str]
) -> Dict[str, Any]:
    """A transfer within this host, with any setting that it took."""
    addresses = to_try_within_host(own_addresses(environ.get("UCX_NET_DEVICES", "")))
    cure = loopback_cure(ucx_version, environ)
    try:
        first_deadline = (time.monotonic() + deadline) / 2 if cure else deadline
        return {**Link(binding, first_deadline, environ).within_host(addresses), "settings": {}}
    except TransferFailure:
        if not cure:
            raise
    cured = Link(binding, deadline, {**environ, **cure})
    return {**cured.within_host(addresses), "settings": cure}
