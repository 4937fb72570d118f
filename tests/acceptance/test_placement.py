"""on_host, SAME_HOST and every_host."""

import pytest
from celery import chord

from celery_allot import SAME_HOST, ConfigError, Unschedulable, every_host
from tests.support import shop
from tests.support.gates import running, values

HOSTS = {"gpu-1": {"video": 1}, "gpu-2": {"video": 1}, "web": {}}


@pytest.mark.parametrize(("on_host", "hosts"), [("web", {"web"}), ("gpu-*", {"gpu-1", "gpu-2"})])
def test_on_host_takes_a_name_or_a_pattern(cluster, gate, on_host, hosts):
    results = [shop.plain.apply_async([gate], on_host=on_host) for _ in range(4)]
    running(cluster, 4)
    gate.open()

    assert set(values(results)) == hosts


def test_same_host_keeps_a_chains_steps_together(cluster):
    chains = [(shop.plain.s().set(on_host=host) | shop.follow.s()).delay() for host in HOSTS]
    assert values(chains) == [[host, host] for host in HOSTS]


def test_same_host_follows_an_ordinary_task_too(cluster):
    second = shop.describe.s().set(on_host=SAME_HOST)
    (shop.plain.s() | second).delay().get(timeout=30)

    first, following = cluster.runs()
    assert following.host == first.host


def test_same_host_needs_a_sending_task(cluster):
    with pytest.raises(ConfigError, match="no task is sending it"):
        shop.follow.delay(None)


def test_same_host_fails_when_that_host_is_gone(cluster, gate):
    worker = cluster.add_worker("spot")
    result = (shop.plain.s(gate).set(on_host="spot") | shop.follow.s().set(countdown=1)).delay()
    running(cluster, 1)
    worker.stop(wait=False)
    gate.open()

    with pytest.raises(Unschedulable, match="must run on spot, but that host is gone"):
        result.get(timeout=90)


def test_every_host_gives_one_result_for_each_live_host_that_fits(cluster):
    assert every_host(shop.plain.s()).delay().get(timeout=30) == list(HOSTS)
    assert chord(every_host(shop.video.s()), shop.echo.s()).delay().get(timeout=30) == [
        "gpu-1",
        "gpu-2",
    ]


def test_every_host_says_when_no_host_fits(cluster):
    with pytest.raises(Unschedulable, match=r"no live host.*audio"):
        every_host(shop.audio.s())
