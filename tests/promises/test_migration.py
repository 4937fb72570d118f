"""From each released format: step by step, and with old and new processes side by side."""

import os
import subprocess
import sys
import time

import msgpack
import pytest
from celery import group

from celery_allot import gang
from celery_allot.ledger.address import Address
from celery_allot.ledger.client import Client
from celery_allot.ledger.keys import Keys
from celery_allot.ledger.repair import audit, repaired
from celery_allot.ledger.schema.base import raw, unpack
from celery_allot.ledger.schema.meta import Meta
from celery_allot.ledger.schema.operating import NoteServer
from celery_allot.ledger.schema.repair import RepairCall
from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.shapes import line_id
from celery_allot.ledger.transitions import SECOND
from celery_allot.local import LocalCluster, RedisServer
from celery_allot.model.errors import LedgerDamaged, LedgerNotReady
from tests.promises import record, snapshot, works
from tests.promises.works import allot, app
from tests.support.simulator import ClockedClient

FIRST, LAST = "726c7a8", "9c54f12"
FORMATS = {FIRST: 1, LAST: 2}
KEYS = Keys("allot")
LEASE = 8 * SECOND


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="module", params=FORMATS)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def old_code(release, tmp_path_factory):
    """The variables that make a process run the release."""
    folder = tmp_path_factory.mktemp("release")
    try:
        record.extract(release, folder)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"git does not have {release} here")
    return {"PYTHONPATH": os.pathsep.join([str(folder / "routing"), str(record.ROOT)])}


def load(redis, release):
    redis.client().flushall()
    snapshot.load(redis, (record.RELEASES / release / "redis.jsonl").read_text())


def tasks_key(release):
    return "allot:tasks" if release == FIRST else KEYS("tasks")


def clocked(redis, later):
    client = ClockedClient(Address(redis.url()), KEYS)
    client.now = redis.client().time()[0] * SECOND + later
    return client


def new_worker(redis, **fields):
    fields = {"run": redis.client().info()["run_id"]} | fields
    return RepairCall(worker="new", period=LEASE, **fields)


def contents(redis):
    """What a migration has to arrive at, apart from times."""
    client = redis.client()
    tasks = map(Task.decode, client.hvals(KEYS("tasks")))
    lines = {key: client.zrange(key, 0, -1, withscores=True) for key in client.keys(KEYS("line:*"))}
    hashes = ("messages", "ids", "labels", "waiting", "usage")
    return {
        "keys": {key for key in client.keys("allot:*") if b":wakeup:" not in key},
        "tasks": {task.id: (task.state, task.seq, task.needs) for task in tasks},
        "lines": lines,
        "fields": {name: sorted(client.hkeys(KEYS(name))) for name in hashes},
        "waiting": client.hgetall(KEYS("waiting")),
        "timers": sorted(client.zrange(KEYS("timers"), 0, -1)),
    }


@pytest.mark.parametrize("who_dies", ["the worker", "redis"])
def test_a_migration_may_be_cut_off_after_any_step(redis, release, who_dies):
    load(redis, release)
    client, call, steps = clocked(redis, 2 * LEASE), new_worker(redis), 1
    while client.repair_step(call).is_under_way:
        steps += 1
    whole = contents(redis)

    for taken in range(1, steps):
        load(redis, release)
        client, call = clocked(redis, 2 * LEASE), new_worker(redis)
        for _ in range(taken):
            client.repair_step(call)
        assert redis.client().hgetall("allot:meta") == {b"format": b"3"}
        client.now += 2 * SECOND
        if who_dies == "redis":
            client.run("note_server", NoteServer(run="another"))

        assert client.repair(new_worker(redis))
        found = contents(redis)
        found["keys"].discard(KEYS("unreported").encode())
        found["timers"] = [timer for timer in found["timers"] if timer != b"recovery:"]
        assert found == whole, f"after {taken} of {steps} steps"
        assert [*audit(client), *repaired(client)] == []


def test_a_migration_that_the_last_release_left_half_done_is_finished(redis, tmp_path):
    try:
        record.extract(LAST, tmp_path)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"git does not have {LAST} here")
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path / "routing"), str(record.ROOT)])
    }
    load(redis, FIRST)
    assert clocked(redis, 2 * LEASE).repair(new_worker(redis))
    whole = contents(redis)

    for steps in (1, 2, 5, 9):
        load(redis, FIRST)
        state = msgpack.unpackb(redis.client().hget("allot:meta", "state"))
        del state["heard"]
        redis.client().hset("allot:meta", "state", msgpack.packb(state))
        subprocess.run(
            [sys.executable, "-c", _OLD_STEPS, redis.url(), str(steps)], env=env, check=True
        )
        assert redis.client().hget(KEYS("meta"), "format") == b"2"

        client = clocked(redis, 6 * LEASE)
        assert client.repair(new_worker(redis))
        assert contents(redis) == whole, f"after {steps} steps"


_OLD_STEPS = """
import sys
from celery_allot.ledger.address import Address
from celery_allot.ledger.client import Client
from celery_allot.ledger.keys import Keys
from celery_allot.ledger.schema.repair import RepairCall

client = Client(Address(sys.argv[1]), Keys("allot"))
call = RepairCall(worker="old", period=8 * 10**6)
for _ in range(int(sys.argv[2])):
    assert client.repair_step(call).is_under_way
"""


def test_only_its_own_keys_move_and_the_token_does_not_fall(redis):
    load(redis, FIRST)
    plain = redis.client()
    old = msgpack.unpackb(plain.hget("allot:meta", "state"))
    plain.hset("allot:meta", "state", msgpack.packb(old | {"token": 2 * old["token"]}))
    others = {b"allot:borrowers:meta", b"allot:borrowers:0123456789abcdef", b"allot:note"}
    plain.hset("allot:borrowers:meta", "format", 1)
    plain.sadd("allot:borrowers:0123456789abcdef", "of another namespace")
    plain.set("allot:note", "")

    assert clocked(redis, 2 * LEASE).repair(new_worker(redis))

    untagged = {key for key in plain.keys("allot:*") if not key.startswith(KEYS.prefix.encode())}
    assert untagged == {b"allot:meta", *others}
    assert Meta.decode(plain.hget(KEYS("meta"), "state")).token == 2 * old["token"]


def test_nothing_changes_while_an_old_worker_may_be_alive(redis, release):
    load(redis, release)
    before = snapshot.take(redis).count("\n")
    soon, late = clocked(redis, 0), clocked(redis, 2 * LEASE)

    assert soon.repair_step(new_worker(redis)).old_workers == ["w@lost"]
    assert late.repair_step(RepairCall(begin=True, force=True)).state == "waiting"
    assert late.repair_step(new_worker(redis, run="restarted")).state == "waiting"
    assert snapshot.take(redis).count("\n") == before
    assert late.repair(new_worker(redis, run="restarted", waited=2 * LEASE))


def test_a_new_producer_that_comes_first_loses_nothing(redis, release, tmp_path):
    load(redis, release)
    gate = tmp_path / "gate"
    gate.touch()
    with LocalCluster(works.APP, redis=redis, env={works.GATE: str(gate)}) as cluster:
        sent = [f"new-{number}" for number in range(12)]
        for each in sent[:8]:
            works.export.apply_async(task_id=each, expires=600, compression="zlib")
        group([works.export.s().set(task_id=each) for each in sent[8:]], app=app).delay()
        members = gang([works.train.s() for _ in range(2)]).delay()
        app.control.revoke(["report-1", sent[3]])
        for refused in allot.status, lambda: allot.set_limit("db", 3):
            with pytest.raises(LedgerNotReady, match=f"format {FORMATS[release]}, which the first"):
                refused()
        checked = cluster.celery("allot", "check")
        assert checked.returncode == 0 and f"format {FORMATS[release]}" in checked.stdout

        cluster.add_worker("pool-1", {"cpu": 2, "slots": 12})
        assert app.AsyncResult(sent[-1]).get(timeout=60) is None
        cluster.add_worker("pool-2", {"cpu": 2, "slots": 12})

        assert [each["rank"] for each in members.get(timeout=60)] == [0, 1]
        ran = [run.id for run in cluster.runs() if "db" in run.resources]
        assert [each for each in ran if each in sent] == [*sent[:3], *sent[4:]]
        assert ran.index("no-scratch") < ran.index(sent[0])
        assert [app.AsyncResult(each).state for each in ("report-1", sent[3])] == ["REVOKED"] * 2


def test_a_new_worker_runs_ordinary_tasks_and_keeps_their_next_steps_while_it_waits(
    redis, tmp_path
):
    load(redis, LAST)
    client, ordinary = redis.client(), app.tasks["celery.accumulate"]
    state = client.hget(KEYS("meta"), "state")
    alive = msgpack.unpackb(state) | {"grace": (client.time()[0] + 3600) * SECOND}
    client.hset(KEYS("meta"), "state", msgpack.packb(alive))
    env = {works.GATE: str(tmp_path), works.ORDERED: "1"}
    with LocalCluster(works.APP, redis=redis, env=env) as cluster:
        cluster.add_worker(
            "pool-1", {"cpu": 2, "slots": 12}, args=["-Q", "celery,first"], wait=False
        )
        cluster.add_worker("pool-2", {"cpu": 2, "slots": 12}, wait=False)
        ordered = works.export.si().set(resources={"hooks": 1})
        steps = [(ordinary.si(n).set(queue="first") | ordered.clone()).delay() for n in range(20)]
        for step in steps:
            step.parent.get(timeout=60)
        assert ordinary.delay(1).get(timeout=60)
        assert not any(step.ready() for step in steps)

        client.hset(KEYS("meta"), "state", state)

        assert [step.get(timeout=60) for step in steps] == [None] * 20
        ran = [run.id for run in cluster.runs() if "hooks" in run.resources]
        assert ran == [step.id for step in steps]


def test_a_call_that_took_the_broker_as_well_as_the_ledger_runs_once(redis, tmp_path, monkeypatch):
    with LocalCluster(works.APP, redis=redis, env={works.GATE: str(tmp_path)}) as cluster:
        ledger, submit = allot._ctx.ledger, allot._ctx.ledger.submit

        def store_and_fail(*args):
            submit(*args)
            raise LedgerDamaged("The ledger is damaged.")

        monkeypatch.setattr(ledger, "submit", store_and_fail)
        sent = [works.export.delay() for _ in range(2)]
        monkeypatch.undo()
        cluster.add_worker("pool-1")
        # Through the same queue of the broker, and so after them.
        app.amqp.send_task_message(
            app.producer_pool.acquire(), "-", app.amqp.as_task_v2("last", works.export.name)
        )
        app.AsyncResult("last").get(timeout=60)

        for each in sent:
            each.get(timeout=60)

        assert sorted(run.id for run in cluster.runs()) == sorted([*(x.id for x in sent), "last"])


def test_a_fleet_is_upgraded_beside_the_release_which_is_then_refused(
    redis, release, old_code, tmp_path
):
    gate = tmp_path / "gate"
    with LocalCluster(works.APP, redis=redis, env={works.GATE: str(gate)}, record=False) as cluster:

        def old(*args):
            command = [sys.executable, *args]
            return subprocess.run(
                command, env=cluster.env | old_code, capture_output=True, text=True
            )

        old_worker = cluster.add_worker("old", {"slots": 1}, env=old_code)
        *results, revoked = [works.report.delay(day) for day in range(4)]
        cluster.wait_until(lambda: redis.client().hlen(tasks_key(release)) == 4)
        revoked.revoke()
        cluster.wait_until(lambda: revoked.state == "REVOKED")
        new = cluster.add_worker("new", wait=False)
        cluster.wait_until(lambda: "Stop them all, among them w@old" in new.log)
        gate.touch()
        old_worker.stop()
        new.wait_ready()

        assert [each.get(timeout=30) for each in results] == [0, 1, 2]
        refusal = (
            f"holds a ledger of format 3, but this release reads format {FORMATS[release]}. Upgrade"
        )
        assert refusal in old("-c", "from tests.promises.works import *; export.delay()").stderr
        assert refusal in old("-m", "celery", "-A", works.APP, "allot", "status").stderr
        late = cluster.add_worker("late", env=old_code, wait=False)
        cluster.wait_until(lambda: refusal in late.log)


# Every tenth has a key, and so a line, of its own.
_COPY = """
local task = cmsgpack.unpack(ARGV[1])
local plain, keyed = task.shape, cmsgpack.unpack(task.shape)
for i = ARGV[3], ARGV[3] + 9999 do
  keyed.bundles[1].needs = { ['tenant:' .. i] = 1000000 }
  task.shape = i % 10 == 9 and cmsgpack.pack(keyed) or plain
  task.sub, task.id, task.seq = string.format('%018x', i), 'copy-' .. i, 1000 + 2 * i
  redis.call('HSET', 'allot:tasks', task.sub, cmsgpack.pack(task))
  redis.call('HSET', 'allot:messages', task.sub, ARGV[2])
  redis.call('HSET', 'allot:ids', task.id, task.sub)
  redis.call('ZADD', 'allot:line:' .. redis.sha1hex(task.shape):sub(1, 20), task.seq, task.sub)
end
"""


@pytest.mark.scale
@pytest.mark.timeout(900)
def test_a_million_waiting_tasks_are_migrated_in_short_steps(redis):
    load(redis, FIRST)
    plain, copies = redis.client(), 1_000_000
    uid = plain.hget("allot:ids", "export")
    stored = plain.hget("allot:tasks", uid), plain.hget("allot:messages", uid)
    for start in range(0, copies, 10_000):
        plain.eval(_COPY, 0, *stored, start)
    line = line_id(raw(unpack(stored[0])["shape"]))
    length, front = plain.zcard(f"allot:line:{line}"), plain.zrange(f"allot:line:{line}", 0, 999)
    client = Client(Address(redis.url()), KEYS, timeout=30, patience=0)
    call = new_worker(redis)
    while client.repair_step(call).state == "waiting":
        time.sleep(0.1)
    plain.config_resetstat()
    plain.config_set("slowlog-max-len", 10_000)
    began = time.monotonic()

    assert client.repair(call)

    seconds, steps = time.monotonic() - began, plain.info("commandstats")["cmdstat_fcall"]
    slow = [each["duration"] for each in plain.slowlog_get(10_000) if b"FCALL" in each["command"]]
    print(f"{seconds:.0f} s; {steps}; {len(slow)} over 10 ms, longest {sorted(slow)[-5:]} µs")
    assert plain.hlen(KEYS("lines")) > copies // 10
    assert plain.zcard(KEYS("line", line)) == length
    assert plain.zrange(KEYS("line", line), 0, 999) == front
    assert plain.hlen(KEYS("tasks")) > copies
    assert steps["calls"] > copies / 200
    assert [*audit(client), *repaired(client)] == []
