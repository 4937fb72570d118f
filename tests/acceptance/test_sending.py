"""Limits hold however a task is sent, and Celery's options keep their meaning."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from celery import Celery, chain, chord, group, signature
from celery.exceptions import TaskRevokedError

from celery_allot import UnknownLabel, Unschedulable
from tests.support import shop
from tests.support.gates import running, values

HOSTS = {"a": {}, "b": {}}
CLUSTER = {"worker_args": ["-c", "2"]}


@pytest.fixture
def stranger(cluster):
    """A producer with neither the plug-in nor the tasks."""
    with Celery(
        broker=cluster.broker_url, backend=cluster.backend_url, set_as_current=False
    ) as app:
        yield app


@pytest.fixture
def blocker(cluster, gate):
    """Holds the one `lock` until the gate is opened."""
    shop.locked.delay(gate)
    running(cluster, 1)
    return gate


def assert_each_held_the_lock_alone(cluster, count):
    runs = [run for run in cluster.runs() if run.task in ("shop.add", "shop.total", "shop.locked")]
    assert [run.resources for run in runs] == [{"lock": 1}] * count
    assert cluster.peak("lock") == 1


@pytest.mark.parametrize("protocol", [1, 2])
def test_a_producer_without_the_plug_in_is_limited_too(cluster, stranger, protocol):
    stranger.conf.task_protocol = protocol
    results = [stranger.send_task("shop.add", [n, 1]) for n in range(8)]

    assert values(results) == list(range(1, 9))
    assert_each_held_the_lock_alone(cluster, 8)


def test_a_producer_without_the_plug_in_can_ask_for_resources(stranger):
    result = stranger.send_task("shop.describe", resources={"db": 2})
    assert result.get(timeout=30)["resources"] == {"db": 2}


def test_a_bad_request_from_such_a_producer_fails_its_task(stranger):
    with pytest.raises(UnknownLabel, match="big_ram"):
        stranger.send_task("shop.describe", resources={"big_rma": 1}).get(timeout=30)


def test_a_named_exchange_is_routed_by_the_broker_and_then_limited(cluster):
    results = [
        shop.add.apply_async([n, 1], exchange="celery", routing_key="celery") for n in (1, 2)
    ]
    assert values(results) == [2, 3]
    assert_each_held_the_lock_alone(cluster, 2)


@pytest.mark.parametrize(
    ("canvas", "expected", "runs"),
    [
        (lambda: chain(shop.add.s(1, 2), shop.echo.s(), shop.add.s(3)), 6, 2),
        (lambda: group(shop.add.s(n, n) for n in range(5)), [0, 2, 4, 6, 8], 5),
        (lambda: chord((shop.add.s(n, n) for n in range(5)), shop.total.s()), 20, 6),
        (lambda: shop.add.s(1, 1) | group(shop.add.s(n) for n in (1, 2)) | shop.total.s(), 7, 4),
        (lambda: shop.swap.s(1, 2) | shop.add.s(4), 7, 2),
    ],
    ids=["chain", "group", "chord", "nested", "replace"],
)
def test_a_canvas_is_limited_at_each_step(cluster, canvas, expected, runs):
    assert canvas().delay().get(timeout=30) == expected
    assert_each_held_the_lock_alone(cluster, runs)


def test_a_link_is_limited(cluster):
    link = shop.add.s(10)
    linked = link.freeze()
    shop.add.apply_async([1, 2], link=link)

    assert linked.get(timeout=30) == 13
    assert_each_held_the_lock_alone(cluster, 2)


@pytest.mark.parametrize(
    ("canvas", "expected", "runs"),
    [
        (lambda: shop.total.map([[1], [2, 3]]), [1, 5], 1),
        (lambda: shop.add.starmap([(1, 2), (3, 4)]), [3, 7], 1),
        (lambda: shop.add.chunks([(n, 1) for n in range(6)], 2), [[1, 2], [3, 4], [5, 6]], 3),
    ],
    ids=["map", "starmap", "chunks"],
)
def test_a_map_holds_the_labels_of_its_task(cluster, canvas, expected, runs):
    assert canvas().apply_async().get(timeout=30) == expected
    assert [run.resources for run in cluster.runs()] == [{"lock": 1}] * runs
    assert cluster.peak("lock") == 1


def test_a_retry_keeps_the_calls_options(cluster):
    result = shop.flaky.apply_async(resources={"lock": 1}, on_host="b")

    assert result.get(timeout=30) == [2, "b", {"lock": 1}]
    assert [(run.host, run.resources) for run in cluster.runs()] == [("b", {"lock": 1})] * 3
    assert cluster.peak("lock") == 1


def test_options_survive_json_in_a_signature(cluster):
    sent = shop.describe.s().set(resources={"memory": "64MiB"}, one_per_host=True, on_host="b")
    lease = signature(json.loads(json.dumps(sent)), app=shop.app).delay().get(timeout=30)
    assert (lease["host"], lease["resources"]) == ("b", {"memory": 2**26})


def test_a_calls_options_do_not_pass_to_the_next_step(cluster):
    first = shop.describe.s().set(resources={"db": 1})
    assert (first | shop.describe.s()).delay().get(timeout=30) is None


@pytest.mark.parametrize(
    "options", [{"compression": "zlib"}, {"shadow": "other"}, {"headers": {"k": 1}}]
)
def test_message_options_reach_the_worker(cluster, options):
    assert shop.add.apply_async(["é\x00", "✓"], **options).get(timeout=30) == "é\x00✓"


def test_a_task_that_waits_for_its_eta_holds_nothing(cluster):
    began = time.monotonic()
    later = shop.locked.apply_async(countdown=1.5)
    dated = shop.locked.apply_async(eta=datetime.now(UTC) + timedelta(seconds=1.5))
    far = shop.locked.apply_async(countdown=3600)

    values([shop.locked.delay(), later, dated])
    starts = {run.id: run.start - began for run in cluster.runs()}
    assert min(starts[later.id], starts[dated.id]) >= 1.5
    assert far.id not in starts
    far.revoke()


def test_priority_keeps_the_brokers_meaning(cluster, blocker):
    results = [shop.add.apply_async([0, 0], priority=priority) for priority in (9, 3, 0, 9, 0)]
    blocker.open()

    values(results)
    order = [run.id for run in cluster.runs(task=shop.add)]
    assert order == [results[n].id for n in (2, 4, 1, 0, 3)]


def test_a_waiting_task_can_be_revoked(cluster, blocker):
    result = (shop.add.s(1, 2) | shop.echo.s()).delay().parent
    result.revoke()

    with pytest.raises(TaskRevokedError):
        result.get(timeout=30)
    blocker.open()
    shop.locked.delay().get(timeout=30)
    assert not cluster.runs(task=shop.add)


def test_a_producer_without_the_plug_in_can_revoke_a_waiting_task(stranger, blocker):
    result = shop.add.delay(1, 2)
    stranger.control.revoke(result.id)

    with pytest.raises(TaskRevokedError):
        result.get(timeout=30)
    blocker.open()


def test_a_waiting_task_expires_with_the_reason_why_it_waited(blocker):
    with pytest.raises(TaskRevokedError, match=r"expired while it waited.*lock"):
        shop.add.apply_async([1, 2], expires=0.3).get(timeout=30)
    blocker.open()


def test_a_refused_step_fails_and_the_step_before_it_does_not(cluster):
    result = (shop.add.s(1, 2) | shop.add.s(3).set(resources={"db": 3})).delay()

    with pytest.raises(Unschedulable, match="3 db, but the cap is 2"):
        result.get(timeout=30)
    # It is being stored just now, and `get` can miss a result while it subscribes.
    cluster.wait_until(result.parent.ready)
    assert result.parent.get() == 3


def test_beat_sends_limited_tasks(cluster, tmp_path):
    beat = cluster.spawn("beat", f"--schedule={tmp_path / 'beat'}", env={"SHOP_BEAT": "1"})
    cluster.wait_until(lambda: len(cluster.runs()) >= 3)
    beat.close()

    assert all(run.resources == {"lock": 1, "db": 1} for run in cluster.runs())


def test_purge_discards_waiting_tasks_as_it_does_queued_ones(cluster, blocker):
    for _ in range(3):
        shop.add.delay(1, 2)

    assert shop.app.control.purge() == 3
    shop.add.delay(1, 2)
    assert "Purged 0 that" in cluster.celery("purge", "-f", "-Q", "other").stdout
    assert "Purged 1 that" in cluster.celery("purge", "-f").stdout
    blocker.open()
    shop.locked.delay().get(timeout=30)
    assert not cluster.runs(task=shop.add)
