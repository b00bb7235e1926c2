"""Each fault fails the check by itself. As a warning, it would let a broken job start."""

from dataclasses import replace

import pytest
from ucx_check import checks
from ucx_check.checks import bench, cluster, dask, gpu_memory, identity
from ucx_check.checks.traffic import CRASHED, EchoFacts
from ucx_check.facts.bench import DEFAULT_ROW, BenchFacts
from ucx_check.facts.dask import (
    Dask,
    DaskWorker,
    Failure,
    Framing,
    GpuJob,
    Job,
    Port,
    Route,
    Stack,
)
from ucx_check.facts.link import Echo, GpuEcho, Transfer
from ucx_check.facts.node import (
    FOR_DASK_UCX,
    CudaDevices,
    Gpus,
    Loaded,
    NodeFacts,
    Nvml,
    Ucx,
)
from ucx_check.facts.run import Demands, RunFacts, Survey, TaskFacts

PORTS, RC = {"rxe0:1": "ACTIVE"}, "rc_verbs/rxe0:1"
LOADED = Loaded(None, "/ucxx/__init__.py", "1.19.0", [], address="10.0.0.1")
NODE = NodeFacts("ucxx", "a", loaded=LOADED, ucx=Ucx(["tcp"], True, ["tcp/eth0"]))
MOVED = Transfer("10.0.0.2", 100, 100, ["tcp/eth0"], None)
STACK = Stack("1", "1", "tls+ucx", "ucx_dask", {})
GPU = Demands(gpu=True)


def failures(findings):
    return " ".join(found.message for found in findings if found.verdict == "fail")


def of_echo(echo, sender=NODE, required=()):
    return checks.judge_echo(EchoFacts(echo, sender, replace(NODE, host="b"), required))


def of_gpu(demands=GPU, node=NODE, **echo):
    return gpu_memory.judge_gpu(node, [GpuEcho("a", "a", **echo)] if echo else [], demands)


def ring(*errors):
    return RunFacts([TaskFacts(f"n{i}", NODE, Echo(error=e)) for i, e in enumerate(errors)])


def of_dask(demands=Demands(), node=NODE, stack=STACK, **found):  # noqa: B008
    return dask.judge_dask(Dask(stack, **found), RunFacts([TaskFacts("a", node)], demands))


def pair(route, hosts="ab", **fields):
    first = DaskWorker("tls+ucx://1", hosts[0], routes={"tls+ucx://2": route}, **fields)
    return [first, DaskWorker("tls+ucx://2", hosts[1], **fields)]


def of_job(workers, demands=Demands(), gpu=None, **found):  # noqa: B008
    return of_dask(demands, workers=workers, job=Job(1, 1.0, gpu=gpu), **found)


def of_running(workers, demands=Demands(), **found):  # noqa: B008
    return of_dask(demands, scheduler="tls+ucx://0", workers=workers, **found)


BY_RDMA = Route("ucx", [RC], gpu_bytes=1, bytes_per_second=100)
NO_RDMA = Route("tls", kind="no-rdma", cause="there is no RDMA")
OPEN = Port("worker", "a", "0.0.0.0:80", "unknown", "anyone")
ON_UCX = replace(NODE, purpose=FOR_DASK_UCX)
WANTS_RC = replace(STACK, ucx_protocol="ucx", settings={"UCX_TLS": "rc"})
NO_CUDA = replace(NODE, cuda=CudaDevices([], failure="999"), nvml=Nvml([], Gpus(["H200"], True)))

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
}


@pytest.mark.parametrize("words", FAULTS)
def test_it_fails(words):
    assert words in failures(FAULTS[words])


@pytest.mark.parametrize(
    "findings",
    [
        of_job(pair(NO_RDMA)),
        of_job(pair(NO_RDMA, rdma_ports=PORTS), Demands(["tcp"])),
        of_job(pair(BY_RDMA, rdma_ports=PORTS), Demands(["ib"], 100, gpu=True), GpuJob(1)),
        of_running(pair(BY_RDMA), ports=[OPEN]),
        of_echo(Echo(MOVED), replace(NODE, rdma_ports=PORTS), ["tcp"]),
    ],
)
def test_its_harmless_neighbour_does_not(findings):
    findings = list(findings)
    assert findings and not failures(findings)
