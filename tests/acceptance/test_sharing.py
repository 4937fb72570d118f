"""Keys, rates, and big requests among small ones."""

import pytest

from celery_allot import gang
from tests.support import shop
from tests.support.gates import running, values

HOSTS = {"a": {"cpu": 4, "gpu": ["0"], "video": 1, "audio": 1}, "b": {"cpu": 4}}


def position(cluster, result):
    return [run.id for run in cluster.runs()].index(result.id)


@pytest.mark.parametrize("key", ["plain", "a:b *{x}", "ünï ✓", "line\nbreak", 7])
def test_a_key_is_any_text(cluster, key):
    assert shop.sync.delay(None, key).get(timeout=30) == {f"tenant:{key}": 1}


def test_each_key_has_its_own_cap(cluster, gate):
    calls = [([gate, "acme"], {}), ([gate], {"customer": "bolt"}), ([gate], {})] * 3
    results = [shop.sync.apply_async(*call) for call in calls]
    running(cluster, 4)
    gate.open()

    values(results)
    peaks = [cluster.peak(f"tenant:{key}") for key in ("acme", "bolt", "nobody")]
    assert peaks == [2, 1, 1]


def test_keys_take_turns_at_what_they_share(cluster, gate):
    def send(customer):
        return shop.sync.apply_async([gate, customer], resources={"lock": 1})

    many, few = [send("many") for _ in range(100)], [send("few") for _ in range(5)]
    gate.open()

    values(many + few)
    assert position(cluster, few[-1]) <= 11


def test_a_rate_holds_over_all_hosts_beside_a_cap_and_spends_no_retries(cluster):
    results = [shop.geocode.apply_async([0.05], resources={"db": 1}) for _ in range(9)]

    assert set(values(results)) == {"a", "b"}
    starts = [run.start for run in cluster.runs()]
    assert len(starts) == 9
    assert min(fourth - first for first, fourth in zip(starts, starts[3:], strict=False)) >= 1
    assert cluster.peak("db") <= 2


@pytest.mark.parametrize(
    ("small", "big"),
    [
        ([{"cpu": 1}], shop.plain.s().set(resources={"cpu": 4})),
        ([{"db": 1}], shop.plain.s().set(resources={"db": 2})),
        ([{"video": 1}, {"audio": 1}], shop.plain.s().set(resources={"video": 1, "audio": 1})),
        ([{"cpu": 1}], gang([shop.plain.s().set(resources={"cpu": 4})] * 2)),
    ],
    ids=["a whole quota", "a weighted cap", "two contended labels", "a gang"],
)
def test_a_stream_of_small_tasks_does_not_starve(cluster, gate, small, big):
    def send(hold, number):
        return shop.plain.apply_async([hold], resources=small[number % len(small)])

    before = [send(gate, n) for n in range(2)] + [send(0.1 + n / 50, n) for n in range(8)]
    result = big.delay()
    after = [send(0.1 + n % 3 / 30, n) for n in range(60)]
    gate.open()

    result.get(timeout=60)
    started = {run.id for run in cluster.runs()}
    values(before + after)
    last = result.results[-1] if hasattr(result, "results") else result
    assert last.id in started
    assert position(cluster, last) < 10 + 30


def test_tasks_that_wait_for_a_gpu_idle_no_cpu(cluster, gate):
    results = [shop.plain.apply_async([gate], resources={"gpu": 1, "cpu": 2}) for _ in range(3)]
    results += [shop.plain.apply_async([gate], resources={"cpu": 1}) for _ in range(8)]

    running(cluster, 1 + 6)
    gate.open()
    values(results)
    assert cluster.peak("cpu") == 8
