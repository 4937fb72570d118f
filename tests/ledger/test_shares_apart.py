"""What a key uses of one thing, or what others do elsewhere, costs it nothing of another."""

import pytest

from celery_allot.ledger.schema.base import pack
from tests.ledger.books import unpack
from tests.ledger.test_shares import CPU, Contest, Work, assert_shared


@pytest.mark.parametrize("spare", [CPU, {"model:m": 1}], ids=["hosts", "a cap"])
@pytest.mark.parametrize("scarce", ["calls", "tokens", "api"])
@pytest.mark.parametrize("slots", [8, 32], ids=["too few for a burst", "plenty"])
def test_the_use_of_what_nobody_waits_for_costs_no_share(rig, scarce, spare, slots):
    contest, amount = Contest(rig, cpu=8, slots=slots), 100 if scarce == "tokens" else 1
    for _ in range(3):
        contest.send(spare | {"team:a": 1}, 1000, name="other")
    for team in "abcd":
        contest.add(team, Work({scarce: amount} | ({} if spare == CPU else {"model:m": 0.01}), 0.5))
    contest.run(until=40 if scarce == "api" else 150)

    assert_shared(contest.spent(scarce, since=20), a=1, b=1, c=1, d=1)


def test_the_use_of_a_budget_that_is_left_over_costs_no_share_of_hosts(rig):
    contest = Contest(rig, cpu=2)
    for team in "abcd":
        contest.add(team, Work(CPU | {"tokens": 60 if team == "a" else 1}, 0.5))
    contest.run(until=60)

    assert_shared(contest.held("cpu"), a=1, b=1, c=1, d=1)


def test_where_two_things_are_short_the_largest_shares_are_equal(rig):
    contest = Contest(rig, cpu=2)
    contest.add("a", Work(CPU | {"tokens": 100}, 0.5)), contest.add("b", Work(CPU, 0.5))
    contest.run(until=100)

    shares = {"a": contest.spent("tokens")["a"] / 10_000, "b": contest.held("cpu")["b"] / 200}
    assert_shared(shares, a=1, b=1)


def test_a_key_that_holds_every_gpu_gets_its_share_of_cpus(rig):
    contest = Contest(rig, cpu=4, gpu=["0"])
    contest.send({"gpu": 1, "team:a": 1}, 1000, name="other")
    for team in "abcd":
        contest.add(team, Work(CPU, 0.5))
    contest.run(until=40)

    assert_shared(contest.held("cpu"), a=1, b=1, c=1, d=1)


@pytest.mark.parametrize("length", [1, 30])
def test_a_key_that_holds_most_cpus_gets_its_share_of_gpus(rig, length):
    contest = Contest(rig, cpu=16, gpu=["0", "1"])
    contest.send({"cpu": 12, "team:a": 1}, 10_000, name="other")
    for team in "abcd":
        contest.add(team, Work(CPU | {"gpu": 1}, length))
    contest.run(until=60 * length)

    assert_shared(contest.held("gpu"), a=1, b=1, c=1, d=1)


def test_where_two_quotas_are_short_the_largest_shares_are_equal(rig):
    contest = Contest(rig, cpu=9, memory=18)
    contest.add("a", Work({"cpu": 1, "memory": 4}, 1.1))
    contest.add("b", Work({"cpu": 3, "memory": 1}, 0.9))
    contest.run(until=100)

    shares = {"a": contest.held("memory")["a"] / 18, "b": contest.held("cpu")["b"] / 9}
    assert_shared(shares, a=1, b=1)


def test_a_rate_that_is_out_only_for_moments_does_not_decide_who_gets_the_hosts(rig):
    contest = Contest(rig, cpu=1)
    rig.set_rate("geo", 5, 1)
    contest.add("a", Work(CPU | {"geo": 1}, 3)), contest.add("b", Work(CPU | {"geo": 1}, 0.15))
    contest.run(until=70)

    assert contest.held("cpu")["b"] >= 0.3 * 70


def test_the_weight_of_a_key_that_tenants_share_leaves_theirs_as_they_are(rig):
    contest = Contest(rig, totals=[("db", 1)])
    rig.set_weight("team:a", 3), rig.set_weight("model:m", 10)
    for team in "ab":
        contest.add(team, Work({"db": 1, "model:m": 1}, 0.5))
    contest.run(until=60)

    assert_shared(contest.held("db"), a=3, b=1)


@pytest.mark.parametrize("owner", ["a", "c"])
def test_a_backlog_for_other_room_on_hosts_costs_no_share_of_a_cap(rig, owner):
    contest = Contest(rig, cpu=1, totals=[("db", 1)])
    contest.add(owner, Work(CPU, 1, "other"))
    contest.add("a", Work({"db": 1}, 2)), contest.add("b", Work({"db": 1}, 0.2))
    contest.run(until=60)

    assert_shared(contest.held("db"), a=1, b=1)


def test_a_weight_holds_for_calls_with_several_keys_of_their_tenants_own(rig):
    contest = Contest(rig, totals=[("db", 1)])
    rig.set_weight("team:a", 8)
    contest.send({"gpu": 1, "team:a": 1}, 1)
    for team, model in ("ax", "ay", "bz"):
        contest.add(team, Work({"db": 1, f"model:{model}": 1}, 0.5))
    contest.run(until=90)

    assert_shared(contest.held("db"), a=8, b=1)


@pytest.mark.parametrize("damage", [{"turned": 1}, {"waited": "x"}, {"ran_out": {"slots": "x"}}])
def test_a_garbled_account_of_use_reads_as_none(rig, damage):
    contest = Contest(rig)
    contest.add("a", Work({"calls": 1}, 0.1)), contest.add("b", Work({"calls": 1}, 0.1))
    contest.run(until=6)
    for key in rig.redis.keys(rig.client.keys("use", "*")):
        rig.redis.set(key, pack({"level": 0, "since": 1} | damage))
    rig.redis.function_flush()
    contest.run(until=30)

    assert contest.spent("calls", since=10).total() >= 35


def test_a_label_is_not_charged_once_it_is_released(rig):
    class Releasing(Contest):
        def _note_starts(self):
            for uid, at in self.starts.items():
                is_due = self.lengths[uid] > 1 and self.now >= at + 0.19 and uid not in released
                if is_due:
                    released.add(uid), rig.amend(uid, "db")
            super()._note_starts()

    contest, released = Releasing(rig, totals=[("db", 1)], slots=32), set()
    contest.add("a", Work({"db": 1}, 2.2)), contest.add("b", Work({"db": 1}, 0.2))
    for step in range(1, 200):
        contest.run(until=step / 5)

    assert_shared(contest.spent("db"), a=1, b=1)


def test_a_gang_is_charged_only_for_the_members_that_keep_a_label(rig):
    def rate():
        return unpack(rig.redis.get(rig.client.keys("use", "cap:api\nteam:a")))["rate"]

    Contest(rig)
    members = rig.gang([{"api": amount, "team:a": 1} for amount in (1, 2)], "pack")
    rig.settle()
    assert rate() == 3 / 4
    rig.amend(members[1], "api")
    assert rate() == pytest.approx(1 / 4)


@pytest.mark.parametrize("weight", [3, 0.25])
@pytest.mark.parametrize("second", ["model", "tokens"])
def test_a_weight_holds_when_each_tenant_has_a_second_key(rig, second, weight):
    contest = Contest(rig, totals=[("db", 1)])
    rig.set_weight("team:a", weight)
    for team in "ab":
        contest.add(team, Work({"db": 1, f"{second}:{team}": 1}, 0.5))
    contest.run(until=60)

    assert_shared(contest.held("db"), a=weight, b=1)


@pytest.mark.parametrize("label", ["db", "cpu"])
def test_a_tenants_backlog_elsewhere_lets_no_later_calls_pass_those_with_no_key(rig, label):
    contest = Contest(rig, totals=[("db", 1)], cpu=1)
    contest.send({label: 1}, 0.5)
    for _ in range(200):
        contest.send({"gpu": 1, "team:x": 1}, 1)
    plain = [contest.send({label: 1}, 0.5, name="other") for _ in range(3)]
    contest.add("a", Work({label: 1}, 0.5))
    contest.run(until=4.1)

    assert set(plain) <= contest.starts.keys()


@pytest.mark.parametrize("label", ["db", "cpu"])
def test_calls_elsewhere_put_no_tenant_behind_a_later_backlog_with_no_key(rig, label):
    contest = Contest(rig, totals=[("db", 1)], cpu=1)
    contest.add("a", Work({label: 1}, 0.5), 40)
    contest.add(None, Work({label: 1}, 0.5, "other"), 40)
    contest.add(None, Work({"api": 1}, 0.3), 1)
    contest.run(until=40)

    starts = contest.spent(label)
    assert starts["a"] >= starts.total() / 3 and starts[None] >= starts.total() / 5, starts
