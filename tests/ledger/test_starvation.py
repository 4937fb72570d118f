"""Endless streams of ordinary work, past which one request has to get."""

import itertools

import pytest

from celery_allot.ledger.schema.requests import Within
from celery_allot.ledger.transitions import SECOND


def rounds_until(rig, wanted, step):
    for number in range(60):
        step()
        if wanted in rig.running() or wanted in rig.started:
            return number
    raise AssertionError("it starved")


def stream(rig, send, staying=(), seconds=0.1):
    """A step in which one call comes, and the oldest ends."""

    def step():
        send()
        rig.wait(seconds)
        if others := rig.running().keys() - set(staying):
            rig.end(min(others, key=rig.started.index))

    return step


def test_a_request_that_waits_for_two_limits_hides_no_later_one(rig):
    rig.join("a")
    long = rig.send({"db": 2})
    for _ in range(4):
        rig.send({"api": 1})
    rig.send({"api": 2, "db": 1})

    big = rig.send({"api": 2})

    assert rounds_until(rig, big, stream(rig, lambda: rig.send({"api": 1}), [long])) <= 4


def test_gangs_that_a_task_sends_without_end_starve_no_big_request(rig):
    rig.join("a", cpu=4)
    driver, gangs = rig.send({"db": 1}), []

    def send():
        gangs.append(rig.gang([{"cpu": 1}] * 2, "pack", parent=driver))

    def step():
        send()
        rig.settle()
        members = gangs.pop(0)
        for uid in members * 2:
            rig.rendezvous(uid)
        for uid in members:
            rig.end(uid)

    send(), send()

    assert rounds_until(rig, rig.send({"cpu": 4}), step) <= 3


def test_a_borrower_that_sends_without_end_starves_no_other(rig):
    rig.join("a", cpu=8)
    reservation = rig.reserve([{"cpu": 4}])
    sender = rig.send({"cpu": 1}, within=Within(uid=reservation))

    def send():
        rig.send({"cpu": 1}, within=Within(uid=reservation, is_nested=True), senders=[sender])

    for _ in range(3):
        send()
    big = rig.send({"cpu": 2}, within=Within(uid=reservation))

    assert rounds_until(rig, big, stream(rig, send, [sender])) <= 4


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "with a task that runs"])
def test_keys_that_are_all_new_starve_none_that_has_been_used(rig, is_busy):
    rig.join("a", cpu=2, memory=100)
    staying, numbers = [rig.send({"memory": 1, "tenant:old": 1})] * is_busy, itertools.count()
    first = rig.send({"cpu": 1, "tenant:old": 1})
    rig.wait(1)
    rig.end(first)

    def send():
        rig.send({"cpu": 1, f"tenant:{next(numbers)}": 1})

    for _ in range(4):
        send()
    again = rig.send({"cpu": 1, "tenant:old": 1})

    assert 4 < rounds_until(rig, again, stream(rig, send, staying)) <= 12


@pytest.mark.parametrize("has_rivals", [False, True], ids=["on an idle host", "among small calls"])
def test_a_call_waits_no_longer_than_a_set_up_for_processes_of_another_line(rig, has_rivals):
    rig.join("a", cpu=4)
    rig.join("b", memory=2)
    others = [rig.send({"memory": 1}, affinity="model") for _ in range(3)]
    for _ in range(4 * has_rivals):
        rig.send({"cpu": 1})
    rig.settle()

    def step():
        others.append(rig.send({"memory": 1}, affinity="model"))
        rig.end(others.pop(0))
        stream(rig, lambda: has_rivals and rig.send({"cpu": 1}), others)()

    assert rounds_until(rig, rig.send({"cpu": 4}, affinity="model"), step) <= 15


def edit(rig):
    return rig.send({"cpu": 1, "hooks:a": 1}, unique="k", debounce=SECOND, debounce_max=2 * SECOND)


def test_edits_without_end_do_not_send_a_debounced_ordered_call_to_the_back(rig):
    rig.join("a", cpu=1)
    for _ in range(6):
        rig.send({"cpu": 1})
    edits = []
    step = stream(rig, lambda: (edits.append(edit(rig)), rig.send({"cpu": 1})), seconds=0.5)

    for _ in range(15):
        step()

    assert set(edits) & set(rig.started)


def test_but_an_edit_passes_no_call_of_its_ordered_key(rig):
    rig.join("a", cpu=1)
    blocker = rig.send({"cpu": 1})
    edit(rig)
    rig.wait(3)
    between, last = rig.send({"cpu": 1, "hooks:a": 1}), edit(rig)

    for uid in (blocker, between, last):
        rig.end(uid)

    assert rig.started == [blocker, between, last]
