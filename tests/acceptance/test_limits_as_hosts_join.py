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
