"""Judges whether GPU memory moved, and whether it went straight from GPU to GPU."""

from typing import Iterator, Sequence

from ..facts.link import BUSY, CUDA, FULL, GpuEcho
from ..facts.node import NO_DEVICE, NodeFacts
from ..facts.rates import rate_text, size_text, time_text
from ..facts.run import Demands
from ..facts.transports import CUDA_IPC, GPUDIRECT_RDMA, HOST_COPY, matching
from .finding import FAIL, OK, UNKNOWN, WARN, Finding, names

NAME = "gpu memory"
ROUTES = {
    CUDA_IPC: "CUDA IPC",
    GPUDIRECT_RDMA: "GPUDirect RDMA",
    HOST_COPY: "a copy through the host",
    None: "a route that this UCX does not tell",
}
# In bytes a second. An H200 that copies through the host and over TCP reaches twice that.
LEAST_DIRECT_RATE = 50e6
ASK_FOR_GPU = "Run on a node with a GPU, and ask for one, as with `srun --gpus-per-node=1`."


def _name(echo: GpuEcho) -> str:
    return NAME if echo.sender == echo.peer else "gpu link"


def _without_echo(node: NodeFacts, demands: Demands, is_meant: bool) -> Iterator[Finding]:
    cuda = node.cuda
    if node.has_gpu:
        verdict = FAIL if demands.gpu else WARN
        yield Finding(NAME, verdict, "GPU memory was not tried in time.", "Raise --timeout.")
    elif cuda and node.gpu_names and NO_DEVICE not in cuda.failure:
        message = f"This node has a GPU, but CUDA does not start: {cuda.failure}"
        remedy = "See whether `nvidia-smi` and a CUDA program work."
        yield Finding(NAME, FAIL if is_meant else WARN, message, remedy)
    elif demands.gpu:
        cause = f": {cuda.failure}" if cuda and cuda.failure else "."
        yield Finding(NAME, FAIL, f"A GPU is required, but this job has none{cause}", ASK_FOR_GPU)


def _failed(node: NodeFacts, echo: GpuEcho, verdict: str) -> Finding:
    where = "" if echo.sender == echo.peer else f" to {echo.peer}"
    message = f"No GPU memory moved{where}: {echo.error}"
    if echo.hindrance() == BUSY:
        message = f"The GPU is busy, and takes no other process. {message}"
        remedy = "See who has it with `nvidia-smi`, or run on a GPU of your own."
    elif echo.hindrance() == FULL:
        message = f"The GPU's memory is full. {message}"
        remedy = "See what fills it with `nvidia-smi`, or run on a GPU of your own."
    elif echo.data_changed:
        verdict, remedy = FAIL, "Do not use this GPU. Look for ECC errors in `nvidia-smi -q`."
    elif matching("cuda_copy", node.usable):
        remedy = "Try without your UCX variables. On a slow node, raise --timeout."
    elif node.ucx and "cuda" in node.ucx.built:
        remedy = "UCX cannot handle GPU memory without cuda_copy. Add `cuda` to UCX_TLS."
        if "UCX_TLS" not in {*node.environment, *node.file_settings()}:
            remedy = "UCX cannot handle GPU memory without its CUDA plug-in. See `plug-ins`."
    else:
        package = node.binding.spack_package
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


def _remedy_for_copy(node: NodeFacts, echo: GpuEcho) -> str:
    if echo.sender != echo.peer:
        return (
            "For GPUDirect RDMA, load the kernel module nvidia_peermem on both nodes, or use a "
            "driver with dmabuf. See also UCX_TLS and UCX_IB_GPU_DIRECT_RDMA."
        )
    if echo.peer_memory != CUDA:
        return "The GPU serves one process at a time. Give the job two GPUs."
    if echo.culprits:
        settings = " or ".join(f"{name}={node.environment[name]}" for name in echo.culprits)
        return f"Correct or unset {settings}. Without that, it takes CUDA IPC."
    if not matching("cuda_ipc", node.usable):
        return f"Add cuda_ipc to UCX_TLS, in {names(node.config_files) or 'the environment'}."
    return "Give the job GPUs that can reach each other. `nvidia-smi topo -p2p r` shows which."


def _moved(node: NodeFacts, echo: GpuEcho, demands: Demands) -> Finding:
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
        remedy = _remedy_for_copy(node, echo) if echo.route else "Set UCX_PROTO_ENABLE=y."
        return Finding(_name(echo), FAIL, message, remedy)
    # Without RDMA there is nothing better between nodes.
    has_better = within or node.has_active_port
    if echo.route == HOST_COPY and echo.peer_memory == CUDA and has_better:
        message = f"GPU memory fell back to {took}, {where}.{_cost(echo)}"
        return Finding(_name(echo), WARN, message, _remedy_for_copy(node, echo))
    is_direct = echo.route in (CUDA_IPC, GPUDIRECT_RDMA)
    if is_direct and echo.timed_bytes < LEAST_DIRECT_RATE * (echo.seconds or 0):
        message = f"GPU memory took {took}, {where}, but far too slowly.{_cost(echo)}"
        remedy = (
            "Look for other jobs on the node, and at the path between its devices "
            "(`nvidia-smi topo -m`). PCIe's ACS or an IOMMU can send it through the processor."
        )
        return Finding(_name(echo), WARN, message, remedy)
    message = f"{echo.bytes} bytes echoed and verified {where}, by {took}"
    return Finding(_name(echo), OK if echo.route else UNKNOWN, message)


def judge_gpu(node: NodeFacts, echoes: Sequence[GpuEcho], demands: Demands) -> Iterator[Finding]:
    """Judges the echoes from GPU memory.

    Where nobody has asked for a GPU, most faults only warn, since a job that keeps to host memory
    works all the same.
    """
    is_meant = demands.gpu or bool(node.record and node.record.variants.get("cuda"))
    if not echoes:
        yield from _without_echo(node, demands, is_meant)
    for echo in echoes:
        if not echo.error:
            yield _moved(node, echo, demands)
        elif echo.hindrance():
            yield _failed(node, echo, FAIL if demands.gpu else WARN)
        else:
            # This UCX offers to move it, and a program that takes the offer breaks.
            offers = matching("cuda_copy", node.usable)
            yield _failed(node, echo, FAIL if is_meant or offers else WARN)
        for name, value in echo.settings.items():
            message = f"GPU memory moved only with {name}={value}. Without it: {echo.uncured}"
            remedy = (
                f"Set that for your job too. Or install cuda.core, which {node.binding.title}'s "
                f"progress thread needs for GPU buffers, as "
                f"{node.binding.spack_package}+cuda does."
            )
            yield Finding(
                NAME, FAIL if is_meant and echo.peer_memory == CUDA else WARN, message, remedy
            )
