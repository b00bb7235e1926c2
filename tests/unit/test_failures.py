"""Each fault fails the check by itself. As a warning, it would let a broken job start."""

from dataclasses import replace

import pytest
from support.facts import (
    BY_RDMA,
    GPU,
    LOADED,
    MOVED,
    NO_CUDA,
    NO_RDMA,
    NODE,
    ON_UCX,
    OPEN,
    PORTS,
    STACK,
    WANTS_RC,
    of_dask,
    of_echo,
    of_gpu,
    of_job,
    of_running,
    pair,
    ring,
    said,
)
from ucx_check.bindings import LEAVE_WHEEL
from ucx_check.checks import bench, cluster, identity
from ucx_check.checks.traffic import CRASHED
from ucx_check.facts.bench import DEFAULT_ROW, BenchFacts
from ucx_check.facts.dask import DaskWorker, Failure, Framing, GpuJob, Route
from ucx_check.facts.link import Echo, GpuEcho
from ucx_check.facts.node import CudaDevices, Library
from ucx_check.facts.run import Demands, RunFacts, Survey, TaskFacts

UCP, UCT = Library("ucp", "/a/libucp.so"), Library("uct", "/a/libuct.so")
HAS_UCX = replace(NODE, loaded=replace(LOADED, libraries=[UCP, UCT]))
NO_GPU_ECHO = GpuEcho("a", "a", error="x")


def of_libraries(environment=(), **loaded):
    changed = replace(HAS_UCX.loaded, **loaded)
    return identity.libraries(replace(NODE, loaded=changed, environment=dict(environment)))


def of_own_workers(libraries):
    return of_job(pair(BY_RDMA, binding="ucxx", libraries=libraries), node=HAS_UCX)


def of_ports_on_one_end():
    sender, peer = pair(NO_RDMA)
    return of_job([sender, replace(peer, rdma_ports=PORTS)])


def of_two_links(demands, second, host):
    """The first link is between nodes, and takes RDMA at 100 bytes a second."""
    sender, peer = pair(BY_RDMA)
    sender.routes["tls+ucx://3"] = second
    return of_job([sender, peer, DaskWorker("tls+ucx://3", host)], demands)


def of_tasks(*tasks):
    return cluster.lost_tasks(RunFacts(list(tasks)))


FAULTS = {
    "Cannot read the build record": identity.record_failure(replace(NODE, record_failure="x")),
    "Cannot import m": identity.first_import_failure(
        replace(NODE, first_imports=["m"], first_import_failure="x")
    ),
    "No data moved from a to b": of_echo(Echo(error="x")),
    "A transfer through 10.0.0.9": of_echo(Echo(MOVED, failed_addresses={"10.0.0.9": CRASHED})),
    "get_address() picks": of_echo(Echo(MOVED, failed_addresses={"10.0.0.1": "x"})),
    "took tcp/eth0, not ib": of_echo(Echo(MOVED), required=["ib"]),
    "has an active RDMA port": of_echo(Echo(MOVED), replace(NODE, rdma_ports=PORTS)),
    "cannot tell which": of_echo(Echo(replace(MOVED, transports=None)), required=["ib"]),
    "not tried in time": of_gpu(node=replace(NODE, cuda=CudaDevices(["H200"]))),
    "CUDA does not start": of_gpu(node=NO_CUDA),
    "moved: changed": of_gpu(Demands(), error="changed", data_changed=True),
    "memory is full": of_gpu(error="CUDA_ERROR_OUT_OF_MEMORY"),
    "moved only with A=b": of_gpu(route="cuda_ipc", settings={"A": "b"}),
    "another release": cluster.other_releases(RunFacts([TaskFacts("a", is_foreign=True)])),
    "did not finish": cluster.lost_tasks(replace(ring(None, None), survey=Survey(lost=[1]))),
    "n1 can neither reach": cluster.isolated_nodes(ring("x", "x", None)),
    "interrupted": cluster.interruption(replace(ring(None), interrupted=True)),
    "share one core": bench.judge_bench(BenchFacts(has_one_core=True)),
    "one process at a time": bench.judge_bench(BenchFacts(has_one_gpu=True)),
    "could not be timed": bench.judge_bench(BenchFacts(untimed_peer="b")),
    "default: x": bench.judge_bench(BenchFacts(failures={DEFAULT_ROW: "x"})),
    "Too few rounds": bench.judge_bench(BenchFacts()),
    "no plot": bench.judge_bench(BenchFacts(plot_error="no plot")),
    "has no backend": of_dask(stack=replace(STACK, protocol=None)),
    "send a lambda": of_dask(stack=replace(STACK, pickle_error="x")),
    "a bad key": of_dask(stack=replace(STACK, key_error="a bad key")),
    "no usable rc": of_dask(node=ON_UCX, stack=WANTS_RC),
    "does not answer": of_dask(scheduler="s", failure=Failure("connect", "x")),
    "`ucx-dask run` failed": of_dask(failure=Failure("job", "x")),
    "multi-buffer": of_dask(scheduler="s", framing=Framing(there=True)),
    "not tried over UCX": of_dask(Demands(["ib"]), stack=replace(STACK, protocol="ucx")),
    "are not examined": of_running(pair(BY_RDMA), GPU),
    "has no worker": of_running([]),
    "are not on UCX": of_running([DaskWorker("tcp://1")]),
    "cannot describe itself": of_running([DaskWorker("tls+ucx://1", error="x")]),
    "reach each other": of_running([DaskWorker("tls+ucx://1", unreachable={"2": "x"})]),
    "unlike this check": of_job(pair(BY_RDMA, binding="ucp")),
    "Another user can reach": of_job(pair(BY_RDMA), ports=[OPEN]),
    "(http, of a worker": of_running(pair(BY_RDMA), ports=[replace(OPEN, serves="http")]),
    "shared memory or RDMA:\n  TLS": of_job(pair(NO_RDMA, rdma_ports=PORTS)),
    "RDMA:\n  UCX (tcp/eth0)": of_job(pair(Route("ucx", ["tcp/eth0"]), rdma_ports=PORTS)),
    "because a fault: within a": of_job(pair(Route("tls", kind="x", cause="a fault"), "aa")),
    "did not take ib": of_job(pair(NO_RDMA), Demands(["ib"])),
    "does not tell by what": of_job(pair(Route("ucx")), Demands(["ib"])),
    "No data moved between workers": of_job([], Demands(["ib"])),
    "no link between two workers was timed": of_job(pair(NO_RDMA), Demands(bandwidth=1)),
    ", below": of_job(pair(BY_RDMA), Demands(bandwidth=101)),
    "No GPU array moved": of_job(pair(BY_RDMA), GPU, GpuJob(error="x")),
    "through the host": of_job(pair(replace(BY_RDMA, gpu_bytes=0)), GPU, GpuJob(1)),
    "share a node": of_job(pair(BY_RDMA), Demands(cuda_ipc=True), GpuJob(1)),
    "loaded no UCX library": of_libraries(libraries=[UCP]),
    "in place of the one in /b": of_libraries({LEAVE_WHEEL: "1"}, linked_dir="/b"),
    "of the one in /venv/libucx/lib": of_libraries(linked_dir="/venv/libucx/lib"),
    "a (task 0) joined": of_tasks(TaskFacts("a", NODE), TaskFacts("b", NODE, Echo(MOVED))),
    "b (task 0), c (task 1)": of_tasks(TaskFacts("b"), TaskFacts("c")),
    "no usable mlx5_9:1": of_dask(
        node=ON_UCX, stack=replace(WANTS_RC, settings={"UCX_NET_DEVICES": "eth0, mlx5_9:1"})
    ),
    "tcp/eth0, not sm": of_dask(Demands(["sm"]), echo=MOVED),
    "No GPU memory moved: x": of_dask(GPU, gpu_echo=NO_GPU_ECHO),
    "tcp/eth0, not rc": of_dask(Demands(["rc"]), echo=MOVED, gpu_echo=NO_GPU_ECHO),
    "from /b, unlike this check": of_own_workers(["/b/libucp.so"]),
    "TLS, because there is no RDMA: between a and b": of_ports_on_one_end(),
    "between a and c, moves 50 B/s, below": of_two_links(
        Demands(bandwidth=60), replace(BY_RDMA, bytes_per_second=50), "c"
    ),
    "did not take tcp or ib": of_job(
        pair(Route("ucx", ["tcp/eth0", "cma/memory"]), rdma_ports=PORTS), Demands(["tcp", "ib"])
    ),
}


@pytest.mark.parametrize("words", FAULTS)
def test_it_fails(words):
    assert words in said("fail", FAULTS[words])


@pytest.mark.parametrize(
    "findings",
    [
        of_job(pair(NO_RDMA)),
        of_job(pair(NO_RDMA, rdma_ports=PORTS), Demands(["tcp"])),
        of_job(pair(BY_RDMA, rdma_ports=PORTS), Demands(["ib"], 100, gpu=True), GpuJob(1)),
        of_running(pair(BY_RDMA), ports=[OPEN]),
        of_echo(Echo(MOVED), replace(NODE, rdma_ports=PORTS), ["tcp"]),
        of_libraries(),
        of_own_workers([UCP.path]),
        of_dask(node=ON_UCX, stack=replace(WANTS_RC, settings={"UCX_NET_DEVICES": "eth0"})),
        # The settings of Dask's own ucx:// have no part in tls+ucx://.
        of_dask(stack=WANTS_RC),
        of_running(pair(BY_RDMA), stack=replace(STACK, key_error="another key of this node's")),
        of_dask(Demands(["ib"])),
        # Between nodes, a requirement is the network's.
        of_two_links(Demands(["ib"], 60), Route("ucx", ["cma/memory"], bytes_per_second=50), "a"),
    ],
)
def test_its_harmless_neighbour_does_not(findings):
    findings = list(findings)
    assert findings and not said("fail", findings)


@pytest.mark.parametrize(
    "findings",
    [of_job(pair(NO_RDMA), Demands(["ib"])), of_echo(Echo(MOVED), required=["ib"])],
)
def test_a_user_who_requires_rdma_on_ethernet_is_told_what_to_give_instead(findings):
    (remedy,) = (found.remedy for found in findings if found.verdict == "fail")
    assert remedy.endswith("give --require-transport tcp.")
