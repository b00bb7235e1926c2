"""A private site for a real Spack: its own store, mirror, modules and configuration."""

import copy
import functools
import hashlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from . import downloads, standin
from .commands import CHECKOUT, RELEASES, isolated, lacking, run

# Declared as externals, which spares building them. pynvml and the binding are really built.
PYTHON_PACKAGES = {
    "pip": ["25.1.1"],
    "wheel": ["0.45.1"],
    "setuptools": ["80.9.0"],
    "cython": ["3.1.3", "0.29.37"],
    "versioneer": ["0.29"],
    "numpy": ["2.2.6"],
    "psutil": ["7.0.0"],
}
PYNVML_VERSIONS = ("8.0.4", "11.5.3", "12.0.0", "13.0.1")
NVIDIA_ML_PY = "12.575.51"
# All that an install with those externals may use.
USED_PACKAGES = [
    *(path.name for path in (CHECKOUT / "repos/packages").iterdir()),
    *("py-" + name for name in [*PYTHON_PACKAGES, "nvidia-ml-py"]),
    *("python", "python-venv", "ucx", "hwloc", "gmake", "pkgconf", "gnuconfig", "rdma-core"),
    *("cuda", "numactl", "patchelf", "py-dask", "py-distributed", "py-pyyaml"),
    "py-cloudpickle",
    *("gcc", "gcc-runtime", "glibc", "compiler-wrapper"),
]
UNUSED = {"buildable": False}
RDMA = "+verbs+rdmacm+rc+ud+dc+mlx5_dv"


def external(spec, prefix, buildable=False):
    return {"buildable": buildable, "externals": [{"spec": spec, "prefix": str(prefix)}]}


# What a build of UCX needs.
TOOLS = {
    "gmake": external("gmake@4", "/usr"),
    "pkgconf": external("pkgconf@1", "/usr"),
    "gnuconfig": external("gnuconfig@2022", "/usr/share/misc"),
    "rdma-core": external("rdma-core@44", "/usr"),
}


def write_yaml(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2))


def copy_checkout(destination):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "tests", "build", "*.egg-info")
    return shutil.copytree(CHECKOUT, destination, ignore=ignored)


class Site:
    def __init__(self, command, root):
        self.command, self.root = command, root
        root.chmod(0o755)
        self.modules = root / "modules"
        # Under `make test`, a nested make would take on its flags and announce its directory.
        inherited = ("SPACK_ENV", "SPEC", "MAKEFLAGS", "MFLAGS", "MAKELEVEL")
        self.environ = {k: v for k, v in os.environ.items() if k not in inherited}
        # Otherwise each of some hundred calls compiles Spack anew.
        self.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        # The user's settings say where the builtin repository and the solver are.
        users = Path(os.environ.get("SPACK_USER_CONFIG_PATH") or Path.home() / ".spack")
        self.user_config = root / "user"
        self.user_config.mkdir()
        for name in ("repos.yaml", "bootstrap.yaml", "mirrors.yaml"):
            if (users / name).exists():
                shutil.copy(users / name, self.user_config)
        self.environ["SPACK_USER_CONFIG_PATH"] = str(self.user_config)
        self.version = tuple(map(int, self.online("--version").stdout.split()[0].split(".")[:2]))
        self.online("compiler", "find", "--scope", "user")
        # A new Spack downloads its packages and its solver now. Later calls have no network.
        self.online("providers", "mpi")
        if self.online("python", "-c", "import clingo", status=None).returncode:
            self.online("spec", "gmake")

    def online(self, *arguments, **options):
        return run(self.command, *arguments, env=self.environ, timeout=1800, **options)

    def spack(self, *arguments, environ=(), wrap=(), timeout=1800, **options):
        env = {**self.environ, **dict(environ)}
        return isolated(*wrap, self.command, *arguments, env=env, timeout=timeout, **options)

    def directory(self, name):
        path = Path(tempfile.mkdtemp(prefix=name + "-", dir=self.root))
        path.chmod(0o755)
        return path

    def with_own_store(self):
        twin = copy.copy(self)
        twin.root = self.directory("apart")
        twin.modules = twin.root / "modules"
        return twin

    def require_old_python(self):
        if self.python_prefix == Path(sys.base_prefix) and sys.version_info >= (3, 12):
            lacking("Python 3.11 or older, or micromamba to install it")

    @property
    def newest(self):
        """Spack 0.23's nvidia-ml-py is too old for the pynvml that 0.42 and later need."""
        return "0.41.0" if self.version < (1, 0) else max(RELEASES)

    @functools.cached_property
    def python_prefix(self):
        if shutil.which("micromamba"):
            return downloads.conda_python_with_decoys()
        return Path(sys.base_prefix)

    @functools.cached_property
    def unused_packages(self):
        """Declared unbuildable, they leave the solver 20 packages of 600: 4 s in place of 30."""
        if self.version < (1, 0):
            return {}
        script = Path(__file__).with_name("unused_dependencies.py")
        names = self.environment().spack("python", script, *USED_PACKAGES).stdout.split()
        return dict.fromkeys(names, UNUSED)

    @functools.cached_property
    def python_externals(self):
        python = self.python_prefix / "bin/python3"
        version = downloads.python_version(python)
        packages = {**self.unused_packages}
        packages["python"] = external(f"python@{version}", self.python_prefix)
        for name, releases in PYTHON_PACKAGES.items():
            entries = []
            for release in releases:
                install = ["install", "--no-deps", "--ignore-installed", f"{name}=={release}"]
                prefix = downloads.kept(
                    f"python{version}-{name}-{release}",
                    lambda d, install=install: downloads.pip(
                        *install, "--prefix", d, python=python
                    ),
                )
                entries.append({"spec": f"py-{name}@{release}", "prefix": str(prefix)})
                if self.version >= (1, 1):
                    entries[-1]["dependencies"] = [{"spec": f"python@{version}"}]
            packages["py-" + name] = {"buildable": False, "externals": entries}
        if self.version >= (1, 0):
            packages["py-nvidia-ml-py"] = {"require": ["@" + NVIDIA_ML_PY]}
        return packages

    def only_solved(self, python="3.11.9", dask=None):
        """Externals that are not there, for quick solves. UCX is left to the solver."""
        packages = {**self.unused_packages, **TOOLS, "numactl": external("numactl@2", "/usr")}
        versions = {"py-" + name: releases for name, releases in PYTHON_PACKAGES.items()}
        versions.update(dict.fromkeys(["py-dask", "py-distributed"], [dask or downloads.DASK]))
        versions.update({"py-pyyaml": ["6"], "py-cloudpickle": ["3.0.0"]})
        tools = {"python": [python], "cuda": ["12.9.0"], "patchelf": ["0.14"]}
        for name, releases in {**tools, **versions}.items():
            lean = "~dataframe" if name == "py-dask" else ""
            entries = [{"spec": f"{name}@{each}{lean}", "prefix": "/usr"} for each in releases]
            if self.version >= (1, 1) and name in versions:
                entries = [{**entry, "dependencies": [{"spec": "python"}]} for entry in entries]
            packages[name] = {"buildable": False, "externals": entries}
        return packages

    def dask_externals(self, version):
        prefix = downloads.dask_prefix(version, self.python_prefix / "bin/python3")
        releases = {"py-dask": f"{version}+array+distributed~dataframe", "py-distributed": version}
        packages = {}
        for name, release in {**releases, "py-pyyaml": "6", "py-cloudpickle": "3.1"}.items():
            packages[name] = external(f"{name}@{release}", prefix)
            if self.version >= (1, 1):
                packages[name]["externals"][0]["dependencies"] = [{"spec": "python"}]
        return packages

    @property
    def ucxx_externals(self):
        if self.version < (1, 0):
            pytest.skip("Spack 0.23 has no nvidia-ml-py 12, which UCXX needs")
        patchelf = Path(shutil.which("patchelf") or lacking("patchelf"))
        externals = {**self.python_externals, **self.dask_externals(downloads.DASK)}
        return {**externals, "patchelf": external("patchelf@0.14", patchelf.parent.parent)}

    @functools.cached_property
    def wheel_mirror(self):
        """The published wheels of this host, under the checksums that they really have."""
        mirror = self.root / "wheels"
        for wheel in downloads.ucxx_wheels(self.python_prefix / "bin/python3").iterdir():
            serve(mirror, wheel, hashlib.sha256(wheel.read_bytes()).hexdigest(), "")
        return mirror

    def ucxx(self, *specs, ucx, packages=(), mirrors=(), config=()):
        """An environment for the real UCXX, with checksums on."""
        return self.environment(
            *specs,
            packages={**self.ucxx_externals, "ucx": ucx, **dict(packages)},
            mirrors=[self.wheel_mirror, self.sdist_mirror, *mirrors],
            config={"checksum": True, **dict(config)},
        )

    @functools.cached_property
    def sdist_mirror(self):
        mirror = self.root / "sdists"
        archives = [downloads.sdist("pynvml", version) for version in PYNVML_VERSIONS]
        for archive in [*archives, downloads.sdist("nvidia-ml-py", NVIDIA_ML_PY)]:
            serve(mirror, archive, hashlib.sha256(archive.read_bytes()).hexdigest())
        if self.version >= (1, 2):
            # From 1.2 the compiler wrapper is a download.
            self.online("mirror", "create", "--directory", mirror, "compiler-wrapper")
        return mirror

    @functools.cached_property
    def source_ucx(self):
        """What `binding` needs to have Spack build UCX, from Debian's source."""
        archive = downloads.debian_ucx_source()
        version = archive.name.removeprefix("ucx-").removesuffix(".tar.gz")
        script = (
            "import spack.repo, spack.version; ucx = spack.repo.PATH.get_pkg_class('ucx'); "
            f"print(ucx.versions[spack.version.Version('{version}')]['sha256'])"
        )
        mirror = self.directory("ucx-source")
        serve(mirror, archive, self.spack("python", "-c", script).stdout.strip())
        # Without optimisation, examples and static libraries, only to be quick.
        quick = "~examples libs=shared opt=0 cflags=-g0" + (" ~numa" if version < "1.15" else "")
        return {
            "ucx": {"require": [f"@{version} {quick}"]},
            "packages": TOOLS,
            "mirrors": [mirror],
        }

    def standin_mirror(self, version, alter=None):
        """Serves the stand-in where Spack looks for the real archive."""
        mirror = self.directory("standin")
        serve(mirror, standin.archive(version, mirror, alter), RELEASES[version]["sha256"])
        return mirror

    def settings(self, packages, mirrors=()):
        """Configuration sections. A key that ends with a colon replaces what Spack has."""
        pruned = any(entry is UNUSED for entry in packages.values())
        return {
            "packages": {
                name if entry is UNUSED else name + ":": entry for name, entry in packages.items()
            },
            "mirrors:": {f"test{i}": mirror.as_uri() for i, mirror in enumerate(mirrors)},
            "upstreams:": {},
            "concretizer": {"static_analysis": True} if pruned else {},
        }

    def user_scope(self, directory, packages, mirrors=(), checksum=False):
        """The environment of a user with this Spack on PATH, and all else in their own scope."""
        scope = shutil.copytree(self.user_config, directory / "user")
        settings = self.settings(packages, mirrors)
        settings["modules"] = {"default": {"roots": {"tcl": str(self.modules)}}}
        settings["config"] = {
            "checksum": checksum,
            "install_tree": {"root": str(self.root / "store")},
            "build_stage:": [str(directory / "stage")],
            "source_cache": str(directory / "sources"),
        }
        # From 1.0 the compilers are externals.
        if (scope / "packages.yaml").exists():
            compilers = yaml.safe_load((scope / "packages.yaml").read_text())["packages"]
            settings["packages"].update(compilers)
        for section, content in settings.items():
            write_yaml(scope / f"{section.rstrip(':')}.yaml", {section: content})
        (directory / "bin").mkdir()
        (directory / "bin/spack").symlink_to(shutil.which(self.command))
        environ = {
            **self.environ,
            "PATH": f"{directory}/bin:{self.environ['PATH']}",
            "SPACK_ROOT": "",
            "SPACK_USER_CONFIG_PATH": str(scope),
            "SPACK_GNUPGHOME": str(directory / "gpg"),
        }
        # Otherwise Spack does not even look for the system's gpg.
        self.spack("bootstrap", "enable", "--scope", "user", environ=environ)
        return environ

    def for_setup_env(self):
        """What setup-env.sh needs, since it goes round any wrapper script."""
        script = "import sys, spack.paths as p; print(p.prefix, p.user_cache_path, sys.executable)"
        values = self.spack("python", "-c", script).stdout.split()
        return dict(zip(["SPACK_ROOT", "SPACK_USER_CACHE_PATH", "SPACK_PYTHON"], values))

    def repos(self, repo):
        return [str(repo)] if self.version < (1, 0) else {"ucxpy": str(repo)}

    def environment(self, *specs, packages=(), mirrors=(), config=(), repo=CHECKOUT / "repos"):
        directory = self.directory("env")
        manifest = self.settings({"ucx": {}, "python": {}, **dict(packages)}, mirrors)
        manifest["concretizer"].update(reuse=False, unify=len(specs) < 2)
        manifest.update(
            specs=list(specs),
            view=False,
            repos=self.repos(repo),
            include=[str(CHECKOUT / "deploy/modules.yaml")],
            modules={"default": {"roots": {"tcl": str(self.modules)}}},
            config={
                "install_tree": {"root": str(self.root / "store")},
                "build_stage:": [str(directory / "stage")],
                "test_stage": str(directory / "test"),
                # The stand-in must never reach a cache that a real install reads.
                "source_cache": str(directory / "sources"),
                # By default Spack's wrapper would hide the need for the -Werror edit.
                "flags": {"keep_werror": "all"},
                **dict(config),
            },
        )
        write_yaml(directory / "spack.yaml", {"spack": manifest})
        return Environment(self, directory)

    def binding(self, spec, ucx, *, alter=None, packages=(), mirrors=(), config=(), **options):
        """An environment for py-ucx-py@`spec`, in which the source is the stand-in."""
        return self.environment(
            "py-ucx-py@" + spec,
            packages={**self.python_externals, "ucx": ucx, **dict(packages)},
            mirrors=[self.standin_mirror(spec.split()[0], alter), self.sdist_mirror, *mirrors],
            config={"checksum": False, **dict(config)},
            **options,
        )


def serve(mirror, archive, sha256, extension=".tar.gz"):
    path = mirror / "_source-cache/archive" / sha256[:2] / f"{sha256}{extension}"
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(archive, path)


class Environment:
    def __init__(self, site, directory):
        self.site, self.directory = site, directory

    def spack(self, *arguments, **options):
        return self.site.spack("--env-dir", self.directory, *arguments, **options)

    def use_repo(self, repo):
        manifest = yaml.safe_load((self.directory / "spack.yaml").read_text())
        manifest["spack"]["repos"] = self.site.repos(repo)
        write_yaml(self.directory / "spack.yaml", manifest)

    def solve(self):
        """The concrete nodes, by hash."""
        lock = self.directory / "spack.lock"
        if not lock.exists():
            self.spack("concretize", timeout=3600)
        return json.loads(lock.read_text())["concrete_specs"]

    def nodes(self, name):
        return [node for node in self.solve().values() if node["name"] == name]

    def node(self, name):
        (node,) = self.nodes(name)
        return node

    def install(self, *arguments, **options):
        result = self.spack("install", "--show-log-on-error", *arguments, **options)
        if self.site.version >= (1, 2) and result.returncode == 0:
            # From 1.2 an install writes no modules for externals.
            self.spack("module", "tcl", "refresh", "--yes-to-all", **options)
        return result

    def failed_install(self):
        """What Spack printed. The exit status of a failure differs between Spacks."""
        result = self.install(status=None)
        assert result.returncode != 0 and self.prefix() is None, result.output
        return result.output

    @property
    def binding(self):
        return "py-ucx-py" if self.nodes("py-ucx-py") else "py-ucxx"

    def prefix(self, name=None):
        """The binding's, by default. None if it is not installed."""
        name = name or self.binding
        pattern = f"{name}-*-{self.node(name)['hash']}"
        # A padded store may lie inside the plain one.
        found = (self.site.root / "store").rglob(pattern)
        return min(found, key=lambda path: len(path.parts), default=None)

    def module(self):
        name = self.binding
        (path,) = (self.site.modules / name).glob("*" + self.node(name)["hash"][:7])
        return f"{name}/{path.name}"
