"""The judge finds each kind of fault that it is there for."""

import pytest

from tests.chaos.judge import Rules, Verdict, judge
from tests.chaos.unstarted import Blackout, Failure, Losses
from tests.failures.signs import Attempt

RULES = Rules({"db": 1, "tenant:*": 1}, {"ram": 2}, frozenset({"crawl"}), frozenset({"late"}))


def attempt(start, end, resources=None, host="a", task="plain", task_id=None):
    return Attempt(task_id or f"{host}{start}", start, end, 1, task, host, resources or {}, 1)


def test_a_duplicate_must_not_be_given_a_call_that_had_started():
    ran, ended = [attempt(2, 3, task_id="first")], {"first": "SUCCESS"}
    for sent, stale in ((1, 0), (2.5, 1)):
        verdict = judge(RULES, ran, [], ended, [], duplicates=[("first", sent)])
        assert len(verdict.stale_result) == stale


def over(*attempts):
    return [each.partition(" at ")[0] for each in judge(RULES, attempts, [], {}, []).over_a_limit]


@pytest.mark.parametrize(
    ("resources", "task", "host", "findings"),
    [
        ({"db": 1}, "plain", "b", ["db: 2 of 1"]),
        ({"tenant:x": 1}, "plain", "b", ["tenant:x: 2 of 1"]),
        ({"ram": 1.5}, "plain", "a", ["ram on a: 3.0 of 2"]),
        ({"ram": 1.5}, "plain", "b", []),
        ({}, "crawl", "a", ["crawl on a: 2 of 1"]),
        ({}, "crawl", "b", []),
    ],
)
def test_overlapping_attempts_are_summed_by_cap_key_and_host(resources, task, host, findings):
    first = attempt(0, 2, resources, task=task)

    assert over(first, attempt(1, 3, resources, host, task)) == findings
    assert over(first, attempt(2.1, 3, resources, host, task)) == []


def test_an_attempt_killed_before_its_first_pulse_still_counts():
    assert over(attempt(0, 2, {"db": 1}), attempt(1, 1, {"db": 1})) == ["db: 2 of 1"]


def test_a_task_with_no_outcome_is_lost():
    verdict = judge(RULES, [], [], {"x": "PENDING", "y": "FAILURE"}, [])

    assert verdict == Verdict(lost=["x is PENDING after []"])


@pytest.mark.parametrize("stored", [["FAILURE"], ["FAILURE", "SUCCESS"], ["SUCCESS", "SUCCESS"]])
def test_an_outcome_that_was_replaced_or_repeated_counts_as_two(stored):
    verdict = judge(RULES, [], [("x", state) for state in stored], {"x": "SUCCESS"}, [])

    assert len(verdict.two_outcomes) == 1


@pytest.mark.parametrize(("task", "allowed"), [("plain", 1), ("late", 3)])
def test_only_an_acks_late_task_may_run_again(task, allowed):
    runs = [attempt(at, at, task=task, task_id="x") for at in range(allowed + 1)]

    assert judge(RULES, runs[:-1], [], {}, []) == Verdict()
    assert len(judge(RULES, runs, [], {}, []).run_too_often) == 1


def test_an_attempt_counts_for_what_its_own_worker_defines():
    outdated = attempt(1, 3, {"ram": 1})
    outdated.details["defined"] = {"db": 1}

    assert over(attempt(0, 2, {"db": 1}), outdated) == ["db: 2 of 1"]
    assert judge(RULES, [outdated], [], {}, []).wrong_lease == [str(outdated)]


LOST = Failure("x was running on a when its worker was stopped", 5)
DIED = Failure("x lost its process on a", 5)
MATE = Failure("y was stopped because rank 0 had its process die", 5)
GANG = {"x": ["x", "y"], "y": ["x", "y"]}


@pytest.mark.parametrize(
    ("losses", "started", "findings"),
    [
        (Losses({"x": DIED}), "", 1),
        (Losses({"x": DIED}), "x", 0),
        (Losses({"x": DIED}, taken={"x"}), "", 0),
        (Losses({"x": LOST}, blackouts=[Blackout("a", 0, 9)]), "", 0),
        (Losses({"x": LOST}, blackouts=[Blackout(None, 0, 9)]), "", 0),
        (Losses({"x": LOST}, blackouts=[Blackout("b", 0, 9), Blackout("a", 0, 4)]), "", 1),
        (Losses({"x": DIED}, blackouts=[Blackout("a", 0, 9)]), "", 1),
        (Losses({"x": DIED, "y": MATE}, {"y"}, GANG), "", 2),
        (Losses({"x": DIED, "y": MATE}, {"y"}, GANG), "y", 0),
        (Losses({"x": DIED, "y": MATE}, {"x"}, GANG), "", 0),
        (Losses({"x": LOST, "y": MATE}, {"x"}, GANG, [Blackout("a", 0, 9)]), "", 2),
    ],
)
def test_a_task_that_never_started_may_fail_only_in_a_documented_case(losses, started, findings):
    attempts = [attempt(0, 1, task_id=task_id) for task_id in started]

    assert len(judge(RULES, attempts, [], {}, [], losses).failed_unstarted) == findings


def test_fractions_that_just_fill_a_limit_are_within_it():
    tenths = [attempt(start, 30, {"ram": 0.1}) for start in range(21)]

    assert over(*tenths[:20]) == []
    assert over(*tenths) == ["ram on a: 2.1 of 2"]


@pytest.mark.parametrize(("late", "findings"), [({"x"}, 0), ({"y"}, 1)])
def test_only_a_result_that_was_on_its_way_at_a_cut_may_replace_a_failure(late, findings):
    ran = attempt(1, 2, task_id="x")

    verdict = judge(RULES, [ran], [("x", "FAILURE")], {"x": "SUCCESS"}, [], late=late)

    assert (len(verdict.two_outcomes), verdict.excused.total()) == (findings, 1 - findings)
