"""Judges the address that the binding picks, and the devices that UCX has to choose from."""

from typing import Iterator, Optional

from ..facts import transports
from ..facts.node import FOR_JOBS, LOOPBACK, Interface, NodeFacts, version_numbers
from .finding import FAIL, OK, WARN, Finding

MOST_DEVICES = 128
FIRST_TO_SKIP_BRIDGES = [1, 16]


def _best(facts: NodeFacts) -> Optional[Interface]:
    return next((each for each in facts.interfaces if not each.is_local_bridge), None)


def address(facts: NodeFacts) -> Iterator[Finding]:
    """Judges what get_address() gives, since users' programs listen and connect there."""
    if not facts.loaded:
        return
    best, given = _best(facts), facts.loaded.address
    if not best and facts.ipv6_interfaces:
        name = facts.ipv6_interfaces[0]
        message = f"{name} has only IPv6 addresses, and the binding listens on IPv4."
        yield Finding(
            "address", WARN, message, f"To reach other nodes, give {name} an IPv4 address."
        )
        return
    remedy = (
        f"Set UCXPY_IFNAME={best.name}." if best else "Set UCXPY_IFNAME=lo, for this node alone."
    )
    asked = facts.environment.get("UCXPY_IFNAME")
    chosen = facts.interface_of(given)
    # Dask does not call it, and a node with no network runs no job with other nodes.
    verdict = FAIL if best and facts.purpose == FOR_JOBS and not facts.is_build else WARN
    if not given:
        under = f" under UCXPY_IFNAME={asked}" if asked is not None else ""
        message = f"get_address() fails{under}: {facts.loaded.address_error}"
        yield Finding("address", verdict, message, remedy)
    elif given == LOOPBACK:
        yield Finding("address", OK, f"get_address() gives {given}, for this node alone")
    elif not chosen or (best and chosen.is_local_bridge):
        where = chosen.name if chosen else "an interface that is down"
        message = f"get_address() gives {given}, of {where}, which other nodes cannot reach."
        yield Finding("address", verdict, message, remedy)
    else:
        yield Finding("address", OK, f"get_address() gives {given}, of {chosen.name}")


def bridge(facts: NodeFacts) -> Iterator[Finding]:
    best = _best(facts)
    if not (best and best.is_bridge and facts.loaded and facts.usable):
        return
    outward = transports.matching("ib", facts.usable) + transports.matching("tcp", facts.usable)
    skips = version_numbers(facts.loaded.ucx_version) >= FIRST_TO_SKIP_BRIDGES
    if skips and set(outward) <= {"tcp/lo"}:
        message = f"{best.name} is a bridge, which UCX skips, so no data can reach other nodes."
        yield Finding("devices", WARN, message, "Set UCX_TCP_BRIDGE_ENABLE=y.")


def too_many_devices(facts: NodeFacts) -> Iterator[Finding]:
    count = len(facts.interfaces)
    # Shared memory and each RDMA port take several of the places.
    if count > MOST_DEVICES // 2 and facts.ucx and not facts.ucx.usable:
        message = f"This node has {count} network devices, and UCX breaks down at {MOST_DEVICES}."
        name = (_best(facts) or facts.interfaces[0]).name
        remedy = f"Name those to use, as in UCX_NET_DEVICES={name}."
        yield Finding("devices", WARN, message, remedy)
