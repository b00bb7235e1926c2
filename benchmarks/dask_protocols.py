"""Two Dask workers on one node: tls+ucx:// beside tcp:// and ucx://, in interleaved rounds."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Dict, List

PROTOCOLS = ("tcp", "ucx", "tls+ucx")
REPEATS, IDLE_SECONDS = 5, 5.0


def exchange(client: Any, count: int, size: int) -> float:
    """`count` arrays go each way."""
    import distributed
    import numpy

    pair = list(client.nthreads())
    ends = [(pair[index % 2], pair[1 - index % 2]) for index in range(2 * count)]
    arrays = [client.submit(numpy.ones, size, "u1", workers=[e[0]], pure=False) for e in ends]
    distributed.wait(arrays)
    start = time.perf_counter()
    sizes = client.gather([client.submit(len, a, workers=[e[1]]) for a, e in zip(arrays, ends)])
    assert sizes == [size] * len(ends)
    return time.perf_counter() - start


def small_tasks(client: Any) -> float:
    start = time.perf_counter()
    client.gather(client.map(abs, range(500), pure=False))
    return time.perf_counter() - start


def rechunk(client: Any) -> float:
    """1 GiB, from 16 bands of rows to 16 of columns."""
    import dask.array
    import distributed

    rows = dask.array.random.default_rng().random((8192, 16384), chunks=(512, -1)).persist()
    distributed.wait(rows)
    start = time.perf_counter()
    columns = rows.rechunk((-1, 1024), method="tasks").persist()
    distributed.wait(columns)
    return time.perf_counter() - start


def idle_cores() -> float:
    import psutil

    def used() -> float:
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return float(sum(sum(process.cpu_times()[:2]) for process in processes))

    before = used()
    time.sleep(IDLE_SECONDS)
    return (used() - before) / IDLE_SECONDS


def peak_mebibytes() -> float:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(protocol: str) -> Dict[str, float]:
    import distributed

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    cluster = distributed.LocalCluster(protocol=protocol, host="192.0.2.1", **options)
    client = distributed.Client(cluster)

    def median(work: Callable[[], float], repeats: int = REPEATS) -> float:
        times = []
        for _ in range(1 + repeats):
            times.append(work())
            while any(client.has_what().values()):
                time.sleep(0.05)
        return statistics.median(times[1:])

    return {
        "8 arrays of 32 MiB each way, s": median(lambda: exchange(client, 8, 32 << 20)),
        "32 arrays of 1 MiB each way, s": median(lambda: exchange(client, 32, 1 << 20)),
        "500 small tasks, s": median(lambda: small_tasks(client), 3),
        "an idle cluster, cores": idle_cores(),
        "a rechunk of 1 GiB, s": median(lambda: rechunk(client), 3),
        "a worker's peak memory, MiB": max(client.run(peak_mebibytes).values()),
    }


def in_own_cluster(protocol: str, directory: Path) -> Dict[str, float]:
    from support import dask_stack, downloads
    from support.commands import isolated

    sites = f"{downloads.ucxx_site()}:{downloads.dask_backend_site()}"
    settings = {name: value for name, value in os.environ.items() if name.startswith("UCX_")}
    env = dask_stack.environment(sites, directory / "site", directory, **settings)
    result = directory / "result.json"
    isolated(sys.executable, __file__, "--only", protocol, result, env=env, timeout=900)
    return dict(json.loads(result.read_text()))


def plot(ratios: Dict[str, Dict[str, List[float]]], file: Path) -> None:
    """`ratios` has each round's, by work and protocol."""
    from matplotlib.figure import Figure

    works = [work for work in ratios if work.endswith(", s")]
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes, protocols = figure.subplots(), list(ratios[works[0]])
    for place, protocol in enumerate(protocols):
        rounds = [ratios[work][protocol] for work in works]
        middles = [statistics.median(each) for each in rounds]
        below = [middle - min(each) for middle, each in zip(middles, rounds)]
        above = [max(each) - middle for middle, each in zip(middles, rounds)]
        rows = [row + (place - (len(protocols) - 1) / 2) / 4 for row in range(len(works))]
        axes.barh(rows, middles, 1 / 4, xerr=[below, above], label=f"{protocol}://")
    axes.set_yticks(range(len(works)), [work.removesuffix(", s") for work in works])
    axes.set_xlabel(f"Time as a multiple of {protocols[0]}://'s: median and range")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=len(protocols), frameon=False)
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--protocols", nargs="+", default=PROTOCOLS, help="the first is the base")
    parser.add_argument("--plot", type=Path, help="the file of a picture")
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        Path(options.only[1]).write_text(json.dumps(measure(options.only[0])))
        return

    from support import dask_stack

    runs: Dict[str, List[Dict[str, float]]] = {protocol: [] for protocol in options.protocols}
    with tempfile.TemporaryDirectory() as directory:
        dask_stack.install_backend(Path(directory, "site"))
        for _ in range(options.rounds):
            for protocol, found in runs.items():
                found.append(in_own_cluster(protocol, Path(directory)))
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
