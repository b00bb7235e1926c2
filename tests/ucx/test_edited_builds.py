"""Without each edit, the stand-in fails as UCX-Py does."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from support import downloads
from support.bindings import Binding
from support.probes import NEW, OLD, PROBE, assert_bound_to, mock_driver
from support.standin import lay_out
from ucx_recipe import source_edits


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_libucx_wheel_takes_over_only_without_its_edit(binding, tmp_path):
    def facts(built):
        path = {"PYTHONPATH": f"{built.site_dir}:{downloads.wheel_site(OLD)}"}
        return json.loads(built.python(PROBE, path).stdout)

    assert_bound_to(facts(binding), binding.ucx)
    unedited = Binding(tmp_path, "0.44.0", binding.ucx.prefix, without="libucx").install()
    assert facts(unedited)["loaded"] == OLD


def test_a_gpu_that_reports_no_bar1_or_no_memory_stops_the_import_only_without_an_edit(tmp_path):
    built = Binding(tmp_path, "0.43.0", downloads.wheel_ucx(NEW)).install()
    no_bar1 = mock_driver(tmp_path)
    no_memory = {**no_bar1, "NVML_NO_MEMORY": "1"}

    def problems(environ, *edits):
        """With only those of the two edits."""
        tree = lay_out("0.43.0", Path(tempfile.mkdtemp(dir=tmp_path), "source"))
        for edit in source_edits.edits_for(43, ""):
            if "GPU" not in edit.purpose or any(word in edit.purpose for word in edits):
                source_edits.apply(edit, tree)
        shutil.copy(tree / "ucp/__init__.py", built.site_dir / "ucp")
        return "".join(built.report("--no-transfer", environ=environ, status=None)["problems"])

    assert built.report("--no-transfer", environ=no_memory)["gpus"] == ["Mock", "Mock"]
    assert built.python("import ucp; print(ucp.__doc__)").stdout.startswith("A stand-in")
    assert "module 'pynvml' has no attribute 'nvml'" in problems(no_bar1)
    assert problems(no_bar1, "BAR1") == ""
    assert "NVMLError_NotSupported" in problems(no_memory, "BAR1")
