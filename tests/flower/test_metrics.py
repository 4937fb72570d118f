"""Flower's /metrics, as real workers move them."""

import pytest

from celery_allot import LeaseLost, OutOfMemory
from celery_allot.local import LocalCluster
from tests.flower import studio
from tests.flower.support import APP, scrape


@pytest.fixture(scope="module")
def cluster():
    hosts = {"a": {"memory": "2GB", "slots": 8}}
    with LocalCluster(APP, hosts, flower=True) as cluster:
        yield cluster


def scraped(cluster, expected):
    """Waits for a scrape that has all of these samples, and returns it."""

    def matching():
        samples = scrape(cluster.flower)
        return samples.items() >= expected.items() and samples

    try:
        return cluster.wait_until(matching)
    except AssertionError:
        samples = scrape(cluster.flower)
        assert {key: samples.get(key) for key in expected} == expected
        return samples


def test_limits_use_and_waits_are_reported_beside_flowers_own_metrics(cluster, gate):
    before = scraped(cluster, {("allot_running",): 0})
    results = [task.delay(gate) for task in [studio.query] * 5 + [studio.render] * 2]

    scraped(
        cluster,
        {
            ("allot_up",): 1,
            ("allot_cap_limit", "db"): 2,
            ("allot_cap_in_use", "db"): 2,
            ("allot_quota_limit", "a", "memory"): 2e9,
            ("allot_quota_in_use", "a", "big_ram"): 1,
            ("allot_running",): 3,
            ("allot_waiting",): 4,
            ("allot_label_waiting", "db"): 3,
            ("allot_hosts", "online"): 1,
            ("flower_worker_online", "w@a"): 1,
        },
    )
    open(gate, "w").close()
    for result in results:
        result.get(timeout=45)

    grants = before["allot_wait_seconds_count",] + 7
    after = scraped(
        cluster, {("allot_wait_seconds_bucket", "+Inf"): grants, ("allot_label_waiting", "db"): 0}
    )
    assert after["allot_wait_seconds_sum",] > before["allot_wait_seconds_sum",]


def test_keys_make_no_series_of_their_own(cluster, gate):
    before = scraped(cluster, {("allot_running",): 0})
    for customer in ("acme", "bolt", "cog") * 2:
        studio.sync.delay(gate, customer)

    after = scraped(
        cluster,
        {
            ("allot_cap_limit", "tenant:*"): 1,
            ("allot_cap_in_use", "tenant:*"): 3,
            ("allot_label_waiting", "tenant:*"): 3,
        },
    )

    assert [key for key in after.keys() - before if key[0].startswith("allot_")] == []


def test_out_of_memory_stops_are_counted(cluster):
    scraped(cluster, {("allot_out_of_memory_stops_total",): 0})

    with pytest.raises((OutOfMemory, MemoryError)):
        studio.overeat.delay().get(timeout=45)

    scraped(cluster, {("allot_out_of_memory_stops_total",): 1})


def test_a_lease_lost_with_its_worker_is_counted(cluster, gate):
    scraped(cluster, {("allot_lost_leases_total",): 0})
    worker = cluster.add_worker('b"\\')
    result = studio.query.apply_async([gate], on_host="b*")
    cluster.wait_until(lambda: cluster.runs(host=worker.host))
    scraped(cluster, {("allot_quota_in_use", worker.host, "slots"): 1})

    worker.kill()

    with pytest.raises(LeaseLost):
        result.get(timeout=45)
    scraped(cluster, {("allot_lost_leases_total",): 1, ("allot_hosts", "offline"): 1})
