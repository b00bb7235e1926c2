"""A Dask job between two nodes that are joined by Soft-RoCE."""

import json
import sys
import uuid
from pathlib import Path

import pytest
from support import dask_stack, downloads
from support.commands import CHECKOUT
from support.fabric import SHARED

SIZE, MTU = 48 << 20, 4096


@pytest.fixture
def job(fabric, dask_backend, on_verbs):
    """An array goes from a worker on node2 to one on node1, which verifies it."""

    def run(fault):
        (fabric.shared / (name := uuid.uuid4().hex)).mkdir()
        home = f"{SHARED}/{name}"
        sites = f"{dask_backend}:{CHECKOUT}/tests/dask"
        environ = dask_stack.environment(downloads.ucxx_site(), sites, home, **on_verbs)
        environ["TMPDIR"] = "/tmp"
        script = [sys.executable, Path(__file__).with_name("job.py")]
        options = {"environ": environ, "setup": f"cd {home}"}
        sender = fabric.start("node2", *script, "sender", **options)
        fabric.run("node1", *script, "receiver", fault, SIZE, **options)
        outcome = json.loads((fabric.shared / name / "outcome.json").read_text())
        sender.result(status=None)
        assert outcome.pop("is_right")
        return outcome

    return run


def test_arrays_move_by_rdma(fabric, job):
    packets, by_ethernet = fabric.rdma_packets("node2"), fabric.sent_bytes("node2", "eth0")
    assert job("none") == {"ucx": SIZE, "fault": None, "warnings": []}
    assert fabric.rdma_packets("node2") - packets >= SIZE / MTU
    assert fabric.sent_bytes("node2", "eth0") - by_ethernet < SIZE / 100


@pytest.mark.sweep
def test_the_job_goes_on_over_tls_when_the_link_goes_down(fabric, job):
    by_ethernet = fabric.sent_bytes("node2", "eth0")
    try:
        outcome = job("link")
    finally:
        fabric.set_port("node1", "up")
    assert outcome["fault"] == "within" and outcome["ucx"] == 0
    assert outcome["warnings"] and all("TLS carries" in each for each in outcome["warnings"])
    assert fabric.sent_bytes("node2", "eth0") - by_ethernet > SIZE


@pytest.mark.sweep
def test_dask_recovers_from_a_sender_that_is_killed(job):
    assert job("kill") == {"ucx": None, "fault": "within", "warnings": []}
