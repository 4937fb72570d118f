"""The host is chosen when there is room, not when a task is sent."""

from tests.support import shop
from tests.support.gates import reasons, running, values

APP = "tests.support.shop:app"


def test_a_backlog_sent_to_no_worker_is_shared_by_hosts_as_they_join(allot_cluster, gate):
    cluster = allot_cluster(APP)
    results = [shop.video.delay(gate) for _ in range(8)]

    cluster.add_worker("a", {"video": 1})
    running(cluster, 1, host="a")
    cluster.add_worker("b", {"video": 2})
    running(cluster, 2, host="b")
    cluster.add_worker("b", {"video": 2}, name="second")
    assert shop.allot.status().running == 3
    gate.open()

    values(results)
    assert [cluster.peak("video", host=host) for host in "ab"] == [1, 2]


def test_a_task_goes_only_to_a_worker_that_consumes_its_queue(allot_cluster):
    cluster = allot_cluster(APP, {"a": {}})
    result = shop.query.apply_async(queue="reports")
    assert shop.query.delay().get(timeout=30) == "a"
    assert shop.allot.why(result.id).state == "waiting"
    assert reasons(shop.allot, result)

    cluster.add_worker("b", args=["-Q", "reports"])
    assert result.get(timeout=30) == "b"
    assert set(values([shop.query.delay() for _ in range(4)])) == {"a"}

    later = shop.query.apply_async(queue="audits")
    shop.app.control.add_consumer("audits", destination=["w@a"])
    assert later.get(timeout=30) == "a"


def test_a_revoke_that_no_worker_heard_still_holds(allot_cluster):
    cluster = allot_cluster(APP)
    revoked, kept = shop.locked.delay(), shop.locked.delay()
    revoked.revoke()
    cluster.add_worker("a")

    assert kept.get(timeout=30) == "a"
    cluster.wait_until(lambda: revoked.state == "REVOKED")
    assert [run.id for run in cluster.runs()] == [kept.id]


def test_where_workers_of_a_host_disagree_the_lowest_quota_wins(allot_cluster, gate):
    cluster = allot_cluster(APP, {"a": {"video": 1}})
    second = cluster.add_worker("a", {"video": 3}, name="second")
    results = [shop.video.delay(gate) for _ in range(3)]
    running(cluster, 1)

    assert "video on a is 3 here, but 1 for w@a. The lowest wins" in second.log
    assert shop.allot.status().waiting == 2
    gate.open()
    values(results)
    assert cluster.peak("video") == 1


def test_the_workers_own_flags_apply_to_placed_tasks(allot_cluster):
    flags = ["--max-tasks-per-child=2", "--soft-time-limit=2"]
    allot_cluster(APP, {"a": {}}, worker_args=flags)
    leases = values([shop.describe.apply_async(resources={"lock": 1}) for _ in range(6)])

    assert len({lease["pid"] for lease in leases}) == 3
    assert shop.end.delay("soft").get(timeout=30) == "interrupted"
