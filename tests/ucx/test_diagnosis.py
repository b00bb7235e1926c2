"""What ucx-py-check says about one node, with the stand-in and with the real UCXX."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import downloads
from support.bindings import IN_WORKER, Binding, findings
from support.commands import isolated, lacking, run, with_mount
from support.probes import NEW, OLD, mock_driver

SHARED_MEMORY = {"UCX_MM_ERROR_HANDLING": "y"}


def test_a_node_with_no_gpu_and_no_ib0_passes(either):
    if os.path.exists("/dev/nvidiactl") or list(Path("/sys/class/infiniband").glob("*")):
        pytest.skip("this node has a GPU or an RDMA device")
    report = either.report()
    assert (report["ok"], report["binding"], report["gpus"]) == (True, either.name, [])
    assert findings(report, "gpus").startswith("ok: no GPU")
    assert findings(report, "rdma") == "ok: this node has no InfiniBand or RoCE device"
    assert report["thread_support"] is True


def test_each_finding_is_a_line_with_its_verdict_and_remedy(ucxx):
    lines = ucxx.check().stdout.splitlines()
    for finding in ucxx.report()["findings"]:
        first = finding["message"].splitlines()[0]
        assert f"{finding['name']:15}{finding['verdict']:9}{first}" in lines
        assert finding["verdict"] == "ok" or " " * 24 + "-> " + finding["remedy"] in lines


def test_built_and_usable_transports_are_apart(either):
    report = either.report("--no-transfer", environ={"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"})
    assert report["transports_built"] == ["cma", "cuda", "posix", "self", "sysv", "tcp"]
    assert report["transports_usable"] == ["tcp/lo"]
    assert report["environment"] == {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}


def test_a_ucx_with_no_usable_transport_names_the_setting(binding):
    report = binding.report("--no-transfer", environ={"UCX_TLS": "rc"})
    assert findings(report, "usable here").startswith("warn: ")
    assert "UCX_TLS=rc" in findings(report, "usable here")


@pytest.fixture(scope="module")
def on_source_built_ucx(tmp_path_factory):
    """It has verbs and no threads."""
    return Binding(
        tmp_path_factory.mktemp("built"), "0.38.0", downloads.source_built_ucx()
    ).install()


@pytest.mark.sweep
def test_missing_thread_support_is_reported(on_source_built_ucx):
    report = on_source_built_ucx.report()
    assert report["ok"] and report["thread_support"] is False
    assert "no thread support" in report["notes"][0]


def rdma_finding(built, directory, state, environ=()):
    """On a node that has one RDMA port, in that state."""
    (directory / "infiniband/mlx5_0/ports/1").mkdir(parents=True)
    (directory / "infiniband/mlx5_0/ports/1/state").write_text(state + "\n")
    (directory / "net").symlink_to("/sys/devices/virtual/net")
    command = with_mount(directory, "/sys/class", built.command, "--json", "--no-transfer")
    report = json.loads(isolated(*command, env=built.env(environ)).stdout)
    assert report["rdma_ports"] == {"mlx5_0:1": state[3:] or "UNREADABLE"}
    assert findings(report, "rdma").startswith("warn: UCX cannot use mlx5_0:1")
    return findings(report, "rdma")


def test_an_rdma_device_under_a_ucx_without_verbs_is_a_warning(binding, tmp_path):
    assert "built without verbs" in rdma_finding(binding, tmp_path, "4: ACTIVE")


@pytest.mark.parametrize(
    "state, environ, cause",
    [
        ("", {}, "No port is active"),
        ("1: DOWN", {}, "No port is active"),
        ("4: ACTIVE", {"UCX_TLS": "tcp"}, "Check UCX_TLS=tcp"),
        ("4: ACTIVE", {}, "/dev/infiniband"),
    ],
)
@pytest.mark.sweep
def test_an_rdma_device_that_verbs_cannot_use_is_a_warning(
    on_source_built_ucx, tmp_path, state, environ, cause
):
    assert cause in rdma_finding(on_source_built_ucx, tmp_path, state, environ)


def test_a_plugin_from_another_installation_is_a_warning(binding):
    plugin = downloads.lib64_ucx(NEW) / "lib64/ucx/libuct_cma.so.0"
    load = f"import ctypes; ctypes.CDLL({str(plugin)!r})"
    directory = binding.site_dir.with_name("plugin")
    directory.mkdir()
    report = binding.report("--no-transfer", environ=binding.altered(directory, load))
    assert f"outside this UCX:\n  {plugin}" in findings(report, "libraries")


@pytest.mark.parametrize(
    "status, gpus, expected",
    [
        (0, ["Mock", "Mock"], "warn: 2 x Mock, but UCX has no usable CUDA transport"),
        (9, [], "ok: no GPU"),
        (18, None, "warn: NVIDIA's driver and its library differ in version"),
        (4, None, "warn: pynvml cannot list the GPUs"),
    ],
)
def test_gpus_are_listed_through_pynvml(binding, tmp_path, status, gpus, expected):
    environ = {**mock_driver(tmp_path, status), "UCX_TLS": "tcp"}
    report = binding.report("--no-transfer", environ=environ)
    assert report["gpus"] == gpus and findings(report, "gpus").startswith(expected)


@pytest.mark.slow
def test_a_gpu_driver_that_hangs_does_not_stop_the_transfer(binding, tmp_path):
    hang = "import pynvml, sys, time\n"
    hang += "if 'gpus' in sys.argv: pynvml.nvmlInit = lambda: time.sleep(600)"
    report = binding.report("--timeout", "20", environ=binding.at_startup(tmp_path, hang))
    assert report["transfer"] and "no answer" in findings(report, "gpus")


@pytest.mark.slow
@pytest.mark.sweep
def test_a_shadowed_pynvml_is_a_warning_that_names_the_winner(binding, tmp_path):
    for archive in (("pynvml", "11.5.3"), ("nvidia-ml-py", "12.575.51")):
        options = ["--no-deps", "--no-build-isolation", "--target", tmp_path]
        downloads.pip("install", *options, downloads.sdist(*archive))
    environ = {"PYTHONPATH": f"{binding.site_dir}:{tmp_path}"}
    winner = binding.python("import pynvml; print(pynvml.__file__)", environ).stdout.strip()
    report = binding.report(environ=environ)
    assert winner == report["pynvml"][0] == f"{tmp_path}/pynvml/__init__.py"
    expected = f"warn: `import pynvml` gives {winner}, which hides {tmp_path}/pynvml.py"
    assert report["ok"] and findings(report, "pynvml").startswith(expected)


@pytest.mark.parametrize(
    "arguments, chosen",
    [([], "ucp"), (["--binding", "UCXX"], "ucxx"), (["--binding=ucx-py"], "ucp")],
)
def test_with_both_installed_the_binding_is_chosen(binding, ucxx, arguments, chosen):
    environ = {"PYTHONPATH": f"{binding.site_dir}:{ucxx.site_dir}"}
    report = binding.report("--no-transfer", *arguments, environ=environ)
    assert report["binding"] == chosen and bool(report["built_against"]) == (chosen == "ucp")


def test_ucxx_does_not_pass_in_place_of_the_loaded_modules_ucp(binding, ucxx):
    environ = {"PYTHONPATH": downloads.ucxx_site()}
    assert "--binding ucxx" in binding.report(environ=environ, status=1)["problems"][0]
    assert binding.report("--no-transfer", "--binding=ucxx", environ=environ)["ok"]


def test_a_broken_ucxx_is_not_hidden_by_a_working_ucp(binding, ucxx, tmp_path):
    (tmp_path / "ucxx.py").write_text("raise ImportError('undefined symbol')")
    shutil.copytree(binding.site_dir / "ucp", tmp_path / "ucp")
    report = ucxx.report(environ={"PYTHONPATH": f"{tmp_path}:{ucxx.site_dir}"}, status=1)
    assert "undefined symbol" in report["problems"][0]
    assert "--binding ucp" in report["problems"][0]


def test_ucxx_on_the_sites_ucx(ucxx):
    libraries = downloads.lib64_ucx(NEW) / "lib64"
    environ = {"RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": 1, "LD_LIBRARY_PATH": libraries}
    report = ucxx.report(environ=environ)
    assert (report["ucx_version"], report["notes"]) == (NEW, []) and report["transfer"]


@pytest.mark.parametrize("version", [OLD, NEW])
def test_a_preloaded_libucp_under_ucxx_gives_the_paths_and_versions(ucxx, version):
    foreign = downloads.wheel_ucx(version) / "lib/libucp.so.0"
    result = ucxx.check(environ={"LD_PRELOAD": foreign}, status=1)
    assert f"{foreign} (UCX {version})" in result.stdout and "Traceback" not in result.output


@pytest.mark.parametrize(
    "environ, required, used, status",
    [
        ({}, "tcp", "tcp/eth0", 0),
        ({}, "shm", "tcp/eth0", 1),
        (SHARED_MEMORY, " SHM, ib", "sysv/memory", 0),
        (SHARED_MEMORY, "ib", "sysv/memory", 1),
    ],
)
def test_the_transport_is_named_and_can_be_required(either, environ, required, used, status):
    report = either.report("--require-transport", required, environ=environ, status=status)
    assert report["transfer"]["transports"] == [used] and used in findings(report, "transport")


def test_a_transport_that_cannot_be_told_is_said_so_and_meets_no_requirement(binding, tmp_path):
    silent = binding.altered(tmp_path, "ucp.core.Endpoint.ucx_info = lambda _: os.abort()")
    environ = {**silent, **SHARED_MEMORY}
    assert findings(binding.report(environ=environ), "transport").startswith(
        "unknown: cannot tell"
    )
    assert (
        "cannot tell" in binding.check("--require-transport=shm", environ=environ, status=1).stdout
    )


STRANGERS = """
import asyncio
connect, held = ucp.create_endpoint, []
async def after_strangers(address, port):
    for junk in (b"", b"GET / HTTP/1.0\\r\\n\\r\\n", bytes(64), bytes(range(256)) * 20):
        held.append(socket.create_connection((address, port)))
        held[-1].send(junk)
    socket.create_connection((address, port)).close()
    silent, guessing = await connect(address, port), await connect(address, port)
    await guessing.send(bytearray(32))
    reply = asyncio.ensure_future(guessing.recv(bytearray(32)))
    await asyncio.wait([reply], timeout=0.5)
    assert not reply.done() or reply.exception(), "a stranger was answered"
    held.extend([silent, guessing, reply])
    return await connect(address, port)
ucp.create_endpoint = after_strangers
"""
IMPOSTOR = """
import asyncio
async def echo(endpoint):
    for size in (32, 8, 4096, 1 << 20):
        await endpoint.recv(message := bytearray(size))
        await endpoint.send(message)
    await asyncio.sleep(60)
listen = ucp.create_listener
ucp.create_listener = lambda _: listen(echo)
"""


def test_strangers_neither_hang_the_listener_nor_get_an_answer(either, tmp_path):
    assert either.report(environ=either.altered(tmp_path, STRANGERS))["transfer"]


def test_a_listener_that_only_echoes_is_no_peer(binding, tmp_path):
    result = binding.check(environ=binding.altered(tmp_path, IMPOSTOR), status=1)
    assert "does not belong to this run" in result.stdout


@pytest.mark.slow
def test_the_shm_edit_turns_shared_memory_on_unless_the_user_says_no(tmp_path):
    built = Binding(tmp_path, "0.44.0", downloads.wheel_ucx(NEW), shm=True).install()
    assert built.report()["transfer"]["transports"] == ["sysv/memory"]
    refused = built.report(environ={"UCX_MM_ERROR_HANDLING": "n"})
    assert refused["transfer"]["transports"] == ["tcp/eth0"]


def test_what_python_prints_at_its_start_is_no_answer(binding, tmp_path):
    noisy = f"import sys; {IN_WORKER} and print('Welcome', flush=True)"
    assert binding.report(environ=binding.at_startup(tmp_path, noisy))["ok"]


def test_a_library_that_the_sites_ucx_lacks_is_named_when_the_wheels_steps_in(ucxx, tmp_path):
    shutil.copytree(downloads.wheel_ucx(NEW) / "lib", tmp_path / "lib")
    patchelf = shutil.which("patchelf") or lacking("patchelf")
    for library in (tmp_path / "lib").glob("libucs.so*"):
        run(patchelf, "--add-needed", "libgone.so.1", library)
    environ = {"LD_LIBRARY_PATH": tmp_path / "lib", "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": 1}
    (problem,) = ucxx.report("--no-transfer", environ=environ, status=1)["problems"]
    assert "libucs.so.0 does not load: libgone.so.1: cannot open" in problem
    assert "off LD_LIBRARY_PATH" not in problem
