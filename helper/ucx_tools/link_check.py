"""Judges one link for stand_in.sh, while its files exist: pip and compilers soon remove theirs."""

import json
import os
import re
import sys
from typing import Iterator, List, Optional

from ucx_paths import Installation

from . import verdicts
from .verdicts import Build


def _inputs(words: List[str]) -> Iterator[str]:
    """The files that the linker took, as far as the line tells."""
    directories = [word[2:] for word in words if word.startswith("-L")]
    kinds = [".so", ".a"]
    for previous, word in zip(["", *words], words):
        if word in ("-static", "-Bstatic", "-Bdynamic"):
            kinds = [".so", ".a"] if word == "-Bdynamic" else [".a"]
        elif word.startswith("-l"):
            names = [word[3:]] if word[2:3] == ":" else [f"lib{word[2:]}{k}" for k in kinds]
            paths = [os.path.join(directory, name) for directory in directories for name in names]
            yield from list(filter(os.path.isfile, paths))[:1]
        elif previous not in ("-o", "-soname", "-h") and os.path.isfile(word):
            yield word


def _refusal(build: Build, output: str, words: List[str]) -> Optional[str]:
    ucx = build.ucx
    taken = set()
    for path in _inputs(words):
        name = os.path.basename(path)
        if verdicts.UCX_LIBRARY.fullmatch(name):
            # The linker passes over a second shared library of the same name.
            library = re.sub(r"[.\d]*$", "", name)
            if library not in taken and not verdicts.is_of(ucx, path):
                return (
                    f"it names {path}, which is not of UCX {ucx.version} in {ucx.prefix}.\n"
                    f"Link to {ucx.lib_dir}/{library.split('.')[0]}.so instead. If the tree was "
                    "configured on another UCX, configure a new one under `ucx-paths run`."
                )
            taken.add(library)
        elif name.endswith(".o") or (name.endswith(".a") and _is_in_the_tree(build, path)):
            if fault := verdicts.fault(build, os.path.abspath(path)):
                return fault
    return verdicts.fault(build, output)


def _is_in_the_tree(build: Build, path: str) -> bool:
    """An archive elsewhere is an installed package's, which this build cannot make again."""
    return not os.path.isabs(path) or path.startswith((build.directory + "/", os.getcwd() + "/"))


def main(workspace: str, output: str) -> None:
    """The linker's arguments come on standard input, one to a line."""
    with open(workspace + "/build.json") as file:
        ucx, *rest = json.load(file)
    words = os.fsdecode(sys.stdin.buffer.read()).split("\n")
    output = os.path.abspath(output)
    if refusal := _refusal(Build(Installation(*ucx), *rest), output, words):
        message = f"refused to link {output}: {refusal}"
        with open(workspace + "/refusals", "ab") as log:
            log.write(os.fsencode(message + "\0"))
        sys.exit(f"ucx-paths: {message}")
