"""Run by `spack python`: prints the wheels that each kind of spec would get, with no solve."""

import itertools
import json

import spack.repo
import spack.spec

RELEASES = {
    "py-ucxx": {release: f"@={release}" for release in ("0.51.1", "0.52.0")},
    "py-rmm-wheels": {release: f"@={release}" for release in ("26.8.0", "26.10.0")},
    "py-cuda-core-wheels": {f"3.{minor}": f"^python@=3.{minor}.1" for minor in range(11, 15)},
}
TARGETS = {"x86_64": "zen3", "aarch64": "neoverse_v2"}

chosen = {}
for name, releases in RELEASES.items():
    recipe = spack.repo.PATH.get_pkg_class(name)
    for release, flavour, machine in itertools.product(releases, ("12", "13"), TARGETS):
        text = f"{name} cuda_major={flavour} target={TARGETS[machine]} {releases[release]}"
        chosen[f"{name} {release} {flavour} {machine}"] = sorted(
            resource.fetcher.url.rpartition("/")[2]
            for condition, resources in recipe.resources.items()
            if spack.spec.Spec(text).satisfies(condition)
            for resource in resources
        )
print(json.dumps(chosen))
