import pytest
import ucx_paths
from support import downloads
from support.probes import NEW
from support.spack_site import RDMA, external, serve


@pytest.fixture(scope="session")
def wheel_external():
    return external(f"ucx@{NEW}+thread_multiple", downloads.wheel_ucx(NEW))


@pytest.fixture(scope="session")
def system_external():
    ucx = ucx_paths.find_ucx(downloads.system_ucx())
    return external(f"ucx@{ucx.version}+thread_multiple{RDMA}", ucx.prefix)


@pytest.fixture(scope="session")
def source_ucx(site):
    """What `Site.binding` needs to have Spack build UCX, from Debian's source."""
    archive = downloads.debian_ucx_source()
    version = archive.name.removeprefix("ucx-").removesuffix(".tar.gz")
    script = (
        "import spack.repo, spack.version; ucx = spack.repo.PATH.get_pkg_class('ucx'); "
        f"print(ucx.versions[spack.version.Version('{version}')]['sha256'])"
    )
    mirror = site.directory("ucx-source")
    serve(mirror, archive, site.spack("python", "-c", script).stdout.strip())
    tools = {
        "gmake": external("gmake@4", "/usr"),
        "pkgconf": external("pkgconf@1", "/usr"),
        "gnuconfig": external("gnuconfig@2022", "/usr/share/misc"),
        "rdma-core": external("rdma-core@44", "/usr"),
    }
    # Without optimisation, examples and static libraries, only to be quick.
    quick = "~examples libs=shared opt=0 cflags=-g0" + (" ~numa" if version < "1.15" else "")
    return {"ucx": {"require": [f"@{version} {quick}"]}, "packages": tools, "mirrors": [mirror]}


@pytest.fixture(scope="session")
def on_spack_built_ucx(site, source_ucx):
    """0.38 on Spack's default UCX, which has no threads and no InfiniBand."""
    environment = site.binding("0.38.0 ~rdma ~thread_multiple", **source_ucx)
    environment.install()
    return environment
