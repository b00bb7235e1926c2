"""A job for deploy/dask.sbatch. Run by itself, it starts a cluster on this node."""

import os
from typing import Any

import dask.array
from distributed import Client, LocalCluster

SIDE = 2000


def symmetric(numbers: Any) -> Any:
    """The transpose moves most of the array between the workers."""
    return numbers + numbers.T


def doubled(block: Any) -> Any:
    return 2 * block


def cluster() -> Any:
    """The preload closes Dask's HTTP ports, which other users could read."""
    private = {"preload": "ucx_dask.private_http", "dashboard": False}
    return os.environ.get("DASK_SCHEDULER_ADDRESS") or LocalCluster(
        protocol="tls+ucx",
        n_workers=2,
        dashboard_address="127.0.0.1:0",
        preload=private["preload"],
        scheduler_kwargs=private,
    )


if __name__ == "__main__":
    with Client(cluster()) as client:
        numbers = dask.array.arange(SIDE * SIDE).reshape(SIDE, SIDE).rechunk(SIDE // 8).persist()
        total = symmetric(numbers).map_blocks(doubled).map_blocks(lambda block: block + 1).sum()
        print(f"{total.compute()} from {', '.join(sorted(client.nthreads()))}")
