"""ci/matrix.py and the GitLab pipeline, on real Spack and the stand-in."""

import hashlib
import itertools
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest
import ucx_paths
import yaml
from support import downloads
from support.commands import CHECKOUT, RELEASES, isolated, lacking, ucx_paths_command
from support.probes import NEW
from support.spack_site import copy_checkout, external, write_yaml

ERAS = {"0.16.0": "1.9.0", "0.22.0": "1.9.0", "0.27.0": "1.11.1", "0.30.0": "1.11.1"}
ERAS.update({"0.38.0": "1.11.1", "0.44.0": "1.15.0"})


class Runner:
    def __init__(self, site, packages=(), mirrors=()):
        self.site, self.directory = site, site.directory("matrix")
        self.work_dir = self.directory / "work"
        self.environ = site.user_scope(self.directory, dict(packages), mirrors)

    def matrix(self, *specs):
        """The real matrix with other cells."""
        manifest = yaml.safe_load((CHECKOUT / "ci/spack.yaml").read_text())["spack"]
        manifest.update(specs=list(specs), include=[str(CHECKOUT / "deploy/build-cache.yaml")])
        write_yaml(self.directory / "matrix.yaml", {"spack": manifest})
        return ["--matrix", self.directory / "matrix.yaml"]

    def __call__(self, *arguments, checkout=CHECKOUT, wrap=(), **options):
        command = [sys.executable, checkout / "ci/matrix.py", "--work-dir", self.work_dir]
        return isolated(*wrap, *command, *arguments, env=self.environ, timeout=3600, **options)

    def outcomes(self):
        cases = ElementTree.parse(self.work_dir / "junit.xml").iter("testcase")
        return {
            (case.get("classname").partition("@")[2][:6], case.get("name")): next(
                (child.tag for child in case if child.tag != "properties"), "passed"
            )
            for case in cases
        }


@pytest.fixture(scope="session")
def bare(site):
    return Runner(site)


def test_the_cells_are_each_era_on_its_oldest_and_newest_ucx_and_python(bare):
    cells = [
        (*re.match(r"py-ucx-py@([\d.]+)(\S+)", line).groups(), *re.findall(r"\^\w+@(\S+)", line))
        for line in bare("list", "--cell=py-ucx-py").stdout.splitlines()
    ]
    variants = ["~cuda+rdma~shm+thread_multiple", "~cuda~rdma~shm~thread_multiple"]
    variants += ["+cuda+rdma~shm+thread_multiple"]
    pythons, shm = ["3.10", "3.11:"], ["~cuda+rdma+shm+thread_multiple"]
    expected = [*itertools.product(["0.44.0"], shm, pythons, ["1.18.0", "1.17:"])]
    for release, oldest in ERAS.items():
        expected += itertools.product([release], variants, pythons, [oldest, "1.17:"])
    assert sorted(cells) == sorted(expected)


def test_shards_share_out_every_release(bare):
    parts = [bare("list", "--all-releases", "--shard", f"{i}/2").stdout.split() for i in (1, 2)]
    ucxx = ["py-ucxx@0.51.1", "py-ucxx@0.52.0"]
    assert sorted(parts[0] + parts[1]) == [
        *(f"py-ucx-py@{version}" for version in RELEASES),
        *ucxx,
    ]


def test_a_cell_is_chosen_as_people_type_it(bare):
    (cell,) = bare("list", "--cell", " 0.22 +cuda ^ucx@1.9 ^python@3.10").stdout.splitlines()
    assert cell.startswith("py-ucx-py@0.22.0+cuda")


def test_an_empty_matrix_is_a_failure(bare):
    assert "no cell to run" in bare("solve", *bare.matrix(), status=1).stderr
    assert "No cell satisfies" in bare("solve", "--cell", "@0.99", status=1).stderr
    assert "no cell to run" in bare("solve", "--shard", "9/9", status=1).stderr


def test_a_cell_that_does_not_solve_fails_the_run_and_stops_no_other(site):
    runner = Runner(site, site.only_solved())
    runner("solve", *runner.matrix("py-ucx-py@0.36.0+shm", "py-ucx-py@0.41.0"), status=1)
    assert runner.outcomes() == {("0.36.0", "solve"): "failure", ("0.41.0", "solve"): "passed"}


@pytest.mark.sweep
def test_it_goes_on_past_failing_cells_and_no_cache_hides_the_recipe(site, wheel_external):
    broken = site.standin_mirror("0.36.0", lambda tree: (tree / "setup.py").unlink())
    mirrors = [site.standin_mirror("0.41.0"), broken, site.sdist_mirror]
    runner = Runner(site, {**site.python_externals, "ucx": wheel_external}, mirrors)
    cells = ["py-ucx-py@0.16.0+shm", "py-ucx-py@0.36.0~rdma", "py-ucx-py@0.41.0~rdma"]
    cache = ["--cache", runner.directory / "cache"]
    output = runner(*runner.matrix(*cells), *cache, "--push", status=1).stdout

    on_1 = "passed" if site.version >= (1, 0) else "skipped"
    stages = ("solve", "install", "verify", "check")
    outcomes = runner.outcomes()
    assert outcomes["", "audit"] == on_1
    assert [outcomes["0.16.0", stage] for stage in stages] == ["failure"] + ["skipped"] * 3
    assert [outcomes["0.36.0", s] for s in stages] == ["passed", "failure", "skipped", "skipped"]
    assert [outcomes["0.41.0", stage] for stage in stages] == ["passed", "passed", on_1, "passed"]
    assert re.search(r"\npy-ucx-py@0.36.0~rdma +- +passed +FAILED +skipped +skipped\n", output)
    assert f'name="ucx" value="{NEW}"' in (runner.work_dir / "junit.xml").read_text()
    (log,) = runner.work_dir.glob("store/**/py-ucx-py-*/.spack/install-time-test-log.txt")
    assert "echoed and verified" in log.read_text()

    # Even a cache that holds the very same hash must not stand in for the recipe.
    (cell,) = runner.work_dir.glob("cells/0.41.0*")
    assert not list(cache[1].rglob("*py-ucx-py*"))
    site.spack("-D", cell, "buildcache", "push", "--update-index", "cache", environ=runner.environ)
    shutil.rmtree(runner.work_dir / "store")
    runner("install", *runner.matrix(cells[2]), *cache)
    binaries = runner.work_dir.glob("store/**/.spack/binary_distribution")
    names = [path.parent.parent.name for path in binaries]
    assert any("pynvml" in name for name in names) and not any("ucx-py" in name for name in names)

    # Nor must the build of an earlier run.
    runner.environ["UCX_TLS"] = "self"
    runner("install", *runner.matrix(cells[2]), status=1)
    assert runner.outcomes()["0.41.0", "install"] == "failure"


def test_the_audit_fails_when_spack_has_a_python_above_the_recipes_cap(site):
    if site.version < (1, 0):
        pytest.skip("Spack 0.23 is not audited")
    checkout = copy_checkout(site.directory("cap") / "checkout")
    recipe = checkout / "repos/packages/py-ucx-py/package.py"
    recipe.write_text(re.sub(r"python@3.8:3.\d+", "python@3.8:3.12", recipe.read_text()))
    assert "above the recipe's cap" in Runner(site)("audit", checkout=checkout, status=1).stdout


@pytest.mark.sweep
def test_the_cells_whose_ucx_is_on_conda_forge_are_built(site):
    site.require_old_python()
    externals = []
    for version in ("1.22.0", "1.18.0", "1.15.0", "1.9.0"):
        entry = ucx_paths_command("spack-external", "--prefix", downloads.conda_ucx(version))
        externals += yaml.safe_load(entry.stdout)["packages"]["ucx"]["externals"]
    hwloc = ucx_paths.find_hwloc(downloads.system_hwloc())
    packages = {**site.python_externals, "hwloc": external(f"hwloc@{hwloc.version}", hwloc.prefix)}
    packages["ucx"] = {"buildable": False, "externals": externals}
    runner = Runner(site, packages, [*map(site.standin_mirror, ERAS), site.sdist_mirror])
    cells = ("+rdma~cuda ^ucx@1.17:", "~rdma ^ucx@1.9.0", "~rdma ^ucx@1.15.0")
    runner(*(f"--cell=py-ucx-py{cell} ^python@3.11:" for cell in cells))
    assert set(runner.outcomes().values()) == {"passed"}


def ucxx_runner(site, *versions):
    externals = []
    for version in versions:
        entry = ucx_paths_command("spack-external", "--prefix", downloads.conda_ucx(version))
        externals += yaml.safe_load(entry.stdout)["packages"]["ucx"]["externals"]
    packages = {**site.ucxx_externals, "ucx": {"buildable": False, "externals": externals}}
    return Runner(site, packages, [site.wheel_mirror, site.sdist_mirror])


def test_a_cell_of_ucxx_passes_every_stage(site):
    runner = ucxx_runner(site, "1.18.0")
    runner("verify", "check", "--cell", "py-ucxx@0.51.1 +shm")
    stages = ("solve", "install", "verify", "check")
    assert runner.outcomes() == {("0.51.1", stage): "passed" for stage in stages}
    assert 'name="binding" value="0.51.01"' in (runner.work_dir / "junit.xml").read_text()


@pytest.mark.sweep
def test_the_cells_of_ucxx_are_built_on_conda_forge(site):
    runner = ucxx_runner(site, "1.22.0", "1.18.0")
    runner("verify", "check", "--cell=py-ucxx")
    assert set(runner.outcomes().values()) == {"passed"}


@pytest.mark.sweep
def test_an_oci_registry_serves_the_dependencies(site, wheel_external):
    if not shutil.which("docker-registry"):
        lacking("docker-registry")
    if site.version < (1, 1):
        pytest.skip("Spack speaks plain HTTP to a registry from 1.1")
    mirrors = [site.standin_mirror("0.41.0"), site.sdist_mirror]
    runner = Runner(site, {**site.python_externals, "ucx": wheel_external}, mirrors)
    runner.environ.update(CACHE_USER="user", CACHE_TOKEN="not-to-be-written")
    config, storage = runner.directory / "registry.yml", runner.directory / "registry"
    settings = {"storage": {"filesystem": {"rootdirectory": str(storage)}}, "version": "0.1"}
    write_yaml(config, {**settings, "http": {"addr": "127.0.0.1:5000"}})
    script = 'docker-registry serve "$0" >/dev/null 2>&1 & "$@"; status=$?; kill $!; exit $status'
    arguments = ["install", *runner.matrix("py-ucx-py@0.41.0~rdma")]
    arguments += ["--cache", "oci+http://127.0.0.1:5000/Owner/cache"]
    runner(*arguments, "--push", wrap=["sh", "-c", script, config])
    shutil.rmtree(runner.work_dir / "store")
    runner(*arguments, wrap=["sh", "-c", script, config])
    assert list(runner.work_dir.glob("store/**/py-pynvml-*/.spack/binary_distribution"))
    assert not list(storage.rglob("py-ucx-py*"))
    files = [path for path in runner.work_dir.glob("cells/*/*") if path.is_file()]
    assert not any("not-to-be-written" in path.read_text() for path in files)


def test_every_checksum_is_verified_and_a_missing_archive_fails(site):
    checkout = copy_checkout(site.directory("checksums") / "checkout")
    published = checkout / "published"
    (published / "archive").mkdir(parents=True)
    for tag in ("v0.44.00", "v0.43.00"):
        (published / f"archive/{tag}.tar.gz").write_text("an archive")
    recipe = checkout / "repos/packages/py-ucx-py/package.py"
    text = recipe.read_text().replace("https://github.com/rapidsai/ucx-py", published.as_uri())
    right = hashlib.sha256(b"an archive").hexdigest()
    recipe.write_text(text.replace(RELEASES["0.44.0"]["sha256"], right))
    runner = Runner(site)
    runner("checksums", checkout=checkout, status=1)
    (log,) = runner.work_dir.glob("cells/*/checksums.log")
    lines = dict(re.findall(r"(?m)^py-ucx-py@([\d.]+): (.*)", log.read_text()))
    assert lines.keys() == RELEASES.keys() and "checksum failed" in lines["0.43.0"]
    assert [version for version, line in lines.items() if line == "verified"] == ["0.44.0"]


@pytest.mark.sweep
def test_gitlabs_pipeline_is_valid_and_its_jobs_run(site, wheel_external):
    if site.version < (1, 0):
        pytest.skip("the GitLab pipeline is for Spack 1.0 and later")
    checkout = copy_checkout(site.directory("gitlab") / "checkout")
    manifest = yaml.safe_load((checkout / "ci/spack.yaml").read_text())
    del manifest["spack"]["specs"][1:]
    manifest["spack"]["specs"][0]["exclude"] += ["@:0.43", "+rdma", "^ucx@:1.16", "^python@3.10"]
    write_yaml(checkout / "ci/spack.yaml", manifest)
    packages = {**site.python_externals, "ucx": wheel_external}
    mirrors = [site.standin_mirror("0.44.0"), site.sdist_mirror]
    environ = site.user_scope(checkout.parent, packages, mirrors)
    environ.update(
        site.for_setup_env(),
        SPACK_CACHE_URL=(checkout.parent / "cache").as_uri(),
        CI_PROJECT_DIR=str(checkout),
        CI_JOB_NAME="generate",
        CI_PIPELINE_ID="1",
    )
    parent = yaml.safe_load((checkout / "ci/gitlab.yml").read_text())

    def run_job(job, variables=(), status=0):
        script = "\n".join(job.get("before_script", []) + job["script"])
        env = {**environ, **dict(variables), **job.get("variables", {})}
        isolated("bash", "-ec", script, cwd=checkout, env=env, timeout=1800, status=status)

    run_job(parent["generate"])

    generated = checkout / parent["build"]["trigger"]["include"][0]["artifact"]
    validate = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.gitlab-ci"]
    isolated(*validate, generated, checkout / "ci/gitlab.yml")
    jobs = yaml.safe_load(generated.read_text())
    (job,) = (job for name, job in jobs.items() if name.startswith("py-ucx-py@0.44.0"))
    assert job["script"].count("spack ci rebuild") == 1 and job["tags"] == ["spack"]
    needed = [need["job"] for need in job["needs"] if "pipeline" not in need]
    assert needed and set(needed) <= jobs.keys()
    for stage in jobs["stages"]:
        for other in (j for j in jobs.values() if isinstance(j, dict) and j.get("stage") == stage):
            if other is job:
                run_job(job, {**jobs["variables"], "UCX_TLS": "self"}, status=None)
                assert not list((checkout.parent / "cache").rglob("py-ucx-py*"))
            run_job(other, jobs["variables"])
    assert list((checkout.parent / "cache").rglob("py-ucx-py-0.44.0*"))
