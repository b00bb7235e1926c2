"""What `make install` does before it has a Spack. The rest is in spack/test_make_install.py."""

import sys

import install
import pytest
from support.commands import BARE_ENV, isolated
from support.spack_site import copy_checkout

BOTH = ("py-ucxx", "py-ucx-py")


def make_install(checkout, *arguments, **environ):
    command = ["make", "install", f"PYTHON={sys.executable}", *arguments]
    return isolated(*command, cwd=checkout, env={**BARE_ENV, **environ}, status=2, timeout=60)


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("", ["py-ucxx", "py-ucx-py"]),
        ("  py-ucx-py@0.40.0   ~rdma\n", ["py-ucx-py@0.40.0 ~rdma"]),
        ("ucxpy.py-ucx-py", ["ucxpy.py-ucx-py"]),
        ("UCX-Py +dask", ["py-ucx-py +dask"]),
        ("py-ucxx  +dask", ["py-ucxx +dask"]),
        ("UCXX@0.52+dask", ["py-ucxx@0.52+dask"]),
        ("+dask", ["py-ucxx +dask", "py-ucx-py +dask"]),
        ("@0.40.0", ["py-ucx-py @0.40.0"]),
        ("~rdma @:0.40", ["py-ucx-py ~rdma @:0.40"]),
        ("0.40.0 +cuda", ["py-ucx-py @0.40.0 +cuda"]),
        ("v0.44.00", ["py-ucx-py @0.44.00"]),
        ("0.52+dask", ["py-ucxx @0.52+dask"]),
        ("~thread_multiple", ["py-ucx-py ~thread_multiple"]),
        ("cuda_major=13", ["py-ucxx cuda_major=13"]),
        ("^ucx@1.19+thread_multiple", [f"{p} ^ucx@1.19+thread_multiple" for p in BOTH]),
        ("target=x86_64_v3", [f"{package} target=x86_64_v3" for package in BOTH]),
    ],
)
def test_a_spec_as_people_type_it(typed, meant):
    assert install.specs_meant(typed) == meant


def test_a_spec_stays_text_and_another_package_is_refused(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    text = "zlib $(shell touch made) `touch run` '; touch quoted #"
    assert repr(text) in make_install(checkout, f"SPEC={text}").stderr
    assert not [name for name in ("made", "run", "quoted") if (checkout / name).exists()]


def test_with_no_spack_and_no_network_it_names_the_download(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    error = make_install(checkout).stderr
    assert "Cannot download Spack v1.1.1 from https://github.com/spack/spack.git" in error
    assert "SPACK_ROOT" in error and "Traceback" not in error


def test_with_no_spack_it_clones_the_pinned_tag(tmp_path, monkeypatch):
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    isolated(*git, "init")
    for tag in (install.SPACK_TAG, "later"):
        (tmp_path / "tag").write_text(tag)
        for step in (["add", "tag"], ["commit", "-m", tag], ["tag", tag]):
            isolated(*git, *step)
    monkeypatch.setattr(install, "SPACK_URL", tmp_path.as_uri())
    monkeypatch.setattr(install, "BUILD", tmp_path / "build")
    assert install.cloned_spack() == f"{tmp_path}/build/spack-v1.1.1/bin/spack"
    assert (tmp_path / "build/spack-v1.1.1/tag").read_text() == "v1.1.1"


def test_a_wrong_spack_root_does_not_fall_through(tmp_path):
    error = make_install(copy_checkout(tmp_path / "checkout"), SPACK_ROOT=str(tmp_path)).stderr
    assert f"SPACK_ROOT is {tmp_path}, which has no bin/spack" in error


def test_a_checkout_that_spack_cannot_build_under_is_refused(tmp_path):
    assert "Move the checkout" in make_install(copy_checkout(tmp_path / "my files")).stderr
