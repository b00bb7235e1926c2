"""The addresses at which a listener on this host can be reached."""

import fcntl
import socket
import struct
from typing import List, Sequence

LOOPBACK = "127.0.0.1"
MOST_ADDRESSES = 3

SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFHWADDR = 0x8913, 0x8915, 0x8927
ARPHRD_INFINIBAND = 32
IFF_LOOPBACK, IFF_RUNNING = 0x8, 0x40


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
