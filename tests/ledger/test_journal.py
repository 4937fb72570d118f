"""What only passes slots on is written for several calls at once. Only its cost shows that."""

from contextlib import closing
from random import Random

import pytest

from celery_allot.ledger.reader import Reader
from celery_allot.ledger.repair import audit, repaired
from celery_allot.ledger.schema.base import raw
from celery_allot.ledger.schema.repair import RepairCall
from celery_allot.ledger.schema.working import Sync
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import LedgerNotReady
from tests.ledger.books import PREFIX, unpack
from tests.ledger.rig import Rig
from tests.ledger.services import total
from tests.ledger.test_idle_slots import NEEDS, one_by_one
from tests.support.simulator import Simulator

META = f"{PREFIX}meta"
NO_JOURNAL = ("store/journal", "MOST = 0")
NO_INBOX = ("store/inbox", "LEAST_BACKLOG = 999")
SHORT_STREAK = ("scheduler/idle", "STREAK = 2")
FEW_CALLS = ("scheduler/slots", "BACKLOG_A_CALL = 2")
KINDS = [
    {"cpu": 1},
    {"cpu": 1, "api": 1},
    {"cpu": 1, "geo": 1},
    {"cpu": 1, "llm": 3},
    {"cpu": 1, "tenant:x": 1},
    {"cpu": 1, "tenant:y": 1, "llm": 1},
]


def pull(worker, times, at_once=1):
    for _ in range(times):
        for uid in list(worker.held)[:at_once]:
            worker.end(uid)
        worker.sync()


@pytest.fixture
def busy(rig):
    """A worker has pulled five calls since the last write."""
    worker = rig.join("a", cpu=2)
    sent = [rig.send({"cpu": 1, "db": 1}) for _ in range(40)]
    rig.settle()
    pull(worker, 4)
    rig.client.flush()
    pull(worker, 6)
    assert rig.redis.hget(META, "journal")[0] == 5
    return worker, sent


def run_all(rig):
    while running := rig.running():
        rig.end(next(iter(running)))
    return rig.started


def forget(rig):
    """A late repeat commits nothing, which leaves Lua with no records."""
    assert rig.ledger.sync(Sync(id=rig.workers[0].id, seq=0, acked=0))[0].status == "stale"
    rig.client.now -= 1


def play(server, seed, edits, forgets):
    """Returns what each sync was given, the books at the end, and how many syncs were put off."""
    random, given, put_off = Random(seed), [], 0
    with closing(Rig(server, (FEW_CALLS, *edits))) as rig:
        workers = [rig.join(host, cpu=random.randint(1, 4)) for host in "ab"[: 1 + seed % 2]]
        rig.set_rate("geo", 40, 0.1), rig.set_rate("llm", 100, 0.1)
        kinds = random.sample(KINDS, random.randint(1, 3))
        for needs in kinds:
            rig.submit(*(rig.submission(rig.bundle(needs)) for _ in range(random.choice([9, 90]))))
        for turn in range(150):
            rig.client.now += random.choice([100, 1000, 3000])
            worker, draw = random.choice(workers), random.random() if seed % 3 else 1
            if draw < 0.03 and worker.held:
                worker.begin(next(iter(worker.held)))
            elif draw < 0.06:
                worker.sync(lose_reply=True)
            elif draw < 0.12:
                rig.submit(*(rig.submission(rig.bundle(random.choice(kinds))) for _ in range(9)))
            pull(worker, 1, random.randint(0, 4))
            given.append([(with_no_digest(unpack(x.packed)), x.message) for x in worker.grants])
            put_off += rig.has_journal()
            if forgets and turn % 7 == 0:
                forget(rig)
        rig.client.flush()
        books = rig.books()
        books.check()
        return given, comparable(books.substance()), put_off


def play_one_by_one(server, seed, edits, forgets):
    """As `play`, where slots idle between calls. A sync may hand them out in any order."""
    random, given, sent, put_off = Random(seed), [], [], 0
    with closing(Rig(server, (SHORT_STREAK, NO_INBOX, *edits))) as rig:
        workers = [rig.join(x, cpu=random.randint(1, 4)) for x in ("a", "ab", "aa")[seed % 3]]
        rig.set_rate("geo", 15, 0.1), rig.set_rate("llm", 45, 0.1)
        needs = KINDS[seed % len(KINDS)]
        for turn in range(300):
            rig.client.now += random.choice([100, 1000, 3000] * 10 + [30_000, 49_000])
            worker, draw = random.choice(workers), random.random()
            if draw < 0.22:
                is_repeat = sent and draw < 0.03
                sent += [] if is_repeat else [rig.submission(rig.bundle(needs))]
                rig.submit(random.choice(sent[-4:]) if is_repeat else sent[-1])
                put_off += rig.has_journal()
            else:
                for uid in sorted(worker.held):
                    if random.random() < 0.8:
                        worker.end(uid)
                worker.sync(lose_reply=random.random() < 0.1)
                given.append({x.record.uid: (x.record.token, x.message) for x in worker.grants})
            if forgets and turn % 7 == 0:
                forget(rig)
        rig.client.flush()
        rig.books().check()
        while run_all(rig) and rig.books().tasks:
            rig.wait(0.1)
        assert sorted(rig.started) == sorted(x.uid for x in sent)
        return given, put_off


def with_no_digest(task):
    """It is of a lease's bytes, in which Lua may put the same fields in another order."""
    slot = raw(task.get("slot", ""))
    return task | {"slot": slot[:20] + slot[28:]}


def comparable(stored):
    """Starts of one time may share an entry, and a level's last digits depend on its steps."""
    for window in stored.keys() & {"rate:geo", "budget:llm"}:
        starts = stored[window].items()
        stored[window] = {at: total(x for x, t in starts if x and t == at) for _, at in starts}
    for name in [x for x in stored if x.startswith("use:")]:
        stored[name] = stored[name] | {"level": round(stored[name]["level"], 8)}
    return stored | {"tasks": {uid: with_no_digest(x) for uid, x in stored["tasks"].items()}}


@pytest.mark.parametrize(
    "seed", [pytest.param(x, marks=[pytest.mark.slow] * (x > 5)) for x in range(36)]
)
def test_the_same_calls_start_and_the_same_is_stored_as_with_no_journal(ledger_server, seed):
    *expected, none = play(ledger_server, seed, [NO_JOURNAL], forgets=False)

    for forgets in (False, True):
        *found, put_off = play(ledger_server, seed, [], forgets)
        assert found == expected
        assert put_off > 10 and not none


@pytest.mark.parametrize(
    "seed", [pytest.param(x, marks=[pytest.mark.slow] * (x > 3)) for x in range(24)]
)
def test_idle_slots_get_the_same_calls_as_with_no_journal(ledger_server, seed):
    expected, none = play_one_by_one(ledger_server, seed, [NO_JOURNAL], forgets=False)

    for forgets in (False, True):
        found, put_off = play_one_by_one(ledger_server, seed, [], forgets)
        assert found == expected
        assert put_off and not none


@pytest.mark.parametrize("label", ["geo", "llm"])
@pytest.mark.parametrize("cause", ["none", "late repeat", "other namespace"])
def test_a_sync_that_replays_the_journal_keeps_to_the_rate(rig, ledger_server, label, cause):
    worker = rig.join("a", cpu=1)
    rig.set_rate(label, 20, 60)
    for _ in range(60):
        rig.send({"cpu": 1, label: 1})
    rig.settle()
    pull(worker, 2)
    rig.client.flush()
    pull(worker, 20 - len(rig.started))
    assert rig.has_journal() and len(rig.started) == 20
    if cause == "late repeat":
        forget(rig)
    elif cause == "other namespace":
        other = Simulator(ledger_server.url(), "other", edits=rig.client.edits)
        with closing(other.client):
            other.client.flush()
    pull(worker, 1)

    assert len(rig.started) == 20


def test_a_pull_in_a_row_takes_few_commands(rig, busy):
    before = rig.commands()
    pull(busy[0], 10, at_once=2)

    # With the function's own call, and that which counts them. Only the first reads the line.
    assert rig.commands() - before == 10 * 5 + 2 + 1


def test_a_worker_that_keeps_memory_hears_of_its_host_and_still_needs_no_write(rig, busy):
    worker, _ = busy
    for items in (0, 1, 2):
        worker.seq, worker.acked = worker.seq + 1, worker.seq
        call = Sync(id=worker.id, seq=worker.seq, acked=worker.acked, kept={"memory": 5})

        assert rig.ledger.sync(call)[0].host.workers == 1
        assert (rig.redis.hget(META, "journal") or [0])[0] == items


def test_a_worker_hears_that_a_slot_goes_on_only_if_that_is_all(rig, busy):
    worker, sent = busy

    def goes_on(*ended):
        for uid in ended:
            worker.end(uid)
        return worker.sync().goes_on

    assert not goes_on()
    assert goes_on(sent[10])
    assert not goes_on(sent[11], sent[12])
    rig.ledger.revoke([sent[13]], 15, 60)
    assert not goes_on(sent[14])


def test_a_view_sees_the_latest_pull(rig, busy):
    worker, sent = busy
    reader = Reader(rig.client)

    assert {x for x, task in reader.tasks(sent).items() if task.state == "running"} == {
        *worker.held
    }
    assert reader.meta.ended == 10


def test_a_pulled_call_can_be_revoked_and_an_ended_one_is_not_made_again(rig, busy):
    _, sent = busy

    assert rig.ledger.revoke([sent[11], sent[8]], 15, 60) == {sent[11]}
    rig.submit(rig.submission(rig.bundle({"cpu": 1, "db": 1}), sent[9]))
    assert run_all(rig) == sent


def test_a_pull_whose_reply_is_lost_gives_the_same_call_again(rig, busy):
    worker, sent = busy
    worker.end(sent[10])
    worker.sync(lose_reply=True)
    assert rig.redis.hget(META, "journal")[0] == 6
    worker.sync()

    assert list(worker.held) == sent[11:13]
    assert run_all(rig) == sent


def test_a_dead_worker_loses_only_the_calls_that_it_last_pulled(rig, busy):
    worker, sent = busy
    worker.silent = True
    rig.join("b", cpu=0)
    rig.wait(70)

    assert rig.endings() == dict.fromkeys(sent[10:12], "lost")


def test_a_restart_with_persistence_keeps_the_pulls_of_a_worker_that_died_meanwhile(rig, busy):
    worker, sent = busy
    worker.silent = True
    forget(rig)
    rig.restart(rig.save())

    assert [unpack(x)["id"] for x in rig.books().keys["history"]] == sent[9::-1]
    assert rig.books().in_state("running").keys() == {*sent[10:12]}


DAMAGE = {
    "an item is lost": lambda redis: redis.hdel(META, "journal2"),
    "an item is garbled": lambda redis: redis.hset(META, "journal2", b"\xc1" * 40),
    "the mark is garbled": lambda redis: redis.hset(META, "journal", ""),
    "the state is garbled": lambda redis: redis.hset(META, "state", b"\xc1"),
    "the lines are lost": lambda redis: redis.delete(f"{PREFIX}lines"),
    "the history is no list": lambda redis: redis.set(f"{PREFIX}history", "text"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_after_damage_the_worker_reports_what_the_journal_had(rig, busy, damage):
    _, sent = busy
    forget(rig)
    DAMAGE[damage](rig.redis)
    with pytest.raises(LedgerNotReady):
        rig.send({"cpu": 9})
    assert rig.client.repair(RepairCall(begin=True))
    rig.client.now += SECOND
    rig.wait(10)

    assert repaired(rig.client) and not list(audit(rig.client))
    assert run_all(rig) == sent


def test_a_call_whose_only_record_was_in_a_damaged_journal_is_set_aside(rig, caplog):
    rig.join("a", cpu=1)
    sent = one_by_one(rig, 12)
    unclaimed = rig.send(NEEDS)
    forget(rig)
    rig.redis.hdel(META, "journal1")
    with pytest.raises(LedgerNotReady):
        rig.send({"cpu": 9})
    assert rig.client.repair(RepairCall(begin=True))
    rig.client.now += SECOND
    rig.wait(10)
    later = rig.send(NEEDS)

    assert repaired(rig.client) and not list(audit(rig.client))
    assert f"message {unclaimed} was set aside" in caplog.text
    assert run_all(rig) == [*sent, later]
