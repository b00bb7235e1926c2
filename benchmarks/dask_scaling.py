"""Measures what a worker pays as its peers on one node grow from 1 to 15, beside tcp://."""

import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Dict

COUNTS = (2, 4, 8, 16)


async def reach_all(addresses: Any, dask_worker: Any) -> float:
    """Returns the median seconds of a first call to a peer, with a frame that opens a lane."""
    from distributed.protocol import to_serialize

    times = []
    for address in addresses:
        if address != dask_worker.address:
            start = time.perf_counter()
            await dask_worker.rpc(address).echo(data=to_serialize(bytes(64 << 10)))
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def usage() -> Dict[str, float]:
    import psutil

    process = psutil.Process()
    return {"MiB": process.memory_full_info().pss / 2**20, "descriptors": process.num_fds()}


def measure(protocol: str, count: int) -> Dict[str, float]:
    """Returns the figures of one worker. The workers take turns, so that two cores suffice."""
    import distributed

    options = {"n_workers": count, "threads_per_worker": 1, "dashboard_address": None}
    client = distributed.Client(distributed.LocalCluster(protocol=protocol, **options))
    workers = list(client.nthreads())
    client.run(__import__, "numpy", on_error="ignore")
    if protocol == "tls+ucx":
        # Loading UCX is timed with the first transfer, in dask_protocols.py.
        client.run(lambda: bool(sys.modules["ucx_dask.adapters"].load()))
    times = [client.run(reach_all, workers, workers=[worker])[worker] for worker in workers]
    # Only the first worker meets every peer for the first time.
    found = {"ms to connect": 1000 * times[0]}
    usages = list(client.run(usage).values())
    found.update({name: statistics.median(each[name] for each in usages) for name in usages[0]})
    return {**found, "/dev/shm MiB": shutil.disk_usage("/dev/shm").used / 2**20 / count}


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
