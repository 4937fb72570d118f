"""A longer run: LEDGER_RUNS=1000 LEDGER_SEED=7 pytest tests/ledger/test_machine.py"""

import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.ledger.machine import SMALL_STEPS, LedgerMachine

RUNS = int(os.environ.get("LEDGER_RUNS", 12))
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


def explore(redis, edits, runs, phases):
    seen = set()
    run_state_machine_as_test(
        seed(SEED)(lambda: LedgerMachine(redis, edits, seen)),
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
    seen = explore(ledger_redis[1], edits, RUNS, PHASES)
    assert seen >= {"running", "ending", "hold", "gang", "reservation", "lender", "devices"}


@pytest.mark.parametrize("complaint", MUTATIONS)
def test_the_machine_notices_a_fault_put_into_the_scripts(ledger_redis, complaint):
    with pytest.raises(AssertionError, match=complaint):
        explore(ledger_redis[1], [MUTATIONS[complaint]], 200, [Phase.generate])
