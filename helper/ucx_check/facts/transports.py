"""The names of UCX's transports, and which of them carried a transfer.

A transport is written as UCX does, with its device: rc_mlx5/mlx5_0:1.
"""

import re
from typing import Iterable, List, NamedTuple, Optional, Sequence, Tuple

# What each name of --require-transport stands for. `rc` also stands for every `rc_*`.
_RDMA = ("rc", "dc", "ud", "srd")
_SHARED_MEMORY = ("posix", "sysv", "cma", "knem", "xpmem")
_EXACT = ("tcp", "ugni", "rc_verbs", "rc_mlx5", "dc_mlx5", "ud_verbs", "ud_mlx5", "cuda_ipc")
# How GPU memory can travel.
CUDA_IPC, GPUDIRECT_RDMA, HOST_COPY = "cuda_ipc", "gpudirect_rdma", "host_copy"
NAMES = {
    **dict.fromkeys(("ib", "infiniband", "roce", "rdma", "verbs"), _RDMA),
    **dict.fromkeys(("shm", "sm"), _SHARED_MEMORY),
    **{name: (name,) for name in (*_RDMA, *_SHARED_MEMORY, *_EXACT)},
    # As UCX_TLS abbreviates them.
    "mm": ("posix", "sysv", "xpmem"),
    **{f"{name}_x": (f"{name}_mlx5",) for name in ("rc", "dc", "ud")},
    **{f"{name}_v": (f"{name}_verbs",) for name in ("rc", "ud")},
}

# lane[1]:  2:tcp/eth0.0 md[1]  -> md[1]/tcp/sysdev[255] rma_bw#0 am wireup
LANE = re.compile(r"lane\[\d+\]:\s*\d+:(\w+/\S+?)(?:\.\d+)?\s+md\[\d+\](.*)")
# The other lanes set the connection up, or watch it.
DATA_ROLE = re.compile(r"\s(am|am_bw|rma_bw|rkey_ptr|tag_offload)\b")
# | ucp_context_0 intra-node cfg#3 | tagged message by ucp_tag_send* from host memory |
# |                        8K..inf | (?) rendezvous ... | 70% on rc_mlx5/mlx5_0:1/path0 and ... |
TABLE = r"\| {}[^\n]*\n((?:(?!.*cfg).*[|+].*\n?)*)"
TAG_TABLE = re.compile(TABLE.format(r"tagged message by ucp_tag_send\* from host memory"))
GPU_TAG_TABLE = re.compile(TABLE.format(r"tagged message by ucp_tag_send\* from cuda"))
# Only the log has these. UCX makes them once it knows whether it can reach the peer's memory.
GPU_DATA_TABLE = re.compile(TABLE.format(r"rendezvous data (?:send|fetch)\S* (?:from|into) cuda"))
TABLE_ROW = re.compile(r"\|\s*(\d+)([KMG]?)(?:\.\.(\d+|inf)([KMG]?))?\s*\|([^|\n]*)\|([^|\n]*)\|")
# A row with this mark is a guess at what the peer will choose.
GUESS = "(?)"
# A plain `zero-copy` sends fragments, which the receiver copies through its host.
DIRECT = re.compile(r"zero-copy.*(?:read from|write to) remote|frag cuda(?![\w-])")
TABLE_LANE = re.compile(r"(?<![\w/:.-])\w+/[\w:.-]+")
# These carry no host memory.
GPU_LANES = ("cuda", "gdr", "rocm", "ze_")
# Less than this on a socket is UCX's own talk, and no message of the check's but the shortest.
LEAST_TCP_PAYLOAD = 4096


def matching(name: str, transports: Iterable[str]) -> List[str]:
    prefixes = tuple(stem + end for stem in NAMES.get(name, (name,)) for end in "/_")
    return [transport for transport in transports if (transport + "/").startswith(prefixes)]


def unmet(ucx_tls: str, usable: Sequence[str]) -> List[str]:
    """The names in a value of UCX_TLS for which there is no usable transport."""
    if ucx_tls.startswith("^"):
        return []
    # As in rc:aux, or in \\rc for that name alone.
    asked = [word.strip("\\ ").partition(":")[0] for word in ucx_tls.lower().split(",")]
    return [name for name in asked if name not in ("", "all") and not matching(name, usable)]


def _bytes(number: str, unit: str) -> float:
    return float(number) * {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}[unit]


class Row(NamedTuple):
    description: str
    lanes: List[str]


def _rows(table: str, sizes: Sequence[int]) -> List[Row]:
    rows = []
    for low, low_unit, high, high_unit, description, lanes in TABLE_ROW.findall(table):
        first = _bytes(low, low_unit)
        if any(first <= size <= (_bytes(high, high_unit) if high else first) for size in sizes):
            rows.append(Row(description, TABLE_LANE.findall(lanes)))
    return rows


def _lanes(rows: Iterable[Row]) -> List[str]:
    return sorted({lane for row in rows for lane in row.lanes})


def _data_lanes(endpoint_text: str) -> List[str]:
    return sorted({lane for lane, roles in LANE.findall(endpoint_text) if DATA_ROLE.search(roles)})


def _chosen_by_protocols(endpoint_text: str, sizes: Sequence[int]) -> List[str]:
    """The lanes that UCX's table gives to these sizes. With its old protocols it has none."""
    table = TAG_TABLE.search(endpoint_text)
    return _lanes(_rows(table[1], sizes)) if table else []


def used_by_gpu(
    endpoint_text: str, log: str, size: int, tcp_bytes: Optional[int]
) -> Tuple[Optional[str], Optional[List[str]]]:
    """The route and the transports of a message from GPU memory. None if it cannot be told.

    The endpoint's table says cuda_ipc even for two GPUs that cannot reach each other. So the
    kernel's count of bytes comes first, and then the tables in the log.
    """
    lanes = _data_lanes(endpoint_text)
    if (tcp_bytes or 0) >= size:
        return HOST_COPY, matching("tcp", lanes) or ["tcp"]
    guessed = _rows("".join(GPU_TAG_TABLE.findall(endpoint_text)), [size])
    decided = _rows("".join(GPU_DATA_TABLE.findall(log)), [size])
    rows = [row for row in decided if GUESS not in row.description] or guessed
    if not rows:
        # With the old protocols. Past TCP, the only lane that is left must have carried it.
        others = [lane for lane in lanes if not matching("tcp", [lane])]
        only_ipc = tcp_bytes is not None and others and others == matching(CUDA_IPC, others)
        return (CUDA_IPC, others) if only_ipc else (None, None)
    chosen = _lanes(rows)
    if all(DIRECT.search(row.description) for row in rows):
        if matching(CUDA_IPC, chosen) == chosen:
            return CUDA_IPC, chosen
        if len(matching("ib", chosen) + matching(CUDA_IPC, chosen)) == len(chosen):
            return GPUDIRECT_RDMA, chosen
    return HOST_COPY, chosen


def used(
    endpoint_text: str, sizes: Sequence[int], tcp_bytes: Optional[int]
) -> Optional[List[str]]:
    """What carried messages of these sizes. None if it cannot be told.

    A lane may be idle, even with a role for data. So the kernel's count of bytes says whether TCP
    had a share, and UCX's table of protocols names the other lanes, where it has one.
    """
    payload = sum(sizes)
    lanes = _data_lanes(endpoint_text)
    tcp = matching("tcp", lanes)
    others = [lane for lane in lanes if lane not in tcp and not lane.startswith(GPU_LANES)]
    if chosen := _chosen_by_protocols(endpoint_text, sizes):
        others = [lane for lane in chosen if not matching("tcp", [lane])]
        if tcp_bytes is None:
            return chosen
    if tcp_bytes is None:
        return None if tcp and others else tcp or others or None
    if tcp_bytes >= payload:
        return tcp or ["tcp"]
    if tcp_bytes >= LEAST_TCP_PAYLOAD:
        return others + (tcp or ["tcp"])
    return others or None
