"""A list of requests starts even if the one that it held back for first never comes free."""

import pytest

from celery_allot.ledger.schema.requests import Within
from tests.ledger.test_backfill import hold_back


def overtake(rig, wanted, label, time_limit=None, **fields):
    """Returns a list whose first request waits for a later task that never ends, and that task."""
    first = rig.send({label: 1}, **fields)
    big = rig.send(wanted, **fields)
    endless = rig.send({label: 1}, time_limit=time_limit, **fields)
    rig.end(first)
    assert any(line.get("hold", {}).get("option") == 1 for line in rig.books().lines.values())
    return big, endless


@pytest.mark.parametrize(
    ("stuck", "busy", "layout"),
    [
        ({"gpu": 2}, {"cpu": 4}, "two hosts"),
        ({"gpu": 2}, {"cpu": 4}, "one host"),
        ({"gpu": 2}, {"cpu": 4}, "a reservation"),
        ({"db": 2}, {"cpu": 4}, "one host"),
        ({"gpu": 2}, {"api": 4}, "one host"),
    ],
)
def test_a_hold_back_that_makes_no_progress_moves_to_another_request(rig, stuck, busy, layout):
    rig.join("a", cpu=4, gpu=0 if layout == "two hosts" else ["0", "1"])
    if layout == "two hosts":
        rig.join("b", gpu=["0", "1"])
    kin = {"within": Within(uid=rig.reserve([stuck | busy]))} if layout == "a reservation" else {}
    small = dict.fromkeys(busy, 1)
    older = rig.send(small, **kin)
    big, _ = overtake(rig, [stuck, busy], *stuck, **kin)
    later = rig.send(small, **kin)
    rig.end(older)

    for _ in range(12):
        rig.wait(1)
        ending, later = later, rig.send(small, **kin)
        rig.end(ending)
        if big in rig.running():
            break

    assert big in rig.running()


def test_a_list_stays_with_the_request_whose_holders_limits_promise_a_start(rig):
    rig.join("a", cpu=4), rig.join("b", gpu=["0", "1"])
    rig.send({"cpu": 1})
    big, holder = overtake(rig, [{"gpu": 2}, {"cpu": 4}], "gpu", time_limit=20)
    rig.send({"cpu": 1}), rig.send({"gpu": 1})
    rig.wait(3)
    rig.end(rig.send({"cpu": 1}))

    rig.end(holder)

    assert rig.running()[big] == "b"


def test_the_end_of_a_familys_pause_wakes_lists_and_leaves_hold_backs_where_they_are(rig):
    rig.join("b", cpu=8), rig.join("a", cpu=8)
    rig.send({"cpu": 1}, on_host="b")
    holder, big = hold_back(rig, time_limit=9)
    for where in ("b", "a"):
        rig.send({"cpu": 7}, on_host=where)
    rig.ledger.pause("tenant:*", 0.5)
    listed = rig.send([{"gpu": 1}, {"tenant:x": 1}])

    rig.wait(0.6)
    assert listed in rig.running()
    rig.end(listed), rig.end(holder)

    assert big in rig.running()


def test_a_list_that_passes_its_turn_on_holds_nothing_back_with_the_place_that_it_had(rig):
    rig.join("a", cpu=2)
    own, first = rig.send({"tenant:x": 2}), rig.send({"cpu": 1, "api": 2})
    rig.send([{"cpu": 2, "tenant:x": 1}, {"api": 3, "tenant:x": 1}])
    big, later = rig.send({"api": 3}), rig.send({"cpu": 1, "api": 2})
    rig.send({"cpu": 2, "tenant:y": 1})
    rig.end(first)

    rig.end(own)

    rig.books().check()
    rig.end(later)
    assert big in rig.running()
