"""The echo from GPU memory, through UCX's own CUDA transports. Only the driver is a mock."""

import shutil

import pytest
from support.bindings import findings
from support.commands import run
from support.probes import gpu_uses, mock_gpus
from ucx_recipe import record

MIB = 1 << 20


@pytest.fixture
def gpus(tmp_path):
    return mock_gpus(tmp_path)


def test_gpu_memory_takes_cuda_ipc_between_two_gpus_and_little_memory(either, gpus, tmp_path):
    report = either.report("--require-transport", "cuda_ipc", environ=gpus)
    (echo,) = report["gpu_echoes"]
    assert echo["bytes"] > MIB and (echo["route"], echo["timed_bytes"]) == ("cuda_ipc", 8 * MIB)
    assert findings(report, "gpu memory").endswith("by CUDA IPC (cuda_ipc/cuda)")
    assert [f for f in report["findings"] if "gpu" in f["name"] and f["verdict"] != "ok"] == []
    memory = gpu_uses(tmp_path, "memory")
    assert {gpu for gpu, _ in memory} == {0, 1} and sum(size for _, size in memory) < 48 * MIB


def test_only_the_jobs_gpu_is_used_even_if_it_serves_one_process(binding, gpus, tmp_path):
    environ = {**gpus, "CUDA_VISIBLE_DEVICES": 1, "MOCK_GPU_FAULT": "exclusive"}
    report = binding.report("--require-gpu", environ=environ)
    assert "ok: 1052680 bytes" in findings(report, "gpu memory")
    assert "one in host memory" in findings(report, "gpu memory")
    assert gpu_uses(tmp_path, "context") == [(1, 0)]


def test_a_job_that_was_given_no_gpu_touches_none(binding, gpus, tmp_path):
    report = binding.report(
        "--require-gpu", environ={**gpus, "CUDA_VISIBLE_DEVICES": ""}, status=1
    )
    assert findings(report, "gpus") == "ok: 2 x Mock, of which this job was given none"
    assert "A GPU is required" in report["problems"][0] and not (tmp_path / "used").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name, value", [("TLS", "tcp,cuda_copy"), ("RNDV_SCHEME", "get_zcopy")])
@pytest.mark.sweep_all_but("TLS")
def test_a_fallback_is_raised_with_its_cost_and_the_variable_at_fault(ucxx, gpus, name, value):
    report = ucxx.report(environ={**gpus, f"UCX_{name}": value, "UCX_TCP_CM_REUSEADDR": "y"})
    (echo,) = report["gpu_echoes"]
    assert (echo["route"], echo["culprits"]) == ("host_copy", [f"UCX_{name}"])
    text = findings(report, "gpu memory")
    assert text.startswith("warn: GPU memory fell back to a copy through the host (tcp/eth0)")
    assert "MiB took" in text and "times as fast" in text and f"unset UCX_{name}={value}" in text


def test_gpus_that_cannot_reach_each_other_are_seen_though_no_tcp_is_used(binding, gpus):
    environ = {**gpus, "MOCK_GPU_FAULT": "no-ipc", "UCX_MM_ERROR_HANDLING": "y"}
    report = binding.report("--require-transport=cuda_ipc", environ=environ, status=1)
    assert "(sysv/memory), not cuda_ipc" in report["problems"][0]


def test_a_crash_is_a_finding_and_leaves_no_core(binding, gpus, tmp_path):
    (start := tmp_path / "start").mkdir()
    environ = {**gpus, "UCX_TLS": "tcp,sysv", "UCX_MM_ERROR_HANDLING": "y"}
    report = binding.report(environ=environ, setup="ulimit -Sc hard", cwd=start)
    text = findings(report, "gpu memory")
    assert text.startswith("warn: No GPU memory moved") and "crashed (Segmentation fault)" in text
    assert "Add `cuda` to UCX_TLS" in text and list(start.iterdir()) == []


def test_a_cuda_build_fails_on_a_crash_but_only_warns_of_a_busy_gpu(binding, gpus, tmp_path):
    record.write(str(tmp_path), "ucp", binding.installations, [], {"cuda": True})
    (tmp_path / "ucp").symlink_to(binding.site_dir / "ucp")
    environ = {**gpus, "PY_UCX_CHECK_PATH": tmp_path}
    crashing = {"UCX_TLS": "tcp,sysv", "UCX_MM_ERROR_HANDLING": "y"}
    (problem,) = binding.report(environ={**environ, **crashing}, status=1)["problems"]
    assert problem.startswith("No GPU memory moved") and "Segmentation fault" in problem
    busy = binding.report(environ={**environ, "MOCK_GPU_FAULT": "busy"})
    assert findings(busy, "gpu memory").startswith("warn: The GPU is busy")


@pytest.mark.parametrize(
    "fault, arguments, expected",
    [
        ("busy", [], "warn: The GPU is busy"),
        ("full", ["--require-gpu"], "fail: The GPU's memory is full"),
        ("corrupt", [], "fail: No GPU memory moved"),
        ("mismatch", [], "warn: This node has a GPU, but CUDA does not start: cuInit gives"),
    ],
)
def test_a_gpu_that_will_not_serve_is_said_to_be_so(binding, gpus, fault, arguments, expected):
    environ, status = {**gpus, "MOCK_GPU_FAULT": fault}, int(expected.startswith("fail"))
    report = binding.report(*arguments, environ=environ, status=status)
    assert findings(report, "gpu memory").startswith(expected)


@pytest.mark.slow
def test_no_package_is_needed_but_the_binding_and_the_driver(ucxx, gpus, tmp_path):
    hidden = "import sys; sys.modules.update(cuda=None, pynvml=None, rmm=None)"
    report = ucxx.report("--require-gpu", environ={**gpus, **ucxx.at_startup(tmp_path, hidden)})
    assert report["gpus"] is None and report["gpu_echoes"][0]["route"] == "cuda_ipc"


ONLY_BLOCKING = """
from ucx_check.worker import cuda
def refuse(*_): raise RuntimeError("no context")
if os.environ.get("UCXPY_PROGRESS_MODE") != "blocking": cuda.CudaMemory.fill = refuse"""


@pytest.mark.slow
@pytest.mark.sweep
def test_only_the_users_variables_are_blamed_and_not_the_checks_own(ucxx, gpus, tmp_path):
    # It takes both halves to cure it, so the search cannot narrow them down.
    users = {"UCX_RNDV_SCHEME": "get_zcopy", "UCX_TLS": "tcp,cuda_copy", "UCX_WARN_X": "y"}
    report = ucxx.report(environ={**gpus, **ucxx.altered(tmp_path, ONLY_BLOCKING), **users})
    assert report["gpu_echoes"][0]["culprits"] == list(users)


@pytest.mark.slow
def test_a_progress_thread_that_cannot_use_the_gpu_is_named_with_its_cure(ucxx, gpus, tmp_path):
    environ = {**gpus, **ucxx.altered(tmp_path, ONLY_BLOCKING)}
    report = ucxx.report("--require-gpu", environ=environ, status=1)
    text = findings(report, "gpu memory")
    assert "fail: GPU memory moved only with UCXPY_PROGRESS_MODE=blocking" in text
    assert text.startswith("ok: ") and "no context" in text and "install cuda.core" in text


@pytest.fixture
def real_gpu():
    if not shutil.which("nvidia-smi") or "GPU" not in run("nvidia-smi", "-L", status=None).stdout:
        pytest.skip("there is no NVIDIA GPU")


@pytest.mark.slow
def test_on_a_real_gpu_memory_takes_cuda_ipc_unless_ucx_tls_forbids_it(real_gpu, ucxx):
    first = {"CUDA_VISIBLE_DEVICES": 0}
    assert (
        ucxx.report("--require-transport=cuda_ipc", environ=first)["gpu_echoes"][0]["bytes"] > MIB
    )
    (echo,) = ucxx.report(environ={**first, "UCX_TLS": "tcp,cuda_copy"})["gpu_echoes"]
    assert (echo["route"], echo["culprits"]) == ("host_copy", ["UCX_TLS"])
    assert not ucxx.report("--require-gpu", environ={**first, "UCX_TLS": "tcp"}, status=1)["ok"]


@pytest.mark.slow
def test_on_a_real_gpu_bench_runs_beside_ucx_perftest(real_gpu, ucxx):
    rows = ucxx.report("bench", "--memory=cuda", "--rounds=1")["bench"]["results"]
    assert rows[0]["transports"] == ["cuda_ipc/cuda"] and rows[-1]["name"] == "ucx_perftest"
