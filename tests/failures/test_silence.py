"""Hosts that fall silent, and healthy ones that must not be taken for silent."""

import os
import signal
import time

import pytest

from celery_allot import LeaseLost
from tests.failures.depot import (
    booker,
    callback,
    capped,
    hog,
    late,
    loose,
    paired,
    rigged,
    uncapped,
)
from tests.failures.signs import is_running
from tests.failures.yard import SHORT_LEASE, Yard

LEASE = SHORT_LEASE


def contest(yard):
    """A capped task with a subprocess on a, and one that waits to follow it on b."""
    first, held = yard.run_on("a", capped.s(subprocess_too=True))
    after = [held.pid, held.details["child"]]
    return first, capped.s(seconds=0, after=after).apply_async(on_host="b")


def assert_stopped_in_time(yard, first, second):
    successor = yard.started(second)
    assert successor.details["survivors"] == []
    assert yard.started(first).last_sign < successor.start
    with pytest.raises(LeaseLost):
        first.get(timeout=30)


def assert_works(yard, host):
    assert uncapped.s(seconds=0).apply_async(on_host=host).get(timeout=30) == host


@pytest.mark.parametrize("victim", ["main", "consumer"])
def test_a_frozen_workers_tasks_stop_before_anyone_gets_their_share(yard, victim):
    first, second = contest(yard)
    worker = yard.worker("a")

    if victim == "main":
        worker.freeze()
    else:
        yard.consumer("a").suspend()

    assert_stopped_in_time(yard, first, second)
    worker.thaw()
    assert_works(yard, "a")


def test_a_cut_off_host_stops_its_capped_tasks_and_only_those(yard):
    spared = [yard.run_on("a", task.s()) for task in (loose, uncapped)]
    first, second = contest(yard)

    yard.proxy("a").cut()

    assert_stopped_in_time(yard, first, second)
    for result, attempt in spared:
        with pytest.raises(LeaseLost):
            result.get(timeout=30)
        yard.lives_on(attempt)
    yard.proxy("a").heal()
    assert_works(yard, "a")
    assert not any(is_running(attempt.pid) for _, attempt in spared)


def test_a_stale_attempt_stores_no_result_and_fires_no_callback(yard):
    linked = uncapped.s()
    linked.link(callback.s(linked.freeze().id))
    (storing, _), (ending, attempt) = yard.run_on("a", uncapped.s()), yard.run_on("a", linked)
    # One is cut off as it stores its result. The other ends when its lease is already lost.
    cut = yard.proxy("a").cut_at(f"celery-task-meta-{storing.id}")
    yard.let_go(storing)
    yard.wait_until(cut.is_set)
    yard.wait_until(lambda: yard.state(storing.id) == yard.state(ending.id) == "FAILURE")
    yard.let_go(ending)
    yard.wait_until(lambda: yard.signs.attempts() and attempt.ended)

    yard.proxy("a").heal()

    assert_works(yard, "a")
    for result in (storing, ending):
        assert (yard.state(result.id), yard.outcomes(result)) == ("FAILURE", ["FAILURE"])
    assert not yard.signs.of_kind("callback", ending.id)


def test_a_cut_off_host_stops_its_capped_tasks_though_its_guard_is_frozen(yard):
    first, second = contest(yard)
    guard = yard.guard("a")

    guard.suspend()
    yard.proxy("a").cut()

    yard.wait_until(lambda: not is_running(yard.started(first).details["child"]))
    guard.resume()
    yard.proxy("a").heal()
    assert yard.finish(first, second) == ["FAILURE", "SUCCESS"]


def test_long_tasks_keep_their_leases_and_run_once_even_holding_the_gil(yard):
    results = [hog.delay(2 * LEASE), late.delay(seconds=2 * LEASE)]

    assert yard.finish(*results) == ["SUCCESS", "SUCCESS"]
    for result in results:
        (attempt,) = yard.signs.attempts(result.id)
        assert attempt.last_sign - attempt.start >= 2 * LEASE - 0.1


def test_a_paused_machines_stale_tasks_are_killed_when_it_resumes(yard):
    result, stale = yard.run_on("a", late.s())
    worker = yard.worker("a")

    worker.freeze(everything=True)
    fresh = yard.started(result, delivery=2)
    worker.thaw()

    yard.wait_until(lambda: not is_running(stale.pid))
    assert fresh.token > stale.token
    assert yard.finish(result) == ["SUCCESS"]
    assert result.get() == "b"


def test_a_host_that_dies_whole_loses_its_leases_after_a_lease_period(yard):
    first, second = contest(yard)

    yard.worker("a").kill(everything=True)

    assert_stopped_in_time(yard, first, second)


def test_the_reservation_of_an_ordinary_task_lapses_when_its_holder_dies(yard):
    holder = booker.delay()
    ((_, fields),) = yard.wait_until(lambda: yard.signs.of_kind("reserved", holder.id))
    outsider = rigged.delay(seconds=0)

    killed = time.monotonic()
    os.kill(fields["pid"], signal.SIGKILL)

    assert yard.started(outsider).start > killed
    assert yard.finish(outsider, holder) == ["SUCCESS", "FAILURE"]


def test_a_long_redis_outage_stops_capped_tasks_and_costs_the_others_nothing(tmp_path):
    """Its name does not resolve either, which blocks the consumer for longer than any timeout."""
    with Yard(tmp_path, "", lease=LEASE) as yard:
        yard.launch("a", env={"DEPOT_STALLS_LOOKUPS": "1"}).wait_ready()
        results = fenced, running, storing = paired.delay(), uncapped.delay(), uncapped.delay()
        attempts = [yard.started(result) for result in results]
        cut = yard.proxy("a").cut_at(f"celery-task-meta-{storing.id}")

        yard.let_go(storing)
        yard.wait_until(cut.is_set)
        (tmp_path / "no-dns").touch()
        over = time.monotonic() + 1.5 * LEASE
        yard.wait_until(lambda: yard.signs.attempts() and attempts[1].last_sign > over)
        assert not is_running(attempts[0].pid)
        (tmp_path / "no-dns").unlink()
        yard.proxy("a").heal()

        assert yard.finish(running, storing) == ["SUCCESS", "SUCCESS"]
        with pytest.raises(LeaseLost, match="could not reach Redis"):
            fenced.get(timeout=30)
        yard.assert_drained()
