"""Judges whether the benchmark ran, and whether its figures can be believed."""

from typing import Iterator

from ..facts.bench import DEFAULT_ROW, FEWEST_ROUNDS, LIMIT, BenchFacts
from .finding import FAIL, WARN, Finding
from .links import BUSY_SHARE

NAME = "bench"


def _obstacle(bench: BenchFacts) -> Iterator[Finding]:
    if bench.has_one_core:
        message = "The two ends would share one core, and time the scheduler."
        yield Finding(NAME, FAIL, message, "Give it two: `srun -n1 -c2`.")
    elif bench.has_one_gpu:
        message = "The GPU serves one process at a time, and each end needs one."
        yield Finding(NAME, FAIL, message, "Give the job two GPUs, or two nodes.")
    elif bench.untimed_peer:
        message = f"The link to {bench.untimed_peer} could not be timed."
        yield Finding(NAME, FAIL, message, "See the finding `links`.")


def _failed_rows(bench: BenchFacts) -> Iterator[Finding]:
    for name, error in bench.failures.items():
        remedy = "Its row is left out." if name == LIMIT else "Do not use that here."
        if name == DEFAULT_ROW:
            remedy = "Check that 1 GB of memory is free."
        verdict = FAIL if name == DEFAULT_ROW or bench.data_changed else WARN
        yield Finding(NAME, verdict, f"{name}: {error}", remedy)


def judge_bench(bench: BenchFacts) -> Iterator[Finding]:
    if obstacles := list(_obstacle(bench)):
        yield from obstacles
        return
    for name in bench.left_out:
        message = f"{name} is set, but is one of the tunings."
        yield Finding(NAME, WARN, message, "The row `default` is measured without it.")
    yield from _failed_rows(bench)
    if bench.core_share < BUSY_SHARE:
        message = (
            f"The node is too busy to be timed: a process gets {bench.core_share:.0%} of a core."
        )
        yield Finding(NAME, WARN, message, "Run it on idle nodes, as with `srun --exclusive`.")
    rounds = bench.results.rounds if bench.results else 0
    if rounds < FEWEST_ROUNDS and DEFAULT_ROW not in bench.failures and not bench.data_changed:
        message = f"Too few rounds to tell a gain from noise: {rounds}."
        remedy = f"Allow {FEWEST_ROUNDS} or more, with --rounds and --timeout."
        yield Finding(NAME, WARN if rounds else FAIL, message, remedy)
    if bench.plot_error:
        yield Finding("plot", FAIL, bench.plot_error, "Give --plot another path.")
