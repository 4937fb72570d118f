"""A longer run: LEDGER_RUNS=1000 LEDGER_SEED=7 pytest tests/ledger/test_machine.py"""

import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.errors import FlakyFailure
from hypothesis.stateful import run_state_machine_as_test

from tests.ledger.machine import SMALL_STEPS, LedgerMachine

RUNS = int(os.environ.get("LEDGER_RUNS", 10))
SEED = int(os.environ.get("LEDGER_SEED", 1))
# Shrinking a failure takes minutes, so only a run that was asked for does it.
PHASES = [Phase.generate, *[Phase.shrink] * ("LEDGER_RUNS" in os.environ)]

# What the machine must notice, and a fault in the Lua that causes it.
MUTATIONS = {
    "over the cap": ("return spec.total - usage.used -", "return spec.total -"),
    "waits, but could run": ("  wakes.freed(host, task.needs, slots_were_short)\n", ""),
    "usage is not the sum": (
        "usage.used + sign * amount",
        "usage.used + amount",
    ),
}


def explore(redis, edits, runs, phases, offset=0):
    seen = set()
    run_state_machine_as_test(
        seed(SEED + offset)(lambda: LedgerMachine(redis, edits, seen)),
        settings=settings(
            max_examples=runs,
            stateful_step_count=30,
            deadline=None,
            database=None,
            phases=phases,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )
    return seen


@pytest.mark.timeout(0 if "LEDGER_RUNS" in os.environ else 600)
@pytest.mark.parametrize("edits", [(), SMALL_STEPS], ids=["as shipped", "in small steps"])
def test_no_order_of_calls_breaks_a_rule(ledger_redis, edits):
    unseen = {"ending", "hold", "gang", "reservation", "lender", "devices", "recovery"}
    # What a seed yields changes with Hypothesis's release, so it goes on until it has met them all.
    for offset in range(10):
        unseen -= explore(ledger_redis[1], edits, RUNS, PHASES, offset)
        if not unseen:
            return
    pytest.fail(f"no run came across {unseen}")


@pytest.mark.parametrize("complaint", MUTATIONS)
def test_the_machine_notices_a_fault_put_into_the_scripts(ledger_redis, complaint):
    # Redis picks set members at random, so Hypothesis's replay of a failure may take another path.
    with pytest.raises((AssertionError, FlakyFailure)) as caught:
        explore(ledger_redis[1], [MUTATIONS[complaint]], 200, [Phase.generate])
    failures = getattr(caught.value, "exceptions", [caught.value])
    assert any(complaint in str(failure) for failure in failures)
