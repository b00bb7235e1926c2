# SPDX-License-Identifier: BSD-3-Clause

from types import SimpleNamespace
from typing import Any, Dict

from spack.package import *

# Spack knows where PyPI keeps sdists. The wheels lie beside that directory.
SDIST = vars(PythonPackage)["url"].__get__(None, SimpleNamespace(pypi="any"))
FILES = SDIST.partition("/source/")[0]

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


def source(file: str) -> Dict[str, Any]:
    directory, sha256 = WHEELS[file]
    return {"url": f"{FILES}/{directory}/{file}", "sha256": sha256, "expand": False}


class PyDistributedUcxx(PythonPackage):
    """The backend through which Dask's distributed scheduler communicates over UCXX."""

    homepage = "https://github.com/rapidsai/ucxx"

    import_modules = ["distributed_ucxx"]

    license("BSD-3-Clause")

    # The CUDA 13 wheels hold the same code.
    for _file in WHEELS:
        version(_file.split("-")[1], **source(_file))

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

    def setup_build_environment(self, env: Any) -> None:
        # --test=root imports what was installed, and Spack adds only the dependencies.
        env.prepend_path("PYTHONPATH", python_platlib)
