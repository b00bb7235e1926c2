# SPDX-License-Identifier: BSD-3-Clause

# Beside its package, this file holds what the recipes of published wheels share. Spack gives a
# repository no other place for common code.

import glob
import os
from types import SimpleNamespace
from typing import Any, Dict, List, Tuple

from spack.package import *

# Spack knows where PyPI keeps sdists. The wheels lie beside that directory.
SDIST = vars(PythonPackage)["url"].__get__(None, SimpleNamespace(pypi="any"))
FILES = SDIST.partition("/source/")[0]


def wheel(table: Dict[str, Tuple[str, str]], file: str) -> Dict[str, Any]:
    """Returns the arguments of version() or resource() for a wheel of a recipe's table."""
    directory, sha256 = table[file]
    return {"url": f"{FILES}/{directory}/{file}", "sha256": sha256, "expand": False}


def machine_of(file: str) -> str:
    return "aarch64" if "aarch64" in file else "x86_64"


class WheelPackage(PythonPackage):
    """A package that is installed from published wheels, without what their metadata asks for."""

    @property
    def resource_wheels(self) -> List[str]:
        return glob.glob(os.path.join(glob.escape(self.stage.source_path), "wheels/*/*.whl"))

    def install_wheels(self, wheels: List[str]) -> None:
        options = ["--no-index", "--no-deps", "--ignore-installed", f"--prefix={self.prefix}"]
        python("-m", "pip", "install", *options, *wheels)

    def setup_build_environment(self, env: Any) -> None:
        # --test=root imports what was installed, and Spack adds only the dependencies.
        env.prepend_path("PYTHONPATH", python_platlib)


# Each wheel's directory on PyPI, and its checksum.
WHEELS = {
    "distributed_ucxx_cu12-0.51.1-py3-none-manylinux_2_28_aarch64.manylinux_2_28_x86_64.whl": (
        "f0/29/2b686e70f6f0e8c804627fc160fe4da981e4ec87a50ee148c63d9a3039b1",
        "01be67aed339bac193176af0e45cd413c7ff6a209423d1b08c65e190e2cc139f",
    ),
    "distributed_ucxx_cu12-0.52.0-py3-none-manylinux_2_28_aarch64.manylinux_2_28_x86_64.whl": (
        "c1/a0/0edcf4e1124dbf1a6230448ae70642a9f05518fface7bae730e81e314c0f",
        "c3dd01a5dc830420c2c531bf26bf9dc332d6c188deef590778872c5a5654a0b1",
    ),
}


class PyDistributedUcxx(WheelPackage):
    """The backend through which Dask's distributed scheduler communicates over UCXX."""

    homepage = "https://github.com/rapidsai/ucxx"

    import_modules = ["distributed_ucxx"]

    license("BSD-3-Clause")

    # The CUDA 13 wheels hold the same code.
    for _file in WHEELS:
        version(_file.split("-")[1], **wheel(WHEELS, _file))

    # py-ucxx+dask depends on this package, and so turns the way back off.
    variant("ucxx", default=True, description="Depend on py-ucxx")

    with default_args(type=("build", "run")):
        depends_on("python@3.11:")
        depends_on("py-dask+array+distributed")
        depends_on("py-distributed")
        depends_on("py-pyyaml@6:")
        depends_on("py-ucxx@0.51 ~dask", when="@0.51 +ucxx")
        depends_on("py-ucxx@0.52 ~dask", when="@0.52 +ucxx")

    # The wheels pin one release, but work on each from 2024.7.1 to 2026.7.1 that Spack has.
    conflicts(
        "^py-distributed@:2024.7.0", msg="UCXX's backend needs distributed 2024.7.1 or later"
    )
