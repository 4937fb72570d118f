"""Quotas, caps and one-per-host."""

import pytest

from tests.support import shop
from tests.support.gates import running, values

HOSTS = {"a": {"video": 3, "audio": 1}, "b": {"big_ram": 2}}


def test_a_worker_with_no_concurrency_flag_runs_exactly_its_quotas(cluster, gate):
    results = [task.delay(gate) for _ in range(6) for task in (shop.video, shop.audio)]
    running(cluster, 4)
    assert shop.allot.status().waiting == 8
    gate.open()

    assert set(values(results)) == {"a"}
    assert (cluster.peak("video"), cluster.peak("audio")) == (3, 1)


def test_the_banner_shows_the_host_and_its_quotas(cluster):
    banner = cluster.worker("a").log.partition("[allot]")[2]
    assert ". host:   a" in banner
    assert "audio=1" in banner and "video=3" in banner


def test_a_cap_holds_over_all_hosts(cluster, gate):
    results = [shop.query.delay(gate) for _ in range(2)] + [
        shop.query.delay(0.02) for _ in range(8)
    ]
    running(cluster, 2)
    gate.open()

    assert set(values(results)) == {"a", "b"}
    assert cluster.peak("db") == 2


def test_a_task_that_lacks_one_label_holds_none_of_the_others(cluster, gate):
    holders = [shop.query.delay(gate) for _ in range(2)]
    running(cluster, 2)
    waiting = [shop.report.delay() for _ in range(3)]
    big = [shop.plain.apply_async([gate], resources={"big_ram": 1}) for _ in range(3)]

    running(cluster, 3, shop.plain)
    assert not cluster.runs(task=shop.report)
    gate.open()
    values(holders + waiting + big)
    assert (cluster.peak("big_ram", host="a"), cluster.peak("big_ram", host="b")) == (1, 2)


def test_weights_fill_a_quota_exactly(cluster, gate):
    results = [
        shop.plain.apply_async([gate], resources={"weight": weight}, on_host="a")
        for weight in (2, 4, 2, 0.5)
    ]
    running(cluster, 3)
    assert shop.allot.why(results[3].id).state == "waiting"
    gate.open()

    values(results)
    assert cluster.peak("weight") == 8


def test_one_per_host_takes_the_next_call_wherever_a_host_is_free(cluster, gate):
    slow = shop.crawl.delay(gate)
    (first,) = running(cluster, 1)

    assert set(values([shop.crawl.delay(0.01) for _ in range(6)])) == {"a", "b"} - {first.host}
    gate.open()
    assert slow.get(timeout=30) == first.host
    assert [cluster.peak(task=shop.crawl, host=host) for host in HOSTS] == [1, 1]


def test_tasks_that_share_a_name_exclude_each_other_on_a_host(cluster, gate):
    tasks = (shop.plain, shop.query) * 2
    results = [task.apply_async([gate], one_per_host="disk") for task in tasks]
    running(cluster, 2)
    gate.open()

    values(results)
    assert [cluster.peak(host=host) for host in HOSTS] == [1, 1]


def test_work_spreads_over_hosts_that_have_room(cluster, gate):
    results = [shop.plain.apply_async([gate], resources={"weight": 1}) for _ in range(4)]
    running(cluster, 4)
    gate.open()

    assert sorted(values(results)) == ["a", "a", "b", "b"]


def test_a_thousand_capped_tasks_delay_no_other_task(cluster, gate):
    backlog = [shop.locked.apply_async([gate], ignore_result=True) for _ in range(1000)]
    running(cluster, 1)

    assert values([shop.plain.delay(), shop.audio.delay()]) == [None, "a"]
    assert len(cluster.runs(task=shop.locked)) == 1
    assert max(len(worker.processes()) for worker in cluster.workers) < 20
    gate.open()
    cluster.wait_until(lambda: not shop.allot.status().waiting, timeout=100)
    running_last = backlog[-1].id
    cluster.wait_until(lambda: cluster.runs(task=shop.locked)[-1].id == running_last)
    assert [run.id for run in cluster.runs(task=shop.locked)] == [each.id for each in backlog]
    assert cluster.peak("lock") == 1


def test_a_backlog_of_ordinary_tasks_delays_no_placed_task(cluster, gate):
    backlog = [shop.plain.delay(gate) for _ in range(30)]
    running(cluster, 1, shop.plain, host="a")

    assert shop.video.delay().get(timeout=30) == "a"
    gate.open()
    values(backlog)


def test_the_lease_says_what_a_task_holds(cluster):
    needs = {"video": 0.5, "memory": "100MB", "db": 1}
    first, second = (shop.describe.apply_async(resources=needs).get(timeout=30) for _ in range(2))

    assert first["host"] == "a"
    assert first["resources"] == {"video": 0.5, "memory": 100_000_000, "db": 1}
    assert (first["rank"], first["size"], first["peers"]) == (None, None, [])
    assert second["token"] > first["token"]
    assert shop.describe.delay().get(timeout=30) is None


@pytest.mark.parametrize(
    ("given", "held"),
    [({"db": 2}, {"big_ram": 1, "db": 2}), ({"db": 0, "lock": 1}, {"big_ram": 1, "lock": 1})],
)
def test_a_calls_resources_are_merged_over_the_tasks(cluster, given, held):
    shop.report.apply_async(resources=given).get(timeout=30)
    assert [run.resources for run in cluster.runs()] == [held]


def test_a_call_that_drops_every_label_is_an_ordinary_task(cluster):
    assert shop.locked.apply_async(resources={"lock": 0}).get(timeout=30) is None


def test_a_shared_task_with_its_own_base_class_keeps_both(cluster):
    assert shop.app.tasks["shop.shared"].delay().get(timeout=30) == ["audited", {"db": 1}]


def test_inspect_lists_a_placed_task_as_active(cluster, gate):
    result = shop.video.delay(gate)
    running(cluster, 1)

    active = shop.app.control.inspect(["w@a"], timeout=30).active()
    assert [(task["id"], task["name"]) for task in active["w@a"]] == [(result.id, "shop.video")]
    gate.open()
