"""Rates as people type them, and as the check prints them."""

import random

import pytest
from ucx_check.facts import rates


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("20MB/s", 20e6),
        (" 10  GB / s ", 10e9),
        ("10\N{NO-BREAK SPACE}GB/S", 10e9),
        ("100Gbit/s", 12.5e9),
        ("100 Gb/sec", 12.5e9),
        ("100Gbps", 12.5e9),
        ("100gbit", 12.5e9),
        ("8 Mbits/s", 1e6),
        ("2GBps", 2e9),
        ("2 mbytes/second", 2e6),
        ("1.5GiB/s", 1.5 * (1 << 30)),
        ("1,5 GB/s", 1.5e9),
        (".5kB/s", 500),
        ("1e9 B/s", 1e9),
    ],
)
def test_a_rate_as_people_type_it(typed, meant):
    assert rates.parse(typed) == meant


@pytest.mark.parametrize(
    "typed, hint",
    [
        ("100", "Give a unit"),
        ("100G", "Give a unit"),
        ("10gb/s", "Write Gbit/s or GB/s"),
        ("20 mbps", "Write Mbit/s or MB/s"),
        ("100GBPS", "Write Gbit/s or GB/s"),
        ("1,000 MB/s", "thousands or decimals"),
        ("0 MB/s", "above 0"),
        ("-1MB/s", "is not a rate"),
        ("1 GB/h", "is not a rate"),
        ("infGB/s", "is not a rate"),
        ("", "is not a rate"),
    ],
)
def test_a_rate_that_is_ambiguous_or_senseless_is_refused(typed, hint):
    with pytest.raises(ValueError, match=hint):
        rates.parse(typed)


def test_a_printed_rate_can_be_typed_back():
    chance = random.Random(12)
    for rate in [999.6e3, *(10 ** chance.uniform(2, 13) for _ in range(300))]:
        for text in (rates.rate_text(rate), rates.bit_rate_text(rate)):
            assert "e+" not in text and rates.parse(text) == pytest.approx(rate, rel=0.006)
