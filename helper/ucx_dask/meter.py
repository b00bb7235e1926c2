"""Counts the bytes that took each route."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Dict

from .causes import Cause


def _by_route() -> Dict[str, int]:
    return {"ucx": 0, "tls": 0}


@dataclass
class Meter:
    sent: Dict[str, int] = field(default_factory=_by_route)
    received: Dict[str, int] = field(default_factory=_by_route)
    # This part of sent["ucx"] left straight from GPU memory.
    sent_from_gpu: int = 0
    # The large frames that were sent through TLS, and those that left a GPU through the host.
    fallbacks: "Counter[Cause]" = field(default_factory=Counter)
    gpu_fallbacks: "Counter[Cause]" = field(default_factory=Counter)

    def add(self, other: "Meter") -> None:
        for route in self.sent:
            self.sent[route] += other.sent[route]
            self.received[route] += other.received[route]
        self.sent_from_gpu += other.sent_from_gpu
        self.fallbacks.update(other.fallbacks.copy())
        self.gpu_fallbacks.update(other.gpu_fallbacks.copy())
