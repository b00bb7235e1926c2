"""This host's network interfaces, and the addresses at which a listener can be reached."""

import contextlib
import fcntl
import socket
import struct
from pathlib import Path
from typing import Dict, List, Optional

from ..facts.node import Interface

# Any that is no node's. Nothing is sent to it.
OUTSIDE_ADDRESS = "198.51.100.254"
RDMA_DEVICES, INTERFACES = Path("/sys/class/infiniband"), Path("/sys/class/net")

SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFMTU, SIOCGIFHWADDR = 0x8913, 0x8915, 0x8921, 0x8927
ARPHRD_INFINIBAND = 32
IFF_LOOPBACK, IFF_RUNNING = 0x8, 0x40


def _interfaces_of(device: str) -> List[str]:
    """Of a name in UCX_NET_DEVICES: an interface, or an adapter's port such as mlx5_0:1."""
    adapter, _, port = device.strip().partition(":")
    if not port.isdecimal():
        return [adapter]
    names = []
    for path in sorted((RDMA_DEVICES / adapter).glob("device/net/*")):
        # An adapter may have two ports on one PCI function. The kernel counts them from 0.
        index = path / "dev_port"
        if not index.exists() or int(index.read_text()) == int(port) - 1:
            names.append(path.name)
    return names


def interfaces(net_devices: str = "") -> List[Interface]:
    """Those that are up, but loopback: UCX_NET_DEVICES's, then IPoIB's."""
    named = [
        name for device in net_devices.lstrip("^").split(",") for name in _interfaces_of(device)
    ]
    wanted = not net_devices.startswith("^")
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:

        def ask(question: int, interface: str) -> bytes:
            return fcntl.ioctl(control, question, struct.pack("40s", interface.encode()))[16:]

        for _, name in sorted(socket.if_nameindex()):
            try:
                (flags,) = struct.unpack_from("H", ask(SIOCGIFFLAGS, name))
                (kind,) = struct.unpack_from("H", ask(SIOCGIFHWADDR, name))
                (mtu,) = struct.unpack_from("i", ask(SIOCGIFMTU, name))
            except OSError:
                continue  # It has gone.
            address, is_bridge = "", (INTERFACES / name / "bridge").exists()
            with contextlib.suppress(OSError):
                address = socket.inet_ntoa(ask(SIOCGIFADDR, name)[4:8])
            if flags & IFF_RUNNING and not flags & IFF_LOOPBACK:
                found.append(Interface(name, address, mtu, kind == ARPHRD_INFINIBAND, is_bridge))
    return sorted(found, key=lambda i: ((i.name in named) != wanted, not i.is_infiniband))


def port_rates() -> Dict[str, float]:
    """In bytes a second, by the name that UCX gives the port."""
    # As in "100 Gb/sec (4X EDR)". An interface's is in Mbit/s, and -1 if it is not known.
    files = {
        f"{f.parents[2].name}:{f.parent.name}": (f, 1e9)
        for f in RDMA_DEVICES.glob("*/ports/*/rate")
    }
    files.update({file.parent.name: (file, 1e6) for file in INTERFACES.glob("*/speed")})
    rates = {}
    for name, (file, bits) in sorted(files.items()):
        # One that is down or virtual cannot be read.
        with contextlib.suppress(OSError, ValueError):
            rates[name] = float(file.read_text().partition(" ")[0]) * bits / 8
    return {name: rate for name, rate in rates.items() if rate > 0}


def ipv6_interfaces() -> List[str]:
    """Those with an address that reaches beyond the link."""
    table = Path("/proc/net/if_inet6")
    rows = map(str.split, table.read_text().splitlines() if table.exists() else [])
    return sorted({name for *_, scope, _, name in rows if scope == "00"})


def source_address(target: str) -> Optional[str]:
    """The one from which this host would reach `target`. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe, contextlib.suppress(OSError):
        probe.connect((target, 1))
        return str(probe.getsockname()[0])
    return None
