"""The digest, through which the helper's files count in Spack's package hashes."""

import re
import sys

import pytest
import ucx_check
import ucx_tools
from support.commands import CHECKOUT, HELPER, run
from support.spack_site import copy_checkout
from ucx_recipe import digest, ship_check


def digests_in(checkout):
    """Of each recipe that loads the helper."""
    texts = [path.read_text() for path in checkout.glob("repos/packages/*/package.py")]
    return [re.search(r'HELPER_DIGEST = "(.*)"', text)[1] for text in texts if "helper(" in text]


def test_the_recipes_hold_the_digest_of_the_helper():
    assert set(digests_in(CHECKOUT)) == {digest.compute()}, "make digest"


def test_make_digest_rewrites_every_recipe(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    (checkout / "helper/ucx_check/new/deep").mkdir(parents=True)
    (checkout / "helper/ucx_check/new/deep/module.py").touch()
    run("make", "digest", f"PYTHON={sys.executable}", cwd=checkout)
    (new,) = set(digests_in(checkout))
    assert new != digest.compute()


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """A copy, which the digest is taken of."""
    before = digest.compute()
    monkeypatch.setattr(digest, "HELPER", copy_checkout(tmp_path / "checkout") / "helper")
    assert digest.compute() == before
    return digest.HELPER


def test_the_digest_covers_all_that_the_recipes_run_or_install(helper, tmp_path):
    """The files are listed by other means than the digest's own."""
    ship_check.install(str(tmp_path / "bin"), str(tmp_path / "site"), sys.executable)
    listing = ["find", "-type", "f", "-not", "-name", "*.pyc"]
    installed = run(*listing, cwd=tmp_path / "site").stdout.split()
    sources = run(*listing, "-not", "-path", "./ucx_tools/*", cwd=helper).stdout.split()
    assert {path for path in sources if path.startswith("./ucx_check/")} == set(installed)
    assert {"./ucx_paths.py", "./ucx_check/worker/traffic.py"} < set(sources)
    before = digest.compute()
    for path in sources:
        (helper / path).write_text((HELPER / path).read_text() + "# changed\n")
        assert digest.compute() != before, path
        (helper / path).write_text((HELPER / path).read_text())
        assert digest.compute() == before


def test_a_rename_counts_and_the_command_ucx_paths_does_not(helper):
    before = digest.compute()
    (helper / "ucx_tools/cli.py").write_text("")
    assert digest.compute() == before
    (helper / "ucx_check/cli.py").rename(helper / "ucx_check/cli2.py")
    assert digest.compute() != before


def test_the_commands_and_the_checks_recipe_have_one_version():
    recipe = (CHECKOUT / "repos/packages/py-ucx-check/package.py").read_text()
    assert re.findall(r' version\("(.*?)"', recipe) == [ucx_check.__version__]
    assert ucx_tools.__version__ == ucx_check.__version__
