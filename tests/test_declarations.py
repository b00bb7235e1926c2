"""The digest, and the comparison of declared versions with real ones."""

import shutil
import sys

import pytest
from support.commands import HELPER, run
from support.spack_site import copy_checkout
from ucx_recipe import declarations, digest


def test_the_recipe_holds_the_digest_of_the_helper():
    assert f'HELPER_DIGEST = "{digest.compute()}"' in digest.RECIPE.read_text(), "make digest"


def test_the_digest_covers_all_that_the_recipe_runs_or_installs(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    recipe = checkout / "repos/packages/py-ucx-py/package.py"
    used = ["ucx_paths.py"]
    for package in ("ucx_check", "ucx_recipe"):
        used += [path.relative_to(HELPER) for path in (HELPER / package).glob("*.py")]
    recipes = set()
    for path in used:
        with open(checkout / "helper" / path, "a") as source:
            source.write("# changed\n")
        run(sys.executable, checkout / "helper/ucx_recipe/digest.py")
        recipes.add(recipe.read_text())
        shutil.copy(HELPER / path, checkout / "helper" / path)
    assert len(recipes - {digest.RECIPE.read_text()}) == len(used)


@pytest.mark.parametrize(
    "declared, found, same",
    [
        ("1.19.0", "1.19.0", True),
        ("1.19", "1.19.1", True),
        ("1.19.0-hpcx", "1.19.0", True),
        ("1.19.0.25", "1.19.0", True),
        ("git.v1.19.x=1.19", "1.19.0", True),
        ("master", "1.22.0", False),
        ("1.19.0", "1.19.1", False),
        ("1.1", "1.19.0", False),
        ("1.19", "1.13.1", False),
    ],
)
def test_versions_are_compared_as_numbers(declared, found, same):
    assert declarations._same_version(declared, found) == same
