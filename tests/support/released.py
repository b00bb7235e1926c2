"""The released main, with which today's checkout must stay compatible."""

import tempfile

import pytest

from .commands import CHECKOUT, run

# Each release whose stored files differ, the latest last.
FIRST, WITH_UCXX, LATEST = "477b01d", "50f4f8c", "bc60e01"


def checkout(directory, commit=LATEST):
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile() as archive:
        if run("git", "archive", "-o", archive.name, commit, cwd=CHECKOUT, status=None).returncode:
            pytest.skip(f"this clone lacks the released commit {commit}: git fetch --unshallow")
        run("tar", "xf", archive.name, cwd=directory)
    return directory
