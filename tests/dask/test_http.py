"""Dask's HTTP ports are closed to other users, and open to their owner."""

import os

import pytest
from support import downloads
from support.downloads import NEWEST_DASK, OLDEST_DASK

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can be a second user"),
]


@pytest.fixture
def with_pages(scenario):
    def run(name, *arguments, more=(), **options):
        paths = [downloads.dask_extras_site(), downloads.prometheus_site(), *more]
        return scenario(f"http.{name}", *arguments, paths=paths, noisy=True, **options)

    return run


@pytest.mark.parametrize("dask", [NEWEST_DASK, pytest.param(OLDEST_DASK, marks=pytest.mark.sweep)])
def test_a_local_cluster_is_closed_with_no_option_and_its_owner_loses_nothing(with_pages, dask):
    with_pages("a_local_cluster", dask=dask)


@pytest.mark.parametrize(
    "options", [["--protocol=tls+ucx"], ["--preload=ucx_dask.private_http"]], ids=["ours", "tcp"]
)
def test_dasks_commands_are_closed_and_the_preload_serves_other_protocols(with_pages, options):
    with_pages("dasks_commands", *options)


def test_they_are_closed_by_ipv6_too(with_pages):
    with_pages("by_ipv6")


def test_one_setting_opens_the_pages_to_prometheus(with_pages):
    with_pages("opened_by_the_setting", DASK_UCX_DASK__OPEN_HTTP="true")


def test_a_connection_from_before_the_start_is_cut_off(with_pages):
    with_pages("an_early_caller_is_cut_off")


def test_in_doubt_even_the_owner_is_refused(with_pages):
    with_pages("a_caller_who_cannot_be_told_from_a_stranger")


@pytest.mark.sweep
@pytest.mark.parametrize("protocol", ["tls+ucx", "tls"])
def test_jupyter_leaves_no_open_way_in(with_pages, protocol):
    with_pages("jupyter", protocol, more=[downloads.jupyter_site()])


@pytest.mark.sweep
def test_jupyter_is_never_opened_to_everyone(with_pages):
    opened = {"DASK_UCX_DASK__OPEN_HTTP": "true", "more": [downloads.jupyter_site()]}
    assert "anyone could run code" in with_pages("jupyter", "tls+ucx", status=1, **opened)
