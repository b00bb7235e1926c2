"""Run by `spack python`: prints what the recipe declares for each release, with no solve."""

import json

import spack.fetch_strategy
import spack.repo
import spack.spec

recipe = spack.repo.PATH.get_pkg_class("py-ucx-py")
releases = {}
for version, attributes in recipe.versions.items():
    spec = spack.spec.Spec(f"py-ucx-py@={version}")
    bounds = {}
    for condition, dependencies in recipe.dependencies.items():
        if spec.satisfies(condition):
            for name, dependency in dependencies.items():
                bounds.setdefault(name, spack.spec.Spec(name)).constrain(dependency.spec)
    releases[str(version)] = {
        "url": spack.fetch_strategy.for_package_version(recipe(spec), version).url,
        "sha256": attributes["sha256"],
        "bounds": {name: str(bound.versions) for name, bound in bounds.items()},
    }
print(json.dumps(releases))
