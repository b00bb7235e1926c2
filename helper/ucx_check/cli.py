"""Runs the ucx-py-check command. To start quickly, it imports late what only some runs need."""

import errno
import functools
import json
import os
import signal
import sys
import time
from typing import Dict, Mapping, Optional, Sequence

from . import checks, report
from .checks.finding import FAIL, Finding
from .cluster import NodesError, launchers, run
from .cluster.mailbox import Mailbox, SharedMailbox
from .facts.node import FOR_DASK, FOR_JOBS
from .facts.run import LoneTask, RunFacts, TaskFacts
from .node.gather import Request
from .options import Options, parse
from .worker.process import Interrupted

# This much is kept back for Python's start and end, which the timeout includes.
OVERHEAD_SHARE, LONGEST_OVERHEAD = 0.05, 0.5
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
REMEDIES: Dict[Optional[int], str] = {
    errno.EAGAIN: "It starts several processes. Raise `ulimit -u`.",
    errno.EMFILE: "Raise `ulimit -n`.",
    errno.ENOENT: "Set TMPDIR to a directory that you can write, and start in one that exists.",
}


def _print(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # Python would otherwise try again at its exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as head may have had enough. The exit status then still holds.
        if not isinstance(error, BrokenPipeError):
            sys.exit(f"ucx-py-check: cannot write the report: {error.strerror}")


def _show(options: Options, facts: RunFacts, verdict: checks.Verdict) -> bool:
    if options.json:
        _print(json.dumps(report.document(facts, verdict, options.command), indent=2))
    else:
        _print(report.text(facts, verdict))
    return verdict.passed


def _conclude(options: Options, facts: RunFacts) -> bool:
    bench = facts.survey and facts.survey.bench
    if not (bench and bench.results):
        return _show(options, facts, checks.judge(facts))
    from .bench import output

    try:
        if options.plot:
            output.plot(facts.nodes[0], bench.results, options.plot)
    except OSError as error:
        bench.plot_error = f"Cannot write {options.plot}: {error.strerror}."
    passed = _show(options, facts, checks.judge(facts))
    if not options.json:
        _print("\n" + output.table(bench.results))
    return passed


def _show_progress(step: str) -> None:
    if sys.stderr.isatty():
        # One line, which the next step overwrites.
        print(f"\033[K{step}", end="\r", file=sys.stderr, flush=True)
    elif step:
        print(step, file=sys.stderr, flush=True)


def _subcommand(options: Options) -> Optional[run.Subcommand]:
    if options.command == "dask":
        from .dask.gather import gather

        return functools.partial(gather, options.scheduler)
    if options.command == "bench":
        from .bench import rounds

        bench_options = rounds.BenchOptions(
            options.tries, options.rounds, options.memory, _show_progress
        )
        return functools.partial(rounds.gather, bench_options)
    return None


def _lone_task(options: Options, environ: Mapping[str, str]) -> Optional[LoneTask]:
    """Returns the signs that more nodes were meant to be checked, or None if there are none."""
    if sign := launchers.sign_of_unknown_launcher(environ):
        return LoneTask(launcher_sign=sign)
    if options.scheduler:
        is_among_others = options.shared_dir or launchers.current_task(environ)
        return LoneTask(examines_running_cluster=True) if is_among_others else None
    has_more_nodes = environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
    return LoneTask() if options.shared_dir or has_more_nodes else None


def _check(options: Options, deadline: float) -> bool:
    environ, purpose = os.environ, FOR_DASK if options.command == "dask" else FOR_JOBS
    # Several workers would each start MPI as this one task.
    for_workers = launchers.outside_the_run(environ) if options.first_imports else environ
    request = Request(
        options.bindings, purpose, deadline, environ, for_workers, options.first_imports
    )._replace(moves_data=not options.no_transfer, echoes=not options.no_transfer)
    if options.command == "dask":
        from .dask.gather import as_dask_is_set

        request = as_dask_is_set(request, options.scheduler)
    mailbox, blank = Mailbox(), RunFacts([], options.demands)
    if not (options.local or options.no_transfer):
        if not options.scheduler and (task := launchers.current_task(environ)):
            mailbox = SharedMailbox(options.shared_dir, task)
        else:
            blank.lone_task = _lone_task(options, environ)
    return run.run(
        mailbox, request, blank, functools.partial(_conclude, options), _subcommand(options)
    )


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
    for number in ENDING_SIGNALS:
        # A signal that is ignored, as under nohup, stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        return _check(options, deadline)
    except Exception as error:
        return _show(options, RunFacts([TaskFacts()]), checks.Verdict([_stopped_by(error)], [[]]))


def main(argv: Optional[Sequence[str]] = None) -> int:
    started = time.monotonic()
    if sys.stdout is None:
        sys.exit("ucx-py-check: standard output is closed. Send it to /dev/null instead.")
    # A path may hold any bytes, whatever the locale is.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return 0 if _run(parse(argv), started) else 1
    except (Interrupted, KeyboardInterrupt):
        sys.exit("ucx-py-check: interrupted")
