"""Tuning trials: each is an ordinary task that reserves whole hosts, and runs a gang there."""

from tests.support import shop
from tests.support.gates import running, values

BIG = {"cpu": 16, "gpu": ["0", "1"]}


def cpu_in_use():
    hosts = shop.allot.status().hosts
    return sum(quota.used for host in hosts for quota in host.quotas if quota.label == "cpu")


def waiting_reservation():
    return next((g for g in shop.allot.status().groups if g.state == "waiting"), None)


def test_trials_queue_for_their_hosts_and_book_them_once(allot_cluster, gates):
    hosts = {"head": {"cpu": 4, "gpu": ["0", "1"]}} | {f"n{n}": BIG for n in range(6)}
    cluster = allot_cluster("tests.support.shop:app", hosts)

    def finish(results):
        for reserved, used in values(results):
            assert reserved == used and "head" not in used
        peak = cluster.peak("cpu")
        cluster.wait_until(lambda: not cpu_in_use())
        cluster.clear_records()
        return peak

    gate = gates()
    two_of_four = [shop.trial.delay(4, gate) for _ in range(2)]
    running(cluster, 4, shop.describe)
    cluster.wait_until(waiting_reservation)
    assert cpu_in_use() == 64
    gate.open()
    assert finish(two_of_four) == 64

    gate = gates()
    two_of_three = [shop.trial.delay(3, gate) for _ in range(2)]
    running(cluster, 6, shop.describe)
    gate.open()
    assert finish(two_of_three) == 96

    assert finish([shop.trial.delay(4, 0.2) for _ in range(20)]) <= 64

    away = [f"n{n}" for n in range(2, 6)]
    for host in away:
        cluster.worker(host).stop(wait=False)
    for host in away:
        cluster.worker(host).wait()
    late = shop.trial.delay(4)
    reason = str(shop.allot.why(cluster.wait_until(waiting_reservation).id))
    assert "needs 4 hosts with 16 cpu each; 2 of 6 known hosts are online" in reason
    for host in away[:2]:
        cluster.add_worker(host, BIG, wait=False)
    assert late.get(timeout=60)[1] == ["n0", "n1", "n2", "n3"]
