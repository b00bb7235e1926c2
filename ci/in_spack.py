"""Answers ci/matrix.py from Spack's own modules. `spack python` runs it, even on Python 3.6.

Usage: in_spack.py cells MATRIX matrix|releases OUTPUT SHARD SHARDS [SPEC...]
       in_spack.py checksums|python_cap
"""

import json
import os
import sys
import tempfile
from typing import Any, Dict, Iterator, Tuple

import spack.environment
import spack.error
import spack.fetch_strategy
import spack.repo
import spack.stage
import spack.util.spack_yaml
from spack.spec import Spec

BINDINGS = ("py-ucx-py", "py-ucxx")
# The releases that a Spack cannot solve, and what it lacks for them. UCXX's numbers go on from
# UCX-Py's.
OUT_OF_REACH = {(0, 23): ("@0.42:", "nvidia-ml-py 12"), (1, 0): ("@0.52:", "UCX 1.19")}


def _describe(spec: Spec) -> Dict[str, str]:
    """Returns the arguments of the spec's `stages.Cell`."""
    releases, lacking = OUT_OF_REACH.get(spack.spack_version_info[:2], ("@:", ""))
    return {
        "spec": str(spec),
        "package": spec.name,
        "lacking": lacking if spec.satisfies(releases) else "",
    }


def cells(matrix: str, source: str, output: str, shard: str, shards: str, *selectors: str) -> None:
    """Writes the cells that were asked for, and the matrix's other settings, as JSON."""
    with open(matrix, encoding="utf-8") as file:
        manifest = spack.util.spack_yaml.load(file)["spack"]
    lists = {key: manifest.pop(key, []) for key in ("definitions", "specs")}
    if source == "releases":
        recipes = map(spack.repo.PATH.get_pkg_class, BINDINGS)
        lists = {"specs": [f"{r.name}@{v}" for r in recipes for v in sorted(r.versions)]}
    with tempfile.TemporaryDirectory() as directory:
        with open(os.path.join(directory, "spack.yaml"), "w") as file:
            json.dump({"spack": lists}, file)
        specs = list(spack.environment.Environment(directory).user_specs)

    wanted = [Spec(selector) for selector in selectors]
    for selector in wanted:
        if not any(spec.satisfies(selector) for spec in specs):
            sys.exit(f"No cell satisfies `{selector}`. `ci/matrix.py list` shows them.")
    chosen = [spec for spec in specs if not wanted or any(map(spec.satisfies, wanted))]
    releases = sorted({spec.versions for spec in chosen})[int(shard) - 1 :: int(shards)]
    described = {str(spec): _describe(spec) for spec in chosen if spec.versions in releases}
    with open(output, "w") as file:
        json.dump({"cells": list(described.values()), "settings": manifest}, file)


def downloads() -> Iterator[Tuple[str, Any]]:
    """Yields each source and each resource of this repository, with its fetcher."""
    for name in spack.repo.PATH.get_repo("ucxpy").all_package_names():
        recipe = spack.repo.PATH.get_pkg_class(name)
        for version in recipe.versions if recipe.has_code else ():
            package = recipe(Spec(f"{name}@={version}"))
            yield f"{name}@{version}", spack.fetch_strategy.for_package_version(package, version)
        for resources in recipe.resources.values():
            yield from ((os.path.basename(each.fetcher.url), each.fetcher) for each in resources)


def checksums() -> None:
    """Verifies every download, since `spack checksum --verify` passes over a missing one."""
    failures = []
    for title, fetcher in downloads():
        try:
            with spack.stage.Stage(fetcher, keep=False) as stage:
                stage.fetch()
                # The fetcher's own check, which no setting turns off.
                fetcher.check()
            print(f"{title}: verified")
        except spack.error.SpackError as error:
            failures.append(f"{title}: {fetcher.url}: {error.message}")
    sys.exit("\n".join(failures) or 0)


def python_cap() -> None:
    """Fails if Spack has a Python above the recipe's cap, which no cell would ever ask for."""
    recipe, python = map(spack.repo.PATH.get_pkg_class, (BINDINGS[0], "python"))
    newest = max(version for version in python.versions if not version.isdevelop())
    release = Spec(f"{BINDINGS[0]}@={max(recipe.versions)}")
    for condition, dependencies in recipe.dependencies.items():
        if release.satisfies(condition) and "python" in dependencies:
            if not newest.satisfies(dependencies["python"].spec.versions):
                sys.exit(
                    f"Python {newest} is above the recipe's cap. Raise it, and run the matrix."
                )


if sys.argv[1] == "cells":
    cells(*sys.argv[2:])
else:
    {"checksums": checksums, "python_cap": python_cap}[sys.argv[1]]()
