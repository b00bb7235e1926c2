"""What the solver gives and refuses, with no external but the compiler."""

import pytest
from support.commands import RELEASES

INFINIBAND = ("verbs", "rdmacm", "rc", "ud", "dc", "mlx5_dv")


def test_case_11_the_default_has_infiniband_and_threads(site):
    environment = site.environment("py-ucx-py")
    root, ucx = environment.node("py-ucx-py"), environment.node("ucx")["parameters"]
    assert (root["namespace"], root["version"]) == ("ucxpy", site.newest)
    assert [name for name in (*INFINIBAND, "thread_multiple") if not ucx[name]] == []
    assert not ucx["cuda"] and not root["parameters"]["shm"]


def test_cuda_is_forwarded_and_a_variant_that_is_off_forces_nothing(site):
    spec = "py-ucx-py+cuda~rdma~thread_multiple ^ucx+verbs+thread_multiple"
    ucx = site.environment(spec).node("ucx")["parameters"]
    assert (ucx["cuda"], ucx["verbs"], ucx["thread_multiple"]) == (True, True, True)
    assert not ucx["rdmacm"]


@pytest.mark.parametrize(
    "spec, culprit",
    [
        pytest.param("py-pynvml@8.0.4 ^python@3.12", "python", id="case-15"),
        ("py-ucx-py@0.28.0 ^python@3.12", "python"),
        ("py-ucx-py@0.40.0 ^ucx@1.14", "ucx"),
        ("py-ucx-py@0.41.0 ^py-pynvml@8", "py-pynvml"),
        ("py-ucx-py+rdma ^ucx~verbs", "verbs"),
        ("py-ucx-py@0.41.0+shm", "shm"),
        ("py-ucx-py+shm ^ucx@1.17", "shm"),
    ],
)
def test_the_solver_refuses(site, spec, culprit):
    error = site.environment(spec).spack("concretize", status=1).stderr
    assert "failed to concretize" in error or "concretization failed" in error
    assert culprit in error


def test_the_pin_of_the_builtin_fairscale_still_solves(site):
    assert site.environment("py-pynvml@8.0.4").node("python")["version"].startswith("3.11.")


@pytest.mark.sweep
def test_every_release_solves(site):
    versions = [version for version in RELEASES if version <= site.newest]
    environment = site.environment(*(f"py-ucx-py@{version}" for version in versions))
    roots = environment.nodes("py-ucx-py")
    assert sorted(root["version"] for root in roots) == versions
    assert all(r["parameters"]["rdma"] and r["parameters"]["thread_multiple"] for r in roots)
