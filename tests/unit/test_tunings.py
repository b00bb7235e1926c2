"""Which tuning the samples justify."""

import random

import pytest
from ucx_check.bench import tunings
from ucx_check.bindings import UCX_PY


def advice(speedups, rounds=8, noise=0.1, seed=0):
    """The tuning that is recommended, given each one's true speed-up at two sizes."""
    chance, safe = random.Random(seed), tunings.safe_tunings(UCX_PY)
    samples = {
        tuning.name: [
            [chance.uniform(1 - noise, 1 + noise) / speedup for _ in range(rounds)]
            for speedup in speedups.get(tuning.name, (1, 1))
        ]
        for tuning in safe
    }
    return tunings.recommend(safe, samples).name


@pytest.mark.parametrize(
    "speedups, expected",
    [
        ({"shm": (1, 2), "polling": (2, 1), "shm+polling": (2, 2)}, "shm+polling"),
        ({"shm": (1, 2), "shm+polling": (1, 2.1)}, "shm"),
        ({"polling": (2, 1), "shm+polling": (2.1, 1)}, "polling"),
        ({"shm": (1.4, 0.5), "shm+polling": (3, 0.5)}, "default"),
        ({"shm": (1.15, 1.15)}, "default"),
    ],
)
def test_only_what_pays_for_itself_is_recommended(speedups, expected):
    assert advice(speedups, noise=0.05) == expected


def test_noise_alone_is_hardly_ever_a_gain():
    assert sum(advice({}, noise=0.6, seed=seed) != "default" for seed in range(200)) <= 4


def test_two_rounds_prove_nothing():
    assert advice({"shm": (9, 9)}, rounds=2) == "default"
