"""CuPy's arrays in real clusters. test_gpu.py runs each of these in its own Python."""

import contextlib
import os
import pickle
import sys
import time
import types
import warnings

import cupy
import distributed
import numpy
import ucx_dask
from cluster_scenarios import MIB, QUIET, array, started

SIZE = 8 * MIB


def on_gpu(size, seed):
    return cupy.asarray(array(size, seed))


def is_as_made(value, seed):
    """At once, as a task on another stream would see it, and after all earlier kernels too."""
    views = value.get(), cupy.asnumpy(value)
    return type(value) is cupy.ndarray and all((view == array(SIZE, seed)).all() for view in views)


def nested(seed):
    """Dask does not look into this, and pickles it whole."""
    return types.SimpleNamespace(array=on_gpu(SIZE, seed))


def direct_bytes():
    return sys.modules["ucx_dask.gpu"].bytes_sent


def exchange(client, sender, receiver, seed):
    made = client.submit(on_gpu, SIZE, seed, workers=[sender])
    assert client.submit(is_as_made, made, seed, workers=[receiver]).result(timeout=100)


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


def shapes():
    square = array(4 * MIB, 1).view("f4").reshape(1024, 1024)
    hosts = [square, square.T, array(MIB + 3, 2), array(7, 3), array(0, 4), numpy.array(2j)]
    return hosts, (slice(None, None, 3), slice(1, None, 2))


def of_every_shape():
    hosts, gaps = shapes()
    return (*map(cupy.asarray, hosts), cupy.asarray(hosts[0])[gaps], array(MIB, 5))


def are_of_every_shape(values):
    hosts, gaps = shapes()
    *arrays, beside = values
    for value, host in zip(arrays, [*hosts, hosts[0][gaps]], strict=True):
        assert type(value) is cupy.ndarray and (value.shape, value.dtype) == (
            host.shape,
            host.dtype,
        )
        assert value.get().tobytes() == host.tobytes()
    return numpy.array_equal(beside, array(MIB, 5))


def without_dask_cuda():
    two = [{"CUDA_VISIBLE_DEVICES": order} for order in ("0,1", "1,0")]
    with workers_with(*two) as (client, (first, second), warned):
        # The later ones land in memory that the pool has had back.
        for seed in range(4):
            exchange(client, first, second, seed)
        assert (
            4 * SIZE
            <= client.run(direct_bytes)[first]
            <= client.run(ucx_dask.traffic)[first]["ucx"]
        )
        made = client.submit(of_every_shape, workers=[second])
        assert client.submit(are_of_every_shape, made, workers=[first]).result(timeout=100)
        assert client.run(direct_bytes)[second] > 9 * MIB
        assert are_of_every_shape(made.result())
        made = client.submit(lambda: {"n": 3, "x": on_gpu(SIZE, 7)}, workers=[first])
        assert client.submit(lambda d: is_as_made(d["x"], 7), made, workers=[second]).result(100)
        assert client.run(direct_bytes)[first] >= 5 * SIZE and not warned()
        made = client.submit(nested, 5, workers=[first])
        assert client.submit(lambda x: is_as_made(x.array, 5), made, workers=[second]).result(100)
        assert is_as_made(client.submit(nested, 6).result().array, 6)
        assert b"ucx_dask" not in client.submit(pickle.dumps, made, workers=[first]).result()
        assert client.submit(is_as_made, client.scatter(on_gpu(SIZE, 9)), 9).result(timeout=100)
        (warning,) = warned()
        assert "inside an object that Dask pickles" in warning and "ucx-py-check" not in warning


def as_cudfs():
    import cudf

    def passed(size):
        made = client.submit(cudf.DataFrame, size, workers=[first])
        return client.submit(len, made, workers=[second]).result(timeout=100)

    with workers_with({}, {}) as (client, (first, second), warned):
        exchange(client, first, second, 1)
        assert passed(100) == 100 and not warned()
        assert passed(SIZE) == SIZE and passed(MIB) == MIB
        (warning,) = warned()
        assert "they are cuDF's" in warning


def through_the_host(cause):
    with workers_with({}, {}) as (client, (first, second), warned):
        for seed in range(3):
            exchange(client, first, second, seed)
        (warning,) = warned()
        assert cause in warning, warning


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
        inside = client.submit(nested, 3, workers=[first])
        use = client.submit(lambda x: x.array.sum(), inside, workers=[lacking])
        assert "cannot put it on a GPU" in error_of(use)
        # This client has no GPU either.
        assert "cudaErrorNoDevice" in error_of(client.submit(on_gpu, SIZE, 2, workers=[first]))
        passed_on = client.submit(lambda x: x, made, workers=[lacking])
        assert client.submit(is_as_made, passed_on, 1, workers=[last]).result(timeout=60)


def between_dask_cudas_workers(client):
    client.wait_for_workers(2, timeout=100)
    first, second = client.nthreads()
    assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["0,1", "1,0"]
    exchange(client, first, second, 1)
    exchange(client, second, first, 2)
    assert all(count >= SIZE for count in client.run(direct_bytes).values())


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
