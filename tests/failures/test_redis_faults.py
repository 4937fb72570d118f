"""Redis restarts, goes back in time, or loses a reply."""

import itertools
import time
from pathlib import Path

import pytest

from celery_allot.local import RedisServer
from tests.failures.depot import capped, late, ordinary, uncapped, visitor
from tests.failures.yard import DEFAULT_LEASE, Yard

LEASE = DEFAULT_LEASE


def assert_ran_once_each_in_turn(yard, *results):
    assert yard.finish(*results) == ["SUCCESS"] * len(results)
    yard.assert_drained()
    attempts = [attempt for result in results for attempt in yard.signs.attempts(result.id)]
    assert [attempt.id for attempt in attempts] == [result.id for result in results]
    for before, after in itertools.pairwise(attempts):
        assert before.last_sign < after.start
        assert before.token < after.token
    assert [yard.outcomes(result) for result in results] == [["SUCCESS"]] * len(results)


def assert_held_back(yard, result):
    """Once b runs a task that was sent later, `result` has had its chance to start."""
    assert yard.finish(uncapped.s(seconds=0).apply_async(on_host="b")) == ["SUCCESS"]
    assert not yard.signs.attempts(result.id)


@pytest.mark.parametrize("lost", ["grant", "release"])
def test_a_dropped_reply_loses_no_task_and_runs_none_twice(yard, lost):
    first = capped.s(seconds=0).set(on_host="a")
    trap = {"containing": first.freeze().id} if lost == "grant" else {"to": "finished"}
    dropped = yard.proxy("a").drop_reply(**trap)

    results = [first.delay(), capped.s(seconds=0).apply_async(on_host="a")]

    assert_ran_once_each_in_turn(yard, *results)
    assert dropped.is_set()


def test_a_silent_cut_shorter_than_a_lease_costs_nothing(yard):
    first, _ = yard.run_on("a", capped.s())
    second, worker = capped.delay(seconds=0), yard.worker("a")
    complaints = worker.log.count("Trying again")

    yard.proxy("a").cut()
    yard.let_go(first)
    yard.wait_until(lambda: worker.log.count("Trying again") > complaints)
    yard.proxy("a").heal()

    assert_ran_once_each_in_turn(yard, first, second)


def test_a_flushed_script_cache_is_filled_again(yard):
    first, _ = yard.run_on("a", capped.s())

    yard.redis.client().function_flush()

    assert_ran_once_each_in_turn(yard, first, capped.delay(seconds=0))


@pytest.mark.parametrize("restarts", [1, 2])
def test_an_emptied_redis_grants_nothing_until_every_holder_has_reported(yard, restarts):
    first, _ = yard.run_on("a", capped.s())
    # By then b has heard how many workers there are.
    assert yard.finish(uncapped.s(seconds=0).apply_async(on_host="b")) == ["SUCCESS"]
    yard.proxy("a").cut()

    for _ in range(restarts):
        yard.redis.restart(kill=True)
        # A worker listens for its bell again once it has reported and synced.
        yard.wait_until(lambda: "blpop" in {c["cmd"] for c in yard.redis.client().client_list()})
    second = capped.s(seconds=0).apply_async(on_host="b")
    waited = time.monotonic() + 2.5
    yard.wait_until(lambda: yard.started(first).last_sign > waited)
    yard.proxy("a").heal()

    assert_held_back(yard, second)
    assert_ran_once_each_in_turn(yard, first, second)


def test_a_worker_started_during_an_outage_lets_the_survivors_report_first(tmp_path):
    # The survivor is cut off for as long as the newcomer takes to start.
    with Yard(tmp_path, "a", lease=4 * LEASE) as yard:
        first, _ = yard.run_on("a", capped.s())
        yard.proxy("a").cut()
        yard.proxy("b").cut()
        newcomer = yard.launch("b")
        yard.redis.restart(kill=True)
        yard.wait_until(lambda: "Trying again" in newcomer.log, 60)
        second = capped.s(seconds=0).apply_async(on_host="b")

        yard.proxy("b").heal()
        waited = time.monotonic() + 0.5
        yard.wait_until(lambda: yard.started(first).last_sign > waited)
        yard.proxy("a").heal()

        assert_held_back(yard, second)
        assert_ran_once_each_in_turn(yard, first, second)


def test_a_redis_that_goes_back_in_time_repeats_no_task_and_exceeds_no_cap(yard):
    first, _ = yard.run_on("a", late.s())
    second, third = late.delay(), capped.delay(seconds=0)
    client = yard.redis.client()
    client.save()
    snapshot = Path(client.config_get("dir")["dir"], "dump.rdb")
    yard.let_go(first)
    yard.started(second)

    yard.redis.restart(kill=True)
    snapshot.unlink()

    assert yard.state(first.id) == "PENDING"
    assert_held_back(yard, third)
    assert_ran_once_each_in_turn(yard, second, third)
    assert len(yard.signs.attempts(first.id)) == 1


def test_a_restart_with_persistence_loses_nothing(tmp_path):
    with Yard(tmp_path, redis=RedisServer(persistence=True)) as yard:
        first, _ = yard.run_on("a", capped.s())
        ending, attempt = yard.run_on("a", uncapped.s())
        second = capped.delay(seconds=0)

        yard.redis.kill()
        yard.let_go(ending)
        yard.wait_until(lambda: yard.signs.attempts() and attempt.ended)
        yard.redis.start()

        assert yard.finish(ending) == ["SUCCESS"]
        assert_held_back(yard, second)
        assert_ran_once_each_in_turn(yard, first, second)


def test_a_reservation_that_a_task_leaves_during_an_outage_is_released(tmp_path):
    with Yard(tmp_path, redis=RedisServer(persistence=True)) as yard:
        result = visitor.apply_async(on_host="a")
        yard.wait_until(lambda: yard.signs.of_kind("reserved", result.id))

        yard.redis.kill()
        yard.let_go(result)
        # For longer than one call keeps trying.
        time.sleep(3)
        yard.redis.start()

        assert yard.finish(result) == ["SUCCESS"]


def test_a_restart_keeps_the_calls_in_the_inbox_and_the_pulls_in_the_journal(tmp_path):
    with Yard(tmp_path, redis=RedisServer(persistence=True)) as yard:
        client = yard.redis.client()
        first, _ = yard.run_on("a", capped.s())
        rest = []
        while len(rest) < 150 or not any(client.llen(x) > 1 for x in client.keys("*:inbox:*")):
            rest.append(capped.delay(seconds=0))
        yard.redis.kill()
        yard.redis.start()

        yard.let_go(first)
        yard.wait_until(lambda: yard.signs.attempts(rest[20].id))
        yard.wait_until(lambda: client.hexists("allot:{allot}:meta", "journal"))
        yard.redis.kill()
        yard.redis.start()

        assert_ran_once_each_in_turn(yard, first, *rest)


def test_a_call_in_doubt_waits_until_the_result_backend_says_that_it_has_not_run(tmp_path):
    with Yard(tmp_path, hosts="a", redis=RedisServer(persistence=True)) as yard:
        first, _ = yard.run_on("a", capped.s())
        second = capped.delay(seconds=0)
        yard.redis.kill()
        yard.redis.start()
        dropped = yard.proxy("a").drop_reply(to=f"celery-task-meta-{second.id}")

        assert_ran_once_each_in_turn(yard, first, second)
        assert dropped.is_set()


def test_a_worker_that_holds_an_unacknowledged_message_survives_a_restart(tmp_path):
    with Yard(tmp_path, "") as yard:
        worker = yard.launch("a", redis_url=None)
        worker.wait_ready()
        held = [ordinary.delay(wait=True), ordinary.delay()]
        yard.wait_until(lambda: yard.redis.client().hlen("unacked") == 2)

        yard.redis.kill()
        yard.wait_until(lambda: "Connection to broker lost" in worker.log)
        yard.redis.start()
        yard.let_go(*held)

        after = [ordinary.delay(), uncapped.delay(seconds=0)]
        yard.wait_until(lambda: worker.returncode is not None or all(r.ready() for r in after), 60)
        assert worker.returncode is None, worker.tail()
        assert [result.get() for result in after] == ["w@a", "a"]
