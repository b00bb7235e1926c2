"""The released main, with which today's checkout must stay compatible."""

import tempfile

import pytest

from .commands import CHECKOUT, run

COMMIT = "477b01d"


def checkout(directory):
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile() as archive:
        if run("git", "archive", "-o", archive.name, COMMIT, cwd=CHECKOUT, status=None).returncode:
            pytest.skip(f"this clone lacks the released commit {COMMIT}: git fetch --unshallow")
        run("tar", "xf", archive.name, cwd=directory)
    return directory
