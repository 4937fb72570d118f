"""Tags, lists of requests, affinity, and hold-backs among borrowers."""

import pytest

from celery_allot.ledger.schema.requests import Within
from celery_allot.model.amounts import UNIT
from tests.ledger.rig import overtakers

GPU_OR_CPU = [{"gpu": 1}, {"cpu": 4}]


def got(rig, uid):
    rig.settle()
    needs = rig.books().leases[uid]["needs"]
    return {label: amount / UNIT for label, amount in needs.items() if label != "slots"}


def test_where_keeps_a_task_to_hosts_with_one_value_of_each_tag(rig):
    rig.join("a", cpu=1, tags={"region": "us", "disk": "ssd"})
    rig.join("b", cpu=1, tags={"region": "uk"})
    uid = rig.send({"cpu": 1}, where={"disk": ["ssd"], "region": ["eu", "uk"]})
    other = rig.send({"cpu": 1}, where={"region": ["uk"]})
    assert rig.running() == {other: "b"}

    rig.join("b", cpu=1, tags={"disk": "ssd"})
    rig.end(other)
    assert rig.running() == {uid: "b"}


def test_a_list_gives_the_first_request_that_fits_and_then_whichever_is_freed(rig):
    rig.join("a", cpu=4), rig.join("b", gpu=["0"])
    uids = [rig.send(GPU_OR_CPU) for _ in range(4)]
    assert [got(rig, uid) for uid in uids[:2]] == GPU_OR_CPU

    rig.end(uids[1]), rig.end(uids[0])
    assert [got(rig, uid) for uid in uids[2:]] == GPU_OR_CPU[::-1]


@pytest.mark.parametrize("limit", ["cap", "rate", "pause"])
def test_a_list_hears_of_a_limit_that_only_one_request_has(rig, limit):
    rig.join("a")
    label = "geo" if limit == "rate" else "db"
    if limit == "cap":
        rig.set_limit("db", 0)
    elif limit == "pause":
        rig.ledger.pause("db", 5)
    else:
        rig.end(rig.send({"geo": 1})), rig.end(rig.send({"geo": 1}))
    uid = rig.send([{"gpu": 1}, {label: 1}])
    assert uid not in rig.running()

    rig.set_limit("db", None) if limit == "cap" else rig.wait(6)
    assert got(rig, uid) == {label: 1}


@pytest.mark.parametrize("big", [[{"gpu": 1}, {"cpu": 4}], [{"gpu": 1}, {"api": 4}]])
def test_a_list_of_big_requests_does_not_starve(rig, big):
    rig.join("a", cpu=4)
    small = dict.fromkeys(big[1], 1)
    rig.send(small)

    assert overtakers(rig, rig.send(big), [small]) <= 3


def test_lists_that_differ_only_in_a_key_cost_a_release_one_look(rig):
    rig.join("a", cpu=4)
    for key in range(50):
        rig.send([each | {f"tenant:{key}": 1} for each in GPU_OR_CPU])
    rig.settle()

    assert len(rig.books().keys["index:any"]) == 1


def test_a_borrower_takes_only_a_request_that_its_reservation_holds(rig):
    rig.join("a", cpu=4, gpu=["0"])
    within = Within(uid=rig.reserve([{"cpu": 4}]))

    assert got(rig, rig.send(GPU_OR_CPU, within=within)) == {"cpu": 4}
    refused = rig.submit(rig.submission(rig.bundles([{"gpu": 1}, {"cpu": 5}]), within=within))
    assert refused.refused.why == "outside"


def lender(rig, kind):
    rig.join("a", cpu=4)
    if kind == "reservation":
        return Within(uid=rig.reserve([{"cpu": 4}]))
    uid = rig.send({"cpu": 4})
    rig.settle()
    return Within(uid=uid, token=rig.lease(uid).token)


@pytest.mark.parametrize("kind", ["reservation", "lease"])
def test_small_borrowers_do_not_starve_a_large_one(rig, kind):
    within = lender(rig, kind)
    small = [rig.send({"cpu": 1}, within=within) for _ in range(2)]
    big = rig.send({"cpu": 4}, within=within)
    small += [rig.send({"cpu": 1}, within=within) for _ in range(30)]
    while big not in (running := rig.running()):
        rig.end(next(uid for uid in small if uid in running))

    assert len(set(small) & set(rig.started)) <= 6


def test_borrowers_go_on_while_the_large_one_waits_for_an_older_one(rig):
    within = lender(rig, "reservation")
    rig.send({"cpu": 1}, within=within), rig.send({"cpu": 4}, within=within)
    for _ in range(3):
        rig.end(rig.send({"cpu": 1}, within=within))


def test_what_a_borrower_sends_passes_a_hold_back_among_borrowers(rig):
    within = lender(rig, "reservation")
    first, _ = rig.send({"cpu": 1}, within=within), rig.send({"cpu": 4}, within=within)
    parent = rig.send({"cpu": 1}, within=within)
    rig.end(first)
    rig.send({"cpu": 1}, within=within)
    child = rig.send({"cpu": 1}, within=Within(uid=within.uid, is_nested=True), senders=[parent])

    assert rig.running().keys() == {parent, child}


def test_a_key_goes_back_to_its_host_but_waits_for_it_only_briefly(rig):
    rig.join("a", cpu=1), rig.join("b", cpu=1), rig.join("c", cpu=1)
    hosts = []
    for key in "xyxxyyx":
        uid = rig.send({"cpu": 1}, affinity=key)
        hosts.append((key, rig.running()[uid]))
        rig.end(uid)
    assert len(set(hosts)) == 2

    for _ in range(3):
        rig.send({"cpu": 1}, affinity="x")
    rig.wait(0.3)
    assert len(rig.running()) == 3
    for uid in rig.running():
        rig.end(uid)
    books = rig.books()
    assert {key for key in books.keys if "affinity" in key} <= books.expiring


def test_each_key_keeps_to_a_gpu_of_its_own(rig):
    rig.join("a", gpu=["0", "1"])
    used = set()
    for key in "xyxxyyx":
        uid = rig.send({"gpu": 1}, affinity=key)
        used.add((key, *rig.books().leases[uid]["devices"]["gpu"]))
        rig.end(uid)

    assert used == {("x", "0"), ("y", "1")}
