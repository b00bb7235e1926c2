"""Echoes data between two processes on this host."""

import fcntl
import socket
import struct
import time
from typing import Any, Dict, List, Mapping, Tuple

from .process import Worker, WorkerFailure

LOOPBACK = "127.0.0.1"
MOST_ADDRESSES = 3

SIOCGIFFLAGS, SIOCGIFADDR = 0x8913, 0x8915
IFF_LOOPBACK, IFF_RUNNING = 0x8, 0x40


class TransferFailure(Exception):
    pass


def own_addresses(net_devices: str) -> List[str]:
    """This host's IPv4 addresses, other than loopback; first those that UCX is told to use."""
    named = [device.strip() for device in net_devices.split(",")]
    interfaces = sorted(socket.if_nameindex(), key=lambda interface: interface[1] not in named)
    addresses = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        for _, name in interfaces:
            request = struct.pack("40s", name.encode())
            try:
                (flags,) = struct.unpack_from("H", fcntl.ioctl(control, SIOCGIFFLAGS, request), 16)
                address = socket.inet_ntoa(fcntl.ioctl(control, SIOCGIFADDR, request)[20:24])
            except OSError:
                continue  # It has no IPv4 address.
            if flags & IFF_RUNNING and not flags & IFF_LOOPBACK:
                addresses.append(address)
    return addresses


def _echo_through(address: str, deadline: float, environ: Mapping[str, str]) -> int:
    with Worker(["listen"], deadline, environ) as listener:
        with Worker(["send", address], deadline, environ) as sender:
            try:
                port = listener.answer()["port"]
            except WorkerFailure as failure:
                raise TransferFailure(f"cannot open a listener: {failure}") from None
            sender.tell(str(port))
            return int(sender.answer()["bytes"])


def echo(ucx_version: str, deadline: float, environ: Mapping[str, str]) -> Dict[str, Any]:
    """Return the address that worked, the bytes verified, and any setting that it took."""
    # Loopback comes last, since UCX 1.9 and 1.20 have trouble with it.
    addresses = own_addresses(environ.get("UCX_NET_DEVICES", ""))[:MOST_ADDRESSES]
    attempts: List[Tuple[str, Dict[str, str]]] = [(a, {}) for a in [*addresses, LOOPBACK]]
    cure = "UCX_MM_ERROR_HANDLING"
    if not addresses and ucx_version.startswith("1.20.") and cure not in environ:
        attempts.append((LOOPBACK, {cure: "y"}))

    failures = []
    for index, (address, settings) in enumerate(attempts):
        # An attempt that hangs leaves half of the time to the others.
        now = time.monotonic()
        share = deadline if index == len(attempts) - 1 else (now + deadline) / 2
        try:
            verified = _echo_through(address, share, {**environ, **settings})
        except WorkerFailure as failure:
            failures.append(f"through {address}: {failure}")
        else:
            return {"address": address, "bytes": verified, "settings": settings}
    raise TransferFailure("\n".join(failures))
