"""UCX's thread on a scripted adapter, whose requests end when and how a rule says."""

import asyncio
import gc
import os
import sys
import weakref

from peers import eventually, raises
from ucx_dask import driver as drivers
from ucx_dask.causes import LANE_CLOSED, NoLane
from ucx_dask.driver import Driver, Transfer
from ucx_dask.limits import Pinning

PIECE = 100
# Half of the bound may move at once, which is three pieces.
PINNING = Pinning(6 * PIECE, PIECE)


class Request:
    def __init__(self):
        self.has_moved, self.failure = False, None

    def has_ended(self):
        return bool(self.has_moved or self.failure)

    def error(self):
        return self.failure


class Adapter:
    def __init__(self):
        self.descriptor = os.pipe()[0]
        self.requests, self.made, self.closed, self.turns = {}, [], [], 0

    def progress(self):
        self.turns += 1

    def arm(self):
        return True

    def connect(self, address):
        self.made.append(object())
        return self.made[-1]

    def send(self, endpoint, buffer, tag):
        return self.requests.setdefault(tag, Request())

    receive = send

    def close(self, endpoint, unfinished):
        self.closed.append(endpoint)
        return True


async def settled(driver):
    """Waits until the thread has done all that it can, and the loop has heard of it."""
    for _ in range(3):
        turns = await driver.call(lambda: driver.adapter.turns)
        assert await eventually(lambda turns=turns: driver.adapter.turns > turns)


async def moving(driver, endpoint, first_tag, pieces=1, is_send=True, **options):
    buffers = [memoryview(bytearray(PIECE)) for _ in range(pieces)]
    transfer = Transfer(endpoint, is_send, first_tag, buffers, **options)
    driver.move(transfer)
    await settled(driver)
    return transfer


async def outcome_of(transfer):
    return await asyncio.wait_for(transfer.outcome, 5)


async def a_transfer_ends_with_its_last_piece_and_keeps_the_bound(driver, endpoint):
    requests = driver.adapter.requests
    first = await moving(driver, endpoint, 0, pieces=5)
    assert sorted(requests) == [0, 1, 2]
    # A late reader must not hold up the messages of other comms.
    await moving(driver, endpoint, 10, pieces=2)
    assert sorted(requests) == [0, 1, 2, 10]
    for tag in range(5):
        assert not first.outcome.done()
        requests[tag].has_moved = True
        await settled(driver)
    assert await outcome_of(first) is None


async def an_error_fails_the_transfer_and_no_more_of_it_is_posted(driver, endpoint):
    requests, transfer = driver.adapter.requests, await moving(driver, endpoint, 0, pieces=5)
    requests[1].failure = "Input/output error"
    cause = await outcome_of(transfer)
    assert cause.is_fault and "Input/output error" in cause.text
    await settled(driver)
    assert sorted(requests) == [0, 1, 2]


async def a_drain_goes_on_after_an_error(driver, endpoint):
    drain = await moving(driver, endpoint, 0, pieces=4, is_send=False, ignores_errors=True)
    for tag in range(4):
        driver.adapter.requests[tag].failure = "Message truncated"
        await settled(driver)
    assert await outcome_of(drain) is None


async def a_closing_endpoint_lets_its_receives_land(driver, endpoint):
    other = await driver.connect("another peer", b"", 0)
    landing, elsewhere = (
        await moving(driver, endpoint, 0, is_send=False),
        await moving(driver, other, 1),
    )
    driver.close(endpoint)
    await settled(driver)
    assert not driver.adapter.closed
    driver.adapter.requests[0].has_moved = True
    assert await outcome_of(landing) is None
    await settled(driver)
    assert driver.adapter.closed == driver.adapter.made[:1] and not elsewhere.outcome.done()
    assert await outcome_of(await moving(driver, endpoint, 2)) == LANE_CLOSED


async def a_closing_endpoint_waits_for_no_send_and_not_for_ever(driver, endpoint):
    for tag, is_send in enumerate([True, False]):
        transfer = await moving(driver, endpoint, tag, is_send=is_send)
        drivers.CLOSING_SECONDS = 60 if is_send else 0.1
        driver.close(endpoint)
        assert await outcome_of(transfer) == LANE_CLOSED
        endpoint = await driver.connect("peer", b"", 0)


async def an_end_that_has_made_fewer_endpoints_catches_up(driver, endpoint):
    numbers = [(await driver.connect("peer", b"", least)).number for least in (3, 0)]
    await settled(driver)
    assert (endpoint.number, numbers) == (0, [3, 4])
    assert set(driver.adapter.closed) == set(driver.adapter.made[1:3])


async def an_idle_thread_sleeps(driver, endpoint):
    await settled(driver)
    before = driver.adapter.turns
    await asyncio.sleep(0.2)
    assert driver.adapter.turns - before < 3


RULES = [
    a_transfer_ends_with_its_last_piece_and_keeps_the_bound,
    an_error_fails_the_transfer_and_no_more_of_it_is_posted,
    a_drain_goes_on_after_an_error,
    a_closing_endpoint_lets_its_receives_land,
    a_closing_endpoint_waits_for_no_send_and_not_for_ever,
    an_end_that_has_made_fewer_endpoints_catches_up,
    an_idle_thread_sleeps,
]


async def started():
    drivers.CLOSING_SECONDS = 60
    driver = Driver(Adapter, PINNING)
    await driver.started
    return driver, await driver.connect("peer", b"", 0)


async def the_exit_ends_every_transfer_and_frees_nothing_that_ucx_may_write_to():
    driver, endpoint = await started()
    transfer = await moving(driver, endpoint, 0, is_send=False)
    target = weakref.ref(transfer.moving[0][1])
    drivers._stop_all()
    assert not driver._thread.is_alive() and await outcome_of(transfer) == LANE_CLOSED
    late = Transfer(endpoint, True, 1, [])
    driver.move(late)
    assert await outcome_of(late) == LANE_CLOSED
    assert await raises(NoLane, driver.call(int), 5) and await raises(NoLane, started(), 5)
    del driver, transfer
    await asyncio.sleep(0)
    gc.collect()
    assert target() is not None


async def its_rules():
    for rule in RULES:
        driver, endpoint = await started()
        await rule(driver, endpoint)
        driver.stop()
    await the_exit_ends_every_transfer_and_frees_nothing_that_ucx_may_write_to()


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(globals()[sys.argv[1]](), 60))
