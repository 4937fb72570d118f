"""A reservation is charged against rates and budgets, and its borrowers take that charge over."""

import time

import pytest

from celery_allot import Unschedulable, reserve
from celery_allot.local import LocalCluster
from tests.fleet import granary


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(granary.APP, {"a": {"cpu": 4}}) as started:
        yield started


def is_granted(*bundles):
    try:
        with reserve(bundles, strategy="pack", timeout=0):
            return True
    except Unschedulable:
        return False


def send(cluster, needs, **options):
    return cluster.app.grind.apply_async(resources=needs | {"memory": 0}, **options)


def assert_waits_for(kind, cluster, result):
    """The call before it may still have its lease, which ends after its result is stored."""
    why = cluster.app.allot.why
    cluster.wait_until(lambda: [reason.kind for reason in why(result.id).reasons] == [kind])


@pytest.mark.parametrize(("needs", "fits"), [({"geo:a": 1}, 3), ({"llm:a": 400}, 2)])
def test_reservations_are_granted_only_as_far_as_the_limit_goes(cluster, needs, fits):
    assert [is_granted(needs) for _ in range(8)] == [True] * fits + [False] * (8 - fits)


def test_each_bundle_is_a_start_and_tasks_share_the_rate(cluster):
    assert is_granted({"geo:b": 1}, {"geo:b": 1})
    send(cluster, {"geo:b": 1}).get(timeout=30)

    assert_waits_for("rate", cluster, send(cluster, {"geo:b": 1}))
    with pytest.raises(Unschedulable, match="geo:b allows 3"), reserve([{"geo:b": 1}], timeout=0):
        pass


@pytest.mark.parametrize(
    ("bundles", "message"),
    [([{"geo:c": 1}] * 4, "its rate allows 3"), ([{"llm:c": 1001}], "whole budget is 1000")],
)
def test_a_reservation_above_the_whole_limit_is_refused_at_once(cluster, bundles, message):
    with pytest.raises(Unschedulable, match=message), reserve(bundles, "pack", timeout=20):
        pass


def test_the_first_borrower_takes_over_the_start_and_the_others_pay(cluster):
    with reserve([{"geo:d": 1}], timeout=30):
        for _ in range(3):
            send(cluster, {"geo:d": 1}).get(timeout=30)

        assert_waits_for("rate", cluster, send(cluster, {"geo:d": 1}))


def test_borrowers_spend_a_reserved_budget_that_nobody_else_can(cluster):
    with reserve([{"llm:e": 1000}], timeout=30):
        outsider = send(cluster, {"llm:e": 1}, within=False)
        send(cluster, {"llm:e": 600}).get(timeout=30)
        with reserve([{"llm:e": 400}], timeout=30):
            send(cluster, {"llm:e": 400}).get(timeout=30)

        assert_waits_for("budget", cluster, send(cluster, {"llm:e": 1}))
    assert "with 1000 spent" in cluster.app.allot.why(outsider.id).reasons[0].text


def test_a_start_that_is_taken_over_counts_from_when_the_borrower_began(cluster):
    with reserve([{"quick": 1}], timeout=30):
        time.sleep(1)
        first = send(cluster, {"quick": 1})
        first.get(timeout=30)
    second = send(cluster, {"quick": 1})
    second.get(timeout=30)

    began = {run.id: run.start for run in cluster.runs()}
    assert began[second.id] - began[first.id] > 1.9


def test_a_reservation_that_times_out_spends_nothing(cluster):
    cluster.app.allot.pause("one", 3600)

    assert not any(is_granted({"one": 1, "geo:f": 1}) for _ in range(4))
    assert is_granted(*[{"geo:f": 1}] * 3)
