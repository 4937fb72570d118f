"""Failed calls are kept and replayed, and waiting ones can leave for the broker."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import pytest
from celery import group
from celery.exceptions import TimeoutError as CeleryTimeoutError

from celery_allot import gang
from celery_allot.local import LocalCluster
from tests.past.books import allot, app, count, deliver, deliver_soon, query
from tests.past.conftest import APP
from tests.support.gates import jotted, values

POLLER = """
import sys
from tests.past.books import app

for _ in sys.stdin:
    try:
        print(app.AsyncResult(sys.argv[1]).get(timeout=0.2))
    except Exception as error:
        print(type(error).__name__)
"""


def kept(**wanted):
    return {each.id: each.error.partition(":")[0] for each in allot.tasks(state="failed", **wanted)}


def mend(log):
    log.write_text("")
    log.with_suffix(".mended").touch()


def test_each_way_to_fail_is_kept_and_replayed_in_its_first_order(cluster, log):
    ways = {
        "retry": {},
        "raise": {},
        "kill": {},
        "hang": {"time_limit": 0.3},
        "late": {"expires": 0.1},
    }
    allot.pause("db")
    results = [deliver.apply_async([x, str(log), x], **options) for x, options in ways.items()]
    deliver.delay("fine", str(log), "succeed")
    deliver.delay("revoked", str(log)).revoke()
    cluster.wait_until(results[-1].ready)
    allot.unpause("db")
    cluster.settle()

    errors = ["KeyError", "ValueError", "LeaseLost", "TimeLimitExceeded", "TaskRevokedError"]
    assert list(kept(label="db").items()) == list(zip((x.id for x in results), errors, strict=True))
    assert "allot replay" in str(allot.why(results[0].id))
    assert "ValueError: raise" in cluster.celery("allot", "list", "--state", "failed").stdout
    assert "5 failed calls" in cluster.celery("allot", "replay", "--dry-run").stdout
    assert "--yes" in cluster.celery("allot", "replay").stderr
    assert cluster.celery("allot", "check", "--repair").returncode == 0
    mend(log)
    assert (allot.replay(task="other"), allot.replay(id=results[1].id)) == (0, 1)
    assert "Sent 4 calls" in cluster.celery("allot", "replay", "--label", "db", "--yes").stdout

    assert values([deliver.AsyncResult(each.id) for each in results]) == list(ways)
    assert jotted(log) == [[way, "0"] for way in ("raise", "retry", "kill", "hang", "late")]
    assert (kept(), allot.replay()) == ({}, 0)


@pytest.mark.parametrize("has_waited_for_another", [False, True])
def test_the_sender_waits_for_the_outcome_of_a_replay(cluster, log, has_waited_for_another):
    sent = deliver.delay("again", str(log))
    cluster.wait_until(lambda: sent.id in kept())
    if has_waited_for_another:
        assert query.apply_async(countdown=0.1).get(timeout=30) is None
    mend(log)
    allot.pause("db")
    assert allot.replay(id=sent.id) == 1

    try:
        with pytest.raises(CeleryTimeoutError):
            sent.get(timeout=0.2)
    finally:
        allot.unpause("db")
    assert sent.get(timeout=30) == "again"


def test_a_process_that_only_polls_gets_the_outcome_of_a_replay(cluster, log):
    allot.pause("db")
    id = deliver.delay("again", str(log)).id
    command = [sys.executable, "-c", POLLER, id]
    with subprocess.Popen(command, env=cluster.env, stdin=PIPE, stdout=PIPE, text=True) as poller:

        def poll():
            print(file=poller.stdin, flush=True)
            return poller.stdout.readline().strip()

        seen = [poll()]
        allot.unpause("db")
        cluster.wait_until(lambda: id in kept())
        seen.append(poll())
        mend(log)
        allot.pause("db")
        allot.replay(id=id)
        seen.append(poll())
        allot.unpause("db")
        cluster.settle()

        assert [*seen, poll()] == ["TimeoutError", "ValueError", "TimeoutError", "again"]


def test_racing_replays_send_each_call_once(cluster, log):
    sent = group(deliver.s(n, str(log)) for n in range(200)).delay()
    cluster.settle()
    mend(log)

    with ThreadPoolExecutor(3) as operators:
        assert sum(operators.map(lambda _: allot.replay(), range(3))) == 200
    cluster.settle()
    assert [int(n) for n, _ in jotted(log)] == list(range(200))
    assert [app.AsyncResult(each.id).result for each in sent.results] == list(range(200))


def test_a_call_that_fails_again_keeps_its_first_place(cluster, log):
    ids = [deliver.delay(n, str(log)).id for n in range(3)]
    cluster.settle()
    allot.replay(id=ids[0])
    cluster.settle()
    mend(log)

    assert allot.replay() == 3
    cluster.settle()
    assert [int(n) for n, _ in jotted(log)] == [0, 1, 2]


def test_a_replay_does_not_read_the_old_failure(cluster, log):
    id = deliver.delay("again", str(log)).id
    cluster.settle()
    app.backend.set(app.backend.get_key_for_task(id), b"what only a worker could unpickle")
    mend(log)

    assert allot.replay(id=id) == 1
    assert app.AsyncResult(id).get(timeout=30) == "again"


def test_the_body_of_a_later_chord_has_not_failed_after_a_replay(cluster, log):
    first = deliver.s("first", str(log))
    body = (first | group(count.si(1), count.si(1)) | count.si(1)).delay()
    cluster.settle()
    mend(log)
    allot.pause("db")
    allot.replay()
    state = app.AsyncResult(body.id).state
    allot.unpause("db")

    assert (state, app.AsyncResult(body.id).get(timeout=30)) == ("PENDING", 1)


def test_a_kept_call_is_dropped_after_its_time(cluster, log):
    deliver_soon.delay("brief", str(log))

    cluster.wait_until(kept)
    cluster.wait_until(lambda: not kept())


@pytest.mark.slow
def test_the_rest_of_a_replayed_chain_has_not_failed(cluster, log):
    result = (deliver.s("first", str(log)) | deliver.s(str(log))).delay()
    cluster.wait_until(lambda: result.parent.id in kept())
    mend(log)
    allot.pause("db")

    assert allot.replay(id=result.parent.id) == 1

    assert deliver.AsyncResult(result.id).state == "PENDING"
    allot.unpause("db")
    assert deliver.AsyncResult(result.id).get(timeout=30) == "first"


def test_eject_keeps_the_countdown_of_a_gang(log):
    with LocalCluster(APP) as cluster:
        members = [deliver.s(x, str(log)).set(resources={"db": 0.5}) for x in (1, 2)]
        gang(members).apply_async(countdown=3600)

        assert "Moved 2 calls" in cluster.celery("allot", "eject", "--yes").stdout

        sent = map(json.loads, cluster.redis.client().lrange("celery", 0, -1))
        assert [bool(each["headers"]["eta"]) for each in sent] == [True, True]


def test_eject_keeps_the_order_of_ordered_calls_whatever_their_priority(log):
    with LocalCluster(APP) as cluster:
        options = [{"resources": {"hooks": 1}, "priority": level} for level in (9, 5, 1)]
        ids = [deliver.apply_async([0, str(log)], **each).id for each in options]

        assert "Moved 3 calls" in cluster.celery("allot", "eject", "--yes").stdout

        sent = map(json.loads, cluster.redis.client().lrange("celery", 0, -1))
        assert [each["headers"]["id"] for each in sent] == ids[::-1]


def test_eject_hands_what_waits_to_workers_without_the_plug_in(log):
    with LocalCluster(APP, {"a": {}}) as cluster:
        allot.pause("db")
        results = [deliver.delay(n, str(log), "succeed") for n in range(30)]
        results += (
            gang([deliver.s(x, str(log), "succeed").set(resources={"db": 0.5}) for x in (30, 31)])
            .delay()
            .results
        )
        assert "Stop the workers" in cluster.celery("allot", "eject", "--yes").stderr
        cluster.worker("a").stop()
        due = time.time() + 6
        results.append(deliver.apply_async([32, str(log), "succeed"], countdown=6))

        assert "33 calls" in cluster.celery("allot", "eject", "--dry-run").stdout
        assert "Moved 33 calls" in cluster.celery("allot", "eject", "--yes").stdout
        assert "No call waits" in cluster.celery("allot", "eject", "--yes").stdout
        cluster.add_worker("b", env={"BOOKS_PLAIN": "1"})

        assert values(results) == list(range(33))
        assert time.time() >= due
        assert [int(n) for n, _ in jotted(log)] == list(range(33))
        assert not allot.status().groups
