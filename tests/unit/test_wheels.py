"""Which hosts a wheel suits."""

import pytest
from ucx_recipe.wheels import Host, unsuitability

WHEEL = "ucxx_cu12-0.52.0-cp311-abi3-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl"
FIT = Host("x86_64", "glibc 2.27", "CPython", 11)


@pytest.mark.parametrize(
    "changes, reason",
    [
        ({"machine": "aarch64"}, "it is not for aarch64"),
        ({"libc": "glibc 2.17"}, "it needs glibc 2.27, but this host has glibc 2.17"),
        ({"libc": "glibc 2.5"}, "but this host has glibc 2.5"),
        ({"libc": " "}, "but this host has another C library"),
        ({"python_minor": 10}, "the spec's Python is CPython 3.10"),
        ({"python_kind": "free-threaded Python", "python_minor": 14}, "free-threaded Python 3.14"),
    ],
)
def test_a_host_that_a_wheel_does_not_suit_gets_the_reason(changes, reason):
    assert reason in unsuitability(WHEEL, FIT._replace(**changes))


def test_the_oldest_host_and_a_new_one_are_taken():
    assert unsuitability(WHEEL, FIT) is None
    assert unsuitability(WHEEL, FIT._replace(libc="glibc 2.41", python_minor=14)) is None
