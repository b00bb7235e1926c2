"""ucx-py-check bench. No test here asserts a speed."""

import json
import os
import sys

import pytest
from support import downloads
from support.bindings import Binding, findings
from support.commands import BARE_ENV, isolated, lacking, run
from support.probes import NEW, gpu_uses, mock_gpus
from ucx_check.bench import output as bench_output
from ucx_check.bench.tunings import safe_tunings
from ucx_check.bindings import BINDINGS
from ucx_check.facts.bench import Bench
from ucx_check.facts.codec import decode

AMPLE = "--timeout=250"


@pytest.fixture(autouse=True)
def two_cores():
    if len(os.sched_getaffinity(0)) < 2:
        lacking("two cores")


@pytest.mark.slow
@pytest.mark.sweep
def test_ucxx_is_measured_beside_the_limit_in_interleaved_rounds(ucxx, tmp_path):
    result = ucxx.check("bench", "--json", "--rounds=3", AMPLE, "--plot", cwd=tmp_path)
    bench = json.loads(result.stdout)["bench"]
    rows = {row["name"]: row for row in bench["results"]}
    modes = ["futures", "blocking", "polling"]
    names = ["default", "shm", *modes, *(f"shm+{mode}" for mode in modes)]
    assert list(rows) == [*names, "ucx_perftest"]
    steps = [line.split()[-1] for line in result.stderr.splitlines() if line.startswith("round")]
    assert [step for step in steps if step in names] == names + names[::-1] + names
    for name in names:
        assert rows[name]["transports"] == ["sysv/memory" if "shm" in name else "tcp/eth0"]
        for cell, limit in zip(rows[name]["sizes"], rows["ucx_perftest"]["sizes"]):
            low, middle, high = sorted(cell["samples"])
            assert cell["seconds"] == middle
            assert cell["spread"] == pytest.approx((high - low) / 2 / middle)
            assert cell["share_of_limit"] == limit["seconds"] / middle
            assert cell["bytes_per_second"] == cell["bytes"] / middle
    assert [rows["shm"]["sizes"][end]["bytes"] for end in (0, -1)] == [8, 64 << 20]
    assert bench["recommended"]["settings"] == rows[bench["recommended"]["name"]]["settings"]
    assert (tmp_path / "ucx-py-bench.png").read_bytes().startswith(b"\x89PNG")
    assert rows["futures"]["waiting_cpu"] < rows["default"]["waiting_cpu"]
    for_many = bench["recommended_for_many"]
    assert for_many["name"].endswith("futures")
    pasted = bench_output.table(decode(Bench, bench)).partition("For many messages at once:\n")[2]
    exported = run("sh", "-ec", f"{pasted}\nenv", env=BARE_ENV).stdout.splitlines()
    assert {f"{name}={value}" for name, value in for_many["settings"].items()} <= set(exported)
    assert "tls+ucx://" in pasted and "DASK_" not in pasted


@pytest.mark.slow
def test_the_table_has_each_tuning_and_one_round_gives_no_advice(binding):
    tries = ["--try", "UCX_RNDV_THRESH=inf 'NOTE=a b'", "--try", "UCX_TLS=no-such"]
    environ = {"UCX_MM_ERROR_HANDLING": "y"}
    output = binding.check("bench", "--rounds=1", AMPLE, *tries, environ=environ).stdout
    last = [line[9:].split() for line in output.partition("\n 64 MiB")[2].splitlines()[1:6]]
    assert [row[0] for row in last] == ["shm", "polling", "shm+polling", "try-1", "ucx_perftest"]
    assert last[-1][3] == "100.0%"
    assert "default             over tcp/eth0\n" in output and "is one of the tunings" in output
    assert "UCX_RNDV_THRESH=inf NOTE='a b'" in output and "try-2: cannot open a listener" in output
    assert output.endswith("No advice: too few rounds.\n")


@pytest.mark.slow
@pytest.mark.sweep
def test_a_shm_install_has_shm_by_default_and_no_limit_without_its_own_perftest(tmp_path):
    prefix = tmp_path / "ucx"
    prefix.mkdir()
    for name in ("include", "lib"):
        isolated("cp", "-a", downloads.wheel_ucx(NEW) / name, prefix)
    report = (
        Binding(tmp_path, "0.44.0", prefix, shm=True)
        .install()
        .report("bench", "--rounds=1", AMPLE)
    )
    assert report["bench"]["results"][0]["transports"] == ["sysv/memory"]
    assert findings(report, "bench").count("has no bin/ucx_perftest") == 1
    assert {c["share_of_limit"] for r in report["bench"]["results"] for c in r["sizes"]} == {None}


@pytest.mark.slow
@pytest.mark.sweep
def test_gpu_memory_is_timed_beside_ucx_perftest(binding, tmp_path):
    arguments = ["bench", "--memory", "cuda", "--rounds=1", AMPLE]
    environ = {**mock_gpus(tmp_path), "LD_PRELOAD": tmp_path / "libcuda.so.1"}
    bench = binding.report(*arguments, environ=environ)["bench"]
    *own, limit = bench["results"]
    assert (bench["memory"], len(own), limit["name"]) == ("cuda", 4, "ucx_perftest")
    assert all(row["transports"] == ["cuda_ipc/cuda"] for row in own)
    sizes = [size for _, size in gpu_uses(tmp_path, "memory")]
    # Two for each end of each row, the limit's too.
    assert sum(size >= 64 << 20 for size in sizes) == 4 * 5


@pytest.mark.slow
def test_a_row_that_crashes_is_named_and_the_others_go_on(binding, tmp_path):
    code = """
honest = ucp.create_listener
def crash(*arguments):
    if os.environ.get("UCX_MM_ERROR_HANDLING") == "y":
        print("Last words.", flush=True)
        os.abort()
    return honest(*arguments)
ucp.create_listener = crash"""
    report = binding.report("bench", "--rounds=1", AMPLE, environ=binding.altered(tmp_path, code))
    assert [row["name"] for row in report["bench"]["results"][:2]] == ["default", "polling"]
    expected = "warn: shm: cannot open a listener: crashed (Aborted)\n  | Last words."
    assert expected in findings(report, "bench")


@pytest.mark.parametrize("name", BINDINGS)
def test_nothing_that_could_be_advised_stops_an_mpi_on_an_older_ucx(name):
    def starts(settings):
        command = [downloads.system_ucx() / "bin/ucx_info", "-w", "-u", "t"]
        return "UCP worker" in isolated(*command, env={**BARE_ENV, **settings}, status=None).stdout

    assert all(starts(tuning.settings) for tuning in safe_tunings(BINDINGS[name]))
    assert not starts({"UCX_RNDV_THRESH": "no-such:1"})


@pytest.mark.sweep
def test_a_node_that_is_too_busy_is_said_to_be_so(binding):
    load = "for _ in $(seq $((8 * $(nproc)))); do timeout 100 sh -c 'while :; do :; done' & done"
    script = f'{load} >&- 2>&-; "$@"; kill $(jobs -p)'
    command = ["bash", "-c", script, "bash", binding.command, "bench", "--timeout=40"]
    assert "The node is too busy to be timed" in isolated(*command, env=binding.environ).stdout


def test_changed_data_fails_the_benchmark(binding, tmp_path):
    code = """
honest = ucp.core.Endpoint.recv
async def flip(self, buffer):
    await honest(self, buffer)
    if len(buffer) == 64 << 20:
        buffer[-1] = (buffer[-1] + 1) % 256
ucp.core.Endpoint.recv = flip"""
    report = binding.report("bench", AMPLE, environ=binding.altered(tmp_path, code), status=1)
    assert report["bench"] is None and "67108864 bytes came back changed" in report["problems"][0]


def test_gpu_memory_is_refused_where_the_only_gpu_serves_one_process(binding, tmp_path):
    environ = {**mock_gpus(tmp_path), "CUDA_VISIBLE_DEVICES": 0, "MOCK_GPU_FAULT": "exclusive"}
    report = binding.report("bench", "--memory=cuda", "--rounds=1", environ=environ, status=1)
    assert report["bench"] is None and "Give the job two GPUs" in report["problems"][0]


def test_one_core_is_refused(binding):
    core = min(os.sched_getaffinity(0))
    result = isolated(
        "taskset", "-c", core, binding.command, "bench", env=binding.environ, status=1
    )
    assert "srun -n1 -c2" in result.stdout


def test_a_plot_without_matplotlib_is_refused_before_anything_runs(binding):
    command = [sys.executable, "-S", binding.command, "bench", "--plot"]
    assert "needs matplotlib" in isolated(*command, env=binding.environ, status=2).stderr
