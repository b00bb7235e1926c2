# SPDX-License-Identifier: BSD-3-Clause

from spack.package import *
from spack.pkg.ucxpy.py_distributed_ucxx import WheelPackage, wheel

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


class PyDaskCuda(WheelPackage):
    """Starts a Dask worker for each GPU. It comes with py-ucxx+cuda+dask."""

    homepage = "https://github.com/rapidsai/dask-cuda"

    import_modules = ["dask_cuda"]

    license("Apache-2.0")

    for _file in WHEELS:
        version(_file.split("-")[1], **wheel(WHEELS, _file))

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
