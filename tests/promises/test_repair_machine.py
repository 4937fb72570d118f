"""A repair of any state that the ledger's machine reaches keeps all of that machine's rules."""

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import invariant, run_state_machine_as_test

from celery_allot.ledger.repair import repaired
from celery_allot.ledger.schema.repair import RepairCall
from celery_allot.local import RedisServer
from tests.ledger.machine import LedgerMachine
from tests.ledger.test_machine import RUNS, SEED

STEPS_BETWEEN_REPAIRS = 7


class Repairing(LedgerMachine):
    steps = 0

    @invariant()
    def repair_now_and_then(self):
        self.steps += 1
        if self.steps % STEPS_BETWEEN_REPAIRS:
            return
        self.outsider.now = self.rig.client.now
        assert self.outsider.repair(RepairCall(begin=True, force=True))
        self.rig.client.now = self.outsider.now
        assert repaired(self.outsider) == []
        # The referee has not seen the repair. A restart has it start afresh.
        self.saved = self.rig.save()
        self.restart("all")
        self.rig.wait(2)
        self.check()


def test_no_repair_breaks_a_rule():
    with RedisServer() as server:
        run_state_machine_as_test(
            seed(SEED)(lambda: Repairing(server)),
            settings=settings(
                max_examples=RUNS,
                stateful_step_count=30,
                deadline=None,
                database=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            ),
        )
