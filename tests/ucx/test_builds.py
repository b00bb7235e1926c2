"""`ucx-paths run` and extension_args bind real setuptools builds, under three kinds of Python."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import ucx_paths
from support import downloads
from support.commands import BARE_ENV, HELPER, lacking, run, ucx_paths_command
from support.layouts import compiler_paths, path_with, real_copy, script
from support.probes import C_PROBE, NEW, OLD, assert_bound_to, c_probe_facts

# As in UCX-Py: it names Python's own directories, and has no setting for UCX.
UNMODIFIED = """
import os, sysconfig
from setuptools import Extension, setup
include = os.path.dirname(sysconfig.get_path("include"))
{extra}
probe = Extension(
    "probe", ["probe.c"], define_macros=[("AS_MODULE", "1")], libraries=["ucp"],
    include_dirs=[include], library_dirs=[sysconfig.get_config_var("LIBDIR")],
    runtime_library_dirs=["$ORIGIN"],
)
setup(name="probe", version="1", ext_modules=[probe])
"""
READS_THE_HEADER = """
header = open(include + "/ucp/api/ucp_version.h").read()
open("header-seen", "w").write(header)
"""
WITH_ARGUMENTS = """
from setuptools import Extension, setup
from ucx_tools.build import extension_args
arguments = extension_args("ucx", define_macros=[("AS_MODULE", "1")])
probe = Extension("probe", ["probe.c"], **arguments)
{extra}
setup(name="probe", version="1", ext_modules=[probe])
"""


@pytest.fixture(scope="module", params=["own", "conda", "system"])
def python(request, tmp_path_factory):
    """A virtual environment with setuptools. pyenv's and conda's name their prefix in LDSHARED."""
    base = Path(sys.base_prefix)
    if request.param == "conda":
        base = downloads.conda_python_with_decoys()
    elif request.param == "system":
        base = Path("/usr")
        if not list(base.glob("include/python3*/Python.h")):
            lacking("the system's Python, with its headers (Debian: python3-dev and python3-venv)")
    venv = tmp_path_factory.mktemp("venv")
    run(base / "bin/python3", "-m", "venv", venv)
    env = {**BARE_ENV, **downloads.build_wheels()}
    run(venv / "bin/pip", "install", "--upgrade", "setuptools", env=env)
    return venv / "bin/python"


def project(directory, template, extra=""):
    shutil.copy(C_PROBE, directory)
    (directory / "setup.py").write_text(template.format(extra=extra))


def imported(python, directory="/"):
    decoy = {"LD_LIBRARY_PATH": str(downloads.wheel_ucx(OLD) / "lib")}
    return c_probe_facts(run(python, "-c", "import probe", env=decoy, cwd=directory).stdout)


def pip_install(python, directory, *arguments, environ=()):
    command = ["run", *arguments, "--", python.with_name("pip"), "install", "-v", "."]
    environ = {**downloads.build_wheels(), **dict(environ)}
    return ucx_paths_command(*command, environ=environ, cwd=directory).output


@pytest.mark.slow
@pytest.mark.sweep_all_but("conda")
def test_cpath_alone_and_a_setup_py_that_opens_the_version_header(python, tmp_path):
    prefix = downloads.lib64_ucx(NEW)
    project(tmp_path, UNMODIFIED, READS_THE_HEADER)
    log = pip_install(python, tmp_path, environ=compiler_paths(prefix, prefix / "lib64"))
    assert_bound_to(imported(python), ucx_paths.find_ucx(prefix))
    header = (prefix / "include/ucp/api/ucp_version.h").read_text()
    assert (tmp_path / "header-seen").read_text() == header
    (compilation,) = [line for line in log.splitlines() if " -c probe.c" in line]
    assert " -O2 " in compilation or " -O3 " in compilation


@pytest.mark.slow
@pytest.mark.sweep_all_but("conda")
def test_a_second_build_in_the_same_tree_is_bound_anew(python, tmp_path):
    project(tmp_path, UNMODIFIED)
    odd = real_copy(downloads.wheel_ucx(NEW), tmp_path / "a b,c'd\"e\\f")
    old = downloads.wheel_ucx(OLD)
    users_flags = {"CFLAGS": f"-O1 -I{old}/include", "LDFLAGS": f"-L{old}/lib", "CC": "cc"}
    for prefix, environ in ((odd, users_flags), (downloads.system_ucx(), {})):
        pip_install(python, tmp_path, "--prefix", prefix, environ=environ)
        assert_bound_to(imported(python), ucx_paths.find_ucx(prefix))


@pytest.mark.slow
@pytest.mark.sweep_all_but("conda")
def test_extension_args_alone_bind_an_extension(python, tmp_path):
    # The second call asks for a directory that holds the system's UCX as well.
    project(tmp_path, WITH_ARGUMENTS, 'extension_args("hwloc")')
    old, hwloc = downloads.wheel_ucx(OLD), downloads.system_hwloc()
    for prefix in (downloads.lib64_ucx(NEW), downloads.system_ucx()):
        env = {**BARE_ENV, "PYTHONPATH": str(HELPER), "CPPFLAGS": f"-I{old}/include"}
        env.update(UCX_HOME=str(prefix), HWLOC_HOME=str(hwloc))
        run(python, "setup.py", "build_ext", "--inplace", env=env, cwd=tmp_path)
        assert_bound_to(imported(python, tmp_path), ucx_paths.find_ucx(prefix))


def run_bound(*command, **options):
    return ucx_paths_command(
        "run", "--prefix", downloads.wheel_ucx(NEW), "--", *command, **options
    )


@pytest.mark.parametrize("command", ["make probe", "cmake . && make"])
def test_run_serves_make_and_cmake_too(tmp_path, command):
    if not shutil.which(command.split()[0]):
        lacking(command.split()[0])
    shutil.copy(C_PROBE, tmp_path)
    (tmp_path / "CMakeLists.txt").write_text("project(probe C)\nadd_executable(probe probe.c)\n")
    # These builds need no Python, so one that does not work must not stop them.
    script(tmp_path / "bin/python3", "echo hello")
    run_bound("sh", "-c", command, cwd=tmp_path, environ=path_with(tmp_path))
    facts = c_probe_facts(run(tmp_path / "probe", env={}).stdout)
    assert_bound_to(facts, ucx_paths.find_ucx(downloads.wheel_ucx(NEW)))


def test_run_passes_on_arguments_and_status_and_leaves_nothing(tmp_path):
    script = 'printf "%s|" "$@"; env | grep "^UCX_\\|^LD_"; exit 7'
    result = run_bound(
        "sh", "-c", script, "sh", "--", "a b", environ={"TMPDIR": tmp_path}, status=7
    )
    assert result.stdout == "--|a b|"
    assert list(tmp_path.iterdir()) == []


def test_run_refuses_an_earlier_build_that_an_old_setuptools_would_reuse(tmp_path):
    (tmp_path / "setuptools.py").write_text("__version__ = '58.5.3'")
    run_bound(sys.executable, "-V", cwd=tmp_path)
    (tmp_path / "build/temp.linux").mkdir(parents=True)
    assert "Remove ./build" in run_bound(sys.executable, "-V", cwd=tmp_path, status=1).stderr


def test_run_warns_of_a_project_that_prefers_the_libucx_wheel(tmp_path):
    (tmp_path / "setup.py").write_text("import libucx")
    assert "uninstall libucx" in run_bound("true", cwd=tmp_path).stderr


def test_run_names_a_program_that_is_missing():
    assert "cannot run 'no-such-pip'" in run_bound("no-such-pip", status=1).stderr


def test_run_hands_a_signal_to_the_build_and_cleans_up(tmp_path):
    command = [
        sys.executable,
        "-m",
        "ucx_tools",
        "run",
        "--",
        "sh",
        "-c",
        "sleep 1; echo; exec sleep 60",
    ]
    env = {**BARE_ENV, "TMPDIR": str(tmp_path), "UCX_HOME": str(downloads.wheel_ucx(NEW))}
    with subprocess.Popen(command, env=env, cwd=HELPER, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert os.listdir(tmp_path) == []
