"""For a longer run, set LEDGER_RUNS=1000 and LEDGER_SEED=7. LEDGER_SHRINK=1 shortens a failure."""

import os
from contextlib import closing
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from celery_allot.ledger.shapes import STRATEGIES
from celery_allot.model.errors import LedgerDamaged
from tests.ledger import tour
from tests.ledger.draws import HOSTS
from tests.ledger.machine import LedgerMachine
from tests.ledger.mutations import MUTATIONS
from tests.ledger.rig import SMALL_STEPS

RUNS = int(os.environ.get("LEDGER_RUNS", 5))
SEED = int(os.environ.get("LEDGER_SEED", 1))
# Shrinking a failure takes minutes.
PHASES = [Phase.generate, *[Phase.shrink] * ("LEDGER_SHRINK" in os.environ)]
BOTH_WAYS = pytest.mark.parametrize(
    "edits", [(), SMALL_STEPS], ids=["as shipped", "in small steps"]
)


def take_the_tour(server, edits):
    machine = LedgerMachine(server, edits)
    try:
        for _ in tour.steps(machine):
            machine.check()
    finally:
        machine.teardown()
    return machine.referee.seen


@BOTH_WAYS
def test_a_tour_of_every_transition_breaks_no_rule(ledger_server, edits):
    assert tour.SIGHTS - take_the_tour(ledger_server, edits) == set()


def explore(server, edits, runs, start):
    run_state_machine_as_test(
        seed(start + bool(edits))(lambda: LedgerMachine(server, edits)),
        settings=settings(
            max_examples=runs,
            stateful_step_count=30,
            deadline=None,
            database=None,
            phases=PHASES,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.timeout(0 if "LEDGER_RUNS" in os.environ else 120)
@BOTH_WAYS
def test_no_order_of_calls_breaks_a_rule(ledger_server, edits):
    explore(ledger_server, edits, RUNS, SEED)


def follow(server, edits, stream, start):
    random, machine = Random(start), LedgerMachine(server, edits)
    try:
        for host in HOSTS[: random.choice([1, 1, 2, 3])]:
            sizes = {"slots": random.choice([1, 2, 4, 8]), "cpu": random.choice([2, 4])}
            machine.join({"host": host, "memory": 8, "big": 2, "gpu": ["0"]} | sizes)
        for _ in range(2):
            getattr(machine, stream)(random.random())
    finally:
        machine.teardown()
    return machine.referee.seen


@pytest.mark.timeout(0 if "LEDGER_RUNS" in os.environ else 120)
@BOTH_WAYS
@pytest.mark.parametrize(
    ("stream", "sight"),
    [("churn", "pull"), ("trickle", "resumed"), ("burst", "flush"), ("preempt", "preemption")],
)
def test_a_stream_of_one_kind_breaks_no_rule(ledger_server, edits, stream, sight):
    seen = set()
    for run in range(RUNS):
        seen |= follow(ledger_server, edits, stream, SEED * RUNS + run)
    assert sight in seen


def test_the_scheduler_gets_on_where_its_first_looks_use_up_a_call(ledger_server):
    assert "behind" in follow(ledger_server, SMALL_STEPS, "preempt", 257)


@pytest.mark.timeout(0 if "LEDGER_RUNS" in os.environ else 120)
def test_no_gang_is_left_waiting_in_a_fleet_too_large_for_one_look(ledger_server):
    for run in range(RUNS // 4):
        random, machine = Random(SEED * RUNS + run), LedgerMachine(ledger_server, SMALL_STEPS)
        rig = machine.rig
        with closing(rig), closing(machine.outsider):
            for host in range(8):
                tasks = ["job", "rare"] if random.random() < 0.4 else ["job"]
                rig.join(f"h{host}", tasks, cpu=random.choice([2, 3]), memory=random.choice([1, 4]))
            for _ in range(10):
                places = rig.places(random.randint(2, 3), random.choice(STRATEGIES))
                for place in places if random.random() < 0.5 else [None] * 3:
                    needs = {"cpu": random.choice([1, 2]), "memory": random.choice([1, 1, 3])}
                    rig.send(needs, name=random.choice(["job", "rare"]), gang=place)
                machine.stop_and_store(again=False)
                machine.check()
                machine.end([(random.randrange(40), "failure")] * 2, False)


@pytest.mark.parametrize("complaint", MUTATIONS)
def test_the_machine_notices_a_fault_put_into_the_scripts(ledger_server, complaint):
    with pytest.raises((AssertionError, LedgerDamaged), match=complaint):
        take_the_tour(ledger_server, [MUTATIONS[complaint]])


@pytest.mark.slow
@pytest.mark.timeout(600)
@BOTH_WAYS
def test_a_deeper_run_breaks_no_rule(ledger_server, edits):
    explore(ledger_server, edits, runs=25, start=100)
