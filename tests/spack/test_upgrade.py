"""What a site installed or solved with the released main, under today's repository."""

import json
import shutil

import pytest
from support.bindings import pip_installed_check
from support.commands import CHECKOUT
from support.installs import check
from support.modules import in_module_shell
from support.probes import NEW


@pytest.fixture(scope="module")
def apart(site):
    return site.with_own_store()


@pytest.fixture(scope="module")
def earlier(apart, first_release, wheel_external):
    """Installed by the released recipe, whose checkout is then gone."""
    checkout = shutil.copytree(first_release, apart.directory("released") / "checkout")
    environment = apart.binding("0.41.0 ~rdma", wheel_external, repo=checkout / "repos")
    environment.install()
    shutil.rmtree(checkout)
    environment.use_repo(CHECKOUT / "repos")
    assert environment.nodes("py-ucx-check") == []
    return environment


def test_its_module_loads_as_it_was_written_and_when_written_again(earlier):
    name = earlier.module()
    assert check(earlier)["transfer"]
    earlier.spack("module", "tcl", "refresh", "--yes-to-all", "--delete-tree")
    assert earlier.module() == name and check(earlier)["transfer"]


def test_spack_test_run_moves_data(earlier):
    assert "1 passed" in earlier.spack("test", "run", "--alias", "earlier", "py-ucx-py").output
    assert "echoed and verified" in earlier.spack("test", "results", "--logs", "earlier").output


def test_todays_check_reads_its_build_record(earlier):
    directory = earlier.site.directory("pip")
    command = pip_installed_check(directory)
    (record,) = earlier.prefix().glob("lib*/python*/site-packages/ucx_check/build.txt")
    stored = json.loads(record.read_text().partition("\n")[2])

    def todays(script, status=0):
        # Behind the module's own ucx_check, as a user's site-packages are.
        script = f'export PYTHONPATH="$PYTHONPATH:{command.parent.parent}"\n{script}'
        return in_module_shell("lmod", earlier, script, status=status).stdout

    assert todays(f"python3 {command} --version").startswith("ucx-py-check 0.")
    report = json.loads(todays(f"python3 {command} --json"))
    assert report["transfer"] and report["built_against"] == stored["ucx"]
    assert report["notes"] == stored["notes"] != []
    own = check(earlier)
    assert all(f in report["findings"] for f in own.pop("findings"))
    assert (own | {"transfer": report["transfer"]}).items() <= report.items()

    shutil.copytree(stored["binding_dir"], directory / "other/ucp")
    shadowed = todays(f'PYTHONPATH="{directory}/other:$PYTHONPATH" python3 {command}', status=1)
    assert f"not the one in {stored['binding_dir']}" in shadowed


def test_its_lock_file_installs_with_a_check_of_its_own(apart, first_release, wheel_external):
    environment = apart.binding("0.40.0 ~rdma", wheel_external, repo=first_release / "repos")
    locked = environment.solve()
    environment.use_repo(CHECKOUT / "repos")
    environment.install("--test=root")
    assert environment.solve() == locked and environment.nodes("py-ucx-check") == []
    report = check(environment)
    assert report["transfer"] and report["built_against"]["version"] == NEW


def test_a_new_solve_keeps_the_variants_and_the_modules_name(apart, earlier, wheel_external):
    todays = apart.binding("0.41.0 ~rdma", wheel_external)
    todays.install()
    before, after = (each.node("py-ucx-py")["parameters"] for each in (earlier, todays))
    assert before.items() <= after.items()
    assert todays.module().rpartition("-")[0] == earlier.module().rpartition("-")[0]
    script = f"module swap {earlier.module()} {todays.module()}; ucx-py-check --version"
    assert in_module_shell("lmod", earlier, script).stdout.startswith("ucx-py-check 0.")


@pytest.mark.sweep
def test_a_lock_file_from_before_tls_ucx_installs_and_says_that_it_lacks_that(
    apart, release_with_ucxx, wheel_external
):
    environment = apart.ucxx("py-ucxx ~rdma +dask", ucx=wheel_external)
    environment.use_repo(release_with_ucxx / "repos")
    locked = environment.solve()
    environment.use_repo(CHECKOUT / "repos")
    environment.install("--test=root")
    assert environment.solve() == locked and environment.nodes("py-ucx-dask") == []
    assert "1 passed" in environment.spack("test", "run", "py-ucx-check").output
    printed = in_module_shell("lmod", environment, "ucx-py-check dask").stdout
    assert "Dask was not tried over UCX" in printed


@pytest.mark.sweep
def test_a_lock_file_of_the_latest_release_installs_todays_command(
    apart, released, wheel_external
):
    environment = apart.ucxx("py-ucxx ~rdma +dask", ucx=wheel_external)
    environment.use_repo(released / "repos")
    locked = environment.solve()
    environment.use_repo(CHECKOUT / "repos")
    environment.install("--test=root")
    assert environment.solve() == locked and "cma" not in environment.node("py-ucxx")["parameters"]
    assert in_module_shell("lmod", environment, "ucx-dask --version").stdout.startswith(
        "ucx-dask 0."
    )


@pytest.mark.parametrize("release", ["released", "release_with_ucxx"])
@pytest.mark.sweep_all_but("released")
def test_a_stack_of_an_earlier_release_loads_and_passes_its_tests_and_todays_check(
    site, request, release, wheel_external
):
    environment = site.with_own_store().ucxx("py-ucxx ~rdma +dask", ucx=wheel_external)
    environment.use_repo(request.getfixturevalue(release) / "repos")
    environment.install()
    command = pip_installed_check(site.directory("pip"))
    script = f'PYTHONPATH="$PYTHONPATH:{command.parent.parent}" python3 {command} --json'
    report, own = (
        json.loads(in_module_shell("lmod", environment, script).stdout),
        check(environment),
    )
    for key in ("built_against", "variants", "notes"):
        assert report[key] == own[key]
    environment.use_repo(CHECKOUT / "repos")
    ours = ["py-ucxx", "py-ucx-check", *["py-ucx-dask"] * (release == "released")]
    assert f"{len(ours)} passed" in environment.spack("test", "run", *ours).output
