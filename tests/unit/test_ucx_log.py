"""Which of UCX's warnings are the user's concern."""

import pytest
from ucx_check.facts import ucx_log

HEAD = "[1798316211.179995] [node1:18244:0]          parser.c:2355 UCX  "
HINT = f"{HEAD}WARN  (set UCX_WARN_UNUSED_ENV_VARS=n to suppress this warning)"


@pytest.mark.parametrize(
    "listed, users, kept",
    [
        ("UCX_A (maybe: UCX_TLS?); UCX_B", "UCX_A UCX_B", "UCX_A (maybe: UCX_TLS?); UCX_B"),
        ("UCX_A,UCX_B,UCX_C (set UCX_WARN_UNUSED_ENV_VARS=n to)", "UCX_B", "UCX_B"),
        ("UCX_MEMTYPE_CACHE (maybe: UCX_MEMTYPE_CACHE?)", "UCX_MEMTYPE_CACHE", None),
        ("UCX_HOME; UCX_LIB_DIR; UCX_LOG_FILE_FILTER", "UCX_HOME UCX_LIB_DIR", None),
    ],
)
def test_of_unused_variables_only_the_users_mistakes_are_kept(listed, users, kept):
    printed = f"{HEAD}WARN  unused environment variables: {listed}\n{HINT}\n"
    expected = [f"unused environment variables: {kept}"] if kept else []
    assert ucx_log.warnings(printed, users.split()) == expected


def test_each_warning_and_error_is_kept_once_and_nothing_else():
    lines = ["DIAG  idle", "WARN  one", "ERROR two ", "WARN  one", "DEBUG WARN three"]
    printed = "Welcome\n" + "\n".join(HEAD + line for line in lines)
    assert ucx_log.warnings(printed, []) == ["one", "two"]
