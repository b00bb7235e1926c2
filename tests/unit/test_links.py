"""How links are timed and judged, on made-up speeds."""

import math
import random
from dataclasses import asdict

import pytest
from support.bindings import line_of
from ucx_check import checks
from ucx_check.cluster import link_times
from ucx_check.cluster.orders import Reply
from ucx_check.facts.link import LinkSpeed, Speed, Transfer
from ucx_check.facts.node import NodeFacts
from ucx_check.link import timing
from ucx_check.worker.protocol import PING, PUSH

GBIT = 1e9 / 8


def ring(*rates, port=10 * GBIT, transport="tcp/eth0"):
    """Link 0 goes from n0 to n1."""
    links = []
    for place, rate in enumerate(rates):
        links.append(LinkSpeed(f"n{place}", f"n{(place + 1) % len(rates)}", [transport], port))
        links[-1].record(rate and Speed(5e-5, rate, rate))
    return links


def raised(links, least=None):
    found = checks.judge_links(links, least)
    return "\n".join(line_of(**asdict(f)) for f in found if f.verdict != "ok")


@pytest.mark.parametrize(
    "links",
    [
        ring(1e9, 4e8, 1.2e9),
        ring(1.1e8, 1.1e8, port=GBIT),
        # One process cannot fill such ports.
        ring(1.3e8, 1.3e8, port=400 * GBIT),
        ring(1.3e9, 1.3e9, port=400 * GBIT, transport="rc_mlx5/mlx5_0:1"),
        ring(1e8, 1e8, port=None),
        # A few links that are far faster than the rest accuse none.
        ring(*[9e9] * 3, *[1e9] * 13),
    ],
)
def test_healthy_links_raise_nothing(links):
    assert raised(links) == ""


@pytest.mark.parametrize(
    "links, expected",
    [
        (ring(1.2e5, 1.2e5), "n0 to n1: 120 kB/s, far below its port's 10 Gbit/s\n"),
        (ring(1.2e5, 1.2e5), "With a third node"),
        (ring(1.2e5, 1.2e5, port=None), "far below any usual port's rate"),
        (ring(8e8, 8e8, port=100 * GBIT, transport="dc_mlx5/mlx5_0:1"), "port's 100 Gbit/s"),
        (ring(2e8, 2e9), "n0 to n1: 200 MB/s, far below the other links' 2 GB/s"),
        (ring(2e8, 2e8, 2e9), "n1 to n2: 200 MB/s, far below the other links' 2 GB/s"),
        (ring(2e8, 2e8, 2e9), "The likely cause is n1:"),
        (ring(1e6, 1e9, 1e9, 1e6), "The likely cause is n0:"),
        (ring(1e6, 1e6, 1e6, 1e6, 1e9), "The likely cause is n1, n3:"),
        (ring(1e6, 1e6, 1e6, 1e9), "The likely cause is n1, n2:"),
        (ring(1e6, 1e9, 1e9), "lies between them"),
        # Three sound links of nine are enough to show what is usual.
        (ring(*[2e8] * 6, 9e8, 9e8, 9e8), "200 MB/s, far below the other links' 900 MB/s"),
        (ring(1e6, 1e6, 1e6), "common to all"),
    ],
)
def test_a_slow_link_is_a_warning_that_names_its_likely_cause(links, expected):
    assert raised(links).startswith("warn: Slow links:") and expected in raised(links)


def test_the_slow_direction_is_named():
    links = ring(1e9, 1e9)
    links[0].record(Speed(5e-5, 1e9, 1e6))
    assert "n0 to n1: 1 MB/s out of n1," in raised(links)


def test_one_bad_node_is_the_one_that_is_named_in_any_ring():
    chance = random.Random(3)
    for _ in range(100):
        count = chance.randint(3, 60)
        bad = chance.randrange(count)
        rates = [chance.uniform(2e9, 5e9) for _ in range(count)]
        rates[bad] = rates[bad - 1] = chance.uniform(1e4, 4e8)
        text = raised(ring(*rates))
        assert f"The likely cause is n{bad}:" in text and text.count("far below") == 2


def test_a_required_rate_fails_a_link_that_is_below_it_or_was_not_timed():
    assert raised(ring(1e9, 1e9), least=1e9) == ""
    assert raised(ring(1e9, 9e8), least=1e9).startswith(
        "fail: Links that are too slow:\n  n1 to n0: 900 MB/s, below the required 1 GB/s"
    )
    assert raised(ring(1e9, None), least=1).startswith("fail: not timed: n1 to n0")
    assert raised(ring(1e9, None)).startswith("unknown: not timed: n1 to n0")


def test_the_slow_node_is_named_whichever_links_a_required_rate_fails():
    assert "The likely cause is n1:" in raised(ring(2e6, 2e6, 1e9), least=1e10)
    assert raised(ring(2e6, 4e6, 1e9), least=3e6).count("The likely cause is n1:") == 2
    assert "n29 to n0: 1 MB/s" in raised(ring(*[1e9] * 29, 1e6), least=1e10)


def test_a_link_that_breaks_while_it_is_timed_fails():
    links = ring(1e9, None)
    links[1].record(None, "crashed")
    assert raised(links).startswith("fail: A link broke down while it was timed:\n  n1 to n0: cra")


def test_data_that_changes_while_it_is_timed_always_fails():
    links = ring(1e9, None)
    links[1].record(None, "ValueError: a message of 8 bytes came back changed")
    links[1].data_changed = True
    assert raised(links).startswith("fail: A link changed the data:\n  n1 to n0: ValueError")
    assert "broke down" not in raised(links)


def test_a_link_that_broke_counts_against_its_node_and_an_untimed_one_clears_none():
    links = ring(6e5, None, 1e9)
    assert "faster link" not in raised(links) and "cannot tell" in raised(links)
    links[1].record(None, "no answer before the timeout")
    assert "The likely cause is n1:" in raised(links)
    links[0] = LinkSpeed("n0", "n1", error="crashed")
    assert "The likely cause is n1:" in raised(links)


def test_a_long_list_shows_the_slowest():
    (found,) = checks.judge_links(ring(*(2e9 - place * 1e6 for place in range(100))), None)
    lines = found.message.splitlines()
    assert lines[0] == "n99 to n0: 1.9 GB/s, latency 50 us" and lines[16:] == ["and 84 more"]


@pytest.mark.parametrize("count", [2, 3, 16, 1001])
def test_links_that_share_a_node_take_turns_and_three_turns_do(count):
    links = dict(enumerate(ring(*[1] * count)))
    turns = list(link_times.turns(links, alone=False))
    assert len(turns) == 2 + count % 2 and sorted(sum(turns, [])) == list(links)
    for turn in turns:
        ends = [host for rank in turn for host in (links[rank].sender, links[rank].peer)]
        assert len(ends) == len(set(ends))


def test_a_links_port_is_the_slower_end_of_the_device_that_carried_it():
    rates = [{"eth0": 1, "mlx5_0:1": 100}, {"eth0": 1, "mlx5_0:1": 50}]
    nodes = [NodeFacts("ucp", host, port_rates=rates[host == "b"]) for host in "aabb"]
    moved = [Transfer("", 1, 0, ["rc_mlx5/mlx5_0:1/path0"], None)] * 4
    links = link_times.links_of(nodes, moved)
    assert {rank: link.port_bytes_per_second for rank, link in links.items()} == {1: 50, 3: 50}


class Answers:
    """A dispatcher whose tasks measure these rates, try after try."""

    deadline = math.inf

    def __init__(self, *rates, core_share=1.0):
        self.rates, self.turns, self.listening, self.core_share = rates, [], [], core_share

    def ask(self, order):
        if order.action == "measure_load":
            yield from [Reply(core_share=self.core_share)] * len(order.ranks)
            return
        self.turns.append(order.ranks)
        self.listening.append(order.listening)
        for rank in order.ranks:
            tries = sum(rank in turn for turn in self.turns)
            rate = self.rates[rank][min(tries, len(self.rates[rank])) - 1]
            yield Reply(speed=Speed(5e-5, rate, rate, tries))


def timed(dispatcher, boot_ids):
    links = ring(*[None] * 4)
    nodes = [NodeFacts("ucp", link.sender, boot_id=name) for link, name in zip(links, boot_ids)]
    link_times.time_links(dispatcher, dict(enumerate(links)), nodes, None)
    return raised(links)


def test_only_a_link_that_seems_slow_is_timed_again_and_then_alone():
    dispatcher = Answers([1e9], [1e6, 1e9], [1e9], [1e6])
    text = timed(dispatcher, "abcd")
    assert dispatcher.turns == [[0, 2], [1, 3], [1], [3], [3]] and not any(dispatcher.listening)
    assert "n3 to n0" in text and "n1 to n2" not in text


def test_nodes_that_share_their_cores_do_not_time_each_other():
    dispatcher = Answers(*[[1e9]] * 4)
    assert timed(dispatcher, "aabb") == "" and dispatcher.turns == [[0], [1], [2], [3]]
    assert dispatcher.listening == [[1], [2], [3], [0]]


def test_a_link_between_busy_nodes_is_not_called_slow():
    text = timed(Answers([1e9], [1e6], [1e9], [1e9], core_share=0.12), "abcd")
    assert (
        text.startswith("unknown: The nodes are too busy") and "n1 to n2: 1 MB/s, with 12%" in text
    )
    assert "warn" not in text


class Bucket:
    """A link under a rate limit that has saved up credit, as tc's tbf does."""

    def __init__(self, rate, credit):
        self.rate, self.credit, self.seconds = rate, {}, 0
        self.saved, self.timeout = credit, math.inf
        # The echo's time includes more than the link, and the credit may cover all of it.
        self.echo_rate = min(rate, 2e8) if credit < 1.5e6 else 2e8

    def time_left(self):
        return math.inf

    def message(self, move, size):
        credit = self.credit.get(move == PUSH, self.saved)
        self.credit[move == PUSH] = max(0, credit - size)
        seconds = 1e-4 + size / 5e10 + max(0, size - credit) / self.rate
        self.seconds += seconds
        return seconds

    def time(self, move, plan):
        ((size, _),) = plan
        seconds = 5e-5 if move == PING else self.message(move, size)
        assert seconds < self.timeout < math.inf
        return [seconds]


def test_the_timing_finds_any_rate_soon_whatever_credit_a_limit_has():
    chance = random.Random(5)
    for _ in range(300):
        link = Bucket(10 ** chance.uniform(5, 10), chance.choice([0, 4e3, 32e3, 1e5]))
        speed = timing.measure(link, None)
        assert 0.75 * link.rate < speed.to_peer == speed.from_peer <= link.rate
        # A healthy ring has three turns, in two seconds.
        assert link.seconds < (0.3 if link.rate > GBIT * 0.8 else 2.5 + 400e3 / link.rate)


def test_a_credit_that_covers_the_echo_neither_stalls_the_timing_nor_misleads_it():
    chance = random.Random(7)
    for _ in range(300):
        link = Bucket(10 ** chance.uniform(5.7, 8), chance.uniform(1.5e6, 4e6))
        speed = timing.measure(link, None)
        assert 0.75 * link.rate < speed.to_peer == speed.from_peer <= link.rate
        assert link.seconds < 2.5 + 2 * (4 << 20) / link.rate


def test_a_link_that_is_slow_only_for_large_messages_is_timed_by_those():
    class Choking(Bucket):
        def message(self, move, size):
            self.seconds += 1
            assert self.seconds < 30
            return 1 if size >= 4 << 20 else 1e-3

    assert timing.measure(Choking(1e9, 0), None).to_peer == 4 << 20


def test_noise_does_not_take_back_an_earlier_try():
    speed = timing.measure(Bucket(1e6, 0), Speed(1e-6, 1e9, 10))
    assert (speed.latency, speed.to_peer, speed.tries) == (1e-6, 1e9, 2) and speed.from_peer > 9e5
