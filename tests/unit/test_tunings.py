"""Which tuning the samples justify."""

import random

import pytest
from ucx_check.bench import results, tunings
from ucx_check.bindings import UCX_PY, UCXX
from ucx_check.facts.bench import Cell, Row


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


def for_many(binding, seconds, quiet):
    """Each row takes one second unless `seconds` has it, and spins unless `quiet` says so."""
    safe, rows = tunings.safe_tunings(binding), []
    for tuning in safe:
        time = seconds.get(tuning.name, 1)
        cell = Cell(1, time, 1 / time, None, 0, [time] * 3)
        # As beside other work.
        cpu = 0.03 if quiet(tuning.name) else 0.3
        rows.append(Row(tuning.name, tuning.settings, None, [cell], cell, cpu))
    return results.for_many(safe, rows)


@pytest.mark.parametrize(
    "binding, seconds, expected",
    [
        (UCXX, {"shm+blocking": 0.2}, "futures"),
        (UCXX, {"shm+futures": 0.5}, "shm+futures"),
        (UCX_PY, {"polling": 0.2}, "default"),
        (UCX_PY, {"shm": 0.5, "shm+polling": 0.1}, "shm"),
    ],
)
def test_many_messages_get_the_best_row_that_does_not_spin(binding, seconds, expected):
    def quiet(name):
        return "futures" in name if binding is UCXX else "polling" not in name

    assert for_many(binding, seconds, quiet).name == expected


def test_where_every_row_spins_the_one_that_got_least_of_a_core_is_not_called_quiet():
    safe = tunings.safe_tunings(UCX_PY, within_node=False)
    samples = {tuning.name: [[1, 1, 1]] for tuning in safe}
    best = tunings.recommend_for_many(safe, samples, {"default": 1.0, "polling": 0.45})
    assert best.name == "default"


def test_a_loss_is_a_price_and_no_setting_of_dasks_is_advised():
    found = for_many(UCXX, {"futures": 2}, "futures".__eq__)
    assert "it takes 2.0x as long" in found.prices[1]
    assert sorted(found.settings) == ["UCXPY_ENABLE_PYTHON_FUTURE", "UCXPY_PROGRESS_MODE"]
