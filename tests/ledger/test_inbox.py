"""Behind a backlog, a call is one push to the inbox. Nothing but its cost tells it from another."""

import pytest
import redis

from celery_allot.ledger import submitter
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.repair import audit, repaired
from celery_allot.ledger.schema.repair import RepairCall
from celery_allot.ledger.transitions import SECOND, Ledger
from celery_allot.model.errors import LedgerNotReady, LedgerUnavailable
from celery_allot.runtime.envelope import Envelope
from tests.ledger.books import PREFIX

CPU = {"cpu": 1}


@pytest.fixture(autouse=True)
def trusting(monkeypatch):
    """However slow this machine is."""
    monkeypatch.setattr(submitter, "_TRUSTED_SECONDS", 600)


@pytest.fixture
def sent(rig):
    """One call runs, six are in line, and the last three are in the inbox."""
    rig.join("a", cpu=1)
    uids = [rig.send(CPU) for _ in range(7)]
    rig.settle()
    uids += [rig.send(CPU) for _ in range(3)]
    assert list(rig.books().pushed()) == uids[-3:]
    return uids


def run_all(rig):
    while running := rig.running():
        rig.end(next(iter(running)))
    return rig.started


def inbox_of(rig):
    return f"{PREFIX}inbox:{rig.books().meta['inbox']}"


def test_most_calls_behind_a_backlog_need_no_function_and_the_inbox_stays_short(rig, sent):
    calls, longest = len(rig.client.calls), 0
    for _ in range(200):
        sent.append(rig.send(CPU))
        longest = max(longest, rig.redis.llen(inbox_of(rig)) // 3)

    assert len(rig.client.calls) - calls == 2
    assert longest == 95
    assert run_all(rig) == sent


def test_a_call_of_another_sender_comes_after_those_that_were_pushed_before_it(rig, sent):
    made = rig.submission(rig.bundle({"cpu": 1, "db": 1}))
    Ledger(rig.client).submit([made], [b"message"])
    last = rig.send(CPU)

    assert run_all(rig) == [*sent, made.uid, last]


def test_pushed_calls_of_a_higher_priority_all_go_first(rig):
    rig.join("a", cpu=1)
    first, low = rig.send(CPU, priority=5), rig.send(CPU, priority=5)
    high = [rig.send(CPU) for _ in range(10)]

    assert rig.books().pushed()
    assert run_all(rig) == [first, *high, low]


def test_a_call_starts_at_once_when_its_line_has_run_dry(rig, sent):
    run_all(rig)
    late = rig.send(CPU)

    assert rig.books().tasks[late]["state"] == "granted"
    assert not rig.books().under("inbox:")


def test_a_view_sees_what_was_pushed_even_with_no_worker_up(rig):
    last = [rig.send(CPU) for _ in range(10)][-1]

    assert last in rig.books().pushed()
    assert Reader(rig.client).task(last).state == "waiting"


def test_a_pushed_call_has_waited_since_it_was_sent(rig, sent):
    pushed = rig.client.now
    rig.client.now += 3600 * SECOND

    assert Reader(rig.client).task(sent[-1]).at == pytest.approx(pushed, abs=600 * SECOND)


def test_a_pushed_call_can_be_revoked_before_or_after_it_is_sent(rig, sent):
    rig.ledger.revoke([sent[-1], "next"], None, 60)
    rig.send(CPU, uid="next")

    assert "next" in rig.books().pushed()
    assert rig.endings() == {sent[-1]: "revoked", "next": "revoked"}
    assert run_all(rig) == sent[:-1]


def test_a_backlog_that_is_limited_later_refuses_the_very_next_call(rig, sent):
    rig.set_max_waiting("cpu", 9)

    assert rig.submit(rig.submission(rig.bundle(CPU)), is_refusable=True).refused.why == "backlog"


@pytest.mark.parametrize("ended", [0, 1, 2])
def test_a_push_that_arrives_twice_makes_one_call(rig, sent, ended):
    sent += [rig.send(CPU) for _ in range(5)]
    for uid in sent[:ended]:
        rig.end(uid)
    again = [rig.submission(rig.bundle(CPU), uid) for uid in (sent[1], sent[-1], sent[-1])]
    for each in again:
        rig.submit(each)

    assert len(rig.books().pushed()) >= 2
    assert run_all(rig) == sent


def test_two_pushed_calls_with_one_id_both_run(rig, sent):
    sent += [rig.send(CPU, id="same") for _ in range(2)]

    assert run_all(rig) == sent


def test_a_push_for_a_line_that_redis_has_forgotten_still_runs(rig, sent):
    saved, other = rig.save(), {"cpu": 1, "db": 1}
    for _ in range(6):
        rig.send(other)
    rig.restart(saved)
    late = rig.send(other)

    assert late in rig.books().pushed()
    rig.wait(2)
    assert run_all(rig) == [*sent, late]


def test_calls_that_a_restart_brings_back_are_in_doubt(rig, sent):
    saved = rig.save()
    rig.client.now += 700 * SECOND
    rig.restart(saved)
    rig.settle()

    assert rig.books().tasks[sent[-1]]["at"] < rig.books().meta["doubt"]


def repair(rig):
    # Another caller takes over only after a while.
    rig.client.now += 2 * SECOND
    assert rig.client.repair(RepairCall(begin=True, force=True))
    rig.wait(10)
    assert not list(audit(rig.client))


@pytest.mark.parametrize("lost", [None, "meta", "lines", "ids"])
def test_a_repair_keeps_what_was_pushed_before_it_and_during_it(rig, sent, lost):
    if lost:
        rig.redis.delete(PREFIX + lost)
    rig.client.repair_step(RepairCall(begin=True, force=True))
    sent.append(rig.send(CPU))
    repair(rig)
    sent.append(rig.send(CPU))

    assert run_all(rig) == sent


def test_a_garbled_push_fails_alone(rig, sent):
    headers = {"id": "bad", "task": "job"}
    message = Envelope(headers, {}, "", "celery", "application/json", "utf-8", b"[]").seal()
    rig.redis.rpush(inbox_of(rig), "?" * 36 + "\3badbad", b"\xc1\xff", message)
    sent.append(rig.send(CPU))
    with pytest.raises(LedgerNotReady):
        rig.wait(1)
    repair(rig)

    assert "job[bad] was set aside" in repaired(rig.client)
    assert rig.endings() == {"bad": "damaged"}
    assert run_all(rig) == sent


@pytest.mark.parametrize("garbage", [None, "text"])
def test_an_inbox_that_is_lost_is_reported_and_takes_no_further_call(rig, sent, garbage):
    key = inbox_of(rig)
    rig.redis.set(key, garbage) if garbage else rig.redis.delete(key)
    with pytest.raises(LedgerNotReady):
        rig.send(CPU)
    repair(rig)

    assert repaired(rig.client) == ["the inbox was lost or garbled"]
    assert run_all(rig) == sent[:-3]


def test_a_push_whose_reply_is_lost_in_a_repair_must_not_go_through_the_broker_too(
    rig, sent, monkeypatch
):
    connection, key = rig.client._idle[-1], inbox_of(rig)
    read = connection.read_response

    def lose():
        assert read()
        # As when a repair has taken the inbox, and has yet to end.
        rig.client.repair_step(RepairCall(begin=True))
        rig.redis.delete(key)
        raise redis.ConnectionError

    monkeypatch.setattr(connection, "read_response", lose)
    monkeypatch.setattr(rig.client, "_patience", 5)
    monkeypatch.setattr(rig.client, "repair", lambda *_: False)
    with pytest.raises(LedgerUnavailable) as raised:
        rig.send(CPU)

    assert not isinstance(raised.value, LedgerNotReady)


def test_a_view_can_be_read_while_the_inbox_is_garbled(rig, sent):
    rig.redis.set(inbox_of(rig), "text")
    assert Reader(rig.client).tasks(sent).keys() == set(sent[:-3])


@pytest.mark.parametrize("shift", range(6))
def test_a_submit_that_fails_in_its_commit_leaves_no_second_inbox(rig, shift):
    rig.client.now += shift * 7919
    rig.join("a", cpu=1)
    sent = [rig.send(CPU) for _ in range(4)]
    rig.settle()
    rig.redis.hset(PREFIX + "waiting", "cpu", "garbled")
    failed = rig.submission(rig.bundle(CPU))
    with pytest.raises(LedgerNotReady):
        rig.submit(failed)
    sent += [rig.send({"cpu": 1, "db": 1}) for _ in range(4)]
    assert len(rig.redis.keys(PREFIX + "inbox:*")) == 2
    sent += [rig.send({"cpu": 1, "db": 1}) for _ in range(3)]
    repair(rig)
    sent += [rig.send({"cpu": 1, "db": 1}) for _ in range(2)]

    assert set(sent) - set(run_all(rig)) == set()
    assert not rig.redis.keys(PREFIX + "inbox:*")


@pytest.mark.parametrize("is_repaired", [False, True])
def test_a_revoked_call_that_a_repair_takes_from_the_inbox_does_not_run(rig, is_repaired):
    rig.join("a", cpu=1)
    bundle = rig.bundle(CPU)
    bundle.batch = 8
    rig.send(CPU)
    rig.ledger.revoke(["gone"], None, 600)
    for _ in range(5):
        rig.send_bundle(bundle)
    rig.settle()
    rig.send_bundle(bundle, uid="gone")
    assert "gone" in rig.books().pushed()
    if is_repaired:
        assert rig.client.repair(RepairCall(begin=True, force=True))
    rig.wait(10)
    rig.end(rig.started[0])

    assert rig.books().tasks["gone"]["state"] == "ending"
