"""Calls that come more than once: rejected, handed over again, or broadcast."""

import pytest

from celery_allot.ledger.schema.permits import Acquire, AmendPermit
from celery_allot.ledger.schema.requests import NOWHERE, Shape


def test_a_rejected_task_goes_to_the_back_of_its_line(rig):
    rig.join("a", cpu=1)
    first, second = rig.send({"cpu": 1}), rig.send({"cpu": 1})
    rig.end(first, "again"), rig.end(second)

    assert rig.started == [first, second, first]
    assert rig.holder(first).held[first].record.rejected


@pytest.mark.parametrize("ended", [False, True])
def test_a_hand_over_is_not_told_that_it_repeats_itself(rig, ended):
    rig.join("a", cpu=1)
    bundle, uid = rig.bundle({"cpu": 1}), rig.send({"cpu": 1}, handover="first")
    if ended:
        rig.end(uid)

    for handover, repeated in (("first", False), ("second", True), (None, True)):
        assert rig.submit(rig.submission(bundle, uid, handover=handover)).repeated == repeated
    rig.settle()
    assert rig.started == [uid]


def test_a_revoke_reaches_every_copy_that_it_names_and_says_which_ids_run(rig):
    rig.join("a", cpu=1)
    running, *waiting = copies = [rig.send({"cpu": 1}, id="all") for _ in range(3)]
    rig.settle()

    assert rig.ledger.revoke(["all"], None, 40, copies) == {"all"}
    assert rig.endings() == dict.fromkeys(waiting, "revoked")
    assert rig.running().keys() == {running} and not rig.holder(running).stops


def test_an_acquire_that_is_overtaken_by_its_own_end_takes_nothing(rig):
    rig.join("a")
    shape = Shape(kind="reservation", bundles=[rig.bundle({"db": 1}, name=None, on_host=NOWHERE)])
    call = Acquire(uid="late", shape=shape.packed(), name="web", holder_id="web", period=10**7)

    rig.ledger.amend_permit(AmendPermit(uid="late", outcome="unstarted"))

    assert rig.ledger.acquire(call).state == "closed"
    assert not rig.books().leases
