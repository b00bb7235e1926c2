"""The key, on an OpenSSL that Spack built. That one has no configuration file."""

import sys

import pytest
from support import dask_stack, downloads
from support.commands import CHECKOUT, isolated
from support.spack_site import TOOLS, external

pytestmark = pytest.mark.sweep
JOB = """
import distributed
assert distributed.Client().submit(abs, -1).result() == 1
print(*{row.split()[-1] for row in open("/proc/self/maps") if "libssl" in row})
"""


def test_the_key_is_made_and_works(site, dask_backend, tmp_path):
    archive, mirror = downloads.debian_source("openssl"), site.directory("openssl")
    version = archive.name.removeprefix("openssl_").removesuffix(".orig.tar.gz")
    # Debian's release may be one that this Spack does not know, so it is served by its name.
    (mirror / "openssl").mkdir()
    (mirror / f"openssl/openssl-{version}.tar.gz").symlink_to(archive)
    packages = {**TOOLS, "perl": external("perl@5.36", "/usr"), "zlib-api": {"require": "zlib"}}
    packages["zlib"] = external("zlib@1.2", "/usr")
    environment = site.environment(
        f"openssl@={version} ~docs certs=none cflags=-O0",
        packages=packages,
        mirrors=[mirror],
        config={"checksum": False},
    )
    environment.install()
    prefix = environment.prefix("openssl")
    assert list(prefix.rglob("openssl.cnf")) == []
    (libssl,) = prefix.glob("lib*/libssl.so.3")

    env = dask_stack.environment(None, dask_backend, tmp_path, LD_LIBRARY_PATH=libssl.parent)
    env["PATH"] = f"{prefix}/bin:{env['PATH']}"
    job = isolated(dask_backend / "bin/ucx-dask", "run", "--workers=1", "-c", JOB, env=env)
    assert job.stdout == f"{libssl}\n"
    scenarios = CHECKOUT / "tests/dask/cluster_scenarios.py"
    isolated(sys.executable, scenarios, "the_key_admits_its_holder", env=env)
    assert (tmp_path / ".config/ucx-dask/key.pem").exists()
