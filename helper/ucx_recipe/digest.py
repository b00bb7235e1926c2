"""The digest of the helper code that the recipe runs or installs.

Run as a script, it writes the digest into the recipe.
"""

import hashlib
import re
from pathlib import Path

HELPER = Path(__file__).resolve().parent.parent
RECIPE = HELPER.parent / "repos/packages/py-ucx-py/package.py"
COVERED = ("ucx_paths.py", "ucx_recipe/*.py", "ucx_check/*.py")


def compute() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in COVERED for path in HELPER.glob(pattern)):
        digest.update(bytes(path.relative_to(HELPER)) + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()


if __name__ == "__main__":
    text = RECIPE.read_text(encoding="utf-8")
    text = re.sub(r'(?m)^HELPER_DIGEST = ".*"$', f'HELPER_DIGEST = "{compute()}"', text)
    RECIPE.write_text(text, encoding="utf-8")
