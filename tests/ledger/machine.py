"""A state machine over every transition. The rules are checked after each single script."""

import sys
from contextlib import closing
from functools import partial
from random import Random

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from msgspec.structs import replace

from celery_allot.ledger.keys import Keys
from celery_allot.ledger.repair import audit
from celery_allot.ledger.schema.requests import Shape, Within
from celery_allot.ledger.schema.sending import Outcome
from celery_allot.ledger.schema.tasks import Report, Terms
from celery_allot.ledger.schema.working import Release
from celery_allot.ledger.shapes import STRATEGIES
from celery_allot.ledger.totals import catch_up
from celery_allot.model.labels import family
from tests.ledger.conformity import CHECK_REMEMBERED, check_reply
from tests.ledger.draws import (
    AMOUNTS,
    CHOICES,
    CODES,
    HOSTS,
    KINS,
    PAUSABLE,
    PLAIN,
    SERVICES,
    SHARED,
    VARYING,
    clusters,
    kins,
    mostly,
    needs,
    offers,
    one_of,
    options,
    picks,
    several,
    wheres,
)
from tests.ledger.oracle import Oracle
from tests.ledger.referee import Referee
from tests.ledger.rig import LABELS, PERIOD, Rig
from tests.support.simulator import ClockedClient, line_of

FINAL = ("success", "failure", "retry", "ignored", "revoked", "skipped")
KEPT = {"slots", "thread_slots", "memory"}


def pick(things, number):
    things = list(things)
    return things[number % len(things)] if things else None


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self, server, edits=()):
        super().__init__()
        self.rig = Rig(server, (*edits, CHECK_REMEMBERED))
        self.referee = Referee(self.rig)
        self.rig.observer.after_each = partial(check_reply, "audit")
        self.outsider = ClockedClient(self.rig.client.address, Keys("allot"))
        """For calls that the referee does not judge."""
        self.outsider.command("PING")
        self.owed, self.finished = set(), set()
        self.reservations, self.parents, self.starts = [], {}, []
        self.saved, self.restarted = None, -1
        self.spent = {}

    @property
    def books(self):
        return self.referee.books

    def _holdings(self):
        return [(worker, uid) for worker in self.rig.live() for uid in worker.held]

    def _kin(self, kind, number):
        """How a request is related to something that runs or is reserved."""
        if kind == "reservation" and self.reservations:
            return {"within": Within(uid=pick(self.reservations[-2:], number))}
        holding = pick(self._holdings(), number)
        if not holding or kind not in ("parent", "lease"):
            return {}
        lease = self.rig.lease(holding[1])
        self.parents.setdefault(lease.uid, lease.token)
        within = Within(uid=lease.uid, token=lease.token)
        return {"parent": lease.uid} if kind == "parent" else {"within": within}

    def _submit(self, bundle, count=1, **fields):
        """Sends `count` of them in one call. Returns whether they were taken."""
        if "unique" in fields:
            return sum(self._submit_unique(bundle, **fields) for _ in range(count)) == count
        made = [self.rig.submission(bundle, **fields) for _ in range(count)]
        room = self._room_in_backlog(made[0])
        refused = self.rig.submit(*made, is_refusable=room is not None).refused
        self._take_inbox()
        taken = [each.uid for each in made if each.uid in self.books.tasks]
        if refused and refused.why != "backlog":
            assert not taken
        else:
            assert taken == [each.uid for each in made[:room]], "a backlog is misjudged"
            assert bool(refused) == (len(taken) < count)
            self.referee.seen |= {"full backlog"} if refused else set()
        self.owed.update(taken)
        return not refused

    def _take_inbox(self):
        """Any call begins with this, but as a call of its own it can be judged."""
        self.referee.note_push()
        if self.books.pushed():
            assert self.rig.client.flush() and not self.books.pushed()

    def _room_in_backlog(self, made):
        """How many such calls `max_waiting` admits in one submit, if it applies to them."""
        rooms = []
        for label in Shape.decode(made.shape).bundles[0].needs:
            own, shared = (self.rig.backlogs.get(x) for x in (label, family(label)))
            if (own or shared) and "spec" in self.books.records("labels").get(family(label), ()):
                rooms.append(max((own or shared) - self.books.waiting_for(label), 0))
        joins_line = not (made.delay or made.gang or made.id in self.books.timers("revoke"))
        return min(rooms) if rooms and joins_line and not made.after else None

    def _submit_unique(self, bundle, **fields):
        rivals = self.books.in_state("delayed", "waiting", "granted").values()
        made = self.rig.submission(bundle, continues="after" in fields, **fields)
        made.is_anonymous &= not made.continues
        made.terms = Terms(stores=True)
        refused = self.rig.submit(made).refused
        if not refused and (made.uid in self.books.tasks or "id" not in fields):
            self.owed.add(made.uid)
        elif refused and refused.why == "duplicate":
            assert made.is_anonymous and made.uid not in self.books.tasks
            assert refused.first in {x["id"] for x in rivals}, "the first does not wait"
        return not refused

    @initialize(
        offers=clusters,
        repeating=mostly(False, True),
    )
    def start(self, offers, repeating):
        self.referee.repeating = repeating
        for offer in offers:
            self.rig.join(**offer)

    @rule(offer=offers)
    def join(self, offer):
        if len(self.rig.live()) < 5:
            self.rig.join(**offer)

    @rule(
        calls=st.lists(
            st.tuples(needs, wheres, options, st.integers(1, 4)), min_size=1, max_size=4
        ),
        kin=kins,
        number=picks,
    )
    def send(self, calls, kin, number):
        for wanted, where, fields, count in calls:
            self._submit(
                self.rig.bundle(wanted, **where), count, **fields, **self._kin(kin, number)
            )

    @rule(seed=st.integers(0, 10**6))
    def merge(self, seed):
        """A stream of calls with two unique keys, among retries, outcomes and revokes."""
        random = Random(seed)
        for _ in range(8):
            fields = {"unique": random.choice("kj"), "listens": True}
            fields |= random.choice([{}, {"delay": 3}, {"expires": 4}, {"priority": 1}])
            wanted, number = random.choice([{"db": 2}, {"hooks:a": 1}]), random.randrange(40)
            self.send([(wanted, {}, fields, random.randint(1, 2))], None, 0)
            worker, uid = pick(self._holdings(), number) or (None, None)
            step = random.choice(["retry", "share", "again", "success", "revoke", "settle"])
            if step == "revoke":
                self.revoke(number, None, False)
            elif step == "settle" or not worker:
                self.stop_and_store(again=True)
            else:
                if step == "retry":
                    self.retry(number, wanted, False, fields)
                elif step == "share" and (party := worker.held[uid].record.party):
                    self.rig.ledger.share(party, Outcome(state="SUCCESS"))
                self.end([(number, "success" if step == "share" else step)], False)
            self.check()

    def _followers(self, uids):
        """Those merged into any of these, at any remove."""
        parties = {self.books.tasks[uid].get("party") for uid in uids} - {None}
        found = {uid for uid, task in self.books.tasks.items() if task.get("into") in parties}
        return found and found | self._followers(found)

    @rule(seed=st.integers(0, 10**6))
    def contend(self, seed):
        """A stream of requests for a few labels, among endings: this is what makes hold-backs."""
        random = Random(seed)
        labels = random.sample(sorted(dict(AMOUNTS)), 3)
        amounts = [pair for pair in AMOUNTS if pair[0] in labels]
        for _ in range(5):
            wanted = [dict(random.choices(amounts, k=random.randint(1, 2))) for _ in range(3)]
            number, kin = random.randrange(40), random.choice([None] * 6 + list(KINS))
            if random.random() < 0.2:
                self.send_gang(wanted[:2], random.choice(STRATEGIES), {}, kin, number, "whole")
            else:
                self.send([(needs, {}, {}, 1) for needs in wanted], kin, number)
            self.check()
            self.end([(number + n, "success") for n in range(random.randint(1, 2))], False)
            self.check()

    @rule(seed=st.integers(0, 10**6))
    def contend_in_time(self, seed):
        """As `contend`, with time limits and lists of requests."""
        random = Random(seed)
        labels = ["cpu", *random.sample(["memory", "gpu", "db", "api", "geo"], 2)]
        amounts = [pair for pair in AMOUNTS if pair[0] in labels]
        for _ in range(6):
            for _ in range(3):
                wanted = [dict(random.choices(amounts, k=2)) for _ in range(random.randint(1, 2))]
                limit = random.choice([None, 1, 1, 3, 9, 30, 30])
                self.send_list(wanted, limit, random.choice([None] * 8 + ["parent", "lease"]))
            if random.random() < 0.2:
                self.send_gang([{"cpu": 2}] * 2, random.choice(STRATEGIES), {}, None, 0, "whole")
            self.check()
            self.rig.wait(random.choice([0, 0, 2]))
            self.end([(random.randrange(40), "success")], False)
            self.check()

    def send_list(self, wanted, time_limit=None, kin=None, **fields):
        self._submit(self.rig.bundles(wanted, time_limit=time_limit), **self._kin(kin, 0), **fields)

    @rule(seed=st.integers(0, 10**6))
    def choose_among_services(self, seed):
        """Lists with time limits, keys and affinity, among all that running tasks can do."""
        random = Random(seed)
        choices = random.sample(CHOICES, 5)
        kinds = [[dict([x]) for x in random.sample(choices, size)] for size in (1, 1, 2, 2, 3)]
        for _ in range(6):
            for kind in random.choices(kinds, k=3):
                shared, number = random.choice(SHARED), random.randrange(40)
                self.send_list(
                    [each | shared for each in kind],
                    random.choice([None, None, 1, 9]),
                    random.choice([None] * 8 + list(KINS)),
                    affinity=random.choice([None, "x", "y"]),
                )
            if random.random() < 0.2:
                members = [{"gpu": random.choice([0.25, 0.5, 1])} for _ in range(2)]
                self.send_gang(members, "pack", {"affinity": "x"}, None, 0, "whole")
            random.choice(
                [
                    partial(self.retry, number, kind[0] | shared, True, {}),
                    partial(self.amend, number, random.choice([None, None, 0]), False),
                    partial(self.pause, random.choice(PAUSABLE), 1),
                    partial(self.end, [(number, random.choice(["again", "died"]))], False),
                    partial(self.wait, 3),
                ]
            )()
            self.check()
            self.end([(number, "success")], False)
            self.check()

    @rule(seed=st.integers(0, 10**6))
    def churn(self, seed):
        """A backlog of a few plain kinds that ends some at a time, so that slots pull."""
        random = Random(seed)
        shared = random.choice(PLAIN)
        for _ in range(random.randint(1, 3)):
            more = random.choice([{}, {}, *PLAIN, *({f"tenant:{key}": 1} for key in "xxyyz")])
            fields = {"priority": 1} if random.random() < 0.1 else {}
            where = random.choice([{}] * 5 + [{"time_limit": 9}])
            self.send([(more | shared, where, fields, random.randint(4, 10))], None, 0)
        for _ in range(8):
            first = random.randrange(40)
            if random.random() < 0.3:
                self._disturb(random, first)
            outcomes = random.choices(["success"] * 8 + ["failure", "died"], k=random.randint(1, 3))
            self.end([(first, outcome) for outcome in outcomes], random.random() < 0.15)
            self.check()

    @rule(seed=st.integers(0, 10**6))
    def burst(self, seed):
        """Calls of two kinds that come singly and some twice, so that lines grow and run dry."""
        random = Random(seed)
        kinds = [random.choice(PLAIN) | random.choice([{}, {"tenant:x": 1}]) for _ in range(2)]
        for _ in range(5):
            self.send([(random.choice(kinds), {}, {}, 1)] * random.randint(1, 6), None, 0)
            made = [self.rig.submission(self.rig.bundle(x)) for x in random.choices(kinds, k=3)]
            made[2].id = random.choice([made[2].id] * 4 + [made[0].id])
            for each in random.choices(made, k=4):
                self.owed |= set() if self.rig.submit(each).refused else {each.uid}
                self.referee.note_push()
                self.saved = self.rig.save() if random.random() < 0.1 else self.saved
                if random.random() < 0.5 or not self.books.pushed():
                    self._take_inbox()
            self._take_inbox()
            if random.random() < 0.3:
                self._disturb(random, random.randrange(40))
            self.end([(0, "success")] * random.randint(1, 3), False)
            self.check()

    @rule(seed=st.integers(0, 10**6))
    def trickle(self, seed):
        """Calls of one kind that come one by one and end at once, so that slots idle."""
        random = Random(seed)
        wanted = random.choice(PLAIN) | random.choice([{}, {}, {"tenant:x": 1}])
        for turn in range(16):
            self.send([(wanted, {}, {}, random.choice([1] * 6 + [2]))], None, 0)
            if turn > 8 and random.random() < 0.3:
                self._disturb(random, random.randrange(40))
            self.end([(0, "success")] * random.choice([1, 1, 2]), random.random() < 0.1)
            if turn > 8 and random.random() < 0.3:
                self._disturb(random, random.randrange(40))
            self.check()

    def _disturb(self, random, number):
        random.choice(
            [
                partial(self.revoke, number, None, False),
                partial(self.retry, number, {"cpu": 1}, False, {}),
                partial(self.amend, number, random.choice([None, 2]), False),
                partial(self.send, [(random.choice(PLAIN), {}, {}, 2)], "lease", number),
                partial(self.send, [({"cpu": 4}, {}, {}, 1)], None, 0),
                partial(self.pause, random.choice(PAUSABLE), 1),
                partial(self.set_cap, "db", random.choice([1, None])),
                partial(self.drain, random.choice(HOSTS), random.random() < 0.5),
                partial(self.restart, random.choice(["all", "some"])),
                partial(self.deliver_an_old_call, number),
                partial(self.wait, random.choice([0.1, 2, 5])),
            ]
        )()

    @rule(seed=st.integers(0, 10**6))
    def preempt(self, seed):
        """Preemptible calls and gangs fill the room, and others come for it."""
        random = Random(seed)
        labels = ["cpu", *random.sample(["gpu", "memory", "db", "api", "tenant:x", "llm"], 2)]
        amounts = [pair for pair in AMOUNTS if pair[0] in labels]
        for turn in range(12):
            fields = {"preemptible": turn < 6 or random.random() < 0.3}
            wanted = [dict(random.choices(amounts, k=random.randint(1, 2))) for _ in range(2)]
            if (draw := random.random()) < 0.15:
                self.send_gang(wanted, random.choice(STRATEGIES), fields, None, 0, "whole")
            elif draw < 0.3:
                self.send_list(wanted, **fields)
            else:
                fields["varies"] = draw < 0.45
                self.send([(wanted[0], {}, fields, random.choice([1, 1, 3]))], None, 0)
            self.rig.settle()
            if random.random() < 0.15:
                self._disturb(random, random.randrange(40))
            self.check()
            noticed = [(x, uid) for x, uid in self._holdings() if uid in x.notices]
            for worker, uid in random.sample(noticed, min(len(noticed), random.randint(0, 2))):
                self._end(worker, uid, random.choice(["moved"] * 4 + ["success", "died"]))
                worker.sync(random.random() < 0.1)
            self.rig.wait(random.choice([0, 0.6]))
            self.check()

    @rule(seed=st.integers(0, 10**6))
    def vary(self, seed):
        """Calls and lists whose amounts differ each time, so that they share lines."""
        random = Random(seed)
        labels = random.sample(sorted(VARYING), 3)
        kinds = [[random.sample(labels, random.randint(1, 2)) for _ in range(n)] for n in (1, 1, 2)]
        for _ in range(6):
            for kind in random.choices(kinds, k=3):
                key = random.choice([{}, {}, {"tenant:x": 1}, {"tenant:y": 1}])
                wanted = [{x: random.choice(VARYING[x]) for x in some} | key for some in kind]
                self.send_list(wanted, varies=True)
            self.check()
            self.rig.wait(random.choice([0, 0, 2]))
            self.end([(random.randrange(40), random.choice(["success"] * 3 + ["again"]))], False)
            self.check()

    @rule(number=picks, amount=one_of([1, 0.5]), lender=one_of(["lease", "reservation"]))
    def borrow(self, number, amount, lender):
        kin = self._kin(lender, number)
        record = self.books.tasks.get(kin["within"].uid if kin else None, {})
        record = self.books.tasks.get(record.get("members", [None])[0], record)
        if label := pick(sorted(set(record.get("needs", ())) - {"slots", "thread_slots"}), number):
            for _ in range(2):
                self._submit(self.rig.bundle({label: amount}), **kin)

    @rule(
        members=several,
        strategy=one_of(STRATEGIES),
        options=options,
        kin=kins,
        number=picks,
        ending=mostly("whole", "abandoned", "unfinished"),
    )
    def send_gang(self, members, strategy, options, kin, number, ending):
        bundles = [self.rig.bundle(needs) for needs in members]
        places = self.rig.places(len(members), strategy)
        whole = {"kind": "gang", "strategy": strategy, "bundles": bundles}
        fields = options | self._kin(kin, number) | {"whole": whole}
        sent = all(
            self._submit(bundle, gang=places[rank], **fields)
            for rank, bundle in enumerate(bundles if ending == "whole" else bundles[:-1])
        )
        if not sent or ending == "abandoned":
            self.rig.ledger.abandon(places[0].id, "the sender gave up")

    @rule(bundles=several, strategy=one_of(STRATEGIES), kin=kins, number=picks, owned=st.booleans())
    def reserve(self, bundles, strategy, kin, number, owned):
        holding = owned and pick(self._holdings(), number)
        owner = self.rig.lease(holding[1]) if holding else None
        if uid := self.rig.reserve(bundles, strategy, owner=owner, **self._kin(kin, number)):
            self.reservations.append(uid)

    @rule(number=picks, close=st.booleans())
    def renew_or_close(self, number, close):
        uid = pick(self.reservations, number)
        if uid and close:
            self.rig.ledger.unreserve(uid)
        elif uid:
            self.rig.ledger.renew(uid, PERIOD)

    @rule(number=picks, lose_reply=st.booleans())
    def sync(self, number, lose_reply):
        if worker := pick(self.rig.live(), number):
            worker.sync(lose_reply)

    @rule(
        ends=st.lists(
            st.tuples(
                picks, mostly("success", "failure", "died", "lost", "unstarted", "again", "moved")
            ),
            min_size=1,
            max_size=4,
        ),
        lose_reply=mostly(False, True),
    )
    def end(self, ends, lose_reply):
        self.rig.settle()
        told = {}
        for number, outcome in ends:
            if holding := pick(self._holdings(), number):
                self._end(*holding, outcome)
                told[holding[0].id] = holding[0]
        for worker in told.values():
            worker.sync(lose_reply)

    def _may_start(self, worker, uid):
        record = worker.held[uid].record
        return not record.gang or record.token in self.referee.ports

    def _arrive(self, worker, uid):
        if worker.rendezvous(uid).regroup:
            worker.end(uid, "unstarted")

    def _end(self, worker, uid, outcome, redefined=None):
        """A member that has yet to start can only arrive, if the outcome is one of its body."""
        record = worker.held[uid].record
        if outcome in ("success", "again", "moved") and not self._may_start(worker, uid):
            self._arrive(worker, uid)
            if uid not in worker.held or not self._may_start(worker, uid):
                return
        if outcome == "unstarted" and record.token in {*self.referee.ports, *self.spent}:
            outcome, redefined = "lost", None
        if record.spends and outcome != "unstarted" and self._may_start(worker, uid):
            self._begin(worker, uid)
        if record.gang and outcome == "success" and worker.rendezvous(uid, finishes=True).regroup:
            outcome = "moved"
        report = Report(ran=0.1, is_cold=record.token % 3 == 0, began=record.token % 2)
        worker.end(uid, outcome, redefined=redefined, report=report)
        if outcome in FINAL:
            assert uid not in self.finished or self.restarted >= 0, f"{uid} has two outcomes"
            self.finished.add(uid)
            self.owed.discard(uid)

    def _begin(self, worker, uid):
        token, (most, period) = worker.held[uid].record.token, LABELS["geo"].limits["rate"]
        if token not in dict(self.starts):
            worker.begin(uid)
            now = self.rig.client.now
            self.starts.append((token, now))
            needs = worker.held[uid].record.needs
            self.spent[token] = {"geo": int("geo" in needs), "llm": needs.get("llm", 0)}
            recent = [self.spent[each] for each, at in self.starts if at > now - period]
            for label, limit in (("geo", most), ("llm", LABELS["llm"].limits["budget"][0])):
                total = sum(each[label] for each in recent)
                assert total <= limit or self.restarted >= 0, f"too much {label} in one period"

    @rule(number=picks, charge=one_of([None, None, 0, 2, 12]), lose_reply=mostly(False, True))
    def amend(self, number, charge, lose_reply):
        """A task releases one of its labels, or settles its budget."""
        self.rig.settle()
        choices = [
            (worker, uid, label)
            for worker, uid in self._holdings()
            for label in sorted(worker.held[uid].record.needs.keys() - KEPT)
            if self._may_start(worker, uid) and (charge is None or label == "llm")
        ]
        if choice := pick(choices, number):
            worker, uid, label = choice
            self._begin(worker, uid)
            if charge is not None:
                spent = self.spent[worker.held[uid].record.token]
                spent["llm"] = min(spent["llm"], charge * 10**6)
            self.rig.amend(uid, label, charge, lose_reply=lose_reply)

    @rule(label=one_of(PAUSABLE), seconds=one_of([None, 1, 6, "lift", "lift"]))
    def pause(self, label, seconds):
        if seconds == "lift":
            self.rig.ledger.unpause(label)
        else:
            self.rig.ledger.pause(label, seconds)

    @rule(change=one_of([("geo", 1), ("geo", None), ("llm", 4), ("llm", None)]))
    def set_rate(self, change):
        self.rig.set_rate(*change)

    @rule(seed=st.integers(0, 10**6))
    def call_a_service(self, seed):
        """Calls with budgets and ordered keys, among retries, amendments, pauses and time."""
        random = Random(seed)
        for _ in range(6):
            wanted, number = (
                dict(random.sample(SERVICES, random.randint(1, 2))),
                random.randrange(40),
            )
            fields = random.choice([{}, {}, {}, {"priority": 1}, {"delay": 3}, {"expires": 4}])
            self.send([(wanted, {}, fields, random.randint(1, 2))], None, 0)
            random.choice(
                [
                    partial(self.retry, number, wanted, False, fields),
                    partial(self.amend, number, random.choice([None, None, 0, 12]), False),
                    partial(self.pause, random.choice(PAUSABLE), 1),
                    partial(self.end, [(number, random.choice(["again", "died"]))], False),
                    partial(self.stop_and_store, again=True),
                    partial(self.wait, 3),
                ]
            )()
            self.check()
            self.end([(number, "success")], False)
            self.check()

    @rule(number=picks, needs=needs, keep_place=st.booleans(), options=options)
    def retry(self, number, needs, keep_place, options):
        worker, uid = pick(self._holdings(), number) or (None, None)
        if worker and not worker.held[uid].record.gang:
            fields = options | {"id": worker.held[uid].record.id, "keep_place": keep_place}
            self._submit(self.rig.bundle(needs), after=uid, **fields)
            self.owed.discard(uid)

    @rule(again=st.booleans())
    def stop_and_store(self, again):
        """Workers do as they are told: begin what has a rate, stop tasks, and store endings."""
        self.rig.settle()
        for worker in self.rig.live():
            for uid, grant in list(worker.held.items()):
                if grant.record.token in worker.stops:
                    self._end(worker, uid, "stopped")
                elif grant.record.spends and self._may_start(worker, uid):
                    self._begin(worker, uid)
            for uid, record in list(worker.endings.items()):
                if record.party and record.ending.why not in ("lost", "died"):
                    self.rig.ledger.share(record.party, Outcome(state="FAILURE"))
                runs_again = again and record.rank is None
                runs_again &= record.ending.why in ("lost", "died")
                worker.settle(uid, runs_again)
                if not runs_again:
                    self.owed.discard(uid)
        self.rig.settle()

    def _members(self):
        return [(x, uid) for x, uid in self._holdings() if x.held[uid].record.gang]

    @rule(numbers=st.lists(picks, min_size=1, max_size=4))
    def arrive(self, numbers):
        for number in numbers:
            if member := pick(self._members(), number):
                self._arrive(*member)
                member[0].sync()

    @rule(seed=st.integers(0, 10**6))
    def gather(self, seed):
        """A small gang, whose members arrive, leave and are lost in any order."""
        random = Random(seed)
        members = [dict([random.choice([("cpu", 0.5), ("memory", 1)])])] * random.randint(2, 3)
        self.send_gang(members, random.choice(["spread", "pack"]), {}, None, 0, "whole")
        for _ in range(6):
            self.rig.settle()
            if member := pick(self._members(), random.randrange(40)):
                if outcome := random.choice([None] * 4 + ["unstarted", "lost"]):
                    self._end(*member, outcome)
                else:
                    self._arrive(*member)
                member[0].sync(lose_reply=random.random() < 0.2)
            self.check()

    @rule(number=picks)
    def fail_in_a_gang(self, number):
        if member := pick((x for x in self._members() if self._may_start(*x)), number):
            self.rig.rendezvous(member[1], error="ValueError")

    @rule(
        numbers=st.lists(picks, min_size=1, max_size=3),
        needs=needs,
        code=one_of(CODES),
        strict=st.booleans(),
        stale=mostly(False, True),
    )
    def refile(self, numbers, needs, code, strict, stale):
        """One task of each call may be in any state, as when it has moved on since it was read."""
        tasks = sorted(uid for uid, task in self.books.tasks.items() if "name" in task)
        waiting = [uid for uid in tasks if self.books.tasks[uid]["state"] in ("waiting", "member")]
        uids = {pick(waiting, number) for number in numbers} | {pick(tasks, numbers[0])}
        changes = [
            self.rig.refiled(self.books.tasks[uid], needs, code=code, strict=strict)
            for uid in sorted(uids - {None})
        ]
        changes = [x for x in changes if line_of({"shape": x.shape}) != x.was]
        if changes:
            self.rig.ledger.refile([replace(x, was="other") if stale else x for x in changes])

    @rule(number=picks, needs=needs, code=one_of(CODES))
    def redefine_a_grant(self, number, needs, code):
        self.rig.settle()
        worker, uid = pick(self._holdings(), number) or (None, None)
        if worker:
            change = self.rig.redefined(
                worker.held[uid].record.shape, needs, code=code, strict=True
            )
            self._end(worker, uid, "unstarted", change)
            worker.sync()

    @rule(number=picks, fault=one_of(["no fork", "a hang", None]))
    def fall_sick_or_recover(self, number, fault):
        sick = [worker for worker in self.rig.live() if worker.fault]
        if worker := pick(self.rig.live() if fault else sick, number):
            worker.fault = fault
            for uid in list(worker.endings):
                worker.hand_back(uid)
            worker.sync()

    @rule(number=picks)
    def discard(self, number):
        endings = self.books.in_state("ending")
        uids = {pick(sorted(endings), number), pick(sorted(self.books.tasks), number)} - {None}
        self.owed -= self._followers(uids & endings.keys())
        assert self.rig.ledger.discard(sorted(uids)) == len(uids & endings.keys())
        assert uids & self.books.tasks.keys() == uids - endings.keys()
        self.owed -= uids & endings.keys()

    @rule(number=picks, handover=one_of(["first", "second", None]))
    def submit_again(self, number, handover):
        """Only a repeat of the very hand-over that made a submission passes for a first one."""
        calls = self.rig.client.calls[self.restarted + 1 :]
        firsts = {}
        for call in (x for x in calls if x.name == "submit" and self._was_taken(x)):
            firsts = {each.uid: each for each in call.submissions} | firsts
        handed = [x for x in firsts.values() if x.handover]
        if first := pick(handed or firsts.values(), number):
            before, reply = self.books, self.rig.submit(replace(first, handover=handover))
            is_own = handover is not None and handover == first.handover
            # A push has no answer, and a hand-over is never pushed.
            is_pushed = handover is None and first.uid in self.rig.books().pushed()
            assert (is_pushed or reply.repeated != is_own) and not reply.refused
            self._take_inbox()
            assert not self.books.differs_from(before)

    @rule(number=picks, signal=one_of([None, 15]), copies=st.booleans())
    def revoke(self, number, signal, copies):
        before = self.books
        if not (chosen := before.tasks.get(pick(sorted(before.tasks), number))):
            return
        id = chosen["id"]
        uids = [uid for uid, task in before.tasks.items() if copies and task["id"] == id]
        running = self.rig.ledger.revoke([id], signal, 40, sorted(uids))
        hit = {before.keys.get("ids", {}).get(id), *uids}
        hit = [task for uid, task in before.tasks.items() if uid in hit and "name" in task]
        assert running == {task["id"] for task in hit if task["state"] == "running"}
        idling = {Release.decode(x["release"]).uid for x in before.meta.get("idle", ())}
        for task in (each for each in hit if each["uid"] not in idling):
            after = self.books.tasks[task["uid"]]
            if task["state"] != "running":
                assert after["state"] == "ending"
            else:
                assert ("stop" in after) == bool(signal or "gang" in task or "stop" in task)

    @rule(queue=one_of(["side", "side", "celery"]))
    def purge(self, queue):
        before = self.books
        followers = {uid: self._followers([uid]) for uid in before.tasks}
        count = self.rig.ledger.purge([queue])
        gone = {x for x in before.tasks.keys() - self.books.tasks if "name" in before.tasks[x]}
        assert len(gone) == count and gone <= before.in_state("waiting", "member").keys()
        self.owed -= gone.union(*map(followers.get, gone))

    @rule(number=picks, how=one_of(["killed", "silent", "closing", "wakes"]))
    def lose_a_worker(self, number, how):
        worker = pick((worker for worker in self.rig.workers if not worker.dead), number)
        if worker and how == "killed":
            worker.kill()
        elif worker and how == "closing":
            worker.closing = True
            worker.sync()
        elif worker:
            worker.silent = how == "silent"

    @rule(
        label=one_of(["db", "api", "big", "cpu", "tenant:*", "tenant:x", "slots"]),
        amount=one_of([None, 0, 1, 2, 6]),
    )
    def set_cap(self, label, amount):
        self.rig.set_limit(label, amount)

    @rule(
        label=one_of(["cpu", "gpu", "big", "slots", "memory"]),
        amount=one_of([None, 0, 1, 2, 6]),
        host=one_of([*HOSTS, "a*", "*", "*1", "[ab]?"]),
    )
    def set_quota(self, label, amount, host):
        self.rig.set_limit(label, amount, host)

    @rule(label=one_of(["tenant:*", "tenant:x", "tenant:z"]), weight=one_of([None, 0.5, 4]))
    def set_weight(self, label, weight):
        self.rig.set_weight(label, weight)

    @rule(label=one_of(["db", "cpu", "tenant:*", "tenant:x"]), most=one_of([None, 1, 3]))
    def set_max_waiting(self, label, most):
        self.rig.set_max_waiting(label, most)

    @rule(host=one_of(HOSTS), drained=st.booleans())
    def drain(self, host, drained):
        self.rig.drain(host, drained)

    @rule(seconds=one_of([1, 2, 5, PERIOD + 1, 2 * PERIOD + 1]))
    def wait(self, seconds):
        self.rig.wait(seconds)

    @rule(number=picks)
    def deliver_an_old_call(self, number):
        """A call that was held up in the network arrives after its repeat, and much else."""
        calls = self.rig.client.calls[self.restarted + 1 :]
        late = [x for x in calls if x.name in ("submit", "sync", "reserve", "report", "deregister")]
        call = pick(reversed(late), number)
        if call and (call.name not in ("submit", "reserve") or self._was_taken(call)):
            self.referee.repeat(call, f"late {call.name}")

    def _was_taken(self, call):
        uid = (call.submissions[-1] if call.name == "submit" else call.arguments).uid
        return uid in self.books.tasks or self.books.has_ended(uid)

    @rule(keeps=one_of(["all", "some", "some", "nothing"]))
    def restart(self, keeps):
        """Every other time, this only takes the snapshot that a lossy restart goes back to."""
        if self.saved is None:
            self.saved = self.rig.save()
            return
        saved = {"all": self.rig.save(), "some": self.saved, "nothing": None}[keeps]
        repeating, self.referee.repeating = self.referee.repeating, False
        self.rig.restart(saved)
        self._take_inbox()
        self.restarted, self.saved, self.parents = len(self.rig.client.calls), None, {}
        self.owed &= self.books.tasks.keys()
        if keeps != "all":
            # What a silent worker holds is known to nobody; it has stopped by the end of recovery.
            for worker in self.rig.workers:
                if worker.silent:
                    worker.dead, worker.held = True, {}
        self.rig.settle()
        self.referee.repeating = repeating

    @invariant()
    def check(self):
        assert self.owed <= self.books.tasks.keys(), "a task is lost"
        assert not list(audit(self.rig.observe())), "the audit raises a false alarm"
        self._what_a_worker_runs_is_leased()
        self._nothing_waits_that_could_run()

    def _what_a_worker_runs_is_leased(self):
        for worker, uid in self._holdings():
            token = worker.held[uid].record.token
            if worker.id in self.books.workers and not self.books.workers[worker.id].get("dead"):
                leased = self.books.leases.get(uid, {}).get("token") == token
                assert leased or token in worker.stops, f"{uid} runs with no lease"

    def _nothing_waits_that_could_run(self):
        books = self.books
        if books.meta.get("behind") or books.meta.get("recovery"):
            return
        oracle = Oracle(self.rig, books)
        oracle.check_hold_backs()
        running = books.in_state("running")
        parents = {
            x for x, token in self.parents.items() if running.get(x, {}).get("token") == token
        }
        for line in books.lines.values():
            if line["wait_set"].startswith("warm:"):
                assert line["shape"]["affinity"] in books.timers("warm")
                continue
            if "victims" in line:
                # It looks for room elsewhere with each tick of its timer.
                assert line["id"] in books.timers("preempt")
                continue
            hosts = oracle.could_run(line, parents)
            assert not hosts, f"{line['head']} waits, but could run on {hosts}"

    def drain_everything(self):
        """With room for all, every task ends, and nothing of it is left."""
        rig = self.rig
        self.referee.repeating = False
        for worker in rig.workers:
            worker.silent, worker.fault = False, None
        rig.settle()
        for label in PAUSABLE:
            rig.ledger.unpause(label)
        rig.join("last", tasks=("job", "rare"), cpu=4)
        rig.wait(2 * PERIOD + 1)
        for uid in self.reservations:
            rig.ledger.unreserve(uid)
        for _ in range(50):
            for worker, uid in self._holdings():
                self._end(worker, uid, "success")
            self.stop_and_store(again=False)
            if not self.books.tasks:
                break
            purged = self.books.in_state("waiting", "member").keys()
            self.owed -= purged | self._followers(purged)
            rig.ledger.purge(["celery", "side"])
            rig.wait(PERIOD / 3)
        rig.wait(2 * PERIOD + 1)
        assert not self.books.tasks and not self.owed
        for worker in rig.live():
            worker.kill()
        assert self.books.leftovers() <= {"wakes"}
        assert all(name.startswith("host:") for name in self.books.keys["timers"])
        catch_up(self.outsider)
        assert rig.redis.llen(rig.client.keys("history")) <= 20
        assert not any(host["used"] or host["last"] for host in self.books.hosts.values())

    def teardown(self):
        with closing(self.rig), closing(self.outsider):
            if sys.exc_info()[0] is None:
                self.drain_everything()
