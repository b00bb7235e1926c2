"""The two ends of test_dask_on_verbs.py. The receiver holds the scheduler and the client too."""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
import time
import warnings
import zlib
from pathlib import Path

import cluster_scenarios
import distributed
import ucx_dask

OPTIONS = {"protocol": "tls+ucx", "dashboard_address": "127.0.0.1:0"}
SCHEDULER = {**OPTIONS, "scheduler_file": "scheduler.json"}
WORKER = {**SCHEDULER, "nthreads": 1, "local_directory": "/tmp"}
KILL_PORT = 9


def link():
    os.system("ip link set eth1 down")


def kill():
    """It returns once the sender's end has closed the connection."""
    with socket.create_connection(("192.0.2.2", KILL_PORT)) as connection:
        connection.recv(1)


def die_when_asked():
    with socket.create_server(("192.0.2.2", KILL_PORT)) as server, server.accept()[0]:
        os.kill(os.getpid(), signal.SIGKILL)


async def sender():
    threading.Thread(target=die_when_asked, daemon=True).start()
    give_up = time.monotonic() + 200
    while not Path("scheduler.json").exists():
        assert time.monotonic() < give_up
        await asyncio.sleep(0.5)
    async with distributed.Worker(name="sender", **WORKER) as worker:
        await worker.finished()


async def receiver(fault, size):
    size, proof = int(size), Path("proof")
    async with (
        distributed.Scheduler(host="192.0.2.1", **SCHEDULER) as scheduler,
        distributed.Worker(name="receiver", **WORKER),
        distributed.Client(scheduler.address, asynchronous=True) as client,
    ):
        await client.wait_for_workers(2, timeout=200)
        placed = {"workers": ["sender"], "allow_other_workers": True}
        made = client.submit(cluster_scenarios.array, size, 1, **placed)
        await distributed.wait(made)
        if fault != "none":
            cluster_scenarios.in_next_transfer(globals()[fault], proof)
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("default")
            crc = await client.submit(zlib.crc32, made, workers=["receiver"])
            await asyncio.sleep(3)
        senders = [each.address for each in scheduler.workers.values() if each.name == "sender"]
        sent = await client.run(ucx_dask.traffic, workers=senders) if senders else {}
        outcome = {
            "is_right": crc == zlib.crc32(cluster_scenarios.array(size, 1)),
            "ucx": sent[senders[0]]["ucx"] if senders else None,
            "fault": proof.read_text() if proof.exists() else None,
            "warnings": [str(each.message) for each in shown if "tls+ucx" in str(each.message)],
        }
        Path("outcome.json").write_text(json.dumps(outcome))


asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
