"""CuPy arrays of 64 MiB between two Dask workers: tls+ucx:// beside tcp://, in turns.

It needs a real GPU. Run it in a Python that has CuPy, the binding and ucx_dask.
"""

import argparse
import contextlib
import importlib.util
import statistics
import time
from typing import Any, Dict, List

ARRAYS_EACH_WAY, SIZE = 4, 64 << 20


def on_gpu() -> Any:
    import cupy

    return cupy.ones(SIZE, "u1")


def exchange(client: Any) -> float:
    import distributed

    pair = list(client.nthreads())
    ends = [(pair[index % 2], pair[1 - index % 2]) for index in range(2 * ARRAYS_EACH_WAY)]
    arrays = [client.submit(on_gpu, workers=[sender], pure=False) for sender, _ in ends]
    distributed.wait(arrays)
    start = time.perf_counter()
    sums = [client.submit(lambda a: int(a.sum()), a, workers=[e[1]]) for a, e in zip(arrays, ends)]
    assert client.gather(sums) == [SIZE] * len(ends)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    if not importlib.util.find_spec("cupy"):
        return print("dask_gpu.py is left out: it needs CuPy and a GPU.")
    import distributed

    options: Dict[str, Any] = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    # With this, tcp:// too can send CuPy's arrays without numba.
    options["preload"] = ["ucx_dask.backend"]
    times: Dict[str, List[float]] = {"tcp": [], "tls+ucx": []}
    with contextlib.ExitStack() as held:
        clusters = [
            held.enter_context(distributed.LocalCluster(protocol=p, **options)) for p in times
        ]
        for _ in range(1 + rounds):
            for found, cluster in zip(times.values(), clusters):
                found.append(exchange(cluster.get_client()))
    medians = {protocol: statistics.median(found[1:]) for protocol, found in times.items()}
    for protocol, seconds in medians.items():
        print(f"{protocol:9}{seconds:8.3f} s{medians['tcp'] / seconds:7.1f} times as fast as tcp")


if __name__ == "__main__":
    main()
