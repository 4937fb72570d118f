"""Limits that change while work runs."""

import logging

import pytest
from celery import Celery

from celery_allot import Allot, ConfigError, UnknownLabel, Unschedulable
from tests.support import shop
from tests.support.gates import reasons, running, values
from tests.support.shop import allot

HOSTS = {"a": {"video": 1}, "b": {}}


def anything(*args):
    """Stands for a task's body in a producer."""


@pytest.fixture(autouse=True)
def undo_changes(cluster):
    yield
    allot.reset_limit("db")
    for host in HOSTS:
        allot.reset_limit("video", host)
        allot.resume(host)


def test_raising_a_cap_starts_waiting_tasks(cluster, gate):
    results = [shop.query.delay(gate) for _ in range(8)]
    running(cluster, 2)

    allot.set_limit("db", 6)
    running(cluster, 6)
    gate.open()
    values(results)
    assert cluster.peak("db") == 6


def test_raising_a_quota_forks_the_processes_that_it_needs(cluster, gate):
    results = [shop.video.delay(gate) for _ in range(24)]
    running(cluster, 1)

    allot.set_limit("video", 20, host="a")
    running(cluster, 20)
    gate.open()
    values(results)
    assert cluster.peak("video") == 20


def test_lowering_a_cap_kills_nothing_and_starts_nothing_until_use_is_below_it(cluster, gates):
    first, second = gates(), gates()
    holders = [shop.query.delay(first), shop.query.delay(second)]
    running(cluster, 2)
    allot.set_limit("db", 1)
    waiting = shop.query.delay()

    first.open()
    holders[0].get(timeout=30)
    cluster.wait_until(lambda: allot.why(holders[0].id).state == "ended")
    assert allot.why(waiting.id).state == "waiting"
    second.open()
    values([*holders, waiting])


def test_zero_pauses_a_label_and_breaks_no_producer(cluster):
    allot.set_limit("db", 0)
    result = shop.query.apply_async(resources={"db": 2})
    assert reasons(allot, result) == ["paused"]

    allot.reset_limit("db")
    assert result.get(timeout=30) in HOSTS


def test_a_cap_raised_live_admits_a_request_above_the_configured_one(cluster):
    allot.set_limit("db", 5)

    assert shop.query.apply_async(resources={"db": 5}).get(timeout=30) in HOSTS
    with pytest.raises(Unschedulable, match="6 db, but the cap is 5"):
        shop.query.apply_async(resources={"db": 6})


def test_a_limit_set_live_outlives_the_worker(cluster):
    allot.set_limit("video", 2, host="b")
    cluster.worker("b").stop()
    cluster.add_worker("b")

    assert shop.video.apply_async(resources={"video": 2}).get(timeout=30) == "b"


def test_a_producer_with_other_settings_changes_no_limit(cluster, gate):
    with Celery(broker=cluster.broker_url, set_as_current=False) as old:
        old.conf.allot_labels = {"db": {"total": 50}}
        Allot(old)
        query = old.task(name="shop.query", resources={"db": 1}, shared=False)(anything)
        for _ in range(5):
            query.delay(gate)
    running(cluster, 2)

    assert allot.status().waiting == 3
    gate.open()


def test_a_worker_corrects_a_producer_whose_task_asks_for_too_little(cluster):
    with Celery(
        broker=cluster.broker_url, backend=cluster.backend_url, set_as_current=False
    ) as old:
        old.conf.allot_labels = {"db": {"total": 50}}
        Allot(old)
        report = old.task(name="shop.report", resources={"db": 1}, shared=False)(anything)
        assert report.delay().get(timeout=30) in HOSTS

    assert [run.resources for run in cluster.runs()] == [{"big_ram": 1, "db": 1}]


def test_a_drained_host_finishes_what_it_has_and_takes_no_more(cluster, gate):
    held = shop.video.delay(gate)
    running(cluster, 1)
    allot.drain("a")
    waiting = shop.video.delay()
    gate.open()

    assert values([held, *(shop.query.delay() for _ in range(4))]) == ["a", *"bbbb"]
    assert reasons(allot, waiting) == ["draining"]
    allot.resume("a")
    assert waiting.get(timeout=30) == "a"


def test_a_request_too_big_for_every_host_warns_once_and_waits(cluster, caplog):
    with caplog.at_level(logging.WARNING, "celery_allot"):
        results = [shop.audio.apply_async(resources={"audio": 0, "video": 3}) for _ in range(3)]

    (warning,) = caplog.messages
    assert "3 video" in warning
    allot.set_limit("video", 3, host="b")
    assert values(results) == ["b"] * 3


def test_it_raises_instead_when_the_setting_says_so(cluster, monkeypatch):
    monkeypatch.setitem(shop.app.conf, "allot_when_unfit", "raise")
    allot.reset()
    try:
        with pytest.raises(Unschedulable, match="3 video"):
            shop.video.apply_async(resources={"video": 3})
        assert shop.video.delay().get(timeout=30) == "a"
    finally:
        monkeypatch.undo()
        allot.reset()


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda: allot.set_limit("dbs", 1), UnknownLabel, "'db'"),
        (lambda: allot.set_limit("db", -1), ConfigError, "-1"),
        (lambda: allot.set_limit("db", 1, host="a"), ConfigError, "per_host"),
        (lambda: allot.drain("nowhere"), ConfigError, "nowhere"),
    ],
)
def test_a_bad_change_is_refused(change, error, words):
    with pytest.raises(error, match=words):
        change()
