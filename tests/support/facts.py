"""Made-up facts of nodes, echoes and Dask's workers, and the check's findings on them."""

from dataclasses import replace

from ucx_check import checks
from ucx_check.checks import dask, gpu_memory
from ucx_check.checks.traffic import EchoFacts
from ucx_check.facts.dask import Dask, DaskWorker, Job, Port, Route, Stack
from ucx_check.facts.link import Echo, GpuEcho, Transfer
from ucx_check.facts.node import FOR_DASK_UCX, CudaDevices, Gpus, Loaded, NodeFacts, Nvml, Ucx
from ucx_check.facts.run import Demands, RunFacts, TaskFacts

PORTS, RC = {"rxe0:1": "ACTIVE"}, "rc_verbs/rxe0:1"
LOADED = Loaded(None, "/ucxx/__init__.py", "1.19.0", [], address="10.0.0.1")
NODE = NodeFacts("ucxx", "a", loaded=LOADED, ucx=Ucx(["tcp"], True, ["tcp/eth0"]))
MOVED = Transfer("10.0.0.2", 100, 100, ["tcp/eth0"], None)
STACK = Stack("1", "1", "tls+ucx", "ucx_dask", {})
GPU = Demands(gpu=True)


def said(verdict, findings):
    return " ".join(found.message for found in findings if found.verdict == verdict)


def of_echo(echo, sender=NODE, required=(), **peer):
    return checks.judge_echo(EchoFacts(echo, sender, replace(NODE, host="b", **peer), required))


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
