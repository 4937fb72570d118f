"""Time limits cover all of a task's run: its hooks, its signal handlers and its base class."""

import celery
import pytest

from tests.support.versions import since_celery_5_7
from tests.twins import app as tasks

LIMIT = 0.7
# Celery kills the process 0.1 s after it asks it to exit, so a busy machine may show none of these.
UNWINDING = ("finally", "task_postrun", "worker_process_shutdown")


def compare_timed_out(twins, ids):
    last = ("Request.on_timeout", "task-failed")
    allowing = ["a hard limit is announced once, not twice"]
    if celery.VERSION < (5, 7):
        # There the ordinary task's event and signal have billiard's wrapper for the error.
        both = twins.reach(ids, *last)
    else:
        both = twins.compare(ids, *last, allowing=allowing, unsure=UNWINDING)
    for name in ("errback", "task-failed", "task_failure"):
        assert len(both[1].calls(name)) == 1
    return both


def test_a_hard_limit_fails_the_task_and_tells_its_request(twins):
    for seen in compare_timed_out(twins, twins.send(tasks.holds, time_limit=LIMIT)):
        assert seen.result == {"error": "TimeLimitExceeded", "error_args": [LIMIT]}
        assert seen.calls("Request.on_timeout") == [{"soft": False, "timeout": LIMIT}]


def test_a_hard_limit_lets_finally_run(twins):
    ids = twins.send(tasks.holds, time_limit=LIMIT)

    _, labelled = twins.reach(ids, "task-failed")

    assert "finally" in labelled.names


def test_a_hard_limit_stops_a_coroutine_that_the_base_class_runs(twins):
    for seen in compare_timed_out(twins, twins.send(tasks.awaits, time_limit=LIMIT)):
        assert seen.result["error"] == "TimeLimitExceeded"


@pytest.mark.parametrize("hook", ["task_prerun", "Task.before_start"])
def test_a_hard_limit_stops_a_hook_that_hangs_before_the_body(twins, hook):
    ids = twins.send(tasks.returns, kwargs={"hang_in": hook}, time_limit=LIMIT)

    for seen in compare_timed_out(twins, ids):
        assert (seen.result["error"], seen.calls("body")) == ("TimeLimitExceeded", [])


@pytest.mark.parametrize("hook", ["Task.on_success", "Task.after_return"])
def test_a_hard_limit_stops_a_hook_that_hangs_after_the_result_is_stored(twins, hook):
    ids = twins.send(tasks.returns, 1, kwargs={"hang_in": hook}, time_limit=LIMIT)

    (ordinary,) = twins.reach([ids.ordinary], "Request.on_timeout")
    (labelled,) = twins.reach([ids.labelled], "task-succeeded")

    assert [(seen.state, seen.result) for seen in (ordinary, labelled)] == [("SUCCESS", 1)] * 2
    assert twins.until(lambda: twins.has_ended(ids.labelled))
    assert tasks.app.allot.why(ids.labelled).attempts[0].outcome == "timeout"
    # Celery also fires the errbacks of the task that has succeeded.
    assert not twins.sight(ids.labelled).calls("errback")


def test_a_soft_limit_can_be_caught_and_tells_the_request(twins):
    ids = twins.send(tasks.catches_soft_limit, soft_time_limit=LIMIT)

    for seen in twins.compare(ids, "task-succeeded"):
        assert seen.result == "caught"
        assert seen.calls("Request.on_timeout") == [{"soft": True, "timeout": LIMIT}]


def test_a_soft_limit_reaches_before_start(twins):
    ids = twins.send(tasks.returns, kwargs={"hang_in": "Task.before_start"}, soft_time_limit=LIMIT)

    for seen in twins.compare(ids, "task-failed"):
        assert (seen.result["error"], seen.calls("body")) == ("SoftTimeLimitExceeded", [])


def test_a_soft_limit_reaches_a_coroutine_that_the_base_class_runs(twins):
    for seen in twins.compare(twins.send(tasks.awaits, soft_time_limit=LIMIT), "task-failed"):
        assert seen.result["error"] == "SoftTimeLimitExceeded"


@since_celery_5_7("go on after an error in that hook")
def test_a_soft_limit_reaches_after_return(twins):
    hang = {"hang_in": "Task.after_return"}
    ids = twins.send(tasks.returns, 1, kwargs=hang, soft_time_limit=LIMIT)

    for seen in twins.compare(ids, "held", "task-succeeded"):
        assert (seen.state, seen.result) == ("SUCCESS", 1)
