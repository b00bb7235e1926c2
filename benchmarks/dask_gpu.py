"""Times CuPy arrays of 64 MiB between two Dask workers, on tls+ucx:// and tcp:// in turns."""

import argparse
import contextlib
import importlib.util
import statistics
import time
from typing import Any, Dict, List

ARRAYS_EACH_WAY, SIZE = 4, 64 << 20
# A protocol, and the allocator of CuPy's that its workers have. tcp:// is the base.
ROUTES = {
    "tcp://": ("tcp", None),
    "tls+ucx://, by CUDA IPC": ("tls+ucx", None),
    "tls+ucx://, through the host": ("tls+ucx", "malloc_async"),
}


def prepare(allocator: Any) -> None:
    import cupy
    from ucx_dask import gpu_serializers

    # With this, tcp:// too can send CuPy's arrays without numba.
    gpu_serializers.stand_in_for_numba()
    if allocator:
        cupy.cuda.set_allocator(getattr(cupy.cuda, allocator))


def on_gpu() -> Any:
    import cupy

    return cupy.ones(SIZE, "u1")


def exchange(client: Any) -> float:
    import distributed

    senders = list(client.nthreads()) * ARRAYS_EACH_WAY
    arrays = [client.submit(on_gpu, workers=[sender], pure=False) for sender in senders]
    distributed.wait(arrays)
    start = time.perf_counter()
    ends = zip(arrays, reversed(senders))
    lasts = [client.submit(lambda a: int(a[-1]), array, workers=[to]) for array, to in ends]
    assert client.gather(lasts) == [1] * len(arrays)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    if not importlib.util.find_spec("cupy"):
        return print("dask_gpu.py is left out: it needs CuPy and a GPU.")
    import distributed

    options: Dict[str, Any] = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    times: Dict[str, List[float]] = {route: [] for route in ROUTES}
    with contextlib.ExitStack() as held:
        clients = []
        for protocol, allocator in ROUTES.values():
            cluster = held.enter_context(distributed.LocalCluster(protocol=protocol, **options))
            clients.append(held.enter_context(distributed.Client(cluster)))
            clients[-1].run(prepare, allocator)
        for _ in range(1 + rounds):
            for found, client in zip(times.values(), clients):
                found.append(exchange(client))
    for route, found in times.items():
        ratios = [ours / base for ours, base in zip(found[1:], times["tcp://"][1:])]
        print(
            f"{route:30}{statistics.median(found[1:]):8.3f} s"
            f"{statistics.median(ratios):7.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
