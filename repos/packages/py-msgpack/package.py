# SPDX-License-Identifier: BSD-3-Clause

from typing import Any

import spack.repo
from spack.package import *

# By name, since its import path differs between Spack 0.23 and 1.x.
Builtin: Any = spack.repo.PATH.get_pkg_class("builtin.py-msgpack")


class PyMsgpack(Builtin):
    """The MessagePack serializer that Dask needs: Spack's own recipe, with a C compiler."""

    # It is C from 1.1. Undeclared, the wrapper refuses the bare gcc that an external Python names.
    depends_on("c", type="build")
