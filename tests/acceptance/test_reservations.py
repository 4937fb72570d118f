"""Reservations, and leases that are lent."""

import pytest

from celery_allot import ConfigError, Unschedulable, gang, reserve
from tests.support import shop
from tests.support.gates import reasons, running, values

HOSTS = {"a": {"cpu": 4, "slots": 1}, "b": {"cpu": 4, "slots": 1}}
CLUSTER = {"worker_args": ["-c", "2"]}


def use(cpu, gate=None, **options):
    return shop.plain.apply_async([gate], resources={"cpu": cpu}, **options)


def cpu_in_use():
    hosts = shop.allot.status().hosts
    return sum(quota.used for host in hosts for quota in host.quotas if quota.label == "cpu")


def test_tasks_in_the_block_draw_on_it_and_others_wait_for_its_end(cluster, gate):
    with reserve([{"cpu": 4}] * 2) as held:
        outsider = use(1, within=False)
        inside = [use(2, gate) for _ in range(6)]
        running(cluster, 4)
        assert (sorted(held.hosts), cpu_in_use()) == (["a", "b"], 8)
        gate.open()
        values(inside)
        assert shop.allot.why(outsider.id).state == "waiting"

    outsider.get(timeout=30)
    assert cluster.peak("cpu") == 8


def test_an_ordinary_task_in_the_block_stays_ordinary(cluster):
    with reserve([{"cpu": 1}]):
        assert shop.describe.delay().get(timeout=30) is None


def test_what_a_borrower_sends_draws_on_it_too(cluster):
    with reserve([{"cpu": 4}] * 2):
        result = shop.delegate.apply_async([{"cpu": 4}], resources={"cpu": 1})
        assert result.get(timeout=30)["resources"] == {"cpu": 4}


def test_a_chain_in_the_block_stays_inside_across_an_ordinary_step(cluster):
    step = shop.describe.s().set(resources={"cpu": 4})
    with reserve([{"cpu": 4}] * 2):
        result = (step.clone() | shop.echo.s() | step.clone()).delay()
        assert result.get(timeout=30)["resources"] == {"cpu": 4}


def test_an_exception_releases_it(cluster):
    with pytest.raises(KeyError), reserve([{"cpu": 4}] * 2):
        raise KeyError
    assert cpu_in_use() == 0


def test_closing_fails_waiting_borrowers_and_keeps_running_ones_charged(cluster, gate):
    with reserve([{"cpu": 4}]) as held:
        runner, waiter = use(3, gate), use(3)
        running(cluster, 1)

    with pytest.raises(Unschedulable, match="still waiting when its reservation was released"):
        waiter.get(timeout=30)
    rival = use(2, on_host=held.hosts[0])
    assert shop.allot.why(rival.id).state == "waiting"
    gate.open()
    values([runner, rival])
    assert cluster.peak("cpu") == 3


def test_a_reservation_can_be_made_inside_another(cluster):
    with reserve([{"cpu": 4}] * 2), reserve([{"cpu": 2}], timeout=30) as inner:
        assert use(2).get(timeout=30) == inner.hosts[0]
        assert cpu_in_use() == 8


@pytest.mark.parametrize(
    "send",
    [lambda: use(3), lambda: gang([shop.plain.s().set(resources={"cpu": 1})] * 2).delay()],
    ids=["task", "gang"],
)
def test_what_can_never_fit_inside_raises_at_once(cluster, send):
    with reserve([{"cpu": 2}]), pytest.raises(Unschedulable, match="never fit inside"):
        send()


def test_a_reservation_that_the_callers_own_lease_rules_out_raises_at_once(cluster):
    result = shop.trial.apply_async([2], {"cpu": 4}, resources={"cpu": 1})
    with pytest.raises(Unschedulable, match="while the task that asks for it holds 1 cpu"):
        result.get(timeout=30)


def test_a_timeout_gives_the_shortfall(cluster, gate):
    blocker = use(3, gate)
    running(cluster, 1)

    shortfall = pytest.raises(Unschedulable, match=r"not granted within 0.2 s\..*cpu")
    with shortfall, reserve([{"cpu": 4}] * 2, timeout=0.2):
        pass
    gate.open()
    blocker.get(timeout=30)


def test_a_call_for_another_host_is_told_that(cluster):
    with reserve([{"cpu": 1}]), pytest.raises(Unschedulable, match="its on_host or where allows"):
        use(1, on_host="elsewhere")


def test_a_released_reservation_takes_no_task(cluster):
    with reserve([{"cpu": 1}]) as held:
        pass

    with pytest.raises(Unschedulable, match="has been released"):
        use(1, within=held)
    with pytest.raises(ConfigError, match="used once"), held:
        pass


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(([],), "has 0"), (({"cpu": 1},), "list"), (([{"cpu": 1}], "tight"), "tight")],
)
def test_a_bad_reservation_is_refused(cluster, arguments, words):
    with pytest.raises(ConfigError, match=words):
        reserve(*arguments)


def test_a_parent_lends_its_children_a_cap_of_one_and_the_only_slot(cluster):
    assert values([shop.parent.delay() for _ in range(3)]) == [6] * 3

    assert cluster.peak("lock", task=shop.parent) == cluster.peak("lock", task=shop.add) == 1


def test_a_child_that_waits_for_its_own_parent_is_told_so(cluster):
    parent = shop.parent.delay(lend=False)

    (group,) = cluster.wait_until(lambda: shop.allot.status().reasons)
    child = shop.app.AsyncResult(group.id)
    assert "parent" in reasons(shop.allot, child)
    child.revoke()
    assert parent.get(timeout=30, propagate=False) is not None
