"""A task whose process ends under it."""

import pytest
from celery.exceptions import WorkerLostError

from celery_allot import LeaseLost
from tests.support.versions import since_celery_5_7
from tests.twins import app as tasks
from tests.twins.app import app
from tests.twins.differences import LOST


@pytest.mark.parametrize(
    "how", ["kill", pytest.param("exit", marks=since_celery_5_7("notice an exit"))]
)
def test_a_lost_process_fails_its_task_and_tells_its_request(twins, how):
    ids = twins.send(tasks.dies, how)

    for seen in twins.compare(ids, "task-failed", allowing=LOST):
        assert len(seen.calls("Request.on_failure")) == len(seen.calls("errback")) == 1
    errors = [app.AsyncResult(task_id).get(timeout=7, propagate=False) for task_id in ids]
    assert list(map(type, errors)) == [WorkerLostError, LeaseLost]


@since_celery_5_7("have retry_on_worker_lost")
def test_retry_on_worker_lost_retries_up_to_max_retries(twins):
    for seen in twins.compare(twins.send(tasks.dies_and_retries), "task-failed", allowing=LOST):
        assert [call["request"]["retries"] for call in seen.calls("body")] == [0, 1, 2]
        assert (seen.state, len(seen.calls("Task.on_retry"))) == ("FAILURE", 2)


def test_reject_on_worker_lost_redelivers_the_task(twins):
    ids = twins.send(tasks.dies_once)

    allowing = ["the error is LeaseLost", "a redelivery is announced"]
    for seen in twins.compare(ids, "task-succeeded", allowing=allowing):
        assert (seen.state, seen.result) == ("SUCCESS", True)


def test_acks_late_alone_delivers_only_a_labelled_task_again_and_three_times_at_most(twins):
    ids = twins.send(tasks.dies_unacknowledged)

    both = twins.compare(ids, "task-failed", allowing=["acks_late runs it again"])

    assert [len(seen.calls("body")) for seen in both] == [1, 3]
    assert [(seen.state, len(seen.calls("errback"))) for seen in both] == [("FAILURE", 1)] * 2
