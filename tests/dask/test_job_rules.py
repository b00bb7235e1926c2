"""What `ucx-dask run` gives a worker, and when it gives a job up."""

import json

import pytest


@pytest.fixture
def answers(scenario):
    return lambda name, cases: json.loads(
        scenario(f"job.{name}", json.dumps(list(cases)), on=None, noisy=True)
    )


def test_a_worker_gets_its_share_of_what_the_launcher_has_granted(answers):
    everywhere, job = [list(range(8))] * 3, {"SLURM_JOB_ID": "1", "SLURM_GPUS_ON_NODE": "2"}
    cases = [
        ({}, everywhere, [[4, 32, "a"], [8, 64, "a"], [4, 32, "b"]]),
        ({}, [[0, 1], [0], [2, 3]], [[2, 32, "a"], [1, 64, "a"], [2, 32, "b"]]),
        (job, everywhere, [[1, 32, "a"], [1, 64, "a"], [1, 32, "b"]]),
        (
            {**job, "SLURM_CPUS_PER_TASK": "2", "SLURM_MEM_PER_CPU": "1024"},
            everywhere,
            [[2, 2, "a"], [2, 2, "a"], [2, 2, "b"]],
        ),
        (
            {**job, "SLURM_CPUS_PER_GPU": "3", "SLURM_MEM_PER_GPU": "4096"},
            everywhere,
            [[3, 4, "a"], [6, 8, "a"], [3, 4, "b"]],
        ),
        (
            {**job, "SLURM_MEM_PER_NODE": "6144"},
            everywhere,
            [[1, 3, "a"], [1, 6, "a"], [1, 3, "b"]],
        ),
    ]
    asked = [(environ, "xyx", cores) for environ, cores, _ in cases]
    assert answers("shares", asked) == [expected for *_, expected in cases]


def test_a_memory_limit_is_a_size_or_a_fraction_of_the_nodes(answers):
    expected = {("0",): 0, ("0.25",): 16, ("1",): 64, (" 2 GiB",): 2}
    assert answers("memory_limit", expected) == list(expected.values())


def test_only_a_job_that_nothing_can_free_is_ended(answers):
    # The workers that have paused, the tasks that run on each, and the share of memory kept.
    expected = {(2, 0, 1): True, (1, 0, 1): False, (2, 1, 1): False, (2, 0, 0.9): False}
    assert answers("is_ended", expected) == list(expected.values())
