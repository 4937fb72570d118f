"""The simulator in a user's terms: settings, amounts such as "8GB", Redis's clock, and reports."""

import time

import msgspec

from celery_allot.ledger import shapes
from celery_allot.ledger.schema.base import unpack
from celery_allot.ledger.schema.labels import LabelSpec
from celery_allot.ledger.schema.requests import Shape, Within
from celery_allot.ledger.schema.tasks import Report
from celery_allot.ledger.schema.working import Settled
from celery_allot.model.amounts import UNIT, parse_amount
from celery_allot.model.quotas import host_quotas
from celery_allot.model.settings import Settings
from celery_allot.reports import Views
from tests.support.simulator import Simulator

LABELS = {
    "db": {"total": 2},
    "big_ram": {"per_host": 1},
    "tenant:*": {"total": 1},
    "geocoder": {"rate": "2/h"},
}
TASK = "shop.report"


def units(needs):
    return {x: parse_amount(amount, size=None, what=x).units for x, amount in needs.items()}


def bundle(needs, name=TASK, queue="celery", **where):
    sizes = [label for label in needs if label == "memory"]
    return shapes.bundle(units(needs), sizes, name=name, queue=name and queue, **where)


def gang_shape(members, strategy="strict_spread"):
    return Shape(kind="gang", bundles=[bundle(needs) for needs in members], strategy=strategy)


def until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still not true after {timeout} s."
        time.sleep(0.01)
    return value


class Scene:
    """A task's id is also its submission, and a worker's id is its node name."""

    def __init__(self, url, namespace="allot", labels=LABELS, hosts=None, edits=None):
        self.settings = Settings.load({"allot_labels": labels, "allot_hosts": hosts}.get)
        self.simulator = Simulator(url, namespace, edits)
        self.client, self.ledger = self.simulator.client, self.simulator.ledger
        self.views = Views(self.client, self.settings)
        self.workers = {}

    @property
    def leases(self):
        """Submission -> its record as a dict, for every task that runs."""
        held = (entry for worker in self.workers.values() for entry in worker.held.items())
        return {uid: unpack(grant.packed) for uid, grant in held}

    def join(self, host, tasks=(TASK,), queues=("celery",), name="w", period=600, **quotas):
        flags = [f"{label}={amount}" for label, amount in quotas.items()]
        given = host_quotas(self.settings, host, flags, {"cpu": 4 * UNIT})
        if not any(flag.startswith("thread_slots=") for flag in flags):
            # As for a worker that has no task which runs in a thread.
            del given.amounts["thread_slots"]
        labels = {label: LabelSpec.of(x, bool(x.size)) for label, x in self.settings.labels.items()}
        node = f"{name}@{host}"
        offer = {"name": node, "quotas": dict(given.amounts), "sizes": sorted(given.sizes)}
        worker = self.simulator.add_worker(
            node, host, tasks, queues, labels, period=period, **offer
        )
        self.workers[node] = worker
        return worker

    def leave(self, host, outcome="unstarted"):
        """Its worker goes, and what ran there ends with `outcome`."""
        self.workers.pop(f"w@{host}").kill(outcome)

    def send(self, needs, id=None, name=TASK, queue="celery", on_host=None, **fields):
        """`delay` and `expires` are in microseconds."""
        if isinstance(fields.get("within"), dict):
            fields["within"] = msgspec.convert(fields["within"], Within)
        spans = {x: fields.pop(x) for x in ("delay", "expires") if x in fields}
        id = id or self.simulator.name("task-")
        fields = {"uid": id, "id": id} | fields
        made = self.simulator.submission(bundle(needs, name, queue, on_host=on_host), **fields)
        # With no shape to hold against its lender, it waits even if it could never run.
        verdict = self.simulator.submit(msgspec.structs.replace(made, within=None, **spans))
        assert not (verdict.refused or verdict.repeated), verdict
        return id

    def send_gang(self, members, strategy="strict_spread", sent=None):
        places = self.simulator.places(len(members), strategy)[:sent]
        return [self.send(members[place.rank], gang=place) for place in places]

    def reserve(self, bundles, strategy="strict_spread"):
        id, parts = self.simulator.name("reservation-"), [bundle(x, name=None) for x in bundles]
        assert self.simulator.reserve_bundles(parts, strategy, id, "shop.trial")
        return id

    def sync(self, node, closing=False, fault=None, settled=(), endings=0):
        """Each of `settled` is a submission, its token, and whether it runs again."""
        worker = self.workers[node]
        worker.closing, worker.fault = worker.closing or closing, fault
        worker.news["settled"] += (Settled(uid=s, token=t, again=a) for s, t, a in settled)
        return worker.sync(endings=endings)

    def set_limit(self, label, units, host=None):
        if host is None:
            self.ledger.set_limit(label, units)
        else:
            self.ledger.set_quota(label, units, host)

    def claim(self):
        """Every worker starts what it is granted, until the ledger has nothing left to do."""
        self.simulator.settle(rounds=10**6, endings=0)

    def run(self, needs, **fields):
        id = self.send(needs, **fields)
        self.claim()
        assert id in self.leases
        return id

    def end(self, id, outcome="success", report=None):
        worker = self.simulator.holder(id)
        worker.end(id, outcome, report=msgspec.convert(report, Report | None))
        worker.sync(endings=0)

    def kinds(self, id):
        return [reason.kind for reason in self.views.why(id).reasons]
