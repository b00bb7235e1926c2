# SPDX-License-Identifier: BSD-3-Clause

from typing import Any

from spack.package import *
from spack.pkg.ucxpy.py_ucx_check import helper


class PyUcxDask(Package, PythonExtension):
    """Dask with the protocol tls+ucx://, which lets no other user in and sends large frames
    through UCX, and the command ucx-dask, which runs a job on it. It needs UCXX or UCX-Py beside
    it, and comes with their +dask."""

    # The source is helper/ucx_dask of this checkout, and the version is its __version__.
    has_code = False

    license("BSD-3-Clause")

    version("0.4.0")

    variant("dataframe", default=False, description="Add dask.dataframe, with pandas and Arrow")
    variant("dashboard", default=False, description="Add the dashboard and performance_report")

    extends("python")

    with default_args(type=("build", "run")):
        depends_on("python@3.9:")
        # It has the launchers' table, and the rule for the binding.
        depends_on("py-ucx-check@0.4:")
        # The oldest that is known to work. Every supported Spack has it.
        depends_on("py-distributed@2024.7.1:")
        depends_on("py-dask+array+distributed")
        # Spack's default would bring Arrow, numba and LLVM.
        depends_on("py-dask~dataframe", when="~dataframe")
        depends_on("py-dask+dataframe", when="+dataframe")
        depends_on("py-dask+diagnostics", when="+dashboard")
        # Both bring pandas, whose own default would bring numba and LLVM.
        depends_on("py-pandas~performance", when="+dataframe")
        depends_on("py-pandas~performance", when="+dashboard")
        # Named, because the solver ignores a conflict with a dependency's dependency.
        depends_on("py-cloudpickle")

    conflicts(
        "^python@3.14:",
        when="^py-cloudpickle@:3.0",
        msg="this Spack's cloudpickle cannot send a lambda on Python 3.14: ask for ^python@:3.13",
    )

    def install(self, spec: Any, prefix: Any) -> None:
        helper("ship").dask_backend(
            str(prefix.bin), str(python_platlib), python.path, str(spec.version)
        )

    def setup_build_environment(self, env: Any) -> None:
        # --test=root imports what was installed, and Spack adds only the dependencies.
        env.prepend_path("PYTHONPATH", python_platlib)

    def test_imports(self) -> None:
        """Dask finds the backend"""
        python("-c", "import distributed.comm.registry as r; r.get_backend('tls+ucx')")
