"""An `async def` together with decorators, task groups, budgets and outages."""

import pytest

from celery_allot.local import LocalCluster, RedisServer
from tests.services.conftest import APP
from tests.services.saas import (
    acquire_later,
    allot,
    decorated,
    fan_out,
    leave_a_block,
    leave_work,
    meet,
    sip,
)
from tests.support.gates import jotted, values


@pytest.fixture(scope="module")
def module_cluster():
    redis = RedisServer(["--appendonly", "yes", "--appendfsync", "always"])
    with LocalCluster(APP, {"a": {}}, redis=redis) as cluster:
        yield cluster


def test_one_under_a_decorator_that_only_passes_it_on_is_run(cluster):
    assert decorated.delay().get(timeout=30) == [None, True]


def test_throttled_counts_also_from_a_task_group(cluster, name, log):
    assert fan_out.delay(name, str(log)).get(timeout=30) == "served"


@pytest.mark.parametrize("how", ["gather", "thread"])
def test_one_that_fails_ends_only_once_its_own_work_has(cluster, log, how):
    with pytest.raises(TimeoutError):
        leave_work.delay(str(log), how).get(timeout=30)

    assert jotted(log) == [["left"]]


@pytest.mark.parametrize("then", ["it asks", "it returns", "its thread asks"])
def test_a_block_that_is_cancelled_keeps_its_cap_until_its_thread_has_ended(cluster, log, then):
    seen = leave_a_block.delay(str(log), then).get(timeout=30)

    assert (seen if then == "it asks" else jotted(log)) == [["left"]]


def test_calls_in_threads_do_not_wait_for_those_of_other_tasks(cluster, log):
    assert values([meet.delay(str(log), 50) for _ in range(50)]) == [None] * 50


def test_small_blocks_in_tasks_do_not_starve_a_big_one(cluster, name, log):
    small = [sip.delay(name, str(log)) for _ in range(4)]
    cluster.wait_until(lambda: allot.label(f"drip:{name}").waiting)
    try:
        with allot.acquire({f"drip:{name}": 10}, timeout=30) as big:
            assert big.token
    finally:
        log.touch()
    values(small)


def test_acquire_in_a_task_sits_out_an_outage_of_redis(cluster, log):
    result = acquire_later.delay(str(log))
    cluster.wait_until(log.exists)
    cluster.redis.client().client_pause(6000)
    log.with_name(f"{log.name}.open").touch()
    cluster.wait_until(lambda: len(jotted(log)) == 2)

    assert result.get(timeout=60) == "held"
