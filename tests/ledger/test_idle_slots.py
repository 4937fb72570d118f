"""A slot idles between calls that come one by one, and gives way to all else."""

import pytest

from celery_allot.ledger.transitions import SECOND
from tests.ledger.books import unpack
from tests.ledger.rig import PERIOD

NEEDS = {"cpu": 1, "db": 2}


def one_by_one(rig, count, needs=NEEDS, gap=0.005):
    sent = []
    for _ in range(count):
        sent.append(rig.send(needs))
        rig.end(sent[-1])
        rig.client.now += int(gap * SECOND)
    return sent


@pytest.fixture
def worker(rig):
    worker = rig.join("a", cpu=1)
    one_by_one(rig, 10)
    assert rig.books().meta["idle"]
    return worker


@pytest.mark.parametrize("is_remembered", [True, False], ids=["remembered", "read again"])
def test_the_next_call_takes_an_idle_slot_over(rig, worker, is_remembered):
    # A call that commits nothing leaves Lua with no records.
    forget = int if is_remembered else lambda: rig.ledger.refusal({})
    for calls in range(4, 8):
        forget()
        uid = rig.send(NEEDS)
        assert rig.books().tasks[uid]["state"] == "granted"
        forget()
        assert rig.running() == {uid: "a"}
        assert rig.books().slot(uid)[1] == calls
        rig.end(uid)
    rig.wait(0.05)

    books = rig.books()
    assert not books.tasks and not books.hosts["a"]["used"]
    assert [unpack(x)["id"] for x in books.keys["history"]] == rig.started[::-1]


def test_a_call_that_takes_one_over_takes_few_commands(rig, worker):
    rig.client.flush()
    before = rig.commands()
    for _ in range(8):
        uid = rig.send(NEEDS)
        worker.sync()
        worker.end(uid)
        worker.sync()

    # For its submit, its claim and its release, with the three functions' own calls.
    assert rig.commands() - before <= 8 * 19


def test_the_slot_of_a_line_that_runs_dry_idles(rig, worker):
    sent = [rig.send(NEEDS) for _ in range(3)]
    for uid in sent:
        rig.end(uid)

    assert rig.books().meta["idle"]
    assert rig.books().slot(sent[-1])[1] == 6


def test_calls_that_come_slowly_or_of_several_lines_leave_no_slot_idle(rig):
    rig.join("a", cpu=1)
    one_by_one(rig, 20, gap=0.06)
    assert not rig.books().tasks
    for _ in range(10):
        one_by_one(rig, 1)
        one_by_one(rig, 1, {"db": 1})
    assert not rig.books().tasks


def test_its_worker_is_told_when_to_have_it_closed(rig, worker):
    rig.client.now += worker.sync().idle

    assert worker.sync().idle is None
    assert not rig.books().tasks


def test_another_line_gets_its_room_at_once(rig, worker):
    other = rig.send({"db": 1})

    assert rig.books().leases.keys() == {other}


def test_the_time_that_it_idles_is_not_its_last_calls(rig, worker):
    last = rig.started[-1]
    rig.send(NEEDS)

    entry = unpack(rig.books().keys["history"][0])
    assert entry["id"] == last and entry["ended"] - entry["granted"] < 100


@pytest.mark.parametrize(
    "change",
    [
        lambda rig: rig.ledger.pause("db", None),
        lambda rig: rig.set_limit("db", 1),
        lambda rig: rig.set_limit("cpu", 0, "a"),
        lambda rig: rig.drain("a"),
    ],
    ids=["pause", "cap", "quota", "drain"],
)
def test_it_passes_no_change_of_a_limit(rig, worker, change):
    change(rig)
    rig.send(NEEDS)

    assert rig.running() == {}


def test_it_passes_no_rate(rig):
    rig.join("a", cpu=1, labels={"web": {"rate": (12, SECOND)}})
    one_by_one(rig, 12, {"web": 1})
    assert rig.books().meta["idle"]
    late = rig.send({"web": 1})

    assert rig.running() == {}
    rig.wait(1)
    assert rig.running() == {late: "a"}


@pytest.mark.parametrize("when", ["before it is sent", "before it is claimed"])
def test_it_starts_no_revoked_call(rig, worker, when):
    if when == "before it is sent":
        rig.ledger.revoke(["x"], None, 60)
        one_by_one(rig, 2)
    uid = rig.send(NEEDS, id="x")
    if when == "before it is claimed":
        rig.ledger.revoke(["x"], None, 60)

    assert rig.endings() == {uid: "revoked"}
    assert uid not in rig.started


def test_a_repeated_submit_takes_none(rig, worker):
    made = rig.submission(rig.bundle(NEEDS))
    rig.submit(made)
    assert rig.submit(made).repeated
    rig.end(made.uid)
    assert rig.submit(made).repeated
    one_by_one(rig, 1)

    assert rig.submit(made).repeated
    assert rig.started.count(made.uid) == 1


@pytest.mark.parametrize("how", ["killed", "silent"])
def test_the_loss_of_its_worker_loses_neither_its_last_call_nor_its_next(rig, worker, how):
    rig.join("b", cpu=0)
    one_by_one(rig, 10)
    last = rig.started[-1]
    if how == "killed":
        worker.kill()
    worker.silent = True
    following = rig.send(NEEDS)
    rig.wait(PERIOD + 1)
    rig.join("c", cpu=1)

    assert rig.running() == {following: "c"}
    assert rig.endings() == {}
    assert rig.started.count(last) == 1


@pytest.mark.parametrize("is_revoked", [False, True])
def test_a_resume_that_fails_leaves_no_stale_count_of_the_rate(rig, is_revoked):
    worker, needs = rig.join("a", cpu=4), {"cpu": 1, "geo": 1}
    rig.ledger.revoke(["revoked"], None, 60)
    rig.set_rate("geo", 14, 60)
    for _ in range(10):
        uid = rig.send(needs)
        worker.sync()
        worker.end(uid)
        worker.sync()
    long = rig.send(needs)
    worker.sync()
    short = rig.send(needs)
    worker.sync()
    worker.end(short)
    worker.sync()
    assert rig.books().meta["idle"] and len(rig.started) == 12
    rig.send(needs, id="revoked" if is_revoked else "other")
    rig.submit(*(rig.submission(rig.bundle(needs)) for _ in range(6)))
    worker.end(long)
    worker.sync()
    rig.settle()

    assert len(rig.started) == 14
