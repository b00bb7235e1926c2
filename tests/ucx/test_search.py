"""The search order, the refusals, and what is read from an installation."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import ucx_paths
from support import downloads
from support.commands import HELPER, hiding, run, ucx_paths_command
from support.layouts import compiler_paths, linked_copy, real_copy, script, spack_module
from support.probes import NEW, OLD
from ucx_paths import RefusedError, find_ucx


@pytest.fixture
def new():
    return downloads.wheel_ucx(NEW)


@pytest.fixture
def old():
    return downloads.wheel_ucx(OLD)


def find(**environ):
    return find_ucx(environ={name: str(value) for name, value in environ.items()})


def shown(*arguments, **options):
    return json.loads(ucx_paths_command("show", "--json", *arguments, **options).stdout)


def test_no_ucx_lists_every_place_and_how_to_name_one():
    error = ucx_paths_command("show", wrap=hiding("/usr/include/ucp"), status=1).stderr
    places = ["UCX_HOME", "EBROOTUCX", "CPATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", " PATH:"]
    places += ["libucx wheel", "system: /usr/local", "system: /usr "]
    assert [place for place in places if place not in error] == []
    assert error.endswith("name a prefix with --prefix or UCX_HOME.\n")


def test_not_found_is_typed_and_holds_what_was_tried(monkeypatch, tmp_path):
    monkeypatch.setattr(ucx_paths, "SYSTEM_PREFIXES", (str(tmp_path),))
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    with pytest.raises(ucx_paths.NotFoundError) as caught:
        find()
    assert caught.value.tried[-1] == (
        "system",
        f"{tmp_path} holds no UCX (no include/ucp/api/ucp.h)",
    )


@pytest.mark.parametrize("variable", ucx_paths.COMPONENTS["ucx"].variables)
def test_a_wrong_variable_is_refused_though_a_good_ucx_is_on_path(variable, tmp_path, new):
    with pytest.raises(RefusedError, match=f"^{variable}: {tmp_path} holds no UCX"):
        find(PATH=new / "bin", **{variable: tmp_path})


def test_a_missing_prefix_does_not_stand_for_the_one_above_it(tmp_path, new):
    prefix = linked_copy(new, tmp_path / "targets/site", ["ucx"])
    assert find_ucx(prefix).prefix == str(prefix)
    with pytest.raises(RefusedError, match="lib/ucx is not a directory"):
        find_ucx(prefix / "lib/ucx")


def test_headers_and_libraries_of_two_installations_are_refused(new, old):
    with pytest.raises(RefusedError, match=f"{new}/include .* {old}/lib "):
        find(**compiler_paths(new, old / "lib"))


def test_two_versions_in_one_prefix(tmp_path, new, old):
    (tmp_path / "include").symlink_to(new / "include")
    (tmp_path / "lib").symlink_to(old / "lib")
    with pytest.raises(RefusedError, match=f"are UCX {NEW}, but the libraries .* are {OLD}"):
        find_ucx(tmp_path)


def test_a_view_that_mixes_libraries(tmp_path, new, old):
    view = linked_copy(new, tmp_path / "view", ["libucs.so"])
    with pytest.raises(RefusedError, match="libucs.so is missing"):
        find_ucx(view)
    (view / "lib/libucs.so").symlink_to(old / "lib/libucs.so")
    with pytest.raises(RefusedError, match=f"mixes UCX libraries from {old}/lib and {new}/lib"):
        find_ucx(view)


@pytest.mark.parametrize(
    "missing, cause",
    [
        ("libucp.so*", "has UCX's headers, but no libucp.so"),
        ("version.h", "cannot read .*version.h"),
    ],
)
def test_a_prefix_that_lacks_a_part_is_refused(tmp_path, new, missing, cause):
    with pytest.raises(RefusedError, match=cause):
        find_ucx(linked_copy(new, tmp_path / "ucx", [missing]))


def test_an_hwloc_whose_headers_give_no_version_is_refused(tmp_path):
    for file in ("include/hwloc.h", "include/hwloc/autogen/config.h", "lib/libhwloc.so"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    with pytest.raises(RefusedError, match="config.h gives no version"):
        ucx_paths.find_hwloc(tmp_path)


@pytest.mark.parametrize(
    "body, cause",
    [("echo hello", "prints no UCX_MODULE_DIR"), ("echo no; exit 3", "failed with status 3: no")],
)
def test_a_wrapper_that_does_not_tell_its_ucx_does_not_fall_through(tmp_path, body, cause):
    with pytest.raises(RefusedError, match=cause):
        find(PATH=script(tmp_path / "wrappers/ucx_info", body).parent)


def test_a_moved_ucx_is_found_where_it_is(new):
    assert str(new) not in (new / "lib/pkgconfig/ucx.pc").read_text()
    found = find(PKG_CONFIG_PATH=new / "lib/pkgconfig")
    assert (found.prefix, found.version, found.found_via) == (str(new), NEW, "PKG_CONFIG_PATH")


@pytest.mark.parametrize("line", ["prefix={}", "prefix = {}", 'prefix\t= "{}/" \r'])
def test_a_pc_file_that_lies_apart_is_read(tmp_path, new, line):
    (tmp_path / "ucx.pc").write_text(f"exec_prefix=/no\n{line.format(new)}\nlibdir=/no\n")
    assert find(PKG_CONFIG_PATH=tmp_path).prefix == str(new)


def test_a_pc_file_that_leads_nowhere_does_not_fall_through(tmp_path, old):
    (tmp_path / "ucx.pc").write_text("prefix=/gone\n")
    with pytest.raises(RefusedError, match="PKG_CONFIG_PATH: /gone is not a directory"):
        find(PKG_CONFIG_PATH=tmp_path, PATH=old / "bin")


@pytest.mark.parametrize("missing", ["include", "*.so"])
def test_a_ucx_with_no_development_files_is_refused(tmp_path, new, old, missing):
    prefix = real_copy(new, tmp_path / "runtime", [missing])
    for environ in (
        {"UCX_HOME": prefix},
        {"PATH": f"{prefix}/bin:{old}/bin"},
        {"CMAKE_PREFIX_PATH": prefix},
    ):
        with pytest.raises(RefusedError, match="development files are missing"):
            find(**environ)


def test_each_source_beats_all_that_follow(tmp_path, new, old):
    def sources(prefix):
        return {
            "UCX_HOME": {"UCX_HOME": prefix},
            "CPATH and LIBRARY_PATH": compiler_paths(prefix, prefix / "lib"),
            "PKG_CONFIG_PATH": {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"},
            "CMAKE_PREFIX_PATH": {"CMAKE_PREFIX_PATH": f"{tmp_path}:{prefix}"},
            "PATH": {"PATH": f"/usr/bin:{prefix}/bin"},
            "Python's prefix": {"CONDA_PREFIX": prefix},
        }

    later = {}
    for source, environ in reversed(sources(new).items()):
        found = find(**later, **environ)
        assert (found.prefix, found.found_via) == (str(new), source)
        later.update(sources(old)[source])
    assert find_ucx(new, {"UCX_HOME": str(old)}).found_via == "argument"


def test_a_module_beats_a_conda_environment_that_was_activated_after_it(new, old):
    activated = {"CONDA_PREFIX": old, "CMAKE_PREFIX_PATH": old, **compiler_paths(old, old / "lib")}
    assert find(PATH=f"{old}/bin:{new}/bin", **activated).prefix == str(new)


def test_pythons_own_ucx_beats_the_systems():
    conda = downloads.conda_python_with_decoys()
    assert shown(python=conda / "bin/python")["prefix"] == str(conda)


def test_the_systems_ucx_on_path_beats_a_wheel(new):
    system = downloads.system_ucx()
    assert shown(environ={"PYTHONPATH": new.parent})["prefix"] == str(system)


def test_settings_that_disagree_are_an_error(tmp_path, new, old):
    with pytest.raises(RefusedError, match=f"UCX_HOME names {new} but EBROOTUCX names {old}"):
        find(UCX_HOME=new, EBROOTUCX=old)
    view = linked_copy(new, tmp_path / "view")
    assert find(UCX_HOME=new, UCX_DIR=new / "lib/cmake/ucx", UCX_ROOT=view).prefix == str(new)


def test_an_empty_variable_is_unset_but_an_empty_argument_is_refused(new):
    assert find(UCX_HOME="", UCX_PATH="  ", UCX_DIR=new).found_via == "UCX_DIR"
    with pytest.raises(RefusedError, match="empty"):
        find_ucx("", {"UCX_HOME": str(new)})


def test_values_as_people_write_them(new, monkeypatch):
    monkeypatch.chdir(new.parent)
    clean, choose = find(UCX_HOME=new), random.Random(1).choice
    for _ in range(300):
        start = choose([str(new.parent), "~", "$HOME", "${HOME}", ".", f"{new}/.."])
        part = choose(["", "/.", "/lib", "/include", "/bin", "/lib/cmake/ucx", "/bin/ucx_info"])
        path = start + choose(["/", "//"]) + new.name + part + choose(["", "/"])
        quote, pad = choose(["", "'", '"']), choose(["", " ", "\t", "\r", "\n"])
        value = choose(["{}", "{}:", ":{}", "{0}:{0}"]).format(pad + quote + path + quote + pad)
        assert find(UCX_HOME=value, HOME=new.parent) == clean, value


def test_a_damaged_file_is_refused_and_never_crashes(tmp_path, new):
    prefix, generator = real_copy(new, tmp_path / "damaged"), random.Random(2)
    library = prefix / "lib/libucp.so"
    start = library.read_bytes()[:4096]
    for _ in range(200):
        damaged = bytearray(start[: generator.choice([0, 3, 40, 64, 4096])])
        for _ in range(len(damaged) // 8):
            damaged[generator.randrange(min(64, len(damaged)))] = generator.randrange(256)
        library.write_bytes(damaged)
        with pytest.raises(RefusedError, match="libucp.so is not a 64-bit shared library"):
            find_ucx(prefix)
    (prefix / "include/uct/api/version.h").write_bytes(generator.randbytes(999))
    with pytest.raises(RefusedError, match="version.h gives no version"):
        find_ucx(prefix)


def test_defines_are_read_among_log_lines_and_any_spacing():
    generator = random.Random(3)
    for _ in range(200):
        wanted = {f"NAME_{i}": str(generator.randrange(99)) for i in range(generator.randrange(6))}
        gaps = [generator.choice([" ", "\t", "    "]) for _ in range(2)]
        lines = [f'#define{gaps[0]}{name}{gaps[1]}"{value}"' for name, value in wanted.items()]
        lines += ["/* #define OFF 1 */", "#define BARE", "[1.2] UCX DEBUG a=b #define X 1", ""]
        generator.shuffle(lines)
        assert ucx_paths.defines(generator.choice(["\n", "\r\n"]).join(lines)) == wanted


def test_a_wrapper_round_a_moved_ucx_is_not_taken_for_the_systems(tmp_path, new):
    downloads.system_ucx()
    script(tmp_path / "ucx_info", f'exec "{new}/bin/ucx_info" "$@"')
    with pytest.raises(RefusedError, match="^ucx_info -c: "):
        find(PATH=tmp_path)


def test_a_wrapper_beats_a_ucx_that_is_later_on_path(tmp_path, old):
    prefix = downloads.conda_ucx("1.22.0")
    script(tmp_path / "ucx_info", f'exec "{prefix}/bin/ucx_info" "$@"')
    (tmp_path / "ucx.pc").mkdir()
    assert find(PATH=f"{tmp_path}:{old}/bin", PKG_CONFIG_PATH=tmp_path).prefix == str(prefix)
    assert find(PATH=f"{old}/bin:{tmp_path}").prefix == str(old)


def test_a_wrapper_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(ucx_paths, "_TOOL_TIMEOUT", 0.3)
    script(tmp_path / "ucx_info", "/bin/sleep 30 & wait")
    with pytest.raises(RefusedError, match="gave no answer in 0.3 s"):
        find(PATH=tmp_path)


def test_finding_starts_no_process_and_the_result_is_immutable(new, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    found = find(**spack_module(new))
    assert found.features == ("cma", "cuda", "thread_multiple")
    with pytest.raises(AttributeError):
        found.prefix = "/"


@pytest.mark.parametrize(
    "version, present",
    [
        ("1.9.0", "cuda rc rdmacm thread_multiple ud verbs"),
        ("1.12.1", "cma cuda dc mlx5_dv rc thread_multiple ud verbs"),
        ("1.22.0", "cma cuda dc mlx5_dv rc rdmacm thread_multiple ud verbs"),
    ],
)
def test_feature_evidence(version, present):
    evidence = ucx_paths.feature_evidence(find_ucx(downloads.conda_ucx(version)))
    assert sorted(feature for feature, has in evidence.items() if has) == present.split()


def test_features_follow_the_plugins_and_not_the_build(tmp_path):
    stripped = linked_copy(downloads.conda_ucx("1.22.0"), tmp_path / "ucx", ["libuct_ib*"])
    evidence = ucx_paths.feature_evidence(find_ucx(stripped))
    assert not (evidence["verbs"] or evidence["rc"]) and evidence["cuda"]
    stripped = linked_copy(downloads.conda_ucx("1.22.0"), tmp_path / "generic", ["*mlx5*"])
    evidence = ucx_paths.feature_evidence(find_ucx(stripped))
    assert not (evidence["dc"] or evidence["mlx5_dv"]) and evidence["rc"]


def test_hwloc_in_debians_layout_and_through_a_module():
    system = ucx_paths.find_hwloc(environ={"HWLOC_HOME": str(downloads.system_hwloc())})
    stated = Path(system.lib_dir, "pkgconfig/hwloc.pc").read_text()
    assert f"\nVersion: {system.version}\n" in stated
    conda = downloads.conda_python_with_decoys()
    found = shown("hwloc", environ={"PKG_CONFIG_PATH": conda / "lib/pkgconfig"})
    assert (found["prefix"], found["features"]) == (str(conda), [])
    assert found["version"] == run(conda / "bin/hwloc-info", "--version").stdout.split()[1]


def test_the_library_and_the_recipes_helpers_run_on_python_3_6(new):
    python = downloads.conda("python=3.6") / "bin/python"
    code = (
        "import ucx_paths, ucx_recipe.loader, ucx_recipe.link, ucx_recipe.record; "
        "import ucx_recipe.ship, ucx_recipe.externals; "
        "import ucx_recipe.source_edits, ucx_recipe.digest; ucx_recipe.digest.compute(); "
        "ucx = ucx_paths.find_ucx(); ucx_paths.link_flags([ucx]); "
        "print(ucx.version, ucx_paths.feature_evidence(ucx)['cuda'])"
    )
    result = run(python, "-B", "-c", code, cwd=HELPER, env={"PATH": f"{new}/bin"})
    assert result.stdout.split() == [NEW, "True"]
