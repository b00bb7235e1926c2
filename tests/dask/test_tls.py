"""One connection's error must not close another."""

import _ssl

import pytest
from support import downloads
from support.commands import lacking


@pytest.fixture
def on_new_openssl():
    """Spack 1.1 builds Python 3.14 on OpenSSL 3.6. On Debian 12's 3.0, no peer leaves an error."""
    return {"python": downloads.conda("python=3.14") / "bin/python3", "on": None}


def test_an_error_that_other_code_left_in_openssl_closes_no_connection(scenario):
    if not hasattr(_ssl, "__file__"):
        lacking("a Python whose ssl module is a shared library, to reach its OpenSSL")
    # With a binding, the bulk would take UCX.
    scenario("tls.an_error_that_was_left_closes_nothing", "a_missing_file", on=None)


@pytest.mark.slow
def test_another_connections_end_is_not_taken_for_ones_own(scenario, on_new_openssl):
    scenario("tls.an_error_that_was_left_closes_nothing", "a_sudden_end", **on_new_openssl)


@pytest.mark.slow
def test_peers_that_leave_take_no_worker_with_them(scenario, on_new_openssl):
    output = scenario("tls.those_that_leave_take_nobody_with_them", noisy=True, **on_new_openssl)
    assert "Traceback" not in output


@pytest.mark.slow
def test_a_connections_own_error_closes_it_and_keeps_its_cause(scenario, on_new_openssl):
    for python in ({}, on_new_openssl):
        scenario("tls.a_real_error_closes_and_keeps_its_cause", noisy=True, **python)
