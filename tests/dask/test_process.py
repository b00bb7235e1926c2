"""The protocol leaves the process that loads it as it was, and survives that process's limits."""

import pytest
from support import downloads
from support.probes import MOCK_CUPY
from ucx_dask import certificate

pytestmark = pytest.mark.slow


def on_ucx(version):
    """The variables under which UCXX takes this UCX in place of its wheel's."""
    libraries = downloads.wheel_ucx(version) / "lib"
    return {"RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": 1, "LD_LIBRARY_PATH": libraries}


@pytest.mark.parametrize(
    "environ, file",
    [
        ({"UCX_TLS": "rc,sm,tcp"}, ""),
        ({}, "UCX_TLS=sysv,TCP,cma"),
        ({}, ""),
        ({"UCX_TLS": "^rc", "UCX_ALLOC_PRIO": "md:sysv,huge,heap"}, ""),
        ({"DASK_UCX_DASK__UCX_TCP": "yes"}, ""),
    ],
    ids=["mpi", "file", "nothing", "exceptions", "asked"],
)
@pytest.mark.sweep_all_but("mpi", "file")
def test_no_setting_meant_for_mpi_opens_a_door(scenario, tmp_path, environ, file):
    (tmp_path / "ucx.conf").write_text(file + "\n")
    assert "UCX " not in scenario("process.ucx_opens_no_door", noisy=True, **environ)


@pytest.mark.parametrize("version", ["1.19", "1.22"])
def test_signal_handlers_and_the_environment_stay_as_they_were(scenario, version):
    scenario("process.loading_ucx_changes_nothing", version, noisy=True, **on_ucx(version))


@pytest.mark.sweep
def test_a_signal_that_the_user_gives_to_ucx_goes_to_it(scenario):
    scenario("process.what_the_user_has_set_wins", noisy=True, UCX_DEBUG_SIGNO="SIGUSR2")


def test_dasks_serializers_copyreg_and_a_users_context_stay_as_they_were(scenario, tmp_path):
    (tmp_path / "key.pem").write_bytes(certificate.generate())
    # Without numba, Dask's own serializers for CuPy could not even be imported.
    (tmp_path / "numba.py").touch()
    scenario("process.dasks_serializers_and_a_users_context_stay", paths=[MOCK_CUPY, tmp_path])


@pytest.mark.parametrize(
    "imports_first, environ, expected",
    [
        (
            True,
            {"DASK_UCX_DASK__PEERS": 1000},
            "MAX_RNDV_RAILS=2 RNDV_FRAG_MEM_TYPES=host NUM_EPS=1000 RCACHE_MAX_SIZE=100M",
        ),
        (False, {}, "MAX_RNDV_RAILS=2 NUM_EPS=auto RCACHE_MAX_UNRELEASED=0"),
        (
            True,
            {"UCX_MAX_RNDV_RAILS": 1, "UCX_RCACHE_MAX_SIZE": "1G", "UCX_RNDV_THRESH": "inf"},
            "MAX_RNDV_RAILS=1 RCACHE_MAX_SIZE=1G RNDV_THRESH=intra:8K,inter:8K",
        ),
    ],
    ids=["after the binding", "alone", "the user's"],
)
@pytest.mark.sweep_all_but("after")
def test_the_context_has_our_settings_and_the_users_but_no_bindings(
    scenario, imports_first, environ, expected
):
    live = scenario("process.live_settings", imports_first, noisy=True, **environ).split()
    assert set(expected.split()) - set(live) == set()


def test_a_comm_that_is_aborted_with_a_large_answer_unread_harms_no_other(scenario):
    scenario("process.an_aborted_comm_harms_no_other", noisy=True)


@pytest.mark.parametrize(
    "end, environ",
    [("sender", {}), ("receiver", {}), ("sender", {"UCX_TLS": "^cma"})],
    ids=["sender", "receiver", "no cma"],
)
@pytest.mark.sweep_all_but("receiver")
def test_a_worker_with_few_free_descriptors_uses_tls_and_names_the_limit(scenario, end, environ):
    scenario("process.few_descriptors", end, noisy=True, **environ)


@pytest.mark.parametrize(
    "environ",
    [
        {},
        pytest.param({"UCX_POSIX_USE_PROC_LINK": "n", "UCX_TLS": "^cma"}, marks=pytest.mark.sweep),
    ],
    ids=["named", "cured"],
)
def test_user_namespaces_are_named_with_a_remedy_that_works(scenario, environ):
    scenario("process.workers_in_user_namespaces_of_their_own", noisy=True, **environ)


def test_an_address_with_no_scheme_is_told_which_to_write(scenario):
    output = scenario("process.an_address_with_no_scheme", noisy=True)
    assert output.startswith("This address speaks tls+ucx://, not tcp://. Write tls+ucx://HOST")


def test_a_dask_that_is_too_old_is_told_the_least_version(scenario):
    output = scenario("process.the_backend_is_loaded", dask="2023.9.3", noisy=True)
    assert "needs distributed 2024.7.1 or later, and this is 2023.9.3" in output
