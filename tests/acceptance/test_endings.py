"""Every way that a task can end frees its lease, and only once the task has stopped."""

import celery
import pytest
from celery import chord
from celery.exceptions import ChordError, TaskRevokedError, TimeLimitExceeded
from kombu.exceptions import ContentDisallowed

from celery_allot import LeaseLost
from tests.support import shop
from tests.support.gates import running

HOSTS = {"a": {}, "b": {}}
REJECTED = "FAILURE" if celery.VERSION >= (5, 7) else "PENDING"


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


def assert_the_lock_is_free():
    assert shop.add.delay(1, 2).get(timeout=30) == 3


@pytest.mark.parametrize(
    ("how", "state"),
    [("return", "SUCCESS"), ("raise", "FAILURE"), ("ignore", "PENDING"), ("reject", REJECTED)],
)
def test_an_ending_of_its_own_frees_the_cap(cluster, marker, how, state):
    result = shop.end.delay(how, str(marker))

    assert_the_lock_is_free()
    assert (result.state, marker.read_text()) == (state, "x")


def test_a_task_rejected_with_requeue_runs_again(cluster, marker):
    assert shop.end.delay("requeue", str(marker)).get(timeout=30) == "requeue"
    assert marker.read_text() == "xx"


def test_a_retry_that_gives_up_fails_with_its_own_error(cluster):
    with pytest.raises(KeyError, match="not yet"):
        shop.flaky.apply_async([5], resources={"lock": 1}).get(timeout=30)
    assert len(cluster.runs()) == 3
    assert_the_lock_is_free()


def test_a_soft_time_limit_is_raised_in_the_task(cluster):
    assert shop.end.apply_async(["soft"], soft_time_limit=0.3).get(timeout=30) == "interrupted"


def test_a_hard_time_limit_frees_the_cap_only_after_subprocesses_have_gone(cluster, marker):
    result = shop.spawn.apply_async([str(marker)], time_limit=3)
    successor = shop.survivors.delay(str(marker))

    with pytest.raises(TimeLimitExceeded):
        result.get(timeout=30)
    assert successor.get(timeout=30) == []


@pytest.mark.parametrize("signal", ["SIGTERM", "SIGKILL"])
def test_terminate_frees_the_cap_only_after_subprocesses_have_gone(cluster, marker, signal):
    result, successor = shop.spawn.delay(str(marker)), shop.survivors.delay(str(marker))
    cluster.wait_until(marker.exists)
    result.revoke(terminate=True, signal=signal)

    with pytest.raises(TaskRevokedError):
        result.get(timeout=30)
    assert successor.get(timeout=30) == []


def test_a_revoke_without_terminate_lets_a_running_task_finish(cluster, gate):
    result = shop.locked.delay(gate)
    running(cluster, 1)
    shop.app.control.revoke(result.id, reply=True, limit=2, timeout=30)
    gate.open()

    cluster.wait_until(lambda: cluster.runs()[0].state == "SUCCESS")
    assert_the_lock_is_free()


@pytest.mark.parametrize(("how", "cause"), [("kill", "SIGKILL"), ("exit", "exit status 3")])
def test_a_task_whose_process_dies_fails_once_and_fires_its_errback(cluster, tmp_path, how, cause):
    marker, note = tmp_path / "marker", tmp_path / "note"
    result = shop.end.apply_async([how, str(marker)], link_error=shop.note.s(str(note)))

    with pytest.raises(LeaseLost, match=cause):
        result.get(timeout=30)
    cluster.wait_until(lambda: note.exists() and note.read_text().startswith("LeaseLost"))
    assert marker.read_text() == "x"
    assert_the_lock_is_free()


def test_a_task_that_always_kills_its_process_is_given_up(cluster, marker):
    with pytest.raises(LeaseLost, match="delivery 3 of 3"):
        shop.poison.delay(str(marker)).get(timeout=60)
    assert marker.read_text() == "xxx"
    assert "delivery 1 of 3, so it runs again" in "".join(x.log for x in cluster.workers)


def test_neither_a_chain_nor_a_chord_hangs_on_a_lost_task(cluster):
    with pytest.raises(LeaseLost):
        (shop.end.s("kill") | shop.echo.s()).delay().get(timeout=30)
    body = chord([shop.add.s(1, 2), shop.end.s("kill")], shop.total.s()).delay()
    with pytest.raises(ChordError, match="LeaseLost"):
        shop.app.AsyncResult(body.id).get(timeout=30)


def test_a_body_that_cannot_be_decoded_fails_its_task(cluster):
    with pytest.raises(ContentDisallowed):
        shop.add.apply_async([1, 2], serializer="pickle").get(timeout=30)
    assert not cluster.runs()
    assert_the_lock_is_free()


def test_a_result_that_cannot_be_stored_fails_its_task(cluster):
    with pytest.raises(Exception, match="not JSON serializable"):
        shop.end.delay("unstorable").get(timeout=30)
    assert_the_lock_is_free()
