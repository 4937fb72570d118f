"""With no scaler, --idle-exit keeps a host for the work that is tied to it."""

import json
import os
import time

import pytest

from celery_allot import SAME_HOST, every_host
from celery_allot.ledger.repair import repair
from celery_allot.ledger.schema.scaling import Leave, Left
from celery_allot.ledger.transitions import SECOND
from celery_allot.local import LocalCluster, RedisServer
from tests.fleet import granary
from tests.setups.rig import Gate
from tests.support.scene import bundle

PINNED = {"on_host": "a", "pinned": True}


@pytest.fixture
def estate(new_estate):
    estate = new_estate({"small": {"quotas": {"cpu": 4}}})
    for host in "a", "b":
        estate.start("small", host)
    return estate


def leaves(estate, host):
    return Left.decode(estate.client.run("leave", Leave(id=f"w@{host}"))).closing


def held_up_by(estate, cause):
    """Returns what a call asks for, and its options."""
    match cause:
        case "a cap" | "a rate" | "a budget" | "an ordered key":
            needs = {"a cap": {"db": 6}, "a rate": {"geocoder": 1}, "a budget": {"llm": 1000}}
            needs = needs.get(cause, {"hooks:x": 1})
            estate.start("small", "busy", ["slots=8"])
            estate.send_many(5 if cause == "a rate" else 1, needs, on_host="busy")
            estate.claim()
            return needs, {}
        case "a pause":
            estate.ledger.pause("db", None)
            return {"db": 1}, {}
        case "a countdown":
            return {"cpu": 1}, {"delay": 100}


@pytest.mark.parametrize("tie", [PINNED, {"on_host": "a"}], ids=["pinned", "named"])
@pytest.mark.parametrize(
    "cause", ["a cap", "a rate", "a budget", "an ordered key", "a pause", "a countdown"]
)
def test_a_host_stays_until_its_call_has_gone_and_no_other_does(estate, tie, cause):
    needs, options = held_up_by(estate, cause)
    step = estate.simulator.send_bundle(bundle(needs, **tie), **options)

    assert (leaves(estate, "a"), leaves(estate, "b")) == (False, True)
    estate.ledger.revoke([step], None, 60)
    assert not estate.client.command("EXISTS", estate.client.keys("ties"))
    assert leaves(estate, "a")


@pytest.mark.parametrize("cause", ["a pause", "a countdown"])
def test_it_stays_through_a_repair(estate, cause):
    needs, options = held_up_by(estate, cause)
    estate.simulator.send_bundle(
        bundle(needs, **PINNED), **options | {"delay": 5000} if options else {}
    )
    estate.client.command("DEL", estate.client.keys("ties"))
    assert repair(estate.client)
    estate.simulator.wait(700)

    assert (leaves(estate, "a"), leaves(estate, "b")) == (False, True)


def test_a_worker_hears_of_a_tie_while_it_has_to_stay_anyway(estate):
    estate.simulator.send_bundle(bundle({"cpu": 1}, **PINNED), delay=5000)
    estate.client.command("SADD", estate.client.keys("kept"), "a")

    assert Left.decode(estate.client.run("leave", Leave(id="w@a"))).is_tied


def test_one_call_is_found_among_thousands_for_other_hosts(estate):
    far = [
        estate.simulator.submission(bundle({"cpu": 1}, on_host="b"), delay=9) for _ in range(2400)
    ]
    for at in range(0, len(far), 24):
        estate.simulator.submit(*far[at : at + 24])
    estate.simulator.send_bundle(bundle({"cpu": 1}, **PINNED), delay=100)

    assert not leaves(estate, "a")
    assert set(estate.demand().types[0].kept) == {"a", "b"}


@pytest.mark.parametrize("cause", ["a pause", "a countdown"])
def test_the_last_host_that_matches_a_pattern_stays(estate, cause):
    estate.start("small", "other")
    needs, options = held_up_by(estate, cause)
    estate.simulator.send_bundle(bundle(needs, on_host="[ab]"), **options)

    assert [leaves(estate, host) for host in ("a", "b", "other")] == [True, False, True]


def test_a_host_stays_for_a_gang_that_names_it_and_waits_for_another(estate):
    for place, host in zip(estate.simulator.places(2, "strict_spread"), "az", strict=True):
        estate.send({"cpu": 1}, on_host=host, gang=place)

    assert (leaves(estate, "a"), leaves(estate, "b")) == (False, True)


def test_a_host_whose_quota_is_set_live_to_nothing_stays(estate):
    estate.simulator.send_bundle(bundle({"cpu": 1}, **PINNED), delay=100)
    estate.ledger.set_quota("cpu", 0, "a")

    assert not leaves(estate, "a")


@pytest.mark.parametrize(
    "asks",
    [
        {"needs": {"cpu": 5}},
        {"needs": {"cpu": 1}, "name": "unknown"},
        {"needs": {"cpu": 1}, "where": {"region": ["eu"]}},
        {"needs": {"cpu": 1}, "time_limit": 600 * SECOND},
    ],
)
def test_a_host_does_not_stay_for_what_it_could_never_run(estate, asks):
    estate.start("small", "brief", lifetime=300 * SECOND)
    estate.simulator.send_bundle(bundle(**asks, on_host="brief"))

    assert leaves(estate, "brief")


def test_a_real_worker_stays_for_a_step_that_waits_for_a_cap_and_then_leaves(tmp_path):
    gate, capped = Gate(tmp_path / "gate"), {"db": 1}
    with LocalCluster(granary.APP, {"holder": {}}) as cluster:
        grind = cluster.app.grind
        grind.apply_async([gate.path], resources=capped)
        cluster.wait_until(gate.reached)
        steps = grind.si().set(on_host="a") | grind.si().set(on_host=SAME_HOST, resources=capped)
        result = steps.delay()
        worker = cluster.add_worker("a", args=["--idle-exit=1s"], wait=False)
        cluster.wait_until(lambda: "stays" in worker.log or "shuts down" in worker.log, timeout=60)
        everywhere = every_host(grind.s().set(resources=capped)).delay()
        gate.open()

        assert result.get(timeout=30)["host"] == "a"
        assert [each["host"] for each in everywhere.get(timeout=30)] == ["a", "holder"]
        assert worker.wait() == 0


@pytest.mark.slow
@pytest.mark.parametrize("has_other_work", [False, True])
def test_it_outlasts_an_outage_of_redis_for_such_a_call(has_other_work):
    with LocalCluster(granary.APP, redis=RedisServer(persistence=True)) as cluster:
        cluster.app.allot.pause("db")
        result = cluster.app.grind.apply_async(on_host="a", resources={"db": 1})
        env = {"MILL": json.dumps({"allot_lease_seconds": 2})}
        worker = cluster.add_worker("a", args=["--idle-exit=1s"], env=env, wait=False)
        cluster.wait_until(lambda: "stays" in worker.log, timeout=60)
        if has_other_work:
            assert cluster.app.grind.apply_async(on_host="a").get(timeout=30)["host"] == "a"

        cluster.redis.kill()
        time.sleep(6)
        # So that the ledger hears of the wish to leave before it hears a renewal.
        guard = next(
            x for x in worker.processes() if x.ppid() == worker.pid and os.getsid(x.pid) == x.pid
        )
        consumer = next(x for x in guard.children() if os.getpgid(x.pid) == guard.pid)
        consumer.suspend()
        cluster.redis.start()
        with cluster.redis.client() as client:
            cluster.wait_until(
                lambda: client.info("commandstats").get("cmdstat_fcall", {}).get("calls", 0) > 1
            )
        consumer.resume()
        cluster.app.allot.unpause("db")

        assert result.get(timeout=30)["host"] == "a"
