"""Keys share what is scarce by use: amount times time of a cap or a quota, amounts of a budget."""

from collections import Counter, defaultdict
from random import Random
from typing import NamedTuple

import pytest

from celery_allot.ledger.transitions import SECOND
from celery_allot.model.amounts import UNIT
from tests.ledger.playback import Playback

LABELS = {
    "team:*": {},
    "doc:*": {"total": UNIT},
    "model:*": {"total": 4 * UNIT},
    "tokens": {"budget": (1000 * UNIT, 10 * SECOND)},
    "tokens:*": {"budget": (1000 * UNIT, 10 * SECOND)},
    "calls": {"rate": (10, 5 * SECOND)},
}


class Work(NamedTuple):
    """A backlog that never runs dry. An amount or a label may be a function of a call's number."""

    needs: dict
    length: float
    name: str = "job"


class Contest(Playback):
    def __init__(self, rig, hosts=1, **quotas):
        for host in range(hosts):
            rig.join(f"h{host}", ["job", "other"], labels=LABELS, **quotas)
        super().__init__(rig)
        self.owners, self.works, self.waiting = {}, [], defaultdict(set)

    def add(self, team, work, depth=12):
        """With no team, it has no key."""
        self.works.append((team, work, depth))

    def _note_starts(self):
        super()._note_starts()
        for number, (team, work, depth) in enumerate(self.works):
            waiting = self.waiting[number] = {
                x for x in self.waiting[number] if x not in self.starts
            }
            while len(waiting) < depth:
                waiting.add(self._send(team, work, len(self.owners)))
        super()._note_starts()

    def _send(self, team, work, n):
        needs = {
            x(n) if callable(x) else x: y(n) if callable(y) else y for x, y in work.needs.items()
        }
        needs |= {f"team:{team}": 1} if team else {}
        varies = any(map(callable, work.needs.values()))
        uid = self.send(needs, work.length, name=work.name, varies=varies)
        self.owners[uid] = team
        return uid

    def held(self, label, since=0):
        """Amount times seconds, by team."""
        found = Counter()
        for uid, at in self.starts.items():
            span = min(at + self.lengths[uid], self.now) - max(at, since)
            found[self.owners.get(uid)] += max(span, 0) * self.needs[uid].get(label, 0) / UNIT
        return found

    def spent(self, label, since=0):
        found = Counter()
        for uid, at in self.starts.items():
            found[self.owners.get(uid)] += (at >= since) * self.needs[uid].get(label, 0) / UNIT
        return found


def assert_shared(got, **weights):
    """No two differ by more than a tenth, for their weights."""
    shares = [got[team] / weight for team, weight in weights.items()]
    assert min(shares) >= 0.9 * max(shares) > 0, got


def between(low, high, draw=0):
    return lambda n: Random(n + draw * 10**6).randint(low, high)


CPU = {"cpu": 1}
TIME = {
    "one slot": ({"cpu": 1}, "cpu", Work(CPU, 5), Work(CPU, 0.1)),
    "several slots": ({"cpu": 4}, "cpu", Work(CPU, 5), Work(CPU, 0.5)),
    "several hosts": ({"cpu": 2, "hosts": 3}, "cpu", Work(CPU, 5), Work(CPU, 0.5)),
    "a cap of 1": ({"totals": [("db", 1)]}, "db", Work({"db": 1}, 5), Work({"db": 1}, 0.1)),
    "a cap of 4": ({}, "api", Work({"api": 1}, 5), Work({"api": 1}, 0.5)),
    "other tasks": ({"cpu": 2}, "cpu", Work(CPU, 5), Work(CPU, 0.3, "other")),
    "other labels": (
        {"cpu": 2, "memory": 64},
        "cpu",
        Work(CPU | {"memory": 2}, 5),
        Work(CPU | {"api": 1}, 0.3),
    ),
    "unequal sizes": ({"cpu": 4}, "cpu", Work({"cpu": 4}, 2), Work(CPU, 0.5)),
    "unequal sizes of a cap": ({}, "api", Work({"api": 3}, 2), Work({"api": 2}, 0.5)),
    "varying sizes": ({"cpu": 4}, "cpu", Work({"cpu": between(2, 4)}, 2), Work({"cpu": 2}, 0.5)),
    "one model": ({}, "model:m", Work({"model:m": 1}, 5), Work({"model:m": 1}, 0.5)),
    "a key for each document": (
        {"cpu": 2},
        "cpu",
        Work(CPU | {"doc:{}".format: 1}, 5),
        Work(CPU, 0.3),
    ),
    "brief calls with a key for each document": (
        {"cpu": 2},
        "cpu",
        Work(CPU, 5),
        Work(CPU | {"doc:{}".format: 1}, 0.3),
    ),
    "both with a key for each document": (
        {"cpu": 2},
        "cpu",
        Work(CPU | {"doc:{}".format: 1}, 5),
        Work(CPU | {"doc:{}".format: 1}, 0.3),
    ),
}


@pytest.mark.parametrize("case", TIME)
def test_two_teams_with_long_and_brief_calls_get_equal_time(rig, case):
    fleet, label, long, brief = TIME[case]
    contest = Contest(rig, **fleet)
    contest.add("a", long), contest.add("b", brief)
    contest.run(until=100)

    assert_shared(contest.held(label), a=1, b=1)


@pytest.mark.parametrize(
    ("label", "long", "short"),
    [
        ("tokens", 400, 40),
        ("tokens", between(200, 600), between(20, 60)),
        ("tokens:m", between(200, 600), between(20, 60)),
    ],
    ids=["fixed", "varying", "of one model"],
)
@pytest.mark.parametrize("slots", [1, 8])
def test_two_tenants_with_long_and_short_prompts_get_equal_tokens(rig, label, long, short, slots):
    contest = Contest(rig, slots=slots)
    contest.add("a", Work({label: long}, 0.1)), contest.add("b", Work({label: short}, 0.1), 30)
    contest.run(until=150)

    assert_shared(contest.spent(label), a=1, b=1)
    assert contest.spent(label).total() >= 0.75 * 15_000


@pytest.mark.parametrize("draw", range(1, 13))
def test_long_prompts_that_wait_in_several_lines_do_not_each_keep_their_tenants_turn(rig, draw):
    contest = Contest(rig, slots=8)
    contest.add("a", Work({"tokens": between(200, 600, draw)}, 0.1))
    contest.add("b", Work({"tokens": between(20, 60, draw)}, 0.1), 30)
    contest.run(until=150)

    assert_shared(contest.spent("tokens"), a=1, b=1)


def test_two_teams_get_equal_starts_of_a_rate(rig):
    contest = Contest(rig)
    contest.add("a", Work({"calls": 1}, 2)), contest.add("b", Work({"calls": 1}, 0.1))
    contest.run(until=100)

    assert_shared(contest.spent("calls"), a=1, b=1)


def test_a_team_at_its_own_cap_leaves_the_rest_to_be_shared(rig):
    contest = Contest(rig, cpu=5)
    rig.set_limit("team:*", 4), rig.set_limit("team:a", 1)
    for team, length in (("a", 1), ("b", 5), ("c", 0.5)):
        contest.add(team, Work(CPU, length))
    contest.run(until=100)

    assert_shared(contest.held("cpu"), a=1, b=2, c=2)
    assert contest.busy("cpu", until=100) > 4.95


@pytest.mark.parametrize("label", ["cpu", "api", "tokens"])
def test_weights_that_are_set_live_divide_the_use(rig, label):
    contest = Contest(rig, cpu=4)
    amounts = (100, 40) if label == "tokens" else (1, 1)
    for team, amount, length in zip("ab", amounts, (2, 0.5), strict=True):
        contest.add(team, Work({label: amount}, length))
    contest.run(until=20)
    rig.set_weight("team:a", 3)
    contest.run(until=120)

    assert_shared((contest.spent if label == "tokens" else contest.held)(label, 20), a=3, b=1)


@pytest.mark.parametrize("was", ["unknown", "idle", "paused"])
def test_a_key_alone_gets_all_and_a_late_one_has_banked_nothing(rig, was):
    contest = Contest(rig, cpu=2)
    if was == "idle":
        rig.end(rig.send(CPU | {"team:b": 1}))
    elif was == "paused":
        rig.ledger.pause("team:b", 100)
        contest.add("b", Work(CPU, 0.5))
    contest.add("a", Work(CPU, 1))
    contest.run(until=100)
    assert contest.held("cpu")["a"] > 199

    if was != "paused":
        contest.add("b", Work(CPU, 0.5))
    contest.run(until=140)
    assert_shared(contest.held("cpu", since=100), a=1, b=1)


@pytest.mark.parametrize("tasks", [["job"], ["job", "other"]], ids=["one task", "two tasks"])
def test_many_keys_get_equal_time(rig, tasks):
    contest, lengths = (
        Contest(rig, cpu=4),
        dict(zip("abcdefg", (3, 2, 2, 1, 1, 0.5, 0.4), strict=True)),
    )
    for number, (team, length) in enumerate(lengths.items()):
        contest.add(team, Work(CPU, length, tasks[number % len(tasks)]), 5)
    contest.run(until=120)

    assert_shared(contest.held("cpu"), **dict.fromkeys(lengths, 1))


def test_keys_whose_calls_ask_different_things_of_a_host_get_equal_time(rig):
    contest, teams = Contest(rig, cpu=2, memory=64), "abcdefg"
    for number, team in enumerate(teams):
        contest.add(team, Work(CPU | {f"one_per_host:{team}": 1}, 0.5 + number / 4), 3)
    contest.run(until=150)

    assert_shared(contest.held("cpu"), **dict.fromkeys(teams, 1))


def test_each_of_two_models_is_shared_equally(rig):
    contest = Contest(rig, slots=16)
    for model in ("model:m", "model:n"):
        contest.add("a", Work({model: 1}, 4)), contest.add("b", Work({model: 1}, 1))
    contest.run(until=100)

    assert_shared(contest.held("model:m") + contest.held("model:n"), a=1, b=1)
    assert contest.held("model:m").total() > 395 < contest.held("model:n").total()


def test_the_use_of_one_model_does_not_shut_a_tenant_out_of_another(rig):
    contest = Contest(rig, slots=16)
    contest.add("a", Work({"model:m": 1}, 2))
    contest.add("a", Work({"model:n": 1}, 2)), contest.add("b", Work({"model:n": 1}, 1))
    contest.run(until=100)

    assert_shared(contest.held("model:n"), a=1, b=1)


@pytest.mark.parametrize(("plain", "keyed"), [(2, 0.5), (0.5, 2)])
def test_work_with_keys_and_work_with_none_do_not_starve_each_other(rig, plain, keyed):
    contest = Contest(rig, cpu=2)
    contest.add(None, Work(CPU, plain), 40)
    contest.add("a", Work(CPU, keyed)), contest.add("b", Work(CPU, keyed))
    contest.run(until=100)

    starts = contest.spent("cpu", since=50)
    assert min(starts[team] for team in (None, "a", "b")) >= starts.total() / 10, starts


@pytest.mark.parametrize("model", ["api", "model:m", "tokens:m"])
def test_a_small_tenant_goes_next_though_every_call_has_the_key_of_one_model(rig, model):
    contest, needs = Contest(rig), {model: 250 if model == "tokens:m" else 1}
    for _ in range(148):
        contest.send(needs | {"team:big": 1}, 1)
    contest.run(until=2.5)
    before, small = len(rig.started), contest.send(needs | {"team:small": 1}, 1)
    contest.run(until=13)

    assert rig.started[before] == small


def test_calls_that_wait_for_a_spent_budget_do_not_hold_up_their_tenants_other_task(rig):
    contest = Contest(rig, cpu=1)
    contest.send({"tokens": 1000, "team:a": 1}, 0.1)
    for size in range(10):
        contest.send({"tokens": 100 + size, "team:a": 1}, 0.1, varies=size % 2)
    for _ in range(100):
        contest.send(CPU | {"team:b": 1}, 0.5)
    contest.run(until=1.2)
    before, other = len(rig.started), contest.send(CPU | {"team:a": 1}, 0.5, name="other")
    contest.run(until=3)

    assert rig.started[before] == other


def test_a_grant_costs_the_same_whatever_the_backlog_of_lists_with_varying_amounts(rig):
    def commands_for_a_grant(backlog):
        while len(sent) - len(rig.started) < backlog:
            n = 50 + Random(len(sent)).random() * 400
            sent.append(play.send([{"tokens:fast": n}, {"tokens:spare": n}], 0.1, varies=True))
        started, commands = len(rig.started), rig.commands()
        play.run(until=play.now + 50)
        return (rig.commands() - commands) / (len(rig.started) - started)

    play, sent = Contest(rig), []
    small, large = commands_for_a_grant(50), commands_for_a_grant(800)

    assert large < 1.25 * small


def test_a_killed_task_runs_again_before_the_endings_of_many_revokes_are_stored(rig):
    worker = rig.join("a", cpu=1)
    victim = rig.send(CPU | {"tenant:x": 1})
    rig.settle()
    made = [rig.submission(rig.bundle({"gpu": 1, "tenant:y": 1})) for _ in range(500)]
    rig.submit(*made)
    rig.ledger.revoke([each.id for each in made], None, 40)
    worker.end(victim, "died"), worker.sync()
    worker.settle(victim, again=True), worker.sync()

    assert rig.started == [victim, victim]
