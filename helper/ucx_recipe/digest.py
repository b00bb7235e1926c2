"""The digest of the helper code that the recipes run or install.

Spack hashes a recipe, but not the files that it loads, so each holds this digest in their place.
`python -m ucx_recipe.digest` writes it into them.
"""

import hashlib
import re
from pathlib import Path

from . import InstallError

HELPER = Path(__file__).resolve().parent.parent
COVERED = ("ucx_paths.py", "ucx_recipe/**/*.py", "ucx_check/**/*.py", "ucx_dask/**/*.py")


def compute() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in COVERED for path in HELPER.glob(pattern)):
        digest.update(bytes(path.relative_to(HELPER)) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()


def verify(expected: str) -> None:
    if compute() != expected:
        raise InstallError(
            f"{HELPER} has changed, but the package hash has not. Undo the change, or run "
            "`make digest` in the checkout and concretize again."
        )


def write_into_recipes() -> None:
    line = f'HELPER_DIGEST = "{compute()}"'
    for recipe in HELPER.parent.glob("repos/packages/*/package.py"):
        text = recipe.read_text(encoding="utf-8")
        recipe.write_text(re.sub(r'(?m)^HELPER_DIGEST = ".*"$', line, text), encoding="utf-8")


if __name__ == "__main__":
    write_into_recipes()
