"""Finding tasks and keys, and revoking what is found, on a ledger whose workers are played."""

import time
import uuid
from types import SimpleNamespace

import pytest

from celery_allot.ledger.transitions import SECOND, TASKS_A_CALL
from celery_allot.model.errors import ConfigError, UnknownLabel
from celery_allot.operations.outcomes import Progress, Question
from celery_allot.operations.revoke import revoke_one, revoke_stamped
from celery_allot.operations.sweep import Sweep
from celery_allot.reports.tasks import TaskFilter
from celery_allot.runtime.envelope import Envelope
from tests.support.scene import TASK, bundle

ACME = {"tenant:acme": 1}


@pytest.fixture
def ctx(scene):
    scene.join("a", (TASK, "shop.sync"))
    scene.join("b", (TASK, "shop.sync"))
    return SimpleNamespace(settings=scene.settings, ledger=scene.ledger, views=scene.views)


@pytest.fixture
def sent(scene, ctx):
    for key in ("acme-eu", "ACME"):
        scene.run({f"tenant:{key}": 1})
        scene.send({f"tenant:{key}": 1})
    return {
        "running": [scene.run(ACME, on_host="a")],
        "waiting": [scene.send(ACME, name=name) for name in (TASK, "shop.sync", TASK)],
        "delayed": [scene.send(ACME, delay=3600 * SECOND)],
    }


def ids(scene, **parts):
    return sorted(found.record.id for found in scene.views.tasks(TaskFilter.of(**parts)))


def sweep_of(ctx, terminate=False, **parts):
    return Sweep.matching(ctx, TaskFilter.of(**parts), terminate)


def test_a_label_matches_exactly_and_a_family_all_its_keys(scene, sent):
    listed = scene.views.task_list(TaskFilter.of("tenant:acme"), 4)

    assert {x: ids(scene, label="tenant:acme", state=x) for x in sent} == sent
    assert len(ids(scene, label="tenant:*")) == 9
    assert ids(scene, task="shop.sync") == sent["waiting"][1:2]
    assert ids(scene, label="tenant:acme", host="[a]") == sent["running"]
    assert ids(scene, label="tenant:acm") == ids(scene, task="shop") == []
    assert [task.id for task in listed.tasks] == sent["running"] + sent["waiting"]
    assert "5 tasks: 1 running, 3 waiting and 1 delayed. The first 4 are listed." in str(listed)


@pytest.mark.parametrize(
    ("parts", "error", "words"),
    [
        ({}, ConfigError, "Name a label or a task"),
        ({"label": "", "task": TASK}, ConfigError, "The label to look for is ''"),
        ({"label": "tenant"}, UnknownLabel, "Did you mean 'tenant:*'"),
        ({"task": TASK, "state": "wating"}, ConfigError, "Did you mean 'waiting'"),
    ],
)
def test_a_bad_filter_is_refused(ctx, sent, parts, error, words):
    with pytest.raises(error) as raised:
        sweep_of(ctx, **parts)

    assert words in str(raised.value)


def test_keys_rank_by_their_backlog(scene, sent):
    scene.set_limit("tenant:idle", 0)
    scene.ledger.pause("tenant:ACME", None)

    ranking = scene.views.keys("tenant", 10)

    assert [(x.label, x.waiting, x.running, x.cap) for x in ranking.keys] == [
        ("tenant:acme", 3, 1, 1),
        ("tenant:acme-eu", 1, 1, 1),
        ("tenant:ACME", 1, 1, 1),
        ("tenant:idle", 0, 0, 0),
    ]
    assert [key.label for key in ranking.keys if key.paused] == ["tenant:ACME"]
    assert ranking.keys[0].since == scene.views.why(sent["waiting"][0]).since
    assert not ranking.capped and scene.views.keys("tenant:*", 1, most_read=2).capped
    with pytest.raises(ConfigError, match=r"Did you mean 'tenant:\*'"):
        scene.views.keys("tenants", 10)


def test_a_slow_reply_does_not_date_a_later_call_before_a_preview(scene, ctx, sent, monkeypatch):
    client, run = ctx.ledger.client, ctx.ledger.client.run
    with monkeypatch.context() as slow:
        slow.setattr(client, "run", lambda *call: (run(*call), time.sleep(0.2))[0])
        for _ in range(4):
            scene.send(ACME)
    preview = sweep_of(ctx, label="tenant:acme")

    scene.send(ACME)

    sweep = Sweep.matching(ctx, TaskFilter.of("tenant:acme"), False, preview.until)
    assert sweep.total == preview.total


def test_a_revoke_takes_what_its_preview_found_in_short_steps(scene, ctx, sent):
    doomed = [*sent["waiting"], *sent["delayed"], *(scene.send(ACME) for _ in range(60))]
    preview, told = sweep_of(ctx, label="tenant:acme"), []
    later = scene.send(ACME)

    sweep = Sweep.matching(ctx, TaskFilter.of("tenant:acme"), False, preview.until)

    assert sweep.preview() == preview.preview()
    assert preview.preview()[0].startswith("This revokes 64 tasks: 63 waiting and 1 delayed.")
    assert "leaves 1 running task" in preview.preview()[1]
    assert sweep.run(told.append) == sweep.run(lambda _: None) == 64
    assert told == [Progress(done, 64) for done in (TASKS_A_CALL, 2 * TASKS_A_CALL, 64)]
    assert {scene.views.why(id).state for id in doomed} == {"ending"}
    assert ids(scene, label="tenant:acme") == sorted([later, *sent["running"]])
    assert len(ids(scene, label="tenant:*")) == 6
    assert scene.views.reader().meta.revokes is None


def test_only_terminating_stops_a_task_that_has_started_meanwhile(scene, ctx, sent):
    sweep = sweep_of(ctx, label="tenant:acme")
    scene.end(sent["running"][0])
    scene.claim()

    assert sweep.run(lambda _: None) == 3
    assert "1 more had started or ended" in sweep.outcome(3)[1]
    assert not any(worker.stops for worker in scene.workers.values())
    assert sweep_of(ctx, True, label="tenant:acme").run(lambda _: None) == 1
    scene.claim()
    assert sum(len(worker.stops) for worker in scene.workers.values()) == 1


@pytest.mark.parametrize("outcome", ["retry", "stopped"])
@pytest.mark.parametrize("retries_first", [True, False])
def test_a_task_that_is_retrying_counts_once_and_is_revoked_with_its_retry(
    scene, ctx, retries_first, outcome
):
    id = scene.run(ACME)
    if retries_first:
        scene.send(ACME, id, uid="retry", after=id)
    sweep = sweep_of(ctx, True, label="tenant:acme")
    if not retries_first:
        scene.send(ACME, id, uid="retry", after=id)

    assert sweep.total == sweep.run(lambda _: None) == 1
    scene.end(id, outcome)
    assert scene.simulator.endings() == {"retry": "revoked"}


def test_a_gang_is_counted_by_its_members_and_not_ended_unawares(scene, ctx):
    scene.run({"db": 2})
    members = scene.send_gang([{"db": 1}, {"db": 1}, {"cpu": 1}], "pack")

    with pytest.raises(Question, match="a gang of 3, and revoking it ends every member"):
        revoke_one(ctx, members[1], print, terminate=False, confirm=False)
    sweep = sweep_of(ctx, label="db")

    assert ids(scene, state="waiting") == sorted(members)
    assert "also ends 1 other member" in sweep.preview()[1]
    assert sweep.run(lambda _: None) == 2
    assert ids(scene, state="waiting") == []


def test_a_short_id_finds_a_task_that_waits(scene, ctx):
    scene.run({"db": 2})
    id = scene.send({"db": 1}, id=str(uuid.uuid4()))
    twins = [scene.send({"db": 1}, id=f"00000000{str(uuid.uuid4())[8:]}") for _ in range(2)]

    assert all(twin in scene.views.why("00000000").text for twin in twins)
    assert (
        revoke_one(ctx, id[:8], lambda _: None, False, False) == f"Task {id} ({TASK}) is revoked."
    )


def test_stamps_are_found_in_messages_of_any_size(scene, ctx):
    def send(stamps, body=b""):
        made = scene.simulator.submission(bundle({"db": 1}))
        sealed = Envelope({"id": made.id, "stamps": stamps}, {}, "", "", "", "", body).seal()
        scene.simulator.submit(made, message=sealed)
        return made.id

    scene.run({"db": 2})
    kept = [scene.send({"db": 1}), send({}), send({"batch": "red"}), send({"other": "blue"})]
    for stamp in ("blue", ["red", "blue"], "blue"):
        send({"batch": stamp}, b"\xff" * 2**20)

    assert revoke_stamped(ctx, ["batch=blue"])
    assert ids(scene, state="waiting") == sorted(kept)
