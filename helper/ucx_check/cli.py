"""The ucx-py-check command."""

import argparse
import json
import os
import signal
import sys
from dataclasses import asdict
from typing import List, Optional, Sequence, Tuple

from . import check

LONGEST_TIMEOUT = 86400


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value <= LONGEST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"give seconds above 0 and at most {LONGEST_TIMEOUT}")
    return value


def render(report: check.Report) -> str:
    binding = report.binding
    if report.binding_path:
        binding += f" {report.binding_version} in {os.path.dirname(report.binding_path)}"
    built = "not recorded"
    if report.built_against:
        features = ", ".join(report.built_against["features"]) or "no optional features"
        built = "UCX {version} in {prefix}".format(**report.built_against) + f" ({features})"
    rows: List[Tuple[str, str]] = [("binding", binding), ("built against", built)]
    if report.ucx_version:
        rows.append(("loaded", "\n".join([f"UCX {report.ucx_version}", *report.libraries])))
    if report.transfer:
        echoed = "{bytes} bytes echoed and verified between two processes, through {address}"
        rows.append(("transfer", echoed.format(**report.transfer)))
    elif report.ok:
        rows.append(("transfer", "not tried"))
    rows += [("note", note) for note in report.notes]
    rows += [("problem", problem) for problem in report.problems]
    rows.append(("result", "OK" if report.ok else "FAILED"))
    return "\n".join(f"{label:15}" + text.replace("\n", "\n" + " " * 15) for label, text in rows)


def main(argv: Optional[Sequence[str]] = None) -> int:
    parser = argparse.ArgumentParser(
        prog="ucx-py-check",
        description="Check that UCX-Py loads the UCX that it was built against, and moves data "
        "through it. Exits with 0 if so, and 1 if not.",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=60.0,
        metavar="SECONDS",
        help="fail if the whole check takes longer (default: 60)",
    )
    parser.add_argument(
        "--no-transfer", action="store_true", help="check the libraries only, and open no port"
    )
    options = parser.parse_args(argv)

    # Leaving by an exception ends the workers too.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit("ucx-py-check: interrupted"))
    report = check.run(options.timeout, not options.no_transfer, os.environ)
    print(json.dumps(asdict(report), indent=2) if options.json else render(report))
    return 0 if report.ok else 1
