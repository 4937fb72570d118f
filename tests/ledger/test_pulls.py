"""A slot goes from one call of its line to the next, without the scheduler."""

import pytest

from celery_allot.model.errors import LedgerDamaged
from tests.ledger.books import unpack


def work_through(rig, worker, count, between=lambda: None):
    for _ in range(count):
        between()
        worker.end(next(iter(worker.held)))
        worker.sync()


@pytest.mark.parametrize("is_remembered", [True, False], ids=["remembered", "read again"])
def test_a_slot_goes_on_and_its_records_do_not_grow(rig, is_remembered):
    worker = rig.join("a", cpu=1)
    sent = [rig.send({"cpu": 1, "db": 1}) for _ in range(30)]
    rig.settle()
    # A call that commits nothing leaves Lua with no records.
    between = int if is_remembered else lambda: rig.ledger.refusal({})

    def sizes():
        keys = rig.books().keys
        records = *keys["workers"].values(), *keys["lines"].values(), keys["tasks"][rig.started[-1]]
        return list(map(len, records))

    work_through(rig, worker, 10, between)
    early = sizes()
    work_through(rig, worker, 10, between)

    assert rig.started == sent[:21]
    # The first was granted before it had a line.
    assert rig.books().slot(sent[20])[1] == 20
    assert sizes() == early
    assert [unpack(x)["id"] for x in rig.books().keys["history"]] == sent[19::-1]


def test_a_garbled_lease_is_passed_on_to_no_call(rig):
    worker = rig.join("a", cpu=1)
    sent = [rig.send({"cpu": 1}) for _ in range(9)]
    rig.settle()
    work_through(rig, worker, 3)
    rig.ledger.refusal({})
    key = rig.client.keys("tasks")
    rig.redis.hset(key, sent[3], rig.redis.hget(key, sent[3]).replace(b"worker", b"wxrker"))

    with pytest.raises(LedgerDamaged, match="a lease has lost its record"):
        work_through(rig, worker, 1)

    assert rig.started == sent[:4]


@pytest.mark.parametrize("earlier", [0, 1, 2], ids=["granted", "next", "further back"])
def test_the_end_of_a_call_leaves_a_later_one_with_its_id_to_be_found(rig, earlier):
    worker = rig.join("a", cpu=1)
    sent = [rig.send({"cpu": 1}) for _ in range(5)]
    later = rig.send({"cpu": 1}, id=sent[earlier])
    rig.settle()
    work_through(rig, worker, 4)

    rig.ledger.revoke([sent[earlier]], None, 60)

    assert rig.endings() == {later: "revoked"}


def test_a_line_that_was_pulled_from_does_not_pass_an_older_call(rig):
    worker = rig.join("a", cpu=1)
    first = [rig.send({"cpu": 1}) for _ in range(4)]
    rig.settle()
    work_through(rig, worker, 2)
    other = rig.send({"cpu": 1, "db": 1})
    last = [rig.send({"cpu": 1}) for _ in range(2)]

    work_through(rig, worker, 4)

    assert rig.started == [*first, other, *last]


def test_the_calls_of_a_lost_reply_are_handed_out_again(rig):
    worker = rig.join("a", cpu=2)
    sent = [rig.send({"cpu": 1}) for _ in range(8)]
    rig.settle()
    work_through(rig, worker, 2)
    for uid in list(worker.held):
        worker.end(uid)

    worker.sync(lose_reply=True)
    rig.ledger.refusal({})
    worker.sync()

    assert rig.started == sent[:6]
    assert list(worker.held) == sent[4:6]


def test_of_two_calls_with_one_id_in_one_submit_the_later_is_found(rig):
    rig.join("a", cpu=2)
    earlier = [rig.send({"cpu": 1}) for _ in range(2)]
    made = [rig.submission(rig.bundle({"cpu": 1}), id=id) for id in "xxyz"]
    rig.submit(*made)
    for uid in (*reversed(earlier), made[0].uid):
        rig.end(uid)

    assert made[1].uid in rig.running()
    assert rig.ledger.revoke(["x"], 15, 60) == {"x"}


@pytest.mark.parametrize("news", ["stop", "eviction", "fault", "closing", "none"])
def test_a_worker_whose_record_is_read_anew_for_each_sync_misses_nothing(rig, news):
    worker = rig.join("a", cpu=1)
    sent = [rig.send({"cpu": 1}) for _ in range(9)]
    rig.settle()
    work_through(rig, worker, 3, lambda: rig.ledger.refusal({}))
    if news == "stop":
        rig.ledger.revoke([sent[3]], 15, 60)
    elif news == "eviction":
        rig.ledger.drain("a", True, evict=True)
    worker.fault, worker.closing = "no fork" if news == "fault" else None, news == "closing"
    replies = [rig.ledger.refusal({}) or worker.sync() for _ in range(3)]
    worker.fault = None
    rig.ledger.refusal({})
    worker.end(sent[3])
    worker.sync(lose_reply=True)
    rig.ledger.refusal({})
    worker.sync()

    assert [bool(x.stops) for x in replies] == [news == "stop"] * 3
    assert [bool(x.evicted) for x in replies] == [news == "eviction"] * 3
    assert list(worker.held) == ([] if news in ("eviction", "closing") else [sent[4]])
    rig.books().check()
