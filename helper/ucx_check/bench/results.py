"""The benchmark's samples, summed up. The fields here are the keys of --json's `bench`."""

import statistics
from dataclasses import dataclass
from typing import Dict, List, Optional, Sequence

from . import tunings
from .samplers import SIZES, Sampler
from .tunings import DEFAULT, LIMIT, Tuning


@dataclass
class Cell:
    bytes: int
    seconds: float
    bytes_per_second: float
    share_of_limit: Optional[float]
    spread: Optional[float]
    samples: List[float]


@dataclass
class Row:
    name: str
    settings: Dict[str, str]
    transports: Optional[List[str]]
    sizes: List[Cell]


@dataclass
class Gain:
    bytes: int
    speedup: float


@dataclass
class Advice:
    name: str
    settings: Dict[str, str]
    prices: Sequence[str]
    gains: List[Gain]


@dataclass
class Bench:
    machine: str
    rounds: int
    results: List[Row]
    recommended: Optional[Advice]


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


def rows(samplers: Sequence[Sampler]) -> List[Row]:
    """The limit's samplers make one row, with the quickest of them at each size."""
    limits = [sampler.by_size for sampler in samplers if sampler.tuning.name == LIMIT]
    quickest = [min(times, key=statistics.median) for times in zip(*limits)]
    medians: Sequence[Optional[float]] = [*map(statistics.median, quickest)] or [None] * len(SIZES)

    def row(tuning: Tuning, used: Optional[List[str]], samples: List[List[float]]) -> Row:
        return Row(tuning.name, tuning.settings, used, list(map(_cell, SIZES, samples, medians)))

    own = [row(s.tuning, s.transports, s.by_size) for s in samplers if s.tuning.name != LIMIT]
    return [*own, row(Tuning(LIMIT, {}), None, quickest)] if limits else own


def advice(samplers: Sequence[Sampler]) -> Advice:
    samples: Dict[str, tunings.Samples] = {s.tuning.name: s.by_size for s in samplers}
    best = tunings.recommend([sampler.tuning for sampler in samplers], samples)
    gains = [
        Gain(size, statistics.median(default) / statistics.median(tuned))
        for size, tuned, default in zip(SIZES, samples[best.name], samples[DEFAULT.name])
        if tunings.is_faster(tuned, default)
    ]
    return Advice(best.name, best.settings, best.prices, gains)
