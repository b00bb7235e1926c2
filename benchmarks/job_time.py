"""Times the start and the end of `ucx-dask run`, beside those of a LocalCluster."""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Dict, List

from support import dask_stack, downloads
from support.commands import isolated

ROUNDS = 5
SCRIPT = """
import sys, distributed
if __name__ == "__main__":
    own = {"protocol": "tls+ucx", "n_workers": int(sys.argv[1])} if sys.argv[1:] else {}
    with distributed.Client(**own) as client:
        assert client.submit(abs, -1).result() == 1
"""
# A launcher in short. Its arguments are the number of tasks, and then their command.
LAUNCH = 'for r in $(seq $0); do PMI_RANK=$((r - 1)) PMI_SIZE=$0 PMI_JOBID=1 "$@" & done; wait'


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        backend = dask_stack.install_backend(Path(directory, "site"))
        env = dask_stack.environment(downloads.ucxx_site(), backend, directory)
        Path(directory, "job.py").write_text(SCRIPT)
        run = [backend / "bin/ucx-dask", "run"]
        for count in (2, 4, 16):
            ways = {
                "LocalCluster": [sys.executable, "job.py", count],
                "ucx-dask run --workers": [*run, f"--workers={count}", "job.py"],
                "ucx-dask run, as tasks": ["sh", "-c", LAUNCH, count, *run, "job.py"],
            }
            times: Dict[str, List[float]] = {way: [] for way in ways}
            for _ in range(ROUNDS):
                for way, command in ways.items():
                    start = time.perf_counter()
                    isolated(*command, env=env, cwd=directory)
                    times[way].append(time.perf_counter() - start)
            medians = {way: statistics.median(found) for way, found in times.items()}
            for way, seconds in medians.items():
                print(
                    f"{count:2} {way:24}{seconds:6.2f} s{seconds / medians['LocalCluster']:6.2f}"
                )


if __name__ == "__main__":
    main()
