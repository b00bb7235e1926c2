# SPDX-License-Identifier: BSD-3-Clause

from types import SimpleNamespace
from typing import Any, Dict

from spack.package import *

# Spack knows where PyPI keeps sdists. The wheels lie beside that directory.
SDIST = vars(PythonPackage)["url"].__get__(None, SimpleNamespace(pypi="any"))
FILES = SDIST.partition("/source/")[0]

# Each wheel's directory on PyPI, and its checksum.
WHEELS = {
    "dask_cuda-26.10.0-py3-none-manylinux_2_28_aarch64.manylinux_2_28_x86_64.whl": (
        "f3/2c/e113ad9cea853b2eadb6d9aa9b7ce90b0575807720d3157d32adde71ab5e",
        "4cb727d19bca6f6b770416bd07f439b9af1b19886f4bcf17b877b28235c519fb",
    ),
    "dask_cuda-26.8.0-py3-none-manylinux_2_28_aarch64.manylinux_2_28_x86_64.whl": (
        "12/11/507f8146b17c027aa5b74b6a93c367d6f6f816e4dc7546a36256e7b3192f",
        "c797f0ecc9ec9d05f432fa01c19f2db11ca561e515375bb7124599ab131611a0",
    ),
}


def source(file: str) -> Dict[str, Any]:
    directory, sha256 = WHEELS[file]
    return {"url": f"{FILES}/{directory}/{file}", "sha256": sha256, "expand": False}


class PyDaskCuda(PythonPackage):
    """Starts a Dask worker for each GPU. It comes with py-ucxx+cuda+dask."""

    homepage = "https://github.com/rapidsai/dask-cuda"

    import_modules = ["dask_cuda"]

    license("Apache-2.0")

    for _file in WHEELS:
        version(_file.split("-")[1], **source(_file))

    # The wheels ask for pandas and for one release of Dask too, but only their benchmarks need it.
    with default_args(type=("build", "run")):
        depends_on("python@3.11:")
        depends_on("py-dask+array+distributed")
        depends_on("py-distributed")
        depends_on("py-numpy@2")
        depends_on("py-nvidia-ml-py@12:")
        depends_on("py-cuda-core-wheels")
        # For its options rmm_*.
        depends_on("py-rmm-wheels@26.8", when="@26.8")
        depends_on("py-rmm-wheels@26.10", when="@26.10")

    def setup_build_environment(self, env: Any) -> None:
        # --test=root imports what was installed, and Spack adds only the dependencies.
        env.prepend_path("PYTHONPATH", python_platlib)
