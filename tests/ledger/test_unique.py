"""While a call with a unique key waits, another is merged into it."""

import pytest

from celery_allot.ledger.repair import audit, repair
from celery_allot.ledger.schema.sending import Outcome
from celery_allot.ledger.schema.tasks import Terms
from celery_allot.ledger.transitions import SECOND
from tests.ledger.rig import PERIOD

DONE = Outcome(state="SUCCESS")


def send(rig, key="k", **fields):
    """The id that its sender gets."""
    fields = {"is_anonymous": "id" not in fields, "terms": Terms(stores=True)} | fields
    made = rig.submission(rig.bundle({"cpu": 1}), unique=key, **fields)
    refused = rig.submit(made).refused
    return refused.first if refused else made.id


def follow(rig, **fields):
    return send(rig, is_anonymous=False, **fields)


def succeed(rig, uid):
    rig.settle()
    if party := rig.holder(uid).held[uid].record.party:
        rig.ledger.share(party, DONE)
    rig.end(uid)


def served(rig):
    """Plays the workers that store endings. Returns the calls that were given another's outcome."""
    found = []
    for worker in rig.live():
        while worker.sync().more or worker.endings:
            for uid, record in list(worker.endings.items()):
                if record.party:
                    rig.ledger.share(record.party, DONE)
                if record.ending.why == "merged" and rig.ledger.outcome(record.into):
                    found.append(record.id)
                worker.settle(uid)
    return sorted(found)


def listed(rig):
    return rig.client.command("KEYS", rig.client.keys("unique", "*"))


def test_a_call_is_a_duplicate_until_the_first_has_started(rig):
    waiting = send(rig)
    assert send(rig) == waiting != send(rig, "other")

    rig.join("a", cpu=1)
    rig.settle()
    second = send(rig)
    assert waiting in rig.running() and send(rig) == second != waiting


def test_a_call_that_a_running_task_may_wait_for_passes_a_hold_back_also_when_merged(rig):
    rig.join("a", cpu=2)
    parent, other = rig.send({"cpu": 1}), rig.send({"cpu": 1})
    rig.send({"cpu": 2})
    rig.send({"cpu": 1})
    rig.end(other)
    rig.end(next(uid for uid in rig.running() if uid != parent))
    first = send(rig)
    assert list(rig.running()) == [parent]

    assert send(rig, parent=parent) == first

    assert list(rig.running()) == [parent, first]


def test_a_repeat_after_a_lost_reply_is_not_its_own_duplicate(rig):
    made = rig.submission(rig.bundle({"cpu": 1}), unique="k")
    verdicts = [rig.submit(made), rig.submit(made)]
    assert [(x.refused, x.repeated) for x in verdicts] == [(None, False), (None, True)]


def test_a_countdown_waits_too_but_a_call_that_has_expired_does_not(rig):
    assert send(rig, delay=6) == send(rig)
    expired = send(rig, "other", expires=4)
    rig.client.now += 5 * SECOND
    assert send(rig, "other") != expired


@pytest.mark.parametrize("how", ["retry", "again"])
def test_a_retry_or_a_redelivery_follows_the_newer_call(rig, how):
    rig.join("a", cpu=1)
    first = send(rig)
    rig.settle()
    rig.drain("a")
    second = send(rig)
    if how == "retry":
        send(rig, id=first, after=first, continues=True)
    rig.end(first, how)
    assert send(rig) == second
    rig.drain("a", False)

    succeed(rig, second)

    assert served(rig) == [first] and not rig.books().tasks


def test_a_call_that_went_back_unstarted_still_leads(rig):
    rig.join("a", cpu=1)
    first = send(rig)
    rig.settle()
    second = send(rig)
    rig.end(first, "unstarted")

    succeed(rig, first)

    assert served(rig) == [second]


def test_a_call_that_takes_over_from_a_retry_has_its_place_in_line(rig):
    send(rig, id="retry", continues=True)
    rig.send({"cpu": 1})
    newer = send(rig)

    rig.join("a", cpu=1)

    assert list(rig.running()) == [newer]


def test_a_revoked_call_takes_over_from_no_retry(rig):
    send(rig, id="retry", continues=True)
    rig.ledger.revoke(["newer"], None, 40)
    send(rig, id="newer")

    rig.join("a", cpu=1)

    (uid,) = rig.running()
    assert rig.holder(uid).held[uid].record.id == "retry"


def test_a_duplicate_that_nobody_waits_for_leaves_no_record(rig):
    first = send(rig)
    send(rig), follow(rig, terms=Terms()), send(rig, id=first)

    assert rig.books().tasks.keys() == rig.books().keys["messages"].keys() == {first}


@pytest.mark.parametrize("ending", ["success", "revoke", "purge"])
def test_no_script_does_more_for_thousands_of_duplicates_than_for_a_few(rig, ending):
    def most_commands(count):
        most = before = 0

        def total():
            return sum(each["calls"] for each in rig.redis.info("commandstats").values())

        def measure(_):
            nonlocal most, before
            most, before = max(most, (now := total()) - before), now

        rig.drain("a")
        before, rig.client.after_each = total(), measure
        first, followers = send(rig), [follow(rig) for _ in range(count)]
        if ending == "revoke":
            rig.ledger.revoke([first], None, 40)
        elif ending == "purge":
            rig.ledger.purge(["celery"])
        rig.drain("a", False)
        if ending == "success":
            rig.settle()
            rig.ledger.share(worker.held[first].record.party, DONE)
            worker.end(first)
        assert served(rig) == sorted(followers) * (ending != "purge")
        assert not rig.redis.exists(rig.client.keys("tasks"), rig.client.keys("parties"))
        assert not rig.redis.keys(rig.client.keys("outcome", "*"))
        return most

    worker = rig.join("a", cpu=1)
    assert most_commands(2000) < 1.2 * most_commands(100)


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_call_is_not_left_to_one_whose_start_redis_has_forgotten(rig, has_ended):
    first, early = send(rig), follow(rig)
    rig.join("a", cpu=1)
    saved = rig.save()
    rig.settle()
    if has_ended:
        rig.end(first)
    rig.restart(saved)

    late = send(rig)
    rig.wait(2)
    if not has_ended:
        succeed(rig, first)

    assert late != first and not served(rig)
    (again,) = rig.running()
    succeed(rig, again)
    assert {again, *served(rig)} == {early, late}


@pytest.mark.parametrize("saved", ["before the grant", "after it"])
@pytest.mark.parametrize("has_ended", [False, True])
def test_nor_does_an_older_debounced_call_run_after_it(rig, has_ended, saved):
    *older, last = (follow(rig, debounce=SECOND, debounce_max=9 * SECOND) for _ in range(3))
    rig.wait(2)
    snapshot = rig.save()
    rig.join("a", cpu=1)
    snapshot = rig.save() if saved == "after it" else snapshot
    rig.settle()
    if has_ended:
        succeed(rig, last), served(rig)
    rig.restart(snapshot)
    rig.wait(3)
    if not has_ended:
        succeed(rig, last)
    rig.wait(PERIOD)

    found = served(rig)

    assert rig.started == [last] and not rig.books().tasks
    assert found == sorted(older)


@pytest.mark.parametrize("seconds", [0, 3], ids=["before the reports", "after them"])
def test_nor_does_a_newer_one_get_its_outcome(rig, seconds):
    debounced = {"debounce": SECOND, "debounce_max": 9 * SECOND}
    _, last = (follow(rig, **debounced) for _ in range(2))
    rig.wait(2)
    rig.ledger.pause("cpu", None)
    rig.join("a", cpu=1)
    snapshot = rig.save()
    rig.ledger.unpause("cpu")
    rig.settle()
    party = rig.holder(last).held[last].record.party
    rig.restart(snapshot)
    newer, _ = (follow(rig, **debounced) for _ in range(2))
    rig.wait(seconds)

    rig.ledger.share(party, DONE)
    rig.end(last)
    rig.wait(3)

    assert newer not in served(rig)


@pytest.mark.parametrize("key", ["parties", "party:*", "timers", "outcome:*", "the leader"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_no_merged_call_is_left_waiting_after_a_repair(rig, key, is_shared):
    first, followers = send(rig), [follow(rig) for _ in range(3)]
    worker = rig.join("a", cpu=1)
    rig.settle()
    if is_shared:
        rig.ledger.share(worker.held[first].record.party, DONE)
    if key == "the leader":
        rig.redis.hdel(rig.client.keys("tasks"), first)
    for name in rig.redis.keys(rig.client.keys(key)):
        rig.redis.delete(name)

    if list(audit(rig.client)):
        repair(rig.client)

    assert not list(audit(rig.client))
    rig.wait(2)
    answered = []
    while running := list(rig.running()):
        succeed(rig, running[0])
        answered += [running[0], *served(rig)]
    assert sorted(answered) == sorted([first, *followers])
    assert not rig.books().tasks


@pytest.mark.parametrize("ending", ["success", "failure", "lost", "revoke", "expiry", "purge"])
def test_no_ending_leaves_the_key_behind(rig, ending):
    first = send(rig, expires=4 if ending == "expiry" else None)
    if ending == "revoke":
        rig.ledger.revoke([first], None, 40)
    elif ending == "purge":
        rig.ledger.purge([rig.bundle({}).queue])
    elif ending == "expiry":
        rig.client.now += 5 * 10**6
    worker = rig.join("a", cpu=1)
    rig.settle()
    if first in rig.running():
        rig.end(first, ending)
    rig.settle()
    for uid in list(worker.endings):
        worker.settle(uid)
    rig.settle()

    assert not listed(rig)
    assert send(rig) != first


@pytest.mark.parametrize("damage", ["lost", "overwritten", "record lost"])
def test_a_repair_lists_the_calls_that_still_wait(rig, damage):
    first, key = send(rig), rig.client.keys("unique", "k")
    commands = {
        "lost": ("DEL", key),
        "overwritten": ("SET", key, "x"),
        "record lost": ("HDEL", rig.client.keys("tasks"), first),
    }
    rig.client.command(*commands[damage])
    assert list(audit(rig.client))

    repair(rig.client)

    assert not list(audit(rig.client))
    assert bool(listed(rig)) == (damage != "record lost") == (send(rig) == first)
