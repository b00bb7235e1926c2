"""The published wheels of UCXX, through real Spack, with checksums on."""

import json
import re
import shutil
from pathlib import Path

import pytest
import ucx_paths
import yaml
from support import downloads
from support.commands import BARE_ENV, CHECKOUT, isolated, ucx_paths_command
from support.deployed import Deployed
from support.installs import check, decoys
from support.modules import SYSTEMS, in_module_shell
from support.probes import MOCK_CUPY, NEW, assert_bound_to, copied_by_ipc, mock_gpus
from support.spack_site import RDMA, external, write_yaml

# As another package of RAPIDS would, it first has libucxx load what it needs.
PROBE = """
import json, re, libucxx
if "FIRST" in __import__("os").environ: libucxx.load_library()
import ucxx
version = "%d.%d.%d" % ucxx.get_ucx_version()
homes = set(re.findall(r" (/.*)/lib(uc[ptsm])\\.so", open("/proc/self/maps").read()))
print(json.dumps({"headers": version, "loaded": version, "homes": sorted(homes)}))
"""


def wheels_decoys():
    """UCXX's loader reaches for a libucx wheel only if librmm is there too."""
    return {**decoys(), "PYTHONPATH": str(downloads.ucxx_site())}


@pytest.fixture(scope="module")
def plain(site, wheel_external):
    """Python's own prefix holds UCX 1.15, and /usr may hold another."""
    environment = site.ucxx("py-ucxx ~rdma", ucx=wheel_external)
    environment.install("--dirty", "--test=root", environ=decoys())
    return environment


@pytest.mark.parametrize("first", [{}, {"FIRST": "1"}], ids=["ucxx", "libucxx"])
def test_it_loads_the_specs_ucx_among_decoys(plain, first):
    environ = {**wheels_decoys(), "PROBE": PROBE, **first}
    facts = json.loads(in_module_shell("lmod", plain, 'python3 -c "$PROBE"', environ).stdout)
    assert_bound_to(facts, ucx_paths.find_ucx(downloads.wheel_ucx(NEW)))


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_check_passes_against_its_record_and_shows_the_variants(plain, system):
    report = check(plain, system, decoys())
    assert (report["binding"], report["built_against"]["version"]) == ("ucxx", NEW)
    assert report["transfer"]["transports"] == ["tcp/eth0"]
    off = dict.fromkeys(["cuda", "dask", "rdma", "shm"], False)
    assert report["variants"] == {**off, "cuda_major": "12"}
    assert [f["name"] for f in report["findings"] if f["verdict"] != "ok"] == [
        "other ucx",
        "build",
    ]


def test_the_install_proves_itself_and_brings_no_cuda(plain):
    log = (plain.prefix() / ".spack/install-time-test-log.txt").read_text()
    assert "echoed and verified" in log and not re.search(r"(?m)^python +warn", log)
    assert "1 passed" in plain.spack("test", "run", "py-ucxx").output
    assert [node["name"] for node in plain.solve().values() if "cuda" in node["name"]] == []
    (site_packages,) = plain.prefix().glob("lib*/python*/site-packages")
    installed = {path.name for path in site_packages.iterdir() if "-info" not in path.name}
    assert installed == {"ucxx", "libucxx", "ucxx-build.txt"}


def test_a_preloaded_ucx_or_another_ucxx_fails_the_check(plain):
    foreign = downloads.lib64_ucx(NEW) / "lib64/libucp.so.0"
    (problem,) = check(plain, environ={"LD_PRELOAD": str(foreign)}, status=1)["problems"]
    assert f"{foreign} is loaded in place of" in problem
    script = f'PYTHONPATH="{downloads.ucxx_site()}:$PYTHONPATH" ucx-py-check'
    assert "`import ucxx` gives" in in_module_shell("lmod", plain, script, status=1).stdout


def test_without_dask_the_check_names_the_variant(plain):
    output = in_module_shell("lmod", plain, "ucx-py-check dask", status=1).stdout
    assert "No module named 'dask'" in output and "Install py-ucxx+dask" in output


@pytest.fixture(scope="module")
def loaded_up(site):
    ucx = external(f"ucx@{NEW}+thread_multiple+cuda+cma", downloads.wheel_ucx(NEW))
    environment = site.ucxx("py-ucxx ~rdma +shm +cuda +dask cuda_major=13", ucx=ucx)
    environment.spack("env", "view", "enable", environment.directory / "view")
    environment.install()
    return environment


def test_cuda_brings_cuda_core_of_the_same_flavour_and_shm_takes_shared_memory(loaded_up):
    code = "import cuda.bindings, cuda.core, importlib.metadata as m; cuda.core.Device; "
    code += "print(cuda.bindings.__version__, m.version('ucxx-cu13'), m.version('libucxx-cu13'))"
    printed = in_module_shell("lmod", loaded_up, 'python3 -c "$CODE"', {"CODE": code}).stdout
    assert printed.split() == ["13.5.1", "0.52.0", "0.52.0"]
    assert check(loaded_up)["transfer"]["transports"] == ["sysv/memory"]


def test_cuda_with_dask_brings_a_dask_cuda_whose_cluster_moves_gpu_arrays(loaded_up):
    code = "import rmm, importlib.metadata as m; print(*map(m.version, ['rmm-cu13', 'dask-cuda']))"
    printed = in_module_shell("lmod", loaded_up, 'python3 -c "$CODE"', {"CODE": code}).stdout
    assert printed.split() == ["26.10.0"] * 2
    home = loaded_up.site.directory("gpus")
    home.chmod(0o777)
    for file in ("gpu_scenarios.py", "cluster_scenarios.py"):
        shutil.copy(CHECKOUT / "tests/dask" / file, home)
    shutil.copy(MOCK_CUPY / "cupy.py", home)
    environ = {name: str(value) for name, value in {**mock_gpus(home), "HOME": home}.items()}
    in_module_shell("lmod", loaded_up, "cd; python3 gpu_scenarios.py local_cuda_cluster", environ)
    assert copied_by_ipc(home) >= 16 << 20


def test_cuda_pathfinder_comes_only_from_the_package_that_spacks_cupy_asks_for(loaded_up):
    names = [node["name"] for node in loaded_up.solve().values() if "external" not in node]
    owners = [name for name in names if any(loaded_up.prefix(name).rglob("cuda/pathfinder"))]
    assert owners == ["py-cuda-pathfinder"]
    assert any((loaded_up.directory / "view").glob("lib/*/site-packages/cuda/pathfinder"))


@pytest.mark.parametrize("system", SYSTEMS)
def test_variants_show_in_the_modules_name_and_never_become_its_default(plain, loaded_up, system):
    assert re.fullmatch(rf"py-ucxx/0.52.0-ucx{NEW}-\w+", plain.module())
    assert re.fullmatch(rf"py-ucxx/0.52.0-cuda-dask-shm-ucx{NEW}-\w+", loaded_up.module())
    # Whatever the hashes are.
    modules = shutil.copytree(plain.site.modules, plain.site.directory("hashes") / "modules")
    shutil.rmtree(modules / "py-ucxx")
    (modules / "py-ucxx").mkdir()
    names = yaml.safe_load((CHECKOUT / "deploy/modules.yaml").read_text())["modules"]["default"]
    for spec, name in names["tcl"]["projections"].items():
        if spec.startswith("py-ucxx"):
            name = name.replace("{^ucx.version}", NEW).format(name="py-ucxx", version="0.52.0")
            for hash in ("zzzzzzz", "7777777") if "+" in spec else ("aaaaaaa",):
                shutil.copy(plain.site.modules / plain.module(), modules / f"{name}-{hash}")
    script = 'module load py-ucxx; echo "$LOADEDMODULES"'
    chosen = in_module_shell(system, plain, script, modules=modules, load=False).stdout
    assert chosen.endswith(f"py-ucxx/0.52.0-ucx{NEW}-aaaaaaa\n")


@pytest.mark.sweep
def test_it_shares_a_view_with_ucx_py_and_dask_runs_on_each(site, wheel_external):
    environment = site.ucxx(
        "py-ucxx ~rdma +dask",
        "py-ucx-py@0.44.0 ~rdma +dask",
        ucx=wheel_external,
        mirrors=[site.standin_mirror("0.44.0")],
        config={"checksum": False},
    )
    manifest = yaml.safe_load((environment.directory / "spack.yaml").read_text())
    manifest["spack"]["concretizer"]["unify"] = True
    manifest["spack"]["view"] = str(environment.directory / "view")
    write_yaml(environment.directory / "spack.yaml", manifest)
    environment.install()
    assert re.match(rf"py-ucx-py/0.44.0-dask-ucx{NEW}-", environment.module())
    # Externals are not in a view.
    prefixes = [environment.node(name)["external"]["path"] for name in ("py-numpy", "py-dask")]
    paths = [str(*Path(prefix).glob("lib/*/site-packages")) for prefix in prefixes]
    command = [environment.directory / "view/bin/ucx-py-check", "dask", "--json", "--binding"]
    for binding in ("ucp", "ucxx"):
        env = {"PATH": f"{command[0].parent}:{BARE_ENV['PATH']}", "PYTHONPATH": ":".join(paths)}
        report = json.loads(isolated(*command, binding, env=env).stdout)
        assert report["variants"]["dask"] and report["dask"]["stack"]["protocol"] == "tls+ucx"
        assert [worker["binding"] for worker in report["dask"]["workers"]] == [binding] * 2


def test_a_misdeclared_external_stops_the_install(site):
    declared = external(f"ucx@1.19.0+thread_multiple{RDMA}", downloads.wheel_ucx(NEW))
    output = site.ucxx("py-ucxx", ucx=declared).failed_install()
    assert f"on disk:       ucx@{NEW}" in output and "install `py-ucxx~rdma`" in output


def test_a_host_with_an_older_glibc_is_refused_and_told_what_the_wheels_need(site, wheel_external):
    environment = site.with_own_store().ucxx("py-ucxx ~rdma", ucx=wheel_external)
    environment.install("--only=dependencies")
    (site_packages,) = environment.prefix("python-venv").glob("lib/python*/site-packages")
    (site_packages / "old.pth").write_text("import os; os.confstr = lambda name: 'glibc 2.17'")
    output = " ".join(environment.failed_install().split())
    assert "They need CPython 3.11" in output and "install py-ucx-py instead" in output


def test_each_architecture_flavour_and_python_gets_its_own_wheels(site):
    if site.version < (1, 0):
        pytest.skip("Spack 0.23 cannot have UCXX")
    script = Path(__file__).with_name("describe_wheels.py")
    chosen = json.loads(site.environment().spack("python", script).stdout)
    assert len(chosen) == (2 + 2 + 4) * 2 * 2
    for case, wheels in chosen.items():
        name, release, flavour, machine = case.split()
        assert all(wheel.endswith(f"_{machine}.whl") for wheel in wheels)
        if name == "py-rmm-wheels":
            logger = {"26.8.0": "0.2.3", "26.10.0": "0.3.0"}[release]
            assert wheels.pop(1).startswith(f"rapids_logger-{logger}-")
        assert len(wheels) == 2
        if name != "py-cuda-core-wheels":
            assert all(f"_cu{flavour}-{release}-" in wheel for wheel in wheels)
        else:
            assert all(f"-cp{release.replace('.', '')}-" in wheel for wheel in wheels)
            assert wheels[0].startswith(f"cuda_bindings-{flavour}.")


@pytest.fixture(scope="module")
def stack(site):
    """deploy/dask, installed behind an air gap and then moved through a signed build cache."""
    entry = ucx_paths_command("spack-external", "--prefix", downloads.conda_ucx("1.22.0")).stdout
    packages = {**site.ucxx_externals, **yaml.safe_load(entry)["packages"]}
    sources = [site.wheel_mirror, site.sdist_mirror]
    connected = Deployed(site, "dask", packages, sources, ["build-cache.yaml"])
    connected.solve()
    inside = Deployed(site, "dask", packages, include=["build-cache.yaml", "air-gap.yaml"])
    connected.spack("mirror", "create", "--all", "--directory", inside.directory / "mirror")
    shutil.copy(connected.directory / "spack.lock", inside.directory)
    inside.spack("config", "add", "config:checksum:true")
    inside.install(network="loopback")

    cache = site.directory("cache")
    key = inside.push_signed(cache)
    consumer = inside.consumer(site, cache)
    consumer.trust(key)
    shutil.rmtree(inside.site.root / "store")
    consumer.install("--cache-only")
    return consumer


@pytest.mark.sweep
def test_dask_works_for_an_ordinary_user_after_an_air_gap_and_a_build_cache(stack):
    result = in_module_shell("lmod", stack, "ucx-py-check dask --json", wheels_decoys())
    report, ucx = json.loads(result.stdout), downloads.conda_ucx("1.22.0")
    raised = {found["name"] for found in report["findings"] if found["verdict"] != "ok"}
    assert (
        raised - {"dask address"} == {"other ucx"} and report["dask"]["job"]["bytes"] == 64 << 20
    )
    for worker in report["dask"]["workers"]:
        assert {Path(path).parent for path in worker["libraries"]} == {ucx / "lib"}
