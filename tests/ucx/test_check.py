"""ucx-py-check, over the stand-in and real UCX."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import downloads
from support.bindings import Binding
from support.commands import (
    BARE_ENV,
    HELPER,
    NAMESPACE_ADDRESS,
    in_namespace,
    isolated,
    lacking,
    run,
    wait_until,
    with_mount,
)
from support.probes import NEW, OLD


def problem(binding, *arguments, **options):
    failed = binding.report(*arguments, status=1, **options)
    assert failed["ok"] is False and failed["transfer"] is None
    return "\n".join(failed["problems"])


def test_json_reports_the_loaded_libraries_and_the_transfer(binding):
    found = binding.report()
    assert (found["ok"], found["binding"], found["ucx_version"]) == (True, "ucp", NEW)
    names = ("ucm", "ucp", "ucs", "uct")
    assert found["libraries"] == [f"{binding.ucx.lib_dir}/lib{name}.so.0" for name in names]
    assert found["built_against"]["prefix"] == binding.ucx.prefix
    assert found["transfer"]["address"] == NAMESPACE_ADDRESS
    assert found["transfer"]["bytes"] > 1 << 20
    assert (found["problems"], found["notes"]) == ([], ["A note from the build."])


def test_text_shows_the_binding_and_both_ucxs(binding):
    lines = binding.check().stdout.splitlines()
    assert lines[0] == f"binding        ok       ucp 0.44.0+standin in {binding.site_dir}/ucp"
    assert lines[1] == "variants       ok       py-ucx-py ~shm"
    assert lines[2].endswith(f"ok       UCX {NEW}, from {binding.ucx.prefix}, as built against")
    assert lines[-1] == "result         OK"


def test_json_survives_ucxs_own_log_on_stdout(binding):
    assert binding.report(environ={"UCX_LOG_LEVEL": "debug", "UCX_HOME": "/unused"})["ok"]


def test_a_ucp_in_the_working_directory_is_not_imported(binding, tmp_path):
    (tmp_path / "ucp.py").write_text("raise SystemExit(3)")
    report = binding.report(cwd=tmp_path, status=1)
    assert report["transfer"] and report["binding_path"].startswith(str(binding.site_dir))
    assert f"`import ucp` gives {tmp_path}/ucp.py" in report["problems"][0]


@pytest.mark.parametrize("environ", [{}, {"UCX_MM_ERROR_HANDLING": "n"}])
def test_ucx_1_20_with_only_loopback_fails_and_names_the_setting_that_worked(binding, environ):
    found = binding.report(environ=environ, network="loopback", status=1)
    assert found["transfer"]["settings"] == {"UCX_MM_ERROR_HANDLING": "y"}
    assert found["problems"][0].endswith("Set UCX_MM_ERROR_HANDLING=y. With that, data moves.")


def test_the_address_of_the_device_that_ucx_is_told_to_use_comes_first(binding):
    script = 'PATH=$PATH:/sbin ip address add 198.51.100.1/24 dev peer0 && exec "$@"'
    code = "from ucx_check.node.addresses import interfaces\n"
    code += "print(interfaces('eth0')[0].address, interfaces('peer0')[0].address)"
    result = isolated(
        "sh", "-c", script, "sh", sys.executable, "-c", code, env=BARE_ENV, cwd=HELPER
    )
    assert result.stdout.split() == [NAMESPACE_ADDRESS, "198.51.100.1"]


def test_no_transfer_needs_no_working_transport(binding):
    found = binding.report("--no-transfer", environ={"UCX_TLS": "no-such"})
    assert found["ok"] and found["transfer"] is None
    assert "cannot open a listener" in problem(binding, environ={"UCX_TLS": "no-such"})


def test_a_libucp_already_in_the_process_fails_with_both_sides(binding):
    old = downloads.wheel_ucx(OLD) / "lib/libucp.so.0"
    text = problem(binding, environ={"LD_PRELOAD": old})
    assert f"built against UCX {NEW}, but loaded UCX {OLD}" in text
    assert f"{old} is loaded in place of the one in {binding.ucx.lib_dir}" in text


def test_the_text_ends_with_what_failed(binding):
    old = downloads.wheel_ucx(OLD) / "lib/libucp.so.0"
    lines = binding.check(environ={"LD_PRELOAD": old}, status=1).stdout.splitlines()
    *_, last, _host, _result = (line for line in lines if not line.startswith(" "))
    assert last.startswith("libraries      fail     Wrong libraries")


def test_another_build_of_the_same_version_fails_too(binding):
    twin = downloads.lib64_ucx(NEW) / "lib64/libucm.so.0"
    assert f"{twin} is loaded in place of" in problem(binding, environ={"LD_PRELOAD": twin})


def test_a_ucx_that_was_replaced_in_place_fails(binding):
    mounted = with_mount(downloads.wheel_ucx(OLD) / "lib", binding.ucx.lib_dir, binding.command)
    result = isolated(*mounted, env=binding.environ, status=1)
    assert f"has been replaced: built against UCX {NEW}, but loaded UCX {OLD}" in result.stdout


@pytest.mark.parametrize("record_found_by", ["PYTHONPATH", "PY_UCX_CHECK_PATH"])
def test_another_ucp_ahead_on_the_path_fails(binding, tmp_path, record_found_by):
    shutil.copytree(binding.site_dir / "ucp", tmp_path / "ucp")
    environ = {"PYTHONPATH": tmp_path, "PY_UCX_CHECK_PATH": ""}
    environ[record_found_by] = f"{tmp_path}:{binding.site_dir}"
    assert f"`import ucp` gives {tmp_path}/ucp/__init__.py" in problem(binding, environ=environ)


def test_a_damaged_record_fails_and_is_named(binding, tmp_path):
    (tmp_path / "ucp-build.txt").write_text((binding.site_dir / "ucp-build.txt").read_text()[:90])
    text = problem(binding, environ={"PY_UCX_CHECK_PATH": tmp_path})
    assert text.startswith(f"Cannot read the build record {tmp_path}/ucp-build.txt")
    assert text.endswith("install the binding again.")


def test_a_view_of_links_is_the_same_installation(binding, tmp_path):
    shutil.copytree(binding.site_dir / "ucp", tmp_path / "ucp", copy_function=os.symlink)
    for listed in (binding.site_dir, ""):
        environ = {"PYTHONPATH": tmp_path, "PY_UCX_CHECK_PATH": listed}
        assert binding.report("--no-transfer", environ=environ)["built_against"]


def test_without_the_module_it_says_to_load_it(binding):
    text = problem(binding, environ={"PYTHONPATH": ""})
    assert "No module named 'ucp'" in text and "module load" in text


def test_a_check_from_elsewhere_finds_the_bindings_record(binding):
    result = isolated(sys.executable, "-m", "ucx_check", "--json", env=binding.environ, cwd=HELPER)
    assert json.loads(result.stdout)["built_against"]["prefix"] == binding.ucx.prefix


def test_a_slow_import_points_to_the_timeout(binding):
    assert "On a slow file system, raise --timeout" in problem(binding, "--timeout", "0.01")


def test_the_record_is_text_that_every_spack_relocates(binding):
    if not shutil.which("file"):
        lacking("file(1)")
    record = binding.site_dir / "ucp-build.txt"
    assert run("file", "--brief", "--mime-type", record).stdout.startswith("text/")


def test_a_crash_is_a_finding(binding, tmp_path):
    environ = binding.altered(tmp_path, "ucp.get_ucx_version = os.abort")
    result = binding.check(environ=environ, status=1)
    assert "crashed (Aborted)" in result.stdout and "Traceback" not in result.output


def test_changed_data_is_noticed(binding, tmp_path):
    code = """
honest = ucp.core.Endpoint.recv
async def flip(self, buffer):
    await honest(self, buffer)
    buffer[-1] ^= 'send' in sys.argv and len(buffer) > 4096
ucp.core.Endpoint.recv = flip"""
    text = problem(binding, environ=binding.altered(tmp_path, code))
    assert "1048576 bytes came back changed" in text


def hanging(binding, directory):
    """Each worker that moves data writes its process id into `directory`, then hangs."""
    code = f"""
def hang(*_):
    open({str(directory)!r} + f'/{{os.getpid()}}.pid', 'w').close()
    import time; time.sleep(600)
ucp.create_listener = hang"""
    return binding.altered(directory, code)


def survivors(directory):
    states = (Path("/proc", path.stem, "stat") for path in directory.glob("*.pid"))
    return [s for s in states if s.exists() and s.read_text().rpartition(")")[2].split()[0] != "Z"]


def test_a_hang_ends_at_the_timeout_and_leaves_no_process(binding, tmp_path):
    text = problem(binding, "--timeout", "6", environ=hanging(binding, tmp_path), timeout=60)
    assert "no answer before the timeout" in text
    assert list(tmp_path.glob("*.pid")) and not survivors(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_a_check_that_is_stopped(binding, tmp_path, number):
    command = in_namespace(binding.command, "--timeout", "10")
    with subprocess.Popen(command, env=binding.env(hanging(binding, tmp_path))) as check:
        wait_until(lambda: survivors(tmp_path))
        check.send_signal(number)
    assert check.returncode == (1 if number == signal.SIGTERM else -number)
    wait_until(lambda: not survivors(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.9.0", "1.22.0"])
def test_passes_on_the_oldest_and_newest_ucx(tmp_path, version):
    prefix, hwloc = downloads.conda_ucx(version), downloads.system_hwloc()
    built = Binding(tmp_path, "0.16.0", prefix, hwloc=hwloc).install()
    found = built.report()
    assert found["ok"] and found["ucx_version"] == version
    assert found["transfer"]["transports"] == ["tcp/eth0"]
    assert "tcp/eth0" in found["transports_usable"]
    assert any("libhwloc" in path for path in found["libraries"])
    # `import ucp` does not load the module that uses hwloc, but the check does.
    next(built.site_dir.rglob("topological_distance*.so")).unlink()
    assert "topological_distance" in problem(built)


def test_on_one_node_a_required_rate_is_held_against_the_link_within_it(binding):
    (link,) = binding.report("--min-bandwidth=1MB/s")["links"]
    assert link["sender"] == link["peer"] and link["bytes_per_second"] > 1e6
    (problem,) = binding.report("--min-bandwidth", "900", "GB/s", status=1)["problems"]
    assert "below the required 900 GB/s" in problem and "run on two nodes" in problem


def test_a_ucx_that_retries_for_ever_is_ended_and_quoted_once(binding, tmp_path):
    # As UCX 1.22 does on real verbs, under `ulimit -l 64`.
    code = """
def flood(*_):
    while True:
        print("UCX  ERROR ibv_reg_mr() failed: Please set max locked memory (ulimit -l)")
ucp.create_listener = flood"""
    (problem,) = binding.report(environ=binding.altered(tmp_path, code), status=1)["problems"]
    assert "without end" in problem and problem.count("locked memory (ulimit -l)") == 1
    assert problem.endswith("`ulimit -l unlimited`.")
