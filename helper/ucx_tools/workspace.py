"""The temporary directory of `ucx-paths run`, whose files bind a build and watch it."""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import List

import ucx_paths
from ucx_paths import Error, Installation

from . import targets, verdicts

PREFIX = "ucx-paths-"
STAND_INS = ("cc1", "cc1plus", "collect2", "ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold")
# Every one of UCX's interfaces includes this header.
STAMPED_HEADER = "ucs/sys/compiler_def.h"
STAMP = """\
#include "compiler_def_itself.h"
#ifndef UCXPATHS_STAMPED
#define UCXPATHS_STAMPED
#pragma GCC system_header
__attribute__((weak, visibility("hidden"))) char {symbol} = 0;
#endif
"""
START_LINK_CHECK = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from ucx_tools.link_check import main; main(*sys.argv[2:])"
)


def is_plain(path: str) -> bool:
    """Whether make, a shell and a compiler all take it as it stands."""
    return bool(re.fullmatch(r"[\w+./@-]+", path))


def temporary() -> "tempfile.TemporaryDirectory[str]":
    """Its path goes into variables that make expands, and compilers run the scripts in it."""
    for parent in (tempfile.gettempdir(), "/tmp", "/var/tmp"):
        usable = is_plain(parent) and os.access(parent, os.W_OK)
        if usable and not os.statvfs(parent).f_flag & os.ST_NOEXEC:
            return tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent)
    raise Error(
        "there is no temporary directory that a build can use",
        "Set TMPDIR to one where programs may run, with no special character in its path.",
    )


def fill(directory: Path, ucx: Installation) -> verdicts.Build:
    _link_stamped_headers(directory / "include", ucx)
    (directory / "lib").symlink_to(ucx.lib_dir)
    _install_stand_ins(directory, ucx)
    targets.watch_make(directory, earlier_workspaces=str(directory.with_name(PREFIX)))
    # By the file system's clock, which is coarser than the system's.
    build = verdicts.Build(ucx, os.getcwd(), directory.stat().st_mtime)
    (directory / "build.json").write_text(json.dumps(build))
    (directory / "refusals").touch()
    return build


def refusals(directory: Path) -> List[str]:
    """Why links were refused."""
    return list(dict.fromkeys(os.fsdecode((directory / "refusals").read_bytes()).split("\0")[:-1]))


def _link_stamped_headers(include: Path, ucx: Installation) -> None:
    """Nothing else in an object tells which headers it was compiled with."""
    ucx_paths.link_headers([ucx], str(include))
    header = include / STAMPED_HEADER
    if not header.exists():
        raise Error(f"{ucx.include_dir}/{STAMPED_HEADER} is missing", "Install UCX again.")
    header.rename(header.with_name("compiler_def_itself.h"))
    header.write_text(STAMP.format(symbol=verdicts.stamp(ucx)))


def _install_stand_ins(directory: Path, ucx: Installation) -> None:
    programs = directory / "programs"
    programs.mkdir()
    script = shutil.copy(Path(__file__).with_name("stand_in.sh"), programs)
    os.chmod(script, 0o755)
    for name in STAND_INS:
        (programs / name).symlink_to(script)
    packages = os.path.abspath(Path(__file__).parents[1])
    check = [sys.executable, "-I", "-S", "-c", START_LINK_CHECK, packages, str(directory)]
    # A build may set a library path of its own, on which this Python does not start.
    check.insert(0, "LD_LIBRARY_PATH=" + os.environ.get("LD_LIBRARY_PATH", ""))
    settings = [
        f"workspace={directory}",
        f"lib_dir={shlex.quote(ucx.lib_dir)}",
        f'check_link() {{ command -p env {shlex.join(check)} "$@"; }}',
    ]
    (programs / "settings").write_bytes(os.fsencode("\n".join(settings) + "\n"))
