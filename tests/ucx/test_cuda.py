"""Finding CUDA, and build_ext. nvcc compiles and links with no GPU; the kernel runs with one."""

import json
import os
import random
import re
import shutil
import sys
import tarfile

import pytest
import ucx_paths
from support import downloads
from support.commands import BARE_ENV, CHECKOUT, HELPER, hiding, run, ucx_paths_command
from support.layouts import script
from support.probes import C_PROBE, NEW, assert_bound_to, c_probe_facts
from ucx_tools import cuda

SETUP = """
from setuptools import Extension, setup
from ucx_tools.build import build_ext, extension_args
setup(name="sample", version="1", cmdclass={{"build_ext": build_ext}}, ext_modules=[{}])
"""
NO_CYTHON = "import sys; sys.modules['Cython'] = None; exec(open('setup.py').read())"


@pytest.fixture
def wheel_cuda():
    return downloads.cuda_wheel_site() / "nvidia/cu13"


def find(**environ):
    return cuda.find_cuda(environ={**BARE_ENV, **{k: str(v) for k, v in environ.items()}})


def build(directory, *arguments, wrap=(), setup=("setup.py",), status=0, **environ):
    env = {**BARE_ENV, "PYTHONPATH": str(HELPER), **{k: str(v) for k, v in environ.items()}}
    arguments = arguments or ["build_ext", "--inplace"]
    return run(*wrap, sys.executable, *setup, *arguments, env=env, cwd=directory, status=status)


def write(directory, extensions, **sources):
    (directory / "setup.py").write_text(SETUP.format(extensions))
    for name, text in sources.items():
        (directory / ".".join(name.rsplit("_", 1))).write_text(text)


def evaluate(directory, code):
    return run(sys.executable, "-c", code, cwd=directory, env={}).stdout.strip()


def dynamic_section(directory):
    (module,) = directory.glob("*.so")
    return run("readelf", "--dynamic", module).stdout


def without_cuda():
    return hiding(os.path.realpath(cuda.DEFAULT_PREFIX))


def test_each_way_of_naming_a_toolkit(tmp_path, wheel_cuda):
    (tmp_path / "link").mkdir()
    (tmp_path / "link/nvcc").symlink_to(wheel_cuda / "bin/nvcc")
    script(tmp_path / "wrapper/nvcc", f'exec "{wheel_cuda}/bin/nvcc" "$@"')
    for source, environ in [
        ("CUDA_HOME", {"CUDA_HOME": f"{wheel_cuda}/"}),
        ("CUDA_PATH", {"CUDA_HOME": "", "CUDA_PATH": wheel_cuda / "bin/nvcc"}),
        ("PATH", {"PATH": wheel_cuda / "bin"}),
        ("PATH", {"PATH": tmp_path / "link"}),
        ("PATH", {"PATH": f"{tmp_path}/wrapper:/usr/bin"}),
    ]:
        found = find(**environ)
        assert (found.prefix, found.version, found.found_via) == (str(wheel_cuda), "13.0", source)


def test_the_wheels_and_the_default_place(wheel_cuda, monkeypatch):
    environ = {"PYTHONPATH": downloads.cuda_wheel_site(), "PATH": ""}
    found = json.loads(ucx_paths_command("show", "cuda", "--json", environ=environ).stdout)
    assert (found["prefix"], found["found_via"]) == (str(wheel_cuda), "CUDA wheels")
    monkeypatch.setattr(cuda, "DEFAULT_PREFIX", str(wheel_cuda))
    assert find(PATH="").found_via == "default"


def test_a_wrong_setting_does_not_fall_through(tmp_path, wheel_cuda):
    with pytest.raises(ucx_paths.RefusedError, match="^CUDA_HOME: .* holds no CUDA toolkit"):
        find(CUDA_HOME=tmp_path, PATH=wheel_cuda / "bin")
    with pytest.raises(ucx_paths.RefusedError, match="disagree"):
        find(CUDA_HOME=wheel_cuda, CUDA_PATH=downloads.conda_cuda())


def test_each_missing_part_of_a_toolkit_is_named(tmp_path):
    header = "include/" + ucx_paths.COMPONENTS["cuda"].main_header
    causes = {header: "no libcudart.so", "lib/libcudart.so": "no bin/nvcc"}
    for added, cause in {**causes, "bin/nvcc": "gives no version"}.items():
        script(tmp_path / added, "")
        with pytest.raises(ucx_paths.RefusedError, match=cause):
            find(CUDA_HOME=tmp_path)
    with pytest.raises(ucx_paths.RefusedError, match="does not say where its toolkit is"):
        find(PATH=script(tmp_path / "wrapper/nvcc", "echo hello").parent)


def test_architectures_as_people_write_them():
    choose = random.Random(5).choice
    clean = [
        f"-gencode=arch=compute_{n},code={k}_{n}" for n in (80, 120) for k in ("sm", "compute")
    ]
    for _ in range(100):
        words = [choose(["80", "8.0", "sm_80", "8.0+PTX"]), choose(["120", "12.0", "compute_120"])]
        text = choose(["{}", " {} ", '"{}"', "{};"]).format(
            choose([";", ",", " ", ", "]).join(words)
        )
        assert cuda.architecture_flags(text) == clean, text
    assert cuda.architecture_flags("90a-real") == ["-gencode=arch=compute_90a,code=sm_90a"]
    assert cuda.architecture_flags("native") == ["-arch=native"]
    with pytest.raises(ucx_paths.Error, match="'ampere' is not a CUDA architecture"):
        cuda.architecture_flags("80;ampere")


@pytest.mark.parametrize("layout", ["wheels", "conda", "default"])
@pytest.mark.sweep_all_but("wheels")
def test_the_example_builds_and_reaches_the_cuda_runtime(tmp_path, layout, wheel_cuda):
    if layout == "default" and not os.path.isdir(cuda.DEFAULT_PREFIX):
        pytest.skip(f"there is no {cuda.DEFAULT_PREFIX}")
    places = {"wheels": lambda: wheel_cuda, "conda": downloads.conda_cuda, "default": str}
    toolkit = find(CUDA_HOME=places[layout]())
    example = shutil.copytree(CHECKOUT / "examples/cuda", tmp_path / "example")
    build(example, CUDA_HOME=places[layout]())
    assert re.search(rf"\(RPATH\).*\[{re.escape(toolkit.lib_dir)}[:\]]", dynamic_section(example))
    code = "import hello_cuda\ntry: print(hello_cuda.squares())\nexcept Exception as e: print(e)"
    result = evaluate(example, code)
    if os.path.exists("/dev/nvidiactl"):
        assert result == "[0, 1, 4, 9, 16, 25, 36, 49]"
    else:
        assert result.startswith(("CUDA: CUDA driver", "CUDA: no CUDA-capable"))


@pytest.mark.slow
def test_stubs_are_linked_against_and_never_in_the_run_path(tmp_path):
    toolkit = find(PATH=downloads.conda_cuda() / "bin")
    assert os.path.exists(toolkit.lib_dir + "/stubs/libcuda.so")
    source = '#include <cuda.h>\nextern "C" int start() { return cuInit(0); }'
    write(tmp_path, 'Extension("driver", ["driver.cu"], libraries=["cuda"])', driver_cu=source)
    build(tmp_path, CUDA_HOME=toolkit.lib_dir + "/stubs")
    section = dynamic_section(tmp_path)
    assert "[libcuda.so.1]" in section and toolkit.lib_dir in section
    assert "stubs" not in section


def test_four_languages_and_ucx_in_one_extension(tmp_path, wheel_cuda):
    write(
        tmp_path,
        'Extension("mixed", ["mixed.pyx", "probe.c", "two.cpp", "two.cu"], **extension_args('
        '"ucx", define_macros=[("SHARED", "7")], extra_compile_args=["-Wextra"]))',
        mixed_pyx="cdef extern int report(), cxx(), cu()\nreport()\nvalues = cxx(), cu()\n",
        probe_c=C_PROBE.read_text(),
        two_cpp="#include <string>\n"
        'extern "C" int cxx() { return std::string(SHARED, 0).size(); }',
        two_cu="#include <uct/api/version.h>\n__global__ void kernel() {}\n"
        "#if __CUDA_ARCH_LIST__ != 900\n#error wrong architecture\n#endif\n"
        'extern "C" int cu() { return UCT_VERNO_MINOR * 100 + SHARED + OWN; }',
    )
    options = ["--cuda-architectures=9.0", "--nvcc-flags=-DOWN=10 --use_fast_math"]
    ucx = ucx_paths.find_ucx(downloads.wheel_ucx(NEW))
    build(tmp_path, "build_ext", "-i", *options, CUDA_HOME=wheel_cuda, UCX_HOME=ucx.prefix)
    output, _, values = evaluate(tmp_path, "import mixed; print(mixed.values)").rpartition("\n")
    assert_bound_to(c_probe_facts(output), ucx)
    assert values == "(7, 2017)"


def test_parallel_extensions_that_share_sources(tmp_path, wheel_cuda):
    pyx = "cdef extern int c(), cu()\nvalues = c(), cu()\n"
    write(
        tmp_path,
        'Extension(f"m{i}", [f"m{i}.pyx", "c.c"] + ["cu.cu" if i % 2 else "host.c"],'
        ' define_macros=[("N", str(i))]) for i in range(4)',
        c_c="int c(void) { return N; }",
        host_c="int cu(void) { return -N; }",
        cu_cu='extern "C" int cu() { return 10 * N; }',
        **{f"m{i}_pyx": pyx for i in range(4)},
    )
    build(tmp_path, "build_ext", "--inplace", "--parallel=4", CUDA_HOME=wheel_cuda)
    values = evaluate(tmp_path, "print([__import__(f'm{i}').values for i in range(4)])")
    assert values == "[(0, 0), (1, 10), (2, -2), (3, 30)]"
    assert len(list(tmp_path.glob("build/**/c.o"))) == 4


def test_a_source_release_builds_without_cython(tmp_path):
    sources = {"plain_pyx": "n = 1\n", "plus_pyx": "# distutils: language = c++\nn = 2\n"}
    write(tmp_path, 'Extension(name, [name + ".pyx"]) for name in ("plain", "plus")', **sources)
    assert "Install Cython" in build(tmp_path, setup=["-c", NO_CYTHON], status=1).stderr
    build(tmp_path, "sdist")
    with tarfile.open(tmp_path / "dist/sample-1.tar.gz") as release:
        assert {"sample-1/plain.pyx", "sample-1/plus.cpp"} <= set(release.getnames())
    run("tar", "xf", "dist/sample-1.tar.gz", cwd=tmp_path)
    build(tmp_path / "sample-1", setup=["-c", NO_CYTHON])
    assert evaluate(tmp_path / "sample-1", "import plain, plus; print(plain.n, plus.n)") == "1 2"


def test_without_cuda_an_optional_extension_is_left_out_and_any_other_is_an_error(tmp_path):
    extensions = 'Extension("cpu", ["cpu.pyx"]), Extension("gpu", ["gpu.cu"], optional={})'
    write(tmp_path, extensions.format(False), cpu_pyx="", gpu_cu="")
    error = build(tmp_path, wrap=without_cuda(), status=1).stderr
    assert "gpu needs CUDA, but no CUDA was found" in error and "Traceback" not in error
    write(tmp_path, extensions.format(True))
    assert "leaving out gpu" in build(tmp_path, wrap=without_cuda()).output
    assert [path.name.split(".")[0] for path in tmp_path.glob("*.so")] == ["cpu"]
    assert "CUDA_HOME" in build(tmp_path, CUDA_HOME=tmp_path, status=1).stderr
