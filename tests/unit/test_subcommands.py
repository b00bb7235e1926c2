"""The verdicts of `dask` and `bench`, on facts alone."""

import re
from dataclasses import asdict, replace

import pytest
from support.bindings import line_of
from ucx_check.checks.bench import judge_bench
from ucx_check.checks.dask import judge_dask
from ucx_check.facts.bench import Bench, BenchFacts
from ucx_check.facts.dask import Dask, DaskWorker, Framing, GpuJob, Job, Stack
from ucx_check.facts.node import Library, Loaded, NodeFacts
from ucx_check.facts.run import Demands, RunFacts, TaskFacts

LIBUCP = "/ucx/lib/libucp.so.0"
NODE = NodeFacts("ucp", "a", loaded=Loaded(None, "/ucp", "1.19.0", [Library("ucp", LIBUCP)]))
STACK = Stack("2026.3.0", "2026.3.0", "tls+ucx", "", {}, "ucx", default_host="192.0.2.1")
WORKER = DaskWorker("tls+ucx://a:1", binding="ucp", ucx_version="1.19.0", libraries=[LIBUCP])
JOB = Job(64 << 20, 1.0, 256 << 20)
OWN = Dask(STACK, workers=[WORKER], job=JOB)
RUNNING = Dask(STACK, "tls+ucx://a:8786", [WORKER])
TIMED = BenchFacts(Bench("a", 8, [], None, None, 32, "host", ["a"]))


def raised(findings):
    return [f"{f.name} {line_of(**asdict(f))}" for f in findings if f.verdict != "ok"]


def of_dask(found, **demands):
    return raised(judge_dask(found, RunFacts([TaskFacts("a", NODE)], Demands(**demands))))


def test_healthy_clusters_and_benchmarks_raise_nothing():
    assert of_dask(OWN) == of_dask(RUNNING) == raised(judge_bench(TIMED)) == []


DASK_FAULTS = {
    "dask settings unknown: ": replace(OWN, stack=replace(STACK, settings=None)),
    "dask workers fail: Dask's workers loaded .* from /other, unlike": replace(
        OWN, workers=[WORKER, replace(WORKER, libraries=["/other/libucp.so.0"])]
    ),
    "dask job warn: .* Dask was not tried over UCX": Dask(STACK, tcp_job=JOB),
    "dask gpu fail: GPU arrays went through the host: no cuda_ipc": replace(
        OWN, job=replace(JOB, gpu=GpuJob(1, detour="no cuda_ipc"))
    ),
    "dask gpu fail: No GPU array moved: No module named 'cupy' -> Install CuPy": replace(
        OWN, job=replace(JOB, gpu=GpuJob(error="No module named 'cupy'"))
    ),
    "dask workers fail: .*:8786 has no worker": replace(RUNNING, workers=[]),
    "dask workers fail: 1 of 2 are not on UCX: tcp://a:2 -> .* --protocol tls.ucx": replace(
        RUNNING, workers=[WORKER, DaskWorker("tcp://a:2")]
    ),
    "dask scheduler fail: .* runs with Dask's `multi-buffer`.*MULTI_BUFFER=True": replace(
        RUNNING, workers=None, framing=Framing(here=False, there=True)
    ),
}


@pytest.mark.parametrize("pattern", DASK_FAULTS)
def test_a_fault_of_a_cluster_raises_its_own_finding_and_no_other(pattern):
    (found,) = of_dask(DASK_FAULTS[pattern])
    assert re.match(pattern, found, re.DOTALL), found


def test_the_gpus_of_a_running_cluster_are_not_examined_and_so_do_not_pass():
    (found,) = of_dask(RUNNING, gpu=True)
    assert found.startswith("dask gpu fail: A GPU is required")


@pytest.mark.parametrize(
    "fault, start",
    [
        ({"untimed_peer": "b"}, "bench fail: The link to b could not be timed"),
        ({"core_share": 0.1}, "bench warn: The node is too busy to be timed: a process gets 10%"),
        ({"plot_error": "Cannot write"}, "plot fail: Cannot write -> Give --plot"),
    ],
)
def test_a_fault_of_a_benchmark_raises_its_own_finding_and_no_other(fault, start):
    (found,) = raised(judge_bench(replace(TIMED, **fault)))
    assert found.startswith(start), found
