"""The files in deploy/, used as the manual says."""

import subprocess

import pytest
import yaml
from support import downloads
from support.commands import CHECKOUT, in_namespace, ucx_paths_command, wait_until
from support.deployed import UCX_PY, Deployed
from support.modules import SYSTEMS, in_module_shell
from support.probes import NEW, OLD
from support.spack_site import external, write_yaml

# What the module systems keep for themselves.
BOOKKEEPING = "^(_|LMOD_|MODULES_|LOADEDMODULES=)"


def on_vendor_ucx(site, prefix, **options):
    # With the tools, nothing but the environment keeps Spack from building a UCX.
    packages = {**site.only_solved(), **site.python_externals}
    packages["py-ucx-py"] = {"require": ["@0.38.0"]}
    mirrors = [site.standin_mirror("0.38.0", **options), site.sdist_mirror]
    environment = Deployed(site, "vendor-ucx", packages, mirrors, spec=UCX_PY)
    entry = ucx_paths_command("spack-external", "--prefix", prefix).stdout
    (environment.directory / "ucx.yaml").write_text(entry)
    return environment


@pytest.fixture(scope="session")
def interrupted(site):
    """On Debian's UCX, killed when every file is in the prefix and only the proof is to come."""
    marker = site.directory("marker") / "installed"
    wait = f"import time\nwhile not __import__('os').path.exists('{marker}.go'):\n"
    wait += f"    open('{marker}', 'w').close(); time.sleep(0.1)\n"

    def stall(tree):
        (tree / "ucp/core.py").write_text(wait + (tree / "ucp/core.py").read_text())

    environment = on_vendor_ucx(site, downloads.system_ucx(), alter=stall)
    own_processes = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = in_namespace(*own_processes, site.command, "-D", environment.directory, "install")
    with subprocess.Popen(
        command, env=environment.site.environ, stdin=subprocess.DEVNULL
    ) as spack:
        try:
            wait_until(lambda: marker.exists() or spack.poll() is not None, seconds=1800)
        finally:
            spack.kill()
    assert marker.exists()
    environment.after_kill = {
        "files": list(environment.prefix().glob("lib*/python*/site-packages/ucp-build.txt")),
        "load": environment.spack("load", "--sh", "py-ucx-py", status=None),
        "refresh": environment.spack("module", "tcl", "refresh", "--yes-to-all", status=None),
        "modules": list(environment.site.modules.glob("py-ucx-py/*")),
    }
    marker.with_suffix(".go").touch()
    environment.install()
    return environment


def test_an_interrupted_install_leaves_nothing_that_loads(interrupted):
    left = interrupted.after_kill
    assert left["files"] and left["load"].returncode != 0 and left["modules"] == []
    assert "matches no installed packages" in left["load"].stderr


def test_a_rerun_finishes_on_the_vendors_ucx(interrupted):
    report = interrupted.passing_report()
    assert report["built_against"]["prefix"] == "/usr" and "ib" in report["transports_built"]


@pytest.mark.parametrize("entry", ["no InfiniBand", "empty"])
@pytest.mark.sweep_all_but("InfiniBand")
def test_the_vendor_environment_never_falls_back(site, entry):
    environment = on_vendor_ucx(site, downloads.wheel_ucx(NEW))
    if entry == "empty":
        (environment.directory / "ucx.yaml").write_text("")
    # With static analysis, Spack cannot explain the lack of any UCX at all.
    analysis = f"concretizer:static_analysis:{entry != 'empty'}".lower()
    options = ["--config", analysis] if site.version >= (1, 0) else []
    error = environment.spack(*options, "concretize", status=1).stderr
    causes = ("Cannot build ucx", "external for 'ucx'") if entry == "empty" else ["py-ucx-py~rdma"]
    assert any(cause in error for cause in causes)
    # The entry is the only thing in the way.
    entry = ucx_paths_command("spack-external", "--prefix", downloads.system_ucx()).stdout
    (environment.directory / "ucx.yaml").write_text(entry)
    assert environment.node("ucx")["external"]["path"] == "/usr"


@pytest.mark.parametrize("name", ["spack-ucx", "vendor-ucx"])
def test_as_they_stand_the_environments_give_ucxx_on_the_ucx_of_their_name(site, name):
    entry = ucx_paths_command("spack-external", "--prefix", downloads.conda_ucx("1.22.0")).stdout
    declared = yaml.safe_load(entry)["packages"] if name == "spack-ucx" else {}
    environment = Deployed(site, name, {**site.only_solved(), **site.ucxx_externals, **declared})
    (environment.directory / "ucx.yaml").write_text(entry)
    assert environment.node("py-ucxx")["parameters"]["rdma"]
    assert ("external" in environment.node("ucx")) == (name == "vendor-ucx")


def test_the_job_script_checks_two_nodes(interrupted, cluster, tmp_path):
    def submit(*arguments, status):
        job = [CHECKOUT / "deploy/two-nodes.sbatch", *arguments]
        return cluster.submit(interrupted.site.modules, *job, cwd=tmp_path, status=status)

    passed = submit(interrupted.module(), "--require-transport", "tcp", status=0)
    assert "2 tasks on node1, node2" in passed
    for arguments in ([interrupted.module(), "--timeout=50"], ["--timeout", "50"]):
        assert "The data took tcp/eth0, not ib." in submit(*arguments, status=1)
    assert "There is no module py-ucxx, so py-ucx-py is checked" in submit(status=1)
    assert "`module use` on the directory of no-such" in submit("no-such", status=1)


@pytest.fixture(scope="session")
def two_builds(site):
    apart, builds = site.with_own_store(), []
    for version in (OLD, NEW):
        ucx = external(f"ucx@{version}+thread_multiple", downloads.wheel_ucx(version))
        environment = apart.binding("0.41.0 ~rdma", ucx)
        manifest = yaml.safe_load((environment.directory / "spack.yaml").read_text())
        manifest["spack"]["modules"]["default"]["roots"]["lmod"] = str(apart.root / "lua")
        write_yaml(environment.directory / "spack.yaml", manifest)
        environment.install()
        environment.spack("module", "lmod", "refresh", "--yes-to-all")
        builds.append(environment)
    return builds


@pytest.mark.parametrize("system, files", [*((name, "tcl") for name in SYSTEMS), ("lmod", "lua")])
def test_two_builds_can_be_swapped_and_unloading_restores_the_shell(two_builds, system, files):
    old, new = two_builds
    script = f"""
        variables() {{ env | grep -vE '{BOOKKEEPING}' | sort; }}
        before=$(variables)
        module load {old.module()}
        ucx-py-check --json | grep ucx_version
        module swap {old.module()} {new.module()}
        ucx-py-check --json | grep ucx_version
        [ -z "$LD_LIBRARY_PATH" ]
        module load {old.module()} || true
        [ "$(tr : '\\n' <<< "$LOADEDMODULES" | grep -c ^py-ucx-py/)" = 1 ]
        module unload py-ucx-py
        diff <(echo "$before") <(variables)"""
    modules = old.site.root / "lua/Core" if files == "lua" else old.site.modules
    output = in_module_shell(system, old, script, modules=modules, load=False).stdout
    assert output.split() == ['"ucx_version":', f'"{OLD}",', '"ucx_version":', f'"{NEW}",']
