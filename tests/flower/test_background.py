"""How reads of the ledger are shared and bounded."""

import asyncio
import itertools
import threading

import pytest

from celery_allot.flower.background import Readings
from celery_allot.model.errors import LedgerUnavailable


def test_those_who_ask_the_same_share_one_read_until_a_change():
    async def scenario():
        readings, read = Readings(2), itertools.count(1).__next__
        together = await asyncio.gather(*(readings.get("key", read, 600) for _ in range(100)))
        later = await readings.get("key", read, 600)
        readings.forget()
        return set(together), later, await readings.get("key", read, 600)

    assert asyncio.run(scenario()) == ({1}, 1, 2)


def test_a_read_that_began_before_a_change_does_not_answer_those_who_ask_after_it():
    async def scenario():
        readings, go = Readings(2), threading.Event()
        early = asyncio.create_task(readings.get("key", lambda: go.wait() and "old", 600))
        await asyncio.sleep(0)
        readings.forget()
        late = await readings.get("key", lambda: "new", 600)
        go.set()
        return await early, late, await readings.get("key", lambda: "newer", 600)

    assert asyncio.run(scenario()) == ("old", "new", "new")


def test_a_failed_read_is_not_kept():
    async def scenario():
        readings = Readings(1)
        with pytest.raises(ZeroDivisionError):
            await readings.get("key", lambda: 1 / 0, 600)
        return await readings.get("key", lambda: "read", 600)

    assert asyncio.run(scenario()) == "read"


def test_a_read_goes_on_for_the_next_caller_when_one_gives_up():
    async def scenario():
        readings, go = Readings(1), threading.Event()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(readings.get("key", lambda: go.wait() and "first", 600), 0.01)
        go.set()
        return await readings.get("key", lambda: "second", 600)

    assert asyncio.run(scenario()) == "first"


def test_reads_that_hang_do_not_pile_up():
    async def scenario():
        readings, go = Readings(2), threading.Event()
        reads = [asyncio.create_task(readings.get(key, go.wait, 600)) for key in range(40)]
        with pytest.raises(LedgerUnavailable, match="still waiting"):
            await reads[-1]
        go.set()
        return (await asyncio.gather(*reads, return_exceptions=True)).count(True)

    assert asyncio.run(scenario()) == 32
