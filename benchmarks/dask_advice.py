"""The job of `ucx-py-check dask` on UCXX, under each piece of advice, against tcp://."""

import argparse
import json
import statistics
import sys
from typing import Any, Dict, List

from support import downloads
from support.commands import BARE_ENV, HELPER, isolated


def report(settings: Dict[str, str], *arguments: str) -> Any:
    dask = [downloads.dask_site(downloads.NEWER_DASK), downloads.dask_backend_site()]
    env = {**BARE_ENV, "PYTHONPATH": ":".join(map(str, [HELPER, downloads.ucxx_site(), *dask]))}
    command = [sys.executable, "-m", "ucx_check", "--json", *arguments]
    return json.loads(isolated(*command, env={**env, **settings}, cwd="/").stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    count = parser.parse_args().rounds
    bench = report({}, "bench", "--timeout=120")["bench"]
    for_many = bench["recommended_for_many"]["settings"]
    choices = {
        "no settings": {},
        "for one message": bench["recommended"]["settings"],
        "for many, less DASK_": {k: v for k, v in for_many.items() if not k.startswith("DASK_")},
        "for many": for_many,
    }
    runs: Dict[str, List[Any]] = {name: [] for name in choices}
    for _ in range(count):
        for name, settings in choices.items():
            runs[name].append(report(settings, "dask")["dask"])
    for name, found in runs.items():
        seconds = statistics.median(run["job"]["seconds"] for run in found)
        ratios = [run["job"]["seconds"] / run["tcp_job"]["seconds"] for run in found]
        print(
            f"{name:21}{seconds:.2f} s, {statistics.median(ratios):.2f} times tcp:// "
            f"({min(ratios):.2f} to {max(ratios):.2f})  {choices[name]}"
        )


if __name__ == "__main__":
    main()
