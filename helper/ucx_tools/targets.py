"""The files of a finished build, with those that make or ninja found up to date.

Asking the tools spares a walk through the tree, and leaves out files that merely lie there.
"""

import argparse
import glob
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Iterator, List, Sequence

from .verdicts import Build

# Every make reads this first. Builds find their own directory through MAKEFILE_LIST.
WATCH = """\
MAKEFILE_LIST := $(filter-out {makes}/watch.mk,$(MAKEFILE_LIST))
$(shell exec 2>/dev/null; cat /proc/$$PPID/cmdline >{makes}/$$$$.command && \
cat /proc/$$PPID/environ >{makes}/$$$$.environ && pwd >{makes}/$$$$.directory)
# Dependency files name the headers of an earlier run, which are gone.
{earlier_workspaces}%.h: ;
"""
DEFAULT_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")


def watch_make(workspace: Path, earlier_workspaces: str) -> None:
    makes = workspace / "makes"
    makes.mkdir()
    text = WATCH.format(makes=makes, earlier_workspaces=earlier_workspaces)
    (makes / "watch.mk").write_bytes(os.fsencode(text))
    (makes / "stop.mk").write_text("$(error nothing is to be made)\n")


def of_build(build: Build, workspace: Path, command: Sequence[str]) -> List[str]:
    # A word may be a shell's script.
    words = [*command, *(part for word in command for part in re.split(r"""[\s;&|='"]+""", word))]
    words += [word[2:] for word in words if word.startswith(("-C", "-o"))]
    # These show a link that got past the stand-ins.
    at_hand = filter(os.path.isfile, [*words, *glob.glob("*")])
    paths = [*filter(build.wrote, at_hand), *_of_ninja(words), *_of_make(workspace / "makes")]
    return list(dict.fromkeys(_absolute(build.directory, path) for path in paths))


def _absolute(directory: str, path: str) -> str:
    path = os.path.join(directory, path)
    # After a symbolic link, .. does not undo the name before it.
    return os.path.realpath(path) if "/../" in path else os.path.normpath(path)


def _of_ninja(words: Sequence[str]) -> Iterator[str]:
    if {"ninja", "ninja-build", "cmake", "meson"}.isdisjoint(map(os.path.basename, words)):
        return
    for directory in [word for word in words if os.path.isdir(word)] or ["."]:
        log = Path(directory, ".ninja_log")
        if log.is_file():
            for output in re.findall(rb"(?m)^\d+\t\d+\t\d+\t(.*)\t", log.read_bytes()):
                yield os.path.join(directory, os.fsdecode(output))


def _of_make(makes: Path) -> Iterator[str]:
    asked = set()
    watch = str(makes / "watch.mk")
    for note in sorted(makes.glob("*.directory")):
        directory = os.fsdecode(note.read_bytes())[:-1]
        command, environ = (
            os.fsdecode(note.with_suffix(kind).read_bytes()).split("\0")[:-1]
            for kind in (".command", ".environ")
        )
        variables = {name: value for name, _, value in (pair.partition("=") for pair in environ)}
        key = (directory, variables.get("MAKEFLAGS"), *command)
        if key in asked or not os.path.isdir(directory):
            continue
        asked.add(key)
        query = _query(command, directory, variables.get("PATH", os.defpath), makes / "stop.mk")
        variables["MAKEFILES"] = variables.get("MAKEFILES", "").replace(watch, "")
        answer = subprocess.run(
            query,
            cwd=directory,
            env={**variables, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        files = os.fsdecode(answer.stdout).rpartition("\n# Files\n")[2]
        for no_rule, name in re.findall(r"(?m)^(# Not a target:\n)?([^#\s][^:\n]*):", files):
            # With no rule of its own, a file outside the tree is another package's.
            if not (no_rule and os.path.isabs(name) and not name.startswith(directory + "/")):
                path = os.path.join(directory, name)
                yield path
                # libtool keeps the real files apart.
                yield re.sub(r"/([^/]*?)(\.la)?$", _in_libtools_directory, path)


def _in_libtools_directory(name: "re.Match[str]") -> str:
    return f"/.libs/{name[1]}.so" if name[2] else f"/.libs/{name[1]}"


def _query(command: Sequence[str], directory: str, path: str, stop: Path) -> List[str]:
    """The same make, which reads its makefiles, prints its rules, and stops before any recipe."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-f", "--file", "--makefile", action="append", default=[])
    parser.add_argument("-C", "--directory")
    # In a group such as -sC, the last letter is an option of its own.
    grouped = re.compile(r"-([BdeiknqrRsStw]+)([Cf].*)")
    words = []
    for word in command[1:]:
        group = grouped.fullmatch(word)
        words += ["-" + part for part in group.groups()] if group else [word]
    options, others = parser.parse_known_args(words)
    named = options.file or DEFAULT_MAKEFILES
    files = [name for name in named if os.path.isfile(os.path.join(directory, name))]
    files = files if options.file else files[:1]
    make = shutil.which(command[0], path=path) or "make"
    return [make, "-pq", *(f"--file={name}" for name in [*files, stop]), *others]
