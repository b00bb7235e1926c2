"""`ucx-paths run` binds a build that asks for another UCX, or fails and names the file."""

import os
import shutil

import pytest
import ucx_paths
from support import downloads
from support.commands import BARE_ENV, lacking, run, ucx_paths_command
from support.layouts import linked_copy, script
from support.probes import C_PROBE, NEW, OLD, assert_bound_to, c_probe_facts

RULES = """
all: {program}
{program}: probe.o
\t$(CC) -o $@ $^ $(LDFLAGS) -lucp
"""
CMAKE = """
cmake_minimum_required(VERSION 3.10)
project(probe C)
find_library(UCP ucp)
add_executable(probe probe.c)
target_link_libraries(probe ${UCP})
"""


@pytest.fixture
def new():
    return downloads.wheel_ucx(NEW)


@pytest.fixture
def old():
    return downloads.wheel_ucx(OLD)


@pytest.fixture
def tree(tmp_path):
    downloads.system_ucx()
    directory = tmp_path / "tree"
    directory.mkdir()
    shutil.copy(C_PROBE, directory)
    (directory / "Makefile").write_text(RULES.format(program="probe"))
    return directory


def bound(prefix, tree, line, **options):
    return ucx_paths_command(
        "run", "--prefix", prefix, "--", "sh", "-c", line, cwd=tree, **options
    )


def unbound(tree, line):
    run("sh", "-c", line, cwd=tree, env=BARE_ENV)


def assert_runs_on(prefix, program):
    decoy = {"LD_LIBRARY_PATH": str(downloads.wheel_ucx(OLD) / "lib")}
    assert_bound_to(c_probe_facts(run(program, env=decoy).stdout), ucx_paths.find_ucx(prefix))


def flags_of(prefix):
    return f"-I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib,--enable-new-dtags"


@pytest.mark.parametrize(
    "line",
    [
        "cc probe.c -lucp -o probe",
        "/usr/bin/g++ -Wall -Wextra -Werror {old} probe.c -lucp -o probe",
        "cc -fuse-ld=gold -flto {old} probe.c -lucp -o probe",
        "echo {old} probe.c -lucp -o probe >options && cc @options",
        "make CFLAGS='{old}' LDFLAGS='{old}'",
        "mkdir own && ln -s /usr/bin/ld own && cc -Bown {old} probe.c -lucp -o probe",
    ],
)
def test_a_build_with_flags_of_its_own_comes_out_right(tree, new, old, line):
    result = bound(new, tree, line.format(old=flags_of(old)))
    assert_runs_on(new, tree / "probe")
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.sweep
@pytest.mark.parametrize("linker", ["bfd", "lld", "mold"])
def test_clang_comes_out_right_with_each_linker(tree, new, old, linker):
    clang = downloads.conda("clang", "lld", "mold") / "bin/clang"
    options = f"-Wall -Werror -fuse-ld={linker} {flags_of(old)}"
    bound(new, tree, f"{clang} {options} probe.c -lucp -o probe")
    assert_runs_on(new, tree / "probe")


def test_what_keeps_run_from_starting_is_named_and_nothing_is_built(tree, new, tmp_path):
    def error(prefix, **options):
        return bound(prefix, tree, "make", status=1, **options).stderr

    (tmp_path / "extra.cfg").write_text("force = 1")
    assert "DIST_EXTRA_CONFIG: " in error(
        new, environ={"DIST_EXTRA_CONFIG": tmp_path / "extra.cfg"}
    )
    assert "compiler_def.h is missing" in error(
        linked_copy(new, tmp_path / "ucx", ["compiler_def.h"])
    )
    assert not (tree / "probe.o").exists()


def test_other_libraries_keep_their_place_beside_the_systems_ucx(tree):
    (tree / "own.c").write_text("int own(void) { return 42; }")
    (tree / "main.c").write_text("int own(void); int main(void) { return own(); }")
    unbound(tree, "cc -shared -fPIC own.c -Wl,-soname,libz.so.1 -o libz.so.1")
    unbound(tree, "ln -s libz.so.1 libz.so")
    bound(
        "/usr", tree, f"cc main.c -L. -Wl,-rpath,{tree} -lz -lucp && cc -static main.c own.c -o s"
    )
    assert run(tree / "a.out", status=None).returncode == 42


def test_no_part_of_a_path_is_evaluated(tmp_path, tree, new):
    name = "a b'c\"d#$(shell touch made)`touch run`$HOME;,%\\\né"
    prefix, temporary = linked_copy(new, tmp_path / name), tmp_path / ("tmp" + name)
    temporary.mkdir()
    (tree / "Makefile").write_text(
        'probe:\n\techo "$(CPPFLAGS) $(LDFLAGS) $(LDSHARED) $(CPATH) $(COMPILER_PATH)"\n'
        "\t$(CC) $(CPPFLAGS) probe.c $(LDFLAGS) -o $@\n"
        "\t$(LDSHARED) -fPIC probe.c $(LDFLAGS) -o probe.so\n"
    )
    bound(prefix, tree, "make", environ={"TMPDIR": temporary})
    assert sorted(os.listdir(tree)) == ["Makefile", "probe", "probe.c", "probe.so"]
    facts = c_probe_facts(run(tree / "probe", env={}).stdout)
    assert_bound_to(facts, ucx_paths.find_ucx(new))


def test_another_ucx_that_is_named_by_its_path_is_refused(tmp_path, tree, new, old):
    line = f"cc probe.c {old}/lib/libucp.so -o ../outside"
    error = bound(new, tree, line + " 2>/dev/null", status=1).stderr
    assert f"refused to link {tmp_path}/outside: it names {old}/lib/libucp.so" in error
    assert not (tmp_path / "outside").exists()
    bound(new, tree, f"cc probe.c {new}/lib/libucp.so -o probe")
    assert_runs_on(new, tree / "probe")


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
@pytest.mark.sweep_all_but("Ninja")
def test_a_cmake_tree_of_another_ucx_fails_and_a_new_one_is_right(tree, new, generator):
    if not (shutil.which("cmake") and shutil.which("ninja" if generator == "Ninja" else "make")):
        lacking(f"cmake, and its generator {generator}")
    (tree / "CMakeLists.txt").write_text(CMAKE)
    unbound(tree, f"cmake -G '{generator}' -B earlier")
    error = bound(new, tree, "cmake --build earlier || exit 1", status=1).stderr
    assert f"refused to link {tree}/earlier/probe: it names /usr/" in error
    unbound(tree, "cmake --build earlier --clean-first")
    error = bound(new, tree, "cmake --build earlier", status=1).stderr
    assert f"{tree}/earlier/probe loads /" in error
    bound(new, tree, f"cmake -G '{generator}' -B fresh && cmake --build fresh")
    bound(new, tree, "cmake --build fresh")
    assert_runs_on(new, tree / "fresh/probe")


def test_an_up_to_date_program_of_another_ucx_fails_wherever_it_lies(tmp_path, tree, new):
    (tree / "rules.mk").write_text(RULES.format(program="$(OUT)/probe"))
    line = "make -sC tree -f rules.mk OUT=.."
    unbound(tmp_path, line)
    error = bound(new, tmp_path, line, status=1).stderr
    assert f"{tmp_path}/probe loads /" in error and "make clean" in error


@pytest.mark.parametrize(
    "inputs",
    [
        "probe.o",
        *(pytest.param(i, marks=pytest.mark.sweep) for i in ("-L. -lprobe", "-flto lto.o")),
    ],
)
def test_objects_of_an_earlier_build_are_refused(tree, new, old, inputs):
    compile_them = "cc -c probe.c && cc -flto -c probe.c -o lto.o && ar rc libprobe.a probe.o"
    link = f"cc {inputs} -lucp -o probe"
    unbound(tree, compile_them)
    assert "was not compiled under" in bound(new, tree, link, status=1).stderr
    bound(old, tree, compile_them)
    assert f"was compiled for UCX {OLD}, not {NEW}" in bound(new, tree, link, status=1).stderr
    assert not (tree / "probe").exists()
    bound(new, tree, compile_them)
    bound(new, tree, link)
    assert_runs_on(new, tree / "probe")


@pytest.mark.slow
def test_an_earlier_object_passes_if_its_debug_data_names_the_right_headers(tree, new):
    unbound(tree, f"cc -g -I{new}/include -c probe.c")
    bound(new, tree, "make")
    assert_runs_on(new, tree / "probe")


@pytest.mark.slow
def test_a_ucx_that_brings_libraries_of_its_own_links(tree):
    # This wheel reaches its libnuma through $ORIGIN.
    prefix = downloads.wheel_ucx("1.14.1")
    assert len(bound(prefix, tree, "cc probe.c -lucp -o probe").stderr.splitlines()) == 1
    assert_runs_on(prefix, tree / "probe")


@pytest.mark.slow
def test_a_compiler_that_gets_past_the_stand_ins_is_caught(tree, new, old):
    error = bound(new, tree, "env -i PATH=$PATH cc probe.c -lucp", status=1).stderr
    assert f"{tree}/a.out loads /" in error and "ucx-paths flags" in error
    (tree / "a.out").unlink()
    (tree / "two.c").write_text(
        "#include <ucp/api/ucp.h>\nint main(void) { ucp_cleanup(0); return ucp_init(0, 0, 0); }"
    )
    line = f"env -i PATH=$PATH cc -I{old}/include -c two.c && cc two.o -lucp"
    assert "two.o calls UCX, but was not compiled with" in bound(new, tree, line, status=1).stderr


def test_a_healthy_build_raises_nothing_among_files_of_another_ucx(tree, new):
    unbound(tree, "cc probe.c -lucp -o bystander && cc -c probe.c -o bystander.o")
    os.mkfifo(tree / "pipe.o")
    (tree / "loop").symlink_to("loop")
    (tree / "conftest.c").write_text("char ucp_cleanup(); int main(void) { ucp_cleanup(); }")
    (tree / "Makefile").write_text(
        RULES.format(program="probe") + "CFLAGS = -MMD\n-include probe.d\nother: pipe.o loop\n"
        "$(info [$(strip $(firstword $(MAKEFILE_LIST)))])\n"
        "-include made.mk\nmade.mk: FORCE\n\techo >>count\nFORCE:\n"
    )
    configure = script(tree / "configure", "cc -c conftest.c && cc conftest.o -lucp && rm a.out")
    for line in (f"{configure} && rm conftest.o && make", "make"):
        result = bound(new, tree, line)
        assert len(result.stderr.splitlines()) == 1 and "[Makefile]" in result.stdout
    # No recipe runs when make is asked for its targets.
    assert (tree / "count").read_text() == "\n\n"
    assert_runs_on(new, tree / "probe")


def test_links_that_loop_among_the_headers_do_not_hang(tmp_path, tree, new):
    prefix = linked_copy(new, tmp_path / "looped")
    for name, target in (("a", "."), ("b", "."), ("api/c", ".."), ("d", "/"), ("e", "e")):
        (prefix / "include/ucp" / name).symlink_to(target)
    bound(prefix, tree, "make", timeout=20)
    assert_runs_on(new, tree / "probe")
