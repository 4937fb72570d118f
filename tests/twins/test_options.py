"""The options of a call, as its task and its caller see them."""

from datetime import datetime

import pytest

from tests.support.versions import since_celery_5_7
from tests.twins import app as tasks


@pytest.mark.parametrize(
    ("option", "value", "field", "expected"),
    [
        ("shadow", "alias", "shadow", "alias"),
        ("priority", 6, "delivery_info", {"priority": 6}),
        ("headers", {"trace": "abc"}, "headers", {"trace": "abc"}),
        ("compression", "zlib", "compression", "application/x-gzip"),
        ("time_limit", 60, "timelimit", [60, None]),
        ("argsrepr", "(hidden)", "argsrepr", "(hidden)"),
        ("correlation_id", "mine", "args", [1]),
        ("expires", 600, "args", [1]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_option_of_the_call_shows_in_its_request(twins, option, value, field, expected):
    ids = twins.send(tasks.returns, 1, **{option: value})

    for seen in twins.compare(ids, "task-succeeded"):
        found = seen.calls("body")[0]["request"][field]
        assert found.items() >= expected.items() if isinstance(found, dict) else found == expected


def test_stamps_show_in_the_request(twins):
    ids = twins.new_ids()
    for task, task_id in zip(tasks.returns, ids, strict=True):
        signature = task.s(1)
        signature.stamp(batch="blue")
        signature.apply_async(task_id=task_id)

    for seen in twins.compare(ids, "task-succeeded"):
        assert seen.calls("body")[0]["request"]["stamps"] == {"batch": "blue"}


def test_a_countdown_delays_the_start(twins):
    for seen in twins.compare(twins.send(tasks.returns, countdown=0.4), "task-succeeded"):
        eta = datetime.fromisoformat(seen.calls("body")[0]["request"]["eta"])
        assert seen.calls("task-succeeded")[0]["timestamp"] >= eta.timestamp()


def test_a_call_that_expires_before_it_is_due_is_revoked(twins):
    ids = twins.send(tasks.returns, countdown=0.8, expires=0.6)

    allowing = ["an expiry says what it waited for", "received as it starts"]
    for seen in twins.compare(ids, "task_revoked", "task-revoked", allowing=allowing):
        assert (seen.state, seen.calls("body")) == ("REVOKED", [])
        assert seen.calls("task_revoked")[0]["expired"] is True


def test_track_started_and_update_state_show_while_it_runs(twins):
    ids = twins.send(tasks.tracks)

    for seen in twins.reach(ids, "held"):
        assert (seen.state, seen.result) == ("PROGRESS", "STARTED")
    twins.let_go(ids)
    for seen in twins.compare(ids, "task-succeeded"):
        assert seen.state == "SUCCESS"


@pytest.mark.parametrize(
    ("task", "event"), [(tasks.returns, "task-succeeded"), (tasks.raises, "task-failed")]
)
@since_celery_5_7("heed a call's ignore_result")
def test_ignore_result_stores_nothing(twins, task, event):
    for seen in twins.compare(twins.send(task, ignore_result=True), event):
        assert seen.state == "PENDING"
