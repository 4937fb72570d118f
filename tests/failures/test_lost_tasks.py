"""What becomes of a task, and of all that waits for it, when its worker is lost."""

import pytest
from celery import chord
from celery.exceptions import ChordError

from celery_allot import LeaseLost, gang
from tests.failures.depot import (
    booker,
    callback,
    capped,
    errback,
    late,
    ordinary,
    rigged,
    uncapped,
)
from tests.failures.signs import is_running
from tests.failures.yard import DEFAULT_LEASE

LEASE = DEFAULT_LEASE


def frozen(signature):
    return signature, signature.freeze()


def test_a_started_task_fails_with_its_chain_and_fires_its_errback_once(yard):
    first, result = frozen(capped.s())
    first.link_error(errback.s())
    last, _ = yard.run_on("a", first | uncapped.s(seconds=0) | ordinary.si(), result)

    yard.consumer("a").kill()

    for lost in (result, last):
        with pytest.raises(LeaseLost, match="set acks_late=True"):
            lost.get(timeout=20)
    yard.assert_drained()
    assert yard.signs.of_kind("errback", result.id) == [(result.id, {"error": "LeaseLost"})]
    assert yard.outcomes(result) == ["FAILURE"]
    assert len(yard.signs.attempts(result.id)) == 1
    assert not yard.signs.attempts(last.parent.id)


def test_a_chord_fails_when_a_part_is_lost(yard):
    part, result = frozen(capped.s())
    body, _ = yard.run_on("a", chord([part, ordinary.si()], ordinary.si()), result)

    yard.consumer("a").kill()

    error = body.get(timeout=20, propagate=False)
    assert isinstance(error, ChordError)
    assert "LeaseLost" in str(error)
    assert not yard.signs.of_kind("ordinary", body.id)


def test_an_acks_late_task_runs_again_elsewhere_and_completes_its_chord_once(yard):
    part, result = frozen(late.s())
    body, first = yard.run_on("a", chord([part, ordinary.si()], callback.s("chord")), result)

    yard.app.allot.drain("a")
    yard.consumer("a").kill()
    second = yard.started(result, delivery=2)
    yard.app.allot.resume("a")

    assert yard.finish(result, body) == ["SUCCESS", "SUCCESS"]
    yard.assert_drained()
    assert (second.host, second.token > first.token) == ("b", True)
    assert [fields["value"][0] for _, fields in yard.signs.of_kind("callback", "chord")] == ["b"]


def test_an_acks_late_task_is_given_up_after_three_deliveries(yard):
    result = late.s().on_error(errback.s()).delay()

    for delivery in (1, 2, 3):
        yard.consumer(yard.started(result, delivery).host).kill()

    with pytest.raises(LeaseLost, match="delivery 3 of 3"):
        result.get(timeout=20)
    yard.assert_drained()
    assert len(yard.signs.attempts(result.id)) == 3
    assert len(yard.signs.of_kind("errback", result.id)) == 1


def test_a_task_that_had_not_started_goes_back_to_its_place_in_line(yard):
    consumer = yard.consumer("a")
    consumer.suspend()
    yard.app.allot.drain("b")
    results = [capped.delay(seconds=0) for _ in range(3)]
    assert [task["host"] for task in yard.records("tasks").values() if "host" in task] == ["a"]
    yard.app.allot.resume("b")

    consumer.kill()

    assert yard.finish(*results) == ["SUCCESS"] * 3
    starts = [yard.started(result).start for result in results]
    assert starts == sorted(starts)


@pytest.mark.parametrize("task", [capped, late], ids=lambda task: task.name)
def test_a_task_killed_after_storing_its_result_keeps_it_and_completes_its_chord(yard, task):
    part, result = frozen(task.s(seconds=0))
    (yard.files / f"{result.id}.die-after-storing").touch()

    body = chord([part, ordinary.si()], ordinary.si()).delay()

    body.get(timeout=20)
    yard.assert_drained()
    assert not is_running(yard.started(result).pid)
    assert yard.state(result.id) == "SUCCESS"
    assert len(yard.signs.attempts(result.id)) == 1


def test_a_chain_does_not_hang_when_its_step_is_killed_just_after_storing_a_failure(yard):
    first, result = frozen(capped.s(seconds="not a number"))
    (yard.files / f"{result.id}.die-after-storing").touch()

    last = (first | uncapped.s(seconds=0)).delay()

    yard.wait_until(lambda: yard.state(last.id) == "FAILURE", 20)
    assert isinstance(last.result, TypeError)


def test_a_step_killed_before_storing_its_result_sends_the_next_step_again(yard):
    first, result = frozen(late.s(seconds=0))
    (yard.files / f"{result.id}.die-before-storing").touch()

    last = (first | uncapped.s(seconds=0)).delay()

    assert yard.finish(result, last) == ["SUCCESS", "SUCCESS"]
    yard.assert_drained()
    assert [len(yard.signs.attempts(each.id)) for each in (result, last)] == [2, 2]


def test_a_gang_that_loses_a_host_is_stopped_whole_and_names_that_host(yard):
    members = gang([rigged.s(subprocess_too=True), rigged.s(subprocess_too=True)]).delay()
    attempts = {yard.started(member).host: yard.started(member) for member in members.results}
    gone = {host: [each.pid, each.details["child"]] for host, each in attempts.items()}
    following = [rigged.s(seconds=0, after=gone[h]).apply_async(on_host=h) for h in "ab"]

    yard.consumer("a").kill()

    errors = dict(zip(attempts, members.join(timeout=20, propagate=False), strict=True))
    assert all(isinstance(error, LeaseLost) for error in errors.values())
    assert "on a) was lost with its worker" in str(errors["b"])
    assert [yard.started(each).details["survivors"] for each in following] == [[], []]
    assert [len(yard.signs.attempts(member.id)) for member in members.results] == [1, 1]


def test_the_reservation_of_a_placed_task_ends_with_its_lease(yard):
    holder = booker.apply_async(resources={"bench": 1}, on_host="a")
    yard.wait_until(lambda: yard.signs.of_kind("reserved", holder.id))
    outsider = rigged.s(seconds=0).apply_async(on_host="b")
    assert "token" not in next(t for t in yard.records("tasks").values() if t["id"] == outsider.id)

    yard.consumer("a").kill()

    assert outsider.get(timeout=LEASE / 2) == "b"
    with pytest.raises(LeaseLost):
        holder.get(timeout=20)


def test_a_reservation_ends_with_any_of_its_hosts(yard):
    holder = booker.apply_async(resources={"bench": 1}, on_host="a")
    yard.wait_until(lambda: yard.signs.of_kind("reserved", holder.id))
    outsider = rigged.s(seconds=0).apply_async(on_host="a")

    yard.consumer("b").kill()

    assert outsider.get(timeout=LEASE / 2) == "a"
    assert yard.finish(holder) == ["SUCCESS"]
