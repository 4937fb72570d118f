"""A state machine over every transition. The rules are checked after each single script."""

import sys
from random import Random

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from celery_allot.ledger.codec import unpack
from celery_allot.ledger.shapes import STRATEGIES
from celery_allot.ledger.transitions import SECOND
from tests.ledger.oracle import Oracle
from tests.ledger.rig import LABELS, PERIOD, Rig

# With these, a handful of tasks and hosts takes the paths that otherwise need thousands.
SMALL_STEPS = (
    ("local STEPS, OPEN, PAGE = 24, 40, 8", "local STEPS, OPEN, PAGE = 4, 4, 2"),
    ("local COMPARED, SCANNED = 4, 32", "local COMPARED, SCANNED = 1, 1"),
    ("local LOOKAHEAD = 32", "local LOOKAHEAD = 2"),
    ("local REAP_STEP = 16", "local REAP_STEP = 2"),
    ("local CLAIMS = 24", "local CLAIMS = 2"),
    ("local STEP = 24", "local STEP = 2"),
)
HOSTS = ("a1", "a2", "b1", "b2")
KINS = ("parent", "lease", "reservation")
FINAL = ("success", "failure", "retry", "ignored", "revoked", "skipped")


def mostly(usual, *others):
    return st.sampled_from([usual] * (2 * len(others)) + list(others))


one_of = st.sampled_from
picks = st.integers(0, 40)
AMOUNTS = [
    *(("cpu", n) for n in (1, 1, 1, 2, 2, 3, 4, 0.5)),
    *(("gpu", n) for n in (1, 0.5, 2)),
    *(("memory", n) for n in (1, 3, 5, 8)),
    *(("db", n) for n in (1, 1, 2)),
    *(("api", n) for n in (1, 3, 4)),
    *((label, 1) for label in ("big", "geo", "tenant:x", "tenant:y", "tenant:z", "one_per_host:j")),
]
needs = st.lists(one_of(AMOUNTS), min_size=1, max_size=3).map(dict)
several = st.lists(needs, min_size=1, max_size=3) | st.builds(
    lambda each, count: [each] * count, needs, st.integers(2, 3)
)
wheres = mostly(
    {},
    {"name": "rare"},
    {"queue": "side"},
    {"on_host": "a*"},
    {"on_host": "b1"},
    {"on_host": "a1", "pinned": True},
)
options = mostly(
    {},
    {"priority": 1},
    {"priority": 2},
    {"delay": 3},
    {"expires": 4},
    {"delay": 6, "expires": 4},
    {"id": "shared"},
)
kins = mostly(None, *KINS)
offers = st.fixed_dictionaries(
    {
        "host": one_of(HOSTS),
        "slots": one_of([4, 1, 2, 8]),
        "cpu": one_of([4, 2]),
        "memory": one_of([8, 4]),
        "gpu": one_of([["0", "1"], 0, ["0"]]),
        "big": one_of([1, 0, 2]),
        "tasks": mostly(("job",), ("job", "rare")),
        "queues": mostly(("celery",), ("celery", "side")),
        "totals": mostly((), (("db", 3), ("api", 3))),
    }
)
clusters = mostly(3, 0, 1, 4).flatmap(lambda n: st.lists(offers, min_size=n, max_size=n))


def pick(things, number):
    things = list(things)
    return things[number % len(things)] if things else None


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self, redis, edits=(), seen=None):
        super().__init__()
        self.rig = Rig(redis, edits)
        self.rig.client.after_each = self._judge
        self.books = self.rig.books()
        self.seen = set() if seen is None else seen
        """What the run has come across, so that a test can tell that it was not idle."""
        self.tokens, self.owed, self.finished = {0}, set(), set()
        self.reservations, self.parents, self.starts = [], {}, []
        self.saved, self.restarted = None, -1
        self.repeating = False

    def _judge(self):
        before, books = self.books, self.rig.books()
        self.books, call = books, self.rig.client.calls[-1]
        if not books.differs_from(before):
            return
        books.check()
        oracle, highest = Oracle(self.rig, books), max(self.tokens)
        for lease in books.leases.values():
            if lease["token"] not in self.tokens:
                assert lease["token"] > highest and not books.meta.get("recovery")
                oracle.check_grant(lease)
                self.tokens.add(lease["token"])
                self.seen |= {"devices", "lender", "gang", "reservation"} & lease.keys()
        for sub, gang in books.in_state("held").items():
            if "members" in gang and before.tasks.get(sub, {}).get("state") != "held":
                self._judge_group(gang, call)
        for id, worker in before.workers.items():
            died = not worker.get("dead") and books.workers.get(id, {"dead": 1}).get("dead")
            if died and call[0] == "sync":
                assert books.now >= worker["heard"] + PERIOD * SECOND, "declared dead too soon"
        self.seen |= {task["state"] for task in books.tasks.values()}
        self.seen |= {"backlog", "recovery"} & books.meta.keys()
        self.seen |= {"hold" for line in books.lines.values() if "hold" in line}
        # A report or a purge is several calls, and a repeat of one of them may take the next step.
        if self.repeating and not books.meta.get("backlog") and call[0] not in ("report", "purge"):
            self.rig.client.send(call)
            assert self.rig.books().substance() == books.substance(), f"{call[0]} twice"

    def _judge_group(self, group, call):
        members = [self.books.tasks.get(sub, {}) for sub in group["members"]]
        if call[0] != "greet" and "cause" not in group:
            assert all("needs" in member for member in members), "granted in part"
            strategy, hosts = unpack(group["shape"])["strategy"], {x["host"] for x in members}
            wanted = {"strict_spread": len(members), "strict_pack": 1}.get(strategy, len(hosts))
            assert len(hosts) == wanted
            self.seen.add(strategy)

    def _holdings(self):
        return [(worker, sub) for worker in self.rig.live() for sub in worker.held]

    def _kin(self, kind, number):
        """How a request is related to something that runs or is reserved."""
        if kind == "reservation" and self.reservations:
            return {"within": {"sub": pick(self.reservations[-2:], number)}}
        holding = pick(self._holdings(), number)
        if not holding or kind not in ("parent", "lease"):
            return {}
        lease = self.rig.lease(holding[1])
        self.parents.setdefault(lease["sub"], lease["token"])
        return {"parent": lease["sub"]} if kind == "parent" else {"within": lease}

    def _submit(self, bundle, **fields):
        sub, reply = self.rig.submit(bundle, **fields)
        assert (sub in self.books.tasks) == (not reply)
        if not reply:
            self.owed.add(sub)
        return not reply

    @initialize(
        offers=clusters,
        repeating=mostly(False, True),
    )
    def start(self, offers, repeating):
        self.repeating = repeating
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
        for needs, where, options, count in calls:
            for _ in range(count):
                self._submit(self.rig.bundle(needs, **where), **options, **self._kin(kin, number))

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

    @rule(number=picks, amount=one_of([1, 0.5]), lender=one_of(["lease", "reservation"]))
    def borrow(self, number, amount, lender):
        kin = self._kin(lender, number)
        record = self.books.tasks.get(kin.get("within", {}).get("sub"), {})
        record = self.books.tasks.get(record.get("members", [None])[0], record)
        if label := pick(sorted(set(record.get("needs", ())) - {"slots"}), number):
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
        place = {"id": self.rig.name("g"), "size": len(members), "strategy": strategy}
        whole = {"kind": "gang", "strategy": strategy, "bundles": bundles}
        fields = options | self._kin(kin, number) | {"whole": whole}
        sent = all(
            self._submit(bundle, gang=place | {"rank": rank}, **fields)
            for rank, bundle in enumerate(bundles if ending == "whole" else bundles[:-1])
        )
        if not sent or ending == "abandoned":
            self.rig.ledger.abandon(place["id"], "the sender gave up")

    @rule(bundles=several, strategy=one_of(STRATEGIES), kin=kins, number=picks, owned=st.booleans())
    def reserve(self, bundles, strategy, kin, number, owned):
        holding = owned and pick(self._holdings(), number)
        owner = list(self.rig.lease(holding[1]).values()) if holding else None
        if sub := self.rig.reserve(bundles, strategy, owner, **self._kin(kin, number)):
            self.reservations.append(sub)

    @rule(number=picks, close=st.booleans())
    def renew_or_close(self, number, close):
        sub = pick(self.reservations, number)
        if sub and close:
            self.rig.ledger.unreserve(sub)
        elif sub:
            self.rig.ledger.renew(sub, PERIOD)

    @rule(number=picks, lose_reply=st.booleans())
    def sync(self, number, lose_reply):
        if worker := pick(self.rig.live(), number):
            worker.sync(lose_reply)

    @rule(
        ends=st.lists(
            st.tuples(picks, mostly("success", "failure", "died", "unstarted", "again")),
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

    def _end(self, worker, sub, outcome):
        if "tickets" in worker.held[sub].record and outcome != "unstarted":
            self._begin(worker, sub)
        worker.end(sub, outcome)
        if outcome in FINAL:
            assert sub not in self.finished or self.restarted >= 0, f"{sub} has two outcomes"
            self.finished.add(sub)
            self.owed.discard(sub)

    def _begin(self, worker, sub):
        token, (most, period) = worker.held[sub].record["token"], LABELS["geo"]["rate"]
        if token not in dict(self.starts):
            worker.begin(sub)
            now = self.rig.client.now
            self.starts.append((token, now))
            recent = [at for _, at in self.starts if at > now - period]
            assert len(recent) <= most or self.restarted >= 0, "over the rate"

    @rule(number=picks, needs=needs, keep_place=st.booleans(), options=options)
    def retry(self, number, needs, keep_place, options):
        worker, sub = pick(self._holdings(), number) or (None, None)
        if worker and "gang" not in worker.held[sub].record:
            fields = options | {"id": worker.held[sub].record["id"], "keep_place": keep_place}
            self._submit(self.rig.bundle(needs), after=sub, **fields)
            self.owed.discard(sub)

    @rule(again=st.booleans())
    def stop_and_store(self, again):
        """Workers do as they are told: begin what has a rate, stop tasks, and store endings."""
        self.rig.settle()
        for worker in self.rig.live():
            for sub, grant in list(worker.held.items()):
                if grant.record["token"] in worker.stops:
                    self._end(worker, sub, "stopped")
                elif "tickets" in grant.record:
                    self._begin(worker, sub)
            for sub, record in list(worker.endings.items()):
                runs_again = again and "rank" not in record
                runs_again &= record["ending"]["why"] in ("lost", "died")
                worker.settle(sub, runs_again)
                if not runs_again:
                    self.owed.discard(sub)
        self.rig.settle()

    @rule(number=picks)
    def fail_in_a_gang(self, number):
        members = [sub for worker, sub in self._holdings() if "gang" in worker.held[sub].record]
        if sub := pick(members, number):
            self.rig.ledger.meet(**self.rig.lease(sub), port=5000, error="ValueError")

    @rule(number=picks, signal=one_of([None, 15]))
    def revoke(self, number, signal):
        if sub := pick(sorted(self.books.tasks), number):
            self.rig.ledger.revoke([self.books.tasks[sub]["id"]], signal, 40)

    @rule(queue=one_of(["side", "side", "celery"]))
    def purge(self, queue):
        before = self.books
        count = self.rig.ledger.purge([queue])
        gone = {x for x in before.tasks.keys() - self.books.tasks if "name" in before.tasks[x]}
        assert len(gone) == count and gone <= before.in_state("waiting", "member").keys()
        self.owed -= gone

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
        host=one_of([*HOSTS, "a*", "*"]),
    )
    def set_quota(self, label, amount, host):
        self.rig.set_limit(label, amount, host)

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
        late = [x for x in calls if x[0] in ("submit", "sync", "reserve", "report", "bury")]
        call = pick(reversed(late), number)
        if call and (call[0] not in ("submit", "reserve") or self._was_taken(call)):
            self.rig.client.send(call)
            assert self.rig.books().substance() == self.books.substance(), f"late {call[0]}"

    def _was_taken(self, call):
        sub = unpack(call[1])["sub"]
        return sub in self.books.tasks or f"done:{sub}" in self.books.keys

    @rule(keeps=one_of(["all", "some", "some", "nothing"]))
    def restart(self, keeps):
        """Every other time, this only takes the snapshot that a lossy restart goes back to."""
        if self.saved is None:
            self.saved = self.rig.save()
            return
        saved = {"all": self.rig.save(), "some": self.saved, "nothing": None}[keeps]
        repeating, self.repeating = self.repeating, False
        self.rig.restart(saved)
        self.restarted, self.saved, self.parents = len(self.rig.client.calls), None, {}
        self.owed &= self.books.tasks.keys()
        if keeps != "all":
            # What a silent worker holds is known to nobody; it has stopped by the end of recovery.
            for worker in self.rig.workers:
                if worker.silent:
                    worker.dead, worker.held = True, {}
        self.rig.settle()
        self.repeating = repeating

    @invariant()
    def check(self):
        assert self.owed <= self.books.tasks.keys(), "a task is lost"
        self._what_a_worker_runs_is_leased()
        self._nothing_waits_that_could_run()

    def _what_a_worker_runs_is_leased(self):
        for worker, sub in self._holdings():
            token = worker.held[sub].record["token"]
            if worker.id in self.books.workers and not self.books.workers[worker.id].get("dead"):
                leased = self.books.leases.get(sub, {}).get("token") == token
                assert leased or token in worker.stops, f"{sub} runs with no lease"

    def _nothing_waits_that_could_run(self):
        books = self.books
        if books.meta.get("backlog") or books.meta.get("recovery"):
            return
        oracle = Oracle(self.rig, books)
        oracle.check_hold_backs()
        running = books.in_state("running")
        parents = {
            x for x, token in self.parents.items() if running.get(x, {}).get("token") == token
        }
        for line in books.lines.values():
            hosts = oracle.could_run(line, parents)
            assert not hosts, f"{line['head']} waits, but could run on {hosts}"

    def drain_everything(self):
        """With room for all, every task ends, and nothing of it is left."""
        rig = self.rig
        self.repeating = False
        for worker in rig.workers:
            worker.silent = False
        rig.settle()
        rig.join("last", tasks=("job", "rare"), cpu=4)
        rig.wait(2 * PERIOD + 1)
        for sub in self.reservations:
            rig.ledger.unreserve(sub)
        for _ in range(50):
            for worker, sub in self._holdings():
                self._end(worker, sub, "success")
            self.stop_and_store(again=False)
            if not self.books.tasks:
                break
            self.owed -= self.books.in_state("waiting", "member").keys()
            rig.ledger.purge(["celery", "side"])
            rig.wait(PERIOD / 3)
        rig.wait(2 * PERIOD + 1)
        assert not self.books.tasks and not self.owed
        for worker in rig.live():
            worker.kill()
        assert self.books.leftovers() <= {"wakes"}
        assert {name[0] for name in self.books.keys["timers"]} <= {"h"}
        assert self.books.keys.get("history", 0) <= 20
        assert not any(host["used"] or host["last"] for host in self.books.hosts.values())

    def teardown(self):
        if sys.exc_info()[0] is None:
            self.drain_everything()
