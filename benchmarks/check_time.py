"""The plain check on UCXX, beside the latest release's. The nodes share this host's cores."""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support import cluster, downloads, released
from support.commands import HELPER, run


def seconds(nodes: cluster.Cluster, count: int, helper: Path) -> float:
    command = [sys.executable, "-m", "ucx_check", "--timeout=200"]
    environ = {"PYTHONPATH": f"{helper}:{downloads.ucxx_site()}"}
    options = {"cwd": helper.parent, "environ": environ, "timeout": 300}
    start = time.perf_counter()
    if count == 1:
        nodes.run(*command, node="node1", **options)
    else:
        nodes.launch(count, *command, **options)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1, 2, 16])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        before = released.checkout(Path(scratch, "released")) / "helper"
        today = shutil.copytree(HELPER, Path(scratch, "today"))
        # As an install is.
        run(sys.executable, "-m", "compileall", "-q", before, today)
        with cluster.started(Path(scratch), max(3, *given.nodes)) as nodes:
            for count in given.nodes:
                # Every other round goes backwards, so that a drift favours neither.
                orders = (sorted([before, today], reverse=n % 2 == 1) for n in range(given.rounds))
                rounds = [{h: seconds(nodes, count, h) for h in order} for order in orders]
                ratios = [times[today] / times[before] for times in rounds]
                usual = statistics.median(times[today] for times in rounds)
                print(
                    f"{count:2} nodes: {usual:.1f} s, "
                    f"{statistics.median(ratios):.2f} times that of {released.LATEST} "
                    f"({min(ratios):.2f} to {max(ratios):.2f})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
