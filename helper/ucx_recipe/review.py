"""The review of a binding's externals, which the hooks of a build share. It needs Spack."""

import functools
import sys
from typing import Any, Dict, List, NamedTuple, Union

import spack.config
import spack.spec
from ucx_paths import Installation

from . import externals, link

OWN_VARIANTS = ("cuda", "dask", "rdma", "shm", "thread_multiple", "cuda_major")


class Review(NamedTuple):
    installations: Dict[str, Installation]
    # What their owner should know.
    notes: List[str]
    variants: Dict[str, Union[bool, str]]

    def announce(self) -> None:
        """Up to Spack 1.1, only what setup_build_environment prints reaches the terminal."""
        for note in self.notes:
            print("==> Warning:", note, file=sys.stderr)


@functools.lru_cache(maxsize=None)
def of(spec: Any) -> Review:
    """Stops the install if the spec misdescribes UCX or hwloc. Each build has its own process."""
    found = link.installations(spec)
    entries = spack.config.CONFIG.get("packages:ucx:externals", [])
    declared = [externals.Entry(spack.spec.Spec(e["spec"]), e.get("prefix")) for e in entries]
    variants = {name: spec.variants[name].value for name in OWN_VARIANTS if name in spec.variants}
    return Review(found, externals.review(spec, found, declared), variants)
