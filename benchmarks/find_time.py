"""Times finding a UCX, beside one call of pkg-config and one of `ucx_info -c`."""

import os
import statistics
import subprocess
import sys
import time
from typing import Callable, Dict, List

import ucx_paths

ROUNDS = 200


def main() -> None:
    ucx = ucx_paths.find_ucx()
    # As a Spack module sets it, which the search reaches late.
    module = {
        "PATH": f"{ucx.prefix}/bin:/usr/bin:/bin",
        "PKG_CONFIG_PATH": f"{ucx.lib_dir}/pkgconfig",
        "CMAKE_PREFIX_PATH": ucx.prefix,
    }

    def call(*command: str) -> Callable[[], object]:
        return lambda: subprocess.run(command, env=module, check=True, capture_output=True)

    methods: Dict[str, Callable[[], object]] = {
        "find_ucx": lambda: ucx_paths.find_ucx(environ=module),
        "pkg-config": call("pkg-config", "--cflags", "--libs", "ucx"),
        "ucx_info -c": call(os.path.join(ucx.prefix, "bin/ucx_info"), "-c"),
        "ucx-paths flags": lambda: subprocess.run(
            [sys.executable, "-m", "ucx_tools", "flags"], check=True, capture_output=True
        ),
    }
    times: Dict[str, List[float]] = {name: [] for name in methods}
    for _ in range(ROUNDS):
        for name, method in methods.items():
            start = time.perf_counter()
            method()
            times[name].append(time.perf_counter() - start)
    print(f"UCX {ucx.version} in {ucx.prefix}, median of {ROUNDS} interleaved rounds")
    for name, seconds in times.items():
        print(f"{name:16}{statistics.median(seconds) * 1000:7.2f} ms")


if __name__ == "__main__":
    main()
