"""What the solver gives and refuses."""

import pytest
from support.commands import RELEASES
from support.spack_site import copy_checkout

INFINIBAND = ("verbs", "rdmacm", "rc", "ud", "dc", "mlx5_dv")


def test_the_default_has_infiniband_and_threads(site):
    environment = site.environment("py-ucx-py")
    root, ucx = environment.node("py-ucx-py"), environment.node("ucx")["parameters"]
    assert (root["namespace"], root["version"]) == ("ucxpy", site.newest)
    assert [name for name in (*INFINIBAND, "thread_multiple") if not ucx[name]] == []
    assert not ucx["cuda"] and not root["parameters"]["shm"]


def test_cuda_is_forwarded_and_a_variant_that_is_off_forces_nothing(site):
    spec = "py-ucx-py+cuda~rdma~thread_multiple ^ucx+verbs+thread_multiple"
    ucx = site.environment(spec, packages=site.only_solved()).node("ucx")["parameters"]
    assert (ucx["cuda"], ucx["verbs"], ucx["thread_multiple"]) == (True, True, True)
    assert not ucx["rdmacm"]


# Each spec, with the recipe and the one line of it that must refuse it.
REFUSALS = {
    "py-pynvml@8.0.4 ^python@3.12": ("py-pynvml", 'depends_on("python@:3.11"'),
    "py-ucx-py@0.28.0 ^python@3.12": ("py-ucx-py", 'depends_on("python@:3.11"'),
    "py-ucx-py@0.40.0 ^ucx@1.14": ("py-ucx-py", 'depends_on("ucx@1.15:"'),
    "py-ucx-py@0.41.0 ^py-pynvml@8": ("py-ucx-py", 'depends_on("py-pynvml@11.4.1:"'),
    "py-ucx-py+rdma ^ucx~verbs": ("py-ucx-py", 'depends_on("ucx+verbs'),
    "py-ucx-py@0.41.0+shm": ("py-ucx-py", 'conflicts("+shm"'),
    "py-ucx-py+shm ^ucx@1.17": ("py-ucx-py", 'depends_on("ucx@1.18:"'),
}


@pytest.mark.parametrize("spec", REFUSALS)
def test_the_solver_refuses(site, spec):
    """An error always quotes its spec. So the proof is that it solves without that one line."""
    if "+shm" in spec and site.newest < "0.44":
        pytest.skip("Spack 0.23 has neither nvidia-ml-py 12 nor UCX 1.18")
    packages = site.only_solved("3.12.5" if "python@3.12" in spec else "3.11.9")
    environment = site.environment(spec, packages=packages)
    error = environment.spack("concretize", status=1).stderr
    assert "failed to concretize" in error or "concretization failed" in error

    name, directive = REFUSALS[spec]
    checkout = copy_checkout(site.directory("lenient") / "checkout")
    recipe = checkout / "repos/packages" / name / "package.py"
    lines = recipe.read_text().splitlines(keepends=True)
    (refusing,) = (line for line in lines if directive in line)
    recipe.write_text("".join(line for line in lines if line != refusing))
    environment.use_repo(checkout / "repos")
    assert environment.node(name)["namespace"] == "ucxpy"


def test_the_pin_of_the_builtin_fairscale_still_solves(site):
    assert site.environment("py-pynvml@8.0.4").node("python")["version"].startswith("3.11.")


@pytest.mark.sweep
def test_every_release_solves(site):
    versions = [version for version in RELEASES if version <= site.newest]
    environment = site.environment(*(f"py-ucx-py@{version}" for version in versions))
    roots = environment.nodes("py-ucx-py")
    assert sorted(root["version"] for root in roots) == versions
    assert all(r["parameters"]["rdma"] and r["parameters"]["thread_multiple"] for r in roots)
