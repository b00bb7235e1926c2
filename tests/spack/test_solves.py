"""What the solver gives and refuses."""

import ast
import re

import pytest
from support.commands import CHECKOUT, RELEASES
from support.spack_site import copy_checkout, external

INFINIBAND = ("verbs", "rdmacm", "rc", "ud", "dc", "mlx5_dv")


@pytest.mark.parametrize("externals", ["most", "none"])
@pytest.mark.sweep_all_but("most")
def test_the_default_has_infiniband_and_threads(site, externals):
    packages = site.only_solved() if externals == "most" else {}
    environment = site.environment("py-ucx-py", packages=packages)
    root, ucx = environment.node("py-ucx-py"), environment.node("ucx")["parameters"]
    assert (root["namespace"], root["version"]) == ("ucxpy", site.newest)
    assert [name for name in (*INFINIBAND, "thread_multiple") if not ucx[name]] == []
    assert not ucx["cuda"] and not ucx["cma"] and not root["parameters"]["shm"]


def test_cuda_is_forwarded_and_a_variant_that_is_off_forces_nothing(site):
    spec = "py-ucx-py+cuda~rdma~thread_multiple ^ucx+verbs+thread_multiple"
    ucx = site.environment(spec, packages=site.only_solved()).node("ucx")["parameters"]
    assert (ucx["cuda"], ucx["verbs"], ucx["thread_multiple"]) == (True, True, True)
    assert not ucx["rdmacm"]


# Each spec, with the recipe and the one directive of it that must refuse it.
REFUSALS = {
    "py-pynvml@8.0.4 ^python@3.12": ("py-pynvml", 'depends_on("python@:3.11"'),
    "py-ucx-py@0.28.0 ^python@3.12": ("py-ucx-py", 'depends_on("python@:3.11"'),
    "py-ucx-py@0.40.0 ^ucx@1.14": ("py-ucx-py", 'depends_on("ucx@1.15:"'),
    "py-ucx-py@0.41.0 ^py-pynvml@8": ("py-ucx-py", 'depends_on("py-pynvml@11.4.1:"'),
    "py-ucx-py+rdma ^ucx~verbs": ("py-ucx-py", "conflicts(_ucx"),
    "py-ucx-py@0.41.0+shm": ("py-ucx-py", 'conflicts("+shm"'),
    "py-ucx-py+shm ^ucx@1.17": ("py-ucx-py", 'depends_on("ucx@1.18:"'),
    "py-ucx-py@0.21.0+dask ^py-distributed@2026.3.0": ("py-ucx-py", 'conflicts("^py-distributed'),
    "py-ucx-dask ^python@3.14": ("py-ucx-dask", "conflicts("),
    "py-distributed-ucxx@0.51.1 ^py-distributed@2023.4.1": ("py-distributed-ucxx", "conflicts("),
    "py-ucxx@0.51.1 ^python@3.10": ("py-ucxx", 'conflicts("^python'),
    "py-ucxx@0.52.0 ^ucx@1.18": ("py-ucxx", 'conflicts("^ucx@:1.18", when="@'),
}
# What the error must say, of those that have more to say than a bound.
REASONS = {
    "py-ucx-py@0.41.0+shm": "+shm needs UCX-Py 0.44 or later",
    "py-ucx-dask ^python@3.14": "cannot send a lambda on Python 3.14",
    "py-ucx-py+rdma ^ucx~verbs": "write `py-ucx-py~rdma`",
    "py-ucx-py@0.21.0+dask ^py-distributed@2026.3.0": "no backend for UCX-Py after 2025.7.0",
    "py-distributed-ucxx@0.51.1 ^py-distributed@2023.4.1": "needs distributed 2024.7.1 or later",
    "py-ucxx@0.51.1 ^python@3.10": "need Python 3.11 or later",
}


def refusing(site, spec):
    if ("+shm" in spec or "ucxx" in spec) and site.newest < "0.44":
        pytest.skip("Spack 0.23 has neither nvidia-ml-py 12 nor UCX 1.18")
    asked = dict(re.findall(r"\^([\w-]+)@(\S+)", spec))
    packages = site.only_solved(asked.get("python", "3.11") + ".5", asked.get("py-distributed"))
    packages["hwloc"] = external("hwloc@2", "/usr")
    return site.environment(spec, packages=packages)


@pytest.mark.parametrize("spec", REFUSALS)
@pytest.mark.sweep_all_but("0.40.0 ^ucx@1.14", "0.41.0+shm", "^python@3.14")
def test_the_solver_refuses(site, spec):
    error = refusing(site, spec).spack("concretize", status=1).stderr
    assert "failed to concretize" in error or "concretization failed" in error
    assert REASONS.get(spec, "") in " ".join(error.split())


@pytest.mark.sweep
@pytest.mark.parametrize("spec", REFUSALS)
def test_it_solves_without_the_directive_that_refuses(site, spec):
    """An error always quotes its spec, and so cannot prove which one it was."""
    environment = refusing(site, spec)
    name, directive = REFUSALS[spec]
    checkout = copy_checkout(site.directory("lenient") / "checkout")
    recipe = checkout / "repos/packages" / name / "package.py"
    text = recipe.read_text()
    calls = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call))
    sources = (ast.get_source_segment(text, call) for call in calls)
    # The formatter may wrap a directive's arguments.
    (refuser,) = (each for each in sources if re.sub(r"\n *", "", each).startswith(directive))
    recipe.write_text(text.replace(refuser, "pass"))
    environment.use_repo(checkout / "repos")
    assert environment.node(name)["namespace"] == "ucxpy"


@pytest.mark.parametrize("spec", ["py-ucxx+dask", "py-ucx-py+dask"])
@pytest.mark.sweep_all_but("ucxx")
def test_dask_solves_with_a_release_that_this_spack_has(site, spec):
    """With no external but the compiler, so on Spack's own recipes for Dask."""
    if "ucxx" in spec and site.version < (1, 0):
        error = site.environment(spec).spack("concretize", status=1).stderr
        assert "which Spack has from 1.0" in " ".join(error.split())
        return
    nodes = {node["name"]: node for node in site.environment(spec).solve().values()}
    assert "2024.7.1" <= nodes["py-distributed"]["version"] == nodes["py-dask"]["version"]
    heavy = ("llvm", "numba", "arrow", "rust", "pandas", "cuda")
    assert [name for name in nodes if any(word in name for word in heavy)] == []
    assert nodes["python"]["version"] < "3.14" or nodes["py-cloudpickle"]["version"] >= "3.1.1"
    assert nodes["ucx"]["parameters"]["cma"]
    assert nodes["py-msgpack"]["namespace"] == "ucxpy" and "py-ucx-dask" in nodes


@pytest.mark.sweep
@pytest.mark.parametrize(
    "spec, present, absent",
    [
        ("+dask ^py-dask~dataframe", "py-ucx-dask", "py-pandas"),
        ("+dask ^py-dask+dataframe", "py-pyarrow", "py-bokeh"),
        ("+dataframe", "py-pyarrow", "llvm"),
        ("+dashboard", "py-bokeh", "llvm"),
    ],
)
def test_dasks_extras_come_only_when_asked_for(site, spec, present, absent):
    environment = site.environment(f"py-ucx-py{spec}")
    assert environment.nodes(present) and not environment.nodes(absent)


@pytest.mark.sweep
def test_the_manuals_cupy_solves_beside_dask_cuda(site):
    if site.version < (1, 0):
        pytest.skip("Spack 0.23 cannot have UCXX")
    (cupy,) = re.findall(r"`(py-cupy[^`]*)`", (CHECKOUT / "docs/dask.md").read_text())
    environment = site.environment("py-ucxx+cuda+dask", cupy)
    environment.spack("config", "add", "concretizer:unify:true")
    assert environment.node("py-cupy")["parameters"]["cuda"]
    assert environment.node("cuda")["version"].startswith("12.")
    assert environment.nodes("py-dask-cuda") and not environment.nodes("llvm")


def test_dasks_backend_alone_brings_the_ucxx_of_its_version(site):
    packages = {**site.only_solved(), **site.ucxx_externals}
    environment = site.environment("py-distributed-ucxx@0.51.1", packages=packages)
    assert environment.node("py-ucxx")["version"] == "0.51.1"


@pytest.mark.sweep
def test_the_pin_of_the_builtin_fairscale_still_solves(site):
    assert site.environment("py-pynvml@8.0.4").node("python")["version"].startswith("3.11.")


@pytest.mark.sweep
def test_every_release_solves(site):
    versions = [version for version in RELEASES if version <= site.newest]
    environment = site.environment(*(f"py-ucx-py@{version}" for version in versions))
    roots = environment.nodes("py-ucx-py")
    assert sorted(root["version"] for root in roots) == versions
    assert all(r["parameters"]["rdma"] and r["parameters"]["thread_multiple"] for r in roots)
