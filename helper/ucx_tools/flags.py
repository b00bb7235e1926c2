"""Renders installations as flags, and as the variables that setuptools and make read."""

import hashlib
import os
import shlex
import sys
from typing import Dict, Iterator, List, Mapping, Optional, Sequence

import ucx_paths
from ucx_paths import Environ, Hint, Installation

from . import cuda


def hints(name: str, prefix: Optional[str], environ: Environ) -> Iterator[Hint]:
    if name not in ucx_paths.COMPONENTS:
        raise ucx_paths.Error(f"{name!r} is unknown", "Ask for ucx, hwloc or cuda.")
    if name == "cuda":
        return cuda.hints(prefix, environ)
    return ucx_paths.hints(name, prefix, environ)


def find(name: str, prefix: Optional[str], environ: Environ) -> Installation:
    return ucx_paths.choose(name, hints(name, prefix, environ))


def linked_include_dirs(installations: Sequence[Installation], links: str) -> List[str]:
    """The directory of header links, once filled, and CUDA's, which no Python's prefix rivals."""
    ucx_paths.link_headers(installations, links)
    return [links] + [found.include_dir for found in installations if found.name == "cuda"]


def lasting_include_dirs(found: Installation, environ: Environ) -> List[str]:
    """For flags that outlive this process: links in the user's cache, where -I would not do."""
    prefixes = [*ucx_paths.SYSTEM_PREFIXES, sys.prefix, sys.base_prefix]
    prefixes += ucx_paths.entries(environ, "CONDA_PREFIX")
    # gcc drops an -I to any directory that is also a system directory, as conda makes its own.
    system = [os.path.join(prefix, "include") for prefix in prefixes]
    for variable in ("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"):
        system += ucx_paths.entries(environ, variable)
    is_system = os.path.realpath(found.include_dir) in map(os.path.realpath, system)
    if found.name == "cuda" or not is_system:
        return [found.include_dir]
    cache = environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    key = hashlib.sha256(os.fsencode(found.include_dir)).hexdigest()[:16]
    links = os.path.join(os.path.abspath(cache), "ucx-paths", f"{found.name}-{key}")
    try:
        return linked_include_dirs([found], links)
    except OSError as error:
        raise ucx_paths.Error(
            f"cannot write the header links in {links}: {error.strerror}",
            "Set XDG_CACHE_HOME to a directory that you can write.",
        ) from None


def link_flags(installations: Sequence[Installation]) -> List[str]:
    stubs = [flag for i in installations if i.name == "cuda" for flag in cuda.stub_flags(i)]
    return ucx_paths.link_flags(installations) + stubs


def linker_variables(
    ahead: Sequence[str], python_config: Mapping[str, object], environ: Environ
) -> Dict[str, str]:
    """Python's link commands, with these flags ahead of the directories that they name.

    conda's and pyenv's name Python's library directory, and LDFLAGS would come after that.
    """
    variables = {}
    for name, compiler in (("LDSHARED", "CC"), ("LDCXXSHARED", "CXX")):
        command = environ.get(name)
        if not command:
            own = str(python_config.get(compiler) or {"CC": "cc", "CXX": "c++"}[compiler])
            command = str(python_config.get(name) or own + " -shared")
            # setuptools makes this swap only while the variable is unset.
            if environ.get(compiler) and command.startswith(own):
                command = environ[compiler] + command[len(own) :]
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise ucx_paths.Error(
                f"{name} or {compiler}: {error}", "Correct it, or unset it."
            ) from None
        first = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
        words[first:first] = ahead
        variables[name] = shlex.join(words)
    return variables
