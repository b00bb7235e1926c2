"""Runs the benchmark's rounds, each of which takes one sample of every row."""

import contextlib
import os
import platform
import time
from typing import Callable, Dict, List, Mapping, Optional, Sequence

from .. import libraries
from ..bindings import BINDINGS
from ..diagnosis import Request
from ..report import FAIL, WARN, Finding, Report
from ..transfer import Terms
from . import perftest, results, tunings
from .samplers import FAILURES, BindingSampler, PerftestSampler, Sampler
from .tunings import DEFAULT, LIMIT, Tuning

# For the processes that wait. With the 256 MiB of a sample's buffers, it stays under 1 GB.
MOST_WAITING_BYTES = 500 << 20


def _note_failure(report: Report, tuning: Tuning, failure: Exception) -> None:
    remedy = "Its row is left out." if tuning.name == LIMIT else "Do not use that on this node."
    if tuning is DEFAULT:
        remedy = "Check that 1 GB of memory is free."
    found = Finding(
        "bench", FAIL if tuning is DEFAULT else WARN, f"{tuning.name}: {failure}", remedy
    )
    # The limit's choices tend to fail alike.
    if found not in report.findings:
        report.add(found)


def _run_rounds(
    report: Report,
    rows: List[Sampler],
    most_rounds: int,
    deadline: float,
    progress: Callable[[str], None],
) -> int:
    """The number of whole rounds. A row that fails is taken out of `rows`."""
    duration = 0.0
    for done in range(most_rounds):
        started = time.monotonic()
        if started + duration > deadline and done >= tunings.FEWEST_ROUNDS:
            return done
        # Every other round goes backwards, so that a drift favours no row.
        for row in rows[:: -1 if done % 2 else 1]:
            progress(f"round {done + 1} of at most {most_rounds}: {row.tuning.name}")
            try:
                row.rounds.append(row.sample())
            except FAILURES as failure:
                if time.monotonic() >= deadline:
                    return done
                _note_failure(report, row.tuning, failure)
                if not report.ok:
                    return 0
                rows.remove(row)
                row.close()
            if sum(each.resident_bytes() for each in rows) > MOST_WAITING_BYTES:
                row.close()
        duration = time.monotonic() - started
    return most_rounds


def _untuned(report: Report, safe: Sequence[Tuning], environ: Mapping[str, str]) -> Dict[str, str]:
    """The environment of the row `default`."""
    assert report.transfer
    tuned = {name for tuning in safe for name in tuning.settings}
    for name in sorted(tuned.intersection(environ)):
        message = f"{name} is set, but is one of the tunings."
        report.add(Finding("bench", WARN, message, "The row `default` is measured without it."))
    kept = {name: value for name, value in environ.items() if name not in tuned}
    # Said outright, since the shm variant would turn it on for every row.
    return {**kept, "UCX_MM_ERROR_HANDLING": "n", **report.transfer.settings}


def _samplers(report: Report, rows: Sequence[Tuning], terms: Terms) -> List[Sampler]:
    assert report.transfer
    libucp = libraries.named("ucp", report.libraries)[0]
    limits = [Tuning(LIMIT, choice) for choice in perftest.choices(terms.environ)]
    return [
        *(BindingSampler(tuning, terms, report.transfer.address) for tuning in rows),
        *(PerftestSampler(tuning, terms, libucp) for tuning in limits),
    ]


def run(
    report: Report,
    request: Request,
    tries: Sequence[Dict[str, str]],
    most_rounds: int,
    progress: Callable[[str], None],
) -> Optional[results.Bench]:
    """After a check that passed. Failures go into its report."""
    cores = len(os.sched_getaffinity(0))
    if cores < 2:
        message = "The two ends would share one core, and time the scheduler."
        report.add(Finding("bench", FAIL, message, "Give it two: `srun -n1 -c2`."))
        return None
    binding = BINDINGS[report.binding]
    safe = tunings.safe_tunings(binding)
    tried = [Tuning(f"try-{number}", settings) for number, settings in enumerate(tries, 1)]
    terms = request.terms(report)._replace(environ=_untuned(report, safe, request.worker_environ))
    rows = _samplers(report, safe + tried, terms)
    with contextlib.ExitStack() as running:
        for row in rows:
            running.push(row)
        rounds = _run_rounds(report, rows, most_rounds, request.deadline, progress)

    enough = rounds >= tunings.FEWEST_ROUNDS
    if report.ok and not enough:
        message = f"Too few rounds to tell a gain from noise: {rounds}."
        remedy = f"Allow {tunings.FEWEST_ROUNDS} or more, with --rounds and --timeout."
        report.add(Finding("bench", WARN if rounds else FAIL, message, remedy))
    if not rounds:
        return None
    for row in rows:
        del row.rounds[rounds:]
    advice = results.advice([row for row in rows if row.tuning in safe]) if enough else None
    return results.Bench(
        f"{cores} cores, {platform.machine()}", rounds, results.rows(rows), advice
    )
