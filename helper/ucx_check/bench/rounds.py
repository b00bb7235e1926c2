"""Runs the benchmark's rounds, each of which takes one sample of every row."""

import contextlib
import os
import platform
import time
from typing import Callable, Dict, List, Mapping, NamedTuple, Optional, Sequence

from .. import gpu_echo, libraries
from ..bindings import BINDINGS
from ..diagnosis import Request
from ..protocol import CUDA, HOST
from ..report import FAIL, WARN, Finding, Report
from ..transfer import TransferFailure
from . import perftest, results, tunings, workloads
from .network import Peer
from .nursery import Nursery, may_fork
from .samplers import BindingSampler, PerftestSampler, Sampler, Stage
from .tunings import DEFAULT, LIMIT, Tuning


class Wishes(NamedTuple):
    """The command line's."""

    tries: Sequence[Dict[str, str]]
    most_rounds: int
    memory: str
    progress: Callable[[str], None]


def _note_failure(report: Report, tuning: Tuning, failure: Exception) -> None:
    remedy = "Its row is left out." if tuning.name == LIMIT else "Do not use that here."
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
            except TransferFailure as failure:
                if time.monotonic() >= deadline:
                    return done
                _note_failure(report, row.tuning, failure)
                if not report.ok:
                    return 0
                rows.remove(row)
        duration = time.monotonic() - started
    return most_rounds


def _untuned(report: Report, environ: Mapping[str, str]) -> Dict[str, str]:
    """The environment of the row `default`. What the install's import sets still holds in it."""
    assert report.transfer
    tuned = tunings.tuned_variables(BINDINGS[report.binding])
    for name in filter(environ.__contains__, tuned):
        message = f"{name} is set, but is one of the tunings."
        report.add(Finding("bench", WARN, message, "The row `default` is measured without it."))
    kept = {name: value for name, value in environ.items() if name not in tuned}
    return {**kept, **report.transfer.settings}


def _stage(report: Report, request: Request, memory: str, peer: Optional[Peer]) -> Stage:
    assert report.transfer
    environ = _untuned(report, request.worker_environ)
    terms = request.terms(report)._replace(environ=environ, yields=False)
    if memory == CUDA:
        assert report.cuda
        terms = terms._replace(environ={**environ, **report.gpu_echoes[0].settings})
        terms = gpu_echo.terms_on_gpu(terms, report.cuda)
    libucp = libraries.named("ucp", report.libraries)[0]
    if peer:
        return Stage(terms, workloads.fitting(peer.speed), libucp, peer.address, peer)
    return Stage(terms, workloads.fitting(None), libucp, report.transfer.address)


def _forking(stage: Stage, held: contextlib.ExitStack) -> Stage:
    if not may_fork(stage.terms):
        return stage
    terms = stage.terms._replace(new_worker=held.enter_context(Nursery(stage.terms)).new_worker)
    return stage._replace(terms=terms, forks=True)


def run(
    report: Report, request: Request, wishes: Wishes, peer: Optional[Peer] = None
) -> Optional[results.Bench]:
    """After a check that passed. Failures go into its report."""
    cores = len(os.sched_getaffinity(0))
    if cores < 2 and not peer:
        message = "The two ends would share one core, and time the scheduler."
        report.add(Finding("bench", FAIL, message, "Give it two: `srun -n1 -c2`."))
        return None
    stage = _stage(report, request, wishes.memory, peer)
    if not peer and stage.terms.listeners_memory != wishes.memory:
        message = "The GPU serves one process at a time, and each end needs one."
        report.add(Finding("bench", FAIL, message, "Give the job two GPUs, or two nodes."))
        return None
    binding, has_gpu = stage.terms.binding, report.gpus or (report.cuda and report.cuda.names)
    # It slows GPU buffers.
    eager = not has_gpu and not tunings.EAGER.settings.keys() & report.environment.keys()
    safe = tunings.safe_tunings(binding, not peer, eager)
    tried = [Tuning(f"try-{number}", settings) for number, settings in enumerate(wishes.tries, 1)]
    choices = perftest.choices(stage.terms.environ, wishes.memory == HOST and not peer)
    with contextlib.ExitStack() as held:
        forking = _forking(stage, held)
        rows: List[Sampler] = [
            *(BindingSampler(tuning, forking) for tuning in safe),
            *(BindingSampler(tuning, stage) for tuning in tried),
            *(PerftestSampler(Tuning(LIMIT, choice), stage) for choice in choices),
        ]
        rounds = _run_rounds(report, rows, wishes.most_rounds, request.deadline, wishes.progress)
    wishes.progress("")

    enough = rounds >= tunings.FEWEST_ROUNDS
    if report.ok and not enough:
        message = f"Too few rounds to tell a gain from noise: {rounds}."
        remedy = f"Allow {tunings.FEWEST_ROUNDS} or more, with --rounds and --timeout."
        report.add(Finding("bench", WARN if rounds else FAIL, message, remedy))
    if not rounds:
        return None
    for row in rows:
        del row.rounds[rounds:]
    table = results.rows(rows, stage.workloads)
    safe = [row.tuning for row in rows if row.tuning in safe]
    return results.Bench(
        machine=f"{cores} cores, {platform.machine()}",
        rounds=rounds,
        results=table,
        recommended=results.for_ping_pong(safe, table) if enough else None,
        recommended_for_many=results.for_many(safe, table) if enough else None,
        many_messages=stage.workloads.many[0][1],
        memory=wishes.memory,
        nodes=[report.host, peer.host] if peer else [report.host],
    )
