"""The work of one script, counted in Redis commands, does not grow with the cluster."""

import itertools
from random import Random

import pytest

from celery_allot.ledger.schema.requests import Within
from celery_allot.ledger.transitions import BYTES_A_CALL, TASKS_A_CALL


def commands_for_a_release(rig):
    uid = rig.send({"cpu": 1})
    worker = next(worker for worker in rig.workers if worker.sync() and worker.grants)
    worker.end(uid)
    rig.redis.config_resetstat()
    worker.sync()
    return sum(stats["calls"] for stats in rig.redis.info("commandstats").values())


@pytest.mark.parametrize("strategy", ["strict_pack", "strict_spread"])
def test_a_gang_that_fits_nowhere_does_not_make_each_release_look_at_every_host(rig, strategy):
    for host in range(100):
        rig.join(f"h{host}", cpu=3)
    last = {"cpu": 2} if strategy == "strict_pack" else {"cpu": 4}
    rig.gang([{"cpu": 2}, last], strategy)
    commands_for_a_release(rig)
    assert commands_for_a_release(rig) < 100


def test_a_cap_that_rises_is_worked_through_in_short_steps(rig):
    worker = rig.join("a", slots=300)
    rig.set_limit("db", 0)
    uids = [rig.send({"db": 1}) for _ in range(300)]
    rig.set_limit("db", 300)
    assert 0 < len(rig.books().leases) <= 24
    assert rig.redis.exists(rig.client.keys("wakeup", worker.id))
    assert list(rig.running()) == uids


def records_read(rig, action):
    """The most that one script reads: each command counts, and each item of a page."""
    most = 0

    def count(_):
        nonlocal most
        commands = [entry["command"].split() for entry in rig.redis.slowlog_get(-1)]
        most = max(most, sum(len(x) for x in commands if x[0] != b"FCALL"))
        rig.redis.slowlog_reset()

    rig.redis.config_set("slowlog-max-len", 10**6, "slowlog-log-slower-than", 0)
    rig.redis.slowlog_reset()
    rig.client.after_each = count
    try:
        action()
    finally:
        rig.redis.config_set("slowlog-log-slower-than", 10**6)
        rig.client.after_each = lambda _: None
    return most


def send_tenants(rig, needs, count, **fields):
    bundles = (rig.bundle(needs | {f"tenant:{rig.name('')}": 1}) for _ in range(count))
    made = (rig.submission(bundle, **fields) for bundle in bundles)
    while some := list(itertools.islice(made, TASKS_A_CALL)):
        rig.submit(*some)
    rig.settle()


@pytest.mark.parametrize("later", [1, 200])
def test_a_hold_back_does_not_make_one_release_read_every_older_tenant(rig, later):
    rig.join("small", cpu=4)
    first, second = rig.send({"cpu": 2}), rig.send({"cpu": 1})
    send_tenants(rig, {"cpu": 8}, 3000)
    older = rig.send({"cpu": 3, "tenant:older": 1})
    rig.send({"cpu": 4, "tenant:holder": 1})
    rig.end(rig.send({"cpu": 1, "tenant:passes": 1}))
    assert "small" in rig.books().held_back()
    send_tenants(rig, {"cpu": 1}, later)

    assert records_read(rig, lambda: rig.end(second)) < 2000
    assert records_read(rig, lambda: rig.end(first)) < 2000
    assert rig.running().keys() >= {older}


def test_a_reservation_that_many_tenants_draw_on_is_closed_in_short_steps(rig):
    rig.join("a", cpu=1)
    reservation = rig.reserve([{"cpu": 1}])
    send_tenants(rig, {"cpu": 1}, 1500, within=Within(uid=reservation))

    assert records_read(rig, lambda: (rig.ledger.unreserve(reservation), rig.settle())) < 4000
    assert not rig.books().lines


def test_large_messages_are_claimed_one_to_a_call(rig):
    worker = rig.join("a", slots=16)
    made = [rig.submission(rig.bundle({})) for _ in range(16)]
    for submission in made:
        rig.submit(submission, message=b"m" * 2 * BYTES_A_CALL)

    for _ in made:
        assert worker.sync().more and len(worker.grants) == 1
    assert rig.started == [submission.uid for submission in made]


def test_large_messages_that_have_ended_are_handed_over_one_to_a_call(rig):
    worker = rig.join("a")
    for _ in range(3):
        made = rig.submission(rig.bundle({"gpu": 1}))
        rig.submit(made, message=b"m" * 2 * BYTES_A_CALL)
        rig.ledger.revoke([made.id], None, 40)

    for count in (1, 2, 3):
        assert worker.sync().more and len(worker.endings) == count


def join_a_fleet_with_rare_hosts(rig):
    """Only two have the task `rare`, and the indexes name them last."""
    for number in range(400):
        rig.join(f"h{number}", cpu=4)
    for host in ("rare-1", "rare-2"):
        rig.join(host, tasks=["job", "rare"], cpu=4)
        rig.send({"cpu": 1}, on_host=host)


@pytest.mark.parametrize("strategy", ["strict_spread", "strict_pack", "pack"])
def test_a_gang_finds_its_few_hosts_in_a_large_fleet_in_short_steps(rig, strategy):
    join_a_fleet_with_rare_hosts(rig)
    members = []

    def send():
        members.extend(rig.gang([{"cpu": 1}, {"cpu": 2}], strategy, name="rare"))
        while rig.workers[0].sync().more:
            pass

    assert records_read(rig, send) < 1000
    assert rig.running().keys() >= set(members)


@pytest.mark.parametrize("key", [{}, {"tenant:x": 0.001}])
def test_a_backlog_of_varying_amounts_is_sifted_cheaply_and_keeps_its_order(rig, key):
    def send(memory):
        return rig.send({"memory": memory} | key, varies=True)

    rig.join("a", memory=10)
    rig.send({"memory": 8})
    blocker = rig.send({"memory": 2})
    random = Random(1)
    for _ in range(500):
        send(random.uniform(11, 30))
    small = [send(amount) for amount in (1.9, 1.1, 1.5)]
    rig.settle()
    before = rig.commands()
    rig.end(blocker)

    assert rig.commands() - before < 6 * 500
    for uid in small:
        assert rig.started[-1] == uid
        rig.end(uid)
