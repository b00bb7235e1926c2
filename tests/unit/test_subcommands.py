"""The verdicts of `dask` and `bench`, on facts alone."""

import re
from dataclasses import asdict, replace

import pytest
from support.bindings import line_of
from ucx_check.checks.bench import judge_bench
from ucx_check.checks.dask import judge_dask
from ucx_check.facts.bench import Bench, BenchFacts
from ucx_check.facts.dask import Dask, DaskWorker, Framing, GpuJob, Job, Port, Route, Stack
from ucx_check.facts.node import FOR_DASK, FOR_DASK_UCX, Library, Loaded, NodeFacts
from ucx_check.facts.run import Demands, RunFacts, TaskFacts

LIBUCP = "/ucx/lib/libucp.so.0"
LOADED = Loaded(None, "/ucp", "1.19.0", [Library("ucp", LIBUCP)])
NODE = NodeFacts("ucp", "a", purpose=FOR_DASK, loaded=LOADED)
STACK = Stack("2026.3.0", "2026.3.0", "tls+ucx", "", {}, "ucx", default_host="192.0.2.1")
JOB = Job(64 << 20, 1.0, 256 << 20)
BY_RDMA = Route("ucx", ["rc_mlx5/mlx5_0:1"], 1, gpu_bytes=1, bytes_per_second=1e9)
ACTIVE, DOWN = ({"mlx5_0:1": state} for state in ("ACTIVE", "DOWN"))


def by_tls(kind, is_fault=False):
    return Route("tls", None, 0, kind, f"of {kind}", "Mend it.", is_fault)


def pair(route=BY_RDMA, hosts="ab", **more):
    addresses = [f"tls+ucx://{host}:{port}" for port, host in enumerate(hosts)]
    own = {"binding": "ucp", "ucx_version": "1.19.0", "libraries": [LIBUCP], **more}
    return [
        DaskWorker(address, host, routes={peer: route}, **own)
        for address, host, peer in zip(addresses, hosts, addresses[::-1])
    ]


WORKER = pair()[0]
OWN = Dask(STACK, workers=pair(), job=JOB)
RUNNING = Dask(STACK, "tls+ucx://a:8786", pair())
DOOR = Port("worker", "a", "0.0.0.0:1", "unknown", "anyone")
TIMED = BenchFacts(Bench("a", 8, [], None, None, 32, "host", ["a"]))


def raised(findings):
    return [f"{f.name} {line_of(**asdict(f))}" for f in findings if f.verdict != "ok"]


def of_dask(found, node=NODE, **demands):
    return raised(judge_dask(found, RunFacts([TaskFacts("a", node)], Demands(**demands))))


def test_healthy_clusters_and_benchmarks_raise_nothing():
    assert of_dask(OWN) == of_dask(RUNNING) == raised(judge_bench(TIMED)) == []


DASK_FAULTS = {
    "dask workers fail: Dask's workers loaded .* from /other, unlike": replace(
        OWN, workers=[WORKER, replace(WORKER, libraries=["/other/libucp.so.0"])]
    ),
    "dask job warn: Dask was not tried over UCX": Dask(replace(STACK, protocol="ucx")),
    "dask gpu fail: GPU arrays went through the host between a and b: no peermem": replace(
        OWN,
        job=replace(JOB, gpu=GpuJob(1)),
        workers=pair(replace(BY_RDMA, gpu_bytes=0, gpu_cause="no peermem")),
    ),
    "dask ports fail: Another user can reach 0.0.0.0:1": replace(OWN, ports=[DOOR]),
    "dask ports warn: Another user can reach": replace(RUNNING, ports=[DOOR]),
    "dask ports fail: .*:1 .tcp, of a worker": replace(
        RUNNING, ports=[replace(DOOR, serves="tcp")]
    ),
    "dask workers fail: .*:1 cannot describe itself: gone": replace(
        OWN, workers=[WORKER, DaskWorker("tls+ucx://b:1", error="gone")]
    ),
    "dask workers fail: Not all workers reach each other.*:0 to b: late": replace(
        RUNNING, workers=[replace(WORKER, unreachable={"b": "late"})]
    ),
    "limits warn: `ulimit -l` is 8 KiB. A busy worker needs 64 KiB": replace(
        OWN, workers=[replace(WORKER, locked_memory=8 << 10, least_locked_memory=64 << 10)]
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


def test_dasks_settings_for_ucx_count_only_where_it_is_set_to_use_that():
    untold = replace(OWN, stack=replace(STACK, settings=None))
    (found,) = of_dask(untold, replace(NODE, purpose=FOR_DASK_UCX))
    assert found.startswith("dask settings unknown: ") and of_dask(untold) == []


@pytest.mark.parametrize(
    "route, hosts, ports, required, verdict",
    [
        (BY_RDMA, "ab", ACTIVE, ["ib"], None),
        (BY_RDMA, "ab", ACTIVE, ["dc"], "fail"),
        (Route("ucx"), "ab", ACTIVE, ["ib"], "fail"),
        (Route("ucx", ["rc_mlx5/a", "tcp/eth0"]), "ab", {}, ["ib"], "fail"),
        (Route("ucx", ["tcp/eth0"]), "ab", ACTIVE, [], "fail"),
        (Route("ucx", ["tcp/eth0"]), "ab", {}, [], None),
        (Route("ucx", ["cma/memory"]), "aa", ACTIVE, ["shm"], None),
        (Route("ucx", ["cma/memory"]), "aa", ACTIVE, ["ib"], "fail"),
        (by_tls("no-rdma"), "ab", {}, [], None),
        (by_tls("no-rdma"), "ab", {}, ["ib"], "fail"),
        (by_tls("other-fabric"), "ab", {}, [], None),
        (by_tls("encryption"), "ab", ACTIVE, [], "fail"),
        (by_tls("ports-down"), "ab", DOWN, [], "fail"),
        (by_tls("ports-down"), "ab", DOWN, ["tcp"], None),
        (by_tls("turned-off"), "aa", {}, [], "fail"),
        (by_tls("silent", True), "ab", ACTIVE, [], "fail"),
        (by_tls("silent", True), "ab", ACTIVE, ["tcp"], "warn"),
    ],
)
@pytest.mark.parametrize("cluster, name", [(OWN, "dask job"), (RUNNING, "dask workers")])
def test_the_verdict_on_each_route(cluster, name, route, hosts, ports, required, verdict):
    found = replace(cluster, workers=pair(route, hosts, rdma_ports=ports))
    lines = of_dask(found, transports=required)
    expected = ["dask route warn", f"{name} {verdict}"] if verdict else []
    assert [line.partition(":")[0] for line in lines] == expected
    assert all(route.cause in line for line in lines if route.cause)


@pytest.mark.parametrize(
    "workers, demands, start",
    [
        ([WORKER], {"transports": ["ib"]}, "dask job fail: No data moved between workers"),
        ([WORKER], {"bandwidth": 1}, "links fail: A rate is required"),
        (pair(), {"bandwidth": 2e9}, "links fail: Dask's slowest link, between a and b"),
        (pair(), {"gpu": True, "cuda_ipc": True}, "dask gpu fail: CUDA IPC is required"),
    ],
)
def test_what_was_required_and_not_shown_fails(workers, demands, start):
    gpu = GpuJob(1) if "gpu" in demands else None
    (found,) = of_dask(Dask(STACK, workers=workers, job=replace(JOB, gpu=gpu)), **demands)
    assert found.startswith(start) and of_dask(OWN, bandwidth=1e9) == []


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
