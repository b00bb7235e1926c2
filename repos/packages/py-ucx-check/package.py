# SPDX-License-Identifier: BSD-3-Clause

# Beside its package, this file holds what the recipes that load the helper share. They all depend
# on this package, and Spack gives a repository no other place for common code.

import importlib
import os
import runpy
from typing import Any

from spack.package import *

# Spack hashes this file but not the helper, so the helper's digest stands here in its place.
# `make digest` rewrites it.
HELPER_DIGEST = "2c6dc858d1d74268ac2bfd17d1390cd36120687649c9a90e2c34c4d593a59aeb"

RDMA = ("verbs", "rdmacm", "rc", "ud", "dc", "mlx5_dv")
# The UCXs that lack a part of RDMA. Each names only the first, or Spack would refuse six times.
WITHOUT_RDMA = [
    "^ucx" + "".join("+" + present for present in RDMA[:index]) + "~" + feature
    for index, feature in enumerate(RDMA)
]


def helper(name: str) -> Any:
    """Returns a module of ucx_recipe. Only build hooks call this, so loading a recipe is cheap."""
    checkout = os.path.normpath(os.path.realpath(__file__) + "/../../../..")
    loader = os.path.join(checkout, "helper", "ucx_recipe", "loader.py")
    if not os.path.isfile(loader):
        raise InstallError(
            f"{loader} is missing. Register the repos/ directory of a whole checkout with "
            "`spack repo add`: the recipe needs the helper/ directory beside it."
        )
    runpy.run_path(loader)
    importlib.import_module("ucx_recipe.digest").verify(HELPER_DIGEST)
    return importlib.import_module("ucx_recipe." + name)


def refusal(lack: str, otherwise: str) -> str:
    """Returns the solver's words for a UCX that lacks a feature, or is not declared to have it."""
    return (
        f"no UCX at hand has {lack}. If the site's has it, `ucx-paths spack-external` prints the "
        "entry that says so (in the checkout: `PYTHONPATH=helper python3 -m ucx_tools "
        f"spack-external`). Otherwise {otherwise}."
    )


class PyUcxCheck(Package, PythonExtension):
    """ucx-py-check, which proves that UCX-Py or UCXX loads the right UCX and moves data through
    it, within a node or between nodes."""

    # The source is helper/ucx_check of this checkout, and the version is its __version__.
    has_code = False

    license("BSD-3-Clause")

    version("0.4.0")

    extends("python")
    depends_on("python@3.8:", type=("build", "run"))

    def install(self, spec: Any, prefix: Any) -> None:
        helper("ship").check(str(prefix.bin), str(python_platlib), python.path)

    def test_imports(self) -> None:
        """The command starts, and is of this version or a later one"""
        command = os.path.join(self.prefix.bin, "ucx-py-check")
        printed = python(command, "--version", output=str)
        # A lock file that names an earlier one gets the code of this checkout.
        assert Version(printed.split()[1]) >= self.spec.version, printed
