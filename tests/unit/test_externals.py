"""The comparison of declared versions with real ones."""

import pytest
from ucx_recipe import externals


@pytest.mark.parametrize(
    "declared, found, same",
    [
        ("1.19.0", "1.19.0", True),
        ("1.19", "1.19.1", True),
        ("1.19.0-hpcx", "1.19.0", True),
        ("1.19.0.25", "1.19.0", True),
        ("git.v1.19.x=1.19", "1.19.0", True),
        ("master", "1.22.0", False),
        ("1.19.0", "1.19.1", False),
        ("1.1", "1.19.0", False),
        ("1.19", "1.13.1", False),
    ],
)
def test_versions_are_compared_as_numbers(declared, found, same):
    assert externals._same_version(declared, found) == same
