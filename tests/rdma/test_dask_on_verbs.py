"""A Dask job between two nodes that are joined by Soft-RoCE."""

import json
import sys
import uuid
from pathlib import Path

import pytest
from support import dask_stack, downloads
from support.bindings import findings
from support.commands import CHECKOUT
from support.fabric import NODES, SHARED

MIB = 1 << 20
SIZE, MTU = 48 * MIB, 4096


@pytest.fixture
def job(fabric, dask_backend, on_verbs):
    """Runs a worker on node2, and on node1 the scheduler and that role of job.py."""

    def run(*role, locked="unlimited"):
        (fabric.shared / (name := uuid.uuid4().hex)).mkdir()
        home = f"{SHARED}/{name}"
        sites = f"{dask_backend}:{CHECKOUT}/tests/dask"
        environ = dask_stack.environment(downloads.ucxx_site(), sites, home, **on_verbs)
        environ["TMPDIR"] = "/tmp"
        script = [sys.executable, Path(__file__).with_name("job.py")]
        options = {"environ": environ, "setup": f"cd {home} && ulimit -l {locked}"}
        sender = fabric.start("node2", *script, "sender", **options)
        fabric.run("node1", *script, *role, **options)
        outcome = json.loads((fabric.shared / name / "outcome.json").read_text())
        sender.result(status=None)
        assert outcome.pop("is_right")
        return outcome

    return run


@pytest.mark.sweep
def test_arrays_move_by_rdma(fabric, job):
    packets, by_ethernet = fabric.rdma_packets("node2"), fabric.sent_bytes("node2", "eth0")
    assert job("receiver", "none", SIZE) == {"ucx": SIZE, "fault": None, "warnings": []}
    assert fabric.rdma_packets("node2") - packets >= SIZE / MTU
    assert fabric.sent_bytes("node2", "eth0") - by_ethernet < SIZE / 100


def test_scatter_and_gather_cross_by_rdma_and_nothing_stays_pinned(fabric, job):
    packets = [fabric.rdma_packets(node) for node in NODES]
    outcome = job("client_and_scheduler", SIZE)
    assert all(fabric.rdma_packets(n) - before >= SIZE / MTU for n, before in zip(NODES, packets))
    route = outcome["route"]
    assert route["transports"] == ["rc_verbs/rxe0:1"] and route["received"]["ucx"] == SIZE
    for before, held, released in zip(*outcome["pinned"]):
        assert held >= before + SIZE and released <= before + MIB, outcome["pinned"]


@pytest.mark.sweep
def test_a_job_that_moves_several_times_its_limit_on_locked_memory_ends_right(job):
    """One frame is larger than the limit, of which UCX's own buffers take about 70 MiB."""
    size, locked = 192 * MIB, 128 * MIB
    outcome = job("client_and_scheduler", size, locked=locked >> 10)
    route = outcome["route"]
    assert route["received"]["ucx"] == size <= route["sent"]["ucx"] and not route["fallbacks"]
    assert all(held <= before + MIB for before, held, _ in zip(*outcome["pinned"]))


@pytest.mark.sweep
def test_too_little_locked_memory_is_named_and_tls_carries_the_data(job):
    cause = job("client_and_scheduler", MIB, locked=8192)["route"]["cause"]
    assert cause["is_fault"] and cause["remedy"] == "Raise `ulimit -l`, which is only 8192 KiB."


@pytest.mark.sweep
def test_the_check_proves_tls_ucx_between_the_nodes(fabric, dask_backend, on_verbs):
    (fabric.shared / (name := uuid.uuid4().hex)).mkdir()
    environ = dask_stack.environment(downloads.ucxx_site(), dask_backend, "/tmp", **on_verbs)
    environ.update(PMI_SIZE=2, PMI_JOBID=name, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="200s")
    command = [dask_backend / "bin/ucx-py-check", "dask", "--json", "--require-transport=ib"]
    command += ["--timeout=600", f"--shared-dir={SHARED}/{name}"]
    tasks = [
        fabric.start(node, *command, environ={**environ, "PMI_RANK": rank})
        for rank, node in enumerate(NODES)
    ]
    report = json.loads("".join(task.result(timeout=620).stdout for task in tasks))
    assert findings(report, "dask route") == "ok: UCX (rc_verbs/rxe0:1): between node1 and node2"
    assert report["notes"] == []


@pytest.mark.sweep
def test_the_job_goes_on_over_tls_when_the_link_goes_down(fabric, job):
    by_ethernet = fabric.sent_bytes("node2", "eth0")
    try:
        outcome = job("receiver", "link", SIZE)
    finally:
        fabric.set_port("node1", "up")
    assert outcome["fault"] == "within" and outcome["ucx"] == 0
    assert outcome["warnings"] and all("TLS carries" in each for each in outcome["warnings"])
    assert fabric.sent_bytes("node2", "eth0") - by_ethernet > SIZE


@pytest.mark.sweep
def test_dask_recovers_from_a_sender_that_is_killed(job):
    assert job("receiver", "kill", SIZE) == {"ucx": None, "fault": "within", "warnings": []}
