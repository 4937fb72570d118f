"""Hosts that cannot start a process, and workers that lack a task."""

import pytest

from celery_allot import gang
from tests.failures import store

CODE = (
    {"lock": {"total": 1}, "seat": {"per_host": 2}},
    {
        "seated": {"resources": {"seat": 1}},
        "locked": {"resources": {"lock": 1}, "acks_late": True},
    },
)
OTHER_APP = {}, {"unrelated": {}}


@pytest.fixture
def sickness(tmp_path):
    return tmp_path / "sickness"


def deploy_sick(fleet, sickness, how, host="sick"):
    sickness.write_text(how)
    return fleet.deploy(host, CODE, env={store.SICKNESS: str(sickness)})


def host_named(fleet, name):
    return fleet.app.allot.status().matching(name)[0]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("exits", "exit status 3"),
        ("hangs", "hung for over"),
        ("cannot fork", "forking failed"),
        ("fork hook hangs", "a slow fork hook"),
    ],
)
def test_a_host_that_cannot_start_tasks_is_backed_off_and_tried_again(fleet, sickness, how, cause):
    worker, tasks = deploy_sick(fleet, sickness, how), fleet.producer(CODE).tasks
    results = [tasks["locked"].delay(), *(tasks["seated"].delay() for _ in range(100))]
    fleet.wait_until(lambda: fleet.reasons(results[0]) == ["backed_off"])

    assert cause in fleet.app.allot.why(results[0].id).reasons[0].text
    assert cause in str(fleet.app.allot.status())
    assert cause in worker.log
    assert host_named(fleet, "sick").state == "backed_off"
    assert fleet.app.allot._ctx.views.metrics().hosts["backed_off"] == 1
    fleet.deploy("well", CODE)
    assert {run["host"] for run in fleet.values(results)} == {"well"}

    waiting = tasks["seated"].apply_async(on_host="sick")
    sickness.unlink()
    assert fleet.values([waiting])[0]["host"] == "sick"
    assert (host_named(fleet, "sick").state, host_named(fleet, "sick").fault) == ("online", None)


def test_a_host_whose_processes_are_only_slow_to_start_runs_its_tasks(fleet, sickness):
    deploy_sick(fleet, sickness, "slow")

    results = [fleet.producer(CODE).tasks["seated"].delay() for _ in range(4)]

    assert {run["host"] for run in fleet.values(results)} == {"sick"}


def test_a_host_that_cannot_fork_goes_on_with_the_processes_that_it_has(fleet, sickness):
    deploy_sick(fleet, sickness, "")
    task = fleet.producer(CODE).tasks["seated"]
    fleet.values([task.delay()])

    sickness.write_text("cannot fork")

    assert len(fleet.values([task.delay() for _ in range(30)])) == 30
    assert len({run.pid for run in fleet.runs()}) == 1


@pytest.mark.parametrize("how", ["exits", "hangs"])
def test_a_gang_with_a_member_on_a_sick_host_goes_back_in_line_whole(fleet, sickness, how):
    deploy_sick(fleet, sickness, how)
    fleet.deploy("a", CODE)
    task = fleet.producer(CODE).tasks["seated"]
    members = gang([task.s(), task.s()]).delay().results
    fleet.wait_until(lambda: fleet.reasons(members[0]) == ["backed_off"])
    assert fleet.runs() == []

    fleet.deploy("b", CODE)

    assert {run["host"] for run in fleet.values(members)} == {"a", "b"}
    assert len(fleet.runs()) == 2


def test_a_sick_host_hands_an_ending_to_another_at_once(fleet, sickness):
    worker = deploy_sick(fleet, sickness, "exits")
    expired = fleet.producer(CODE).tasks["seated"].apply_async(on_host="nowhere", expires=0.1)
    fleet.wait_until(lambda: "cannot start a process" in worker.log)

    fleet.deploy("well", CODE)

    fleet.wait_until(lambda: fleet.app.AsyncResult(expired.id).state == "REVOKED", timeout=15)


def test_a_lost_task_waits_for_a_worker_that_has_it(fleet, tmp_path):
    stranger, only = fleet.deploy("stranger", OTHER_APP), fleet.deploy("a", CODE)
    gate = tmp_path / "gate"
    result = fleet.producer(CODE).tasks["locked"].delay(gate=str(gate))
    fleet.wait_until(fleet.runs)

    only.kill()

    fleet.wait_until(lambda: f"such as {result.id}, cannot run" in stranger.log)
    assert "none is online that has the task" in fleet.app.allot.why(result.id).text
    assert fleet.check(OTHER_APP)[0] == 1
    gate.touch()
    fleet.deploy("a", CODE)
    assert fleet.values([result])[0]["host"] == "a"


def test_endings_that_no_worker_can_store_hold_up_no_other_and_can_be_purged(fleet):
    gone = fleet.producer((CODE[0], {"gone": {"resources": {"lock": 1}}})).tasks["gone"]
    for _ in range(150):
        gone.apply_async(expires=0.01)
    expired = fleet.producer(CODE).tasks["seated"].apply_async(on_host="nowhere", expires=0.1)

    fleet.deploy("a", CODE)

    fleet.wait_until(lambda: fleet.app.AsyncResult(expired.id).state == "REVOKED")
    assert fleet.app.control.purge() == 150
    fleet.wait_until(lambda: not fleet.redis.client().keys("allot:{allot}:outbox*"))
