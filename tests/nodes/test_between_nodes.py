"""The speed of links, under tc's rate limits, and GPU memory between nodes."""

import json

import pytest
from support import cluster as clusters
from support.bindings import findings
from support.probes import mock_gpus

MBIT = 1e6 / 8
# A limit lets a burst pass at once.
LEEWAY = 1.1


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with clusters.started(tmp_path_factory.mktemp("cluster"), 16) as running:
        yield running


def rates(report):
    return {(link["sender"], link["peer"]): link["bytes_per_second"] for link in report["links"]}


def test_a_link_of_one_megabit_is_measured_and_named_within_the_timeout(cluster, srun, ucxx):
    with cluster.throttled("node2", "1mbit"):
        report = srun("--timeout=20", built=ucxx)
    text = findings(report, "links")
    assert "warn: Slow links:\n  node1 to node2: " in text and "kB/s out of node2" in text
    assert "far below its port's 10 Gbit/s" in text
    assert MBIT / 2 < rates(report)["node1", "node2"] <= MBIT * LEEWAY


def test_a_required_rate_is_held_against_the_slower_direction(cluster, srun):
    with cluster.throttled("node2", "100mbit", inward=True):
        report = srun("--min-bandwidth", "20", "MB/s", options="-N3", status=1)
    (problem,) = report["problems"]
    assert "below the required 20 MB/s" in problem and "The likely cause is node2:" in problem
    assert [link["speed"]["tries"] for link in report["links"][:2]] == [3, 3]
    assert max(list(rates(report).values())[:2]) <= 100 * MBIT * LEEWAY
    assert srun("--min-bandwidth=100kB/s")["ok"]


@pytest.mark.sweep
def test_of_sixteen_nodes_the_slow_one_is_named_and_no_other(cluster, shared, binding):
    with cluster.throttled("node11", "20mbit"):
        command = [binding.command, "--json", "--timeout=100"]
        result = cluster.launch(16, *command, cwd=shared, environ=binding.environ)
    report = json.loads(result.stdout)
    assert len(rates(report)) == 16 and all(rates(report).values())
    text = findings(report, "links").partition("warn: ")[2]
    assert "node10 to node11" in text and "The likely cause is node11:" in text


def test_a_passing_slowness_is_timed_again_and_not_held_against_the_link(srun, binding, tmp_path):
    code = """
import time
from ucx_check.worker import moves
honest, latencies = moves.Leader.time, []
async def noisy(self, move, size, times):
    latencies.extend([size] * (move == "ping"))
    return await honest(self, move, size, times) + (size / 1e5 if len(latencies) <= 2 else 0)
moves.Leader.time = noisy"""
    report = srun("--min-bandwidth=200kB/s", environ=binding.altered_check(tmp_path, code))
    assert report["ok"] and all(link["speed"]["tries"] > 1 for link in report["links"])


@pytest.mark.sweep
def test_a_link_that_hangs_fails_and_the_others_are_timed(srun, binding, tmp_path):
    code = """
import asyncio
from ucx_check.worker import moves
if socket.gethostname() == "node2":
    moves.Follower._take = lambda *_: asyncio.sleep(600)"""
    report = srun(options="-N3", environ=binding.altered_check(tmp_path, code), status=1)
    assert "broke down while it was timed:\n  node1 to node2: no answer" in report["problems"][-1]
    assert [bool(rate) for rate in rates(report).values()] == [False, True, True]


@pytest.mark.parametrize(
    "node, problem",
    [
        ("node2", "node2 (task 1) joined, but did not finish"),
        ("node1", "node1 (task 0) did not finish its measurements"),
    ],
)
@pytest.mark.sweep_all_but("node2")
def test_a_task_that_dies_while_the_links_are_timed_fails_the_run(
    cluster, shared, binding, tmp_path, node, problem
):
    code = f"""
from ucx_check.worker import moves
if socket.gethostname() == "{node}":
    moves.Leader.time = lambda *_: os.kill(os.getppid(), 9)"""
    environ = binding.env(binding.altered_check(tmp_path, code))
    command = [binding.command, "--json", "--timeout=15"]
    result = cluster.launch(3, *command, cwd=shared, environ=environ, status=None)
    problems = json.loads(result.stdout)["problems"]
    assert result.returncode and [text.partition(".")[0] for text in problems] == [problem]


@pytest.mark.sweep
def test_a_task_that_dies_during_bench_is_named(cluster, shared, binding, tmp_path):
    code = """
if socket.gethostname() == "node2" and "UCXPY_NON_BLOCKING_MODE" in os.environ:
    os.kill(os.getppid(), 9)
    os._exit(1)"""
    environ = binding.env(binding.altered_check(tmp_path, code))
    command = [binding.command, "bench", "--json", "--timeout=20"]
    result = cluster.launch(2, *command, cwd=shared, environ=environ, status=1)
    assert "node2 (task 1) joined, but did not finish" in json.loads(result.stdout)["problems"][0]


def test_a_link_that_hangs_fails_even_in_a_short_run(srun, binding, tmp_path):
    code = """
import time
from ucx_check.worker import moves
moves.Leader.time = lambda *_: time.sleep(60)"""
    report = srun("--timeout=14", environ=binding.altered_check(tmp_path, code), status=1)
    assert "A link broke down while it was timed" in report["problems"][0]


def test_a_binding_that_crashes_on_a_large_message_fails_the_run(srun, binding, tmp_path):
    code = """
from ucx_check.worker import moves
honest = moves.Leader._stream
moves.Leader._stream = lambda self, o: os.abort() if o.size > 2 << 20 else honest(self, o)"""
    (problem,) = srun(environ=binding.altered_check(tmp_path, code), status=1)["problems"]
    assert "A link broke down while it was timed" in problem and "crashed (Aborted)" in problem


@pytest.mark.sweep
def test_bench_has_gpu_memory_at_both_ends_though_each_gpu_serves_one_process(
    srun, binding, tmp_path
):
    code = f"""
from ucx_check.worker import traffic
honest = traffic._memory
def noted(kind):
    print(kind, file=open("{tmp_path}/" + socket.gethostname(), "w"), flush=True)
    return honest(kind)
traffic._memory = noted"""
    environ = {**mock_gpus(tmp_path), "CUDA_VISIBLE_DEVICES": 0, "MOCK_GPU_FAULT": "exclusive"}
    environ.update(binding.altered_check(tmp_path, code), UCX_TLS="tcp,cuda_copy")
    assert srun("bench", "--memory=cuda", "--rounds=1", environ=environ)["bench"]
    assert [(tmp_path / node).read_text() for node in ("node1", "node2")] == ["cuda\n"] * 2


@pytest.mark.sweep
def test_ucxx_needs_few_descriptors_also_from_a_gpu_that_serves_one_process(srun, ucxx, tmp_path):
    environ = {**mock_gpus(tmp_path), "CUDA_VISIBLE_DEVICES": 0, "MOCK_GPU_FAULT": "exclusive"}
    script = 'ulimit -n 1024 && exec "$@"'
    report = srun("--require-gpu", built=ucxx, script=script, environ=environ)
    assert all(rates(report).values()) and findings(report, "gpu link").startswith("ok: ")


@pytest.mark.sweep
def test_bench_times_the_network_beside_ucx_perftest_on_a_slow_link(cluster, srun, tmp_path):
    with cluster.throttled("node1", "100mbit"), cluster.throttled("node2", "100mbit"):
        report = srun("bench", "--rounds=1", "--plot", tmp_path / "plot.svg", options="-N3")
    bench = report["bench"]
    assert bench["nodes"] == ["node1", "node2"]
    assert [row["name"] for row in bench["results"]] == ["default", "polling", "ucx_perftest"]
    for row in bench["results"]:
        # Sizes that would take long are left out.
        assert row["sizes"][-1]["bytes"] == 1 << 20
        assert row["sizes"][-1]["bytes_per_second"] < 100 * MBIT * LEEWAY
    assert "between node1 and node2" in (tmp_path / "plot.svg").read_text()


def test_one_task_of_each_node_echoes_gpu_memory_within_it_and_to_the_next(srun, tmp_path):
    # The nodes share a kernel, so UCX would take CUDA IPC between them too.
    environ = {**mock_gpus(tmp_path), "UCX_TLS": "tcp,cuda_copy"}
    report = srun("--require-gpu", options="-N2 --ntasks-per-node=2", environ=environ)
    echoes = [[(e["peer"], e["route"]) for e in node["gpu_echoes"]] for node in report["nodes"]]
    first, second = (("node1", "host_copy"), ("node2", "host_copy"))
    assert echoes == [[first, second], [], [second, first], []]
    assert findings(report, "gpu link").startswith(
        "ok: 1052680 bytes echoed and verified with the"
    )
