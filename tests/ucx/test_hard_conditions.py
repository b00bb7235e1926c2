"""The commands end in one clear line or the right result, and never take "closed" for "absent"."""

import os
import re
import sys
import tempfile
from pathlib import Path

import pytest
import ucx_paths
from support import downloads
from support.commands import (
    BARE_ENV,
    after,
    isolated,
    ucx_paths_command,
)
from support.layouts import linked_copy, real_copy, script, spack_module
from support.probes import NEW, OLD
from support.spack_site import copy_checkout
from support.standin import lay_out

# Root reads everything, and may start any number of processes, unless it gives that up.
POWERLESS = (
    ["/usr/bin/setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
)
CLOSED_PIPE = "exec > >(true); wait $!"


@pytest.mark.parametrize(
    "setup, status, said",
    [
        (CLOSED_PIPE, 0, ""),
        ("exec > /dev/full", 1, "ucx-py-check: cannot write the report: No space left"),
        ("exec >&-", 1, "standard output is closed"),
        ("ulimit -n 12", 1, "Raise `ulimit -n`"),
        (
            "export LC_ALL=C PYTHONUTF8=0 PYTHONCOERCECLOCALE=0 UCX_X=$'\\303\\251\\377'",
            0,
            "UCX_X=",
        ),
    ],
    ids=["closed pipe", "full disk", "closed", "descriptors", "ASCII locale"],
)
def test_the_check(binding, setup, status, said):
    result = binding.check("--no-transfer", setup=setup, status=status)
    assert said in result.output and "Traceback" not in result.output
    assert result.stderr.count("\n") <= 1


def test_the_check_with_no_temporary_directory(binding, tmp_path):
    code = "import tempfile; tempfile._candidate_tempdir_list = lambda: ['/proc']"
    result = binding.check(environ=binding.at_startup(tmp_path, code), status=1)
    assert "Set TMPDIR to a directory that you can write" in result.stdout and not result.stderr


def test_a_fault_of_the_checks_own_is_a_failure_and_no_traceback(binding, tmp_path):
    code = "import subprocess; subprocess.Popen.__init__ = lambda *_, **__: 1 / 0"
    result = binding.check(environ=binding.at_startup(tmp_path, code), status=1)
    assert "a fault of its own: ZeroDivisionError" in result.stdout and not result.stderr


def test_run_where_no_temporary_directory_lets_programs_run(tmp_path):
    code = "import os, types; os.statvfs = lambda _: types.SimpleNamespace(f_flag=os.ST_NOEXEC)"
    (tmp_path / "sitecustomize.py").write_text(code)
    environ = {"PYTHONPATH": tmp_path, "UCX_HOME": downloads.wheel_ucx(NEW)}
    result = ucx_paths_command("run", "--", "echo", "built", environ=environ, status=1)
    assert "Set TMPDIR to one where programs may run" in result.stderr and not result.stdout


def test_the_check_with_no_processes_to_spare(binding, tmp_path):
    """The limit does not bind root, so the process takes another user's id once it has started."""
    code = """
import os, resource, subprocess
start = subprocess.Popen.__init__
def limited(*arguments, **options):
    resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
    if os.geteuid() == 0 and open("/proc/self/uid_map").read().split()[1] == "0":
        os.setuid(65534)
    start(*arguments, **options)
subprocess.Popen.__init__ = limited
"""
    result = binding.check(environ=binding.at_startup(tmp_path, code), status=1)
    assert "Raise `ulimit -u`" in result.stdout and not result.stderr


@pytest.mark.parametrize("setup", [CLOSED_PIPE, "exec > /dev/full", "exec >&-"])
def test_ucx_paths_with_nowhere_to_write(setup):
    prefix = downloads.wheel_ucx(NEW)
    error = ucx_paths_command("show", "--prefix", prefix, wrap=after(setup), status=1).stderr
    assert re.fullmatch("(ucx-paths: .*(No space left|output is closed).*\n)?", error)


def test_make_install_in_an_ascii_locale(tmp_path):
    checkout = copy_checkout(tmp_path / "données")
    script(tmp_path / "bin/spack", f'echo "true {checkout}"')
    script(tmp_path / "bin/ucx-py-check", "true")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    env = {**ascii_only, "PATH": f"{tmp_path}/bin:{BARE_ENV['PATH']}"}
    output = isolated(sys.executable, checkout / "deploy/install.py", env=env, network="loopback")
    assert f"module use '{checkout}/.build/install/modules'" in output.stdout
    assert str(checkout) in (checkout / ".build/install/environment/spack.yaml").read_text()


@pytest.fixture
def site_dir():
    """With a name that says nothing of UCX."""
    with tempfile.TemporaryDirectory(prefix="site-") as directory:
        yield Path(directory)


def refusal(*arguments, environ=()):
    return ucx_paths_command(*arguments, environ=environ, wrap=POWERLESS, status=1).stderr


@pytest.mark.parametrize("closed", ["", "include", "lib"])
@pytest.mark.parametrize("name", ["ucx-1.20", "stack"])
def test_a_modules_ucx_that_cannot_be_read_is_refused_and_the_systems_not_taken(
    site_dir, closed, name
):
    prefix = real_copy(downloads.wheel_ucx(NEW), site_dir / name)
    (prefix / closed).chmod(0)
    error = refusal("show", environ=spack_module(prefix))
    assert f"cannot look into {prefix}" in error and "Permission denied" in error
    assert "Permission denied" in refusal("show", "--prefix", prefix)


def test_a_closed_directory_on_path_alone_is_passed_over_with_a_word(site_dir):
    (site_dir / "bin").mkdir(mode=0)
    environ = {"PATH": f"{site_dir}/bin", "PYTHONPATH": downloads.wheel_site(NEW)}
    result = ucx_paths_command("show", environ=environ, wrap=POWERLESS)
    assert result.stderr.startswith(f"ucx-paths: warning: PATH: cannot look into {site_dir}/bin")


def test_a_closed_directory_behind_the_modules_ucx_is_no_matter(site_dir):
    (site_dir / "ucxx").mkdir(mode=0)
    environ = {"PATH": f"{downloads.wheel_ucx(NEW)}/bin:{site_dir}/ucxx/bin"}
    assert ucx_paths_command("show", environ=environ, wrap=POWERLESS).stderr == ""
    environ = {"PATH": ":".join(reversed(environ["PATH"].split(":")))}
    assert f"PATH: cannot look into {site_dir}/ucxx/bin" in refusal("show", environ=environ)


def test_plugins_that_cannot_be_looked_at_are_not_declared_absent(site_dir):
    prefix = linked_copy(downloads.wheel_ucx(NEW), site_dir / "a")
    (site_dir / "closed").mkdir(mode=0)
    (prefix / "lib/ucx/libuct_ib.so.0").symlink_to(site_dir / "closed/libuct_ib.so.0")
    assert "libuct_ib.so.0: Permission denied" in refusal("spack-external", "--prefix", prefix)
    (prefix / "lib/ucx").chmod(0)
    assert f"cannot look into {prefix}/lib/ucx" in refusal("spack-external", "--prefix", prefix)


def test_a_library_that_only_the_linker_would_find_is_refused(tmp_path):
    prefix = linked_copy(downloads.wheel_ucx(NEW), tmp_path / "a", ["libucp.so.0"])
    with pytest.raises(ucx_paths.RefusedError, match=f"{prefix}/lib/libucp.so.0 is missing"):
        ucx_paths.find_ucx(prefix)


@pytest.mark.parametrize("own, other", [(NEW, OLD), (OLD, NEW)])
@pytest.mark.parametrize("name", ["libuct", "libucs"])
def test_a_library_of_another_version_is_refused(tmp_path, own, other, name):
    (tmp_path / "lib").mkdir()
    (tmp_path / "include").symlink_to(downloads.wheel_ucx(own) / "include")
    for library in ("libucp", "libuct", "libucs", "libucm"):
        source = downloads.wheel_ucx(other if library == name else own) / f"lib/{library}.so.0"
        (tmp_path / f"lib/{library}.so.0").write_bytes(source.read_bytes())
        (tmp_path / f"lib/{library}.so").symlink_to(f"{library}.so.0")
    with pytest.raises(ucx_paths.RefusedError, match="are of different versions") as caught:
        ucx_paths.find_ucx(tmp_path)
    assert f"{tmp_path}/lib/{name}.so" in str(caught.value)


def test_a_ucx_1_9_without_threads_is_declared_so(tmp_path):
    real = downloads.conda_ucx("1.9.0")
    prefix = linked_copy(real, tmp_path / "ucx", ["ucx_info"])
    assert "thread_multiple" not in ucx_paths.feature_evidence(ucx_paths.find_ucx(prefix))
    script(prefix / "bin/ucx_info", f"{real}/bin/ucx_info -b | /bin/sed '/ENABLE_MT/s/1/0/'")
    assert "thread_multiple" not in ucx_paths.find_ucx(prefix).features
    assert "thread_multiple" in ucx_paths.find_ucx(real).features


@pytest.mark.slow
@pytest.mark.parametrize(
    "version, advice",
    [
        ("0.22.0", "'Cython<3' first, and add --no-build-isolation."),
        ("0.38.0", "first, and add --no-build-isolation --no-deps."),
    ],
)
@pytest.mark.sweep_all_but("0.38.0")
def test_run_says_what_pip_needs_for_a_tree_of_ucx_py_and_that_builds_it(
    tmp_path, version, advice
):
    hwloc = downloads.system_hwloc()
    tree = lay_out(version, tmp_path / "source")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--use-pep517",
        "--target",
        tmp_path / "site",
        ".",
    ]
    command = ["run", "--prefix", downloads.wheel_ucx(NEW), "--", *pip]
    options = {"cwd": tree, "environ": {**downloads.build_wheels(), "HWLOC_HOME": hwloc}}
    assert ucx_paths_command(*command, status=1, **options).stderr.endswith(advice + "\n")
    added = advice.rpartition("add ")[2].rstrip(".").split()
    # The stand-in's warnings are errors, as UCX-Py's are, and not the point here.
    (tree / "setup.py").write_text((tree / "setup.py").read_text().replace("-Werror", "-w"))
    ucx_paths_command(*command, *added, **options)
    assert list(tmp_path.glob("site/ucp/_libs/ucx_api*.so"))
