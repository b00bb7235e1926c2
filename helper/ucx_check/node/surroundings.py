"""What the user's job would meet, though the check's own workers do not."""

import contextlib
import json
import os
import re
import shutil
import struct
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Dict, Iterator, List, Mapping, Optional, Tuple

from ..facts.node import Loaded, OtherPython, OtherUcx
from ..system import libraries, run_path

PYTHON_TIMEOUT = 10.0
# The working directory is looked at apart.
PYTHON_QUERY = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json, os
spec = importlib.util.find_spec(sys.argv[1])
print(json.dumps([os.path.realpath(sys.executable), spec and spec.origin]))
"""
# Where MPICH and its kin, and then Open MPI, have the library that links UCX.
MPI_LIBRARIES = ("lib*/libmpi.so", "lib*/openmpi/mca_pml_ucx.so")
SETTING = re.compile(r"\s*(UCX_\w+)\s*[=:]\s*(.*?)(\s+;.*)?\s*")


def is_same_file(path: Optional[str], other: str) -> bool:
    """Views and sites reach one file by many paths."""
    if not (path and os.path.exists(path) and os.path.exists(other)):
        return False
    return os.path.samefile(path, other)


def _ask_python(command: str, module: str, environ: Mapping[str, str]) -> List[Optional[str]]:
    """The real program behind the command, and the module's file there."""
    try:
        answer = subprocess.check_output(
            [command, "-c", PYTHON_QUERY, module],
            env=environ,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=PYTHON_TIMEOUT,
        )
        return list(json.loads(answer.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return [None, None]


def python_commands(environ: Mapping[str, str]) -> Dict[str, str]:
    found = {name: shutil.which(name, path=environ.get("PATH")) for name in ("python", "python3")}
    return {name: command for name, command in found.items() if command}


def other_pythons(module: str, loaded: Loaded, environ: Mapping[str, str]) -> List[OtherPython]:
    """Those on PATH that are not this one, or that do not import this binding."""
    others = []
    for name, command in python_commands(environ).items():
        if is_same_file(command, sys.executable) and is_same_file(
            os.path.dirname(command), os.path.dirname(sys.executable)
        ):
            continue
        # It may be a shim or a link that leads back here.
        program, origin = _ask_python(command, module, environ)
        if not (is_same_file(program, sys.executable) and is_same_file(origin, loaded.path)):
            others.append(OtherPython(name, command, origin))
    return others


def shadows(modules: Mapping[str, str]) -> Dict[str, str]:
    """What the working directory holds in place of the binding, or of what it imports."""
    found = {}
    for name, installed in sorted(modules.items()):
        spec = PathFinder.find_spec(name, [""])
        if spec and spec.origin and not is_same_file(installed, spec.origin):
            found[name] = os.path.abspath(spec.origin)
    return found


def _libucps_in_reach(environ: Mapping[str, str]) -> Iterator[Tuple[Optional[str], str]]:
    """Each with the mpirun whose MPI is linked to it, if that is how it comes."""
    listed = filter(None, environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    if first := next(filter(os.path.isfile, (d + "/libucp.so.0" for d in listed)), None):
        yield None, first
    mpirun = shutil.which("mpirun", path=environ.get("PATH"))
    prefix = Path(os.path.realpath(mpirun or "/usr/bin/mpirun")).parent.parent
    # The system's MPI is there whether or not the job uses it.
    if mpirun and prefix != Path("/usr"):
        for library in (path for pattern in MPI_LIBRARIES for path in prefix.glob(pattern)):
            with contextlib.suppress(OSError, ValueError, IndexError, struct.error):
                if directory := run_path.ucx_dir_of(os.path.realpath(library)):
                    yield mpirun, directory + "/libucp.so.0"


def other_ucxs(loaded: Loaded, environ: Mapping[str, str]) -> List[OtherUcx]:
    """Those that another library of the job would load."""
    # By directory too, since in a wheel libucp.so and libucp.so.0 are two copies.
    own = [library.path for library in loaded.named("ucp")]
    own += [os.path.dirname(path) + "/libucp.so.0" for path in own]
    return [
        OtherUcx(path, libraries.version_beside(path), mpirun)
        for mpirun, path in dict.fromkeys(_libucps_in_reach(environ))
        if not any(is_same_file(each, path) for each in own)
    ]


def _settings_in(path: str) -> Dict[str, str]:
    """Without those of a section that is for certain processors, as UCX's own file has."""
    settings, applies = {}, True
    for line in Path(path).read_text(errors="replace").splitlines():
        if line.lstrip().startswith(("[", "CPU ")):
            applies = line.lstrip().startswith("[")
        elif applies and (match := SETTING.fullmatch(line)):
            settings[match[1]] = match[2]
    return settings


def config_files(loaded: Loaded, environ: Mapping[str, str]) -> Dict[str, Dict[str, str]]:
    """The ucx.conf files that set anything, in the order in which UCX reads them."""
    found: Dict[str, Dict[str, str]] = {}
    for libucs in loaded.named("ucs"):
        if not libraries.holds(libucs.path, rb"ucx\.conf"):
            continue
        own = [libraries.in_prefix(libucs.path, f"etc/{d}ucx.conf") for d in ("ucx/", "")]
        system = ["/etc/ucx"] if libraries.holds(libucs.path, rb"\0/etc/ucx\0") else []
        directories = [*system, environ.get("HOME"), environ.get("UCX_CONFIG_DIR"), os.curdir]
        for path in [*map(str, filter(None, own)), *(f"{d}/ucx.conf" for d in directories if d)]:
            with contextlib.suppress(OSError):
                if settings := _settings_in(path):
                    found[os.path.abspath(path)] = settings
    return found
