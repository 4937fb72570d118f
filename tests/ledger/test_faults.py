"""Lost replies, restarts, bad data and a full Redis."""

import pytest

from celery_allot.ledger.keys import FORMAT
from celery_allot.ledger.repair import audit
from celery_allot.ledger.schema.sending import Over, Place, Refusal
from celery_allot.model.errors import ConfigError, LedgerUnavailable
from celery_allot.publish.shaping import kin_of, place_of
from tests.ledger.books import PREFIX
from tests.ledger.rig import PERIOD


def test_a_grant_whose_reply_was_lost_is_handed_over_again(rig):
    worker = rig.join("a", cpu=1)
    uid = rig.send({"cpu": 1})
    handed = (worker.sync(lost) and worker.grants for lost in (True, True, False))
    first, second, third = ([grant.record for grant in grants] for grants in handed)
    assert first == second == third and rig.started == [uid]
    assert worker.sync() and worker.grants == []


def test_a_submit_that_is_repeated_after_its_task_ended_does_not_run_it_again(rig):
    rig.join("a", cpu=1)
    rig.end(uid := rig.send({"cpu": 1}))
    assert rig.submit(rig.submission(rig.bundle({"cpu": 1}), uid)).repeated
    assert rig.running() == {}


@pytest.mark.parametrize("keeps", ["an older state", "nothing"])
def test_after_a_restart_nothing_is_granted_until_every_holder_has_reported(rig, keeps):
    first, second = rig.join("a"), rig.join("b", cpu=1)
    saved = rig.save() if keeps != "nothing" else None
    holder = rig.send({"cpu": 1, "db": 2})
    rig.settle()
    rig.restart(saved)
    second.silent = True
    first.sync()
    waiter, free = rig.send({"db": 1}), rig.send({"api": 1})
    rig.wait(PERIOD / 2)
    assert rig.running().keys() == {holder}
    second.silent = False
    assert rig.running().keys() == {holder, free}
    rig.end(holder)
    assert rig.running().keys() == {waiter, free}


def test_a_second_wipe_does_not_forget_a_holder_that_has_yet_to_report(rig):
    rig.join("a"), rig.join("b", cpu=1)
    holder = rig.send({"cpu": 1, "db": 2})
    rig.settle()
    rig.holder(holder).silent = True
    for _ in range(2):
        rig.restart(None), rig.settle()
    rig.send({"db": 1})
    rig.wait(PERIOD / 2)
    assert rig.running().keys() == {holder}


def test_a_holder_that_never_reports_is_waited_for_one_period(rig):
    rig.join("a"), rig.join("b")
    rig.restart(rig.save())
    rig.workers[1].silent = True
    uid = rig.send({"db": 1}, on_host="a")
    rig.wait(PERIOD - 1)
    assert not rig.running()
    rig.wait(2)
    assert uid in rig.running()


def test_a_task_that_ended_does_not_run_again_when_redis_forgets_that(rig):
    rig.join("a", cpu=1)
    uids = [rig.send({"cpu": 1}) for _ in range(3)]
    saved = rig.save()
    rig.end(uids[0]), rig.end(uids[1])
    rig.restart(saved)
    rig.settle(), rig.wait(2), rig.end(uids[2])
    assert rig.started == uids and not rig.books().tasks


def test_a_death_that_redis_forgot_still_counts_as_a_delivery(rig):
    worker = rig.join("a", cpu=1)
    uid = rig.send({"cpu": 1})
    saved = rig.save()
    rig.end(uid, "died")
    worker.endings.clear()
    rig.restart(saved)
    rig.settle(), rig.wait(2)
    assert worker.endings[uid].deliveries == 1


def test_a_report_that_arrives_late_frees_no_lease_granted_since(rig):
    rig.join("a", cpu=1)
    rig.restart(rig.save())
    rig.settle()
    late = [call for call in rig.client.calls if call.name == "report"][-1]
    rig.wait(2)
    uid = rig.send({"cpu": 1})
    lease = rig.running() and rig.lease(uid)
    rig.client.send(late)
    assert rig.books().leases[uid]["token"] == lease.token


def test_tokens_still_rise_after_redis_has_lost_everything(rig):
    rig.join("a", cpu=2)
    before = rig.send({"cpu": 1})
    token = rig.running() and rig.lease(before).token
    rig.end(before), rig.restart(None), rig.settle()
    after = rig.send({"cpu": 1})
    rig.wait(2)
    assert rig.lease(after).token > token


def test_a_corrupt_item_on_a_queue_is_set_aside(rig):
    worker = rig.join("a", cpu=1)
    rig.redis.rpush(f"{PREFIX}queue:{worker.id}", b"\xff\x00" * 10_000, "")
    uid = rig.send({"cpu": 1})
    assert worker.sync().corrupt == 2 and rig.started == [uid]
    assert rig.redis.lrange(PREFIX + "corrupt", 0, -1) == [b"", b"\xff\x00" * 2048]


def test_a_newer_format_is_refused_and_left_as_it_is(rig):
    rig.join("a")
    rig.redis.hset(PREFIX + "meta", "format", FORMAT + 1)
    before = rig.books().keys
    with pytest.raises(ConfigError, match=f"format {FORMAT + 1}, but this release reads"):
        rig.ledger.set_limit("db", 1)
    assert rig.books().keys == before


@pytest.mark.parametrize(
    "fault",
    [{"rank": 2}, {"rank": -1}, {"rank": "0"}, {"rank": True}, {"size": None}, {"strategy": "x"}],
)
def test_a_place_that_no_gang_has_never_becomes_a_submission(fault):
    with pytest.raises(ConfigError, match="no place in one"):
        place_of("job", {"id": "g", "rank": 0, "size": 2, "strategy": "pack"} | fault)


@pytest.mark.parametrize("kin", [{"parent": {"uid": "t1"}}, {"within": "r1"}, {"within": {"x": 1}}])
def test_a_sender_or_lender_that_is_no_id_never_becomes_a_submission(kin):
    with pytest.raises(ConfigError, match="ids from the ledger"):
        kin_of(kin)


def test_members_that_disagree_on_their_gangs_size_do_not_form_one(rig):
    rig.join("a", cpu=4)
    places = [Place(id="g", strategy="pack", rank=rank, size=rank + 2) for rank in (0, 5)]
    uids = [rig.send({"cpu": 1}, gang=place) for place in places]
    rig.wait(61)
    assert rig.endings() == dict.fromkeys(uids, "incomplete")


def test_a_full_redis_refuses_a_submit_whole_and_lets_running_work_drain(rig):
    rig.join("a", cpu=1)
    uids = [rig.send({"cpu": 1}) for _ in range(3)]
    rig.settle()
    before = rig.books().substance()
    rig.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(LedgerUnavailable, match="out of memory"):
            rig.send({"cpu": 1})
        assert rig.books().substance() == before
        for uid in uids:
            rig.end(uid)
    finally:
        rig.redis.config_set("maxmemory", 0)
    assert not rig.books().tasks


def test_purge_discards_what_waits_for_a_queue_and_nothing_else(rig):
    rig.join("a", cpu=1)
    kept = {rig.send({"cpu": 1}), rig.send({"cpu": 1}, queue="side")}
    kept |= {rig.send({"cpu": 1}, delay=5), rig.reserve([{"cpu": 1}])}
    for size in range(120):
        rig.send({"cpu": 1, "memory": 1 + size % 40})
    rig.gang([{"cpu": 1}] * 3)
    assert rig.ledger.purge(["celery"]) == 123
    books = rig.books()
    books.check()
    assert books.tasks.keys() == kept and rig.endings() == {}


def test_a_request_is_refused_only_above_every_cap_that_is_known(rig):
    rig.join("a")
    over = {"cap:db": Over(amount=3_000_000, cap=1_000_000)}
    assert rig.ledger.refusal(over) == Refusal(why="cap", label="db", cap=2_000_000)
    rig.set_limit("db", 3)
    assert rig.ledger.refusal(over) is None


def test_one_garbled_record_among_many_is_set_aside_and_grants_go_on(rig):
    worker = rig.join("a", slots=4)
    made = [rig.submission(rig.bundle({"api": 1})) for _ in range(300)]
    rig.submit(*made)
    rig.redis.hset(rig.client.keys("tasks"), made[100].uid, b"\xc1")

    while rig.running():
        for uid in list(worker.held):
            worker.end(uid)

    assert rig.started == [each.uid for each in made if each is not made[100]]
    assert "repair" not in {call.name for call in rig.client.calls}
    assert not rig.books().tasks


@pytest.mark.parametrize("field", [b"declared", b"quotas"])
def test_a_worker_that_has_lost_its_quotas_is_found_by_the_audit(rig, field):
    worker, key = rig.join("a", cpu=2), rig.client.keys("workers")
    rig.redis.hset(key, worker.id, rig.redis.hget(key, worker.id).replace(field, field.upper()))

    assert f"the record {worker.id} of workers is garbled" in audit(rig.client)


def test_a_reservation_that_loses_a_host_keeps_its_cap_until_its_holder_lets_go(rig):
    rig.join("b", cpu=1)
    held = rig.reserve([{"cpu": 1, "db": 2}])
    rig.join("a")
    waiting = rig.send({"db": 1})

    rig.workers[0].kill()

    assert rig.ledger.renew(held, PERIOD).state == "closed" and not rig.running()
    rig.ledger.unreserve(held)
    assert rig.running() == {waiting: "a"}


def test_a_reservation_of_caps_alone_outlives_every_host(rig):
    first = rig.join("a")
    held = rig.reserve([{"db": 2}])
    rig.join("b")
    rig.send({"db": 1})

    first.kill()

    assert rig.ledger.renew(held, PERIOD).state == "held" and not rig.running()
