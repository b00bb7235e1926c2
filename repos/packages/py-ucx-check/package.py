# SPDX-License-Identifier: BSD-3-Clause

import importlib
import os
import runpy
from typing import Any

from spack.package import *

# Spack hashes this file but not the helper, so the helper's digest stands here in its place.
# `make digest` rewrites it.
HELPER_DIGEST = "abb6ebba9b3b83e46a986ba8a1403efd5f7d990c9fdb5b109862208e6de559db"

LOADER = os.path.realpath(__file__) + "/../../../../helper/ucx_recipe/loader.py"


def helper(name: str) -> Any:
    """A module of ucx_recipe. Only build hooks call this: other commands work without it."""
    loader = os.path.normpath(LOADER)
    if not os.path.isfile(loader):
        raise InstallError(
            f"{loader} is missing. Register the repos/ directory of a whole checkout with "
            "`spack repo add`: the recipe needs the helper/ directory beside it."
        )
    runpy.run_path(loader)
    importlib.import_module("ucx_recipe.digest").verify(HELPER_DIGEST)
    return importlib.import_module("ucx_recipe." + name)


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
