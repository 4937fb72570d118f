"""An `async def` is a task like any other."""

import asyncio

import pytest
from celery import chord
from celery.exceptions import SoftTimeLimitExceeded, TaskRevokedError, TimeLimitExceeded

from tests.services import saas
from tests.services.saas import ask, block, flaky, hang, hang_alone, locked, look, total
from tests.support.gates import jotted, values

CLUSTER = {"hosts": {"a": {}}, "env": {"SAAS_LEASE": "4"}}


def test_bodies_share_a_loop_and_each_has_its_own_request_and_lease(cluster):
    results = [look.delay(0.3) for _ in range(50)]

    found = values(results)
    assert len({(pid, loop) for _, pid, loop in found}) == 1
    for result, (seen, *_) in zip(results, found, strict=True):
        assert seen == [[result.id, result.id, seen[0][2]]] * 3
    assert len({seen[0][2] for seen, *_ in found}) == 50
    assert cluster.peak(task=look) > 25


def test_a_modules_client_is_shared_by_its_calls(cluster, api, name):
    assert [ask.delay(api.url, name).get(timeout=30) for _ in range(5)] == [200] * 5
    assert len(api.peers) == 1


def test_retries_the_canvas_and_pydantic_work(cluster):
    assert chord([flaky.s(), locked.s(3) | locked.s()], total.s()).delay().get(timeout=30) == 5
    assert locked.map([1, 2]).delay().get(timeout=30) == [1, 2]
    assert list(saas.allot.map(locked, range(50))) == list(range(50))
    assert saas.double.delay({"count": 2}).get(timeout=30) == {"count": 4}


def test_a_base_class_wraps_the_body_unless_it_runs_the_coroutine_itself(cluster):
    assert saas.in_a_site.delay().get(timeout=30) == ["shop", True]
    assert saas.own_loop.delay().get(timeout=30) == [None, False]


@pytest.mark.parametrize("task", [hang, hang_alone], ids=["shared", "alone"])
@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"time_limit": 0.5}, TimeLimitExceeded),
        ({"soft_time_limit": 0.5}, SoftTimeLimitExceeded),
        ({}, TaskRevokedError),
    ],
)
def test_a_cancel_runs_finally_and_frees_the_lease(cluster, api, log, task, options, error):
    result = task.apply_async([api.url, str(log)], **options)
    cluster.wait_until(lambda: api.calls)
    if not options:
        result.revoke(terminate=True)

    assert locked.delay(1).get(timeout=30) == 1
    assert [word for word, _ in jotted(log)] == ["finally"]
    with pytest.raises(error):
        result.get(timeout=30)


def test_a_cancelled_body_holds_its_lease_until_its_thread_has_stopped(cluster, log):
    cancelled = saas.hand_off.apply_async([str(log)], time_limit=0.2)

    locked.delay().get(timeout=30)
    ticks = len(jotted(log))
    locked.delay().get(timeout=30)
    assert len(jotted(log)) == ticks > 0
    with pytest.raises(TimeLimitExceeded):
        cancelled.get(timeout=30)


def test_a_cancel_costs_its_neighbours_and_its_process_nothing(cluster, api, log):
    for _ in range(2):
        hang.apply_async([api.url, str(log)], time_limit=0.2).get(timeout=30, propagate=False)

    assert len({pid for _, pid in jotted(log)}) == 1


def test_a_body_that_blocks_the_loop_is_named_and_loses_no_lease(cluster):
    result = block.delay(5)

    assert result.get(timeout=30) == "held"
    assert f"block[{result.id}] blocks the event loop" in cluster.worker("a").log


def test_it_runs_eagerly_also_under_a_running_loop_and_a_direct_call_awaits_it():
    async def inside():
        return flaky.apply().get(), await locked(7)

    assert asyncio.run(inside()) == (2, 7)


def test_result_backends_go_from_task_to_task_but_serve_one_at_a_time(cluster, tmp_path):
    def together(name):
        return values([saas.backend_of.delay(str(tmp_path / name), 4) for _ in range(4)])

    assert len(set(together("first"))) == len(set(together("second"))) == 4
