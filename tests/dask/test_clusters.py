"""Each way to start a cluster on tls+ucx://, on one node, with no set-up."""

import pytest
from support.downloads import NEWEST_DASK, OLDEST_DASK

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "workers, on, dask", [("nannies", "ucxx", NEWEST_DASK), ("threads", "binding", OLDEST_DASK)]
)
@pytest.mark.sweep_all_but("nannies")
def test_a_local_cluster_which_a_plain_tls_client_can_join(scenario, workers, on, dask):
    output = scenario("cluster.local_cluster", workers, on=on, dask=dask, noisy=True)
    assert "UCX" not in output


def test_dasks_commands_publish_addresses_that_others_can_reach(scenario):
    scenario("cluster.commands", noisy=True)


def test_a_users_own_security_wins_and_leaves_ucx_on_within_the_node(scenario):
    assert "UCX" not in scenario("cluster.own_security", noisy=True)


def test_the_client_is_warned_once_when_ucx_does_not_serve(scenario):
    scenario("cluster.the_client_is_warned_once", noisy=True, DASK_UCX_DASK__BINDING="ucp")


@pytest.mark.parametrize(
    "signal, rounds",
    [
        ("SIGKILL", 3),
        pytest.param("SIGKILL", 30, marks=pytest.mark.sweep),
        pytest.param("SIGSTOP", 3, marks=pytest.mark.sweep),
    ],
)
def test_dask_gets_the_right_result_when_a_worker_is_lost_in_mid_transfer(
    scenario, signal, rounds
):
    assert "tls+ucx: UCX" not in scenario("cluster.dask_recovers", signal, rounds, noisy=True)
