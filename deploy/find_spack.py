"""Which Spack is the user's. `make install`, the matrix and the tests all ask here."""

import os
import shutil
from typing import Mapping, Optional


class WrongRoot(Exception):
    pass


def find_spack(environ: Mapping[str, str]) -> Optional[str]:
    """SPACK_ROOT's, or else the one on PATH."""
    root = environ.get("SPACK_ROOT")
    if not root:
        return shutil.which("spack", path=environ.get("PATH"))
    command = os.path.join(root, "bin", "spack")
    if not os.access(command, os.X_OK):
        raise WrongRoot(f"SPACK_ROOT is {root}, which has no bin/spack. Correct it, or unset it.")
    return command
