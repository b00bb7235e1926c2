"""The settings that the benchmark compares, and which of them its samples justify."""

import statistics
from typing import Dict, List, Mapping, NamedTuple, Sequence, Tuple

from ..bindings import Binding
from ..facts.bench import DEFAULT_ROW, FEWEST_ROUNDS

# For each size, the one-way seconds of each round.
Samples = Sequence[Sequence[float]]

# Repeated runs of one setting differ by this much.
LEAST_GAIN = 1.3
LEAST_SHARE_OF_WINS = 0.9
# Of a core. If no row takes less while it waits, all spin, and they differ only by noise.
MOST_QUIET_CPU = 0.2


class Tuning(NamedTuple):
    name: str
    settings: Dict[str, str]
    prices: Tuple[str, ...] = ()

    def plus(self, other: "Tuning") -> "Tuning":
        settings = {**self.settings, **other.settings}
        return Tuning(f"{self.name}+{other.name}", settings, self.prices + other.prices)


DEFAULT = Tuning(DEFAULT_ROW, {})
SHARED_MEMORY = Tuning(
    "shm",
    {"UCX_MM_ERROR_HANDLING": "y"},
    (
        "Shared memory helps within a node only. Exported, the setting reaches MPI too. On an "
        "endpoint made from a worker address, a send to a dead peer can go unreported.",
    ),
)


def safe_tunings(binding: Binding, within_node: bool = True) -> List[Tuning]:
    """The cheapest first. Exported, none stops another program, such as an MPI on an old UCX."""
    modes = [Tuning(*mode) for mode in binding.progress_modes]
    if not within_node:
        return [DEFAULT, *modes]
    return [DEFAULT, SHARED_MEMORY, *modes, *map(SHARED_MEMORY.plus, modes)]


def tuned_variables(binding: Binding) -> List[str]:
    return sorted({name for tuning in safe_tunings(binding) for name in tuning.settings})


def is_faster(times: Sequence[float], other: Sequence[float]) -> bool:
    """Beyond the noise: by a clear factor, and in nearly every pairing of their rounds."""
    wins = sum(mine < theirs for mine in times for theirs in other)
    return (
        min(len(times), len(other)) >= FEWEST_ROUNDS
        and statistics.median(other) >= LEAST_GAIN * statistics.median(times)
        and wins >= LEAST_SHARE_OF_WINS * len(times) * len(other)
    )


def _beats(samples: Samples, other: Samples) -> bool:
    return any(map(is_faster, samples, other)) and not any(map(is_faster, other, samples))


def recommend(tunings: Sequence[Tuning], samples: Mapping[str, Samples]) -> Tuning:
    """The first, unless one beats each of its own parts and the best cheaper one."""
    best = tunings[0]
    for tuning in tunings:
        parts = [part for part in tunings if part.settings.items() < tuning.settings.items()]
        if all(_beats(samples[tuning.name], samples[rival.name]) for rival in [best, *parts]):
            best = tuning
    return best


def spins(waiting_cpu: float, least: float) -> bool:
    """Against the quietest row, since on a busy node even a spinning process gets little."""
    return least < MOST_QUIET_CPU and waiting_cpu > 2 * least + 0.05


def recommend_for_many(
    tunings: Sequence[Tuning], samples: Mapping[str, Samples], waiting_cpu: Dict[str, float]
) -> Tuning:
    """Such a job always has a receive waiting, and needs its cores for other work."""
    least = min(waiting_cpu[tuning.name] for tuning in tunings)
    return recommend([t for t in tunings if not spins(waiting_cpu[t.name], least)], samples)
