"""Times the plain check on UCXX, beside that of the released main."""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from support import downloads, released
from support.commands import BARE_ENV, HELPER, isolated, run

# Inside the namespace, so that making it is not timed.
TIMER = """
import subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, "-m", "ucx_check"], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start)
"""


def seconds(helper: Path) -> float:
    env = {**BARE_ENV, "PYTHONPATH": f"{helper}:{downloads.ucxx_site()}"}
    return float(isolated(sys.executable, "-c", TIMER, env=env, cwd="/").stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    count = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        helpers = {
            released.COMMIT: released.checkout(Path(scratch, "released")) / "helper",
            "today": shutil.copytree(HELPER, Path(scratch, "today")),
        }
        for helper in helpers.values():
            # As an install is.
            run(sys.executable, "-m", "compileall", "-q", helper)
            seconds(helper)
        # Every other round goes backwards, so that a drift favours neither.
        orders = (sorted(helpers, reverse=bool(number % 2)) for number in range(count))
        rounds = [{name: seconds(helpers[name]) for name in order} for order in orders]

    for name in helpers:
        print(f"{name:8}{statistics.median(times[name] for times in rounds):5.2f} s")
    ratios = [times["today"] / times[released.COMMIT] for times in rounds]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"ratio   {statistics.median(ratios):5.2f} ({spread}) in {count} rounds")


if __name__ == "__main__":
    main()
