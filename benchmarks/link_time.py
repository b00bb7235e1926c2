"""What the timing of links adds to a healthy run on UCXX. The nodes share this host's cores."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from support import cluster, downloads
from support.commands import HELPER

# From the moment at which all have echoed, and so could end, to the one at which all is measured.
TIMED_CHECK = """
import sys, time
from ucx_check import cli
from ucx_check.cluster import run
coordinate = run._coordinate
def timed(*arguments):
    start = time.monotonic()
    coordinate(*arguments)
    print(time.monotonic() - start, file=sys.stderr)
run._coordinate = timed
sys.exit(cli.main(["--json"]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--nodes", type=int, nargs="+", default=[2, 3, 8, 16])
    given = parser.parse_args()
    environ = {"PYTHONPATH": f"{HELPER}:{downloads.ucxx_site()}"}
    with tempfile.TemporaryDirectory() as scratch:
        with cluster.started(Path(scratch), max(3, *given.nodes)) as nodes:
            for count in given.nodes:
                command = [count, sys.executable, "-c", TIMED_CHECK]
                runs = [
                    nodes.launch(*command, cwd=scratch, environ=environ)
                    for _ in range(given.rounds)
                ]
                seconds = [float(run.stderr) for run in runs]
                reports = [json.loads(run.stdout) for run in runs]
                links = [link for report in reports for link in report["links"]]
                rates = [link["bytes_per_second"] / 1e6 for link in links]
                retried = sum(link["speed"]["tries"] > 1 for link in links)
                raised = sum(
                    f["name"] == "links" and f["verdict"] != "ok"
                    for r in reports
                    for f in r["findings"]
                )
                print(
                    f"{count:3} nodes: {statistics.median(seconds):.2f} s, at most "
                    f"{max(seconds):.2f}; {min(rates):.0f} to {max(rates):.0f} MB/s; "
                    f"{retried} of {len(links)} links timed again, and {raised} runs raised one"
                )


if __name__ == "__main__":
    main()
