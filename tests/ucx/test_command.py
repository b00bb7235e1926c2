"""The outputs of ucx-paths."""

import json
import random

import pytest
import ucx_paths
import yaml
from support import downloads
from support.commands import run, ucx_paths_command
from support.layouts import linked_copy
from support.probes import NEW, OLD
from ucx_tools import cli, spack_external


def test_show_for_a_person_and_for_a_program():
    prefix = downloads.wheel_ucx(NEW)
    assert json.loads(ucx_paths_command("show", "--json", "--prefix", prefix).stdout) == {
        "prefix": str(prefix),
        "version": NEW,
        "include_dir": f"{prefix}/include",
        "lib_dir": f"{prefix}/lib",
        "found_via": "argument",
        "features": ["cma", "cuda", "thread_multiple"],
    }
    lines = ucx_paths_command("show", "UCX", environ={"UCX_HOME": prefix}).stdout.splitlines()
    assert lines[0] == f"UCX {NEW}" and "  found_via    UCX_HOME" in lines


def test_explain_says_why_each_candidate_won_or_lost(tmp_path):
    new, old = downloads.wheel_ucx(NEW), downloads.wheel_ucx(OLD)
    environ = {"CMAKE_PREFIX_PATH": new, "PATH": old / "bin"}
    lines = ucx_paths_command("show", "--explain", environ=environ).stdout.splitlines()
    assert f"won      CMAKE_PREFIX_PATH: {NEW} in {new}" in lines
    assert f"lost     PATH: {OLD} in {old}; CMAKE_PREFIX_PATH comes first" in lines
    assert "none     PKG_CONFIG_PATH: not set" in lines
    environ["UCX_HOME"] = tmp_path
    failed = ucx_paths_command("show", "--explain", "--json", environ=environ, status=1)
    verdicts = [row["verdict"] for row in json.loads(failed.stdout)["candidates"]]
    assert verdicts[0] == "refused" and "won" not in verdicts


def test_cflags_and_libs_are_the_two_halves():
    prefix = downloads.wheel_ucx(NEW)
    both, cflags, libs = (
        ucx_paths_command("flags", "--prefix", prefix, *half).stdout.split()
        for half in ([], ["--cflags"], ["--libs"])
    )
    assert cflags == [f"-I{prefix}/include"] and libs[0] == f"-L{prefix}/lib"
    assert both == cflags + libs


def test_a_cache_that_cannot_be_written_is_named():
    arguments = ["flags", "--prefix", downloads.system_ucx()]
    error = ucx_paths_command(*arguments, environ={"XDG_CACHE_HOME": "/dev/null"}, status=1).stderr
    assert "Set XDG_CACHE_HOME" in error


@pytest.mark.parametrize("arguments", [[], ["show", "mpi"], ["run"], ["run", "--"], ["flag"]])
def test_usage_errors_exit_with_2(arguments):
    assert "usage: ucx-paths" in ucx_paths_command(*arguments, status=2).stderr


def test_any_path_stays_text_in_every_output(tmp_path, capsys):
    generator = random.Random(4)
    alphabet = " \t\n'\"\\#,;&|*?![]{}()<>`%@=~-aé\x7f\x85\u2028😀"
    for index in range(60):
        prefix = tmp_path / (str(index) + "".join(generator.choices(alphabet, k=8)))
        prefix.symlink_to(downloads.wheel_ucx(NEW))

        def output(*arguments, prefix=prefix):
            assert cli.main([*arguments, f"--prefix={prefix}"]) == 0
            return capsys.readouterr().out

        assert json.loads(output("show", "--json"))["prefix"] == str(prefix)
        (entry,) = yaml.safe_load(output("spack-external"))["packages"]["ucx"]["externals"]
        assert entry["prefix"] == str(prefix)
        words = run("sh", "-c", "printf '%s\\0' " + output("flags")).stdout.split("\0")
        assert words[:2] == [f"-I{prefix}/include", f"-L{prefix}/lib"]


def test_a_prefix_that_spack_would_expand_is_refused(tmp_path):
    (tmp_path / "$user").symlink_to(downloads.wheel_ucx(NEW))
    result = ucx_paths_command("spack-external", "--prefix", tmp_path / "$user", status=1)
    assert result.stdout == "" and "Spack would misread" in result.stderr


def test_spack_external_states_what_is_there_and_what_is_not(tmp_path):
    def entry(prefix):
        return spack_external.packages_yaml(ucx_paths.find_ucx(prefix))

    prefix = downloads.conda_ucx("1.22.0")
    spec = (
        "ucx@1.22.0+cma+cuda+dc+mlx5_dv+rc+rdmacm+thread_multiple+ud+verbs~gdrcopy~knem~rocm~xpmem"
    )
    assert yaml.safe_load(entry(prefix)) == {
        "packages": {
            "ucx": {"buildable": False, "externals": [{"spec": spec, "prefix": str(prefix)}]}
        }
    }
    untold = entry(linked_copy(prefix, tmp_path / "ucx", ["ucx_info"]))
    assert untold.startswith("# ucx_info did not run") and "~rc" not in untold
