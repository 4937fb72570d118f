"""Many small calls run as one, and each keeps its own outcome."""

from collections import Counter
from concurrent.futures import CancelledError
from datetime import timedelta
from itertools import chain

import pytest
from celery import Celery, chord, group
from celery.exceptions import (
    MaxRetriesExceededError,
    SoftTimeLimitExceeded,
    TaskRevokedError,
    TimeLimitExceeded,
)

from celery_allot import Allot, ConfigError, LeaseLost, gang
from celery_allot.publish.declared import check_tasks
from tests.services.saas import (
    BATCHED,
    GUARDED,
    allot,
    embed,
    embed_quietly,
    increment,
    shout,
    spend,
    split,
    total,
)
from tests.support.gates import jot, jotted, reasons, values

CLUSTER = {"hosts": {"a": {"cpu": 2}}, "record": False, "worker_args": ["--loglevel=WARNING"]}
EACH_WAY = pytest.mark.parametrize("task", BATCHED.values(), ids=BATCHED)


def send(task, log, *whats, **options):
    allot.pause("db")
    results = [task.apply_async([[str(log), what]], **options) for what in whats]
    allot.unpause("db")
    return results


def outcomes(results):
    found = [result.get(timeout=30, propagate=False) for result in results]
    return [type(x) if isinstance(x, Exception) else x for x in found]


@EACH_WAY
def test_each_call_gets_its_own_value_or_error(cluster, task, log):
    whats = ["a", "bad", "later", *"bcdefghijklmnopqrstuv"]

    assert outcomes(send(task, log, *whats)) == ["A", ValueError, *map(str.upper, whats[2:])]
    assert max(map(len, jotted(log))) == 10


def test_a_batch_starts_when_it_is_full_or_has_waited(cluster, log):
    first = embed.delay([str(log), "a"])
    assert reasons(allot, first) in (["batch"], [])

    assert values([first, embed.delay([str(log), "b"])]) == ["A", "B"]
    assert jotted(log) == [["a", "b"]]


def test_calls_with_no_result_run_once_each(cluster, log):
    group(embed_quietly.s([str(log), n]) for n in range(500)).delay()

    cluster.wait_until(lambda: sum(map(len, jotted(log))) >= 500)
    assert sorted(int(n) for line in jotted(log) for n in line) == list(range(500))


def test_a_batch_spends_the_sum_and_shrinks_to_what_is_left_of_a_budget(cluster, name):
    label = f"llm:{name}"
    allot.pause(label)
    results = [spend.delay([name, n]) for n in (400, 1, 300, 250, 100, 20)]
    other = spend.delay([name + "x", 5])
    allot.unpause(label)

    assert values(results[:4]) == [[4, {label: 951}]] * 4
    assert other.get(timeout=30) == [1, {f"{label}x": 5}]
    assert (reasons(allot, results[4]), allot.label(label).spent) == (["budget"], 951)
    allot.set_limit(label, "2000/h")
    values(results)


@EACH_WAY
def test_if_the_body_raises_each_call_retries_by_its_own_count(cluster, task, log):
    allot.pause("db")
    results = [task.apply_async([[str(log), "raise"]], retries=n) for n in (2, 0, 1)]
    allot.unpause("db")

    assert outcomes(results) == [ConnectionError] * 3
    assert list(map(len, jotted(log))) == [3, 2, 1]


def test_so_it_does_after_self_retry_and_all_go_back_when_throttled(cluster, log):
    assert outcomes(send(embed, log, "retry", "retry")) == [MaxRetriesExceededError] * 2
    assert outcomes(send(embed, log, "a", "throttle")) == ["A", "THROTTLE"]
    assert sum(map(len, jotted(log))) == 8


def test_a_retry_cannot_give_each_call_the_arguments_of_all(cluster, log):
    assert outcomes(send(embed, log, "a", "other arguments")) == [ConfigError] * 2


@pytest.mark.parametrize("task", GUARDED.values(), ids=GUARDED)
def test_before_start_runs_once_for_each_call_and_can_keep_it_from_the_body(cluster, task, log):
    assert outcomes(send(task, log, "a", "forbidden", "b")) == ["A", PermissionError, "B"]
    assert jotted(log) == [["a", "b"]]
    started = jotted(log.with_name(f"{log.name}.started"))
    assert started == [[what, "True"] for what in ("a", "forbidden", "b")]


@pytest.mark.parametrize("what", ["not yet", "refused"])
def test_before_start_can_send_a_call_back_in_line(cluster, log, what):
    assert outcomes(send(GUARDED["process"], log, what)) == [what.upper()]


def test_and_the_others_then_go_on_without_it(cluster, log):
    first, *others = send(GUARDED["process"], log, "never", "a", "b")

    assert outcomes(others) == ["A", "B"]
    first.revoke()
    assert outcomes([first]) == [TaskRevokedError]


def test_before_start_can_acquire_for_each_call(cluster, log):
    assert outcomes(send(GUARDED["process"], log, "block", "block")) == ["BLOCK"] * 2


def test_a_terminate_repeats_no_call_that_has_its_result(cluster, log):
    results = send(GUARDED["process"], log, "a", "slow end", "b", "c")
    cluster.wait_until(log.with_name(f"{log.name}.ending").exists)

    results[3].revoke(terminate=True)

    assert outcomes(results) == ["A", "SLOW END", "B", TaskRevokedError]
    assert jotted(log)[1:] == [["b"]]


def test_a_soft_limit_interrupts_before_start_in_a_thread(cluster, log):
    results = send(GUARDED["async"], log, "a", "slow start", soft_time_limit=0.5)

    assert outcomes(results) == ["A", SoftTimeLimitExceeded]


@pytest.mark.parametrize(("first", "signal"), [("a", "SIGUSR1"), ("untidy", "SIGTERM")])
def test_no_error_that_a_terminate_causes_fails_the_other_calls(cluster, log, first, signal):
    results = send(embed, log, first, "hang")
    cluster.wait_until(log.exists)

    results[1].revoke(terminate=True, signal=signal)

    assert outcomes(results) == [first.upper(), TaskRevokedError]


def test_each_call_is_tracked_as_started(cluster, log):
    results = send(GUARDED["process"], log, "a", "hang")
    cluster.wait_until(log.exists)

    assert [each.state for each in results] == ["STARTED"] * 2
    jot(f"{log}.open")
    assert outcomes(results) == ["A", "HANG"]


@pytest.mark.parametrize("task", GUARDED.values(), ids=GUARDED)
def test_each_call_gets_the_state_that_the_body_sets(cluster, task, log):
    results = send(task, log, "a", "progress")
    cluster.wait_until(lambda: log.exists() and not allot.label("db").running)

    assert [(each.state, each.info) for each in results] == [("PROGRESS", 2)] * 2


def test_one_call_can_be_retried_or_cancelled_alone(cluster, log):
    assert outcomes(send(embed, log, "a", "again", "cancelled")) == ["A", "AGAIN", CancelledError]
    assert jotted(log) == [["a", "again", "cancelled"], ["again"]]


def test_calls_with_different_soft_time_limits_share_no_batch(cluster, log):
    allot.pause("db")
    limits = {"a": None, "b": 20, "c": None, "d": 20}
    results = [embed.apply_async([[str(log), x]], soft_time_limit=y) for x, y in limits.items()]
    allot.unpause("db")

    assert outcomes(results) == list("ABCD")
    assert sorted(jotted(log)) == [["a", "c"], ["b", "d"]]


def test_a_wrong_length_fails_the_batch(cluster, log):
    for result in send(embed, log, "a", "drop"):
        with pytest.raises(ConfigError, match="a batch of 2 calls, but returned 1 value"):
            result.get(timeout=30)


@EACH_WAY
@pytest.mark.parametrize(("what", "error"), [("kill", LeaseLost), ("hang", TimeLimitExceeded)])
def test_a_crash_is_narrowed_down_to_its_call(cluster, task, log, what, error):
    results = send(task, log, "a", "b", what, "c", time_limit=0.3)

    assert outcomes(results) == ["A", "B", error, "C"]


@EACH_WAY
def test_a_soft_time_limit_is_narrowed_down_too(cluster, task, log):
    results = send(task, log, "a", "b", "hang", "c", soft_time_limit=0.5)

    assert outcomes(results) == ["A", "B", SoftTimeLimitExceeded, "C"]


def test_calls_that_different_tasks_send_share_a_batch(cluster, log):
    allot.pause("db")
    ids = values([split.delay(str(log), what) for what in "abc"])
    allot.unpause("db")

    assert values([embed.AsyncResult(id) for id in ids]) == list("ABC")
    assert [sorted(batch) for batch in jotted(log)] == [list("abc")]


def test_a_decorator_may_run_the_coroutine_of_a_batch(cluster):
    assert shout.delay("abc").get(timeout=30) == "ABC"


@pytest.mark.parametrize("at", [0, 1])
def test_a_revoked_call_is_left_out_and_a_terminate_stops_it_alone(cluster, log, at):
    allot.pause("db")
    whats = ["a", "b"]
    whats.insert(at, "hang")
    results = [embed.delay([str(log), what]) for what in (*whats, "revoked")]
    results[3].revoke()
    allot.unpause("db")
    cluster.wait_until(log.exists)
    assert f"is in the batch of {results[0].id}" in str(allot.why(results[2].id))
    assert [(each.state, each.host) for each in allot.tasks()] == [("running", "a")] * 3
    asked = cluster.celery("allot", "revoke", results[at].id, "--terminate")
    assert asked.returncode and "Its other calls stop too" in asked.stderr
    results[at].revoke()
    results[at].revoke(terminate=True)

    expected = [TaskRevokedError if x == "hang" else x.upper() for x in whats]
    assert outcomes(results) == [*expected, TaskRevokedError]
    assert jotted(log) == [whats, ["a", "b"]]


def test_it_is_a_step_of_a_chain_and_of_a_chord(cluster):
    canvas = chord([increment.s(n) | increment.s() for n in range(20)], total.s() | increment.s())

    assert canvas.delay().get(timeout=30) == sum(range(2, 22)) + 1


@pytest.mark.parametrize("fault", ["kill", "repair"])
def test_a_batch_outlives_its_worker_and_a_repair(cluster, log, fault):
    allot.drain("a")
    worker = cluster.add_worker("b")
    send(embed_quietly, log, "hang", "a", "b")
    cluster.wait_until(log.exists)
    if fault == "kill":
        worker.kill()
    else:
        assert cluster.celery("allot", "check", "--repair").returncode == 0
    allot.resume("a")
    runs = 2 if fault == "kill" else 1
    cluster.wait_until(lambda: list(chain(*jotted(log))).count("hang") == runs)
    log.with_suffix(".open").touch()

    cluster.wait_until(lambda: not list(allot.tasks()))
    assert Counter(chain(*jotted(log))) == {"hang": runs, "a": runs, "b": runs}
    worker.stop()


def test_it_runs_eagerly_and_a_direct_call_takes_a_list():
    assert (increment.apply([1]).get(), increment([1, 2])) == (2, [2, 3])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch": 5000}, "from 1 to 1,000"),
        ({"batch": True}, "Write the most calls"),
        ({"batch_wait": 1}, "does nothing alone"),
        ({"batch": 2, "resources": {"feed": 1}}, "keeps no order"),
        ({"bacth": 2}, "Did you mean 'batch'"),
        ({"batch": 0}, "batch"),
        ({"batch": 2, "pydantic": True}, "Validate each argument"),
        ({"debounce": 0}, "above 0"),
        ({"debonce": timedelta(seconds=5)}, "Did you mean 'debounce'"),
        ({"debounce": "soon"}, "not a length of time"),
        ({"debounce": 5, "debounce_max": 1}, "below its debounce"),
        ({"debounce_max": 1}, "does nothing alone"),
    ],
)
def test_check_finds_misuse(options, words):
    app = Celery(set_as_current=False, broker="redis://127.0.0.1:1/0")
    app.conf.allot_labels = {"feed": {"ordered": True, "total": 1}}
    allot = Allot(app)
    app.task(increment.__wrapped__, name="odd", shared=False, **options)

    assert words in str([x for x in check_tasks(allot._ctx) if str(x).startswith("odd")])


def test_it_is_refused_in_a_gang_and_in_a_map(cluster):
    for misuse in (
        lambda: gang([increment.s(1)]),
        lambda: allot.map(increment, [1]),
        lambda: increment.map([1]).delay(),
    ):
        with pytest.raises(ConfigError, match="has batch=, so it does not go with"):
            misuse()
