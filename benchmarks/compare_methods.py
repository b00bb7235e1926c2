"""Scores the usual ways of finding UCX on the layouts of tests/support/layouts.py.

Each method names an include and a library directory. A probe is built from those, with a run path,
and run in the layout's environment. It is right if the probe has the right headers and libraries,
or if the method refuses a layout that must be refused.
"""

import collections
import json
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence

import ucx_paths
from support.commands import BARE_ENV, hiding, run, ucx_paths_command
from support.layouts import LAYOUTS
from support.probes import C_PROBE, assert_bound_to, c_probe_facts

Environ = Dict[str, str]
# The include and the library directory, or None for a refusal.
Found = Optional[Sequence[str]]
Method = Callable[[Environ, Path], Found]

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(probe C)
find_package(ucx REQUIRED)
get_target_property(library ucx::ucp IMPORTED_LOCATION)
get_target_property(include ucx::ucp INTERFACE_INCLUDE_DIRECTORIES)
get_filename_component(lib_dir "${library}" DIRECTORY)
message("FOUND|${include}|${lib_dir}")
"""


def output(*command: object, env: Environ) -> str:
    result = run(*hiding(), "env", *command, env=env, status=None)
    return str(result.output) if result.returncode == 0 else ""


def pythons_prefix(env: Environ, _: Path) -> Found:
    prefix = env.get("CONDA_PREFIX", "/usr")
    return f"{prefix}/include", f"{prefix}/lib"


def module_dir(env: Environ, _: Path) -> Found:
    found = re.search(r"(?m)^UCX_MODULE_DIR=(.*)/ucx$", output("ucx_info", "-c", env=env))
    return (ucx_paths.prefix_of(found[1]) + "/include", found[1]) if found else None


def cmake(env: Environ, scratch: Path) -> Found:
    (scratch / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    log = output(shutil.which("cmake"), "-S", scratch, "-B", scratch / "cmake", env=env)
    found = re.search(r"(?m)^FOUND\|(.*)\|(.*)", log)
    return found.groups() if found else None


def pkg_config(env: Environ, _: Path) -> Found:
    if "CONDA_PREFIX" in env:
        # As conda's own pkg-config would.
        env = {**env, "PKG_CONFIG_PATH": env["CONDA_PREFIX"] + "/lib/pkgconfig"}
    query = [shutil.which("pkg-config"), "ucx"]
    found = [output(*query, f"--variable={v}", env=env).strip() for v in ("includedir", "libdir")]
    return found if all(found) else None


def ours(env: Environ, _: Path) -> Found:
    result = ucx_paths_command("show", "--json", environ=env, status=None)
    found = result.stdout and json.loads(result.stdout)
    return (found["include_dir"], found["lib_dir"]) if found else None


def verdict(method: Method, layout: str, scratch: Path) -> str:
    environ, lib_dir = LAYOUTS[layout](scratch)
    found_in = {name: str(value) for name, value in {**BARE_ENV, **environ}.items()}
    env = {**found_in, "PATH": found_in["PATH"] or BARE_ENV["PATH"]}
    directories = method(found_in if method is ours else env, scratch)
    if directories:
        include, lib = directories
        flags = shlex.join([f"-I{include}", f"-L{lib}", f"-Wl,-rpath,{lib}"])
        script = f'cc "$0" -o "$1" {flags} -Wl,--no-as-needed -lucp -luct -lucs -lucm && "$1"'
        env.pop("UCX_LOG_LEVEL", None)
        probe = run("sh", "-c", script, C_PROBE, scratch / "probe", env=env, status=None)
    if not directories or probe.returncode:
        return "failed" if lib_dir else "right"
    if not lib_dir:
        return "silently wrong"
    try:
        assert_bound_to(c_probe_facts(probe.stdout), ucx_paths.find_ucx(lib_dir))
    except AssertionError:
        return "silently wrong"
    return "right"


def main() -> None:
    methods: List[Method] = [pythons_prefix, module_dir, cmake, pkg_config, ours]
    for method in methods:
        verdicts: Dict[str, List[str]] = collections.defaultdict(list)
        for name in LAYOUTS:
            with tempfile.TemporaryDirectory() as scratch:
                verdicts[verdict(method, name, Path(scratch))].append(name)
        print(f"{method.__name__}: {len(verdicts.pop('right', []))} of {len(LAYOUTS)} right")
        for outcome, names in verdicts.items():
            print(f"  {len(names)} {outcome}: {', '.join(names)}")


if __name__ == "__main__":
    main()
