"""Real software from the package registries, fetched once and kept between runs."""

import fcntl
import functools
import hashlib
import html
import os
import re
import shutil
import sys
import urllib.parse
import urllib.request
from pathlib import Path

from .commands import CHECKOUT, lacking, run

WORK = Path(os.environ.get("TEST_WORK_DIR") or CHECKOUT / ".build/tests").resolve()
# The newest that has a backend for UCX-Py, and one that has none.
DASK, NEWER_DASK = "2025.7.0", "2026.3.0"
OLDEST_DASK, NEWEST_DASK = "2024.7.1", "2026.11.0"


def kept(name, fill):
    """The directory of that name, filled by `fill(directory)` unless an earlier run finished."""
    directory = WORK / "kept" / name
    finished = directory.with_name(name + ".finished")
    directory.parent.mkdir(parents=True, exist_ok=True)
    # Under -n, another test process may want the same one.
    with open(directory.with_name(name + ".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(directory, ignore_errors=True)
            fill(directory)
            finished.touch()
    return directory


def pip(*arguments, python=sys.executable):
    run(sys.executable, "-m", "pip", "--python", python, *arguments, "--quiet", timeout=900)


def wheel_site(version):
    """A directory for PYTHONPATH that holds the libucx wheel."""
    requirement = f"libucx-cu12=={version}.*"
    return kept(f"libucx-{version}", lambda d: pip("install", "--target", d, requirement))


def wheel_ucx(version):
    """A UCX prefix that was moved after its build, with threads and without InfiniBand."""
    return wheel_site(version) / "libucx"


def ucxx_site():
    """A directory for PYTHONPATH that holds UCXX, with its own UCX."""
    if sys.version_info < (3, 11):
        lacking("Python 3.11 or later, for UCXX")
    name = f"ucxx-0.52-python3.{sys.version_info.minor}"
    return kept(name, lambda d: pip("install", "--compile", "--target", d, "ucxx-cu12==0.52.*"))


def ucxx_wheels(python):
    """What py-ucxx and its dependencies are installed from, on this architecture."""

    def download(directory):
        names = ("ucxx-cu12", "libucxx-cu12", "distributed-ucxx-cu12")
        cuda = ["cuda-core==1.3.1", "cuda-bindings==13.5.1", "cuda-pathfinder==1.10.2"]
        for wheels in (
            [f"{name}==0.51.1" for name in names] + ["cuda-bindings==12.9.11"],
            [f"{name}==0.52.0" for name in (*names, "ucxx-cu13", "libucxx-cu13")] + cuda,
            [f"{name}==26.10.0" for name in ("dask-cuda", "rmm-cu13", "librmm-cu13")],
            ["rapids-logger==0.3.0", "rmm-cu12==26.10.0", "librmm-cu12==26.10.0"],
            [f"{name}==26.8.0" for name in ("dask-cuda", "rmm-cu12", "librmm-cu12")],
            ["rapids-logger==0.2.3"],
        ):
            pip("download", "--no-deps", "-d", directory, *wheels, python=python)
        # Every host needs these, as the source of each version.
        for ucxx, rmm in (("0.51.1", "26.8.0"), ("0.52.0", "26.10.0")):
            x86_64 = ["--platform=manylinux_2_28_x86_64", f"ucxx-cu12=={ucxx}", f"rmm-cu12=={rmm}"]
            pip("download", "--no-deps", "-d", directory, *x86_64, python=python)

    return kept(f"recipes-wheels-{python_version(python)}", download)


def python_version(python):
    return run(python, "--version").stdout.split()[1]


def dask_prefix(version, python=sys.executable):
    """distributed, with all that it needs, and with no backend for UCXX."""
    install = ["install", "--ignore-installed", f"distributed=={version}", "--prefix"]
    name = f"python{python_version(python)}-dask-{version}"
    return kept(name, lambda d: pip(*install, d, python=python))


def dask_site(version, python=sys.executable):
    (site_packages,) = dask_prefix(version, python).glob("lib*/python*/site-packages")
    return site_packages


def dask_backend_site():
    install = ["install", "--no-deps", "distributed-ucxx-cu12==0.52.0", "--target"]
    return kept("distributed-ucxx-0.52", lambda d: pip(*install, d))


def dask_cuda_site():
    install = ["install", "--no-deps", "dask-cuda==26.10.0", "--target"]
    return kept("dask-cuda-26.10", lambda d: pip(*install, d))


def dask_extras_site():
    """dask-jobqueue, and what the dashboard needs beside Dask."""
    name = f"python{python_version(sys.executable)}-dask-extras"

    def install(directory):
        pip("install", "--target", directory, "bokeh==3.8.*")
        pip("install", "--no-deps", "--target", directory, "dask-jobqueue==0.9.0")

    return kept(name, install)


def dask_mpi_site():
    name = f"python{python_version(sys.executable)}-dask-mpi"
    packages = ["dask-mpi==2026.3.0", "mpi4py==4.1.*"]
    return kept(name, lambda target: pip("install", "--no-deps", "--target", target, *packages))


def pyarrow_site():
    name = f"python{python_version(sys.executable)}-pyarrow"
    return kept(name, lambda d: pip("install", "--no-deps", "--target", d, "pyarrow==21.*"))


def prometheus_site():
    """Without it, Dask has no /metrics."""
    return kept("prometheus", lambda d: pip("install", "--target", d, "prometheus-client==0.23.*"))


def jupyter_site():
    name = f"python{python_version(sys.executable)}-jupyter"
    return kept(name, lambda d: pip("install", "--target", d, "jupyter-server==2.17.*"))


def conda(*packages, alone=False):
    def create(directory):
        if not shutil.which("micromamba"):
            lacking(f"micromamba, to install {' '.join(packages)} from conda-forge")
        options = ["--yes", "--always-copy", "--override-channels", "--channel", "conda-forge"]
        if alone:
            options.append("--no-deps")
        run("micromamba", "create", *options, "--prefix", directory, *packages, timeout=900)

    name = "conda-" + "-".join(packages).replace("=", "")
    return kept(f"{name}-alone" if alone else name, create)


def conda_ucx(version):
    """Without its dependencies, which for some versions are a whole CUDA toolkit."""
    return conda(f"ucx={version}", alone=True)


def conda_ucx_with_verbs():
    """It needs a newer libibverbs than Debian's."""
    return conda("ucx=1.22.0", "rdma-core", "libnl", alone=True)


def conda_cuda():
    return conda("cuda-nvcc-impl=12.9", "cuda-cudart-dev", "cuda-driver-dev")


def cuda_wheel_site():
    names = ("cuda-nvcc", "cuda-runtime", "cuda-crt", "cuda-cccl", "nvvm")
    wheels = [f"nvidia-{name}==13.0.*" for name in names]
    return kept("cuda-wheels", lambda d: pip("install", "--target", d, *wheels))


def build_wheels():
    """The environment in which pip finds setuptools, for an isolated build, and nothing else."""
    wheels = kept("build-wheels", lambda d: pip("download", "-d", d, "setuptools", "wheel"))
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}


def conda_python_with_decoys():
    """A Python whose own prefix holds UCX 1.15 and an hwloc."""
    return conda("python=3.11", "ucx=1.15", "libhwloc")


def system_ucx():
    if not (Path("/usr/include/ucp").is_dir() and Path("/usr/bin/ucx_info").exists()):
        lacking("a UCX in /usr (Debian: libucx-dev and ucx-utils)")
    return Path("/usr")


def system_hwloc():
    if not Path("/usr/include/hwloc.h").exists():
        lacking("an hwloc in /usr (Debian: libhwloc-dev)")
    return Path("/usr")


def lib64_ucx(version):
    """The wheel's files, moved once more, with the libraries in lib64."""

    def move(directory):
        shutil.copytree(wheel_ucx(version), directory, ignore=shutil.ignore_patterns("*.a"))
        (directory / "lib").rename(directory / "lib64")

    return kept(f"lib64-{version}", move)


def sdist(name, version):
    def download(directory):
        pip("download", "--no-deps", "--no-binary", name, "-d", directory, f"{name}=={version}")

    (archive,) = kept(f"sdist-{name}-{version}", download).glob("*.tar.gz")
    return archive


@functools.cache
def index_url():
    """The one that pip is set to use."""
    usage = run(
        sys.executable, "-m", "pip", "download", "--help", env={**os.environ, "COLUMNS": "999"}
    )
    return re.search(r"--index-url .*?\(default (\S+?)/?\)", usage.stdout)[1]


def from_pypi(url, sha256):
    """The file that Spack would fetch from `url`. pip would build an sdist before it let it go."""
    project = re.match(r"(.*?)-v?\d", url.rpartition("/")[2])[1]
    page = f"{index_url()}/{re.sub(r'[_.]', '-', project).lower()}/"

    def download(directory):
        with urllib.request.urlopen(page, timeout=180) as listing:
            (link,) = re.findall(rf'href="([^"#]+)#sha256={sha256}"', listing.read().decode())
        directory.mkdir()
        address = urllib.parse.urljoin(page, html.unescape(link))
        with urllib.request.urlopen(address, timeout=180) as source:
            (directory / "file").write_bytes(source.read())
        assert hashlib.sha256((directory / "file").read_bytes()).hexdigest() == sha256

    return kept(f"pypi-{project}-{sha256[:12]}", download) / "file"


def debian_source(name):
    """The upstream archive of that package of Debian's."""

    def download(directory):
        if not shutil.which("apt-get"):
            lacking(f"apt-get, to fetch Debian's source of {name}")
        (directory / "lists/partial").mkdir(parents=True)
        template = "deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)"
        known = run("apt-get", "indextargets", "--no-release-info", "--format", template).stdout
        sources = {line for line in known.splitlines() if line.endswith(" main")}
        (directory / "sources.list").write_text("\n".join(sorted(sources)) + "\n")
        settings = {
            "Dir::State::lists": directory / "lists",
            "Dir::Cache": directory,
            "Dir::Etc::sourcelist": directory / "sources.list",
            "Dir::Etc::sourceparts": directory / "none",
        }
        apt = ["apt-get", *(f"-o{key}={value}" for key, value in settings.items())]
        run(*apt, "update", status=None)
        run(*apt, "source", "--download-only", name, cwd=directory)

    (archive,) = kept(f"debian-source-{name}", download).glob(f"{name}_*.orig.tar.?z")
    return archive


def debian_ucx_source():
    """Debian's UCX source with its configure script made, as in a release archive."""

    def download(directory):
        tools = ("autoconf", "automake", "libtoolize", "g++", "pkgconf")
        if not all(map(shutil.which, tools)):
            lacking(f"{', '.join(tools)}, to build Debian's UCX source")
        directory.mkdir()
        run("tar", "xf", debian_source("ucx"), cwd=directory)
        (tree,) = directory.glob("ucx-*")
        # Debian strips upstream's own packaging, which configure still asks for.
        (tree / "debian").mkdir(exist_ok=True)
        for name in re.findall(r"\bdebian/[\w.]+", (tree / "configure.ac").read_text()):
            (tree / name).touch()
            (tree / f"{name}.in").touch()
        # No test runs these programs, and they take a quarter of each build.
        run("sed", "-Ei", r"/^\s+(src.tools.(perf|profile)|test.apps) /d", tree / "Makefile.am")
        run("./autogen.sh", cwd=tree)
        run("tar", "czf", tree.name + ".tar.gz", tree.name, cwd=directory)

    (archive,) = kept("debian-ucx-libraries", download).glob("ucx-*.tar.gz")
    return archive


def source_built_ucx():
    """Debian's source, built where it lies: with verbs, without threads, and in lib64."""

    def build(directory):
        if not Path("/usr/include/infiniband/verbs.h").exists():
            lacking("the headers of verbs (Debian: libibverbs-dev)")
        directory.mkdir()
        run("tar", "xf", debian_ucx_source(), cwd=directory)
        (tree,) = directory.glob("ucx-*")
        places = [f"--prefix={directory}/prefix", f"--libdir={directory}/prefix/lib64"]
        features = ["--disable-static", "--disable-numa", "--without-java", "--without-go"]
        features += ["--without-cuda", "--with-verbs"]
        run("./configure", *places, *features, "CFLAGS=-O0 -g0", cwd=tree)
        run("make", f"-j{os.cpu_count()}", "install", cwd=tree, timeout=1800)
        shutil.rmtree(tree)

    return kept("source-built-ucx-with-verbs", build) / "prefix"
