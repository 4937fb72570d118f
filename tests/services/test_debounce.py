"""After a burst of edits, the last one runs, and runs last."""

import time
from concurrent.futures import ThreadPoolExecutor

from celery_allot.local import RedisServer
from tests.services.saas import allot, index
from tests.support.gates import jotted, reasons, values

CLUSTER = {
    "hosts": {"a": {"cpu": 2}},
    "redis": RedisServer(["--appendfsync", "always"], persistence=True),
}


def runs(log):
    return [f"{word} {version}" for word, version, _ in jotted(log)]


def test_the_last_of_a_burst_runs_and_every_sender_gets_its_result(cluster, log):
    allot.drain("a")
    results = [index.delay(str(log), version) for version in range(10)]
    sent = time.monotonic()
    results.append(index.delay(str(log), 10))
    assert reasons(allot, results[0]) == ["debounce"]
    allot.resume("a")

    assert values(results) == [10] * 11
    assert runs(log) == ["start 10", "end 10"]
    assert float(jotted(log)[0][2]) >= sent + 0.5


def test_a_later_countdown_does_not_put_off_an_earlier_sender(cluster, log):
    allot.drain("a")
    results = [index.delay(str(log), 1), index.apply_async([str(log), 2], countdown=86400)]
    allot.resume("a")

    assert values(results) == [2, 2]


def test_edits_that_never_stop_run_after_debounce_max(cluster, log):
    began, results = time.monotonic(), []
    while not log.exists():
        results.append(index.delay(str(log), len(results)))
        time.sleep(0.02)
        assert len(results) < 1000

    assert float(jotted(log)[0][2]) >= began + 2
    assert values(results)[-1] == len(results) - 1


def test_an_edit_during_a_run_runs_after_it_and_takes_the_place_of_its_retry(cluster, log):
    gate = log.with_name("gate")
    first = index.delay(str(log), 1, str(gate), fails=True)
    cluster.wait_until(log.exists)
    second = index.delay(str(log), 2)
    cluster.wait_until(lambda: "once the earlier call" in str(allot.why(second.id)))
    gate.touch()

    assert values([first, second]) == [2, 2]
    assert runs(log) == ["start 1", "end 1", "start 2", "end 2"]


def test_an_edit_does_not_wait_for_the_retry_of_an_earlier_one(cluster, log):
    first = index.delay(str(log), 1, fails=True)
    cluster.wait_until(lambda: first.state == "RETRY")

    assert values([index.delay(str(log), 2), first]) == [2, 2]


def test_racing_senders_and_a_restart_of_redis_lose_no_last_edit(cluster, tmp_path):
    docs = [tmp_path / str(n) for n in range(4)]

    def edit(n):
        return [index.apply_async([str(doc), n], ignore_result=True) for doc in docs]

    with ThreadPoolExecutor(4) as senders:
        list(senders.map(edit, range(40)))
    edit("last")
    cluster.redis.restart(kill=True)

    cluster.wait_until(lambda: all(runs(doc)[-1:] == ["end last"] for doc in docs))
