"""The key that keeps other users out."""

import pytest


def test_a_hundred_processes_that_start_together_get_one_private_key(scenario, tmp_path):
    scenario("cluster.many_start_together", 100)
    directory = tmp_path / ".config/ucx-dask"
    modes = {path.name: path.stat().st_mode & 0o777 for path in [directory, *directory.iterdir()]}
    assert modes == {"ucx-dask": 0o700, "key.pem": 0o600}


def test_a_key_that_is_open_damaged_or_cannot_be_made_gets_a_clear_error(scenario):
    scenario("cluster.errors_of_bad_keys")


@pytest.mark.slow
def test_ends_with_another_key_or_none_are_refused_and_told_why(scenario):
    scenario("cluster.strangers_are_refused", noisy=True)


@pytest.mark.slow
def test_after_the_key_is_deleted_the_same_process_starts_a_cluster_on_a_new_one(scenario):
    scenario("cluster.a_key_is_replaced", noisy=True)
