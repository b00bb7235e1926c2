"""Compares what Spack believes about UCX and hwloc with what lies on disk.

Spack takes an external's version and variants on trust. The specs here are Spack's objects,
and the installations are those of ucx_paths.
"""

import re
from typing import Any, Dict, List, NamedTuple, Optional

# The ucx variants that each of ours forwards to.
FORWARDED = {
    "rdma": ("verbs", "rdmacm", "rc", "ud", "dc", "mlx5_dv"),
    "thread_multiple": ("thread_multiple",),
    "cuda": ("cuda",),
}
NO_THREADS = (
    "This UCX has no thread support (thread_multiple), so a second thread that calls UCX-Py "
    "hangs. Use one thread, or install py-ucx-py+thread_multiple on another UCX."
)


class Mismatch(Exception):
    """An external is not what its spec says."""


class Ucx(NamedTuple):
    """A UCX as declared to Spack, beside the evidence."""

    declared: Any
    prefix: str
    version: str
    evidence: Dict[str, bool]
    true_spec: str

    def declares(self, feature: str) -> bool:
        return bool(self.declared.satisfies("+" + feature))


def _variants(features: List[str], sign: str = "+") -> str:
    return "".join(sign + feature for feature in sorted(features))


def _same_version(declared: object, found: str) -> bool:
    """1.19 stands for any 1.19.x, and a suffix is ignored. A branch name is no version."""

    def numbers(version: str) -> List[int]:
        leading = re.match(r"[\d.]*", version.rpartition("=")[2])
        return [int(n) for n in re.findall(r"\d+", leading.group() if leading else "")[:3]]

    pairs = list(zip(numbers(str(declared)), numbers(found)))
    return bool(pairs) and all(a == b for a, b in pairs)


def _mismatch(prefix: str, said: str, found: str, further: str = "") -> Mismatch:
    return Mismatch(
        f"The external at {prefix} is not what the spec says.\n"
        f"  the spec says: {said}\n"
        f"  on disk:       {found}\n"
        f"In packages.yaml, declare it as `spec: {found}` or correct its prefix, and concretize "
        f"again.{further}"
    )


def verify_hwloc(spec: Any, found: Any) -> None:
    if spec.external and not _same_version(spec.version, found.version):
        raise _mismatch(found.prefix, f"hwloc@{spec.version}", f"hwloc@{found.version}")


def verify_ucx(ucx: Ucx) -> None:
    claimed = [feature for feature in ucx.evidence if ucx.declares(feature)]
    lacking = [feature for feature in claimed if not ucx.evidence[feature]]
    version = ucx.declared.version
    if not ucx.declared.external or (_same_version(version, ucx.version) and not lacking):
        return
    further = f"\nIt lacks {', '.join(sorted(lacking))}." if lacking else ""
    unmet = [ours for ours, theirs in FORWARDED.items() if set(theirs) & set(lacking)]
    if unmet:
        further += f" To use it as it is, install `py-ucx-py{_variants(unmet, '~')}`."
    raise _mismatch(ucx.prefix, f"ucx@{version}{_variants(claimed)}", ucx.true_spec, further)


def shortcomings(ucx: Ucx) -> List[str]:
    """What the UCX in use cannot do, though nothing fails outright."""
    notes = []
    if not ucx.evidence["verbs"]:
        notes.append(
            "This UCX has no InfiniBand or RoCE support (verbs), so such a network would be used "
            "through TCP. Where there is one, install py-ucx-py+rdma on a UCX that has it."
        )
    if not ucx.evidence["thread_multiple"]:
        notes.append(NO_THREADS)
    return notes


def understatement(external: Ucx) -> Optional[str]:
    """From 1.1, Spack takes a variant that an external does not declare to be off."""
    wanted = FORWARDED["rdma"] + FORWARDED["thread_multiple"]
    hidden = [f for f in wanted if external.evidence.get(f) and not external.declares(f)]
    if not hidden:
        return None
    return (
        f"The external UCX at {external.prefix} has {_variants(hidden)}, which packages.yaml does "
        "not declare. Spack 1.1 and later then pass it over, or turn py-ucx-py's variants off. "
        f"Declare it as `spec: {external.true_spec}`."
    )


def passed_over(externals: List[str], used: Ucx) -> str:
    return (
        f"packages.yaml has an external UCX ({', '.join(externals)}), but Spack chose its own "
        f"build of UCX {used.version}. If that was not meant, declare the external's true "
        "variants, set `buildable: false` for ucx, and install with --fresh."
    )
