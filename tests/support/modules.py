"""A login shell with nothing but a module system, as a user who is not root."""

import os
import shutil
from pathlib import Path

from . import downloads
from .commands import BARE_ENV, isolated, lacking

NOBODY = 65534
# For each: where distributions put its start-up file, and conda-forge's package and place.
SYSTEMS = {
    "lmod": ("/usr/share/lmod/lmod/init/bash", "lmod", "lmod/lmod/init/bash"),
    "environment-modules": ("/usr/share/modules/init/bash", "environment-modules", "init/bash"),
}


def startup_file(system):
    installed, package, inside = SYSTEMS[system]
    return Path(installed) if Path(installed).exists() else downloads.conda(package) / inside


def as_ordinary_user(*paths):
    """A command prefix that drops root. Any other user is ordinary already."""
    if os.geteuid() != 0:
        return []
    for path in paths:
        if not all(parent.stat().st_mode & 0o001 for parent in Path(path).resolve().parents):
            lacking(f"{path} to be open to other users (TEST_WORK_DIR moves the tests' files)")
    ids = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return [shutil.which("setpriv") or lacking("setpriv"), *ids]


def in_module_shell(system, environment, script, environ=(), modules=None, load=True, **options):
    site, startup = environment.site, startup_file(system)
    preamble = 'source "$1" && module use "$2"' + ' && module load "$3"' * load
    preamble += " || exit 99\nset -e\n"
    return isolated(
        *as_ordinary_user(site.modules, site.python_prefix, startup),
        *["bash", "--noprofile", "--norc", "-c", preamble + script],
        *["bash", startup, modules or site.modules, environment.module()],
        env={**BARE_ENV, "HOME": "/nonexistent", **dict(environ)},
        cwd="/",
        **options,
    )
