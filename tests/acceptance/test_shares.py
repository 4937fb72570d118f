"""Shares by use, bounded backlogs and amounts that vary, on real workers."""

import uuid

import pytest
from celery import chord, group

from celery_allot import AllotError, BacklogFull, ConfigError, UnknownLabel, Unschedulable
from celery_allot.local import LocalCluster
from tests.acceptance.agency import allot, ask, flaky, hand_on, load, refresh, serve


@pytest.fixture(scope="module")
def agency():
    with LocalCluster("tests.acceptance.agency:app", {"a": {"memory": "8GB"}}) as cluster:
        yield cluster


@pytest.fixture
def cluster(agency):
    agency.clear_records()
    yield agency
    agency.wait_until(lambda: not (allot.status().running or allot.status().waiting))


def block(cluster, gate):
    """With a key of its own, since how long a key's last call took counts in the next test."""
    serve.delay(f"blocker-{uuid.uuid4()}", gate=gate)
    cluster.wait_until(cluster.runs)


def test_a_tenant_with_long_calls_gets_the_time_of_one_with_short_calls(cluster, gate):
    block(cluster, gate)
    sent = [serve.delay("long", 0.25) for _ in range(8)]
    sent += [serve.delay("short", 0.05) for _ in range(40)]
    gate.open()
    tenants = [each.get(timeout=60) for each in sent]
    by_id = dict(zip((each.id for each in sent), tenants, strict=True))

    started = [by_id[run.id] for run in cluster.runs() if run.id in by_id]
    # By turns, the long calls would all be among the first 16.
    assert started[:16].count("long") <= 6 and "long" in started[:8]


def test_a_weight_that_is_set_live_counts_until_it_is_reset(cluster, gate):
    allot.set_limit("tenant:gold", "weight:4")
    allot.set_limit("tenant:gold", 7)
    block(cluster, gate)
    sent = {serve.delay(tenant, 0.05).id: tenant for tenant in ("iron", "gold") * 16}
    gate.open()
    cluster.wait_until(lambda: len(cluster.runs()) == 33)

    assert [sent.get(run.id) for run in cluster.runs()][1:16].count("gold") >= 10
    assert allot.label("tenant:gold").limits == {"total": 7, "weight": 4}
    allot.reset_limit("tenant:gold", kind="weight")
    assert allot.label("tenant:gold").limits == {"total": 7}
    allot.reset_limit("tenant:gold")
    assert allot.label("tenant:gold").limits == {"total": 10}


def test_a_call_beyond_max_waiting_is_refused_for_its_key_alone(cluster, gate):
    block(cluster, gate)
    sent = [serve.delay("trial"), serve.delay("trial"), refresh.delay("trial")]

    with pytest.raises(BacklogFull, match="only 3 calls may wait for tenant:trial") as refused:
        serve.delay("trial")

    assert isinstance(refused.value, AllotError) and "max_waiting:6" in str(refused.value)
    assert refresh.delay("trial").id == sent[-1].id
    sent += [serve.delay("paid") for _ in range(5)]
    assert [allot.label(f"tenant:{x}").waiting for x in ("trial", "paid", "nobody")] == [3, 5, 0]
    assert (allot.label("desk").waiting, allot.label("desk").running) == (8, 1)
    gate.open()
    assert [each.get(timeout=30) for each in sent] == ["trial"] * 3 + ["paid"] * 5
    assert serve.delay("trial").get(timeout=30) == "trial"


def test_a_live_max_waiting_binds_a_line_that_already_waits(cluster, gate):
    block(cluster, gate)
    for _ in range(4):
        serve.delay("paid")

    assert cluster.celery("allot", "set", "desk=max_waiting:4").returncode == 0
    with pytest.raises(BacklogFull, match="wait for desk"):
        serve.delay("paid")

    assert cluster.celery("allot", "reset", "desk", "--kind", "max_waiting").returncode == 0
    last = serve.delay("paid")
    gate.open()
    assert last.get(timeout=30) == "paid"


def test_a_group_that_would_overfill_a_backlog_sends_nothing(cluster, gate):
    block(cluster, gate)
    serve.delay("trial")

    with pytest.raises(BacklogFull, match="A group with 3 calls for tenant:trial"):
        group([serve.s("paid"), *(serve.s("trial") for _ in range(3))]).delay()

    assert allot.label("desk").waiting == 1
    whole = group([serve.s("trial") for _ in range(2)]).delay()
    gate.open()
    assert whole.get(timeout=30) == ["trial"] * 2


@pytest.mark.parametrize(
    "member",
    [
        serve.s("trial") | serve.s(),
        chord([serve.s("trial"), serve.s("paid")], serve.si("paid")),
        group(serve.s("trial"), serve.s("paid")) | serve.si("paid") | serve.s(),
    ],
    ids=["chains", "chords", "chords that go on"],
)
def test_the_first_steps_of_a_groups_members_count(cluster, gate, member):
    block(cluster, gate)

    with pytest.raises(BacklogFull, match="A group with 4 calls for tenant:trial"):
        group([member.clone() for _ in range(4)]).delay()

    assert allot.label("desk").waiting == 0
    group([member.clone() for _ in range(3)]).delay()
    assert allot.label("tenant:trial").waiting == 3
    gate.open()


def test_a_groups_arguments_reach_the_first_steps_of_its_members(cluster):
    members = [serve.s() | serve.s(), chord([serve.s(), serve.s()], serve.si("paid"))]

    assert group(members).delay("trial").get(timeout=30) == ["trial", "paid"]
    with pytest.raises(BacklogFull, match="A group with 4 calls for tenant:trial"):
        group([serve.s() | serve.s() for _ in range(4)]).delay("trial")


def test_a_group_needs_no_room_for_its_duplicates_or_its_delayed_calls(cluster, gate):
    block(cluster, gate)
    later = group([serve.s("trial") for _ in range(5)]).apply_async(countdown=0.5)
    gate.open()
    assert later.get(timeout=30) == ["trial"] * 5
    assert group([refresh.s("trial") for _ in range(5)]).delay().get(timeout=30) == ["trial"] * 5


def test_a_full_backlog_refuses_no_duplicate_with_an_id_or_a_chain(cluster, gate):
    block(cluster, gate)
    serve.delay("trial"), serve.delay("trial"), refresh.delay("trial")

    sent = [refresh.apply_async(["trial"], task_id="mine"), (refresh.s("trial") | serve.s())()]
    sent += group([refresh.s("trial"), refresh.s("trial")]).delay().results

    gate.open()
    assert [each.get(timeout=30) for each in sent] == ["trial"] * 4


@pytest.mark.parametrize(("how", "result"), [("group", ["trial"] * 2), ("chain", "trial")])
def test_a_full_backlog_refuses_no_replacement(cluster, gate, how, result):
    sent = hand_on.delay("trial", how, gate)
    cluster.wait_until(cluster.runs)
    for _ in range(3):
        serve.delay("trial")

    gate.open()

    assert sent.get(timeout=30) == result


@pytest.mark.parametrize("typed", ["max_waiting=5", "max-waiting:5", "Max waiting: 5"])
def test_a_live_limit_is_named_as_people_type_it(cluster, typed):
    allot.set_limit("tenant:typed", typed)

    assert allot.label("tenant:typed").limits["max_waiting"] == 5
    allot.reset_limit("tenant:typed")


def test_a_full_backlog_refuses_no_retry_and_no_later_step(cluster, gate):
    chain = (flaky.s("trial", gate) | serve.s()).delay()
    cluster.wait_until(cluster.runs)
    allot.pause("desk")
    for _ in range(3):
        serve.delay("trial")
    allot.set_limit("tenant:trial", "max_waiting:1")

    gate.open()
    cluster.wait_until(lambda: allot.label("tenant:trial").waiting == 4)
    allot.unpause("desk")

    assert chain.get(timeout=30) == "trial"
    allot.reset_limit("tenant:trial")


def test_a_label_tells_what_was_settled_of_its_budget(cluster):
    ask.delay(300, used=120).get(timeout=30)
    ask.delay(50).get(timeout=30)

    found = cluster.wait_until(lambda: (x := allot.label("llm")).running == 0 and x)

    assert (found.spent, found.limits) == (170, {"budget": "1000 in 1 h"})
    assert allot.label("desk").spent is None


@pytest.mark.parametrize(
    ("name", "error", "cause"),
    [("tenant:*", ConfigError, "is a family"), ("dsk", UnknownLabel, "Did you mean 'desk'")],
)
def test_a_label_that_is_none_is_refused(cluster, name, error, cause):
    with pytest.raises(error, match=cause):
        allot.label(name)


def test_a_call_too_big_for_every_host_holds_up_no_other_of_its_task(cluster):
    allot.pause("memory")
    sizes = [1.5, 9.1, 7.9, 8.1, 0.3, 8]
    sent = {size: load.delay(size) for size in sizes}
    allot.unpause("memory")

    assert [sent[size].get(timeout=30) for size in sizes if size <= 8] == [1.5, 7.9, 0.3, 8]
    assert [allot.why(sent[size].id).reasons[0].kind for size in (9.1, 8.1)] == ["too_big"] * 2
    assert allot.revoke(task=load) == 2


def test_raising_a_family_leaves_a_key_with_its_own_cap_refusing_what_is_above_it(cluster):
    allot.set_limit("tenant:*", 100)

    with pytest.raises(Unschedulable, match="the cap is 2"):
        serve.apply_async(["other"], resources={"tenant:small": 3})

    assert serve.apply_async(["other"], resources={"tenant:big": 50}).get(timeout=30) == "other"
    allot.reset_limit("tenant:*")
