"""Real Dask clusters. test_clusters.py and test_keys.py run each of these in its own Python."""

import asyncio
import contextlib
import functools
import hashlib
import multiprocessing
import os
import signal
import socket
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

if "OTHER_NODES" in os.environ:
    # Each worker imports this file, and under a name of its own it is on a node of its own.
    socket.gethostname = lambda: f"node{os.getpid()}"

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
    with dask.config.set({"ucx-dask.key-dir": "other"}):
        keys.context(keys.path(), False)
        return keys.path()


def local_cluster(processes):
    options = {"protocol": "tls+ucx", "processes": processes == "nannies", **QUIET}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert not any(client.run(has_loaded_ucx).values()) or processes != "nannies"
        assert client.submit(abs, -1).result() == 1 and not has_loaded_ucx()
        assert ucx_bytes_of_an_exchange(client) >= 8 * MIB
        # The result has come through the scheduler, which lives in this process.
        assert ucx_dask.status()["received"]["ucx"] >= 16 * MIB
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
        assert ucx_bytes_of_an_exchange(client) >= 8 * MIB
    assert not keys.path().exists()


@contextlib.contextmanager
def started(*arguments, prefix=()):
    with open("log", "a") as log:
        command = [*prefix, sys.executable, "-m", "dask", *arguments]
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
            assert ucx_bytes_of_an_exchange(client) >= 8 * MIB


def every_way_that_data_takes():
    import dask.array

    def through_ucx(work):
        def sent():
            workers = client.run(ucx_dask.traffic).values()
            return ucx_dask.traffic()["ucx"] + sum(each["ucx"] for each in workers)

        before = sent()
        assert work()
        return sent() - before

    class Store:
        def swap(self, new):
            old, self.value = getattr(self, "value", None), new
            return old

    def fetch_from_within_a_task():
        with distributed.worker_client() as inner:
            return zlib.crc32(inner.submit(array, 4 * MIB, 3, workers=[first]).result())

    options = {"protocol": "tls+ucx", **QUIET}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        (first, second), value = client.nthreads(), array(4 * MIB, 3)
        for direct, hops in ((False, 2), (True, 1)):
            future = client.submit(array, 4 * MIB, 3)
            gather = functools.partial(client.gather, future, direct=direct)
            assert through_ucx(lambda g=gather: (g() == value).all()) == hops * 4 * MIB
            scatter = functools.partial(client.scatter, value, hash=False, direct=direct)
            assert through_ucx(scatter) == hops * 4 * MIB
        rows = dask.array.from_array(value.reshape(2048, 2048), (256, -1)).persist()
        columns = rows.rechunk((-1, 1024), method="p2p")
        distributed.wait(rows)
        assert through_ucx(lambda: distributed.wait(columns.persist())) >= MIB
        assert (columns.compute() == value.reshape(2048, 2048)).all()
        actor = client.submit(Store, actor=True).result()
        actor.swap(value).result()
        assert through_ucx(lambda: (actor.swap(None).result() == value).all()) >= 4 * MIB
        within = client.submit(fetch_from_within_a_task, workers=[second])
        assert within.result() == zlib.crc32(value)
        assert not any(each["fallbacks"] for each in client.run(ucx_dask.status).values())


def a_shuffle():
    import dask.dataframe
    import pandas

    table = pandas.DataFrame({"key": array(MIB, 1), "value": numpy.arange(MIB)})
    options = {"protocol": "tls+ucx", **QUIET}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        parts = dask.dataframe.from_pandas(table, npartitions=4).persist()
        shuffled = parts.shuffle("key", shuffle_method="p2p")
        assert sum(shuffled.map_partitions(lambda part: part.key.nunique()).compute()) == 255
        assert shuffled.compute().sort_values("value").equals(table)
        for worker, status in client.run(ucx_dask.status).items():
            (other,) = set(client.nthreads()) - {worker}
            assert status["peers"][other]["sent"]["ucx"] > MIB and not status["fallbacks"]


GUEST = """
import sys, zlib, distributed, numpy
with distributed.Client(sys.argv[1]) as client:
    value = numpy.arange(1 << 20)
    assert client.submit(zlib.crc32, client.scatter(value)).result() == zlib.crc32(value)
    assert (client.submit(numpy.arange, 1 << 20).result() == value).all()
assert "libucp" not in open("/proc/self/maps").read()
"""


def a_client_on_tls_alone(path, kind):
    """`path` is that client's PYTHONPATH."""
    options = {"protocol": "tls+ucx", **QUIET, "n_workers": 1}
    with distributed.LocalCluster(**options) as cluster:
        command = [sys.executable, "-c", GUEST, cluster.scheduler_address]
        subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, check=True, timeout=100)
        (fallback,) = ucx_dask.status()["fallbacks"]
        assert (fallback["kind"], fallback["is_fault"]) == (kind, False)


LAST_WORDS = """
import pathlib, sys, distributed
client = distributed.Client(sys.argv[1])
client.submit(len, bytes(1 << 20)).result()
distributed.fire_and_forget(client.submit(pathlib.Path("sent").write_bytes, bytes(1 << 20)))
"""


def what_a_client_sends_as_it_exits_arrives():
    with distributed.LocalCluster(protocol="tls+ucx", **{**QUIET, "n_workers": 1}) as cluster:
        # The graph then waits in the client's queue until Dask closes it, at the exit.
        late = "import distributed.batched as b; honest = b.BatchedSend.__init__\n"
        late += "b.BatchedSend.__init__ = lambda self, **_: honest(self, interval='1s')\n"
        command = [sys.executable, "-c", late + LAST_WORDS, cluster.scheduler_address]
        subprocess.run(command, check=True, timeout=60)
        for _ in range(100):
            if Path("sent").exists():
                return
            time.sleep(0.1)
        raise AssertionError("the task never ran")


def move_for_ever(address, direction, ready):
    with distributed.Client(address) as client:
        value = array(SIZE // 4, 1)
        future = client.scatter(value, hash=False)
        future.result()
        ready.set()
        while True:
            future.result() if direction == "gather" else client.scatter(value, hash=False)


def the_scheduler_outlives_its_clients(rounds):
    """Each client moves data all the time, so a signal at a random moment meets a transfer."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["__main__", "ucx_dask.backend"])
    moments, file = numpy.random.default_rng(0), ["--scheduler-file", "scheduler.json"]
    with started("scheduler", "--protocol", "tls+ucx", *file), started("worker", *file):
        client = distributed.Client(scheduler_file="scheduler.json")
        client.wait_for_workers(1, timeout=100)
        pid = client.run_on_scheduler(os.getpid)
        for number in range(int(rounds)):
            direction, ready = ("gather", "scatter")[number % 2], processes.Event()
            arguments = client.scheduler.address, direction, ready
            victim = processes.Process(target=move_for_ever, args=arguments, daemon=True)
            victim.start()
            assert ready.wait(100)
            time.sleep(moments.uniform(0, 0.1))
            os.kill(victim.pid, signal.SIGSTOP if number % 4 > 1 else signal.SIGKILL)
            for _ in range(2):
                value, before = array(SIZE // 4, number), ucx_dask.traffic()["ucx"]
                assert zlib.crc32(client.scatter(value, hash=False).result()) == zlib.crc32(value)
                assert ucx_dask.traffic()["ucx"] - before == value.nbytes
                victim.kill()
            victim.join()
        status = client.run_on_scheduler(ucx_dask.status)
        assert client.run_on_scheduler(os.getpid) == pid
        assert not any(each["is_fault"] for each in status["fallbacks"])
        client.close()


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
    from ucx_dask import message

    def watched_array(size):
        message.host_array, target = honest, numpy.zeros(size, "u1")

        def watch():
            while not target[0]:
                time.sleep(0.0002)
            fault()
            Path(proof).write_text("" if target[-1] else "within")

        threading.Thread(target=watch, daemon=True).start()
        return target.data

    honest, message.host_array = message.host_array, watched_array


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
    # The winner pauses, so that the others read the file as it was when it appeared.
    os.link = lambda *paths, link=os.link: link(*paths) or time.sleep(0.5)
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
        with dask.config.set({"ucx-dask.key-dir": directory}):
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
        Path(name).mkdir(0o700)
        Path(name, "key.pem").write_bytes(content)
        Path(name, "key.pem").chmod(0o640 if name == "open" else 0o600)
        expected = "Other users can read" if name == "open" else "is damaged"
        assert expected in error_under(name) and f"/{name}/key.pem" in error_under(name)
        assert Path(name, "key.pem").read_bytes() == content
    assert f"Set {keys.VARIABLE}" in error_under("/proc/no-home")
    assert error_under(" ~/typed by hand/ ") is None and Path("typed by hand/key.pem").exists()


def the_key_admits_its_holder(*variables):
    async def main():
        accepted = asyncio.Queue()
        async with distributed.comm.listen("tls+ucx://127.0.0.1:0", accepted.put) as listener:
            ends = await distributed.comm.connect(listener.contact_address), await accepted.get()
            await ends[0].write("hello")
            assert await ends[1].read() == "hello"
            await asyncio.gather(*(end.close() for end in ends))

    os.environ.update(each.split("=") for each in variables)
    asyncio.run(main())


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
            with dask.config.set({"ucx-dask.key-dir": "other"}):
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
