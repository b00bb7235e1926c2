"""The comm of tls+ucx://, on real UCX. Dask would hide much of what it gets wrong."""

import pytest
from support.downloads import NEWEST_DASK, OLDEST_DASK

slow = pytest.mark.slow
WARNING = "tls+ucx: UCX does not work"
BY_TLS = {"DASK_UCX_DASK__USE_UCX": "no"}
BETWEEN_NODES = {"OTHER_NODES": 1, "DASK_UCX_DASK__UCX_TCP": True}


@pytest.mark.parametrize(
    "on, dask", [("ucxx", NEWEST_DASK), pytest.param("binding", OLDEST_DASK, marks=slow)]
)
def test_it_keeps_dasks_contract_for_comms(scenario, on, dask):
    output = scenario("contract.dasks_contract", on=on, dask=dask, noisy=True)
    assert "ucx_dask" not in output.replace("/ucx_dask/", "") and "asyncio -" not in output


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"on": "binding", "dask": NEWEST_DASK}, marks=slow),
        pytest.param({"dask": OLDEST_DASK}, marks=slow),
        pytest.param(BY_TLS, marks=slow),
        pytest.param({"UCX_TLS": "^cma"}, marks=slow),
        pytest.param({"UCX_TLS": "tcp", "DASK_UCX_DASK__UCX_TCP": True}, marks=slow),
    ],
    ids=str,
)
@pytest.mark.sweep_all_but("{}", "USE_UCX")
def test_frames_of_every_shape_arrive_whole(scenario, options):
    scenario("comm.frames_arrive_whole", **options)


@pytest.mark.parametrize("on", ["ucxx", pytest.param("binding", marks=slow)])
def test_a_message_arrives_whole_or_its_comm_closes(scenario, on):
    scenario("delivery.whole_or_closed", on=on, noisy=True)


def test_ucxs_thread_ends_each_transfer_as_ucx_has(scenario):
    scenario("driver.its_rules", on=None)


@slow
@pytest.mark.parametrize(
    "name",
    [
        "a_write_does_not_wait_and_close_flushes",
        "the_status_and_the_log_tell_each_route",
        "a_proven_lane_needs_no_second_probe",
        "two_ends_that_dial_at_once_get_one_lane",
        "ucx_never_holds_up_the_event_loop",
        "several_loops_in_one_process",
        "an_engine_closes_with_its_last_comm_or_its_loop",
    ],
)
def test_while_all_is_well(scenario, name):
    scenario(f"comm.{name}")


@slow
@pytest.mark.parametrize("environ", [{}, pytest.param(BY_TLS, marks=pytest.mark.sweep)])
def test_a_frame_over_two_gib(scenario, environ):
    scenario("comm.a_frame_over_two_gib", **environ)


@slow
@pytest.mark.parametrize("kind", ["transfers", "lanes", "clients"])
@pytest.mark.sweep_all_but("transfers")
def test_memory_and_descriptors_do_not_grow(scenario, kind):
    scenario("comm.memory_stays_flat", kind)


@slow
@pytest.mark.parametrize("rounds", [5, pytest.param(100, marks=pytest.mark.sweep)])
def test_a_sender_that_is_killed_in_mid_transfer_closes_the_comm(scenario, rounds):
    # UCX itself may log the copy that failed.
    assert WARNING not in scenario("trouble.a_killed_sender_closes_the_comm", rounds, noisy=True)


@slow
@pytest.mark.parametrize(
    "words",
    [
        ["a_stopped_sender_is_waited_for_or_can_be_left"],
        ["a_late_reader_is_no_fault", 55, "ucx"],
        ["a_late_reader_is_no_fault", 100, "tls"],
        ["what_an_aborted_sender_leaves_is_not_believed"],
        ["frames_that_are_never_taken_are_freed", "killed"],
        ["frames_that_are_never_taken_are_freed", "aborted"],
        ["a_comm_whose_write_has_failed_is_freed"],
        ["an_abandoned_negotiation_does_no_harm"],
    ],
    ids=lambda words: "-".join(map(str, words)),
)
def test_a_peers_trouble_is_never_taken_for_a_broken_ucx(scenario, words):
    output = scenario(f"trouble.{words[0]}", *words[1:], noisy=True)
    assert WARNING not in output and "Traceback" not in output


@slow
def test_an_abandoned_send_is_drained_under_ucx_py_too(scenario):
    scenario("trouble.frames_that_are_never_taken_are_freed", "aborted", on="binding")


@slow
@pytest.mark.parametrize(
    "on, when, fault, cause",
    [
        ("ucxx", "at once", "error", "the adapter is gone"),
        ("binding", "at once", "silence", "did not arrive"),
        ("ucxx", "at once", "garbage", "arrived changed"),
        ("binding", "later", "error", "the adapter is gone"),
        ("ucxx", "later", "silence", "a transfer hangs, though both ends run"),
    ],
)
@pytest.mark.sweep_all_but("garbage", "later")
def test_a_bad_lane_gives_way_to_tls_with_one_warning_an_end(scenario, on, when, fault, cause):
    name = "trouble.a_bad_lane_is_left_out_until_it_works_again"
    output = scenario(name, when, fault, on=on, noisy=True)
    assert cause in output and output.count(WARNING) == 2 and "Traceback" not in output


@slow
@pytest.mark.parametrize(
    "environ, cause",
    [
        ({"UCX_TLS": "rc,tcp"}, "Let UCX_TLS admit shared memory"),
        ({"DASK_UCX_DASK__BINDING": "ucp"}, "No module named 'ucp'"),
        ({"FULL_SHM": 1}, "/dev/shm is nearly full"),
    ],
)
def test_without_a_usable_ucx_tls_carries_the_data(scenario, environ, cause):
    output = scenario("trouble.ucx_does_not_serve", noisy=True, **environ)
    assert cause in output and output.count(WARNING) == 2


@slow
def test_a_fabric_that_drops_packets_costs_one_wait(scenario):
    scenario("trouble.a_fabric_that_drops_packets_costs_one_wait", noisy=True, **BETWEEN_NODES)
