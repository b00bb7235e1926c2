"""The comm of tls+ucx://, on real UCX. Dask would hide much of what it gets wrong."""

import pytest
from support.downloads import NEWEST_DASK, OLDEST_DASK

slow = pytest.mark.slow
WARNING = "tls+ucx: UCX does not work"


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"on": "binding", "dask": NEWEST_DASK}, marks=slow),
        pytest.param({"dask": OLDEST_DASK}, marks=slow),
        pytest.param({"BY_TLS": 1}, marks=slow),
        pytest.param({"UCX_TLS": "^cma"}, marks=slow),
        pytest.param({"UCX_TLS": "tcp"}, marks=slow),
    ],
    ids=str,
)
@pytest.mark.sweep_all_but("{}", "BY_TLS")
def test_frames_of_every_shape_arrive_whole(scenario, options):
    scenario("comm.frames_arrive_whole", **options)


def test_a_write_does_not_wait_for_the_reader_and_close_flushes(scenario):
    scenario("comm.a_write_does_not_wait_and_close_flushes")


@slow
def test_several_event_loops_in_one_process(scenario):
    scenario("comm.several_loops_in_one_process")


@slow
@pytest.mark.parametrize("environ", [{}, pytest.param({"BY_TLS": 1}, marks=pytest.mark.sweep)])
def test_a_frame_over_two_gib(scenario, environ):
    scenario("comm.a_frame_over_two_gib", **environ)


@slow
@pytest.mark.parametrize("kind", ["transfers", "connections"])
@pytest.mark.sweep_all_but("transfers")
def test_memory_and_descriptors_do_not_grow(scenario, kind):
    scenario("comm.memory_stays_flat", kind)


@slow
@pytest.mark.parametrize("rounds", [10, pytest.param(100, marks=pytest.mark.sweep)])
def test_a_sender_that_is_killed_in_mid_transfer_closes_the_comm(scenario, rounds):
    # UCX itself may log the copy that failed.
    assert WARNING not in scenario("comm.a_killed_sender_closes_the_comm", rounds, noisy=True)


@slow
def test_a_stopped_sender_is_waited_for_and_can_be_left(scenario):
    scenario("comm.a_stopped_sender_is_waited_for_or_can_be_left")


@slow
def test_a_late_reader_does_not_take_the_lane_to_hang(scenario):
    scenario("comm.beats_that_pile_up_before_a_late_reader_are_no_hang")


@slow
def test_what_a_sender_leaves_when_it_gives_up_is_not_believed(scenario):
    scenario("comm.what_an_aborted_sender_leaves_is_not_believed")


@slow
@pytest.mark.parametrize(
    "name",
    [
        "a_killed_receiver_frees_the_sender",
        "frames_that_are_never_taken_are_freed",
        "an_abandoned_handshake_does_no_harm",
        "closed_loops_leave_nothing",
    ],
)
def test_nothing_is_left_behind(scenario, name):
    assert WARNING not in scenario(f"comm.{name}", noisy=True)


@slow
@pytest.mark.parametrize(
    "on, when, fault, cause",
    [
        ("ucxx", "fails_its_probe", "error", "the adapter is gone"),
        ("binding", "fails_its_probe", "silence", "did not arrive in"),
        ("ucxx", "fails_its_probe", "garbage", "arrived changed"),
        ("binding", "breaks_later", "error", "the adapter is gone"),
        ("ucxx", "breaks_later", "silence", "it hangs, though both workers run"),
    ],
)
@pytest.mark.sweep_all_but("garbage", "breaks_later-silence")
def test_a_bad_lane_gives_way_to_tls_with_one_warning_an_end(scenario, on, when, fault, cause):
    output = scenario(f"comm.a_lane_that_{when}_is_left_out", fault, on=on, noisy=True)
    assert cause in output and 1 <= output.count(WARNING) <= 2 and "Traceback" not in output


@slow
@pytest.mark.parametrize(
    "environ, cause",
    [
        ({"UCX_TLS": "self"}, "no endpoint can be made"),
        ({"DASK_UCX_DASK__BINDING": "ucp"}, "No module named 'ucp'"),
    ],
)
def test_without_a_usable_ucx_tls_carries_the_data(scenario, environ, cause):
    output = scenario("comm.ucx_does_not_serve", noisy=True, **environ)
    assert cause in output and output.count(WARNING) == 2


@slow
@pytest.mark.parametrize(
    "environ, file, only_dasks",
    [({}, "", True), ({}, "UCX_TLS=sm,tcp", True), ({"UCX_TLS": "sm,tcp"}, "", False)],
)
def test_ucx_listens_only_if_the_user_names_tcp(scenario, tmp_path, environ, file, only_dasks):
    (tmp_path / "ucx.conf").write_text(file + "\n")
    assert (scenario("comm.listening_ports", noisy=True, **environ) == "1\n") == only_dasks
