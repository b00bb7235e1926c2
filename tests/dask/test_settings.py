"""What UCX_TLS becomes. The scenarios show that UCX takes it."""

import pytest
from ucx_dask import settings


@pytest.mark.parametrize(
    "typed, asked, without",
    [
        ("", False, "^tcp,sysv"),
        ("all", False, "^tcp,sysv"),
        ("^cma", False, "^cma,tcp,sysv"),
        ("^tcp", False, "^tcp,tcp,sysv"),
        ("rc,mm", False, "rc,posix,xpmem"),
        ("rc, TCP ,sm", True, "rc,posix,xpmem,cma,knem"),
        ("ud:aux,\\tcp", True, "ud:aux"),
        ("tcp", True, "self"),
    ],
)
def test_only_its_name_asks_for_tcp(monkeypatch, typed, asked, without):
    monkeypatch.setenv("UCX_TLS", typed)
    assert (settings.asks_for_tcp(), settings.without_open_doors(typed, False)) == (asked, without)
