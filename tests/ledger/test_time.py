"""Rates, ETAs, expiry and silence, on the rig's clock."""

from celery_allot.ledger.schema.permits import Acquire
from celery_allot.ledger.schema.requests import NOWHERE, Shape
from celery_allot.ledger.transitions import SECOND
from tests.ledger.rig import PERIOD


def test_a_rate_counts_from_when_each_task_began(rig):
    worker = rig.join("a")
    uids = [rig.send({"geo": 1}) for _ in range(5)]
    rig.wait(20)
    assert rig.started == uids[:2]
    worker.begin(uids[0]), worker.sync()
    rig.wait(4.9)
    assert rig.started == uids[:2]
    rig.wait(0.2)
    assert rig.started == uids[:3]


def test_a_task_that_never_began_spends_none_of_the_rate(rig):
    rig.join("a")
    uids = [rig.send({"geo": 1}) for _ in range(2)]
    rig.end(uids[0], "unstarted")
    assert rig.running().keys() == set(uids)


def test_many_gangs_that_wait_for_a_rate_do_not_keep_the_ledger_busy(rig):
    rig.join("a", memory=1000)
    rig.end(rig.send({"geo": 1}))
    for size in range(40):
        rig.gang([{"geo": 1, "memory": size + 1}] * 2, "pack")
    single = rig.send({"geo": 1})
    assert rig.running().keys() == {single}
    rig.end(single, "unstarted")
    assert not rig.running(), "the start that came back is held for the first gang"


def test_a_task_gets_in_line_at_its_eta(rig):
    rig.join("a", cpu=1)
    uid = rig.send({"cpu": 1}, delay=5)
    rig.wait(4.9)
    assert not rig.running()
    rig.wait(0.2)
    assert uid in rig.running()


def test_a_waiting_task_expires_on_time(rig):
    rig.join("a")
    uid = rig.send({"cpu": 1}, expires=5)
    rig.wait(4.9)
    assert rig.endings() == {}
    rig.wait(0.2)
    assert rig.endings() == {uid: "expired"}


def test_a_task_that_expired_while_it_ran_does_not_wait_to_run_again(rig):
    worker = rig.join("a", cpu=1)
    uid = rig.send({"cpu": 1}, expires=5)
    rig.settle(), rig.wait(6), rig.drain("a")
    rig.end(uid, "died")
    worker.settle(uid, again=True)
    assert rig.endings() == {uid: "expired"}


def test_a_silent_worker_keeps_its_leases_for_one_period_from_its_last_call(rig):
    silent = rig.join("a")
    holder, waiter = rig.send({"db": 2}), rig.send({"db": 2})
    rig.join("b")
    rig.wait(3)
    silent.silent = True
    rig.wait(PERIOD - 0.1)
    assert waiter not in rig.running()
    rig.wait(0.2)
    assert rig.running()[waiter] == "b" and rig.endings() == {holder: "lost"}
    assert silent.sync().status == "dead"


def test_nobody_is_declared_dead_when_it_was_redis_that_was_silent(rig):
    first, second = rig.join("a"), rig.join("b", cpu=1)
    uid = rig.send({"cpu": 1})
    rig.settle()
    rig.client.now += 10 * PERIOD * 10**6
    first.sync()
    assert second.sync().status == "ok" and uid in rig.books().leases


def acquire(rig, uid):
    shape = Shape(kind="reservation", bundles=[rig.bundle({"db": 2}, name=None, on_host=NOWHERE)])
    call = Acquire(uid=uid, shape=shape.packed(), name="web", holder_id=uid, period=PERIOD * SECOND)
    return rig.ledger.acquire(call).state


def test_nor_when_the_first_call_after_that_is_an_acquire(rig):
    worker, uid = rig.join("a", cpu=1), rig.send({"cpu": 1})
    rig.settle()
    rig.client.now += 10 * PERIOD * SECOND

    assert acquire(rig, "first") == "held"
    assert worker.sync().status == "ok" and uid in rig.books().leases


def test_rare_calls_of_acquire_do_not_keep_a_dead_worker_for_ever(rig):
    rig.join("a"), rig.send({"db": 2})
    rig.settle()
    rig.client.now += 10 * PERIOD * SECOND
    assert acquire(rig, "first") == "waiting"

    rig.client.now += PERIOD * SECOND * 3 // 4

    assert acquire(rig, "first") == "held"


def test_holders_of_acquire_outlast_a_silence_of_redis_with_no_worker(rig):
    worker = rig.join("a")
    assert [acquire(rig, "first"), acquire(rig, "second")] == ["held", "waiting"]
    worker.kill()
    rig.client.now += 10 * PERIOD * SECOND

    states = [rig.ledger.renew_permits([uid], PERIOD).states[0] for uid in ("second", "first")]

    assert [each.state for each in states] == ["waiting", "held"]


def test_a_reservation_lapses_when_its_holder_stops_renewing_it(rig):
    rig.join("a", cpu=1)
    reservation, uid = rig.reserve([{"cpu": 1}]), rig.send({"cpu": 1})
    rig.wait(PERIOD - 1)
    assert rig.ledger.renew(reservation, PERIOD).state == "held"
    rig.wait(PERIOD - 1)
    assert not rig.running()
    rig.wait(2)
    assert uid in rig.running()


def test_a_jump_of_the_clock_ends_no_lease(rig):
    first, second = rig.join("a"), rig.join("b")
    held = rig.send({"db": 2}, on_host="b")
    rig.send({"db": 2})
    rig.settle()

    rig.client.now += 3 * PERIOD * SECOND
    first.sync()

    assert second.sync().status == "ok" and rig.running() == {held: "b"}
