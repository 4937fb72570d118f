"""The simulator with a clock of its own, a fixed set of labels, and a note of each limit set."""

from copy import copy

from msgspec.structs import replace

from celery_allot.ledger import shapes
from celery_allot.ledger.address import Address
from celery_allot.ledger.schema.labels import LabelSpec
from celery_allot.ledger.schema.operating import NoteServer
from celery_allot.ledger.schema.repair import RepairCall
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.schema.working import Redefined, Refiled
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.amounts import UNIT
from celery_allot.model.host_patterns import matching
from tests.ledger.books import Books
from tests.support.simulator import Call, ClockedClient, Simulator, line_of

PERIOD = 30
LABELS = {
    "slots": LabelSpec(host=True),
    "thread_slots": LabelSpec(host=True),
    "cpu": LabelSpec(host=True),
    "gpu": LabelSpec(host=True),
    "memory": LabelSpec(host=True, size=True),
    "one_per_host:*": LabelSpec(host=True),
    "big": LabelSpec(host=True, limits={"total": 3 * UNIT}),
    "db": LabelSpec(limits={"total": 2 * UNIT}),
    "api": LabelSpec(limits={"total": 4 * UNIT}),
    "tenant:*": LabelSpec(limits={"total": 2 * UNIT}),
    "tenant:z": LabelSpec(limits={"total": 2 * UNIT, "weight": 3 * UNIT}, inherits={"total": True}),
    "geo": LabelSpec(limits={"rate": (2, 5 * SECOND)}),
    "llm": LabelSpec(limits={"budget": (10 * UNIT, 5 * SECOND)}),
    "hooks:*": LabelSpec(limits={"total": UNIT, "ordered": True}),
}
# With these, a handful of tasks and hosts takes the paths that otherwise need thousands.
SMALL_STEPS = (
    ("scheduler/scheduler", "STEPS, OPEN, PAGE = 4, 4, 2"),
    ("scheduler/first_fit", "LOOKAHEAD, SCAN, FEW = 2, 1, 2"),
    ("scheduler/varying", "SINGLY, PAGE = 0, 2"),
    ("scheduler/slots", "BACKLOG_A_CALL, FEW_KEYS = 2, 2"),
    ("scheduler/idle", "STREAK, MOST = 1, 2"),
    ("store/store", "LARGE_FLEET = 2"),
    ("store/inbox", "LEAST_BACKLOG = 1"),
    ("store/journal", "MOST = 3"),
    ("scheduler/entries", "MOST = 2"),
    ("hosts/search", "COMPARED, SCANNED = 1, 1"),
    ("upkeep/roster", "REAP_STEP = 2"),
    ("store/timers", "STEP = 2"),
    ("hosts/workers", "workers.CLAIMS = 2"),
)
_COPY = """
local keys = redis.call('KEYS', '*')
redis.call('SELECT', 1)
redis.call('FLUSHDB')
redis.call('SELECT', 0)
for _, key in ipairs(keys) do redis.call('COPY', key, key, 'DB', 1) end
"""
_WHERE = ("name", "queue", "on_host", "pinned", "code", "strict", "where", "time_limit")
_SPANS = ("lifetime", "time_limit", "time_limits")


def units(amount):
    return amount if amount is None or isinstance(amount, list) else round(amount * UNIT)


def spans(seconds):
    if isinstance(seconds, dict):
        return {name: spans(each) for name, each in seconds.items()}
    return seconds and round(seconds * SECOND)


class Rig(Simulator):
    """Amounts are plain numbers."""

    def __init__(self, server, edits=()):
        self.redis = server.client()
        self.redis.flushall()
        super().__init__(server.url(), edits=edits, period=PERIOD)
        self.caps, self.quotas, self.drained, self.backlogs = {}, {}, set(), {}
        self.client.command("PING")
        # With a library of its own, since its calls would make the rig's forget its records.
        own = (*edits, ("store/store", "-- Of the observer."))
        self.observer = ClockedClient(Address(server.url(1)), self.client.keys, own)
        self.observer.command("PING")
        self._copy = server.client(1)

    def close(self):
        for each in (self.client, self.redis, self.observer, self._copy):
            each.close()

    def observe(self):
        """Gives the observer a copy of the ledger, in which the journal has been followed."""
        self.redis.eval(_COPY, 0)
        self.observer.now = self.client.now - 1
        # It does nothing else, and leaves the inbox as it is.
        self.observer.send(Call("repair", RepairCall(), ()))
        return self.observer

    def has_journal(self):
        return self.redis.hexists(self.client.keys("meta"), "journal")

    def books(self):
        """Looking changes nothing, so a journal goes on."""
        is_copied = self.has_journal() and self.observe()
        return Books(self._copy if is_copied else self.redis, self.client.now)

    def join(
        self, host, tasks=("job",), queues=("celery",), totals=(), code="v1", history=20, **quotas
    ):
        """`code` names its tasks' definitions. `labels` has further ones, by their limits."""
        labels = LABELS | {
            x: replace(LABELS[x], limits={"total": units(total)}) for x, total in totals
        }
        labels |= {x: LabelSpec(limits=limits) for x, limits in quotas.pop("labels", {}).items()}
        offer = {"tags": quotas.pop("tags", {})}
        offer |= {x: spans(quotas.pop(x)) for x in _SPANS if x in quotas}
        quotas = {"slots": 8, "one_per_host:*": 1} | quotas
        return self.add_worker(
            self.name("w"),
            host,
            tasks,
            queues,
            labels,
            knows=[f"definition:{task}.{code}" for task in tasks],
            quotas={label: units(amount) for label, amount in quotas.items()},
            sizes=["memory"],
            address=host,
            history=history,
            **offer,
        )

    def bundle(self, needs, name="job", queue="celery", code=None, strict=False, **where):
        """With `strict`, only a worker that has this `code` may run it."""
        where["definition"] = code and f"{name}.{code}"
        where["requires"] = f"definition:{name}.{code}" if strict else None
        where["time_limit"] = spans(where.get("time_limit"))
        amounts = {label: units(amount) for label, amount in needs.items()}
        sizes = amounts.keys() & {"memory"}
        return shapes.bundle(amounts, sizes, name=name, queue=name and queue, **where)

    def submission(self, bundle, *args, **fields):
        first = bundle[0] if isinstance(bundle, list) else bundle
        ordered = {label: True for label in first.needs if label.startswith("hooks:")}
        return super().submission(bundle, *args, **{"ordered": ordered} | fields)

    def set_rate(self, label, amount, seconds=5):
        kind, scale = ("budget", UNIT) if "budget" in LABELS[label].limits else ("rate", 1)
        limit = amount and (amount * scale, seconds * SECOND)
        self.ledger.set_limit(label, limit, kind)

    def set_weight(self, label, weight):
        self.ledger.set_limit(label, units(weight), "weight")

    def set_max_waiting(self, label, most):
        self.backlogs[label] = most
        self.ledger.set_limit(label, most, "backlog")

    def commands(self):
        """How many Redis has run."""
        return sum(each["calls"] for each in self.redis.info("commandstats").values())

    def amend(self, uid, label, charge=None, **options):
        """With no charge, it releases the label."""
        self.settle()
        self.holder(uid).amend(uid, label, units(charge))
        return self.holder(uid).sync(**options)

    def bundles(self, needs, **where):
        """One for each request, if `needs` is a list of them."""
        return [self.bundle(x, **where) for x in (needs if isinstance(needs, list) else [needs])]

    def send(self, needs, **fields):
        where = {x: fields.pop(x) for x in _WHERE if x in fields}
        return self.send_bundle(self.bundles(needs, **where), **fields)

    def gang(self, members, strategy="strict_spread", **fields):
        places = self.places(len(members), strategy)
        return [self.send(members[place.rank], gang=place, **fields) for place in places]

    def reserve(self, bundles, strategy="strict_spread", **fields):
        parts = [self.bundle(needs, name=None) for needs in bundles]
        return self.reserve_bundles(parts, strategy, **fields)

    def redefined(self, shape, needs, **where):
        """The change that gives a task of this shape other needs."""
        old = Shape.decode(shape)
        bundle = self.bundle(needs, **{x: getattr(old.bundles[0], x) for x in _WHERE[:4]} | where)
        bundle.time_limit = old.bundles[0].time_limit
        new = replace(old, bundles=[bundle], alternatives=[])
        return Redefined(shape=new.packed(), sizes=bundle.sizes)

    def refiled(self, task, needs, **where):
        new = self.redefined(task["shape"], needs, **where)
        made = Refiled(uid=task["uid"], was=line_of(task), shape=new.shape, sizes=new.sizes)
        return replace(made, ordered={x: True for x in needs if x.startswith("hooks:")})

    def set_limit(self, label, amount, host=None):
        limits, key = (self.caps, label) if host is None else (self.quotas, (host, label))
        limits[key] = units(amount)
        if amount is None:
            del limits[key]
        if host is None:
            self.ledger.set_limit(label, units(amount))
        else:
            self.ledger.set_quota(label, units(amount), host)

    def live_quota(self, host, label):
        patterns = matching((at for at, each in self.quotas if each == label), host)
        return self.quotas[patterns[0], label] if patterns else None

    def drain(self, host, drained=True):
        (self.drained.add if drained else self.drained.discard)(host)
        if not self.ledger.drain(host, drained):
            self.drained.discard(host)

    def lease(self, uid):
        return self.holder(uid).lease(uid)

    def rendezvous(self, uid, error=None):
        return self.holder(uid).rendezvous(uid, error)

    def save(self):
        dumps = {key: (self.redis.dump(key), self.redis.pttl(key)) for key in self.redis.keys("*")}
        return dumps, *map(copy, (self.caps, self.quotas, self.drained, self.backlogs))

    def restart(self, saved):
        """Redis comes back as another server, with what `save` returned, or (None) empty."""
        dumps, *notes = saved or ({}, {}, {}, set(), {})
        self.caps, self.quotas, self.drained, self.backlogs = map(copy, notes)
        self.redis.flushall()
        for key, (dump, lifetime) in dumps.items():
            self.redis.restore(key, max(lifetime, 0), dump)
        self.client.server["run_id"] = self.name("server")
        self.client.run("note_server", NoteServer(run=self.client.server["run_id"]))


def overtakers(rig, big, small, spare=None, **fields):
    """Keeps small tasks coming, and all but `spare` ending. Returns how many beat `big`."""
    later = []
    for _ in range(40):
        later += [rig.send(needs, **fields) for needs in small]
        if big in (running := rig.running()):
            return len(set(later) & set(rig.started))
        rig.end(min(running.keys() - {spare}, key=rig.started.index))
    raise AssertionError("it starved")
