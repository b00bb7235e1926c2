"""Compares what Spack believes about UCX and hwloc with what lies on disk.

Spack takes an external's version and variants on trust.
"""

import contextlib
import functools
import itertools
from typing import Any, Callable, Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence

import ucx_paths
from ucx_paths import Installation

from . import InstallError

# The ucx variants that each of ours forwards to.
FORWARDED = {
    "rdma": ("verbs", "rdmacm", "rc", "ud", "dc", "mlx5_dv"),
    "thread_multiple": ("thread_multiple",),
    "cuda": ("cuda",),
    "cma": ("cma",),
}
# The bindings ask for these variants by default.
USUAL = FORWARDED["rdma"] + FORWARDED["thread_multiple"]
NO_THREADS = "This UCX has no thread support (thread_multiple)"


class Entry(NamedTuple):
    """This is one external UCX of packages.yaml."""

    spec: Any
    prefix: Optional[str]
    modules: Sequence[str]


class Site(NamedTuple):
    """This is all that packages.yaml says of UCX."""

    entries: Sequence[Entry]
    buildable: bool


class Ucx(NamedTuple):
    """This is a UCX as it is declared to Spack, beside what lies on disk."""

    declared: Any
    prefix: str
    version: str
    evidence: Dict[str, bool]

    @property
    def true_spec(self) -> str:
        return ucx_paths.spack_spec(self.version, self.evidence)

    def declares(self, feature: str) -> bool:
        return bool(self.declared.satisfies("+" + feature))


def _variants(features: List[str], sign: str = "+") -> str:
    return "".join(sign + feature for feature in sorted(features))


def _same_version(declared: Iterable[object], found: str) -> bool:
    """Compares Spack's Version with one on disk. 1.19 matches any 1.19.x, and a branch none."""
    numbers = itertools.takewhile(lambda part: isinstance(part, int), declared)
    pairs = list(zip(map(str, numbers), found.split(".")))
    return bool(pairs) and all(ours == theirs for ours, theirs in pairs)


def _mismatch(prefix: str, said: str, found: str, further: str = "") -> InstallError:
    return InstallError(
        f"The external at {prefix} is not what the spec says.\n"
        f"  the spec says: {said}\n"
        f"  on disk:       {found}\n"
        f"In packages.yaml, declare it as `spec: {found}` or correct its prefix, and concretize "
        f"again.{further}"
    )


def _verify_hwloc(spec: Any, found: Installation) -> None:
    if spec.external and not _same_version(spec.version, found.version):
        raise _mismatch(found.prefix, f"hwloc@{spec.version}", f"hwloc@{found.version}")


def _verify_ucx(ucx: Ucx, binding: Any) -> None:
    claimed = [feature for feature in ucx.evidence if ucx.declares(feature)]
    lacking = [feature for feature in claimed if not ucx.evidence[feature]]
    version = ucx.declared.version
    if not ucx.declared.external or (_same_version(version, ucx.version) and not lacking):
        return
    further = f"\nIt lacks {', '.join(sorted(lacking))}." if lacking else ""
    unmet = [ours for ours, theirs in FORWARDED.items() if set(theirs) & set(lacking)]
    # Only +dask has this variant. Any other build does without cma as it is.
    unmet = [name for name in unmet if name != "cma" or name in binding.variants]
    if unmet and all(name in binding.variants for name in unmet):
        further += f" To use it as it is, install `{binding.name}{_variants(unmet, '~')}`."
    raise _mismatch(ucx.prefix, f"ucx@{version}{_variants(claimed)}", ucx.true_spec, further)


def _shortcomings(ucx: Ucx, package: str) -> List[str]:
    """Returns notes on what the UCX in use cannot do, though nothing fails outright."""
    notes = []
    if not ucx.evidence["verbs"]:
        notes.append(
            "This UCX has no InfiniBand or RoCE support (verbs), so such a network would be used "
            f"through TCP. Where there is one, install {package}+rdma on a UCX that has it."
        )
    if not ucx.evidence.get("thread_multiple", True):
        notes.append(
            f"{NO_THREADS}, so a second thread that calls the binding hangs. Use one thread, or "
            f"install {package}+thread_multiple on another UCX."
        )
    return notes


# It runs a program, and the UCX in use is as a rule one of the entries too.
_evidence = functools.lru_cache(maxsize=None)(ucx_paths.feature_evidence)


def examine(declared: Any, found: Installation) -> Ucx:
    return Ucx(declared, found.prefix, found.version, _evidence(found))


def undeclared_features(external: Ucx, features: Sequence[str] = USUAL) -> Optional[str]:
    """Returns a note if an external has features that it does not declare.

    From 1.1, Spack takes a variant that an external does not declare to be off.
    """
    hidden = [f for f in features if external.evidence.get(f) and not external.declares(f)]
    if not hidden:
        return None
    return (
        f"The external UCX at {external.prefix} has {_variants(hidden)}, which packages.yaml does "
        f"not declare. Declare it as `spec: {external.true_spec}`."
    )


def _asked_of_ucx(binding: Any) -> List[str]:
    asked = [ours for ours in FORWARDED if binding.satisfies("+" + ours)]
    # UCXX always needs threads, and so has no such variant.
    if "thread_multiple" not in binding.variants:
        asked.append("thread_multiple")
    return [feature for ours in asked for feature in FORWARDED[ours]]


def _passed_over(
    binding: Any, site: Site, externals: Sequence[Ucx], takes: Callable[[str], bool]
) -> str:
    """Returns a note that Spack chose its own UCX over the site's, or raises if by mistake."""
    entries = ", ".join(str(entry.spec) for entry in site.entries)
    chosen = (
        f"packages.yaml has an external UCX ({entries}), but Spack chose its own build of UCX "
        f"{binding['ucx'].version}."
    )
    again = "install with --fresh; in an environment, `spack concretize --force --fresh` first."
    asked = _asked_of_ucx(binding)
    for ucx in externals:
        # A feature that cannot be told may well be there.
        suits = takes(ucx.version) and all(ucx.evidence.get(feature, True) for feature in asked)
        correction = undeclared_features(ucx, asked)
        if suits and correction:
            raise InstallError(f"{chosen}\n{correction}\nThen {again}")
    if not site.buildable:
        raise InstallError(
            f"{chosen}\nIt reused that one in spite of `buildable: false`. So {again}"
        )
    return f"{chosen} If that was not meant, set `buildable: false` for ucx, and {again}"


def review(
    spec: Any, found: Mapping[str, Installation], site: Site, takes: Callable[[str], bool]
) -> List[str]:
    """Stops if a binding's spec misdescribes UCX or hwloc, and else returns notes for its owner.

    `takes` tells whether the binding could have a UCX of that version.
    """
    used = examine(spec["ucx"], found["ucx"])
    _verify_ucx(used, spec)
    if "hwloc" in found:
        _verify_hwloc(spec["hwloc"], found["hwloc"])

    externals = []
    for entry in site.entries:
        # An entry that is not in use may name a prefix that this host lacks.
        with contextlib.suppress(ucx_paths.Error):
            if entry.prefix:
                externals.append(examine(entry.spec, ucx_paths.find_ucx(entry.prefix)))
    notes = _shortcomings(used, spec.name)
    if site.entries and not used.declared.external:
        notes.append(_passed_over(spec, site, externals, takes))
    return list(dict.fromkeys([*notes, *filter(None, map(undeclared_features, externals))]))
