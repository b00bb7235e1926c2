"""The time and memory that `ucx-py-check dask` adds to the plain check, on UCXX."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from typing import List, Tuple

import psutil
from support import downloads
from support.commands import BARE_ENV, HELPER, in_namespace


def resident_bytes(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            total += each.memory_info().rss
    return total


def measure(arguments: List[str]) -> Tuple[float, int]:
    """The seconds, and the peak of all processes together."""
    dask = [downloads.dask_site(downloads.NEWER_DASK), downloads.dask_backend_site()]
    env = {**BARE_ENV, "PYTHONPATH": ":".join(map(str, [HELPER, downloads.ucxx_site(), *dask]))}
    command = in_namespace(sys.executable, "-m", "ucx_check", *arguments)
    start, peak = time.monotonic(), 0
    with psutil.Popen(command, env=env, cwd="/", stdout=subprocess.DEVNULL) as check:
        while check.poll() is None:
            peak = max(peak, resident_bytes(check))
            time.sleep(0.05)
    if check.returncode:
        sys.exit(f"ucx-py-check {' '.join(arguments)} failed.")
    return time.monotonic() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    count = parser.parse_args().rounds
    measure(["dask"])  # Compiles what it imports.
    rounds = [(measure([]), measure(["dask"])) for _ in range(count)]
    for name, runs in zip(("plain", "dask"), zip(*rounds)):
        seconds, peaks = zip(*runs)
        print(f"{name:6}{statistics.median(seconds):5.1f} s, at most {max(peaks) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
