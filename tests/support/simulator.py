"""Plays senders and workers, with no Celery, against the real Lua in a real Redis."""

import hashlib
import itertools
from collections import deque
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from msgspec.structs import replace

from celery_allot.ledger import scripts, shapes
from celery_allot.ledger.address import Address
from celery_allot.ledger.client import Client
from celery_allot.ledger.keys import Keys
from celery_allot.ledger.schema.base import Record, raw
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.schema.sending import LeaseId, Place, Reserve, Submission
from celery_allot.ledger.schema.working import (
    Amendment,
    Began,
    Holdings,
    Offer,
    Release,
    Rendezvous,
    Settled,
    Sync,
)
from celery_allot.ledger.transitions import SECOND, Ledger
from celery_allot.model.errors import AllotError
from celery_allot.worker.supervisor.progress import Progress

PORT = 5000
_OF_A_SLOT = ("name", "needs", "devices", "fence")
_NEWS = ("releases", "settled", "returned")
_KIN = ("priority", "parent", "within", "is_awaited")
_CLOCK = ("call('TIME')", "call('TIME') and { 0, tonumber(table.remove(argv)) }")
_TAKE_WAKEUPS = """
local taken = {}
for i, key in ipairs(KEYS) do taken[i] = redis.call('DEL', key) end
return taken
"""


class Call(NamedTuple):
    name: str
    arguments: Record
    messages: tuple[bytes, ...]

    @property
    def submissions(self):
        return [Submission.decode(x) for x in self.messages[1::3] if self.name == "submit"]

    @property
    def releases(self):
        return [Release.decode(x) for x in self.messages if self.name == "sync"]


@cache
def edited(edits):
    """The library, with its time taken from the last argument.

    An edit is a module, such as `store/timers`, and Lua that is put at its end. There it can give
    the module's constants other values, replace its functions, or add to it.
    """
    source = scripts.source()
    for module, more in reversed(edits):
        text = (files("celery_allot.ledger") / "lua" / f"{module}.lua").read_text("utf-8")
        source = source.replace(text, f"{text}do {more}\nend\n")
    assert source.count(_CLOCK[0]) == 1
    return scripts.library(source.replace(*_CLOCK))


class ClockedClient(Client):
    """Time stands still, but for a microsecond with each call, until `now` is changed."""

    def __init__(self, address, keys, edits=()):
        super().__init__(address, keys, timeout=120, patience=0)
        self.edits = tuple(edits)
        self.now = 4_000_000_000 * SECOND
        self.calls = []
        self.before_each = self.after_each = lambda call_or_reply: None

    def run(self, name, arguments, *rest):
        self.calls.append(Call(name, arguments, rest))
        self.before_each(self.calls[-1])
        reply = self.send(self.calls[-1])
        self.after_each(reply)
        return reply

    def send(self, call):
        """Makes a call that nobody records or judges."""
        self.now += 1
        library = edited(self.edits)
        keys = self.keys("meta"), f"{self.keys.outer}meta"
        arguments = call.arguments.encode(), *call.messages, self.now
        command = "FCALL", library.function(call.name), len(keys), *keys, *arguments
        try:
            return self.command(*command)
        except AllotError as error:
            if "Function not found" not in str(error):
                raise
        self.command("FUNCTION", "LOAD", "REPLACE", library.code)
        return self.command(*command)


class Worker:
    """Speaks as worker/supervisor/link.py does. `held` is what it runs, by its own account."""

    def __init__(self, simulator, offer):
        self.simulator, self.ledger = simulator, simulator.ledger
        self.offer, self.id, self.host = offer, offer.id, offer.host
        self.held, self.endings, self.stops = {}, {}, set()
        self.notices = {}
        self.news = {name: [] for name in _NEWS}
        self.finished = deque(maxlen=5000)
        self.grants = []
        """Those of its latest sync."""
        self.closing = self.dead = self.silent = False
        self.fault = None
        self.seq = self.acked = 0
        self.known = replace(self.ledger.join(offer), host=None)
        self._unreleased, self._progress = {}, Progress()

    def sync(self, lose_reply=False, endings=16):
        self.seq += 1
        call = Sync(id=self.id, seq=self.seq, acked=self.acked)
        call.settled, call.returned = self.news["settled"], self.news["returned"]
        call.began, call.amendments = self._progress.began, self._progress.amendments
        call.closing, call.fault = self.closing, self.fault
        call.endings = 0 if self.fault else endings
        relayed = []
        reply, deliveries = self.ledger.sync(
            call, self.news["releases"], lambda *told: relayed.append(told)
        )
        for told in relayed:
            self._check_relay(reply, deliveries, *told)
        self.grants = [each for each in deliveries if each.record.state != "ending"]
        if lose_reply:
            self.news = {name: list(items) for name, items in self.news.items()}
        elif reply.status == "dead":
            self.dead, self.held = True, {}
        elif reply.status == "report":
            self.news = {name: list(items) for name, items in self.news.items()}
            self._progress.repeat()
            self.report()
            return self.sync(endings=endings)
        else:
            self._take(reply, deliveries)
        return reply

    def _check_relay(self, reply, deliveries, ended, token, packed, message):
        """All that a worker takes for granted when it starts a call that it has not read."""
        (release,), (grant,) = self.news["releases"], deliveries
        before, record = self._unreleased[release.uid].record, grant.record
        assert (ended, token, packed, message) == (
            *(before.token, record.token, grant.packed, grant.message),
        )
        assert all(getattr(record, field) == getattr(before, field) for field in _OF_A_SLOT)
        assert message and record.state == "running"
        assert not (grant.doubt or grant.peers or record.affinity or reply.stops or reply.evicted)

    def _take(self, reply, deliveries):
        assert reply.status == "ok"
        self.acked = self.seq
        self.known = replace(self.known, roster=reply.roster, workers=reply.workers)
        for release in self.news["releases"]:
            self.finished += (Release(uid=u, token=t, outcome=o) for u, t, o in release.outcomes())
        self._progress.confirm()
        for release in self.news["releases"]:
            self._progress.forget(release.token)
        self.news = {name: [] for name in _NEWS}
        self._unreleased.clear()
        self.stops |= {stop.token for stop in reply.stops.values() if not stop.notice}
        self.notices = {uid: stop.notice for uid, stop in reply.stops.items() if stop.notice}
        for each in deliveries:
            if each.record.state == "ending":
                self.endings[each.record.uid] = each.record
            else:
                self.held[each.record.uid] = each
                self.simulator.started.append(each.record.uid)

    def report(self):
        call = Holdings(offer=self.offer, known=self.known, acked=self.acked)
        held = [*self.held.values(), *self._unreleased.values()]
        for step in (
            (replace(call, finished=list(self.finished)), []),
            *((call, [grant]) for grant in held),
            (replace(call, tokens=[grant.record.token for grant in held], seq=self.seq), []),
        ):
            reply = self.ledger.report(*step)
            if reply.dead:
                return
            self.stops |= set(reply.refused)
        self.known = replace(self.known, born=reply.born, epoch=reply.epoch)
        self.acked = self.seq

    def lease(self, uid):
        return LeaseId(uid=uid, token=self.held[uid].record.token)

    def begin(self, uid):
        record = self.held[uid].record
        self._progress.add(Began(token=record.token, spends=record.spends))

    def amend(self, uid, label, charge=None):
        made = Amendment(uid=uid, token=self.held[uid].record.token, label=label, charge=charge)
        self._progress.add(made)

    def rendezvous(self, uid, error=None, **news):
        record = self.held[uid].record
        port = PORT if record.rank == 0 else None
        call = Rendezvous(uid=uid, token=record.token, port=port, error=error, **news)
        return self.ledger.rendezvous(call)

    def end(self, uid, outcome="success", **details):
        """The ledger hears of it with the next sync, as it does of the next two."""
        grant = self._unreleased[uid] = self.held.pop(uid)
        release = Release(uid=uid, token=grant.record.token, outcome=outcome, **details)
        release.id = grant.record.id
        self.news["releases"].append(release)

    def hand_back(self, uid):
        self.news["returned"].append(LeaseId(uid=uid, token=self.endings.pop(uid).token))

    def settle(self, uid, again=False):
        token = self.endings.pop(uid).token
        self.news["settled"].append(Settled(uid=uid, token=token, again=again))

    def kill(self, outcome="lost"):
        """As its guard does, once its tasks have stopped."""
        outcomes = {grant.record.token: outcome for grant in self.held.values()}
        outcomes |= {release.token: release.outcome for release in self.news["releases"]}
        self.dead, self.held = True, {}
        self.ledger.deregister(self.id, outcomes)


class Simulator:
    """A task's id is its submission, unless it is given another. Spans of time are in seconds.

    With `edits`, even none, the ledger runs on the clock of a ClockedClient, and else on Redis's.
    """

    def __init__(self, url, namespace="allot", edits=None, period=600):
        address, keys = Address(url), Keys(namespace)
        if edits is None:
            self.client = Client(address, keys, timeout=120)
        else:
            self.client = ClockedClient(address, keys, edits)
        self.ledger = Ledger(self.client)
        self.period = period
        self.offers, self.workers = {}, []
        self.started = []
        """Every submission that a worker was handed, in order."""
        self._numbers = itertools.count(1)

    def name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def add_worker(self, id, host, tasks, queues, labels, knows=(), period=None, **fields):
        knows = [*(f"task:{x}" for x in tasks), *(f"queue:{x}" for x in queues), *knows]
        knows += (f"label:{label}" for label in labels)
        facts = labels, knows, fields.get("time_limits")
        offer = Offer(
            **{"name": f"{id}@{host}", "address": "127.0.0.1", "history": 1000} | fields,
            id=id,
            host=host,
            period=int((period or self.period) * SECOND),
            labels=labels,
            knows=knows,
            profile=hashlib.blake2b(ascii(facts).encode(), digest_size=10).hexdigest(),
        )
        self.offers[id] = offer
        self.workers.append(Worker(self, offer))
        return self.workers[-1]

    def submission(self, bundle, uid=None, whole=None, **fields):
        """`whole` has the fields by which the shape of its gang differs from its own.

        `bundle` may be a list of them, for a list of requests.
        """
        bundle, *alternatives = bundle if isinstance(bundle, list) else [bundle]
        uid = uid or self.name("t")
        kin = {x: fields.pop(x) for x in _KIN if x in fields}
        shape = Shape(kind="task", bundles=[bundle], alternatives=alternatives, **kin)
        shape.priority += shapes.SPARE * fields.pop("preemptible", False)
        shape.affinity = fields.get("affinity")
        if shape.within:
            fields["within"] = replace(shape, **whole or {}).packed()
        for span in ("delay", "expires"):
            if fields.get(span) is not None:
                fields[span] = int(fields[span] * SECOND)
        fields = {"id": uid, "name": bundle.name, "sizes": shape.sizes} | fields
        if fields.pop("varies", False):
            fields["line"] = shapes.varied_line(shape)
        fields["time_limit"] = bundle.time_limit or None
        return Submission(uid=uid, shape=shape.packed(), **fields)

    def submit(self, *submissions, message=None, **options):
        """In one call."""
        messages = [message or f"message of {each.uid}".encode() for each in submissions]
        return self.ledger.submit(list(submissions), messages, **options)

    def send_bundle(self, bundle, **fields):
        submission = self.submission(bundle, **fields)
        verdict = self.submit(submission)
        assert not (verdict.refused or verdict.repeated), verdict
        return submission.uid

    def places(self, size, strategy):
        id = self.name("g")
        return [Place(id=id, rank=rank, size=size, strategy=strategy) for rank in range(size)]

    def reserve_bundles(self, bundles, strategy, uid=None, name="a test", owner=None, **kin):
        """Returns the reservation, or None if it is refused."""
        shape = Shape(kind="reservation", bundles=bundles, strategy=strategy, **kin).packed()
        uid, period = uid or self.name("r"), self.period * SECOND
        call = Reserve(uid=uid, shape=shape, name=name, owner=owner, period=period)
        return None if self.ledger.reserve(call) else uid

    def live(self):
        return [worker for worker in self.workers if not (worker.dead or worker.silent)]

    def settle(self, rounds=300, **options):
        """Every worker syncs once, and again for as long as it is told to or is woken."""
        due = self.live()
        for _ in range(rounds):
            busy = {worker for worker in due if worker.sync(**options).more}
            live = self.live()
            wakeups = [self.client.keys("wakeup", worker.id) for worker in live]
            woken = self.client.command("EVAL", _TAKE_WAKEUPS, len(wakeups), *wakeups)
            due = [x for x, is_woken in zip(live, woken, strict=True) if is_woken or x in busy]
            if not due:
                return
        raise AssertionError("the ledger never comes to rest")

    def wait(self, seconds):
        """Time passes on a clock of its own, and workers keep up their heartbeats."""
        while seconds > 0:
            step = min(seconds, self.period / 5)
            self.client.now += int(step * SECOND)
            self.settle()
            seconds -= step

    def running(self):
        """Submission -> host, by the workers' own account."""
        self.settle()
        return {uid: worker.host for worker in self.workers for uid in worker.held}

    def holder(self, uid):
        return next(worker for worker in self.workers if uid in worker.held)

    def end(self, uid, outcome="success", **details):
        self.settle()
        worker = self.holder(uid)
        worker.end(uid, outcome, **details)
        worker.sync()
        self.settle()

    def endings(self):
        """Submission -> why it ended, for those that workers were handed to store."""
        self.settle()
        return {uid: x.ending.why for worker in self.workers for uid, x in worker.endings.items()}


def line_of(task):
    return task.get("line") or shapes.line_id(raw(task["shape"]))
