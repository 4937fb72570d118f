"""The start that `why` estimates, against what the scheduler then does."""

from random import Random

import pytest

from celery_allot.ledger.transitions import SECOND
from tests.support.scene import TASK, bundle
from tests.views.clocked import ClockedScene

HOUR = 3600
LABELS = {
    "db": {"total": 2},
    "tenant:*": {"total": 1},
    "geo": {"rate": "5/h"},
    "llm": {"budget": "1000/h"},
    "hooks:*": {"total": 1, "ordered": True},
}


@pytest.fixture
def scene(new_scene):
    made = new_scene(ClockedScene, labels=LABELS)
    made.join("a", tasks=(TASK, "shop.other"))
    return made


def send(scene, needs, length, count=1, **fields):
    return [scene.lasting(length, scene.send(needs, **fields)) for _ in range(count)][-1]


@pytest.mark.parametrize("needs", [{"db": 1}, {"cpu": 3}, {"tenant:x": 1}, {"hooks:x": 1}])
def test_the_estimate_is_the_start_while_the_line_keeps_its_pace(scene, needs):
    last = send(scene, needs, 10, count=20)
    scene.play(until=31)
    why = scene.views.why(last)

    assert scene.estimate(last) == pytest.approx(scene.start_of(last), abs=10)
    assert why.to_json()["estimated_start"] == why.estimated_start
    assert "Estimated start: in about " in str(why)


def test_gangs_and_lists_of_requests_have_a_pace_too(scene):
    scene.join("b")
    gangs = [scene.lasting(10, *scene.send_gang([{"cpu": 3}] * 2)) for _ in range(10)]
    either = [bundle({"tenant:x": 1}), bundle({"tenant:y": 1})]
    lists = [scene.lasting(10, scene.simulator.send_bundle(either)) for _ in range(20)]
    scene.play(until=31)
    estimates = [scene.estimate(each[-1]) for each in (gangs, lists)]

    assert estimates == pytest.approx([scene.start_of(x[-1]) for x in (gangs, lists)], abs=10)


def test_calls_of_other_amounts_and_more_urgent_ones_count_as_ahead(scene):
    for number in range(10):
        last = send(scene, {"db": 2, "llm": 1 + number}, 10)
    send(scene, {"db": 2, "llm": 1}, 10, count=5, priority=5)
    later = send(scene, {"db": 2, "llm": 50}, 10, priority=9)
    scene.play(until=31)
    estimates = [scene.estimate(last), scene.estimate(later)]

    assert estimates == pytest.approx([scene.start_of(last), scene.start_of(later)], abs=10)


def test_there_is_none_until_the_line_has_moved(scene):
    last = send(scene, {"db": 1}, HOUR, count=3)
    scene.play(until=1)

    assert scene.estimate(last) is None
    assert "Estimated" not in str(scene.views.why(last))


def test_quick_runs_from_before_it_waited_are_no_pace(scene):
    send(scene, {"db": 1}, 0.01, count=20)
    scene.play(until=1)
    send(scene, {"db": 2}, HOUR, name="shop.other")

    assert scene.estimate(send(scene, {"db": 1}, 0.01)) is None


def test_a_line_that_has_stopped_has_lost_its_pace(scene):
    send(scene, {"db": 2}, 0.01, count=20)
    last = send(scene, {"db": 2}, HOUR, count=2)
    scene.play(until=5)

    assert scene.estimate(last) is None


def test_the_pace_of_calls_that_pass_it_is_not_its_own(scene):
    scene.join("b")
    send(scene, {"cpu": 4}, HOUR, on_host="a")
    pinned = send(scene, {"cpu": 4}, 1, on_host="a")
    send(scene, {"cpu": 4}, 0.1, count=30)
    scene.play(until=1)

    assert scene.estimate(pinned) is None


@pytest.mark.parametrize("needs", [{"geo": 1}, {"llm": 200}])
@pytest.mark.parametrize(("count", "hours"), [(6, 1), (10, 1), (11, 2), (18, 3)])
def test_quick_calls_wait_for_as_many_periods_as_their_place_takes(scene, needs, count, hours):
    last = send(scene, needs, 0.01, count=count)
    scene.play(until=60)

    assert scene.estimate(last) == pytest.approx(hours * HOUR, abs=1)
    assert scene.start_of(last) == pytest.approx(hours * HOUR, abs=1)


def test_a_pause_puts_off_a_line_and_an_eta_and_one_with_no_end_leaves_no_estimate(scene):
    last = send(scene, {"db": 2}, 10, count=10)
    soon, late = (send(scene, {"db": 1, "llm": 1}, 1, delay=x * SECOND) for x in (60, 2 * HOUR))
    assert scene.estimate(soon) == pytest.approx(60, abs=1)
    scene.play(until=25)
    scene.ledger.pause("db", HOUR)
    scene.play(until=35)

    estimates = [scene.estimate(x) for x in (last, soon, late)]
    assert estimates == pytest.approx([25 + HOUR + 60, 25 + HOUR, 2 * HOUR], abs=1)

    scene.ledger.pause("db", None)
    assert [scene.estimate(x) for x in (last, soon, late)] == [None] * 3


def test_without_a_pace_only_the_first_starts_at_a_known_end(scene):
    scene.ledger.pause("db", 60)
    first, second = (send(scene, {"db": 2}, HOUR) for _ in range(2))
    other = send(scene, {"db": 2}, 1, name="shop.other")

    assert scene.estimate(first) == pytest.approx(60, abs=1)
    assert [scene.estimate(second), scene.estimate(other)] == [None, None]


def test_a_call_behind_an_ordered_one_waits_for_its_eta(scene):
    send(scene, {"hooks:x": 1}, 0.01, delay=HOUR * SECOND)

    assert scene.estimate(send(scene, {"hooks:x": 1}, 0.01)) == pytest.approx(HOUR, abs=1)


@pytest.mark.parametrize(
    "stop",
    [lambda ledger: ledger.drain("a", True), lambda ledger: ledger.set_limit("db", 0)],
    ids=["drained", "lowered"],
)
def test_there_is_none_when_something_has_to_change_first(scene, stop):
    last = send(scene, {"db": 1}, 10, count=20)
    scene.play(until=31)
    stop(scene.ledger)

    assert scene.estimate(last) is None


@pytest.mark.parametrize("own", [900, 70])
def test_a_budget_goes_by_the_amounts_of_the_calls_ahead(scene, own):
    for number in range(60):
        send(scene, {"llm": 90 + number % 11}, 1, varies=True)
    last = send(scene, {"llm": own}, 1, varies=True)
    scene.play(until=60)

    assert 4 * HOUR <= scene.estimate(last) <= 6.1 * HOUR


def test_calls_that_were_set_apart_by_their_amounts_have_one_line_and_a_pace(scene):
    amounts = Random(1)
    sent = [send(scene, {"cpu": amounts.uniform(0.3, 3)}, 10, varies=True) for _ in range(100)]
    last = send(scene, {"cpu": 2.5}, 10, varies=True)
    scene.play(until=101)
    waiting = 1 + sum(scene.views.why(id).state == "waiting" for id in sent)
    place, estimate = scene.views.why(last).place, scene.estimate(last)

    assert len(scene.views.reader().table("lines")[0]) > 2
    assert (place.position, place.length, place.lines_ahead) == (waiting, waiting, 0)
    assert estimate == pytest.approx(scene.start_of(last), rel=0.3)
