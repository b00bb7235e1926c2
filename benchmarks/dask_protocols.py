"""Times two Dask workers and their client on tls+ucx:// and tcp://, in interleaved rounds."""

import argparse
import json
import os
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Dict, List

PROTOCOLS = ("tcp", "tls+ucx")
REPEATS, IDLE_SECONDS = 5, 10.0
ARRAYS, SIZE = 8, 32 << 20
# A task's calls that hold the GIL last this long.
GIL_SECONDS = 0.05

Figures = Dict[str, float]


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def made(client: Any, workers: List[str], size: int) -> List[Any]:
    import distributed
    import numpy

    arrays: List[Any] = [
        client.submit(numpy.ones, size, "u1", workers=[w], pure=False) for w in workers
    ]
    distributed.wait(arrays)
    return arrays


def moved(client: Any, arrays: List[Any], receivers: List[str], size: int) -> float:
    def work() -> None:
        sizes = [client.submit(len, a, workers=[w]) for a, w in zip(arrays, receivers)]
        assert client.gather(sizes) == [size] * len(arrays)

    return timed(work)


def exchange(client: Any, count: int, size: int) -> float:
    """Returns the time in which `count` arrays go each way between the two workers."""
    pair = list(client.nthreads())
    return moved(client, made(client, pair * count, size), pair[::-1] * count, size)


def gather(client: Any, direct: bool) -> float:
    arrays = made(client, list(client.nthreads()) * (ARRAYS // 2), SIZE)
    return timed(lambda: client.gather(arrays, direct=direct))


def scatter(client: Any) -> float:
    import numpy

    arrays: List[Any] = [numpy.ones(SIZE, "u1") for _ in range(ARRAYS)]
    return timed(lambda: client.scatter(arrays, hash=False))


def small_tasks(client: Any) -> float:
    return timed(lambda: client.gather(client.map(abs, range(500), pure=False)))


def rechunk(client: Any) -> float:
    """Times a rechunk of 1 GiB, from 16 bands of rows to 16 of columns."""
    import dask.array
    import distributed

    rows = dask.array.random.default_rng().random((8192, 16384), chunks=(512, -1)).persist()
    distributed.wait(rows)
    return timed(lambda: distributed.wait(rows.rechunk((-1, 1024), method="tasks").persist()))


def keep_busy(holds_gil: bool) -> None:
    """Runs as a task until the worker's `is_busy` is unset."""
    import distributed

    worker: Any = distributed.get_worker()
    # `sum` keeps the GIL until it has finished.
    steps = int(1e6 * GIL_SECONDS / min(timed(lambda: sum(range(10**6))) for _ in range(3)))
    worker.is_busy = True
    while worker.is_busy:
        if holds_gil:
            sum(range(steps))


def beside_busy_tasks(client: Any, holds_gil: bool, count: int) -> List[float]:
    """Returns the time of each of `count` arrays, which go one by one between busy workers."""
    sender, receiver = pair = list(client.nthreads())
    arrays = made(client, [sender] * count, SIZE)
    tasks = [client.submit(keep_busy, holds_gil, workers=[w], pure=False) for w in pair]
    time.sleep(1)
    times = [moved(client, [array], [receiver], SIZE) for array in arrays]
    client.run(lambda dask_worker: setattr(dask_worker, "is_busy", False))
    client.gather(tasks)
    return times


def idle_cores() -> float:
    import psutil

    def used() -> float:
        """Returns the CPU seconds as the kernel counts them. `cpu_times` is only sampled."""
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        threads = [file for p in processes for file in Path(f"/proc/{p.pid}").glob("task/*")]
        return sum(int((each / "schedstat").read_text().split()[0]) for each in threads) / 1e9

    before = used()
    time.sleep(IDLE_SECONDS)
    return (used() - before) / IDLE_SECONDS


def peak_mebibytes() -> float:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def median(client: Any, work: Callable[[], float], repeats: int = REPEATS) -> float:
    times = []
    for _ in range(1 + repeats):
        times.append(work())
        while any(client.has_what().values()):
            time.sleep(0.05)
    return statistics.median(times[1:])


def on_a_quiet_node(client: Any) -> Figures:
    return {
        "Worker to worker, s": median(client, lambda: exchange(client, ARRAYS, SIZE)),
        "gather, s": median(client, lambda: gather(client, False)),
        "gather with direct=True, s": median(client, lambda: gather(client, True)),
        "scatter, s": median(client, lambda: scatter(client)),
        "32 arrays of 1 MiB, s": median(client, lambda: exchange(client, 32, 1 << 20), 9),
        "500 small tasks, s": median(client, lambda: small_tasks(client)),
        "An idle cluster, cores": idle_cores(),
        "A rechunk of 1 GiB, s": median(client, lambda: rechunk(client), 3),
        "A worker's peak memory, MiB": max(client.run(peak_mebibytes).values()),
    }


def on_busy_workers(client: Any) -> Figures:
    first, *later = beside_busy_tasks(client, True, 1 + REPEATS)
    in_python = beside_busy_tasks(client, False, 2 * REPEATS)
    return {
        "While tasks run pure Python, s": statistics.median(in_python),
        "While tasks hold the GIL: the first, s": first,
        "While tasks hold the GIL: the next, s": statistics.median(later),
    }


def between_nodes(client: Any) -> Figures:
    work = "Between nodes with no RDMA, s"
    return {work: median(client, lambda: exchange(client, ARRAYS, SIZE), 3)}


def on_tables(client: Any) -> Figures:
    """Times the work on two tables of 256 MiB, in 8 partitions each."""
    import dask.array
    import dask.dataframe
    import distributed

    def table() -> Any:
        rows = dask.array.random.default_rng().integers(
            1 << 24, size=(8 << 20, 4), chunks=(1 << 20, 4)
        )
        return dask.dataframe.from_dask_array(rows, columns=["key", "a", "b", "c"]).persist()

    def seconds(result: Callable[[], Any]) -> float:
        return statistics.median(
            timed(lambda: distributed.wait(result().persist())) for _ in range(3)
        )

    left, right = tables = table(), table()
    distributed.wait(tables)
    return {
        "A shuffle, s": seconds(lambda: left.shuffle("key")),
        "A merge, s": seconds(lambda: left.merge(right, on="key")),
    }


# Each has a cluster of its own, with this many threads in a worker.
PARTS = {
    "quiet": (on_a_quiet_node, 1),
    "busy": (on_busy_workers, 2),
    "tables": (on_tables, 1),
    "nodes": (between_nodes, 1),
}


def measure(protocol: str, part: str) -> Figures:
    import distributed

    work, threads = PARTS[part]
    options: Dict[str, Any] = {"n_workers": 2, "threads_per_worker": threads, "host": "192.0.2.1"}
    cluster = distributed.LocalCluster(protocol=protocol, dashboard_address=None, **options)
    return work(distributed.Client(cluster))


def in_own_cluster(protocol: str, part: str, directory: Path) -> Figures:
    from support import dask_stack, downloads
    from support.commands import isolated

    sites = f"{downloads.ucxx_site()}:{downloads.dask_backend_site()}"
    if part == "tables":
        sites += f":{downloads.dask_extras_site()}:{downloads.pyarrow_site()}"
    settings = {name: value for name, value in os.environ.items() if name.startswith("UCX_")}
    env = dask_stack.environment(sites, directory / "site", directory, **settings)
    result = directory / "result.json"
    isolated(sys.executable, __file__, "--only", protocol, part, result, env=env, timeout=900)
    return dict(json.loads(result.read_text()))


def plot(ratios: Dict[str, Dict[str, List[float]]], file: Path) -> None:
    """Draws `ratios`, which has the ratio of each round, by work and protocol."""
    from matplotlib.figure import Figure

    works = [work for work in ratios if work.endswith(", s")]
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes, (base, *protocols) = figure.subplots(), ratios[works[0]]
    for place, protocol in enumerate(protocols):
        rounds = [ratios[work][protocol] for work in works]
        middles = [statistics.median(each) for each in rounds]
        below = [middle - min(each) for middle, each in zip(middles, rounds)]
        above = [max(each) - middle for middle, each in zip(middles, rounds)]
        height = 0.7 / len(protocols)
        rows = [row + (place - (len(protocols) - 1) / 2) * height for row in range(len(works))]
        axes.barh(rows, middles, height, xerr=[below, above], label=f"{protocol}://")
    axes.axvline(1, color="black", linewidth=1, linestyle="--", label=f"{base}://")
    axes.set_yticks(range(len(works)), [work.removesuffix(", s") for work in works])
    axes.set_xlabel(f"Time as a multiple of {base}://'s: median and range")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=1 + len(protocols), frameon=False)
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--protocols", nargs="+", default=PROTOCOLS, help="the first is the base")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--plot", type=Path, help="the file of a picture")
    parser.add_argument("--only", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        protocol, part, file = options.only
        Path(file).write_text(json.dumps(measure(protocol, part)))
        return

    from support import dask_stack

    runs: Dict[str, List[Figures]] = {protocol: [] for protocol in options.protocols}
    with tempfile.TemporaryDirectory() as directory:
        dask_stack.install_backend(Path(directory, "site"))
        for _ in range(options.rounds):
            for found in runs.values():
                found.append({})
            for part in options.parts:
                for protocol, found in runs.items():
                    found[-1].update(in_own_cluster(protocol, part, Path(directory)))
    base = runs[options.protocols[0]]
    ratios = {
        work: {p: [run[work] / other[work] for run, other in zip(runs[p], base)] for p in runs}
        for work in base[0]
    }
    for work, by_protocol in ratios.items():
        print(work)
        for protocol, each in by_protocol.items():
            print(
                f"  {protocol:9}{statistics.median(run[work] for run in runs[protocol]):9.3f}"
                f"{statistics.median(each):7.2f} ({min(each):.2f} to {max(each):.2f})"
            )
    if options.plot:
        plot(ratios, options.plot)


if __name__ == "__main__":
    main()
elif "nodes" in sys.argv:
    # A worker imports this file as it starts. Under a name of its own, it is on another node.
    socket.gethostname = lambda: f"node{os.getpid()}"
