"""What a block or a task waits for never waits for what waits for that block or task."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery.exceptions import SoftTimeLimitExceeded, TaskRevokedError

from celery_allot import Throttled, Unschedulable, reserve
from tests.services.saas import allot, await_embed, locked, pay, pay_from_a_coroutine, query
from tests.support.gates import jotted

CLUSTER = {"hosts": {"a": {}}}


def block(kind, resources, **options):
    make = allot.acquire if kind == "acquire" else lambda x, **y: reserve([x], **y)
    return make(resources, **options)


NESTED = pytest.mark.parametrize(
    ("outer", "inner"), list(itertools.product(["acquire", "reserve"], repeat=2))[:3]
)


@NESTED
def test_a_block_inside_the_one_that_reopens_a_throttled_label_is_let_through(
    cluster, name, outer, inner
):
    llm = f"llm:{name}"
    with pytest.raises(Throttled), allot.acquire({llm: 1}):
        raise Throttled(llm, 0.1)

    with (
        block(outer, {llm: 1}, timeout=30),
        allot.acquire({"db": 1}),
        block(inner, {llm: 1, "db": 1} if outer == "acquire" else {llm: 1}, timeout=5),
    ):
        assert allot.label(llm).running == 2


def test_a_reservation_that_reopens_a_throttled_label_lets_its_tasks_through(cluster, name):
    llm = f"llm:{name}"
    with pytest.raises(Throttled), allot.acquire({llm: 1}):
        raise Throttled(llm, 0.1)

    with reserve([{llm: 1, "lock": 1}], timeout=30):
        assert locked.apply_async([7], resources={llm: 1}).get(timeout=30) == 7


def take_all():
    with allot.acquire({"db": 2}, timeout=60) as lease:
        return lease.token


def test_a_call_sent_in_a_block_passes_one_that_waits_for_both(cluster):
    with ThreadPoolExecutor() as pool:
        with allot.acquire({"db": 1}):
            big = pool.submit(take_all)
            cluster.wait_until(lambda: allot.label("db").waiting)
            assert query.delay(1).get(timeout=20) == 1
            assert (query.s(2) | query.s()).delay().get(timeout=20) == 2
        assert big.result()


@pytest.mark.parametrize(
    ("outer", "inner", "waits_inside"), [("db", "lock", False), ("lock", "db", True)]
)
def test_so_does_one_that_is_sent_in_two_blocks(cluster, outer, inner, waits_inside):
    with ThreadPoolExecutor() as pool:
        with allot.acquire({outer: 1}):
            with allot.acquire({inner: 1}):
                big = pool.submit(take_all)
                cluster.wait_until(lambda: allot.label("db").waiting)
                assert query.delay(1).get(timeout=20) == 1
                later = query.apply_async([2], countdown=0.2)
                assert not waits_inside or later.get(timeout=20)
            assert later.get(timeout=20) == 2
        assert big.result()


def test_a_batched_call_of_a_task_passes_one_that_waits_for_both(cluster, log):
    parent = await_embed.delay(str(log))
    cluster.wait_until(lambda: jotted(log))
    with ThreadPoolExecutor() as pool:
        big = pool.submit(take_all)
        cluster.wait_until(lambda: allot.label("db").waiting)
        log.with_suffix(".open").touch()

        assert parent.get(timeout=30) == ["A", "B", "C"]
        assert big.result()


@NESTED
def test_a_block_inside_another_passes_one_that_waits_for_both(cluster, outer, inner):
    with ThreadPoolExecutor() as pool:
        with block(outer, {"db": 1}):
            big = pool.submit(take_all)
            cluster.wait_until(lambda: allot.label("db").waiting)
            for _ in range(3):
                with block(inner, {"db": 1}, timeout=5):
                    assert not big.done()
        assert big.result()


@NESTED
def test_a_block_that_only_the_one_around_it_keeps_waiting_is_refused(cluster, outer, inner):
    refused = pytest.raises(Unschedulable, match="inside a block that holds 1 lock")
    with block(outer, {"lock": 1}), refused, block(inner, {"lock": 1}):
        pass


def test_a_coroutine_that_a_block_starts_may_wait_for_that_block(cluster):
    async def later():
        async with allot.acquire({"lock": 1}) as lease:
            return lease.token

    async def main():
        async with allot.acquire({"lock": 1}) as first:
            started = asyncio.create_task(later())
            await asyncio.to_thread(cluster.wait_until, lambda: allot.label("lock").waiting)
        return first.token < await started

    assert asyncio.run(main())


@pytest.mark.parametrize("task", [pay, pay_from_a_coroutine], ids=["thread", "coroutine"])
def test_a_thread_that_is_terminated_while_it_waits_never_enters_the_block(cluster, log, task):
    with allot.acquire({"lock": 1}):
        result = task.delay(str(log))
        cluster.wait_until(lambda: allot.label("lock").waiting)
        result.revoke(terminate=True)

        cluster.wait_until(lambda: not allot.label("lock").waiting)
        with pytest.raises(TaskRevokedError):
            result.get(timeout=30)
    assert not log.exists()


def test_a_soft_time_limit_ends_a_threads_wait(cluster, log):
    with allot.acquire({"lock": 1}), pytest.raises(SoftTimeLimitExceeded):
        pay.apply_async([str(log)], soft_time_limit=0.3).get(timeout=30)
