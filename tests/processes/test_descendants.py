"""A lease covers what its task starts, wherever that goes."""

import os
import signal
import time
import uuid
from pathlib import Path

import pytest
from celery.exceptions import SoftTimeLimitExceeded, TimeLimitExceeded

from celery_allot import OutOfMemory
from celery_allot.worker.host import cgroups
from tests.failures.signs import is_running
from tests.processes import lab

HOSTS = {"a": {"memory": "1GB", "cpu": 4}}
ESCAPES = ["session", "daemon", "unmarked"]


def survivors(child):
    return lab.survivors.delay(child).get(timeout=60)


def wait_for_its_end(cluster, result):
    cluster.wait_until(lambda: lab.allot.why(result.id).state == "ended")


@pytest.mark.parametrize("how", ESCAPES)
def test_a_subprocess_that_has_left_its_group_ends_before_the_next_grant(cluster, child, how):
    first = lab.launch.delay(child, how)
    cluster.wait_until(child.started)
    second = lab.survivors.delay(child)

    first.revoke(terminate=True)

    assert second.get(timeout=30) == []


@pytest.mark.parametrize("how", ESCAPES)
def test_its_memory_counts(cluster, child, how):
    result = lab.launch.apply_async([child, how, 200], resources={"memory": "100MB"})

    with pytest.raises(OutOfMemory, match="peak of"):
        result.get(timeout=30)
    assert survivors(child) == []


def test_a_task_process_has_a_session_of_its_own_and_does_not_lead_it(cluster):
    assert len({*lab.lead_and_hang_up.delay().get(timeout=30)}) == 3


def test_a_task_that_fails_takes_its_subprocesses_with_it(cluster, child):
    with pytest.raises(ValueError, match="as asked"):
        lab.launch.delay(child, "session", then="raise").get(timeout=30)

    assert survivors(child) == []


def test_a_thread_that_fails_keeps_its_cap_until_its_subprocess_has_ended(cluster, child):
    with pytest.raises(ValueError, match="as asked"):
        lab.launch_in_thread.delay(child, then="raise").get(timeout=30)

    assert survivors(child) == []


def test_a_thread_that_fails_spares_what_a_neighbour_may_be_using(cluster, child, tmp_path):
    pair = {"resources": {"lock": 0}}
    neighbour = lab.launch_in_thread.apply_async([own := str(tmp_path / "own")], **pair)
    cluster.wait_until(lambda: os.path.exists(own))

    first = lab.launch_in_thread.apply_async([child], {"then": "raise"}, **pair)
    first.get(timeout=30, propagate=False)
    lab.sleep.apply_async([0.2], resources={"cpu": 1}).get(timeout=30)

    assert survivors(child) == [child.started().pid]
    neighbour.revoke(terminate=True)
    wait_for_its_end(cluster, first)
    assert survivors(child) == []


def test_what_an_earlier_tasks_fork_server_starts_counts_for_the_task_that_asked(cluster):
    options = {"resources": {"memory": "200MB"}}
    first = lab.use_fork_server.apply_async([1, 0], **options)
    first.get(timeout=30)
    wait_for_its_end(cluster, first)

    with pytest.raises(OutOfMemory, match="peak of"):
        lab.use_fork_server.apply_async([250, 5], **options).get(timeout=30)


@pytest.mark.parametrize("then", ["raise", "grow", "return"])
def test_shared_memory_goes_with_its_process(cluster, then):
    segment = Path("/dev/shm", name := f"allot-test-{uuid.uuid4().hex[:8]}")
    worker = cluster.add_worker(name, {"memory": "1GB"}) if then == "return" else None
    options = {"resources": {"memory": "100MB"}, "on_host": name if worker else "a"}
    try:
        result = lab.share_memory.apply_async([name, then], **options)
        result.get(timeout=30, propagate=False)
        wait_for_its_end(cluster, result)
        if worker:
            assert segment.exists()
            worker.stop()

        assert not segment.exists()
    finally:
        segment.unlink(missing_ok=True)


def test_a_child_that_a_task_leaves_is_not_charged_to_the_next(cluster, child):
    options = {"resources": {"memory": "100MB"}}
    first = lab.launch.apply_async([child, "child", 200, 1], {"then": "return"}, **options)
    process = first.get(timeout=30)
    wait_for_its_end(cluster, first)
    cluster.wait_until(child.started)
    gate = Path(child + ".gate")

    second = lab.sleep.apply_async([str(gate)], **options)
    cluster.wait_until(lambda: child.process.memory_info().rss > 200 * lab.MB)
    # Another task's end shows that memory has been sampled since.
    lab.sleep.apply_async([0.2], **options).get(timeout=30)
    gate.touch()

    assert second.get(timeout=30) == process
    assert is_running(child.process.pid)


def test_a_helper_goes_on_working_and_ends_with_its_process(cluster):
    worker = cluster.add_worker("b", {"memory": "1GB"})
    helpers = set()
    for _ in range(3):
        result = lab.use_pool.apply_async(resources={"memory": "200MB"}, on_host="b")
        helpers.add(result.get(timeout=30))
        wait_for_its_end(cluster, result)

    worker.stop()

    assert len(helpers) == 1
    assert not is_running(helpers.pop())


@pytest.mark.parametrize("how", ["child", "daemon", "system"])
@pytest.mark.parametrize(
    ("limit", "error"),
    [("time_limit", TimeLimitExceeded), ("soft_time_limit", SoftTimeLimitExceeded)],
)
def test_a_threads_subprocess_ends_before_its_cap_is_freed(cluster, child, how, limit, error):
    first = lab.launch_in_thread.apply_async([child, how], **{limit: 1})
    cluster.wait_until(child.started)

    assert survivors(child) == []
    with pytest.raises(error):
        first.get(timeout=30)


def test_stopping_a_thread_spares_its_neighbours_subprocess(cluster, child, tmp_path):
    pair = {"resources": {"lock": 0}}
    own = str(tmp_path / "own")
    first = lab.launch_in_thread.apply_async([own], **pair)
    neighbour = lab.launch_in_thread.apply_async([child], **pair)
    cluster.wait_until(lambda: child.started() and os.path.exists(own))

    first.revoke(terminate=True)
    wait_for_its_end(cluster, first)

    assert lab.survivors.delay(own, child).get(timeout=30) == [child.process.pid]
    neighbour.revoke(terminate=True)
    wait_for_its_end(cluster, neighbour)


@pytest.mark.parametrize("task", [lab.launch, lab.launch_in_thread])
@pytest.mark.parametrize("how", ["child", "daemon"])
def test_subprocesses_die_though_every_process_of_the_worker_is_killed(cluster, child, task, how):
    worker = cluster.add_worker(host := f"doomed-{uuid.uuid4().hex[:6]}")
    task.apply_async([child, how], resources={"lock": 0, "cpu": 0.1}, on_host=host)
    cluster.wait_until(child.started)
    lab.sleep.apply_async([0.2], resources={"cpu": 0.1}, on_host=host).get(timeout=30)
    own = [each for each in worker.processes() if each != child.process]

    for signum in (signal.SIGSTOP, signal.SIGKILL):
        for each in own:
            each.send_signal(signum)

    cluster.wait_until(lambda: not is_running(child.process.pid), 10)


@pytest.fixture
def delegated():
    """A group below this process's own, as systemd makes for a unit with Delegate=yes."""
    own = cgroups.unified(Path("/"))
    try:
        (group := own / f"allot-test-{os.getpid()}").mkdir()
    except (OSError, TypeError):
        pytest.skip("needs a cgroup v2 that it may divide")
    os.setxattr(group, "user.delegate", b"1")
    yield group
    give_up = time.monotonic() + 30
    while cgroups.counter(group / "cgroup.events", "populated") and time.monotonic() < give_up:
        time.sleep(0.02)
    group.rmdir()


def test_a_delegated_cgroup_holds_what_has_shed_every_other_sign(delegated, cluster, child):
    worker = cluster.add_worker("confined", env={"LAB_CGROUP": str(delegated)})
    first = lab.launch.apply_async([child, "vanished"], on_host="confined")
    cluster.wait_until(child.started)
    second = lab.survivors.delay(child)

    first.revoke(terminate=True)

    assert second.get(timeout=30) == []
    worker.stop()
    assert [each for each in delegated.iterdir() if each.is_dir()] == []
