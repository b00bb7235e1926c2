"""What carried GPU memory, from UCX's tables, and what the check makes of it."""

from dataclasses import asdict, replace

import pytest
from support.bindings import line_of
from ucx_check import checks
from ucx_check.bindings import UCXX
from ucx_check.facts import transports
from ucx_check.facts.link import GpuEcho
from ucx_check.facts.node import BuiltUcx, CudaDevices, Gpus, NodeFacts, Nvml, Record, Ucx
from ucx_check.facts.run import Demands
from ucx_check.link import gpu_echo
from ucx_check.link.transfer import LinkConfig

MIB = 1 << 20
# Recorded on an H200, with UCX 1.22.
H200 = """
| ucp_context_0 intra-node cfg#4                                                |
| tagged message by ucp_tag_send* from cuda/GPU0                                |
|   Range    |                   Description                    |    Config     |
|          0 | eager short                                      | tcp/lo        |
|    1..8184 | eager copy-in copy-out                           | tcp/lo        |
| 8185..8191 | multi-frag eager copy-in copy-out                | tcp/lo        |
|    8K..inf | (?) rendezvous zero-copy flushed write to remote | cuda_ipc/cuda |
"""
# From the log of UCX 1.21, on two mock GPUs that cannot reach each other.
UNREACHABLE = """
[1.0] [n:1:0]   | ucp_context_0 intra-node cfg#4 | rendezvous data send from cuda/GPU0 to cuda |
[1.0] [n:1:0]   +--------------------------------+-------------------------------+-------------+
[1.0] [n:1:0]   |                         0..inf | fragmented copy-in copy-out   | sysv/memory |
[1.0] [n:1:0]   +--------------------------------+-------------------------------+-------------+
[1.0] [n:1:0]   | ucp_context_0 intra-node cfg#4 | remote memory write by ucp_put* from host   |
[1.0] [n:1:0]   |                         0..inf | zero-copy                     | tcp/eth0    |
"""
LANES = "# lane[1]:  1:tcp/lo.0 md[1] -> am\n# lane[2]:  6:cuda_ipc/cuda.0 md[5] -> rma_bw#0\n"
RAILS = "74% on rc_mlx5/mlx5_2:1 and 26% on rc_mlx5/mlx5_0:1"
BOTH_RAILS = ["rc_mlx5/mlx5_0:1", "rc_mlx5/mlx5_2:1"]
RAIL = BOTH_RAILS[0]
STAGED = ("host_copy", [RAIL])
READ, FENCED = "(?) rendezvous zero-copy read from remote", "cuda_copy, fenced write to remote"


def decided(description, lanes, kind=""):
    """Made up too. The log has such a table once UCX knows the peer's memory."""
    title = f"| cfg#1 | rendezvous data send{kind} from cuda/GPU0 to cuda |"
    return f"{title}\n| 0..inf | {description} | {lanes} |"


def table(description, lanes):
    """Made up, from UCX's own names for its protocols."""
    title = "| cfg#1 | tagged message by ucp_tag_send* from cuda/GPU0 |"
    return f"{title}\n| 8K..inf | {description} | {lanes} |"


@pytest.mark.parametrize(
    "text, log, tcp_bytes, expected",
    [
        (H200, "", 4697, ("cuda_ipc", ["cuda_ipc/cuda"])),
        (LANES + H200, "", MIB + 4697, ("host_copy", ["tcp/lo"])),
        (H200, UNREACHABLE, 0, ("host_copy", ["sysv/memory"])),
        (
            table("(?) rendezvous zero-copy read from remote", RAILS),
            "",
            0,
            ("gpudirect_rdma", BOTH_RAILS),
        ),
        (
            table("rendezvous cuda_copy, fenced write to remote, frag host", RAILS),
            "",
            0,
            ("host_copy", BOTH_RAILS),
        ),
        (
            table("(?) rendezvous fragmented copy-in copy-out", "srd/efa:1"),
            "",
            0,
            ("host_copy", ["srd/efa:1"]),
        ),
        (table("rendezvous zero-copy", "tcp/ib0"), "", None, ("host_copy", ["tcp/ib0"])),
        (table("(?) rendezvous zero-copy", f"{RAIL}/path0"), "", 0, STAGED),
        (
            table("(?) rendezvous zero-copy", "ud_verbs/a:1"),
            "",
            0,
            ("host_copy", ["ud_verbs/a:1"]),
        ),
        (table(READ, RAIL), decided("zero-copy", RAIL), 0, STAGED),
        (table(f"(?) rendezvous pipeline {FENCED}, cuda", RAIL), "", 0, STAGED),
        (table(f"(?) rendezvous pipeline {FENCED}, frag host, cuda"[:63], RAIL), "", 0, STAGED),
        (table(f"rendezvous {FENCED}, frag cuda", RAIL), "", 0, ("gpudirect_rdma", [RAIL])),
        (
            H200,
            decided("cuda_copy, copy to attached, frag host", "posix/memory", "(tag-rndv)"),
            0,
            ("host_copy", ["posix/memory"]),
        ),
        (LANES, "", 4691, ("cuda_ipc", ["cuda_ipc/cuda"])),
        (LANES, "", None, (None, None)),
        (LANES + "# lane[3]:  4:rc_mlx5/mlx5_0:1.0 md[3] -> rma_bw#1", "", 0, (None, None)),
    ],
)
def test_the_route_of_gpu_memory(text, log, tcp_bytes, expected):
    assert transports.used_by_gpu(text, log, MIB, tcp_bytes) == expected


IPC = GpuEcho("a", "a", None, "cuda", MIB, "cuda_ipc", ["cuda_ipc/cuda"], 0.001, 8 * MIB)
COPY = replace(IPC, route="host_copy", transports=["tcp/ib0"], seconds=0.08)
DIRECT = replace(IPC, peer="b", route="gpudirect_rdma", transports=["rc_mlx5/mlx5_0:1"])
RDMA = {"rdma_ports": {"mlx5_0:1": "ACTIVE"}}
GPU, ONLY_IPC = Demands(gpu=True), Demands(gpu=True, cuda_ipc=True)


CUDA_BUILD = Record("", BuiltUcx("1.22.0", "", []), {}, [], {"cuda": True})
CRASH = GpuEcho("a", "a", "crashed")


def judged(echo, demands=None, usable=("cuda_copy/cuda", "cuda_ipc/cuda"), gpus=None, **fields):
    nvml = Nvml([], None if gpus is None else Gpus(gpus, True))
    node = NodeFacts("ucxx", ucx=Ucx([], True, list(usable)), nvml=nvml, **fields)
    found = checks.judge_gpu(node, [echo] if echo else [], demands or Demands())
    return "\n".join(line_of(**asdict(each)) for each in found)


@pytest.mark.parametrize(
    "found, start, part",
    [
        (judged(IPC, ONLY_IPC), "ok", "by CUDA IPC (cuda_ipc/cuda)"),
        (judged(DIRECT, Demands(["ib"], gpu=True, cuda_ipc=True), **RDMA), "ok", "GPUDirect RDMA"),
        (judged(COPY), "warn", "8 MiB took 80.0 ms (105 MB/s). -> Give the job GPUs that can"),
        (judged(replace(DIRECT, seconds=0.2, timed_bytes=MIB)), "warn", "but far too slowly"),
        (judged(replace(IPC, seconds=0.2), ONLY_IPC), "warn", "8 MiB took 200.0 ms"),
        (judged(COPY, GPU), "warn", "fell back"),
        (judged(COPY, ONLY_IPC), "fail", "not cuda_ipc. 8 MiB took"),
        (
            judged(COPY, usable=[], config_files={"/ucx.conf": {}}),
            "warn",
            "in /ucx.conf",
        ),
        (judged(replace(COPY, peer="b")), "ok", "with the next node, by a copy through the host"),
        (judged(replace(COPY, peer="b"), **RDMA), "warn", "nvidia_peermem"),
        (judged(replace(COPY, peer="b"), Demands(["ib"], gpu=True)), "fail", "(tcp/ib0), not ib"),
        (judged(replace(IPC, route=None, transports=None)), "unknown", "does not tell"),
        (judged(replace(IPC, route=None, transports=None), ONLY_IPC), "fail", "UCX_PROTO_ENABLE"),
        (judged(GpuEcho("a", "b", "crashed")), "fail", "No GPU memory moved to b: crashed"),
        (judged(CRASH, usable=[]), "warn", "py-ucxx+cuda"),
        (judged(CRASH, usable=[], record=CUDA_BUILD), "fail", "crashed"),
        (
            judged(replace(CRASH, error="CUDA_ERROR_OUT_OF_MEMORY"), record=CUDA_BUILD),
            "warn",
            "full",
        ),
        (judged(GpuEcho("a", "a", "crashed"), GPU, usable=[]), "fail", "py-ucxx+cuda"),
        (judged(None, GPU), "fail", "A GPU is required"),
        (
            judged(None, cuda=CudaDevices([], failure="no libcuda"), gpus=["H200"]),
            "warn",
            "no libcuda",
        ),
        (judged(None, cuda=CudaDevices(["H200"])), "warn", "not tried in time"),
    ],
)
def test_what_is_said_of_gpu_memory(found, start, part):
    assert found.startswith(start) and part in found


@pytest.mark.parametrize(
    "cuda, gpus",
    [
        (CudaDevices([], failure="libcuda.so.1: cannot open"), []),
        (CudaDevices([], failure="cuInit gives CUDA_ERROR_STUB_LIBRARY"), None),
        (CudaDevices([], failure="cuInit gives CUDA_ERROR_NO_DEVICE"), ["H200"]),
    ],
)
def test_a_job_without_a_gpu_hears_nothing_of_it(cuda, gpus):
    assert judged(None, cuda=cuda, gpus=gpus) == ""


@pytest.mark.parametrize(
    "given, count, expected",
    [
        (None, 3, "1,2,0"),
        ("GPU-a,GPU-b", 2, "GPU-b,GPU-a"),
        ("2,5,-1,0", 2, "5,2"),
        ("3", 1, None),
    ],
)
def test_the_listener_gets_the_second_of_the_jobs_own_gpus(given, count, expected):
    config = LinkConfig(UCXX, 0, {gpu_echo.VISIBLE: given} if given else {})
    config = gpu_echo.config_on_gpu(config, CudaDevices(["H200"] * count))
    assert config.listeners_settings.get(gpu_echo.VISIBLE) == expected
