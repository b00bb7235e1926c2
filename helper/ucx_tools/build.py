"""For a setup.py: the arguments of an Extension, and a build_ext that also compiles CUDA."""

import atexit
import copy
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from typing import Any, Dict, List, Optional, Tuple

import ucx_paths
from setuptools import Extension
from setuptools.command.build_ext import build_ext as setuptools_build_ext
from setuptools.errors import CompileError, SetupError
from ucx_paths import Installation

from . import cuda, flags

__all__ = ["build_ext", "extension_args"]

# One link command serves every extension of a setup.py, so it must suit all that they asked for.
_bound: Dict[Tuple[str, str], Installation] = {}
_users_environ: Dict[str, str] = {}


def extension_args(*components: str, **more: Any) -> Dict[str, Any]:
    """Keyword arguments that bind an Extension to "ucx", "hwloc" or "cuda", or several.

    `more` holds further arguments of the Extension. This also sets LDSHARED and its kin for this
    process: no argument of an Extension gets ahead of the run path in Python's link command.
    """
    if not _bound:
        _users_environ.update(os.environ)
    links = tempfile.mkdtemp(prefix="ucx-paths-")
    atexit.register(shutil.rmtree, links, ignore_errors=True)
    found = [flags.find(name, None, os.environ) for name in components or ["ucx"]]
    _bound.update({(one.name, one.lib_dir): one for one in found})
    config = sysconfig.get_config_vars()
    directories = ucx_paths.directory_flags(list(_bound.values()))
    os.environ.update(flags.linker_variables(directories, config, _users_environ))
    for one in found:
        print(f"Building against {one.name} {one.version} in {one.prefix}", file=sys.stderr)
    # setuptools puts these variables ahead of an Extension's include directories.
    for name in {"CFLAGS", "CXXFLAGS", "CPPFLAGS"} & set(os.environ):
        os.environ[name] = f"{shlex.quote('-I' + links)} {os.environ[name]}"
    ours = {
        "include_dirs": flags.linked_include_dirs(found, links),
        "extra_link_args": flags.link_flags(found),
        # Always new, so that nothing is reused from a build against another installation.
        "depends": [links],
    }
    return {**more, **{key: [*value, *more.get(key, ())] for key, value in ours.items()}}


def _cuda_sources(extension: Extension) -> List[str]:
    return [str(source) for source in extension.sources if str(source).endswith(".cu")]


class build_ext(setuptools_build_ext):
    """Compiles .pyx, C, C++ and .cu sources, in any mixture, into one extension."""

    user_options = [
        *setuptools_build_ext.user_options,
        ("cuda-architectures=", None, "GPUs to compile for, such as 80;90 (default: $CUDAARCHS)"),
        ("nvcc-flags=", None, "further flags for nvcc"),
    ]

    def initialize_options(self) -> None:
        super().initialize_options()
        self.cuda_architectures: Optional[str] = None
        self.nvcc_flags = ""
        self._cuda: Optional[Installation] = None

    def get_source_files(self) -> List[str]:
        """A source release gets the generated C as well, and so builds without Cython."""
        generated = [path for ext in self.extensions for path in self._translated(ext)]
        return [*super().get_source_files(), *generated]

    def run(self) -> None:
        try:
            self._settle_cuda()
        except ucx_paths.Error as error:
            raise SetupError(str(error)) from None
        # Cython is not thread-safe, so all of its work comes ahead of a parallel build.
        self._sources = {ext.name: self._translated(ext) for ext in self.extensions}
        super().run()

    def _settle_cuda(self) -> None:
        needing = [extension for extension in self.extensions if _cuda_sources(extension)]
        if not needing:
            return
        architectures = self.cuda_architectures or os.environ.get("CUDAARCHS", "")
        self._nvcc_options = cuda.architecture_flags(architectures) + shlex.split(self.nvcc_flags)
        try:
            self._cuda = cuda.find_cuda()
        except ucx_paths.NotFoundError as error:
            required = ", ".join(extension.name for extension in needing if not extension.optional)
            if required:
                raise SetupError(f"{required} needs CUDA, but {error}") from None
            for extension in needing:
                self.warn(f"leaving out {extension.name}: it needs CUDA, and none was found")
                self.extensions.remove(extension)

    def _translated(self, extension: Extension) -> List[str]:
        """The sources, with each .pyx replaced by the C or C++ made from it."""
        sources = [str(source) for source in extension.sources]
        if not any(source.endswith(".pyx") for source in sources):
            return sources
        try:
            from Cython.Build import cythonize
        except ModuleNotFoundError:
            return [self._generated(s) if s.endswith(".pyx") else s for s in sources]
        # Without the paths of this host, which Cython would write into the C.
        bare = Extension(extension.name, sources, language=extension.language)
        translated = cythonize([bare], include_path=[".", *extension.include_dirs])
        return list(translated[0].sources)

    @staticmethod
    def _generated(pyx: str) -> str:
        for suffix in (".c", ".cpp"):
            if os.path.exists(pyx[: -len(".pyx")] + suffix):
                return pyx[: -len(".pyx")] + suffix
        raise SetupError(f"{pyx} has no generated C beside it. Install Cython, and build again.")

    def build_extension(self, ext: Extension) -> None:
        # Copies, with a directory each: extensions may share sources, and build in parallel.
        builder, extension = copy.copy(self), copy.copy(ext)
        builder.build_temp = os.path.join(self.build_temp, ext.name)
        kernels = _cuda_sources(ext)
        extension.sources = [path for path in self._sources[ext.name] if path not in kernels]
        if kernels:
            assert self._cuda
            objects = [builder._compile_cuda(self._cuda, ext, source) for source in kernels]
            extension.extra_objects = [*ext.extra_objects, *objects]
            extension.depends = [*ext.depends, *objects]
            extension.include_dirs = [*ext.include_dirs, self._cuda.include_dir]
            # Ahead of Python's prefix, which may hold another cudart; behind UCX's directory.
            builder.compiler = copy.copy(self.compiler)
            for name in ("linker_so", "linker_so_cxx"):
                if linker := getattr(self.compiler, name, None):
                    setattr(builder.compiler, name, _ahead_of_python(linker, self._cuda))
            extension.extra_link_args = [*ext.extra_link_args, *flags.link_flags([self._cuda])]
            # nvcc's host code needs the C++ runtime.
            extension.language = "c++"
        setuptools_build_ext.build_extension(builder, extension)

    def _compile_cuda(self, toolkit: Installation, extension: Extension, source: str) -> str:
        target = os.path.join(self.build_temp, os.path.abspath(source).lstrip("/") + ".o")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        command = [cuda.nvcc_of(toolkit, os.environ), "-c", source, "-o", target]
        command += ["-Xcompiler=-fPIC", "-g" if self.debug else "-O3"]
        command += ["-I" + path for path in [*extension.include_dirs, *self.compiler.include_dirs]]
        for name, value in extension.define_macros:
            command.append(f"-D{name}" if value is None else f"-D{name}={value}")
        command += ["-U" + name for name in extension.undef_macros] + self._nvcc_options
        self.announce(shlex.join(command), level=20)
        if subprocess.call(command):
            raise CompileError(f"nvcc failed on {source}, as shown above")
        return target


def _ahead_of_python(linker: List[str], toolkit: Installation) -> List[str]:
    first = linker.index("-shared") if "-shared" in linker else len(linker)
    return [*linker[:first], *ucx_paths.directory_flags([toolkit]), *linker[first:]]
