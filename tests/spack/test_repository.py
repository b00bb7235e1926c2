"""What the repository declares, and how Spack takes it in."""

import json
import shutil
from pathlib import Path

import pytest
from support import downloads
from support.commands import CHECKOUT, RELEASES, run
from support.spack_site import copy_checkout, external

RECIPES = sorted(path.name for path in (CHECKOUT / "repos/packages").iterdir())
ANY = ":"
# For each dependency, its bound from each minor release on. None is no dependency.
BOUNDS = {
    "python": {16: "3.8:3.11", 32: "3.9:3.11", 34: "3.9:3.14", 40: "3.10:3.14"},
    "py-cython": {16: "0.29.14:", 20: "0.29.14:0.29", 34: "3:"},
    "py-setuptools": {16: ANY, 29: "64:"},
    "py-versioneer": {16: None, 29: "0.24:", 31: None},
    "py-numpy": {16: ANY, 32: "1.21:", 37: "1.23:", 40: "1.23:2"},
    "py-psutil": {16: ANY, 29: None},
    "py-pynvml": {16: ANY, 26: "11.4.1:", 41: "11.4.1:11", 42: "12"},
    "py-ucx-check": {16: "0.4:"},
    "py-distributed": {16: None},
    "ucx": {16: "1.9:", 25: "1.11.1:", 40: "1.15:"},
    "hwloc": {16: ":2", 25: None},
}


def describe(environment):
    script = Path(__file__).with_name("describe_recipe.py")
    return json.loads(environment.spack("python", script).stdout)


@pytest.fixture(scope="session")
def declared(site):
    return describe(site.environment())


def test_every_release_has_its_published_address_and_checksum(declared):
    assert len(RELEASES) == 29
    for version, release in RELEASES.items():
        url = f"https://github.com/rapidsai/ucx-py/archive/{release['tag']}.tar.gz"
        assert (declared[version]["url"], declared[version]["sha256"]) == (url, release["sha256"])


@pytest.mark.parametrize("name", BOUNDS)
def test_bounds(declared, name):
    for version, release in declared.items():
        since = max(minor for minor in BOUNDS[name] if minor <= int(version.split(".")[1]))
        assert release["bounds"].get(name) == BOUNDS[name][since], version


def test_a_new_release_takes_one_line(site, declared):
    checkout = copy_checkout(site.directory("next") / "checkout")
    recipe = checkout / "repos/packages/py-ucx-py/package.py"
    line = f'    version("0.45.0", sha256="{"0" * 64}")\n'
    recipe.write_text(recipe.read_text().replace("    version(", line + "    version(", 1))
    added = describe(site.environment(repo=checkout / "repos"))["0.45.0"]
    assert added["url"].endswith("/archive/v0.45.00.tar.gz")
    assert added["bounds"] == declared["0.44.0"]["bounds"]


def test_loading_the_recipes_reads_no_helper_and_runs_no_program(site):
    """With an external that is declared bare, which a refusal might want to examine."""
    environment = site.environment(
        packages={"ucx": external("ucx@1.22.0", downloads.conda_ucx("1.22.0"))}
    )
    script = Path(__file__).with_name("load_recipes.py")
    assert environment.spack("python", script, *RECIPES).stdout == "[]\n"


def test_audit_is_clean(site):
    result = site.environment().spack("audit", "packages", *RECIPES, status=None)
    if site.version < (1, 0):
        assert "py-nvidia-ml-py@12" in result.output
    else:
        assert result.returncode == 0, result.output
        assert "passed" in result.output and "issue" not in result.output


def private_config(site):
    directory = site.directory("config") / "user"
    return {"SPACK_USER_CONFIG_PATH": str(shutil.copytree(site.user_config, directory))}


def test_repo_add_takes_the_directory_without_a_warning(site):
    environ = private_config(site)
    added = site.spack("repo", "add", "--scope", "user", "repos", environ=environ, cwd=CHECKOUT)
    info = site.spack("info", "py-ucx-py", environ=environ)
    assert "0.44.0" in info.stdout and "BSD-3-Clause" in info.stdout
    assert added.stderr == info.stderr == ""


def test_repo_add_takes_a_git_url_and_brings_the_helper(site):
    if site.version < (1, 0):
        pytest.skip("Spack 0.23 cannot add a repository by URL")
    origin = copy_checkout(site.directory("git") / "origin")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run("git", *step, cwd=origin)
    environ, clone = private_config(site), origin.with_name("clone")
    site.spack("repo", "add", "--scope", "user", origin.as_uri(), clone, environ=environ)
    found = site.spack("location", "--package-dir", "py-ucx-py", environ=environ).stdout.strip()
    assert Path(found) == clone / "repos/packages/py-ucx-py"
    assert (clone / "helper/ucx_paths.py").exists()


@pytest.mark.sweep
def test_a_changed_helper_is_refused_until_it_changes_the_hash(site, wheel_external):
    checkout = copy_checkout(site.directory("changed") / "checkout")

    def environment():
        # Spack builds nothing that its store has already.
        return site.with_own_store().binding(
            "0.39.2 ~rdma", wheel_external, repo=checkout / "repos"
        )

    with open(checkout / "helper/ucx_check/worker/traffic.py", "a") as source:
        source.write("# changed\n")
    before = environment()
    assert f"{checkout}/helper has changed" in before.failed_install()
    run("make", "digest", cwd=checkout)
    after = environment()
    for name in ("py-ucx-py", "py-ucx-check"):
        assert after.node(name)["hash"] != before.node(name)["hash"]


def test_without_the_helper_only_the_build_fails_and_says_why(site, wheel_external):
    checkout = copy_checkout(site.directory("partial") / "checkout")
    shutil.rmtree(checkout / "helper")
    environment = site.binding("0.39.2 ~rdma", wheel_external, repo=checkout / "repos")
    assert environment.node("py-ucx-py")["version"] == "0.39.2"
    output = " ".join(environment.failed_install().split())
    assert f"{checkout}/helper/ucx_recipe/loader.py is missing" in output
    assert "needs the helper/ directory" in output
