"""Throttled pauses a label, spends no retry, and finds the pace that a service takes."""

import time

import pytest
from celery.exceptions import TaskRevokedError

from celery_allot import ConfigError
from tests.services.api import Api
from tests.services.saas import allot, ask, ask_in_a_process, borrow, fan_out_wide, probe
from tests.support.gates import reasons, values

CLUSTER = {"hosts": {"a": {"cpu": 4}}}


def test_a_refused_call_gets_its_budget_back_and_waits_for_retry_after(cluster, name):
    with Api(retry_after="2") as api:
        api.is_down = True
        result = ask.apply_async([api.url, name], resources={f"llm:{name}": 900})
        cluster.wait_until(lambda: reasons(allot, result) == ["paused", "throttled"])
        assert allot.label(f"llm:{name}").spent == 0
        api.is_down = False

        assert result.get(timeout=30) == 200
    assert api.calls[1][0] - api.calls[0][0] >= 2
    cluster.wait_until(lambda: "has refused it 1 time" in str(allot.why(result.id)))


def test_the_one_call_that_is_let_through_may_acquire_its_label(cluster, api, name):
    api.is_down = True
    result = probe.delay(api.url, name)
    cluster.wait_until(lambda: api.calls)
    api.is_down = False

    assert result.get(timeout=30) == 200


def test_an_ordered_key_keeps_its_order(cluster, name):
    with Api(rate=4) as api:
        options = {"resources": {f"feed:{name}": 1}}
        values([ask.apply_async([api.url, name, n], **options) for n in range(10)])

    assert [path for _, path, status in api.calls if status == 200] == list(map(str, range(10)))
    assert len(api.calls) > 10


def test_the_items_of_a_map_are_throttled_too(cluster, name):
    with Api(rate=4) as api:
        assert list(allot.map(ask_in_a_process.s(api.url, name), range(8))) == list(range(8))


def test_a_call_that_is_refused_for_ever_expires_and_why_tells_the_story(cluster, api, name):
    api.is_down = True
    result = ask.apply_async([api.url, name], expires=2.5)

    with pytest.raises(TaskRevokedError):
        result.get(timeout=30)
    cluster.wait_until(lambda: allot.why(result.id).state == "ended")
    story = str(allot.why(result.id))
    assert "it expired" in story
    assert f"The service behind api:{name} has refused it 2 times" in story


def test_raised_in_an_acquire_block_it_pauses_that_label_and_the_task_goes_back(cluster, api, name):
    api.is_down = True
    result = borrow.apply_async([api.url, name], resources={f"llm:{name}": 900})
    cluster.wait_until(lambda: f"api:{name}" in [each.label for each in allot.status().pauses])
    api.is_down = False

    assert result.get(timeout=30) == "served"
    assert allot.label(f"llm:{name}").spent == 900


def test_of_several_refusals_in_a_task_group_the_longest_counts(cluster, name):
    result = fan_out_wide.delay(name)
    (pause,) = cluster.wait_until(
        lambda: [each for each in allot.status().pauses if each.label == f"api:{name}"]
    )
    result.revoke()
    allot.unpause(f"api:{name}")

    assert pause.ends > time.time() + 500


def test_a_label_that_the_task_does_not_hold_is_an_error(cluster, api, name):
    api.is_down = True
    with pytest.raises(ConfigError, match="was not granted 'apx'"):
        ask_in_a_process.delay("", api.url, name, "apx").get(timeout=30)


@pytest.mark.scale
def test_an_outage_takes_few_calls_and_an_unknown_limit_is_found(cluster, name):
    """Side by side, since each takes a minute. It judges a pace, so it needs a quiet machine."""
    limits = {"window": {}, "bucket": {"burst": 8}, "tight": {"burst": 2}}
    apis = {kind: Api(rate=8, **more).__enter__() for kind, more in limits.items()}
    with Api() as down:
        down.is_down, began = True, time.monotonic()
        results = [ask.delay(down.url, name) for _ in range(100)]
        cluster.wait_until(lambda: down.calls and not allot.label(f"api:{name}").running)
        in_flight = len(down.calls)
        results += [ask.delay(x.url, name + kind) for _ in range(560) for kind, x in apis.items()]
        cluster.wait_until(lambda: time.monotonic() > began + 60, 61)
        down.is_down = False
        assert set(values(results)) == {200}

    refused = sum(status == 503 for _, _, status in down.calls)
    print("outage", in_flight, refused)
    assert in_flight <= 40
    assert refused - in_flight <= 10
    for kind, api in apis.items():
        api.__exit__()
        settled = [status for at, _, status in api.calls if 25 < at - began < 65]
        print(kind, settled.count(200) / 320, settled.count(429) / len(settled))
        assert settled.count(200) >= 0.8 * 8 * 40, kind
        assert settled.count(429) < 0.1 * len(settled), kind
