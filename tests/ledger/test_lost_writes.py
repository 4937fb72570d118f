"""Batches, maps and replays, when Redis goes back to a snapshot or a script meets damage."""

import pytest

from celery_allot.ledger import repair
from celery_allot.ledger.runs import StoredRun
from celery_allot.ledger.schema.repair import RepairCall
from celery_allot.ledger.schema.runs import AddItems, ChunkStep, Fate, OpenRun, Span, Template
from celery_allot.ledger.schema.tasks import BatchEnd, Report
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import AllotError


def send_together(rig, count):
    rig.ledger.pause("db", None)
    return [rig.send_bundle(rig.bundle({"db": 1}, batch=10)) for _ in range(count)]


def end_batch(rig, first, *others):
    rig.end(first, report=Report(companions=BatchEnd(uids=list(others), ids=list(others))))


def mend(rig):
    rig.client.repair(RepairCall(begin=True, force=True))
    rig.wait(5)


def open_run(rig, count):
    run = StoredRun.open(rig.client, OpenRun(id="abcdef12-run", name="n", task="job"), b"call")
    lane = Template(submission=rig.submission(rig.bundle({"cpu": 1})).packed(), message="m")
    spans = [Span(lane="aa", start=0, count=count, block=0)]
    return run, AddItems(
        id=run.id, start=0, count=count, digest="d", spans=spans, lanes={"aa": lane}
    )


def work_a_chunk(rig, run, worker):
    uid = next(iter(worker.held))
    token = rig.lease(uid).token
    spans = run.step(ChunkStep(uid=uid, token=token, step=1, seconds=0.25), [])
    fates = [Fate(lane=x.lane, start=x.start, count=x.count, block=0, fate="done") for x in spans]
    run.step(ChunkStep(uid=uid, token=token, step=2, fates=fates), [b"out"] * len(fates))
    rig.end(uid)


@pytest.mark.parametrize("saved", ["before the grant", "after it"])
@pytest.mark.parametrize("ended", ["before the restart", "after it"])
def test_no_call_of_a_batch_runs_again(rig, saved, ended):
    rig.join("a")
    uids, snapshot = send_together(rig, 4), rig.save()
    rig.ledger.unpause("db")
    rig.settle()
    snapshot = rig.save() if saved == "after it" else snapshot
    if ended == "after it":
        rig.restart(snapshot)
    end_batch(rig, *uids)
    if ended != "after it":
        rig.restart(snapshot)
    rig.ledger.unpause("db")
    rig.wait(5)

    assert not rig.books().tasks and list(repair.audit(rig.client)) == []


def test_a_call_that_ran_elsewhere_in_the_snapshot_stays_with_its_batch(rig):
    uids, workers = [], []
    for host in "ab":
        workers.append(rig.join(host, slots=1))
        uids += send_together(rig, 1)
        rig.ledger.unpause("db")
        rig.settle()
    snapshot = rig.save()
    rig.ledger.pause("db", None)
    for uid in uids:
        rig.end(uid, "moved")
    rig.drain("b")
    rig.ledger.unpause("db")
    rig.settle()

    rig.restart(snapshot)
    for worker in workers:
        worker.sync()
    rig.wait(5)

    assert rig.running() == {uids[0]: "a"}
    end_batch(rig, *uids)
    assert not rig.books().tasks


def test_a_new_chunk_does_not_take_the_place_of_one_that_still_runs(rig):
    a, b = rig.join("a", cpu=1), rig.join("b", cpu=1)
    run, items = open_run(rig, 100)
    run.add(items, b"in")
    rig.settle()
    snapshot = rig.save()
    for worker in [b] * 12 + [a]:
        work_a_chunk(rig, run, worker)

    rig.restart(snapshot)
    rig.wait(3)
    for _ in range(20):
        work_a_chunk(rig, run, b)

    assert rig.books().tasks[next(iter(a.held))]["state"] == "running"
    assert list(repair.audit(rig.client)) == []


def test_a_run_goes_on_after_its_items_have_met_damage(rig):
    worker = rig.join("a", cpu=2)
    run, items = open_run(rig, 10)
    rig.redis.set(rig.client.keys("queue", worker.id), "damage")
    with pytest.raises(AllotError):
        run.add(items, b"in")

    mend(rig)
    while worker.held:
        work_a_chunk(rig, run, worker)

    assert run.state().done == 10


def test_a_repair_leaves_a_running_chunk_its_items(rig):
    a = rig.join("a", cpu=1)
    run, items = open_run(rig, 1)
    run.add(items, b"in")
    rig.settle()
    (uid,) = a.held
    assert run.step(ChunkStep(uid=uid, token=rig.lease(uid).token, step=1, seconds=0.25), [])
    rig.redis.hset(rig.client.keys("tasks"), uid, "damage")

    mend(rig)
    rig.join("b", cpu=1)
    rig.wait(5)

    assert rig.running() == {uid: "a"} and run.state().running == 1


def test_a_failed_call_is_still_kept_after_its_replay_has_met_damage(rig):
    worker, bundle = rig.join("a"), rig.bundle({"db": 1}, keep_failed=3600 * SECOND)
    rig.end(uid := rig.send_bundle(bundle), "failure")
    rig.redis.set(rig.client.keys("queue", worker.id), "damage")
    again = rig.submission(bundle, id=uid, replays=uid)
    with pytest.raises(AllotError):
        rig.submit(again)

    mend(rig)
    rig.submit(again)

    assert rig.running() == {again.uid: "a"}
