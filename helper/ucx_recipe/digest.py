"""Computes the digest of the helper code that the recipes run or install."""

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


def write_into_recipe() -> None:
    recipe = HELPER.parent / "repos/packages/py-ucx-check/package.py"
    text, line = recipe.read_text(encoding="utf-8"), f'HELPER_DIGEST = "{compute()}"'
    recipe.write_text(re.sub(r'(?m)^HELPER_DIGEST = ".*"$', line, text), encoding="utf-8")


if __name__ == "__main__":
    write_into_recipe()
