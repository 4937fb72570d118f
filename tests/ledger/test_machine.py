"""LEDGER_RUNS=2000 LEDGER_SEED=7 pytest --timeout=0 tests/ledger/test_machine.py runs longer."""

import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.ledger.machine import SMALL_STEPS, LedgerMachine

RUNS = int(os.environ.get("LEDGER_RUNS", 25))
SEED = int(os.environ.get("LEDGER_SEED", 1))


def explore(redis, edits, runs, seed_, phases=(Phase.generate,)):
    seen = set()
    run_state_machine_as_test(
        seed(seed_)(lambda: LedgerMachine(redis, edits, seen)),
        settings=settings(
            max_examples=runs,
            stateful_step_count=40,
            deadline=None,
            database=None,
            phases=phases,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )
    return seen


@pytest.mark.parametrize("edits", [(), SMALL_STEPS], ids=["as shipped", "in small steps"])
def test_no_order_of_calls_breaks_a_rule(ledger_redis, edits):
    seen = explore(ledger_redis[1], edits, RUNS, SEED)
    print(seen)
