"""The ucx-py-check command."""

import argparse
import json
import os
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, Dict, Optional, Sequence

from . import bench, bench_output, check, launch, ring
from .meeting import MeetingError
from .options import parse
from .process import Interrupted
from .report import FAIL, WARN, Report, finding, render

# For Python's start and end, which the timeout includes.
OVERHEAD_SHARE, LONGEST_OVERHEAD = 0.05, 0.5
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _show(report: Report, as_json: bool, **more: Any) -> None:
    text = json.dumps({**asdict(report), **more}, indent=2) if as_json else render(report)
    print(text, flush=True)


def _show_progress(step: str) -> None:
    # A terminal gets one line, which the next step overwrites.
    text = f"\033[K{step}\r" if sys.stderr.isatty() else step + "\n" * bool(step)
    print(text, end="", file=sys.stderr, flush=True)


def _bench(options: argparse.Namespace, deadline: float) -> bool:
    report = check.run(options.binding, True, options.require_transport, deadline, os.environ)
    results: Optional[Dict[str, Any]] = None
    if report.ok:
        rounds = options.rounds or bench.DEFAULT_ROUNDS
        results = bench.run(report, options.tries, rounds, deadline, os.environ, _show_progress)
        _show_progress("")
    if results and options.plot:
        try:
            bench_output.plot(options.figure, report, results, options.plot)
        except OSError as error:
            message = f"Cannot write {options.plot}: {error.strerror}."
            report.add(finding("plot", FAIL, message, "Give --plot another path."))
    _show(report, options.json, bench=results)
    if results and not options.json:
        print("\n" + bench_output.table(results))
    return report.ok


def _check(options: argparse.Namespace, deadline: float) -> bool:
    required = options.require_transport
    task = None if options.local or options.no_transfer else launch.current_task(os.environ)
    if task is None:
        report = check.run(
            options.binding, not options.no_transfer, required, deadline, os.environ
        )
        several = options.shared_dir or os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
        if several and not options.local and not options.no_transfer:
            remedy = "To check the network, start it on each node, with srun or mpirun."
            report.add(finding("nodes", WARN, "Only this node was checked.", remedy))
        _show(report, options.json)
        return report.ok
    if not task.run and not options.shared_dir:
        raise launch.LaunchError(
            "This launcher gives the run no name, so two runs could mix.",
            "Give --shared-dir a directory that only this run uses.",
        )
    shared_dir = options.shared_dir or Path()
    return ring.run(
        task,
        shared_dir,
        options.binding,
        required,
        deadline,
        os.environ,
        lambda report: _show(report, options.json),
    )


def _interrupt(*_: object) -> None:
    # A second signal must not cut the clearing-up short.
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise Interrupted


def main(argv: Optional[Sequence[str]] = None) -> int:
    started = time.monotonic()
    options = parse(argv)
    deadline = started + options.timeout - min(LONGEST_OVERHEAD, options.timeout * OVERHEAD_SHARE)
    for number in ENDING_SIGNALS:
        # As under nohup.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        return 0 if (_bench if options.command else _check)(options, deadline) else 1
    except (launch.LaunchError, MeetingError) as error:
        report = Report()
        report.add(finding("nodes", FAIL, *error.args))
        _show(report, options.json)
        return 1
    except Interrupted:
        sys.exit("ucx-py-check: interrupted")
