"""What using the protocol does to a process, and what a process's limits do to the protocol.

These use only what users see of it.
"""

import asyncio
import contextlib
import copyreg
import ctypes
import os
import resource
import signal
import ssl
import subprocess
import sys
import time
import warnings
from pathlib import Path

import distributed
import psutil
import ucx_dask
from cluster_scenarios import MIB, QUIET, array, started, ucx_bytes_of_an_exchange
from distributed.comm import connect, listen
from distributed.protocol import to_serialize


@contextlib.contextmanager
def two_workers(**options):
    with distributed.LocalCluster(protocol="tls+ucx", **{**QUIET, **options}) as cluster:
        with distributed.Client(cluster) as client:
            yield client


@contextlib.contextmanager
def our_warnings():
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        yield lambda: time.sleep(0.5) or [str(w.message) for w in shown if "ucx" in str(w.message)]


def doors():
    """Returns the ports that this process listens on, and its System V segments."""
    ports = {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}
    return ports, Path("/proc/sysvipc/shm").read_text().count(f" {os.getpid()} ")


def ucx_opens_no_door():
    def modes_of_shared_memory():
        files = [f for f in Path("/proc/self/fd").iterdir() if "ucx_shm" in str(f.resolve())]
        return {file.stat().st_mode & 0o077 for file in files}

    with two_workers() as client:
        before = client.run(doors)
        assert ucx_bytes_of_an_exchange(client) >= 8 * MIB
        if "DASK_UCX_DASK__UCX_TCP" in os.environ:
            assert all(after[0] > before[w][0] for w, after in client.run(doors).items())
        else:
            assert client.run(doors) == before
        assert list(client.run(modes_of_shared_memory).values()) == [{0}, {0}]


def signals_and_environment():
    handlers = {}
    for number in signal.valid_signals():
        action = (ctypes.c_size_t * 32)()
        ctypes.CDLL(None).sigaction(number, None, action)
        handlers[number] = action[0]
    return handlers, subprocess.check_output(["env"]), dict(os.environ)


def loading_ucx_changes_nothing(version):
    with two_workers() as client:
        before = [client.run(signals_and_environment), signals_and_environment()]
        assert ucx_bytes_of_an_exchange(client) >= 8 * MIB
        assert [client.run(signals_and_environment), signals_and_environment()] == before
        loaded = client.run(lambda: sys.modules["ucxx"].__ucx_version__)
        assert all(each.startswith(version) for each in loaded.values()), loaded


def what_the_user_has_set_wins():
    with two_workers() as client:
        before = client.run(signals_and_environment)
        ucx_bytes_of_an_exchange(client)
        for worker, (handlers, *environment) in client.run(signals_and_environment).items():
            assert handlers[signal.SIGUSR2] != before[worker][0][signal.SIGUSR2]
            assert environment == list(before[worker][1:])


def live_settings(imports_first):
    """Prints UCX's own account of the settings of a worker's context."""

    def of_context():
        (engine,) = sys.modules["ucx_dask.engine"].all_engines()
        return engine.drivers[False].adapter._context.config

    with two_workers(memory_limit="800MiB") as client:
        if imports_first == "True":
            client.run(lambda: bool(__import__("ucxx")))
        ucx_bytes_of_an_exchange(client)
        for name, value in client.run(of_context).popitem()[1].items():
            print(f"{name}={value}")


def dasks_serializers_and_a_users_context_stay():
    from distributed.protocol import cuda, dask_deserialize, dask_serialize

    registries = dask_serialize, dask_deserialize, cuda.cuda_serialize, cuda.cuda_deserialize

    def state():
        lazy = [each._lazy[name] for each in registries for name in ("cupy", "cupyx", "rmm")]
        return lazy, dict(copyreg.dispatch_table), [c.sslsocket_class for c in contexts]

    async def use_the_protocol():
        accepted = asyncio.Queue()
        async with listen(
            "tls+ucx://127.0.0.1:0", accepted.put, ssl_context=contexts[0]
        ) as server:
            near = await connect(server.contact_address, ssl_context=contexts[1])
            far = await accepted.get()
            await near.write(to_serialize(bytes(MIB)))
            assert await far.read() == bytes(MIB)
            await asyncio.gather(near.close(), far.close())

    import cupy  # noqa: F401

    contexts = [ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)]
    contexts[1].check_hostname = False
    for context in contexts:
        context.load_cert_chain("key.pem")
        context.load_verify_locations("key.pem")
    before = state()
    asyncio.run(use_the_protocol())
    lazy, pickles, classes = state()
    # Cython's modules register their own types.
    ours = [kind for kind in pickles.keys() - before[1].keys() if "cupy" in kind.__module__]
    assert (lazy, ours, classes) == (before[0], [], before[2])


def an_aborted_comm_harms_no_other():
    def add_handlers(dask_worker):
        async def large(seconds):
            await asyncio.sleep(seconds)
            return {"data": to_serialize(array(8 * MIB, 1))}

        dask_worker.handlers["large"] = large

    async def call_and_abort(dask_worker, peer):
        under_way = asyncio.ensure_future(dask_worker.rpc(peer).large(seconds=3))
        for pause in (0, 0.01, 0.1, 0.3):
            channel = await connect(peer)
            await channel.write({"op": "large", "seconds": 0})
            await asyncio.sleep(pause)
            channel.abort()
        return bool(((await under_way)["data"] == array(8 * MIB, 1)).all())

    with our_warnings() as warned, two_workers() as client:
        first, second = client.nthreads()
        client.run(add_handlers)
        assert ucx_bytes_of_an_exchange(client) >= 8 * MIB
        before = client.run(ucx_dask.traffic)[first]["ucx"]
        assert client.run(call_and_abort, peer=first, workers=[second]) == {second: True}
        assert client.run(ucx_dask.traffic)[first]["ucx"] >= before + 8 * MIB and not warned()


def leave_free(count, dask_worker):
    """Takes all of the worker's descriptors but `count`. None gives them back."""
    taken = vars(dask_worker).setdefault("taken", [])
    # Its monitor needs some.
    for name in ("monitor", "memory_monitor"):
        dask_worker.periodic_callbacks[name].stop()
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    with contextlib.suppress(OSError):
        while True:
            taken.append(os.dup(0))
    for _ in range(len(taken) if count is None else count):
        os.close(taken.pop())


def few_descriptors(end):
    def retry_at_once():
        vars(sys.modules.get("ucx_dask.peer", ucx_dask))["SECONDS_BEFORE_EARLY_RETRY"] = 0

    def takes_ucx(size=MIB):
        before = client.run(ucx_dask.traffic)[first]["ucx"]
        made = client.submit(bytes, size, workers=[first], pure=False)
        assert client.submit(len, made, workers=[second]).result(timeout=30) == size
        return client.run(ucx_dask.traffic)[first]["ucx"] > before

    with our_warnings() as warned, two_workers() as client:
        first, second = pair = list(client.nthreads())
        pids, short = client.run(os.getpid), [pair[end == "receiver"]]
        client.run(retry_at_once)
        takes_ucx(size=1)
        for count in range(100):
            client.run(leave_free, count, workers=short)
            if takes_ucx():
                break
        assert 12 < count < 99 and [text for text in warned() if "Raise `ulimit -n`" in text]
        client.run(leave_free, 0, workers=short)
        takes_ucx(size=8 * MIB)
        client.run(leave_free, None, workers=short)
        assert takes_ucx() and client.run(os.getpid) == pids
        assert client.run(ucx_dask.status)[first]["peers"][second]["cause"] is None


def workers_in_user_namespaces_of_their_own():
    with our_warnings() as warned, two_workers(n_workers=0) as client:
        worker = ["worker", "--no-nanny", client.scheduler.address]
        apart = {"prefix": ["unshare", "--map-root-user"]}
        with started(*worker, **apart), started(*worker, **apart):
            client.wait_for_workers(2, timeout=100)
            sent = ucx_bytes_of_an_exchange(client)
            if "UCX_POSIX_USE_PROC_LINK" in os.environ:
                assert sent >= 8 * MIB and not warned()
            else:
                (warning,) = warned()
                assert "different user or process namespaces" in warning, warning
                assert "UCX_POSIX_USE_PROC_LINK=n and UCX_TLS=^cma" in warning


def an_address_with_no_scheme():
    with two_workers(n_workers=0) as client:
        try:
            distributed.Client(client.scheduler.address.partition("://")[2], timeout=5)
        except Exception as error:
            print(error)


def the_backend_is_loaded():
    try:
        distributed.comm.registry.get_backend("tls+ucx")
    except ImportError as error:
        print(error)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
