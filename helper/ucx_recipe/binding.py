"""Holds what the recipes of the two bindings share. Of these modules, it alone needs Spack."""

import functools
import os
import sys
import tempfile
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Union

import spack.config
import spack.package
import spack.spec
import spack.util.module_cmd
from ucx_paths import Installation

from . import externals, link, record

MODULES = {"py-ucx-py": "ucp", "py-ucxx": "ucxx"}
# Spack gives these to every package.
BUILT_IN_VARIANTS = ("build_system", "dev_path", "patches")


class Review(NamedTuple):
    installations: Dict[str, Installation]
    # What their owner should know.
    notes: List[str]
    variants: Dict[str, Union[bool, str]]


def _entries() -> Iterator[externals.Entry]:
    for entry in spack.config.CONFIG.get("packages:ucx:externals", []):
        prefix = entry.get("prefix")
        yield externals.Entry(spack.spec.Spec(entry["spec"]), prefix, entry.get("modules") or [])


def _located(entry: externals.Entry) -> externals.Entry:
    if entry.prefix:
        return entry
    return entry._replace(prefix=spack.util.module_cmd.path_from_modules(entry.modules))


def _takes_ucx(spec: Any, version: str) -> bool:
    """Returns whether the recipe's bounds let this very binding have a UCX of that version."""
    candidate = spack.spec.Spec(f"ucx@={version}").versions
    for condition, dependencies in spec.package.dependencies.items():
        if "ucx" in dependencies and spec.satisfies(condition):
            if not candidate.satisfies(dependencies["ucx"].spec.versions):
                return False
    return not any(
        candidate.satisfies(ucx.versions) and not ucx.variants
        for condition, conflicts in spec.package.conflicts.items()
        for conflict, _ in conflicts
        for ucx in conflict.dependencies("ucx")
        if spec.satisfies(condition)
    )


@functools.lru_cache(maxsize=None)
def review(spec: Any) -> Review:
    """Stops the install if the spec misdescribes UCX or hwloc, and else returns what it found.

    The cache lasts for one build, since Spack gives each a process of its own.
    """
    found = link.installations(spec)
    site = externals.Site(
        [_located(entry) for entry in _entries()],
        spack.config.CONFIG.get("packages:ucx:buildable", True),
    )
    notes = externals.review(spec, found, site, functools.partial(_takes_ucx, spec))
    own = (name for name in spec.variants if name not in BUILT_IN_VARIANTS)
    return Review(found, notes, {name: spec.variants[name].value for name in own})


def set_up_build(spec: Any, env: Any, site_dir: str) -> None:
    # Up to Spack 1.1, only what setup_build_environment prints reaches the terminal.
    for note in review(spec).notes:
        print("==> Warning:", note, file=sys.stderr)
    # The proof imports what was installed, and Spack adds only the dependencies.
    env.prepend_path("PYTHONPATH", site_dir)


def check_prefix(spec: Any) -> str:
    """Returns the check's prefix: the binding's own, if it was solved without py-ucx-check."""
    checks = spec.dependencies("py-ucx-check")
    return str(checks[0].prefix if checks else spec.prefix)


def check(spec: Any, python: Callable[..., object], *options: str, **extra_env: str) -> None:
    # Through Python, because Spack mends a long #! line only after the install.
    command = [os.path.join(check_prefix(spec), "bin", "ucx-py-check")]
    if spec.satisfies("+dask"):
        command.append("dask")
    # In the source tree, the check would find that the source hides the installed binding.
    with tempfile.TemporaryDirectory() as empty, spack.package.working_dir(empty):
        # --local, because Spack itself may be one of several tasks of an srun.
        python(*command, "--binding", MODULES[spec.name], "--local", *options, extra_env=extra_env)


def record_and_prove(spec: Any, python: Callable[..., object], site_dir: str) -> None:
    record.write(site_dir, MODULES[spec.name], *review(spec))
    # Build hosts may have no network; --test=root goes on to move data.
    check(spec, python, "--no-transfer", PY_UCX_CHECK_FOR_BUILD="1")
