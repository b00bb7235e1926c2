"""The changes that are worth a try when data does not move."""

from typing import Callable, Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence

from ..facts.node import LOOPBACK, NodeFacts, version_numbers
from .transfer import peer_addresses

MOST_INTERFACES = 4


class Trial(NamedTuple):
    # For both ends.
    settings: Dict[str, str]
    addresses: List[str]


def trials(sender: NodeFacts, peer: NodeFacts, error: str) -> Iterator[Trial]:
    """The likeliest first, and none that the user has set already."""
    addresses, version = peer_addresses(sender, peer), sender.loaded and sender.loaded.ucx_version
    found = []
    if addresses == [LOOPBACK] and version_numbers(version or "")[:2] == [1, 20]:
        found.append(Trial({"UCX_MM_ERROR_HANDLING": "y"}, addresses))
    if any(
        each.is_bridge and not each.is_local_bridge for each in sender.interfaces + peer.interfaces
    ):
        found.append(Trial({"UCX_TCP_BRIDGE_ENABLE": "y"}, addresses))
    if max(len(sender.interfaces), len(peer.interfaces)) > 1:
        own = {each.name for each in sender.interfaces}
        common = [
            each for each in peer.interfaces if each.name in own and each.address in addresses
        ]
        # Without these, the cure would be TCP in place of RDMA.
        ports = [*sender.rdma_ports.items(), *peer.rdma_ports.items()]
        active = sorted({port for port, state in ports if state == "ACTIVE"})
        found += [
            Trial({"UCX_NET_DEVICES": ",".join([*active, each.name])}, [each.address])
            for each in common[:MOST_INTERFACES]
        ]
    place = 0 if sender.binding.was_too_slow(error) else len(found)
    found.insert(place, Trial(sender.binding.without_thread, addresses))
    given = sender.environment.items()
    return (trial for trial in found if trial.addresses and not trial.settings.items() <= given)


def culprits(
    users: Iterable[str], works: Callable[[Dict[str, Optional[str]]], object]
) -> List[str]:
    """Those of the user's variables without which it works, as time allows."""

    def works_without(names: Sequence[str]) -> bool:
        return bool(works(dict.fromkeys(names)))

    def narrowed(suspects: List[str]) -> List[str]:
        """Where it takes two to fail, either half cures it."""
        halves = (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :])
        guilty = list(filter(works_without, halves)) if len(suspects) > 1 else []
        return [name for half in guilty for name in narrowed(half)] or suspects

    suspects = sorted(name for name in users if name.startswith(("UCX_", "UCXPY_")))
    return narrowed(suspects) if suspects and works_without(suspects) else []
