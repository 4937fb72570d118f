"""Each way in which a task's body can end, and the canvas that follows it."""

from celery import chord

from tests.support.versions import since_celery_5_7
from tests.twins import app as tasks


def error(kind, *args):
    return {"error": kind, "error_args": list(args)}


def test_a_returned_value_is_stored_and_announced(twins):
    ids = twins.send(tasks.returns, {"é": [1, None]})

    for seen in twins.compare(ids, "task-succeeded", "task_postrun"):
        assert (seen.state, seen.result) == ("SUCCESS", {"é": [1, None]})
        assert seen.calls("body")[0]["request"]["delivery_info"]["routing_key"] == "celery"


def test_an_exception_is_stored_and_reaches_the_errback(twins):
    for seen in twins.compare(twins.send(tasks.raises), "task-failed"):
        assert (seen.state, seen.result) == ("FAILURE", error("KeyError", "missing", 7))
        assert [call["exc"] for call in seen.calls("errback")] == [seen.result]


def test_an_exception_listed_in_throws_fails_the_task(twins):
    for seen in twins.compare(twins.send(tasks.raises_as_declared), "task-failed"):
        assert seen.result == error("KeyError", "expected")


def test_a_result_that_cannot_be_serialised_fails_the_task(twins):
    for seen in twins.compare(twins.send(tasks.returns_an_object), "task-failed"):
        assert (seen.state, seen.result["error"]) == ("FAILURE", "EncodeError")


def test_ignore_stores_nothing(twins):
    for seen in twins.compare(twins.send(tasks.ignores), "Request.on_failure"):
        assert seen.state == "PENDING"
        assert "task_postrun" in seen.names


@since_celery_5_7("store a rejection")
def test_reject_without_requeue_fails_the_task(twins):
    for seen in twins.compare(twins.send(tasks.rejects, False), "task-rejected"):
        assert (seen.state, seen.result["error"]) == ("FAILURE", "Reject")


def test_reject_with_requeue_runs_it_again_as_redelivered(twins):
    ids = twins.send(tasks.rejects, True)

    for seen in twins.compare(ids, "task-rejected", "task-succeeded"):
        assert seen.result is True


def test_a_retry_runs_it_again(twins):
    for seen in twins.compare(twins.send(tasks.retries, True), "task-retried", "task-succeeded"):
        assert (seen.state, seen.result) == ("SUCCESS", 1)


def test_the_last_retry_fails_with_the_given_exception(twins):
    for seen in twins.compare(twins.send(tasks.retries, False), "task-retried", "task-failed"):
        assert seen.result == error("KeyError", "again")


def test_autoretry_stops_at_max_retries(twins):
    ids = twins.send(tasks.autoretries)

    for seen in twins.compare(ids, "task-retried", "task-retried", "task-failed"):
        assert [call["request"]["retries"] for call in seen.calls("body")] == [0, 1, 2]
        assert seen.state == "FAILURE"


def test_a_replacement_gives_its_result_to_the_replaced_call(twins):
    for seen in twins.compare(twins.send(tasks.replaces), "Request.on_failure", "task-succeeded"):
        assert seen.result == "replaced"


def test_a_link_gets_the_result(twins):
    ids = twins.new_ids()
    for task, task_id in zip(tasks.returns, ids, strict=True):
        task.apply_async([5], task_id=task_id, link=tasks.link.s(task_id))

    for seen in twins.compare(ids, "task-succeeded", "link"):
        assert seen.calls("link") == [{"value": 5}]


def test_a_step_of_a_chain_gets_and_passes_on_a_result(twins):
    ids = twins.new_ids()
    for task, task_id in zip(tasks.returns, ids, strict=True):
        (task.s(5) | task.s().set(task_id=task_id) | tasks.link.s(task_id)).delay()

    for seen in twins.compare(ids, "task-succeeded", "link"):
        assert seen.calls("link") == [{"value": 5}]


def test_a_chord_gathers_its_parts_in_order(twins):
    parts, bodies = twins.new_ids(), twins.new_ids()
    for task, part, body in zip(tasks.returns, parts, bodies, strict=True):
        chord([task.s(1), task.s(2).set(task_id=part)])(task.s().set(task_id=body))

    for seen in twins.compare(bodies, "task-succeeded"):
        assert seen.result == [1, 2]
    # Whichever part ends last has the body as its child.
    for seen in twins.reach(parts, "task-succeeded"):
        assert seen.calls("body")[0]["request"]["group_index"] == 1


def test_a_failed_part_fails_its_chord(twins):
    bodies = twins.new_ids()
    for good, bad, body in zip(tasks.returns, tasks.raises, bodies, strict=True):
        chord([good.s(1), bad.s()])(good.s().set(task_id=body).on_error(tasks.errback.s()))
    twins.until(lambda: all(twins.sight(body).state == "FAILURE" for body in bodies))

    for seen in twins.compare(bodies, "errback"):
        assert seen.result["error"] == "ChordError"
