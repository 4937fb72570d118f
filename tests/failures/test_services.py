"""Budgets, pauses, order and early releases, on real workers and through faults."""

import os
import signal
import time

import pytest

from celery_allot import ConfigError, Unschedulable, gang
from celery_allot.local import RedisServer
from tests.failures.gateway import CALLERS, allot, hook
from tests.failures.yard import SHORT_LEASE, Yard
from tests.support.gates import reasons

EITHER_WAY = pytest.mark.parametrize("call", CALLERS.values(), ids=CALLERS)


@pytest.fixture(scope="module")
def shared_yard(tmp_path_factory):
    redis = RedisServer(["--appendfsync", "always"], persistence=True)
    options = {"app": "tests.failures.gateway:app", "lease": 2 * SHORT_LEASE, "redis": redis}
    with Yard(tmp_path_factory.mktemp("signs"), "a", **options) as yard:
        yield yard


@pytest.fixture
def yard(shared_yard):
    yield shared_yard
    shared_yard.assert_drained()


def test_an_ordered_key_keeps_its_order_through_a_retry_a_kill_and_a_restart(yard):
    plan = ["hold", "retry", "fail", None, None]
    results = [hook.apply_async(("k", does), priority=9 - 2 * n) for n, does in enumerate(plan)]
    os.kill(yard.started(results[0]).pid, signal.SIGKILL)
    yard.started(results[0], delivery=2)
    results[3].revoke()
    yard.redis.restart(kill=True)

    assert yard.finish(*results) == ["SUCCESS", "SUCCESS", "FAILURE", "REVOKED", "SUCCESS"]
    numbers = {result.id: number for number, result in enumerate(results)}
    assert [numbers[x.id] for x in yard.signs.attempts() if x.id in numbers] == [0, 0, 1, 1, 2, 4]


def test_a_retry_keeps_its_place_though_its_call_came_through_an_exchange(yard):
    route = {"exchange": "events", "routing_key": "event.paid"}
    results = [hook.apply_async(("x", does), **route) for does in ("hold", "retry", None)]
    yard.wait_until(lambda: allot.status().waiting == 2)
    yard.started(results[0])
    # Else it may take a retry from the broker before the attempt that sent it has ended.
    main = yard.worker("a").pid
    os.kill(main, signal.SIGSTOP)
    try:
        yard.let_go(results[0])
        yard.wait_until(lambda: not allot.status().running)
    finally:
        os.kill(main, signal.SIGCONT)

    assert yard.finish(*results) == ["SUCCESS"] * 3
    numbers = {result.id: number for number, result in enumerate(results)}
    assert [numbers[x.id] for x in yard.signs.attempts() if x.id in numbers] == [0, 1, 1, 2]


@EITHER_WAY
def test_a_settled_budget_and_a_pause_from_a_task_outlive_a_restart(yard, call):
    label = f"llm:{call.name}"
    kwargs = {"settle": (label, 100), "pause": (label, "1h")}
    first = call.apply_async(kwargs=kwargs, resources={label: 1000})
    assert yard.finish(first) == ["SUCCESS"]
    yard.assert_drained()
    yard.redis.restart(kill=True)
    second, third = (call.apply_async(resources={label: n}) for n in (900, 1))
    yard.wait_until(lambda: reasons(allot, second) == ["paused"])

    assert "no longer paused" in yard.celery("allot", "unpause", label).stdout
    assert yard.finish(second) == ["SUCCESS"]
    assert reasons(allot, third) == ["budget"]
    allot.set_limit(label, "1001/h")
    assert yard.finish(third) == ["SUCCESS"]


@EITHER_WAY
def test_what_a_task_settles_counts_though_its_consumer_never_hears_of_it(yard, call):
    label = f"llm:{call.name}.unheard"
    result = call.apply_async(
        kwargs={"settle": (label, 700), "freezes": True}, resources={label: 1}
    )
    assert yard.finish(result) == ["SUCCESS"]
    yard.assert_drained()

    assert allot.label(label).spent == 700


@EITHER_WAY
def test_a_task_that_has_released_its_cap_outlives_a_long_outage(yard, call):
    first = call.apply_async(kwargs={"release": "db"}, resources={"db": 1, "geo": 1})
    attempt = yard.started(first)
    assert yard.finish(call.apply_async(resources={"db": 1})) == ["SUCCESS"]
    yard.wait_until(lambda: allot.status().running == 1)

    yard.redis.kill()
    past_the_fence = time.monotonic() + 2 * SHORT_LEASE
    yard.wait_until(lambda: yard.signs.attempts() and attempt.last_sign > past_the_fence)
    yard.redis.start()

    assert yard.finish(first) == ["SUCCESS"]
    assert first.get() == {"geo": 1}


def test_a_call_above_the_whole_budget_is_refused_unless_that_is_raised_live(yard):
    call = CALLERS["process"]
    with pytest.raises(Unschedulable, match="asks for 1500 both, but its whole budget is 1000"):
        call.apply_async(resources={"both": 1500})
    with pytest.raises(ConfigError, match="Write 'rate:2000/h' or 'budget:2000/h'"):
        allot.set_limit("both", "2000/h")

    allot.set_limit("both", "budget:2000/h")
    assert yard.finish(call.apply_async(resources={"both": 1500})) == ["SUCCESS"]
    assert "budget of both is no longer set live" in yard.celery("allot", "reset", "both").stdout


def test_misuse_of_a_rate_is_refused_or_warned_of(shared_yard, caplog):
    """Last, since the ledger remembers a gang that was refused for a minute."""
    yard, call = shared_yard, CALLERS["process"]
    with pytest.raises(Unschedulable, match="makes 11 starts of geo at once"):
        gang([call.s().set(resources={"geo": 1}) for _ in range(11)], "pack").delay()
    results = [call.apply_async(resources={"geo": amount}) for amount in (600, 700)]

    assert yard.finish(*results) == ["SUCCESS"] * 2
    assert caplog.text.count("give it a budget") == 1
    yard.celery("allot", "pause", "geo")
    assert "geo is paused until further notice" in yard.celery("allot", "check").stdout
    allot.unpause("geo")
