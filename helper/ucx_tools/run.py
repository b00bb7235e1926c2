"""`ucx-paths run`: the environment in which an unmodified build is bound to one UCX."""

import configparser
import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Dict, List, Mapping, Optional, Sequence, Tuple

import ucx_paths
from ucx_paths import Environ, Error, Installation

from . import flags, targets, verdicts, workspace

CONFIG_QUERY = """
import json, sysconfig
names = "CC", "CXX", "LDSHARED", "LDCXXSHARED"
config = dict(zip(names, sysconfig.get_config_vars(*names)))
try:
    import setuptools
    config["setuptools"] = setuptools.__version__
finally:
    print(json.dumps(config))
    raise SystemExit
"""
FIRST_SETUPTOOLS_WITH_EXTRA_CONFIG = [65, 2]


def python_config(program: str, environ: Environ) -> Mapping[str, object]:
    """The link commands of the Python that `program` most likely builds with.

    The binding does not rest on this guess: it only decides which other flags are kept.
    """
    pythons = [os.path.join(os.path.dirname(program), "python3")]
    pythons.append(shutil.which("python3", path=environ.get("PATH")) or "")
    if re.fullmatch(r"python[\d.]*t?", os.path.basename(program)):
        pythons = [program]
    elif not re.fullmatch(r"pip[\d.]*", os.path.basename(program)):
        del pythons[0]
    for python in filter(ucx_paths.is_program, pythons):
        with contextlib.suppress(Error, IndexError):
            answer = ucx_paths.ask([python, "-c", CONFIG_QUERY], environ)
            return dict(json.loads(re.findall(r"(?m)^\{.*\}$", answer)[-1]))
    return {}


def _forcing_config(directory: str, setuptools: object, environ: Environ) -> str:
    """setuptools would reuse what an earlier build left in build/, bound to another UCX."""
    version = [int(number) for number in re.findall(r"\d+", str(setuptools or ""))]
    if [] < version < FIRST_SETUPTOOLS_WITH_EXTRA_CONFIG and any(Path("build").glob("temp.*")):
        raise Error(
            f"setuptools {setuptools} would reuse the earlier build in ./build",
            "Remove ./build and any extension built in place, or upgrade setuptools.",
        )
    config = configparser.RawConfigParser()
    try:
        config.read(environ.get("DIST_EXTRA_CONFIG", ()), encoding="utf-8")
    except configparser.Error as error:
        raise Error(f"DIST_EXTRA_CONFIG: {error}", "Correct it, or unset it.") from None
    config.read_dict({"build_ext": {"force": "1"}})
    path = os.path.join(directory, "setuptools.cfg")
    with open(path, "w", encoding="utf-8") as file:
        config.write(file)
    return path


def _header_redirection(directory: str, environ: Environ) -> Dict[str, str]:
    library = os.path.join(directory, "redirect_header.so")
    source = str(Path(__file__).with_name("redirect_header.c"))
    compiler = shlex.split(environ.get("CC") or "cc")
    ucx_paths.ask([*compiler, "-shared", "-fPIC", "-o", library, source, "-ldl"], environ)
    return {
        "LD_PRELOAD": f"{library} {environ.get('LD_PRELOAD', '')}".strip(),
        "UCXPATHS_VERSION_HEADER": directory + "/include/ucp/api/ucp_version.h",
    }


def _link_flags(ucx: Installation, directory: str) -> Tuple[List[str], List[str]]:
    """Those for LDFLAGS, and those that go ahead of Python's own in its link command."""
    places, every = ucx_paths.directory_flags([ucx]), flags.link_flags([ucx])
    if workspace.is_plain(ucx.lib_dir):
        return every, places
    # No quoting suits both make and setuptools, so this path goes into no variable. CMake keeps
    # LDFLAGS after the file is gone, and gets its run path from the stand-ins alone.
    file = Path(directory, "run_path")
    file.write_bytes(os.fsencode("-rpath " + re.sub(r"(?s)([^\w/])", r"\\\1", ucx.lib_dir)))
    links = f"-L{directory}/lib"
    return [links, *every[len(places) :]], [links, f"-Wl,@{file}"]


def bound_environment(
    ucx: Installation, program: str, directory: str, redirect: bool, environ: Environ
) -> Dict[str, str]:
    """`directory` is the filled workspace."""
    links, stand_ins = directory + "/include", directory + "/programs"
    ldflags, ahead_of_python = _link_flags(ucx, directory)
    ahead = {"CPPFLAGS": ["-I" + links], "LDFLAGS": ldflags}
    ahead["MAKEFILES"] = [directory + "/makes/watch.mk"]
    # These come ahead of CPPFLAGS. Set by us, they would replace Python's optimisation flags.
    ahead.update({name: ["-I" + links] for name in ("CFLAGS", "CXXFLAGS") if name in environ})
    bound = dict(environ)
    for name, words in ahead.items():
        bound[name] = f"{' '.join(words)} {environ.get(name, '')}".strip()
    # The compiler itself reads these, which serves CMake: it ignores CPPFLAGS.
    for name, path in (("CPATH", links), ("COMPILER_PATH", stand_ins)):
        bound[name] = ":".join(filter(None, [path, environ.get(name)]))
    # clang starts no cc1. With this it puts a flag first, and "#" keeps it from saying so.
    edits = environ.get("CCC_OVERRIDE_OPTIONS", "").lstrip("#")
    bound["CCC_OVERRIDE_OPTIONS"] = f"#{edits} ^-I{links}"
    config = python_config(program, environ)
    # conda's Python brings a linker of its own with -B, which beats COMPILER_PATH.
    bound.update(flags.linker_variables(["-B" + stand_ins, *ahead_of_python], config, environ))
    bound["DIST_EXTRA_CONFIG"] = _forcing_config(directory, config.get("setuptools"), environ)
    # pip would reuse a wheel that it once built against another UCX.
    bound["PIP_NO_CACHE_DIR"] = "1"
    setup = _text_of("setup.py")
    if redirect or "ucp_version.h" in setup:
        bound.update(_header_redirection(directory, environ))
    if "import libucx" in setup:
        print(
            "ucx-paths: warning: this project loads a libucx wheel, which has no InfiniBand, "
            "whenever it can import one. Afterwards, uninstall libucx and run ucx-py-check.",
            file=sys.stderr,
        )
    return bound


def missing_pip_options(command: Sequence[str]) -> Optional[str]:
    """What pip needs for the project in this directory, if it is laid out as UCX-Py is."""
    project, setup = (_text_of(name) for name in ("pyproject.toml", "setup.py"))
    if "install" not in command or not any("pip" in word for word in command):
        return None
    if re.search(r"""["']libucx""", project):
        reason, needed = "asks pip for a libucx wheel", ["--no-build-isolation", "--no-deps"]
        tools = "setuptools, wheel and Cython"
    elif "Cython" in setup and "cython" not in project.lower():
        reason, needed = "needs Cython, and does not tell pip", ["--no-build-isolation"]
        tools = "setuptools, wheel and " + ("'Cython<3'" if "ucp_version.h" in setup else "Cython")
    else:
        return None
    options = [option for option in needed if option not in command]
    also = f", and add {' '.join(options)}" if options else ""
    return f"This project {reason}. Install {tools} first{also}."


def _text_of(file: str) -> str:
    return Path(file).read_text(errors="replace") if Path(file).is_file() else ""


def run(ucx: Installation, command: Sequence[str], redirect: bool, environ: Environ) -> int:
    program = shutil.which(command[0], path=environ.get("PATH"))
    if not program:
        raise Error(f"cannot run {command[0]!r}: no such program", "Check its name, and PATH.")
    with workspace.temporary() as name:
        directory = Path(name)
        build = workspace.fill(directory, ucx)
        status = _wait_for(command, bound_environment(ucx, program, name, redirect, environ))
        # pip and configure hide what the linker said.
        refusals = workspace.refusals(directory)
        for refusal in refusals:
            print(f"ucx-paths: {refusal}", file=sys.stderr)
        if status == 0:
            _verify(build, targets.of_build(build, directory, command))
        elif status > 0 and not refusals and (hint := missing_pip_options(command)):
            print(f"ucx-paths: {hint}", file=sys.stderr)
    return status if status >= 0 else 128 - status


def _wait_for(command: Sequence[str], environ: Environ) -> int:
    with subprocess.Popen(command, env=environ) as process:
        # The build decides how to end, and its files stay until it has.
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: process.send_signal(received))
        # The terminal sends this one to the build as well.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    return process.returncode


def _verify(build: verdicts.Build, files: Sequence[str]) -> None:
    """Programs come first: what they load is certain, and an object's headers may not be."""
    for path in sorted(files, key=lambda path: path.endswith((".o", ".a"))):
        if fault := verdicts.fault(build, path):
            raise Error(fault)
