"""A Redis that has reached its maxmemory."""

import time
from itertools import takewhile
from unittest.mock import Mock

import pytest

from celery_allot import AllotError
from tests.setups.rig import assert_it_works, both, collect

CARGO = "x" * 400_000


def contents(client):
    return {key: client.dump(key) for key in client.scan_iter()}


def fill(client):
    client.config_set("maxmemory", 1)


def test_a_refused_delay_changes_nothing(rig):
    server = rig.redis()
    app, client = rig.app(both(server.url())), server.client()
    app.locked.delay()
    before = contents(client)
    fill(client)

    with pytest.raises(AllotError, match="out of memory, so nothing was submitted"):
        app.locked.delay()

    assert contents(client) == before


def test_a_backlog_leaves_room_for_the_results_and_next_steps_of_running_work(rig, gate):
    server = rig.redis()
    conf, client = both(server.url()), server.client()
    rig.worker(conf)
    app = rig.app(conf)
    chain = (app.locked.s(gate.path) | app.locked.si(0, CARGO * 2)).delay()
    rig.until(gate.reached)
    client.config_set("maxmemory", "64mb")

    accepted = []
    with pytest.raises(AllotError, match="out of memory"):
        while len(accepted) < 1000:
            accepted.append(app.locked.delay(0, CARGO))
    gate.open()

    assert len(accepted) > 50
    assert {run["host"] for run in collect([chain, *accepted])} == {"a"}
    assert app.locked.delay().get(timeout=60)["host"] == "a"


def test_a_producer_notices_a_new_maxmemory_however_fast_it_sends(rig, monkeypatch):
    server = rig.redis()
    app, client = rig.app(both(server.url())), server.client()
    monkeypatch.setattr("celery_allot.ledger.submitter.time", Mock(wraps=time, monotonic=lambda: 0))
    app.locked.delay()
    client.config_set("maxmemory", "64mb")

    with pytest.raises(AllotError, match="out of memory"):
        for _ in range(1000):
            app.locked.delay(0, CARGO)

    assert 0.85 < client.info("memory")["used_memory"] / (64 * 2**20) < 0.95


def test_an_occasional_call_takes_one_round_trip(rig, monkeypatch):
    server = rig.redis()
    app, client = rig.app(both(server.url())), server.client()
    app.locked.apply_async(ignore_result=True)
    later = time.monotonic() + 5
    monkeypatch.setattr(time, "monotonic", lambda: later)

    with client.monitor() as monitor:
        app.locked.apply_async(ignore_result=True)
        client.echo("end")
        seen = iter(monitor.next_command, None)
        sent = takewhile(lambda each: each["command"] != "ECHO end", seen)
        commands = [each["command"].split()[0] for each in sent if each["client_type"] != "lua"]

    assert [name for name in commands if name not in ("CLIENT", "HELLO")] == ["FCALL"]


def test_a_worker_started_on_a_full_broker_drains_it(rig):
    server = rig.redis()
    conf = {"broker_url": server.url(), "result_backend": rig.redis().url()}
    app = rig.app(conf)
    results = [app.locked.delay(0.2) for _ in range(5)]
    fill(server.client())

    worker = rig.worker(conf, wait=False)
    rig.until(lambda: results[-1].ready() or worker.returncode is not None)
    assert worker.returncode is None
    server.client().config_set("maxmemory", 0)

    assert [run["host"] for run in collect(results)] == ["a"] * 5
    assert_it_works(app)


@pytest.mark.slow
def test_a_chain_whose_next_step_finds_no_room_fails_and_does_not_hang(rig, gate):
    ledger = rig.redis()
    conf = both(rig.redis().url()) | {"allot_url": ledger.url(), "allot_lease_seconds": 3}
    rig.worker(conf)
    app = rig.app(conf)
    last = (app.locked.s(gate.path) | app.locked.si()).delay()
    rig.until(gate.reached)

    fill(ledger.client())
    gate.open()

    with pytest.raises(AllotError, match="out of memory"):
        last.get(timeout=60)


def test_a_next_step_waits_for_room(rig, gate):
    server = rig.redis()
    conf = both(server.url())
    worker, app = rig.worker(conf), rig.app(conf)
    last = (app.locked.s(gate.path) | app.locked.si()).delay()
    rig.until(gate.reached)

    fill(server.client())
    gate.open()
    rig.until(lambda: "Redis is out of memory" in worker.log)
    server.client().config_set("maxmemory", 0)

    assert last.get(timeout=60)["host"] == "a"


@pytest.mark.parametrize(
    ("task", "seconds"),
    [
        ("count", 0),
        pytest.param("count", 20, marks=pytest.mark.slow),
        pytest.param("count_in_thread", 3, marks=pytest.mark.slow),
    ],
)
def test_grants_wait_for_room_and_each_call_succeeds_once(rig, gate, task, seconds):
    server, marks = rig.redis(), rig.folder / "marks"
    conf, client = both(server.url()), server.client()
    app = rig.app(conf)
    rig.worker(conf)
    app.locked.apply_async((gate.path,), resources={"seat": 4}, ignore_result=True)
    rig.until(gate.reached)
    results = [getattr(app, task).apply_async((str(marks), n), time_limit=2) for n in range(40)]

    fill(client)
    gate.open()
    last = results[-1].id
    rig.until(lambda: "cannot store results: Redis is out of memory" in str(app.allot.why(last)))
    # Longer than their time limit.
    time.sleep(seconds)
    assert len(marks.read_text().split()) <= 4
    client.config_set("maxmemory", 0)

    assert collect(results) == list(range(40))
    assert sorted(map(int, marks.read_text().split())) == list(range(40))


@pytest.mark.slow
def test_a_redis_that_stays_full_of_its_backlog_drains_and_loses_no_result(rig):
    server, marks = rig.redis(), str(rig.folder / "marks")
    conf, client = both(server.url()) | {"allot_lease_seconds": 3}, server.client()
    app = rig.app(conf)
    large = app.count.delay(marks, "x", repeat=len(CARGO))
    results = [app.count.delay(marks, n, cargo=CARGO) for n in range(40)]
    client.config_set("maxmemory", client.info()["used_memory"] // 2)

    rig.worker(conf)

    assert collect(results) == list(range(40))
    assert large.get(timeout=60) == CARGO
    assert 0 < client.ttl(app.backend.get_key_for_task(results[0].id)) <= 86400


@pytest.mark.slow
@pytest.mark.parametrize("is_shared", [True, False], ids=["too large", "another Redis"])
def test_a_result_that_would_free_no_memory_never_passes_maxmemory(rig, is_shared):
    server, marks = rig.redis(), rig.folder / "marks"
    conf = {"broker_url": (server if is_shared else rig.redis()).url(), "allot_lease_seconds": 3}
    conf["result_backend"] = server.url()
    worker, app = rig.worker(conf), rig.app(conf)
    app.allot.drain("a")
    kept = app.count.delay(str(marks), "x", repeat=10_000 if is_shared else 1)

    fill(server.client())
    app.allot.resume("a")
    rig.until(lambda: "Redis is out of memory" in worker.log)
    time.sleep(5)
    assert kept.state == "PENDING"
    assert app.allot.status().hosts[0].state == ("online" if is_shared else "backed_off")
    server.client().config_set("maxmemory", 0)

    assert kept.get(timeout=60).startswith("x")
    assert marks.read_text() == "x\n"
