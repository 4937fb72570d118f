"""What a borrower does not borrow, it waits for as any call does."""

import pytest

from celery_allot.ledger.schema.permits import Acquire
from celery_allot.ledger.schema.requests import NOWHERE, Shape, Within
from celery_allot.ledger.schema.sending import Over, Reserve
from celery_allot.model.amounts import UNIT
from tests.ledger.test_preemption import SPARE, noticed, why
from tests.ledger.test_starvation import rounds_until, stream


def lent_by(rig, parent):
    rig.settle()
    return Within(uid=parent, token=rig.lease(parent).token)


@pytest.mark.parametrize("lent", ["db", "gpu"], ids=["a cap", "a quota"])
@pytest.mark.parametrize("label", ["cpu", "api", "llm"], ids=["a quota", "a cap", "a budget"])
def test_small_calls_do_not_starve_it(rig, lent, label):
    rig.join("a", cpu=4, gpu=1, slots=20)
    parent = rig.send({lent: 1})
    for _ in range(6):
        rig.send({label: 2})
    child = rig.send({lent: 1, label: 10 if label == "llm" else 4}, within=lent_by(rig, parent))

    def send():
        rig.send({label: 1})
        for uid in rig.running():
            rig.holder(uid).begin(uid)

    assert rounds_until(rig, child, stream(rig, send, [parent], seconds=1)) <= 12


def test_nor_do_they_together_with_small_borrowers(rig):
    rig.join("a", cpu=4, slots=20)
    parent = rig.send({"api": 4})
    within = lent_by(rig, parent)

    def send():
        rig.send({"cpu": 1})
        rig.send({"api": 1}, within=within)

    def step():
        send()
        for _ in range(2):
            stream(rig, int, [parent, child])()

    for _ in range(3):
        send()
    child = rig.send({"api": 4, "cpu": 4}, within=within)

    assert rounds_until(rig, child, step) <= 12


def holding_back_the_host(rig, older=None, api=4):
    """A borrower of `api` and all 4 cpu, at which the `later` call has overtaken it.

    An older borrower with these needs waits for `db`.
    """
    rig.join("a", cpu=4, slots=20)
    within, first = lent_by(rig, rig.send({"api": 4})), rig.send({"cpu": 1})
    db, older = rig.send({"db": 2}), older and rig.send(older | {"db": 1}, within=within)
    rig.send({"api": api, "cpu": 4}, within=within)
    later = rig.send({"cpu": 1})
    rig.end(first)
    assert rig.books().held_back() == {"a"}
    return within, later, db, older


def test_it_keeps_no_host_idle_while_an_older_borrower_runs(rig):
    _, later, db, older = holding_back_the_host(rig, {"api": 1})
    rig.end(db), rig.end(later)

    assert {older, rig.send({"cpu": 1})} <= rig.running().keys()


@pytest.mark.parametrize(("older", "own", "taken"), [(4, 4, 1), (3, 1, 2)])
def test_nor_while_an_older_one_holds_back_the_pool(rig, older, own, taken):
    within, later, db, _ = holding_back_the_host(rig, {"api": older}, own)
    sender = rig.send({"api": taken}, within=within)
    rig.end(db), rig.end(later)

    assert rig.send({"cpu": 1}, parent=sender) in rig.running()


def test_nor_while_a_nested_reservation_has_the_pool(rig):
    within, later, *_ = holding_back_the_host(rig)
    rig.reserve([{"api": 1}], within=within)
    rig.end(later)

    assert rig.send({"cpu": 1}, parent=within.uid) in rig.running()


def test_it_holds_back_what_its_lender_has_released(rig):
    rig.join("a", cpu=4, gpu=4, slots=20)
    parent, first = rig.send({"gpu": 4, "db": 1}), rig.send({"cpu": 1})
    child = rig.send({"gpu": 4, "cpu": 4, "db": 1}, within=lent_by(rig, parent))
    rig.send({"cpu": 1})
    rig.end(first)
    rig.send({"gpu": 1}), rig.send({"gpu": 1})

    rig.amend(parent, "gpu")

    assert rounds_until(rig, child, stream(rig, lambda: rig.send({"gpu": 1}), [parent])) <= 6


def test_it_is_refused_above_a_cap_unless_it_borrows_that(rig):
    rig.join("a", cpu=1)
    rig.set_limit("db", 3)
    lenders = [lent_by(rig, rig.send(needs)) for needs in ({"cpu": 1}, {"db": 3})]
    rig.set_limit("db", None)
    calls = [rig.submission(rig.bundle({"db": 3}), within=each) for each in lenders]
    for call in calls:
        call.over = {"cap:db": Over(amount=3 * UNIT, cap=2 * UNIT)}

    assert rig.submit(calls[0]).refused.why == "cap"
    assert not rig.submit(calls[1]).refused
    assert [bool(rig.ledger.refusal(x.over, x.within)) for x in calls] == [True, False]


def test_once_its_lender_has_ended_it_preempts(rig):
    rig.join("a", cpu=1)
    victim, parent = rig.send({"cpu": 1}, **SPARE), rig.send({"db": 1})
    rig.send({"cpu": 1, "db": 1}, within=lent_by(rig, parent))
    assert not noticed(rig)

    rig.end(parent)

    assert noticed(rig) == {victim}


def test_and_gives_way(rig):
    rig.join("a", cpu=1)
    parent = rig.send({"cpu": 1})
    child = rig.send({"cpu": 1}, within=lent_by(rig, parent), **SPARE)
    rig.send({"cpu": 1})
    assert not noticed(rig)

    rig.end(parent)

    assert noticed(rig) == {child}


@pytest.mark.parametrize("is_left", [False, True])
@pytest.mark.parametrize("host", [None, NOWHERE], ids=["reserve", "acquire"])
def test_only_an_open_reservation_keeps_a_task_from_giving_way(rig, host, is_left):
    rig.join("a", cpu=1)
    task = rig.send({"cpu": 1}, **SPARE)
    rig.settle()
    shape = Shape(kind="reservation", bundles=[rig.bundle({"db": 1}, name=None, on_host=host)])
    block = {"uid": "block", "shape": shape.packed(), "name": "it", "period": 10**7}
    if host:
        rig.ledger.acquire(Acquire(**block, owner=rig.lease(task), holder_id="process"))
    else:
        rig.ledger.reserve(Reserve(**block, owner=rig.lease(task)))
    if is_left:
        rig.ledger.unreserve("block")

    rig.send({"cpu": 1})

    assert noticed(rig) == ({task} if host or is_left else set())


@pytest.mark.parametrize("drained", "ab")
def test_it_takes_a_bundle_on_a_draining_host_last(rig, drained):
    rig.join("a", cpu=1), rig.join("b", cpu=1)
    within = Within(uid=rig.reserve([{"cpu": 1}] * 2))
    rig.drain(drained)

    first, second = (rig.send({"cpu": 1}, within=within) for _ in range(2))

    assert rig.running()[first] != drained == rig.running()[second]


@pytest.mark.parametrize("is_reserved", [False, True])
def test_why_names_who_holds_it_further_up(rig, is_reserved):
    rig.join("a", cpu=1)
    needs = {"cpu": 1, "db": 2}
    top = Within(uid=rig.reserve([needs])) if is_reserved else lent_by(rig, rig.send(needs))
    parent = rig.send({"cpu": 1}, within=top)

    reason = why(rig, rig.send(needs, within=lent_by(rig, parent))).reasons[0]

    assert (reason.kind, reason.label) == ("parent", "db") and "ask for it too" in reason.help
