"""Real workers under load and random faults. CHAOS_SEED picks the long run's seed."""

import os
import random
import re
import time
from collections import Counter

import pytest

from tests.chaos import faults, judge, sickness, works
from tests.chaos.storm import RULES, storm


def run(folder, seed, plan, tasks_a_round):
    began = time.monotonic()
    with storm(folder, seed) as weather:
        for fault in plan:
            weather.round(tasks_a_round, fault)
        weather.finish_deploy(tasks_a_round)
        verdict = weather.verdict()
    ends, attempts = Counter(weather.final_states.values()), weather.yard.signs.attempts()
    struck = {fault.__name__: count for fault, count in weather.struck.items()}
    print(f"\nseed {seed}, {time.monotonic() - began:.0f} s, records and logs in {folder}")
    print(f"{weather.struck.total()} faults: {struck}")
    print(f"{ends.total()} tasks: {dict(ends)}")
    print(f"{len(attempts)} attempts, {sum(not each.ended for each in attempts)} cut short")
    print(verdict)

    assert verdict == judge.Verdict(), {kind: x[:3] for kind, x in verdict.findings.items()}
    logs = (folder / "workers.log").read_text()
    assert not re.findall(".*(?:has crashed|answered with an error|Unrecoverable).*", logs)
    # A run in which nothing was hit, nothing worked or no limit was reached would prove nothing.
    assert any(not attempt.ended for attempt in attempts)
    assert ends["SUCCESS"] > ends.total() / 2
    assert len(weather.duplicates) > len(dict(weather.duplicates))
    assert any(each.task == works.called.name for each in attempts)
    usage = judge.usage(RULES, attempts)
    full = {account.split()[0] for account, used, limit, _ in usage if used == limit}
    assert full >= {"lock", "siege", "weight", "rig", "crawl", "tenant:0", "bay", "seat"}
    assert any(each.task == works.either.name and "db" in each.resources for each in attempts)
    assert weather.yard.signs.with_daemons and any(each.task == "crashing" for each in attempts)
    assert any(weather.final_states[x.id] == "FAILURE" for x in attempts if x.task == "chatty")
    assert "dock" in full
    assert {each["why"] for _, each in weather.yard.signs.of_kind("notice")} >= {
        "evicted",
        "preempted",
    }
    assert {each.task for each in attempts} >= {"awaiting", "debounced", "holder", "item"}
    assert weather.yard.signs.of_kind("throttled")
    assert any(each.details.get("calls", 0) > 1 for each in attempts)
    suffered = {each["sickness"] for _, each in weather.yard.signs.of_kind("sick")}
    assert suffered == {sickness.EXITS, sickness.HANGS, sickness.CANNOT_FORK}
    assert all(
        any(judge.needs_of(a) == each for a in attempts if a.details) for each in works.DEFINITIONS
    )


@pytest.mark.chaos
@pytest.mark.timeout(1800)
def test_ten_thousand_tasks_survive_a_hundred_faults(tmp_path):
    seed = int(os.environ.get("CHAOS_SEED", 1))
    draw, kinds = random.Random(seed), list(faults.WEIGHTS)
    plan = kinds + draw.choices(kinds, list(faults.WEIGHTS.values()), k=100 - len(kinds))
    draw.shuffle(plan)
    run(tmp_path, seed, plan, tasks_a_round=100)


@pytest.mark.timeout(300)
def test_a_short_run_survives_one_fault_of_each_kind(tmp_path):
    plan = random.Random(1).sample(list(faults.WEIGHTS), len(faults.WEIGHTS))
    run(tmp_path, 1, plan, tasks_a_round=40)


def test_the_judge_flags_a_run_with_fencing_switched_off(tmp_path):
    def a_holder():
        return min(weather.yard.wait_until(weather.besieged))

    with storm(tmp_path, seed=1, fenced=False) as weather:
        weather.round(10, faults.partition, seconds=2 * works.LEASE, aim=a_holder)
        verdict = weather.verdict()

    assert any(finding.startswith("siege: 3 of 2") for finding in verdict.over_a_limit), verdict
    assert verdict == judge.Verdict(over_a_limit=verdict.over_a_limit)


def test_the_judge_excuses_a_result_that_a_cut_has_delayed(tmp_path):
    with storm(tmp_path, seed=1) as weather:
        yard = weather.yard
        cut = yard.proxy("a").cut_at('"status": "SUCCESS"')
        result = weather.send(works.heavy.s(0).set(on_host="a"))
        assert cut.wait(30)
        yard.wait_until(result.failed, 30)
        yard.proxy("a").heal()
        yard.wait_until(lambda: yard.app.AsyncResult(result.id).successful())
        verdict = weather.verdict()

    assert verdict == judge.Verdict()
    assert verdict.excused == {"two outcomes: a result was in the network at a cut": 1}
