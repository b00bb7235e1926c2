# SPDX-License-Identifier: BSD-3-Clause

from typing import Any

import spack.repo
from spack.package import *
from spack.pkg.ucxpy.py_distributed_ucxx import wheel

# Each wheel's directory on PyPI, and its checksum.
WHEELS = {
    "cuda_pathfinder-1.10.2-py3-none-any.whl": (
        "57/a1/f429c98a636585afdbfdbcc54b60572b5f355326e2e4d4137640d4fa8bb3",
        "8852df4715c81592b3eda8aa51dc5c1303116507eda5f4e0250305628ae8c8af",
    ),
}


# Where Spack has a recipe, its releases stay available to the site's other packages.
Base: Any = PythonPackage
if spack.repo.PATH.get_repo("builtin").exists("py-cuda-pathfinder"):
    Base = spack.repo.PATH.get_pkg_class("builtin.py-cuda-pathfinder")


class PyCudaPathfinder(Base):
    """Finds CUDA's libraries. It is a package apart, so that cuda.core and Spack's CuPy share one
    copy in a view. Spack has it only from 1.2."""

    homepage = "https://github.com/NVIDIA/cuda-python"

    import_modules = ["cuda.pathfinder"]

    # Spack's audit takes an inherited licence and the same one again for a conflict.
    if Base is PythonPackage:
        license("Apache-2.0")

    for _file in WHEELS:
        version(_file.split("-")[1], **wheel(WHEELS, _file))

    depends_on("python@3.11:", when="@1.10:", type=("build", "run"))

    def setup_build_environment(self, env: Any) -> None:
        # --test=root imports what was installed, and Spack adds only the dependencies.
        env.prepend_path("PYTHONPATH", python_platlib)
