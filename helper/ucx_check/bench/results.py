"""The benchmark's samples, summed up."""

import statistics
from typing import List, Optional, Sequence

from ..facts.bench import LIMIT, Advice, Cell, Gain, Row
from . import tunings
from .samplers import Sampler
from .tunings import DEFAULT, Tuning
from .workloads import Workloads


def _interquartile_range(times: List[float]) -> float:
    low, _, high = statistics.quantiles(times, method="inclusive")
    return high - low


def _cell(size: int, times: List[float], limit: Optional[float]) -> Cell:
    median = statistics.median(times)
    return Cell(
        bytes=size,
        seconds=median,
        bytes_per_second=size / median,
        share_of_limit=limit / median if limit else None,
        spread=_interquartile_range(times) / median if len(times) > 1 else None,
        samples=times,
    )


def rows(samplers: Sequence[Sampler], workloads: Workloads) -> List[Row]:
    """The limit's samplers make one row, with the quickest of them at each size."""
    sizes, ((size_of_many, _),) = [size for size, _ in workloads.ping_pong], workloads.many
    limits = [sampler.by_size for sampler in samplers if sampler.tuning.name == LIMIT]
    quickest = [min(times, key=statistics.median) for times in zip(*limits)]
    medians: Sequence[Optional[float]] = [*map(statistics.median, quickest)] or [None] * len(sizes)

    def row(sampler: Sampler) -> Row:
        cells, tuning = list(map(_cell, sizes, sampler.by_size, medians)), sampler.tuning
        many = _cell(size_of_many, sampler.of_many, None)
        return Row(
            tuning.name, tuning.settings, sampler.transports, cells, many, sampler.waiting_cpu
        )

    own = [row(sampler) for sampler in samplers if sampler.tuning.name != LIMIT]
    limit = Row(LIMIT, {}, None, list(map(_cell, sizes, quickest, medians)))
    return [*own, limit] if limits else own


def _advice(best: Tuning, cells: Sequence[Cell], default: Sequence[Cell]) -> Advice:
    gains = [
        Gain(tuned.bytes, plain.seconds / tuned.seconds)
        for tuned, plain in zip(cells, default)
        if tunings.is_faster(tuned.samples, plain.samples)
    ]
    return Advice(best.name, best.settings, best.prices, gains)


def for_ping_pong(safe: Sequence[Tuning], rows: Sequence[Row]) -> Advice:
    """`safe` has those that have a row."""
    cells = {row.name: row.sizes for row in rows}
    samples = {name: [cell.samples for cell in each] for name, each in cells.items()}
    best = tunings.recommend(safe, samples)
    return _advice(best, cells[best.name], cells[DEFAULT.name])


def for_many(safe: Sequence[Tuning], rows: Sequence[Row]) -> Advice:
    cells = {row.name: row.many for row in rows if row.many}
    samples = {name: [cell.samples] for name, cell in cells.items()}
    best = tunings.recommend_for_many(safe, samples, {r.name: r.waiting_cpu or 0 for r in rows})
    tuned, plain = cells[best.name], cells[DEFAULT.name]
    found = _advice(best, [tuned], [plain])
    if tunings.is_faster(plain.samples, tuned.samples):
        loss = f"With nothing else to do, it takes {tuned.seconds / plain.seconds:.1f}x as long."
        found.prices = (*found.prices, loss)
    return found
