"""Installs ucx-py-check into a prefix."""

import shutil
import subprocess
from pathlib import Path

CHECK_SOURCE = Path(__file__).resolve().parent.parent / "ucx_check"

# The workers do not inherit sys.path, so they import the binding that the user's programs would.
LAUNCHER = """\
#!{python}
import sys

sys.path.insert(0, {site_dir!a})
from ucx_check.cli import main

sys.exit(main())
"""


def install(bin_dir: str, site_dir: str, python: str) -> None:
    package = Path(site_dir, "ucx_check")
    for module in CHECK_SOURCE.rglob("*.py"):
        copy = package / module.relative_to(CHECK_SOURCE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(str(module), str(copy))
    # Users cannot write here, and every task would compile it again.
    subprocess.run([python, "-m", "compileall", "-q", str(package)], check=True)

    command = Path(bin_dir, "ucx-py-check")
    command.parent.mkdir(parents=True, exist_ok=True)
    command.write_text(LAUNCHER.format(python=python, site_dir=site_dir), encoding="utf-8")
    command.chmod(0o755)
