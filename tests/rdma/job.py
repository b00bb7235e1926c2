"""The two ends of test_dask_on_verbs.py. The receiver holds the scheduler and the client too."""

import asyncio
import gc
import json
import os
import re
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


def pinned_bytes():
    """By the kernel's own count."""
    gc.collect()
    return int(re.search(r"VmPin:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


async def client_and_scheduler(size):
    """The only worker is the sender, on the other node."""
    value, pinned = cluster_scenarios.array(int(size), 1), []

    async def note_pinned():
        await asyncio.sleep(3)
        pinned.append([pinned_bytes(), *(await client.run(pinned_bytes)).values()])

    async with (
        distributed.Scheduler(host="192.0.2.1", **SCHEDULER) as scheduler,
        distributed.Client(scheduler.address, asynchronous=True) as client,
    ):
        await client.wait_for_workers(1, timeout=200)
        await client.submit(bytes, 1 << 20)
        await note_pinned()
        scattered = await client.scatter(value, hash=False)
        gathered = await client.gather(scattered, direct=True)
        is_right = zlib.crc32(gathered) == zlib.crc32(value)
        await note_pinned()
        del value, gathered, scattered
        while scheduler.tasks:
            await asyncio.sleep(0.1)
        await note_pinned()
        ((_, status),) = (await client.run(ucx_dask.status)).items()
        route = status["peers"][scheduler.address]
        outcome = {"is_right": is_right, "pinned": pinned, "route": route}
        Path("outcome.json").write_text(json.dumps(outcome))


asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
