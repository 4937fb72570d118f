"""A call that takes over the slot of the one before starts early, and is still a task like any."""

import pytest
from celery.exceptions import TaskRevokedError, TimeLimitExceeded

from celery_allot import LeaseLost
from tests.support import shop
from tests.support.gates import running, values

HOSTS = {"a": {}}


def in_a_row(cluster, gate, *signatures):
    """All wait before the first starts, so each of the others follows in its slot."""
    blocker = shop.late.delay(gate)
    running(cluster, 1)
    results = [signature.delay() for signature in signatures]
    gate.open()
    blocker.get(timeout=30)
    return results


def test_each_runs_once_and_in_one_process(cluster, gate):
    results = in_a_row(cluster, gate, *[shop.locked.s()] * 40)

    values(results)
    runs = cluster.runs(task="shop.locked")
    assert [run.id for run in runs] == [result.id for result in results]
    assert len({run.pid for run in runs}) == 1


def test_its_time_limit_holds(cluster, gates):
    calls = [shop.locked.s(each).set(time_limit=1) for each in (None, None, gates(), None)]
    *before, late, after = in_a_row(cluster, gates(), *calls)

    with pytest.raises(TimeLimitExceeded):
        late.get(timeout=30)
    assert values([*before, after]) == ["a"] * 3


def test_it_is_found_by_its_id_and_can_be_terminated(cluster, gates):
    calls = [shop.locked.s(each) for each in (None, None, gates(), None)]
    *before, held, after = in_a_row(cluster, gates(), *calls)
    values(before)
    cluster.wait_until(lambda: [x for x in running(cluster, 1) if x.id == held.id])

    (found,) = shop.app.control.inspect(limit=1, timeout=30).query_task(held.id).values()
    assert found[held.id][0] == "active"
    held.revoke(terminate=True)
    with pytest.raises(TaskRevokedError):
        held.get(timeout=30)
    assert after.get(timeout=30) == "a"


def test_one_that_kills_its_process_harms_no_other(cluster, gate, tmp_path):
    ways, marker = ("return", "return", "kill", "return", "raise", "return"), tmp_path / "marker"
    results = in_a_row(cluster, gate, *(shop.end.s(how, str(marker)) for how in ways))

    outcomes = [type(result.get(timeout=30, propagate=False)) for result in results]
    assert outcomes == [str, str, LeaseLost, str, ValueError, str]
    assert marker.read_text() == "x" * len(ways)
