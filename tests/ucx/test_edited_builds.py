"""Without each edit, the stand-in fails as UCX-Py does."""

import json
import shutil

import pytest
from support import downloads
from support.bindings import Binding
from support.probes import NEW, OLD, PROBE, assert_bound_to, mock_driver


def test_without_the_sockcm_edit_it_imports_and_cannot_listen(tmp_path):
    hwloc = downloads.system_hwloc()
    built = Binding(tmp_path, "0.16.0", downloads.wheel_ucx(NEW), hwloc=hwloc, without="sockcm")
    built.install().check("--no-transfer")
    assert "cannot open a listener" in built.check(status=1).stdout


@pytest.mark.parametrize(
    "version, without, symptom",
    [
        ("0.22.0", "version header", "directory: '/none/ucp/api/ucp_version.h'"),
        ("0.27.0", "warnings", "[-Werror="),
        ("0.44.0", "backend", "'rapids_build_backend"),
    ],
)
def test_without_the_edit_the_build_dies(tmp_path, version, without, symptom):
    built = Binding(tmp_path, version, downloads.wheel_ucx(NEW), without=without)
    if without == "version header":
        # A Python in /usr would find the system's header there.
        setup = built.tree / "setup.py"
        setup.write_text(setup.read_text().replace('sysconfig.get_path("include")', '"/none/x"'))
    result = built.build(status=None)
    assert result.returncode != 0 and symptom in result.output


def test_without_their_removal_the_stray_directories_are_installed(binding):
    assert (binding.site_dir / "docs").is_dir() and (binding.site_dir / "examples").is_dir()


def test_a_libucx_wheel_takes_over_only_without_its_edit(binding, tmp_path):
    def facts(built):
        path = {"PYTHONPATH": f"{built.site_dir}:{downloads.wheel_site(OLD)}"}
        return json.loads(built.python(PROBE, path).stdout)

    assert_bound_to(facts(binding), binding.ucx)
    unedited = Binding(tmp_path, "0.44.0", binding.ucx.prefix, without="libucx").install()
    assert facts(unedited)["loaded"] == OLD


def test_a_gpu_without_bar1_stops_the_import_only_without_its_edit(tmp_path):
    built = Binding(tmp_path, "0.43.0", downloads.wheel_ucx(NEW)).install()
    environ = mock_driver(tmp_path)
    assert built.report("--no-transfer", environ=environ)["gpus"] == ["Mock", "Mock"]
    unedited = Binding(tmp_path / "unedited", "0.43.0", built.ucx.prefix, without="BAR1")
    shutil.copy(unedited.tree / "ucp/__init__.py", built.site_dir / "ucp")
    (problem,) = built.report(environ=environ, status=1)["problems"]
    assert "module 'pynvml' has no attribute 'nvml'" in problem
