"""The README's first block, typed as it stands. Spack builds all of Dask, with checksums on."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml
from support import dask_stack, downloads
from support.commands import CHECKOUT, isolated, ucx_paths_command
from support.modules import NOBODY, as_ordinary_user
from support.spack_site import external, write_yaml

BUILD_TOOLS = ("py-pip", "py-wheel", "py-setuptools", "py-cython", "py-versioneer")
COMPILER = ("gcc", "glibc")


def externals(site):
    entry = ucx_paths_command("spack-external", "--prefix", downloads.conda_ucx("1.22.0")).stdout
    given = site.ucxx_externals
    packages = {name: given[name] for name in ("python", "py-numpy", "patchelf", *BUILD_TOOLS)}
    packages.update(git=external("git@2.39", "/usr"), gmake=external("gmake@4", "/usr"))
    return {**packages, **yaml.safe_load(entry)["packages"]}


@pytest.fixture(scope="module")
def typed(site):
    site = site.with_own_store()
    mirror, packages = site.directory("mirror"), externals(site)
    # libyaml is the one source that PyPI lacks.
    settings = {**packages, "py-pyyaml": {"require": ["~libyaml"]}}
    site.environ = site.user_scope(site.root, settings, [mirror], checksum=True)
    site.spack("config", "--scope", "user", "add", "-f", CHECKOUT / "deploy/modules.yaml")
    if site.version >= (1, 2):
        site.online("mirror", "create", "--directory", mirror, "compiler-wrapper")

    block = re.search(r"(?s)```sh\n(.*?)```", (CHECKOUT / "README.md").read_text())[1]
    (spec,) = re.findall(r"(?m)^spack install ([^#\n]*)", block)
    assert "^" not in spec
    # Only to learn which files the mirror needs.
    ahead = ["--config-scope", site.directory("ahead")]
    write_yaml(ahead[1] / "repos.yaml", {"repos": site.repos(CHECKOUT / "repos")})
    solved = site.root / "spec.json"
    solved.write_text(site.spack(*ahead, "spec", "--json", *spec.split()).stdout)
    nodes = json.loads(solved.read_text())["spec"]["nodes"]
    assert {node["name"] for node in nodes if "external" in node} <= {*packages, *COMPILER}
    listed = site.spack(*ahead, "python", Path(__file__).with_name("list_sources.py"), solved)
    for url, sha256, place in json.loads(listed.stdout):
        if not (url.startswith("file:") or (mirror / place).exists()):
            (mirror / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(downloads.from_pypi(url, sha256), mirror / place)

    environ = {**site.environ, **site.for_setup_env(), "HOME": str(site.directory("home"))}
    script = f'. "$SPACK_ROOT/share/spack/setup-env.sh"\nset -e\n{block}'
    site.printed = isolated("bash", "-c", script, cwd=CHECKOUT, env=environ, timeout=3000).output
    site.built = {node["name"] for node in nodes if "external" not in node}
    return site


def test_it_ends_with_the_right_result_of_a_users_job(typed):
    assert {"py-dask", "py-distributed", "py-msgpack", "py-cloudpickle"} <= typed.built
    assert "dask route     ok       UCX (cma/memory)" in typed.printed
    assert "dask ports     ok" in typed.printed and "Another user" not in typed.printed
    assert re.search(
        r"The cluster sent [1-9]\S+ MiB through UCX.*only small frames", typed.printed
    )
    assert re.search(dask_stack.EXAMPLES_LINE.format("127.0.0.1", "127.0.0.1"), typed.printed)


def test_an_ordinary_user_runs_that_job_from_the_module_on_two_nodes(typed, cluster):
    typed.spack("module", "tcl", "refresh", "--yes-to-all")
    (module,) = (typed.modules / "py-ucxx").iterdir()
    work = typed.directory("work")
    for file in ("deploy/dask.sbatch", "examples/dask_job.py"):
        shutil.copy(CHECKOUT / file, work)
    shutil.chown(work, NOBODY)
    job = ["--ntasks-per-node=2", "dask.sbatch", f"py-ucxx/{module.name}", "dask_job.py"]
    user = as_ordinary_user(typed.modules, typed.python_prefix)
    output = cluster.submit(typed.modules, *job, cwd=work, status=0, user=user)
    hosts = r"192.0.2.1:\d+, tls\+ucx://192.0.2.1", r"192.0.2.2:\d+, tls\+ucx://192.0.2.2"
    assert re.search(dask_stack.EXAMPLES_LINE.format(*hosts), output)
    assert "ucx-dask: 4 workers on node1, node2." in output
    assert re.search(r"The cluster sent [1-9]\S+ MiB through UCX", output)
    assert (work / "out").stat().st_uid == NOBODY
