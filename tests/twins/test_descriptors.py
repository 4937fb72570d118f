"""Tasks that are careless with file descriptors."""

import resource

import pytest

from tests.twins import app as tasks
from tests.twins.harness import open_twins

LIMIT = 256


@pytest.fixture
def tight(tmp_path):
    """A worker that may open few files, and runs one labelled task at a time."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (LIMIT, before[1]))
    try:
        with open_twins(tmp_path, args=["--concurrency=1"], quotas={"twin": 1}) as twins:
            resource.setrlimit(resource.RLIMIT_NOFILE, before)
            yield twins
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_task_that_closes_every_descriptor_keeps_its_result_and_harms_no_later_task(tight):
    for seen in tight.reach(tight.send(tasks.closes_descriptors), "task_postrun"):
        assert (seen.state, seen.result) == ("SUCCESS", "closed")
    assert tight.until(lambda: tight.has_ended(seen.id))

    later = tasks.returns.labelled.delay(1)

    assert tight.reach([later.id], "task-succeeded")[0].result == 1
    assert tight.sight(seen.id).state == "SUCCESS"
    assert "ended with no outcome" not in tight.cluster.worker("a").log


@pytest.mark.parametrize("lowered_to", [None, LIMIT // 2 - 8])
def test_descriptors_that_labelled_tasks_leak_fail_no_later_task(tight, lowered_to):
    calls = [tasks.leaks_descriptors.labelled.delay(16, lowered_to) for _ in range(2 * LIMIT // 16)]

    tight.until(lambda: all(call.ready() for call in calls))

    assert [call.result for call in calls] == [16] * len(calls)
