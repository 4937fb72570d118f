"""What a running task sends passes a hold-back only where waiting could be a deadlock."""

import pytest

from celery_allot.ledger.repair import audit
from celery_allot.ledger.schema.requests import Within
from celery_allot.ledger.schema.tasks import Report
from tests.ledger.rig import overtakers

LABELS = pytest.mark.parametrize("label", ["cpu", "api"], ids=["a quota", "a cap"])


def hold_back(rig, label, amount=4):
    """Returns a big request that a later one has overtaken."""
    big = rig.send({label: amount})
    rig.end(rig.send({label: 1}))
    assert rig.books().held_back()
    return big


@LABELS
@pytest.mark.parametrize("holds", [0, 1], ids=["other labels", "a part of the same"])
def test_a_task_that_sends_without_end_starves_no_big_request(rig, label, holds):
    rig.join("a", cpu=4)
    parent = rig.send({label: 1} if holds else {"db": 1})
    for _ in range(2):
        rig.send({label: 1}, parent=parent)
    big = rig.send({label: 4 - holds})

    assert overtakers(rig, big, [{label: 1}], spare=parent, parent=parent) <= 4
    assert parent in rig.running()


@LABELS
def test_two_parents_that_are_in_the_way_only_together_get_their_children(rig, label):
    rig.join("a", cpu=4)
    first, second = rig.send({label: 1}), rig.send({label: 1})
    hold_back(rig, label, 3)
    children = [rig.send({label: 1}, parent=first)]
    assert rig.running().keys() == {first, second}

    children.append(rig.send({label: 1}, parent=second))

    assert rig.running().keys() == {first, second, *children}


@LABELS
def test_a_grandchild_passes_what_its_grandparent_is_in_the_way_of(rig, label):
    rig.join("a", cpu=4)
    top = rig.send({label: 1})
    middle = rig.send({"db": 1}, parent=top)
    hold_back(rig, label)

    assert rig.send({label: 1}, parent=middle) in rig.running()


def test_a_child_passes_on_every_host_of_a_gang_that_its_parent_holds_up(rig):
    for host in "ab":
        rig.join(host, cpu=2)
    parent = rig.send({"cpu": 1}, on_host="a")
    other = rig.send({"cpu": 1}, on_host="b")
    rig.gang([{"cpu": 2}] * 2)
    for host in "ab":
        rig.end(rig.send({"cpu": 1}, on_host=host))
    assert rig.books().held_back() == {"a", "b"}

    child = rig.send({"cpu": 1}, on_host="b", parent=parent)

    assert rig.running().keys() == {parent, other, child}


def test_fractions_of_two_devices_are_in_the_way_of_a_whole_one(rig):
    rig.join("a", gpu=["0", "1"])
    parents = [rig.send({"gpu": 0.6}), rig.send({"gpu": 0.6})]
    rig.end(rig.send({"db": 1}, parent=parents[0]))
    rig.send({"gpu": 0.4}, parent=parents[0])
    rig.send({"gpu": 1})
    rig.end(rig.send({"gpu": 0.2}))
    assert rig.books().held_back()

    assert rig.send({"gpu": 0.4}, parent=parents[1]) in rig.running()


@LABELS
def test_a_call_in_a_shared_line_passes_for_a_sender_that_its_shape_does_not_name(rig, label):
    rig.join("a", cpu=4)
    parent = rig.send({label: 1})
    hold_back(rig, label)
    stranger = rig.send({label: 1})

    child = rig.send({label: 1}, is_awaited=True, senders=[parent])

    assert rig.running().keys() == {parent, child} and stranger not in rig.started


@LABELS
def test_a_borrower_passes_what_its_lender_is_in_the_way_of(rig, label):
    rig.join("a", cpu=4)
    lender = rig.send({label: 1, "db": 1})
    rig.settle()
    borrower = rig.send({"db": 1}, within=Within(uid=lender, token=rig.lease(lender).token))
    hold_back(rig, label)

    assert rig.send({label: 1}, parent=borrower) in rig.running()


@LABELS
def test_a_hold_back_binds_again_once_the_sender_in_its_way_has_ended(rig, label):
    rig.join("a", cpu=4)
    feeder, in_the_way = rig.send({"db": 1}), rig.send({label: 1})
    big = hold_back(rig, label)
    child = rig.send({label: 1}, parent=in_the_way)
    rig.end(in_the_way)

    late = rig.send({label: 1}, parent=feeder)

    assert rig.running().keys() == {feeder, child}
    rig.end(child)
    assert rig.running().keys() == {feeder, big} and late not in rig.started


@LABELS
def test_a_sender_is_still_known_after_redis_has_lost_writes(rig, label):
    rig.join("a", cpu=4)
    parent = rig.send({label: 1})
    hold_back(rig, label)
    saved = rig.save()
    rig.send({label: 1}, is_awaited=True, senders=[parent])
    rig.restart(saved)
    rig.wait(2)

    assert rig.send({label: 1}, is_awaited=True) in rig.running()


def test_the_audit_notices_that_their_sums_are_lost(rig):
    rig.join("a", cpu=4)
    parent = rig.send({"cpu": 1})
    rig.end(rig.send({"db": 1}, parent=parent))
    assert not list(audit(rig.client))

    rig.redis.delete(rig.client.keys("senders"))

    assert "is not counted among the senders" in next(audit(rig.client))
    rig.end(parent)
    assert "senders" not in rig.books().keys


def test_a_member_that_sends_makes_senders_of_its_whole_gang(rig):
    rig.join("a", cpu=4)
    rig.join("b", memory=1)
    members = rig.gang([{"memory": 1}, {"cpu": 1}])
    hold_back(rig, "cpu")

    assert rig.send({"cpu": 1}, parent=members[0]) in rig.running()


@pytest.mark.parametrize("has_sent_before", [False, True])
def test_a_task_that_sends_makes_a_sender_of_its_reservation(rig, has_sent_before):
    rig.join("a", cpu=4)
    owner = rig.send({"db": 1})
    if has_sent_before:
        rig.end(rig.send({"db": 1}, parent=owner))
    rig.settle()
    rig.reserve([{"cpu": 1}], owner=rig.lease(owner), parent=owner)
    hold_back(rig, "cpu")

    assert rig.send({"cpu": 1}, parent=owner) in rig.running()


def test_a_member_that_sends_makes_senders_of_the_blocks_of_the_others(rig):
    rig.join("a", cpu=4)
    first, second = rig.gang([{"db": 1}] * 2, "pack")
    rig.settle()
    rig.reserve([{"api": 1}], owner=rig.lease(first), parent=first)
    hold_back(rig, "api")

    assert rig.send({"api": 1}, parent=second) in rig.running()


def test_the_call_that_reopens_a_throttled_label_gets_its_child_of_a_shared_line(rig):
    rig.join("a", cpu=4)
    probe = rig.send({"api": 1})
    rig.end(probe, "moved", report=Report(throttled="api", retry_after=1))
    rig.wait(2)
    stranger = rig.send({"api": 1})

    child = rig.send({"api": 1}, is_awaited=True, senders=[probe])

    assert rig.running().keys() == {probe, child} and stranger not in rig.started


def test_a_borrower_that_ends_in_time_may_use_room_that_is_held_back(rig):
    rig.join("a", cpu=4)
    lender, _ = rig.send({"db": 1}), rig.send({"cpu": 1}, time_limit=60)
    hold_back(rig, "cpu")
    within = Within(uid=lender, token=rig.lease(lender).token)

    long, brief = (rig.send({"cpu": 1}, within=within, time_limit=x) for x in (90, 1))

    assert brief in rig.running() and long not in rig.started
