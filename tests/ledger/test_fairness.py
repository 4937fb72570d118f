"""Who goes first: order, turns, spreading and hold-backs."""

from collections import Counter

import pytest

from tests.ledger.rig import overtakers

# A small wait set is searched in memory, and a large one through Redis.
MANY = pytest.mark.parametrize("many", [100, 150])


def test_priority_comes_first_and_then_age_even_before_any_worker_is_up(rig):
    uids = [rig.send({"cpu": 1, "memory": n + 1}, priority=n % 3) for n in range(30)]
    rig.join("a", cpu=1, memory=64)
    for _ in uids:
        rig.end(*rig.running())
    assert rig.started == uids[0::3] + uids[1::3] + uids[2::3]


def test_work_spreads_over_the_hosts_that_have_room(rig):
    for host in "abc":
        rig.join(host, cpu=4)
    for _ in range(6):
        rig.send({"cpu": 1})
    assert Counter(rig.running().values()) == {"a": 2, "b": 2, "c": 2}


def test_tasks_that_come_one_at_a_time_visit_every_host(rig):
    for host in "abc":
        rig.join(host, cpu=4)
    visited = set()
    for _ in range(3):
        uid = rig.send({"cpu": 1})
        visited.add(rig.running()[uid])
        rig.end(uid)
    assert visited == set("abc")


def test_a_task_for_a_whole_quota_is_not_starved(rig):
    rig.join("a", cpu=4)
    for _ in range(4):
        rig.send({"cpu": 1})
    assert overtakers(rig, rig.send({"cpu": 4}), [{"cpu": 1}]) <= 1


def test_a_task_for_a_whole_cap_is_not_starved(rig):
    rig.join("a"), rig.join("b")
    for _ in range(4):
        rig.send({"api": 1})
    assert overtakers(rig, rig.send({"api": 4}), [{"api": 1}]) <= 1


@pytest.mark.parametrize(
    ("label", "hopeless"),
    [("cpu", {"cpu": 5}), ("api", {"api": 5}), ("api", {"api": 4, "cpu": 5})],
    ids=["above the quota", "above the cap", "for no host"],
)
def test_a_big_task_is_not_starved_behind_one_that_can_never_fit(rig, label, hopeless):
    rig.join("a", cpu=4)
    for _ in range(4):
        rig.send({label: 1})
    rig.send(hopeless)
    assert overtakers(rig, rig.send({label: 4}), [{label: 1}]) <= 1


def test_a_task_for_two_contended_labels_is_not_starved(rig):
    rig.join("a", big=1, gpu=1)
    small = [{"big": 1}, {"gpu": 1}]
    for needs in small:
        rig.send(needs)
    assert overtakers(rig, rig.send({"big": 1, "gpu": 1}), small) <= 2


def test_a_gang_is_not_starved(rig):
    for host in "abc":
        rig.join(host, cpu=2)
    for _ in range(6):
        rig.send({"cpu": 1})
    assert overtakers(rig, rig.gang([{"cpu": 2}] * 3)[0], [{"cpu": 1}]) <= 6


def test_a_hold_back_leaves_the_other_hosts_to_later_tasks(rig):
    rig.join("a", cpu=2), rig.join("b", cpu=2)
    first = [rig.send({"cpu": 1}) for _ in range(4)]
    hosts = rig.running()
    rig.send({"cpu": 2})
    for _ in range(8):
        rig.send({"cpu": 1})
    rig.end(overtaken := first[0])
    rig.end(rig.started[-1])
    assert Counter(rig.running().values())[hosts[overtaken]] == 1
    rig.end(other := next(uid for uid in first if hosts[uid] != hosts[overtaken]))
    assert Counter(rig.running().values())[hosts[other]] == 2


def test_tasks_that_wait_for_a_gpu_leave_the_cpus_to_others(rig):
    rig.join("a", cpu=4, gpu=["0"])
    for _ in range(3):
        rig.send({"cpu": 1, "gpu": 1})
    light = [rig.send({"cpu": 1}) for _ in range(9)]
    for uid in light[:6]:
        assert len(rig.running()) == 4
        rig.end(uid)


def test_a_request_that_can_never_fit_holds_nothing_back(rig):
    rig.join("a", cpu=2)
    rig.send({"cpu": 3, "db": 2})
    light = [rig.send({"cpu": 1, "db": 1}) for _ in range(6)]
    for uid in light[:4]:
        assert len(rig.running()) == 2
        rig.end(uid)


def test_the_child_of_a_running_task_passes_a_hold_back(rig):
    rig.join("a", cpu=2)
    parent = rig.send({"cpu": 1})
    big = rig.send({"cpu": 2})
    rig.end(rig.send({"cpu": 1}))
    stranger, child = rig.send({"cpu": 1}), rig.send({"cpu": 1}, parent=parent)
    assert rig.running().keys() == {parent, child}
    rig.end(child), rig.end(parent)
    assert rig.running().keys() == {big} and stranger not in rig.started


def test_keys_take_turns(rig):
    rig.join("a", slots=1)
    for _ in range(100):
        rig.send({"tenant:x": 1})
    few = [rig.send({"tenant:y": 1}) for _ in range(5)]
    for _ in range(11):
        rig.end(*rig.running())
    assert set(few) <= set(rig.started)


def test_a_paused_key_does_not_let_other_keys_starve_tasks_with_none(rig):
    rig.join("a", slots=1, cpu=1)
    rig.set_limit("tenant:x", 0)
    rig.send({"tenant:x": 1})
    for _ in range(30):
        rig.end(rig.send({"cpu": 1}))
    rig.send({"tenant:y": 1})
    assert overtakers(rig, rig.send({"cpu": 1}), [{"tenant:y": 1}] * 2) <= 2


def test_a_task_that_never_started_goes_back_to_its_place(rig):
    worker = rig.join("a", cpu=1)
    first, _ = rig.send({"cpu": 1}), rig.send({"cpu": 1})
    worker.closing = True
    rig.join("b", cpu=0)
    assert rig.running() == {}
    rig.set_limit("cpu", 1, "b")
    assert rig.running() == {first: "b"}


@MANY
def test_a_small_task_is_found_behind_many_sizes_that_do_not_fit(rig, many):
    rig.join("a", memory=1000)
    rig.send({"memory": 990})
    small = rig.send({"memory": 10})
    for size in range(many):
        rig.send({"memory": 1001 + size})
    last = rig.send({"memory": 9})
    rig.end(small)
    assert last in rig.running()


def test_of_a_hundred_sizes_the_oldest_that_fits_goes_next(rig):
    rig.join("a", memory=1000)
    rig.send({"memory": 900})
    running = rig.send({"memory": 100})
    for size in range(40):
        rig.send({"memory": 1001 + size})
    fitting = [rig.send({"memory": 51 + size * 0.8}) for size in range(60)]
    for uid in fitting:
        rig.end(running)
        assert uid in rig.running()
        running = uid


@MANY
def test_a_request_older_than_a_hold_back_is_found_behind_many_that_do_not_fit(rig, many):
    rig.join("a", cpu=2, memory=100)
    first, _ = rig.send({"memory": 40}), rig.send({"cpu": 1, "memory": 20})
    for extra in range(many):
        rig.send({"memory": 81 + extra / 10})
    older = rig.send({"memory": 70})
    rig.send({"cpu": 2, "memory": 30})
    rig.end(rig.send({"cpu": 1}))
    assert "a" in rig.books().held_back()
    rig.end(first)
    assert older in rig.running()


@MANY
def test_a_hold_back_on_slots_does_not_hide_an_older_request_behind_many_sizes(rig, many):
    rig.join("a", slots=3, memory=100)
    first, _ = rig.send({"memory": 70}), rig.send({"api": 1})
    for extra in range(many):
        rig.send({"memory": 101 + extra})
    older = rig.send({"memory": 40})
    rig.send({"api": 4})
    rig.end(rig.send({"api": 1}))
    rig.send({"memory": 50})
    rig.set_limit("slots", 2, "a")
    rig.end(first)
    assert older in rig.running()


@pytest.mark.parametrize("label", ["cpu", "api"])
def test_a_head_that_could_never_run_holds_back_nothing_for_a_call_that_has_gone(rig, label):
    rig.join("a", cpu=4)
    rig.send({label: 1})
    gone, _ = (rig.send({label: amount}, varies=True) for amount in (4, 64))
    rig.ledger.revoke([gone], None, 40)

    for _ in range(10):
        small = rig.send({label: 1})
        assert small in rig.running()
        rig.end(small)
