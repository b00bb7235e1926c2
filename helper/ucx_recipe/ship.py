"""Installs the packages of this checkout into a prefix: ucx-py-check, and Dask's backend."""

import shutil
import subprocess
from pathlib import Path

HELPER = Path(__file__).resolve().parent.parent

# The check's workers do not inherit sys.path, so they import the binding that a user's would.
# Dask's workers import this file, and must not run the command again.
LAUNCHER = """\
#!{python}
import sys

if __name__ == "__main__":
    sys.path.insert(0, {site_dir!a})
    from {package}.cli import main

    sys.exit(main())
"""
DASK_ENTRY_POINT = "[distributed.comm.backends]\ntls+ucx = ucx_dask.backend:Backend\n"


def _copy(name: str, site_dir: str, python: str) -> None:
    for module in (HELPER / name).rglob("*.py"):
        copy = Path(site_dir, module.relative_to(HELPER))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(str(module), str(copy))
    # Users cannot write here, and every task would compile it again.
    subprocess.run([python, "-m", "compileall", "-q", str(Path(site_dir, name))], check=True)


def _write_command(command: Path, package: str, site_dir: str, python: str) -> None:
    command.parent.mkdir(parents=True, exist_ok=True)
    text = LAUNCHER.format(python=python, site_dir=site_dir, package=package)
    command.write_text(text, encoding="utf-8")
    command.chmod(0o755)


def dask_backend(bin_dir: str, site_dir: str, python: str, version: str) -> None:
    """Installs ucx_dask and its command, with the metadata by which Dask finds a backend."""
    _copy("ucx_dask", site_dir, python)
    _write_command(Path(bin_dir, "ucx-dask"), "ucx_dask", site_dir, python)
    metadata = Path(site_dir, f"ucx_dask-{version}.dist-info")
    metadata.mkdir()
    (metadata / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: ucx-dask\nVersion: {version}\n"
    )
    (metadata / "entry_points.txt").write_text(DASK_ENTRY_POINT)


def check(bin_dir: str, site_dir: str, python: str) -> None:
    _copy("ucx_check", site_dir, python)
    _write_command(Path(bin_dir, "ucx-py-check"), "ucx_check", site_dir, python)
