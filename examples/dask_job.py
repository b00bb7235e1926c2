"""A job for deploy/dask.sbatch: its transpose moves most of an array between the workers."""

import dask.array
from distributed import Client

SIDE = 2000

if __name__ == "__main__":
    with Client() as client:
        numbers = dask.array.arange(SIDE * SIDE).reshape(SIDE, SIDE).rechunk(SIDE // 8).persist()
        total = (numbers + numbers.T).sum().compute()
        print(f"{total} from {', '.join(sorted(client.nthreads()))}")
