"""ucx-py-check bench: times a ping-pong within this node, for each tuning and for the limit."""

import contextlib
import os
import platform
import statistics
import time
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence

from . import libraries, perftest, tunings
from .report import FAIL, WARN, Report, finding
from .samplers import FAILURES, SIZES, BindingSampler, PerftestSampler, Sampler
from .tunings import DEFAULT, Tuning

LIMIT = "ucx_perftest"
DEFAULT_ROUNDS = 8
# For the processes that wait. With the 256 MiB of a sample's buffers, it stays under 1 GB.
MOST_WAITING_BYTES = 500 << 20


def _interquartile_range(times: List[float]) -> float:
    low, _, high = statistics.quantiles(times, method="inclusive")
    return high - low


def _cell(size: int, times: List[float], limit: Optional[float]) -> Dict[str, Any]:
    median = statistics.median(times)
    return {
        "bytes": size,
        "seconds": median,
        "bytes_per_second": size / median,
        "share_of_limit": limit / median if limit else None,
        "spread": _interquartile_range(times) / median if len(times) > 1 else None,
        "samples": times,
    }


def _results(rows: List[Sampler]) -> List[Dict[str, Any]]:
    limits = [row.by_size for row in rows if row.tuning.name == LIMIT]
    quickest = [min(times, key=statistics.median) for times in zip(*limits)]
    medians: Sequence[Optional[float]] = [*map(statistics.median, quickest)] or [None] * len(SIZES)

    def result(tuning: Tuning, used: object, samples: List[List[float]]) -> Dict[str, Any]:
        sizes = list(map(_cell, SIZES, samples, medians))
        return {
            "name": tuning.name,
            "settings": tuning.settings,
            "transports": used,
            "sizes": sizes,
        }

    results = [result(r.tuning, r.transports, r.by_size) for r in rows if r.tuning.name != LIMIT]
    return results + ([result(Tuning(LIMIT, {}), None, quickest)] if limits else [])


def _advice(rows: List[Sampler]) -> Dict[str, Any]:
    samples: Dict[str, tunings.Samples] = {row.tuning.name: row.by_size for row in rows}
    best = tunings.recommend([row.tuning for row in rows], samples)
    gains = [
        {"bytes": size, "speedup": statistics.median(default) / statistics.median(tuned)}
        for size, tuned, default in zip(SIZES, samples[best.name], samples[DEFAULT.name])
        if tunings.is_faster(tuned, default)
    ]
    return {"name": best.name, "settings": best.settings, "prices": best.prices, "gains": gains}


def _note_failure(report: Report, tuning: Tuning, failure: Exception) -> None:
    remedy = "Its row is left out." if tuning.name == LIMIT else "Do not use that on this node."
    if tuning is DEFAULT:
        remedy = "Check that 1 GB of memory is free."
    found = finding(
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


def run(
    report: Report,
    extra: Sequence[Dict[str, str]],
    most_rounds: int,
    deadline: float,
    environ: Mapping[str, str],
    progress: Callable[[str], None],
) -> Optional[Dict[str, Any]]:
    """The value of --json's `bench`, after a check that passed. Failures go into the report."""
    assert report.transfer
    cores = len(os.sched_getaffinity(0))
    if cores < 2:
        message = "The two ends would share one core, and time the scheduler."
        report.add(finding("bench", FAIL, message, "Give it two: `srun -n1 -c2`."))
        return None
    safe = tunings.safe_tunings(report.binding)
    tuned = {name for tuning in safe for name in tuning.settings}
    for name in sorted(tuned.intersection(environ)):
        message = f"{name} is set, but is one of the tunings."
        report.add(finding("bench", WARN, message, "The row `default` is measured without it."))
    environ = {name: value for name, value in environ.items() if name not in tuned}
    # Said outright, since py-ucx-py+shm would turn it on for every row.
    environ.update({"UCX_MM_ERROR_HANDLING": "n", **report.transfer["settings"]})

    tried = [Tuning(f"try-{number}", settings) for number, settings in enumerate(extra, 1)]
    address, libucp = report.transfer["address"], libraries.named("ucp", report.libraries)[0]
    rows: List[Sampler] = [
        *(BindingSampler(t, deadline, environ, report.binding, address) for t in safe + tried),
        *(
            PerftestSampler(Tuning(LIMIT, choice), deadline, environ, libucp)
            for choice in perftest.choices(environ)
        ),
    ]
    with contextlib.ExitStack() as running:
        for row in rows:
            running.push(row)
        rounds = _run_rounds(report, rows, most_rounds, deadline, progress)

    enough = rounds >= tunings.FEWEST_ROUNDS
    if report.ok and not enough:
        message = f"Too few rounds to tell a gain from noise: {rounds}."
        remedy = f"Allow {tunings.FEWEST_ROUNDS} or more, with --rounds and --timeout."
        report.add(finding("bench", WARN if rounds else FAIL, message, remedy))
    if not rounds:
        return None
    for row in rows:
        del row.rounds[rounds:]
    return {
        "machine": f"{cores} cores, {platform.machine()}",
        "rounds": rounds,
        "results": _results(rows),
        "recommended": _advice([row for row in rows if row.tuning in safe]) if enough else None,
    }
