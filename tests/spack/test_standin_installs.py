"""The real recipe, over the stand-in, with decoys wherever a UCX can lie."""

import json
import shutil
from pathlib import Path

import pytest
import ucx_paths
from support import downloads
from support.commands import BARE_ENV, CHECKOUT, isolated, run, with_mount
from support.installs import assert_works, check, decoys, probe
from support.modules import in_module_shell
from support.probes import NEW, OLD, PROBE, assert_bound_to
from support.spack_site import copy_checkout, external
from support.standin import lay_out


@pytest.mark.parametrize(
    "spec, layout",
    [
        ("0.16.0 ~rdma", "moved"),
        ("0.22.0", "usr"),
        ("0.27.0 ~rdma", "lib64"),
        ("0.30.0 ~rdma", "moved"),
    ],
)
@pytest.mark.sweep_all_but("0.22.0")
def test_older_era_installs_loads_and_moves_data(site, request, spec, layout):
    if layout == "usr":
        declared = request.getfixturevalue("system_external")
    else:
        prefix = downloads.lib64_ucx(NEW) if layout == "lib64" else downloads.wheel_ucx(NEW)
        declared = external(f"ucx@{NEW}+thread_multiple", prefix)
    site.require_old_python()
    hwloc = ucx_paths.find_hwloc(downloads.system_hwloc()) if spec < "0.25" else None
    packages = {"hwloc": external(f"hwloc@{hwloc.version}", hwloc.prefix)} if hwloc else {}
    environment = site.binding(spec, declared, packages=packages)
    environment.install(environ=decoys())
    assert_works(environment, ucx_paths.find_ucx(declared["externals"][0]["prefix"]), hwloc)


@pytest.fixture(scope="session")
def newest(site, wheel_external):
    """Installed from a checkout that is then taken away, with the decoys let into the build."""
    checkout = copy_checkout(site.directory("checkout") / "gone")
    environment = site.binding(f"{site.newest} ~rdma", wheel_external, repo=checkout / "repos")
    environment.install("--dirty", "--test=root", environ=decoys())
    shutil.rmtree(checkout)
    environment.use_repo(CHECKOUT / "repos")
    return environment


def test_newest_era_needs_nothing_from_the_checkout(newest):
    assert_works(newest, ucx_paths.find_ucx(downloads.wheel_ucx(NEW)))


def test_install_time_test_moves_data(newest):
    log = (newest.prefix() / ".spack/install-time-test-log.txt").read_text()
    assert "echoed and verified" in log


def test_spack_test_run_moves_data(newest):
    newest.spack("test", "run", "--alias", "good", "py-ucx-py")
    assert "echoed and verified" in newest.spack("test", "results", "--logs", "good").output


def test_spack_test_run_fails_when_no_data_moves(newest):
    run_tests = ["test", "run", "--alias", "bad", "py-ucx-py"]
    assert "1 failed" in newest.spack(*run_tests, environ={"UCX_TLS": "self"}, status=1).output
    assert "No data moved" in newest.spack("test", "results", "--logs", "bad").output


def test_the_check_is_a_package_of_its_own_that_passes_its_test(newest):
    assert not (newest.prefix() / "bin").exists()
    command = in_module_shell("lmod", newest, "command -v ucx-py-check").stdout
    assert command == f"{newest.prefix('py-ucx-check')}/bin/ucx-py-check\n"
    assert "1 passed" in newest.spack("test", "run", "py-ucx-check").output
    # Users cannot write there, so each task would compile it again.
    sources = list(newest.prefix("py-ucx-check").glob("lib*/python*/site-packages/**/*.py"))
    assert sources and all(list(s.parent.glob(f"__pycache__/{s.stem}.*.pyc")) for s in sources)


def test_a_job_that_resets_pythonpath_does_not_pass_on_another_ucp(newest):
    other = newest.site.directory("other")
    (installed,) = newest.prefix().glob("lib*/python*/site-packages/ucp")
    shutil.copytree(installed, other / "ucp")
    script = 'PYTHONPATH="${PYTHONPATH//"$OWN"/"$OTHER"}" ucx-py-check'
    environ = {"OWN": str(installed.parent), "OTHER": str(other)}
    output = in_module_shell("lmod", newest, script, environ, status=1).stdout
    assert f"`import ucp` gives {other}/ucp/__init__.py, not the one in {installed}" in output


def test_in_a_view_the_check_finds_the_binding_and_its_record(site, wheel_external, newest):
    environment = site.binding(f"{site.newest} ~rdma", wheel_external)
    view = environment.directory / "view"
    environment.install()
    environment.spack("env", "view", "enable", view)
    assert list(view.glob("lib*/python*/site-packages/ucx_check/worker/traffic.py"))
    # Externals are not in a view.
    numpy = Path(environment.node("py-numpy")["external"]["path"]).glob("lib/*/site-packages")
    env = {"PATH": f"{view}/bin:{BARE_ENV['PATH']}", "PYTHONPATH": str(*numpy)}
    report = json.loads(isolated(view / "bin/ucx-py-check", "--json", env=env).stdout)
    assert report["binding_path"].startswith(str(view.resolve()))
    assert report["transfer"] and report["built_against"]["version"] == NEW


def test_spack_load_puts_the_check_on_path(newest):
    loaded = newest.spack("load", "--sh", "py-ucx-py", environ=BARE_ENV).stdout
    result = isolated("sh", "-c", loaded + "\nucx-py-check", env=BARE_ENV)
    assert "echoed and verified" in result.stdout


def test_module_names_its_ucx_and_sets_no_library_path(newest):
    assert f"-ucx{NEW}-" in newest.module()
    variables = in_module_shell("lmod", newest, "env").stdout
    assert "\nLD_LIBRARY_PATH=" not in variables and "\nUCX_" not in variables


@pytest.mark.sweep
def test_shm_is_for_the_binding_alone(site, wheel_external, newest):
    if site.newest < "0.44":
        pytest.skip("Spack 0.23 has no nvidia-ml-py 12")
    environment = site.binding("0.44.0 ~rdma +shm", wheel_external)
    environment.install()
    assert check(environment)["transfer"]["transports"] == ["sysv/memory"]
    assert check(newest)["transfer"]["transports"] == ["tcp/eth0"]
    assert "\nUCX_" not in in_module_shell("lmod", environment, "env").stdout


@pytest.mark.sweep
def test_ucx_in_a_directory_that_the_wrapper_treats_as_the_systems(site):
    """As /usr/lib64 is on Red Hat. This one has no ucx_info, either."""
    wheel = downloads.wheel_ucx(NEW)
    mounts = with_mount(wheel / "lib", "/usr/local/lib")
    mounts += with_mount(wheel / "include", "/usr/local/include")
    environment = site.binding(
        "0.41.0 ~rdma", external(f"ucx@{NEW}+thread_multiple", "/usr/local")
    )
    environment.install(wrap=mounts)
    loaded = environment.spack("load", "--sh", "py-ucx-py").stdout
    output = isolated(*mounts, "sh", "-c", loaded + '\npython3 -c "$0"', PROBE).stdout
    assert_bound_to(
        json.loads(output), ucx_paths.find_ucx(wheel)._replace(lib_dir="/usr/local/lib")
    )


def test_install_fails_when_the_binding_loads_another_ucx(site, wheel_external):
    library = downloads.wheel_ucx(OLD) / "lib/libucp.so.0"

    def preload(tree):
        init = tree / "ucp/__init__.py"
        init.write_text(f"import ctypes; ctypes.CDLL({str(library)!r})\n" + init.read_text())

    environment = site.binding("0.37.0 ~rdma", wheel_external, alter=preload)
    output = environment.failed_install()
    assert f"{library} is loaded in place of" in output


def test_an_edit_that_does_not_match_stops_the_build(site, wheel_external):
    def drop_the_flag(tree):
        setup = tree / "setup.py"
        setup.write_text(setup.read_text().replace(', "-Werror"', ""))

    environment = site.binding("0.36.0 ~rdma", wheel_external, alter=drop_the_flag)
    output = environment.failed_install()
    assert 'must match exactly once, but /"-Werror"/ matches 0 times' in output


@pytest.mark.sweep
def test_spack_develop_gets_every_edit_and_keeps_its_tree(site, wheel_external):
    tree = lay_out("0.40.0", site.directory("develop") / "ucx-py")
    pristine = shutil.copytree(tree, tree.with_name("pristine"))
    environment = site.binding("0.40.0 ~rdma", wheel_external)
    environment.spack("develop", "--no-clone", "--path", tree, "py-ucx-py@0.40.0")
    environment.install()
    assert_works(environment, ucx_paths.find_ucx(downloads.wheel_ucx(NEW)))
    # Spack leaves its own markers and a link to the stage.
    run("diff", "--recursive", "--exclude=.spack*", "--exclude=build-*", pristine, tree)
    assert (tree / "docs").is_dir()


def test_under_a_sites_runpath_policy_the_specs_ucx_is_still_loaded(site, wheel_external):
    policy = {"shared_linking": {"type": "runpath"}}
    environment = site.binding("0.35.0 ~rdma", wheel_external, config=policy)
    environment.install()
    assert_bound_to(
        probe(environment, environ=decoys()), ucx_paths.find_ucx(downloads.wheel_ucx(NEW))
    )


@pytest.mark.sweep
def test_a_store_whose_paths_are_too_long_for_a_shebang(site, wheel_external):
    apart = site.with_own_store()
    padded = {"install_tree": {"root": str(apart.root / "store"), "padded_length": 300}}
    environment = apart.binding("0.41.0 ~rdma", wheel_external, config=padded)
    environment.install("--test=root")
    assert check(environment)["ok"]
