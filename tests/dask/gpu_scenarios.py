"""GPU objects in real clusters. test_gpu.py runs each of these in its own Python.

All but those that count the mock driver's calls also run on a real GPU, with the real CuPy.
"""

import collections
import contextlib
import ctypes
import os
import pickle
import sys
import time
import types
import warnings
from pathlib import Path

import cupy
import distributed
import numpy
import ucx_dask
from cluster_scenarios import MIB, QUIET, array, started
from ucx_dask import adapters, cuda, limits

SIZE = 8 * MIB
IS_MOCK = "MOCK_GPU_DIR" in os.environ
TWO_GPUS = [{"CUDA_VISIBLE_DEVICES": order if IS_MOCK else "0"} for order in ("0,1", "1,0")]


def on_gpu(size, seed):
    return cupy.asarray(array(size, seed))


def is_as_made(value, seed, size=SIZE):
    """At once, as a task on another stream would see it, and after all earlier kernels too."""
    views = value.get(), cupy.asnumpy(value)
    return type(value) is cupy.ndarray and all((view == array(size, seed)).all() for view in views)


def nested(seed):
    """Dask does not look into this, and would pickle it whole."""
    small = on_gpu(100, seed + 1)
    return types.SimpleNamespace(array=on_gpu(SIZE, seed), beside=array(MIB, seed), small=small)


def direct_bytes(client):
    return {name: each["sent_from_gpu"] for name, each in client.run(ucx_dask.status).items()}


def exchange(client, sender, receiver, seed, size=SIZE):
    made = client.submit(on_gpu, size, seed, workers=[sender])
    assert client.submit(is_as_made, made, seed, size, workers=[receiver]).result(timeout=100)


@contextlib.contextmanager
def workers_with(*environs):
    """Gives the client, the workers' addresses, and the warnings of tls+ucx that it has shown."""
    with contextlib.ExitStack() as held:
        shown = held.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("default")
        cluster = distributed.LocalCluster(protocol="tls+ucx", **{**QUIET, "n_workers": 0})
        for name, environ in enumerate(environs):
            cluster.worker_spec[name] = {
                "cls": distributed.Nanny,
                "options": {**cluster.new_spec["options"], "env": environ},
            }
        held.enter_context(cluster).scale(len(environs))
        client = held.enter_context(distributed.Client(cluster))
        client.wait_for_workers(len(environs), timeout=100)
        names = client.run(lambda dask_worker: dask_worker.name)

        def warned():
            time.sleep(0.5)
            return [str(each.message) for each in shown if "tls+ucx" in str(each.message)]

        yield client, sorted(names, key=names.get), warned


def calls_during(client, worker, work):
    """Counts the worker's calls of the mock driver. Those in its event loop count apart."""
    log, pid = Path(os.environ["MOCK_GPU_DIR"], "calls"), str(client.run(os.getpid)[worker])
    log.write_text("")
    work()
    rows = [row.split() for row in log.read_text().splitlines()]
    return collections.Counter(
        "in the loop" if thread == pid else what
        for what, process, thread in rows
        if process == pid
    )


def shapes():
    square = array(4 * MIB, 1).view("f4").reshape(1024, 1024)
    hosts = [square, square.T, array(MIB + 3, 2), array(7, 3), array(0, 4), numpy.array(2j)]
    if IS_MOCK:
        hosts.append(array(MIB, 6).view([("x", "i4"), ("y", "u4")]))
    return hosts, (slice(None, None, 3), slice(1, None, 2))


def of_every_shape():
    hosts, gaps = shapes()
    return (*map(cupy.asarray, hosts), cupy.asarray(hosts[0])[gaps], array(MIB, 5))


def are_of_every_shape(values):
    hosts, gaps = shapes()
    *arrays, beside = values
    for value, host in zip(arrays, [*hosts, hosts[0][gaps]], strict=True):
        assert type(value) is cupy.ndarray
        assert (value.shape, value.dtype) == (host.shape, host.dtype)
        assert value.get().tobytes() == host.tobytes()
    return numpy.array_equal(beside, array(MIB, 5))


def is_nested_as_made(value, seed):
    assert is_as_made(value.small, seed + 1, 100)
    return is_as_made(value.array, seed) and value.beside.flags.writeable


def without_dask_cuda():
    with workers_with(*TWO_GPUS) as (client, (first, second), warned):
        # The later ones land in memory that the pool has had back.
        for seed in range(4):
            exchange(client, first, second, seed)
        assert direct_bytes(client)[first] == 4 * SIZE
        made = client.submit(of_every_shape, workers=[second])
        assert client.submit(are_of_every_shape, made, workers=[first]).result(timeout=100)
        assert direct_bytes(client)[second] > 9 * MIB
        assert are_of_every_shape(made.result())
        made = client.submit(lambda: {"n": 3, "x": on_gpu(SIZE, 7)}, workers=[first])
        assert client.submit(lambda d: is_as_made(d["x"], 7), made, workers=[second]).result(100)
        made = client.submit(nested, 5, workers=[first])
        assert client.submit(is_nested_as_made, made, 5, workers=[second]).result(100)
        assert direct_bytes(client)[first] == 6 * SIZE
        assert is_as_made(client.submit(nested, 6).result().array, 6)
        assert b"ucx_dask" not in client.submit(pickle.dumps, made, workers=[first]).result()
        assert client.submit(is_as_made, client.scatter(on_gpu(SIZE, 9)), 9).result(timeout=100)
        assert not warned()


class Table:
    """It describes itself through Dask's `cuda` family, as cuDF's frames do."""

    def __init__(self, seed):
        import rmm

        self.column = rmm.DeviceBuffer.to_device(array(SIZE, seed))
        self.mask = rmm.DeviceBuffer.to_device(array(100, seed))
        self.index, self.names = on_gpu(SIZE, seed), array(MIB, seed)

    def __reduce__(self):
        raise TypeError("a Table must not be pickled")

    def is_as_made(self, seed):
        import rmm

        assert type(self.column) is type(self.mask) is rmm.DeviceBuffer
        assert self.column.tobytes() == array(SIZE, seed).tobytes()
        assert self.mask.tobytes() == array(100, seed).tobytes()
        return is_as_made(self.index, seed) and (self.names == array(MIB, seed)).all()


def register_the_table():
    import gpu_scenarios
    from distributed.protocol import register_generic
    from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

    register_generic(gpu_scenarios.Table, "cuda", cuda_serialize, cuda_deserialize)


def what_describes_itself_as_cudf_does():
    import gpu_scenarios
    import rmm

    with workers_with(*TWO_GPUS) as (client, (first, second), warned):
        client.run(register_the_table)
        made = client.submit(gpu_scenarios.Table, 3, workers=[first])
        assert client.submit(lambda t: t.is_as_made(3), made, workers=[second]).result(100)
        made = client.submit(lambda: rmm.DeviceBuffer.to_device(array(SIZE, 4)), workers=[first])
        arrived = client.submit(lambda b: b.tobytes(), made, workers=[second]).result(100)
        assert arrived == array(SIZE, 4).tobytes()
        assert direct_bytes(client)[first] == 3 * SIZE and not warned()


def a_message_costs_one_wait_and_none_in_the_loop():
    def move_twenty(seed):
        sizes = [MIB // 4, 100] * 10
        made = client.submit(lambda: [on_gpu(size, seed) for size in sizes], workers=[first])
        assert client.submit(len, made, workers=[second]).result(timeout=100) == 20

    with workers_with(*TWO_GPUS) as (client, (first, second), _):
        exchange(client, first, second, 1)
        for seed, worker in enumerate([first, second]):
            calls = calls_during(client, worker, lambda seed=seed: move_twenty(seed))
            assert calls.pop("copy") <= 20 and calls == {"wait": 1}, calls


def use_allocator(name):
    if IS_MOCK:
        os.environ["MOCK_ALLOCATOR"] = name
    else:
        pools = {"managed": cupy.cuda.malloc_managed, "async": cupy.cuda.malloc_async}
        cupy.cuda.set_allocator(pools[name])


def through_the_host(cause, allocator=None, end=None):
    """`end` is the number of the worker that has that allocator."""
    size = 32 * MIB
    with workers_with(*TWO_GPUS) as (client, (first, second), warned):
        if allocator:
            client.run(use_allocator, allocator, workers=[(first, second)[int(end)]])
        exchange(client, first, second, 0, size)
        for seed, worker in enumerate([first, second], 1):

            def work(seed=seed):
                exchange(client, first, second, seed, size)

            calls = calls_during(client, worker, work) if IS_MOCK else work()
            # The task that verifies the array makes two copies of its own.
            assert not IS_MOCK or calls["copy"] <= 3 and not calls["in the loop"], calls
        (warning,) = warned()
        status = client.run(ucx_dask.status)[first]["peers"][second]
        (fallback,) = status["gpu_fallbacks"]
        assert cause in warning and cause in fallback["text"], warning
        assert (status["sent_from_gpu"], fallback["bytes"]) == (0, 3 * size)


def error_of(future):
    try:
        future.result(timeout=60)
    except (TypeError, AttributeError, RuntimeError) as error:
        return str(error)


def to_a_worker_that_cannot_hold_it(variable, value, cause):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    gpu = {"CUDA_VISIBLE_DEVICES": "0"}
    with workers_with(gpu, {**gpu, variable: value}, gpu) as (client, (first, lacking, last), _):
        made = client.submit(on_gpu, SIZE, 1, workers=[first])
        for use in (lambda x: x.sum(), lambda x: 1 + x, lambda x: x[0], numpy.sum, numpy.asarray):
            error = error_of(client.submit(use, made, workers=[lacking]))
            assert "cannot put it on a GPU" in error and cause in error, error
        on_host = client.submit(lambda x: x.get(), made, workers=[lacking])
        assert numpy.array_equal(on_host.result(), array(SIZE, 1))
        # As when Dask spills it to disk.
        spilled = client.submit(lambda x: pickle.loads(pickle.dumps(x)), made, workers=[lacking])
        assert client.submit(is_as_made, spilled, 1, workers=[last]).result(timeout=60)
        inside = client.submit(nested, 3, workers=[first])
        use = client.submit(lambda x: x.array.sum(), inside, workers=[lacking])
        assert "cannot put it on a GPU" in error_of(use)
        # This client has no GPU either.
        assert "cudaErrorNoDevice" in error_of(client.submit(on_gpu, SIZE, 2, workers=[first]))


def our_calls_keep_to_their_own_memory_and_context():
    driver, context, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t()
    probe, base = cuda.ProbeBuffers(MIB), ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(context))
    assert not context and not probe.has_arrived()
    source = ctypes.c_void_p(probe.source.pointer)
    driver.cuMemGetAddressRange_v2(ctypes.byref(base), ctypes.byref(size), source)
    assert base.value <= probe.target.pointer <= base.value + size.value - MIB
    assert cuda.bind_own_device() and not driver.cuCtxGetCurrent(ctypes.byref(context)) and context


def gpudirect_needs_cuda_copy_too():
    adapters.Adapter._adapters_take_gpu_memory = lambda *_: True
    for is_worker in (False, True):
        assert (
            adapters.start(False, is_worker, limits.Pinning.of(1 << 30)).has_gpudirect == is_worker
        )


def only_workers_take_a_context():
    """A worker has its context before UCX starts, though no task of its own has used the GPU."""

    def has_context():
        driver, flags, is_active = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
        driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(is_active))
        return bool(is_active.value)

    with workers_with(*TWO_GPUS) as (client, (first, second), _):
        assert not any(client.run(has_context).values())
        made = client.submit(array, SIZE, 1, workers=[first])
        assert len(client.submit(lambda x: x, made, workers=[second]).result()) == SIZE
        assert ucx_dask.status()["received"]["ucx"] >= SIZE and not has_context()
        assert "cuda" not in str(ucx_dask.status()["ucx"]["transports"])
        assert all(client.run(has_context).values())


def between_dask_cudas_workers(client):
    client.wait_for_workers(2, timeout=100)
    first, second = client.nthreads()
    assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["0,1", "1,0"]
    exchange(client, first, second, 1)
    exchange(client, second, first, 2)
    assert all(count >= SIZE for count in direct_bytes(client).values())


def local_cuda_cluster():
    import dask_cuda

    # The limit makes it spill each array to the host, and fetch it back.
    options = {"dashboard_address": "127.0.0.1:0", "device_memory_limit": MIB}
    with dask_cuda.LocalCUDACluster(protocol="tls+ucx", **options) as cluster:
        between_dask_cudas_workers(cluster.get_client())


def dask_cuda_worker():
    options = {**QUIET, "n_workers": 0}
    with distributed.LocalCluster(protocol="tls+ucx", **options) as cluster:
        with started("cuda", "worker", cluster.scheduler_address):
            between_dask_cudas_workers(cluster.get_client())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
