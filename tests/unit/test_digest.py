"""The digest, through which the helper's files count in Spack's package hashes."""

import re
import sys

import pytest
import ucx_check
import ucx_dask
import ucx_tools
from support.commands import CHECKOUT, HELPER, run
from support.spack_site import copy_checkout
from ucx_recipe import InstallError, digest, ship


def digests_in(checkout):
    texts = [path.read_text() for path in checkout.glob("repos/packages/*/package.py")]
    return re.findall(r'HELPER_DIGEST = "(.*)"', "".join(texts))


def test_the_recipes_hold_the_digest_of_the_helper():
    assert digests_in(CHECKOUT) == [digest.compute()], "make digest"


def test_a_recipe_with_another_digest_is_refused():
    with pytest.raises(InstallError, match="make digest"):
        digest.verify("0" * 64)


def test_make_digest_rewrites_it(tmp_path):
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
    ship.check(str(tmp_path / "bin"), str(tmp_path / "site"), sys.executable)
    ship.dask_backend(str(tmp_path / "bin"), str(tmp_path / "site"), sys.executable, "0")
    listing = ["find", "-type", "f", "-not", "-name", "*.pyc", "-not", "-path", "*-info/*"]
    installed = run(*listing, cwd=tmp_path / "site").stdout.split()
    sources = run(*listing, "-not", "-path", "./ucx_tools/*", cwd=helper).stdout.split()
    assert {path for path in sources if path.startswith(("./ucx_check/", "./ucx_dask/"))} == set(
        installed
    )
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


@pytest.mark.parametrize("name", ["py-ucx-check", "py-ucx-dask"])
def test_the_commands_and_the_recipes_of_our_code_have_one_version(name):
    recipes = CHECKOUT / "repos/packages"
    version = ucx_check.__version__
    assert re.findall(r' version\("(.*?)"', (recipes / name / "package.py").read_text()) == [
        version
    ]
    assert ucx_tools.__version__ == ucx_dask.__version__ == version
    # Or Spack could reuse an older one.
    for binding in ("py-ucx-py", "py-ucxx"):
        bounds = re.findall(rf'"{name}@([\d.]+):', (recipes / binding / "package.py").read_text())
        assert {(bound + ".0")[: len(version)] for bound in bounds} == {version}


def test_code_that_has_changed_since_the_release_has_a_higher_version(released):
    def code(checkout):
        files = (checkout / "helper").glob("ucx_[cd]*/**/*.py")
        return {path.relative_to(checkout): path.read_bytes() for path in files}

    def version(checkout):
        text = (checkout / "helper/ucx_check/__init__.py").read_text()
        return [int(n) for n in re.search(r'__version__ = "(.*)"', text)[1].split(".")]

    assert code(CHECKOUT) == code(released) or version(CHECKOUT) > version(released)
