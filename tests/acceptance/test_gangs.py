"""Gangs: all start or none does, and they fail as a whole."""

import pytest
from celery import chord, group
from celery.exceptions import TaskRevokedError

from celery_allot import AllotError, ConfigError, LeaseLost, Unschedulable, gang
from tests.support import shop
from tests.support.gates import running, values

HOSTS = {"a": {"cpu": 4}, "b": {"cpu": 4}, "c": {"cpu": 4}}


def members(*cpus, gate=None):
    return [shop.describe.s(gate=gate).set(resources={"cpu": cpu}) for cpu in cpus]


def hosts_of(leases):
    return sorted(lease["host"] for lease in leases)


def test_members_know_their_rank_and_their_peers(cluster):
    result = gang(members(4, 2, 1)).delay()
    leases = result.get(timeout=30)

    assert type(result).__name__ == "GroupResult"
    assert hosts_of(leases) == ["a", "b", "c"]
    assert [lease["resources"]["cpu"] for lease in leases] == [4, 2, 1]
    peers = [[lease["host"], "127.0.0.1"] for lease in leases]
    port = leases[0]["env"]["MASTER_PORT"]
    for rank, lease in enumerate(leases):
        assert (lease["rank"], lease["size"], lease["peers"]) == (rank, 3, peers)
        assert lease["env"] == {
            "RANK": str(rank),
            "WORLD_SIZE": "3",
            "LOCAL_RANK": "0",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": port,
        }


def test_the_variables_are_gone_when_the_process_runs_its_next_task(cluster):
    (member,) = gang(members(1)).delay().get(timeout=30)
    # A result is stored before its process is free.
    cluster.wait_until(lambda: not shop.allot.status().running)
    alone = members(1)[0].set(on_host=member["host"]).delay().get(timeout=30)

    assert member["size"] == 1
    assert (alone["pid"], alone["env"]) == (member["pid"], {})


@pytest.mark.parametrize(
    ("strategy", "size", "per_host"),
    [("spread", 4, [1, 1, 2]), ("pack", 3, [1, 2]), ("strict_pack", 2, [2])],
)
def test_a_strategy_decides_how_members_share_hosts(cluster, strategy, size, per_host):
    leases = gang(members(*[2] * size), strategy).delay().get(timeout=30)

    hosts = hosts_of(leases)
    assert sorted(hosts.count(host) for host in set(hosts)) == per_host
    assert len({(lease["host"], lease["env"]["LOCAL_RANK"]) for lease in leases}) == size


def test_no_member_starts_until_all_can(cluster, gate):
    blocker = members(1, gate=gate)[0].delay()
    running(cluster, 1)
    result = gang(members(4, 4, 4)).delay()

    assert shop.allot.why(result.results[0].id).state == "waiting"
    assert shop.allot.status().running == 1
    gate.open()
    assert hosts_of(result.get(timeout=30)) == ["a", "b", "c"]
    first, *rest = cluster.runs()
    assert first.id == blocker.id and all(run.start > first.end for run in rest)


def test_competing_gangs_all_finish(cluster):
    shapes = [(4, 4), (3, 3, 3), (2, 4), (1, 1, 4)] * 4
    values([gang(members(*cpus, gate=0.02)).delay() for cpus in shapes])

    assert [cluster.peak("cpu", host=host) for host in HOSTS] == [4, 4, 4]


def test_one_gang_can_be_sent_twice(cluster):
    twice = gang(members(4, 4))
    first, second = values([twice.clone().delay(), twice.clone().delay()])
    assert len({lease["token"] for lease in first + second}) == 4


@pytest.mark.parametrize(
    "around",
    [
        lambda inner: shop.add.s(1, 2) | inner,
        lambda inner: chord(inner, shop.echo.s()),
        lambda inner: shop.echo.s() | inner | shop.echo.s(),
        lambda inner: group(inner, shop.describe.s()),
    ],
    ids=["after a step", "as a chord's header", "between steps", "in a group"],
)
def test_a_gang_stays_a_gang(cluster, around):
    leases = [each for each in around(gang(members(1, 1, 1))).delay().get(timeout=30) if each]

    assert [(lease["rank"], lease["size"]) for lease in leases] == [(0, 3), (1, 3), (2, 3)]
    assert hosts_of(leases) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("culprit", "own", "cause"),
    [
        (shop.end.s("raise"), ValueError, "failed: ValueError: as asked"),
        (shop.end.s("kill"), LeaseLost, "had its process die"),
        (shop.poison.s("/dev/null"), LeaseLost, "had its process die"),
        (shop.flaky.s(), AllotError, "cannot be retried"),
    ],
    ids=["raises", "dies", "dies with acks_late", "retries"],
)
def test_when_a_member_fails_the_others_are_stopped_and_name_it(cluster, gate, culprit, own, cause):
    *others, last = gang([*members(1, 1, gate=gate), culprit]).delay().results

    with pytest.raises(own):
        last.get(timeout=30)
    for other in others:
        with pytest.raises(LeaseLost, match=rf"rank 2 .*{cause}"):
            other.get(timeout=30)
    assert len(cluster.runs(task=culprit.task)) == 1


@pytest.mark.parametrize("cpu", [1, 5], ids=["running", "waiting"])
def test_revoking_one_member_ends_the_gang(cluster, gate, cpu):
    first, second = gang(members(1, cpu, gate=gate)).delay().results
    if cpu == 1:
        running(cluster, 2)
    first.revoke()

    with pytest.raises(TaskRevokedError):
        first.get(timeout=30)
    with pytest.raises(LeaseLost, match=r"rank 0 .*was revoked"):
        second.get(timeout=30)


def test_strict_spread_counts_hosts_and_not_workers(cluster):
    extra = cluster.add_worker("a", HOSTS["a"], name="second")
    result = gang(members(1, 1, 1, 1)).delay()
    assert "needs 4 hosts with 1 cpu each" in str(shop.allot.why(result.results[0].id))

    joined = cluster.add_worker("d", {"cpu": 1}, env={"SHOP_ADDRESS": "127.0.0.4"})
    leases = result.get(timeout=30)
    assert hosts_of(leases) == ["a", "b", "c", "d"]
    assert ["d", "127.0.0.4"] in leases[0]["peers"]
    extra.stop()
    joined.stop()


@pytest.mark.parametrize(
    ("send", "error", "words"),
    [
        (lambda: gang([]), ConfigError, "has 0"),
        (lambda: gang(members(1), "sprad"), ConfigError, "spread"),
        (lambda: gang([shop.plain]), ConfigError, "signature"),
        (lambda: gang([shop.echo.s() | shop.echo.s()]), ConfigError, "chain"),
        (lambda: gang([shop.echo.s(), shop.echo.s().set(within=False)]), ConfigError, "within"),
        (lambda: gang(members(1, -1)).delay(), ConfigError, "-1"),
        (lambda: gang([shop.query.s()] * 3).delay(), Unschedulable, "3 db, but the cap is 2"),
    ],
)
def test_a_bad_gang_is_refused_and_submits_nothing(cluster, send, error, words):
    before = {each.id for each in shop.allot.history()}
    with pytest.raises(error, match=words):
        send()
    (last := shop.locked.delay()).get(timeout=30)
    assert {each.id for each in shop.allot.history()} <= before | {last.id}
    assert [run.task for run in cluster.runs()] == ["shop.locked"]
