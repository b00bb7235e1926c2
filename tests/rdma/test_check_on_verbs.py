"""The check between two nodes that are joined by Soft-RoCE."""

import json
import uuid

import pytest
from support.bindings import findings
from support.fabric import NODES

MTU = 4096
# It starts sooner, and these tests are not about UCXX's thread.
BLOCKING = {"UCXPY_PROGRESS_MODE": "blocking"}


@pytest.fixture
def check(fabric, ucxx, on_verbs):
    def run(*arguments, ucx=on_verbs, environ=BLOCKING, status=0, setup=":"):
        job = {**ucxx.env({**ucx, **environ}), "PMI_SIZE": 2, "PMI_JOBID": uuid.uuid4().hex}
        command = [ucxx.command, "--json", "--timeout=300", *arguments]
        tasks = [
            fabric.start(node, *command, environ={**job, "PMI_RANK": rank}, setup=setup)
            for rank, node in enumerate(NODES)
        ]
        return json.loads("".join(task.result(status).stdout for task in tasks))

    return run


@pytest.mark.parametrize(
    "environ", [{}, pytest.param(BLOCKING, marks=pytest.mark.sweep)], ids=["default", "blocking"]
)
def test_it_names_the_lane_that_the_kernel_saw_used(fabric, check, environ):
    before = {node: (fabric.rdma_packets(node), fabric.sent_bytes(node, "eth0")) for node in NODES}
    report = check("--require-transport=ib", environ=environ)
    assert findings(report, "transport") == "ok: rc_verbs/rxe0:1"
    for task in report["nodes"]:
        node, echoed = task["host"], task["transfer"]["bytes"]
        assert fabric.rdma_packets(node) - before[node][0] > echoed / MTU
        assert fabric.sent_bytes(node, "eth0") - before[node][1] < echoed / 2
        assert task["transfer"]["tcp_bytes"] < echoed / 100


@pytest.mark.sweep
def test_tcp_beside_an_active_port_fails_unless_it_is_asked_for(fabric, check):
    tcp, before = {**BLOCKING, "UCX_TLS": "tcp"}, fabric.rdma_packets("node1")
    report = check(environ=tcp, status=1)
    assert "though this node has an active RDMA port" in findings(report, "transport")
    assert "UCX_TLS" in findings(report, "rdma")
    assert check("--require-transport=tcp", environ=tcp)["ok"]
    assert fabric.rdma_packets("node1") - before < 100


@pytest.mark.sweep
def test_a_ucx_without_verbs_fails(check):
    report = check(ucx={}, status=1)
    assert "though this node has an active RDMA port" in findings(report, "transport")
    assert "UCX cannot use rxe0:1 (ACTIVE)" in findings(report, "rdma")
    assert "libucx wheel, which has no InfiniBand" in findings(report, "libraries")


@pytest.mark.sweep
def test_a_port_that_is_down_is_named_with_its_node(fabric, check):
    fabric.set_port("node2", "down")
    try:
        report = check("--require-transport=ib", status=1)
    finally:
        fabric.set_port("node2", "up")
    assert "warn: [node2] UCX cannot use rxe0:1 (DOWN)" in findings(report, "rdma")
    assert "fail: The data took tcp/eth0, not ib" in findings(report, "transport")


@pytest.mark.sweep
@pytest.mark.parametrize("kib, status", [(262144, 0), (64, 1)])
def test_a_low_limit_on_locked_memory_warns_and_fails_once_it_bites(check, kib, status):
    report = check("--require-transport=ib", setup=f"ulimit -l {kib}", status=status)
    assert "`ulimit -l` is" in findings(report, "limits")
    assert all("without end" in text and "`ulimit -l" in text for text in report["problems"])
