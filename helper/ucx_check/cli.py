"""The ucx-py-check command. To start quickly, it imports late what only some runs need."""

import errno
import json
import os
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Dict, Optional, Sequence

from . import diagnosis
from .diagnosis import Request
from .nodes import NodesError, launchers
from .options import Options, parse
from .process import Interrupted
from .report import FAIL, WARN, Finding, Report, render

if TYPE_CHECKING:
    from .nodes.run import Sequel

# For Python's start and end, which the timeout includes.
OVERHEAD_SHARE, LONGEST_OVERHEAD = 0.05, 0.5
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
REMEDIES: Dict[Optional[int], str] = {
    errno.EAGAIN: "It starts several processes. Raise `ulimit -u`.",
    errno.EMFILE: "Raise `ulimit -n`.",
    errno.ENOENT: "Set TMPDIR to a directory that you can write, and start in one that exists.",
}


def _drop_output() -> None:
    """Or Python would try again at its exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print(text: str) -> None:
    try:
        # A path may hold any bytes, whatever the locale is.
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        # The reader, such as head, has had enough. The exit status still holds.
        _drop_output()
    except OSError as error:
        _drop_output()
        sys.exit(f"ucx-py-check: cannot write the report: {error.strerror}")


def _show(report: Report, as_json: bool, **more: object) -> None:
    text = json.dumps({**asdict(report), **more}, indent=2) if as_json else render(report)
    _print(text)


def _show_progress(step: str) -> None:
    if sys.stderr.isatty():
        # One line, which the next step overwrites.
        print(f"\033[K{step}", end="\r", file=sys.stderr, flush=True)
    elif step:
        print(step, file=sys.stderr, flush=True)


def _why_alone(options: Options, request: Request) -> Optional[Finding]:
    """If there are signs that the user meant to check several nodes."""
    message, environ = "Only this node was checked.", request.environ
    if sign := launchers.sign_of_unknown_launcher(environ):
        message += f" {sign} is set, by a launcher whose tasks the check cannot join."
        remedy = "Use srun, mpirun or flux run. For a check of each node by itself, give --local."
    elif options.command == "dask":
        if not (options.shared_dir or launchers.current_task(environ)):
            return None
        remedy = "`dask` works within a node. For the links, run the check without it."
    elif options.shared_dir or environ.get("SLURM_JOB_NUM_NODES", "1") != "1":
        remedy = "To check the network, start it on each node, with srun or mpirun."
    else:
        return None
    return Finding("nodes", WARN, message, remedy)


def _this_node(options: Options, request: Request) -> Report:
    if options.no_transfer:
        return diagnosis.without_transfer(request)
    report = diagnosis.with_transfer(request)
    if not options.local and (alone := _why_alone(options, request)):
        report.add(alone)
    return report


def _dask(options: Options, request: Request) -> bool:
    from .dask.run import run

    report = _this_node(options, request)
    dask = asdict(run(report, request, options.scheduler)) if report.ok else None
    _show(report, options.json, dask=dask)
    return report.ok


def _task(options: Options, request: Request) -> Optional[launchers.Task]:
    """None if this node is to be checked alone."""
    alone = options.local or options.no_transfer
    return None if alone else launchers.current_task(request.environ)


def _run_as(
    task: launchers.Task,
    options: Options,
    request: Request,
    show: Callable[[Report], None],
    then: Optional["Sequel"] = None,
) -> bool:
    if not task.run and not options.shared_dir:
        raise NodesError(
            "This launcher gives the run no name, so two runs could mix.",
            "Give --shared-dir a directory that only this run uses.",
        )
    from .nodes.meeting import Meeting
    from .nodes.run import run

    meeting = Meeting(Path(os.path.abspath(options.shared_dir or os.curdir)), task)
    return run(meeting, request, show, then)


def _check(options: Options, request: Request) -> bool:
    if task := _task(options, request):
        return _run_as(task, options, request, lambda report: _show(report, options.json))
    report = _this_node(options, request)
    _show(report, options.json)
    return report.ok


def _bench(options: Options, request: Request) -> bool:
    from .bench import command, output, rounds

    wishes = rounds.Wishes(options.tries, options.rounds, options.memory, _show_progress)
    bench = command.Benchmark(request, wishes)

    def show(report: Report) -> None:
        bench.plot(report, options.plot)
        if report.ok and not bench.results:
            message, remedy = "Task 0 did not finish it.", "Look for a crash there."
            report.add(Finding("bench", FAIL, message, remedy))
        _show(report, options.json, bench=asdict(bench.results) if bench.results else None)
        if bench.results and not options.json:
            _print("\n" + output.table(bench.results))

    if task := _task(options, request):
        return _run_as(task, options, request, show, bench.in_a_run)
    report = _this_node(options, request)
    if report.ok:
        bench.on_this_node(report)
    show(report)
    return report.ok


def _interrupt(*_: object) -> None:
    # A second signal must not cut the clearing-up short.
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise Interrupted


def _stopped_by(error: Exception) -> Finding:
    if isinstance(error, NodesError):
        return Finding("nodes", FAIL, *error.args)
    if not isinstance(error, OSError):
        message = f"The check has a fault of its own: {type(error).__name__}: {error}"
        return Finding("check", FAIL, message, "Report it, with this output.")
    message = f"The check itself cannot run: {error}"
    return Finding(
        "check", FAIL, message, REMEDIES.get(error.errno, "Mend that, and run it again.")
    )


def _run(options: Options, started: float) -> bool:
    deadline = started + options.timeout - min(LONGEST_OVERHEAD, options.timeout * OVERHEAD_SHARE)
    request = Request(
        options.bindings, options.demands, deadline, os.environ, options.first_imports
    )
    for number in ENDING_SIGNALS:
        # As under nohup.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        return {None: _check, "bench": _bench, "dask": _dask}[options.command](options, request)
    except Exception as error:
        report = Report()
        report.add(_stopped_by(error))
        _show(report, options.json)
        return False


def main(argv: Optional[Sequence[str]] = None) -> int:
    started = time.monotonic()
    if sys.stdout is None:
        sys.exit("ucx-py-check: standard output is closed. Send it to /dev/null instead.")
    try:
        return 0 if _run(parse(argv), started) else 1
    except (Interrupted, KeyboardInterrupt):
        sys.exit("ucx-py-check: interrupted")
