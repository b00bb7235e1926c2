"""The ucx-py-check command. To start quickly, it imports late what only some runs need."""

import json
import os
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Optional, Sequence

from . import diagnosis
from .diagnosis import Request
from .nodes import NodesError, launchers
from .options import Options, parse
from .process import Interrupted
from .report import FAIL, WARN, Finding, Report, render

# For Python's start and end, which the timeout includes.
OVERHEAD_SHARE, LONGEST_OVERHEAD = 0.05, 0.5
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _show(report: Report, as_json: bool, **more: object) -> None:
    text = json.dumps({**asdict(report), **more}, indent=2) if as_json else render(report)
    print(text, flush=True)


def _show_progress(step: str) -> None:
    if sys.stderr.isatty():
        # One line, which the next step overwrites.
        print(f"\033[K{step}", end="\r", file=sys.stderr, flush=True)
    elif step:
        print(step, file=sys.stderr, flush=True)


def _bench(options: Options, request: Request) -> bool:
    from .bench import output, rounds

    report, bench = diagnosis.with_transfer(request), None
    if report.ok:
        bench = rounds.run(report, request, options.tries, options.rounds, _show_progress)
        _show_progress("")
    if bench and options.plot:
        try:
            output.plot(report, bench, options.plot)
        except OSError as error:
            message = f"Cannot write {options.plot}: {error.strerror}."
            report.add(Finding("plot", FAIL, message, "Give --plot another path."))
    _show(report, options.json, bench=asdict(bench) if bench else None)
    if bench and not options.json:
        print("\n" + output.table(bench))
    return report.ok


def _dask(options: Options, request: Request) -> bool:
    from .dask.run import run

    check = diagnosis.without_transfer if options.no_transfer else diagnosis.with_transfer
    report = check(request)
    dask = asdict(run(report, request, options.scheduler)) if report.ok else None
    _show(report, options.json, dask=dask)
    return report.ok


def _check_this_node(options: Options, request: Request) -> bool:
    if options.no_transfer:
        report = diagnosis.without_transfer(request)
    else:
        report = diagnosis.with_transfer(request)
        several = options.shared_dir or request.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
        if several and not options.local:
            remedy = "To check the network, start it on each node, with srun or mpirun."
            report.add(Finding("nodes", WARN, "Only this node was checked.", remedy))
    _show(report, options.json)
    return report.ok


def _check(options: Options, request: Request) -> bool:
    alone = options.local or options.no_transfer
    task = None if alone else launchers.current_task(request.environ)
    if task is None:
        return _check_this_node(options, request)
    if not task.run and not options.shared_dir:
        raise NodesError(
            "This launcher gives the run no name, so two runs could mix.",
            "Give --shared-dir a directory that only this run uses.",
        )
    from .nodes.meeting import Meeting
    from .nodes.run import run

    meeting = Meeting(Path(os.path.abspath(options.shared_dir or os.curdir)), task)
    return run(meeting, request, lambda report: _show(report, options.json))


def _interrupt(*_: object) -> None:
    # A second signal must not cut the clearing-up short.
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise Interrupted


def main(argv: Optional[Sequence[str]] = None) -> int:
    started = time.monotonic()
    options = parse(argv)
    deadline = started + options.timeout - min(LONGEST_OVERHEAD, options.timeout * OVERHEAD_SHARE)
    request = Request(options.bindings, options.require_transport, deadline, os.environ)
    for number in ENDING_SIGNALS:
        # As under nohup.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        command = {None: _check, "bench": _bench, "dask": _dask}[options.command]
        return 0 if command(options, request) else 1
    except NodesError as error:
        report = Report()
        report.add(Finding("nodes", FAIL, *error.args))
        _show(report, options.json)
        return 1
    except Interrupted:
        sys.exit("ucx-py-check: interrupted")
