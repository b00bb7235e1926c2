"""A Dask job. Start it with `ucx-dask run examples/dask_job.py`, under any launcher or none."""

import os
import sys
from typing import Any

import dask.array
from distributed import Client

SIDE = 2000


def symmetric(numbers: Any) -> Any:
    """Adds the transpose, which moves most of the array between the workers."""
    return numbers + numbers.T


def doubled(block: Any) -> Any:
    return 2 * block


if __name__ == "__main__":
    if "DASK_SCHEDULER_ADDRESS" not in os.environ:
        # By itself, Client() would start a cluster on tcp://, which is open to every user.
        os.execv(
            sys.executable, [sys.executable, "-m", "ucx_dask", "run", "--workers=2", __file__]
        )
    with Client() as client:
        numbers = dask.array.arange(SIDE * SIDE).reshape(SIDE, SIDE).rechunk(SIDE // 8).persist()
        total = symmetric(numbers).map_blocks(doubled).map_blocks(lambda block: block + 1).sum()
        print(f"{total.compute()} from {', '.join(sorted(client.nthreads()))}")
