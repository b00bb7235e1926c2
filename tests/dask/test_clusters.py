"""Each way to start a cluster on tls+ucx://, on one node, with no set-up."""

import pytest
from support import downloads
from support.downloads import NEWEST_DASK, OLDEST_DASK

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "workers, on, dask", [("nannies", "ucxx", NEWEST_DASK), ("threads", "binding", OLDEST_DASK)]
)
@pytest.mark.sweep_all_but("nannies")
def test_a_local_cluster_which_a_plain_tls_client_can_join(scenario, workers, on, dask):
    output = scenario("cluster.local_cluster", workers, on=on, dask=dask, noisy=True)
    assert "UCX" not in output


@pytest.mark.parametrize("dask", [NEWEST_DASK, OLDEST_DASK])
def test_gather_scatter_a_p2p_rechunk_an_actor_and_a_worker_client_take_ucx(scenario, dask):
    assert "UCX" not in scenario("cluster.every_way_that_data_takes", dask=dask, noisy=True)


def test_a_shuffle_takes_ucx(scenario):
    paths = [downloads.dask_extras_site(), downloads.pyarrow_site()]
    assert "UCX" not in scenario("cluster.a_shuffle", paths=paths, noisy=True)


@pytest.mark.parametrize("kind", ["no-binding", "plain-peer"])
def test_a_client_with_no_binding_or_of_the_last_release_uses_tls_in_silence(
    scenario, dask_backend, released, kind
):
    path = f"{dask_backend}:{downloads.dask_site(downloads.NEWER_DASK)}"
    if kind == "plain-peer":
        path = f"{released}/helper:{path}:{downloads.ucxx_site()}"
    assert "UCX" not in scenario("cluster.a_client_on_tls_alone", path, kind, noisy=True)


@pytest.mark.parametrize("rounds", [4, pytest.param(60, marks=pytest.mark.sweep)])
def test_clients_that_are_killed_or_stopped_in_mid_transfer_leave_the_scheduler_whole(
    scenario, rounds
):
    scenario("cluster.the_scheduler_outlives_its_clients", rounds, noisy=True)


def test_what_a_client_sends_as_it_exits_arrives(scenario):
    assert "UCX" not in scenario("cluster.what_a_client_sends_as_it_exits_arrives", noisy=True)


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
