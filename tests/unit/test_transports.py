"""Which transport carried the data, and whether that meets a requirement."""

import pytest
from support.commands import CHECKOUT
from ucx_check import checks
from ucx_check.facts import transports
from ucx_check.facts.link import Echo, Transfer
from ucx_check.facts.node import Interface, Loaded, NodeFacts
from ucx_check.link import cures

# As UCX 1.22 described an endpoint between the guests of tests/rdma.
RECORDINGS = sorted((CHECKOUT / "tests/data").glob("soft-roce-endpoint*.txt"))


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)
@pytest.mark.parametrize("tcp_bytes", [0, 40, None])
def test_on_real_verbs_the_lanes_that_connect_and_watch_do_not_count(recording, tcp_bytes):
    used = transports.used(recording.read_text(), [8, 4096, 1 << 20], tcp_bytes)
    assert used == ["rc_verbs/rxe0:1"]


# Soft-RoCE has no like of these: TCP beside RDMA on one endpoint, and two adapters.
FABRIC = """
#   lane[0]: cm rdmacm
#   lane[1]:  4:rc_mlx5/mlx5_0:1.0 md[3]  -> md[3]/ib/sysdev[1] rma_bw#0 am am_bw#0
#   lane[2]:  7:ud_mlx5/mlx5_0:1.0 md[3]  -> md[3]/ib/sysdev[1] keepalive
#   lane[3]:  1:tcp/ib0.8001.0 md[1]      -> md[1]/tcp/sysdev[255] rma_bw#1 wireup
#   lane[4]:  9:cuda_ipc/cuda.0 md[5]     -> md[5]/cuda_ipc/sysdev[255] rma_bw#2
"""


@pytest.mark.parametrize(
    "tcp_bytes, expected",
    [
        (40, ["rc_mlx5/mlx5_0:1"]),
        (90_000, ["rc_mlx5/mlx5_0:1", "tcp/ib0.8001"]),
        (1_000_100, ["tcp/ib0.8001"]),
        (None, None),
    ],
)
def test_a_tcp_lane_counts_only_if_it_carried_data(tcp_bytes, expected):
    assert transports.used(FABRIC, [1_000_000], tcp_bytes) == expected


TABLES = """
#   lane[1]:  3:sysv/memory.0 md[2]  -> md[2]/sysv/sysdev[255] seg 4294967295 am keepalive
#   lane[2]:  4:rc_mlx5/mlx5_0:1.0 md[3]  -> md[3]/ib/sysdev[1] rma_bw#0
#   lane[3]:  2:tcp/eth0.0 md[1]  -> md[1]/tcp/sysdev[255] seg 4294967295 rma_bw#1 wireup
# +--------------------------------+------------------------------------------------------+
# | ucp_context_0 intra-node cfg#3 | tagged message by ucp_tag_send* from cuda/GPU0       |
# |                         0..inf | rendezvous                          | cuda_ipc/cuda  |
#
# | ucp_context_0 intra-node cfg#3 | tagged message by ucp_tag_send* from host memory     |
# +--------------------------------+-------------------------------------+----------------+
# |                              0 | eager short                         | posix/memory   |
# |                        1..8191 | eager copy-in copy-out              | sysv/memory    |
# |                    8K..2097151 | (?) rendezvous copy-in copy-out     | sysv/memory    |
# |  2M..inf | (?) rendezvous | 70% on rc_mlx5/mlx5_0:1/path0 and 30% on rc_mlx5/mlx5_1:1 |
# +--------------------------------+-------------------------------------+----------------+
#
# | ucp_context_0 intra-node cfg#3 | stream message by ucp_stream_send* from host memory  |
# |                         0..inf | stream copy-in copy-out             | ud_mlx5/mlx5_0 |
"""


@pytest.mark.parametrize(
    "sizes, tcp_bytes, expected",
    [
        ([8, 4096, 1 << 20], 0, ["sysv/memory"]),
        ([8, 4096, 1 << 20], None, ["sysv/memory"]),
        ([8, 4096, 1 << 20], 90_000, ["sysv/memory", "tcp/eth0"]),
        ([8, 2 << 20], 0, ["rc_mlx5/mlx5_0:1", "rc_mlx5/mlx5_1:1", "sysv/memory"]),
    ],
)
def test_a_lane_that_ucxs_table_gives_none_of_the_sizes_is_idle(sizes, tcp_bytes, expected):
    assert transports.used(TABLES, sizes, tcp_bytes) == expected


def test_without_a_table_any_lane_for_data_may_have_carried_it():
    lanes = TABLES.partition("# +")[0]
    assert transports.used(lanes, [8], 0) == ["rc_mlx5/mlx5_0:1", "sysv/memory"]


def judged(used, required="", between_nodes=True, ports=("ACTIVE",), **transfer):
    moved = Transfer("192.0.2.1", 100, None, used, **{"newer_headers": None, **transfer})
    loaded = Loaded(None, "", "1.15.0", [])
    sender = NodeFacts("ucp", "a", loaded=loaded, rdma_ports=dict(enumerate(ports)))
    peer = NodeFacts("ucp", "b") if between_nodes else sender
    return checks.judge_echo(checks.EchoFacts(Echo(moved), sender, peer, required.split()))


@pytest.mark.parametrize(
    "required, used, verdict",
    [
        ("ib", ["dc_mlx5/mlx5_0:1"], "ok"),
        ("rc", ["rc_verbs/mlx4_0:1"], "ok"),
        ("rc_x", ["rc_verbs/mlx4_0:1"], "fail"),
        ("dc", ["rc_mlx5/mlx5_0:1"], "fail"),
        ("rc", ["rc_mlx5/mlx5_0:1", "tcp/ib0"], "fail"),
        ("cma", ["cma/memory", "sysv/memory"], "fail"),
        ("shm", ["cma/memory", "sysv/memory"], "ok"),
        ("", ["tcp/ib0"], "fail"),
        ("tcp", ["tcp/ib0"], "ok"),
        ("", None, "unknown"),
        ("tcp", None, "fail"),
    ],
)
def test_a_share_for_tcp_is_a_fallback(required, used, verdict):
    assert judged(used, required)[-1].verdict == verdict


def test_tcp_is_no_fallback_within_a_node_or_without_an_active_port():
    assert judged(["tcp/ib0"], between_nodes=False)[-1].verdict == "ok"
    assert judged(["tcp/ib0"], ports=["DOWN"])[-1].verdict == "ok"


def test_only_tcp_is_known_to_have_carried_data():
    assert judged(["cma/memory", "sysv/memory"])[-1].message.startswith("one or more of cma")
    assert judged(["sysv/memory", "tcp/lo"], "tcp shm")[-1].message == "sysv/memory, tcp/lo"


def test_a_thread_that_timed_out_is_not_blamed_on_a_firewall():
    nodes = [NodeFacts("ucxx", host) for host in "ab"]
    echo = Echo(error="UCXX ERROR Timeout waiting for ucp_ep_create, all attempts failed")
    (found,) = checks.judge_echo(checks.EchoFacts(echo, *nodes))
    assert "UCXPY_PROGRESS_MODE=blocking" in found.remedy and "firewall" not in found.remedy


@pytest.mark.parametrize(
    "error, late, verdicts",
    [
        ("crashed (Segmentation fault)", True, ["warn", "ok", "fail", "warn", "ok"]),
        ("no answer before the timeout", True, ["warn", "ok", "warn", "ok"]),
        ("no answer before the timeout", False, ["ok", "fail", "ok"]),
    ],
)
def test_an_address_that_works_hides_no_crash_and_a_slow_node_is_no_dead_end(
    error, late, verdicts
):
    peer = NodeFacts("ucxx", "b", loaded=Loaded(None, "", "1.22.0", [], address="10.0.0.2"))
    moved = Transfer("192.0.2.2", 100, 100, ["tcp/eth0"], None, connected_late=late)
    facts = checks.EchoFacts(
        Echo(moved, failed_addresses={"10.0.0.2": error}), NodeFacts("ucxx", "a"), peer
    )
    assert [found.verdict for found in checks.judge_echo(facts)] == verdicts


def test_an_interface_is_tried_as_a_cure_only_beside_the_active_rdma_ports():
    def node(n):
        interfaces = [Interface("eth0", f"192.0.2.{n}"), Interface("eth1", f"203.0.113.{n}")]
        ports = {"rxe0:1": "ACTIVE", "rxe1:1": "DOWN"}
        return NodeFacts("ucp", f"node{n}", interfaces=interfaces, rdma_ports=ports)

    tried = [trial.settings for trial in cures.trials(node(1), node(2), "")]
    assert tried == [{"UCX_NET_DEVICES": f"rxe0:1,eth{n}"} for n in (0, 1)]


def test_headers_that_are_too_new_fail():
    found = judged(["tcp/lo"], "tcp", newer_headers="1.20")
    assert [each.verdict for each in found] == ["ok", "fail", "ok"]
    assert "built against UCX 1.20, but loaded the older UCX 1.15.0" in found[1].message
