"""For deploy/dask.sbatch: each worker leaves its traffic beside the job's key, and this sums it.

A preload, since the job's script may shut the cluster down before anyone can ask.
Usage: python -m ucx_dask.job WORKERS
"""

import json
import sys
import time
import uuid
from pathlib import Path
from typing import List

from dask.utils import format_bytes

from . import bytes_sent, keys, traffic

SECONDS_FOR_WORKERS_TO_END = 10.0


def start_counting() -> None:
    """On each worker, after the check, whose data is not the job's."""
    bytes_sent.update(dict.fromkeys(bytes_sent, 0))


def dask_teardown(worker: object) -> None:
    draft = keys.path().with_name(uuid.uuid4().hex)
    draft.write_text(json.dumps(traffic()))
    draft.rename(draft.with_suffix(".traffic"))


def _files(expected: int) -> List[Path]:
    give_up = time.monotonic() + SECONDS_FOR_WORKERS_TO_END
    while True:
        files = list(keys.path().parent.glob("*.traffic"))
        if len(files) >= expected or time.monotonic() > give_up:
            return files
        time.sleep(0.1)


def summary(workers: int) -> str:
    counts = [json.loads(file.read_text()) for file in _files(workers)]
    ucx, tls = (format_bytes(sum(each[way] for each in counts)) for way in ("ucx", "tls"))
    who = "The workers" if len(counts) == workers else f"{len(counts)} of {workers} workers"
    return f"{who} sent {ucx} through UCX, and {tls} through TLS."


if __name__ == "__main__":
    print(summary(int(sys.argv[1])))
