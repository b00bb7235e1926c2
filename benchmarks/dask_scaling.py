"""What tls+ucx:// costs a worker as its peers on one node grow from 1 to 15, beside tcp://."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Dict

COUNTS = (2, 4, 8, 16)


async def connect_to_all(addresses: Any, dask_worker: Any) -> float:
    """The median seconds of a first call to a peer."""
    times = []
    for address in addresses:
        if address != dask_worker.address:
            start = time.perf_counter()
            await dask_worker.rpc(address).identity()
            times.append(time.perf_counter() - start)
    return statistics.median(times)


async def start_ucx() -> float:
    start = time.perf_counter()
    await sys.modules["ucx_dask.lane"].engine(False)
    return time.perf_counter() - start


def usage() -> Dict[str, float]:
    import psutil

    process = psutil.Process()
    return {"MiB": process.memory_full_info().pss / 2**20, "descriptors": process.num_fds()}


def shared_mebibytes() -> Dict[str, float]:
    import shutil

    segments = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    return {
        "System V MiB": sum(int(segment[3]) for segment in segments) / 2**20,
        "/dev/shm MiB": shutil.disk_usage("/dev/shm").used / 2**20,
    }


def measure(protocol: str, count: int) -> Dict[str, float]:
    """Each figure is for one worker. They take turns, so that two cores suffice."""
    import distributed

    options = {"n_workers": count, "threads_per_worker": 1, "dashboard_address": None}
    client = distributed.Client(distributed.LocalCluster(protocol=protocol, **options))
    workers, found = list(client.nthreads()), {}

    def in_turn(*call: Any) -> float:
        return float(statistics.median(client.run(*call, workers=[w])[w] for w in workers))

    client.run(__import__, "numpy", on_error="ignore")
    if protocol == "tls+ucx":
        found["ms to start UCX"] = 1000 * in_turn(start_ucx)
    found["ms to connect"] = 1000 * in_turn(connect_to_all, workers)
    usages = list(client.run(usage).values())
    found.update({name: statistics.median(each[name] for each in usages) for name in usages[0]})
    return {**found, **{name: total / count for name, total in shared_mebibytes().items()}}


def main() -> None:
    if sys.argv[1:]:
        Path(sys.argv[3]).write_text(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
        return

    from support import dask_stack, downloads
    from support.commands import isolated

    own_memory = [
        "unshare",
        "--ipc",
        "sh",
        "-c",
        'mount -t tmpfs none /dev/shm && exec "$@"',
        "sh",
    ]
    with tempfile.TemporaryDirectory() as directory:
        backend = dask_stack.install_backend(Path(directory, "site"))
        env = dask_stack.environment(downloads.ucxx_site(), backend, directory)
        result = Path(directory, "result.json")
        for count in COUNTS:
            for protocol in ("tcp", "tls+ucx"):
                isolated(*own_memory, sys.executable, __file__, protocol, count, result, env=env)
                figures = (f"{v:.1f} {name}" for name, v in json.loads(result.read_text()).items())
                print(f"{count:2} on {protocol:8}", ", ".join(figures), flush=True)


if __name__ == "__main__":
    main()
