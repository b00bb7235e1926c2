"""What UCX_TLS becomes. The scenarios show that UCX takes it."""

import pytest
from ucx_dask import settings


@pytest.mark.parametrize(
    "typed, asked, without",
    [
        ("", False, "^tcp"),
        ("all", False, "^tcp"),
        ("^cma", False, "^cma,tcp"),
        ("^tcp", False, "^tcp,tcp"),
        ("rc,sm", False, "rc,sm"),
        ("rc, TCP ,sm", True, "rc,sm"),
        ("ud:aux,\\tcp", True, "ud:aux"),
        ("tcp", True, "self"),
    ],
)
def test_only_its_name_asks_for_tcp(monkeypatch, typed, asked, without):
    monkeypatch.setenv("UCX_TLS", typed)
    assert (settings.asks_for_tcp(), settings.without_tcp(typed)) == (asked, without)
