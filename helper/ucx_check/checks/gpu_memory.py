"""Whether GPU memory moved, and whether it went straight from GPU to GPU."""

from typing import Iterator

from ..bindings import BINDINGS
from ..facts import Demands
from ..protocol import CHANGED, CUDA, NO_DEVICE
from ..rates import rate_text, size_text, time_text
from ..report import BUSY, FAIL, FULL, OK, UNKNOWN, WARN, Finding, GpuEcho, Report, names
from ..transports import CUDA_IPC, GPUDIRECT_RDMA, HOST_COPY, matching

NAME = "gpu memory"
ROUTES = {
    CUDA_IPC: "CUDA IPC",
    GPUDIRECT_RDMA: "GPUDirect RDMA",
    HOST_COPY: "a copy through the host",
    None: "a route that this UCX does not tell",
}
ASK_FOR_GPU = "Run on a node with a GPU, and ask for one, as with `srun --gpus-per-node=1`."


def _name(echo: GpuEcho) -> str:
    return NAME if echo.sender == echo.peer else "gpu link"


def _without_echo(report: Report, verdict: str) -> Iterator[Finding]:
    cuda = report.cuda
    if cuda and cuda.names:
        message = "GPU memory was not tried in time."
        yield Finding(
            NAME, verdict, message, "Raise --timeout, with the same check on every node."
        )
    elif cuda and report.gpus and NO_DEVICE not in cuda.failure:
        message = f"This node has a GPU, but CUDA does not start: {cuda.failure}"
        yield Finding(NAME, verdict, message, "See whether `nvidia-smi` and a CUDA program work.")
    elif verdict == FAIL:
        cause = f": {cuda.failure}" if cuda and cuda.failure else "."
        yield Finding(NAME, FAIL, f"A GPU is required, but this job has none{cause}", ASK_FOR_GPU)


def _failed(report: Report, echo: GpuEcho, verdict: str) -> Finding:
    where = "" if echo.sender == echo.peer else f" to {echo.peer}"
    message = f"No GPU memory moved{where}: {echo.error}"
    if echo.hindrance() == BUSY:
        message = f"The GPU is busy, and takes no other process. {message}"
        remedy = "See who has it with `nvidia-smi`, or run on a GPU of your own."
    elif echo.hindrance() == FULL:
        message = f"The GPU's memory is full. {message}"
        remedy = "See what fills it with `nvidia-smi`, or run on a GPU of your own."
    elif CHANGED in str(echo.error):
        verdict, remedy = FAIL, "Do not use this GPU. Look for ECC errors in `nvidia-smi -q`."
    elif matching("cuda_copy", report.transports_usable or []):
        remedy = "Try without your UCX variables. On a slow node, raise --timeout."
    elif "cuda" in (report.transports_built or []):
        remedy = "UCX cannot handle GPU memory without cuda_copy. Add `cuda` to UCX_TLS."
        if "UCX_TLS" not in {*report.environment, *report.file_settings()}:
            remedy = "UCX cannot handle GPU memory without its CUDA plug-in. See `plug-ins`."
    else:
        package = BINDINGS[report.binding].spack_package
        remedy = f"This UCX cannot handle GPU memory. Use one that can, as {package}+cuda does."
    return Finding(_name(echo), verdict, message, remedy)


def _cost(echo: GpuEcho) -> str:
    if not echo.seconds:
        return ""
    rate = echo.timed_bytes / echo.seconds
    text = f" {size_text(echo.timed_bytes)} took {time_text(echo.seconds)} ({rate_text(rate)})"
    if cured := echo.cured_bytes_per_second:
        text += f". By CUDA IPC it is {cured / rate:.1f} times as fast ({rate_text(cured)})"
    return text + "."


def _remedy_for_copy(report: Report, echo: GpuEcho) -> str:
    if echo.sender != echo.peer:
        return (
            "For GPUDirect RDMA, load the kernel module nvidia_peermem on both nodes, or use a "
            "driver with dmabuf. See also UCX_TLS and UCX_IB_GPU_DIRECT_RDMA."
        )
    if echo.peer_memory != CUDA:
        return "The GPU serves one process at a time. Give the job two GPUs."
    if echo.culprits:
        settings = " or ".join(f"{name}={report.environment[name]}" for name in echo.culprits)
        return f"Correct or unset {settings}. Without that, it takes CUDA IPC."
    if not matching("cuda_ipc", report.transports_usable or []):
        return f"Add cuda_ipc to UCX_TLS, in {names(report.config_files) or 'the environment'}."
    return "Give the job GPUs that can reach each other. `nvidia-smi topo -p2p r` shows which."


def _moved(report: Report, echo: GpuEcho, demands: Demands) -> Finding:
    within = echo.sender == echo.peer
    took = ROUTES[echo.route] + (f" ({', '.join(echo.transports)})" if echo.transports else "")
    where = "between two processes" if within else "with the next node"
    if echo.peer_memory != CUDA:
        where += ", of which one in host memory, as the GPU serves one at a time"
    lanes = echo.transports or ["unknown"]
    if within:
        unmet = [CUDA_IPC] if demands.cuda_ipc and echo.route != CUDA_IPC else []
    else:
        met = {lane for name in (*demands.transports, CUDA_IPC) for lane in matching(name, lanes)}
        unmet = list(demands.transports) if demands.gpu and met != set(lanes) else []
    if unmet:
        message = f"GPU memory took {took}, not {' or '.join(unmet)}.{_cost(echo)}"
        remedy = _remedy_for_copy(report, echo) if echo.route else "Set UCX_PROTO_ENABLE=y."
        return Finding(_name(echo), FAIL, message, remedy)
    # Without RDMA there is nothing better between nodes.
    has_better = within or "ACTIVE" in report.rdma_ports.values()
    if echo.route == HOST_COPY and echo.peer_memory == CUDA and has_better:
        message = f"GPU memory fell back to {took}, {where}.{_cost(echo)}"
        return Finding(_name(echo), WARN, message, _remedy_for_copy(report, echo))
    message = f"{echo.bytes} bytes echoed and verified {where}, by {took}"
    return Finding(_name(echo), OK if echo.route else UNKNOWN, message)


def judge_gpu(report: Report, demands: Demands) -> Iterator[Finding]:
    """A job that keeps to host memory works all the same, so only a demand makes it a failure."""
    verdict = FAIL if demands.gpu else WARN
    if not report.gpu_echoes:
        yield from _without_echo(report, verdict)
    for echo in report.gpu_echoes:
        yield _failed(report, echo, verdict) if echo.error else _moved(report, echo, demands)
        for name, value in echo.settings.items():
            message = f"GPU memory moved only with {name}={value}. Without it: {echo.uncured}"
            yield Finding(NAME, WARN, message, BINDINGS[report.binding].gpu_thread_remedy)
