"""Real Dask clusters. test_clusters.py and test_keys.py run each of these in its own Python."""

import asyncio
import contextlib
import functools
import hashlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
import zlib
from pathlib import Path

import dask
import distributed
import numpy
import ucx_dask
from ucx_dask import keys

MIB = 1 << 20
QUIET = {"dashboard_address": "127.0.0.1:0", "n_workers": 2, "threads_per_worker": 1}
FILES = [
    "tls_ca_file",
    *(f"tls_{r}_{f}" for r in ("client", "scheduler", "worker") for f in ("cert", "key")),
]


def array(size, seed):
    block = numpy.random.default_rng(seed).integers(1, 256, MIB + 7, dtype="u1")
    return numpy.resize(block, size)


def ucx_bytes_of_an_exchange(client):
    first, second = client.nthreads()
    made = client.submit(array, 8 * MIB, 1, workers=[first])
    assert client.submit(zlib.crc32, made, workers=[second]).result() == zlib.crc32(made.result())
    traffic = client.run(ucx_dask.traffic)
    assert all(sorted(sent) == ["tls", "ucx"] for sent in traffic.values())
    return traffic[first]["ucx"]


def has_loaded_ucx():
    return "libucp" in Path("/proc/self/maps").read_text()


def security_of(key, **more):
    return distributed.Security(**dict.fromkeys(FILES, str(key)), **more)


def other_key():
    with dask.config.set({keys.SETTING: "other"}):
        keys.context(keys.path(), False)
        return keys.path()


def local_cluster(processes):
    options = {"protocol": "tls+ucx", "processes": processes == "nannies", **QUIET}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert not any(client.run(has_loaded_ucx).values()) or processes != "nannies"
        assert ucx_bytes_of_an_exchange(client) >= 8 * MIB
        # Neither the scheduler nor the client starts UCX.
        assert has_loaded_ucx() == (processes != "nannies")
        plain = cluster.scheduler_address.replace("tls+ucx", "tls")
        with distributed.Client(plain, security=security_of(keys.path())) as guest:
            assert numpy.array_equal(guest.submit(array, MIB, 2).result(), array(MIB, 2))


def a_key_is_replaced():
    for _ in range(2):
        with distributed.LocalCluster(protocol="tls+ucx", **{**QUIET, "n_workers": 1}) as cluster:
            assert cluster.get_client().submit(abs, -1).result() == 1
        keys.path().unlink()


def own_security():
    """Dask takes one that is given to require encryption."""
    options = {"protocol": "tls+ucx", "security": security_of(other_key()), **QUIET}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert ucx_bytes_of_an_exchange(client) == 8 * MIB
    assert not keys.path().exists()


@contextlib.contextmanager
def started(*arguments):
    with open("log", "a") as log:
        command = [sys.executable, "-m", "dask", *arguments]
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def commands():
    """There is no default route here, and the node's name may well give a loopback address."""
    file = ["--scheduler-file", "scheduler.json"]
    with (
        started("scheduler", "--protocol", "tls+ucx", *file),
        started("worker", *file),
        started("worker", "--no-nanny", "tls+ucx://192.0.2.1:8786"),
    ):
        with distributed.Client(scheduler_file="scheduler.json") as client:
            client.wait_for_workers(2, timeout=100)
            addresses = [client.scheduler.address, *client.nthreads()]
            assert all(each.startswith("tls+ucx://192.0.2.1:") for each in addresses), addresses
        with distributed.Client("tls+ucx://192.0.2.1:8786") as client:
            assert ucx_bytes_of_an_exchange(client) == 8 * MIB


def the_client_is_warned_once():
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        options = {"protocol": "tls+ucx", **QUIET}
        with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
            assert ucx_bytes_of_an_exchange(client) == 0
            time.sleep(0.5)
    (warning,) = (str(each.message) for each in shown if "tls+ucx" in str(each.message))
    assert "No module named 'ucp'" in warning


SIZE = 128 * MIB


def in_next_transfer(fault, proof):
    """In the receiver. The file says whether the frame's end was still to come."""
    from ucx_dask import comm

    def watched_array(size):
        comm.host_array, target = honest, numpy.zeros(size, "u1")

        def watch():
            while not target[0]:
                time.sleep(0.0002)
            fault()
            Path(proof).write_text("" if target[-1] else "within")

        threading.Thread(target=watch, daemon=True).start()
        return target.data

    honest, comm.host_array = comm.host_array, watched_array


def dask_recovers(name, rounds):
    dask.config.set({"distributed.scheduler.worker-ttl": "5s"})
    dask.config.set({"distributed.scheduler.allowed-failures": 1000})
    # Or LocalCluster closes a nanny whose worker is missing again 15 s after an earlier loss.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    proof, proven = Path("proof").absolute(), 0
    options = {"protocol": "tls+ucx", **QUIET}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        receiver = min(client.nthreads())
        for seed in range(3 * int(rounds)):
            client.wait_for_workers(2, timeout=100)
            (sender,) = set(client.nthreads()) - {receiver}
            pid = client.run(os.getpid)[sender]
            made = client.submit(array, SIZE, seed, workers=[sender], allow_other_workers=True)
            distributed.wait(made)
            fault = functools.partial(os.kill, pid, getattr(signal, name))
            client.run(in_next_transfer, fault, str(proof), workers=[receiver])
            crc = client.submit(zlib.crc32, made, workers=[receiver]).result(timeout=100)
            assert crc == zlib.crc32(array(SIZE, seed))
            proven += proof.read_text() == "within"
            proof.unlink()
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            if proven == int(rounds):
                return
            while sender in client.nthreads():
                time.sleep(0.1)
    raise AssertionError(f"only {proven} signals fell within a transfer")


def first_use(start):
    start.wait()
    keys.context(keys.path(), False)
    return hashlib.sha256(keys.path().read_bytes()).hexdigest()


def many_start_together(count):
    forking = multiprocessing.get_context("fork")
    start, seen = forking.Barrier(int(count)), forking.SimpleQueue()
    processes = [
        forking.Process(target=lambda: seen.put(first_use(start))) for _ in range(int(count))
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * int(count)
    assert len({seen.get() for _ in processes}) == 1


def errors_of_bad_keys():
    def error_under(directory):
        with dask.config.set({keys.SETTING: directory}):
            try:
                keys.context(keys.path(), True)
            except keys.BadKey as error:
                return str(error)

    good = other_key().read_bytes()
    contents = {
        "open": good,
        "empty": b"",
        "half": good[: len(good) // 2],
        "noise": bytes(range(256)),
    }
    contents["no key"] = good[good.index(b"-----BEGIN CERT") :]
    for name, content in contents.items():
        Path(name).mkdir()
        Path(name, "key.pem").write_bytes(content)
        Path(name, "key.pem").chmod(0o640 if name == "open" else 0o600)
        expected = "Other users can read" if name == "open" else "is damaged"
        assert expected in error_under(name) and f"/{name}/key.pem" in error_under(name)
        assert Path(name, "key.pem").read_bytes() == content
    assert f"Set {keys.VARIABLE}" in error_under("/proc/no-home")
    assert error_under(" ~/typed by hand/ ") is None and Path("typed by hand/key.pem").exists()
    os.environ["PATH"] = "/nowhere"
    assert "needs the command `openssl`" in error_under("new")


def strangers_are_refused():
    async def attempt(address, **options):
        try:
            await distributed.Client(address, asynchronous=True, timeout=2, **options)
        except Exception as error:
            return error

    async def main():
        options = {"protocol": "tls+ucx", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with distributed.Scheduler(**options) as scheduler:
            address = scheduler.address
            # One who trusts the scheduler, but can only show a key of their own.
            theirs = str(other_key())
            trusting = distributed.Security(tls_ca_file=str(keys.path()), tls_client_cert=theirs)
            assert await attempt(address.replace("tls+ucx", "tls"), security=trusting)
            assert await attempt(address.replace("tls+ucx", "tcp"))
            with dask.config.set({keys.SETTING: "other"}):
                assert f"{address} has another key than {theirs}" in str(await attempt(address))
                command = [sys.executable, "-m", "dask", "worker", "--no-nanny", address]
                worker = await asyncio.to_thread(
                    subprocess.run,
                    command,
                    env={**os.environ, keys.VARIABLE: "other"},
                    capture_output=True,
                    timeout=60,
                )
                assert worker.returncode and b"has another key" in worker.stderr
            assert list(scheduler.clients) == ["fire-and-forget"] and not scheduler.workers
            assert await attempt(address) is None
            os._exit(0)

    asyncio.run(main())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
