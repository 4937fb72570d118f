"""Sends work to three hosts in rounds, and strikes once in each round."""

import contextlib
import pprint
import random
import re
import time
import uuid
from collections import Counter
from datetime import datetime

from celery import states

from celery_allot import gang
from celery_allot.local import RedisServer
from tests.chaos import accounts, faults, judge, services, works
from tests.chaos.fleet import Fleet
from tests.chaos.unstarted import Blackout, Failure, Losses
from tests.failures.signs import is_running

RULES = judge.Rules(
    works.CAPS,
    works.QUOTAS,
    one_per_host=frozenset({works.crawl.name}),
    acks_late=frozenset(name for name, task in works.app.tasks.items() if task.acks_late),
    in_threads=frozenset({works.crashing.name, works.bystander.name}),
    movable=frozenset({works.movable.name, works.item.name}),
)

_HOSTS = "abc"
_STORED = re.compile(rb"SET(?:EX)?\r\n\$\d+\r\ncelery-task-meta-([\w-]+)")
_SIEGES = works.CAPS["siege"] + 1
_BACKFILL = [(works.anchor, 0.4), (works.wide, 0), *[(works.filler, 0.05)] * 5]
_SINGLES = {
    works.locked: 8,
    works.query: 20,
    works.heavy: 10,
    works.light: 25,
    works.keyed: 20,
    works.crawl: 10,
    works.rigged: 3,
    works.shifting: 10,
    works.metered: 6,
    works.sequenced: 8,
    works.brief: 5,
    works.called: 15,
    works.synced: 10,
    works.debounced: 10,
    works.awaiting: 12,
}


@contextlib.contextmanager
def storm(folder, seed, fenced=True):
    # What a killed Redis has written survives without fsync.
    redis = RedisServer(["--appendfsync", "no"], persistence=True)
    env = {"WORKS_UNFENCED": "" if fenced else "1"}
    with Fleet(folder, _HOSTS, redis=redis, env=env) as yard:
        yield Storm(yard, seed)


class Storm:
    """The seed fixes the tasks, the faults and how long they last. Timing decides the rest."""

    def __init__(self, yard, seed):
        self.yard = yard
        self.struck = Counter()
        self.final_states = {}
        self.losses = Losses()
        self._random = random.Random(seed)
        self.duplicates = []
        self._unique = []
        self._sent = []
        self._batched = {}
        self._sieges = []
        self._ailing = {}

    def round(self, tasks, fault, seconds=None, aim=None):
        """`seconds` is how long the fault lasts, if it can; by default, up to two leases.

        `aim` returns the host to strike, when it is time to.
        """
        draw, yard = self._random, self.yard
        seconds, choice = seconds or draw.uniform(0.1, 1.8) * works.LEASE, draw.random()
        self._wait(lambda: self._backlog() <= tasks and len(self._ailing) < len(_HOSTS) - 1)
        self._lay_siege()
        self._send(tasks)
        time.sleep(draw.uniform(0, 0.5))

        # Every other fault is aimed at a task that only a fence can stop.
        healthy = [host for host in _HOSTS if host not in self._ailing]
        if fault is faults.deploy:
            healthy = [host for host in healthy if host in yard.outdated()] or healthy
        if draw.random() < 0.5 or fault not in self.struck:
            healthy = [host for host in healthy if host in self.besieged()] or healthy
        host = aim() if aim else healthy[int(choice * len(healthy))]
        began, undo = time.time(), fault(yard, host)
        if fault in faults.SILENCING:
            dark = None if fault is faults.restart_redis else host
            self.losses.blackouts.append(Blackout(dark, began, time.time() + 3 * works.LEASE))
        self.struck[fault] += 1
        self._ailing[host] = (time.monotonic() + (seconds if undo else 0), undo)

    def finish_deploy(self, tasks):
        """Leaves one definition live, and sends more work to it."""
        while self._wait(lambda: not self._ailing) or self.yard.outdated():
            self.round(tasks, faults.deploy, seconds=1)
        self._send(tasks)

    def send(self, signature):
        result = signature.delay()
        self._sent.append(result.id)
        return result

    def besieged(self):
        attempts = self.yard.signs.attempts()
        return {a.host for a in attempts if a.id in self._sieges and is_running(a.pid)}

    def verdict(self):
        yard = self.yard
        self._wait(lambda: not self._ailing)
        for task_id in self._sieges:
            (yard.files / task_id).touch()
        wrong = list(self._take_up_runs())
        self._drain()
        self._keep_evidence()
        ids = self._sent + [task_id for task_id, _ in yard.signs.of_kind("sent")]
        backend = yard.app.backend
        stored = backend.mget([backend.get_key_for_task(task_id) for task_id in ids])
        metas = {
            task_id: backend.decode(meta) if meta else {"status": states.PENDING}
            for task_id, meta in zip(ids, stored, strict=True)
        }
        self.final_states = {task_id: meta["status"] for task_id, meta in metas.items()}
        self._note_losses(metas)
        served = (each for each in self._unique if self.final_states[each[0]] == states.SUCCESS)
        self.duplicates = [(metas[task_id]["result"], sent) for task_id, sent in served]
        attempts, now = yard.signs.attempts(), time.monotonic()
        time.sleep(0.5)
        running = [f"{a} still runs" for a in yard.signs.attempts() if a.last_sign > now]
        outcomes = [(task_id, each["state"]) for task_id, each in yard.signs.of_kind("outcome")]
        leaks = yard.leaks() + running
        known = self.losses, self.duplicates, self._late_results()
        verdict = judge.judge(RULES, attempts, outcomes, self.final_states, leaks, *known)
        pauses = [each for _, each in yard.signs.of_kind("pause")]
        verdict.over_a_limit += services.over_budget(attempts, "llm", *works.BUDGET)
        verdict.over_a_limit += services.during_a_pause(attempts, pauses)
        verdict.out_of_order += services.out_of_order(attempts)
        verdict.wrong_result = wrong + [
            f"{task_id} has {metas[task_id]}"
            for task_id, value in self._batched.items()
            if self.final_states[task_id] == states.SUCCESS and metas[task_id]["result"] != value
        ]
        verdict.miscounted += accounts.disagreements(yard, attempts, works.metered.name, "llm")
        return verdict

    def _late_results(self):
        late = b"".join(each for host in _HOSTS for each in self.yard.proxy(host).late_requests)
        return {task_id.decode() for task_id in _STORED.findall(late)}

    def _take_up_runs(self):
        for name, _ in self.yard.signs.of_kind("run"):
            run = self.yard.app.allot.map(works.item.s(name), range(works.ITEMS), name=name)
            found = sorted((each.index, each.value) for each in run.as_completed())
            if found != [(number, -number) for number in range(works.ITEMS)]:
                yield f"{name} has {found}"

    def _note_losses(self, metas):
        losses, signs = self.losses, self.yard.signs
        losses.taken = {task_id for task_id, _ in signs.of_kind("taken")}
        losses.gangs |= {task_id: sent.get("gang") for task_id, sent in signs.of_kind("sent")}
        # The failure of a merged call is that of another, which is judged itself.
        merged = {task_id for task_id, _ in signs.of_kind("merged")}
        for task_id, meta in metas.items():
            if meta["status"] == states.FAILURE and task_id not in merged:
                at = datetime.fromisoformat(meta["date_done"]).timestamp()
                losses.failures[task_id] = Failure(str(meta["result"]["exc_message"]), at)

    def _drain(self):
        """Returns when the ledger is empty, or has not shrunk for many lease periods."""
        with contextlib.suppress(AssertionError):
            while backlog := self._backlog():
                self.yard.wait_until(lambda: self._backlog() < backlog, self._patience())
        with contextlib.suppress(AssertionError):
            self.yard.wait_until(lambda: not self._half_sent(), self._patience())

    def _patience(self):
        """A gang whose sender was killed between two members waits a minute for the rest."""
        return 8 * works.LEASE + (60 if self._half_sent() else 0)

    def _half_sent(self):
        return self.yard.client.command("HLEN", self.yard.client.keys("forming"))

    def _backlog(self):
        return self.yard.client.command("HLEN", self.yard.client.keys("tasks"))

    def _wait(self, condition):
        try:
            self.yard.wait_until(lambda: self._heal() or condition(), 120)
        except AssertionError:
            self._keep_evidence()
            raise

    def _keep_evidence(self):
        yard = self.yard
        books = {
            name: yard.records(name) for name in ("tasks", "lines", "usage", "hosts", "workers")
        }
        (yard.files / "ledger.txt").write_text(
            f"{yard.app.allot.status()}\n{pprint.pformat(books)}"
        )
        (yard.files / "workers.log").write_text(yard.logs(10**6))

    def _heal(self):
        yard, online = self.yard, self.yard.online()
        for host, (until, undo) in list(self._ailing.items()):
            if time.monotonic() < until:
                continue
            if undo:
                undo()
                self._ailing[host] = (0, None)
            elif yard.worker(host).returncode is not None:
                worker = yard.worker(host)
                expected = (0, -9) if worker in yard.told_to_stop else (-9,)
                assert worker.returncode in expected, worker.tail(80)
                yard.launch(host)
            elif yard.worker(host).ready and host in online:
                del self._ailing[host]

    def _lay_siege(self):
        if len(self._sieges) == _SIEGES:
            (self.yard.files / self._sieges.pop(0)).touch()
        while len(self._sieges) < _SIEGES:
            self._sieges.append(self.send(works.siege.s()).id)

    def _send(self, count):
        draw = self._random
        tasks = draw.choices(list(_SINGLES), list(_SINGLES.values()), k=count)
        for task in tasks:
            began = time.monotonic()
            seconds, customer = draw.choice([0, 0.05, 0.05, 0.1]), draw.randrange(4)
            call = task.s(seconds, customer=customer, place=len(self._sent))
            if is_unique := task.name in (works.synced.name, works.debounced.name):
                # A call whose id is given out keeps it when it is merged.
                call.set(task_id=str(uuid.uuid4()) if len(self._sent) % 2 else None)
            result = call.delay()
            if is_unique:
                self._unique.append((result.id, began))
            if not (is_unique and result.id in self._sent):
                self._sent.append(result.id)
        for strategy in ("strict_spread", "pack"):
            first = draw.choice([works.query, works.shifting])
            members = gang([first.s(0.1), works.heavy.s(0.1)], strategy)
            ids = [member.id for member in members.delay().results]
            self._sent += ids
            self.losses.gangs |= dict.fromkeys(ids, ids)
        self._batched |= {works.batched.delay(n).id: -n for n in draw.sample(range(1000), 6)}
        self._sent += list(self._batched)[-6:]
        self.send(works.trial.s(0.1))
        host = _HOSTS[self.struck.total() % len(_HOSTS)]
        self._sent += (task.apply_async([span], on_host=host).id for task, span in _BACKFILL)
        self._sent += (works.either.delay(0.1).id for _ in range(2))
