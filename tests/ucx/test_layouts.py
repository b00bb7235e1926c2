"""On every layout, the flags bind a probe to the right UCX, or there is a refusal."""

import pytest
import ucx_paths
from support import downloads
from support.commands import BARE_ENV, run, ucx_paths_command
from support.layouts import LAYOUTS, real_copy
from support.probes import C_PROBE, NEW, OLD, assert_bound_to, c_probe_facts


def probe_with(flags, directory, environ=()):
    """Compiles as a user's shell would, and runs with another UCX on LD_LIBRARY_PATH."""
    env = {**{name: str(value) for name, value in dict(environ).items()}, **BARE_ENV}
    run("sh", "-c", f'cc "$0" -o probe {flags}', C_PROBE, cwd=directory, env=env)
    decoy = {"LD_LIBRARY_PATH": str(downloads.wheel_ucx(OLD) / "lib")}
    return c_probe_facts(run(directory / "probe", env=decoy).stdout)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.sweep) if n == "source_lib64" else n for n in LAYOUTS],
)
def test_layout(name, tmp_path):
    environ, lib_dir = LAYOUTS[name](tmp_path)
    environ["XDG_CACHE_HOME"] = tmp_path / "cache"
    result = ucx_paths_command("flags", environ=environ, status=0 if lib_dir else 1)
    if lib_dir:
        expected = ucx_paths.find_ucx(lib_dir)._replace(lib_dir=str(lib_dir))
        assert_bound_to(probe_with(result.stdout, tmp_path, environ), expected)
    else:
        assert result.stdout == "" and "Traceback" not in result.stderr


def test_the_systems_ucx_beats_headers_that_a_conda_python_adds(tmp_path):
    system, cache = downloads.system_ucx(), {"XDG_CACHE_HOME": tmp_path}
    flags = ucx_paths_command("flags", "--prefix", system, environ=cache).stdout.strip()
    facts = probe_with(f"{flags} -I{downloads.wheel_ucx(NEW)}/include", tmp_path)
    assert_bound_to(facts, ucx_paths.find_ucx(system))


def test_a_path_full_of_shell_and_linker_syntax(tmp_path):
    name = "a b,c'd\"e;$(touch f)`touch g`*[h]\\é\udcff"
    prefix = real_copy(downloads.wheel_ucx(NEW), tmp_path / name)
    flags = ucx_paths_command("flags", environ={"UCX_HOME": prefix}).stdout
    assert_bound_to(probe_with(flags, tmp_path), ucx_paths.find_ucx(prefix))
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "probe"]


@pytest.mark.parametrize("name", ["a:b", "$ORIGIN"])
def test_a_path_that_the_loader_would_misread_is_refused(tmp_path, name):
    (tmp_path / name).symlink_to(downloads.wheel_ucx(NEW))
    error = ucx_paths_command("flags", "--prefix", tmp_path / name, status=1).stderr
    assert "run path" in error and "symbolic link" in error


def test_library_directories_are_ordered_so_that_neither_captures_the_other():
    system, conda = downloads.system_ucx(), downloads.conda_python_with_decoys()
    hwloc = ucx_paths.find_hwloc(downloads.system_hwloc())
    wheel = ucx_paths.find_ucx(downloads.wheel_ucx(NEW))
    for pair in ([wheel, hwloc], [hwloc, wheel]):
        assert ucx_paths.link_flags(pair)[0] == "-L" + wheel.lib_dir
    with pytest.raises(ucx_paths.Error, match="each directory has a copy of the other's"):
        ucx_paths.link_flags([ucx_paths.find_ucx(system), ucx_paths.find_hwloc(conda)])
