"""Installs ucx-py-check into a package's prefix, with a record of what the build used."""

import json
import shutil
from pathlib import Path
from typing import Any, Dict, List

CHECK_SOURCE = Path(__file__).resolve().parent.parent / "ucx_check"

# The workers do not inherit sys.path, so they import the ucp that the user's programs would.
LAUNCHER = """\
#!{python}
import sys

sys.path.insert(0, {site_dir!a})
from ucx_check.cli import main

sys.exit(main())
"""


def install(
    bin_dir: str, site_dir: str, python: str, installations: Dict[str, Any], notes: List[str]
) -> None:
    package = Path(site_dir, "ucx_check")
    package.mkdir(parents=True, exist_ok=True)
    for module in CHECK_SOURCE.glob("*.py"):
        shutil.copyfile(str(module), str(package / module.name))

    ucx = installations["ucx"]
    record = {
        "binding_dir": str(Path(site_dir, "ucp")),
        "ucx": {"version": ucx.version, "prefix": ucx.prefix, "features": list(ucx.features)},
        "lib_dirs": {
            library: found.lib_dir
            for found in installations.values()
            for library in found.libraries
        },
        "notes": notes,
    }
    # Spack 0.23 relocates only what file(1) calls text, and it calls pure JSON something else.
    text = f"What this install was built against:\n{json.dumps(record, indent=2)}\n"
    (package / "build.txt").write_text(text, encoding="utf-8")

    command = Path(bin_dir, "ucx-py-check")
    command.parent.mkdir(parents=True, exist_ok=True)
    command.write_text(LAUNCHER.format(python=python, site_dir=site_dir), encoding="utf-8")
    command.chmod(0o755)
