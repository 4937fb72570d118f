"""allot.map: each item has its own outcome, and limits hold for each."""

import itertools
import json
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
from celery.exceptions import SoftTimeLimitExceeded, TaskRevokedError, TimeLimitExceeded
from kombu.exceptions import EncodeError
from tqdm import tqdm

from celery_allot import AllotError, ConfigError, OutOfMemory, Unschedulable, reserve
from tests.batch.foundry import (
    act,
    act_in_a_thread,
    allot,
    bill,
    measure,
    refill,
    release_early,
    scale,
    sized,
    square,
    unlabelled,
)
from tests.support.gates import jotted

HOSTS = {"a": {"cpu": 2, "memory": "1GB"}, "b": {"cpu": 2, "memory": "1GB"}}
EITHER_WAY = pytest.mark.parametrize("task", [act, act_in_a_thread], ids=["process", "thread"])


def errors_of(run):
    found = list(run.as_completed())
    assert sorted(item.index for item in found) == list(range(run.counts.total))
    return {item.index: item.error for item in found if item.error}


def around(*odd):
    """Enough quick items that the odd ones, from index 500, share a chunk with some."""
    return [*range(500), *odd, *range(500, 1000)]


def test_values_come_in_order_from_a_generator_and_a_partial_signature(cluster):
    run = allot.map(square.s(plus=1), (n for n in range(20_000)))

    assert list(run) == [n * n + 1 for n in range(20_000)]
    counts = {"total": 20_000, "done": 20_000, "failed": 0, "running": 0, "waiting": 0}
    assert run.counts.to_json() == counts
    assert len(cluster.runs()) < 200
    assert next(iter(allot.run(run.name))) == 1


def test_a_task_with_no_label_and_a_run_with_no_input(cluster):
    assert set(allot.map(unlabelled, range(5))) <= {"a", "b"}
    assert list(allot.map(square, [])) == []


@EITHER_WAY
def test_an_item_that_raises_fails_alone(cluster, task):
    run = allot.map(task, around("raise", "unstorable", object()))

    errors = errors_of(run)
    assert {index: type(error) for index, error in errors.items()} == {
        500: ValueError,
        501: EncodeError,
        502: EncodeError,
    }
    values = iter(run)
    assert list(itertools.islice(values, 500)) == list(range(500))
    with pytest.raises(ValueError, match="raise"):
        next(values)


@EITHER_WAY
def test_an_item_that_kills_its_process_fails_alone(cluster, task):
    assert list(errors_of(allot.map(task, around("kill")))) == [500]


@EITHER_WAY
@pytest.mark.parametrize(
    ("option", "error"),
    [("time_limit", TimeLimitExceeded), ("soft_time_limit", SoftTimeLimitExceeded)],
)
def test_a_time_limit_is_for_each_item(cluster, task, option, error):
    run = allot.map(task.s().set(**{option: 1}), around("sleep:30", *["sleep:0.2"] * 8))

    assert {index: type(x) for index, x in errors_of(run).items()} == {500: error}


def test_an_item_that_outgrows_its_memory_fails_alone_or_gets_more(cluster):
    small = act.s().set(resources={"memory": "100MB"})
    errors = errors_of(allot.map(small, around("eat:150")))
    assert {index: type(error) for index, error in errors.items()} == {500: OutOfMemory}

    assert list(allot.map(small.set(memory_up_to="1GB"), [1, "eat:150", 2])) == [1, [150, 200], 2]


@EITHER_WAY
def test_each_item_retries_by_its_own_count(cluster, task, log):
    errors = errors_of(allot.map(task.s(log=str(log)), around("flaky:2", "flaky:3")))

    assert {index: type(error) for index, error in errors.items()} == {501: ConnectionError}
    tries = Counter(item for item, *_ in jotted(log))
    assert {item: n for item, n in tries.items() if n > 1} == {"flaky:2": 3, "flaky:3": 3}


def test_a_rate_counts_items(cluster, log):
    list(allot.map(act.s(log=str(log)).set(resources={"api": 1}), range(25)))

    starts = sorted(float(line[2]) for line in jotted(log))
    assert min(b - a for a, b in zip(starts, starts[10:], strict=False)) > 0.98


def test_keys_are_filled_in_from_each_item_and_a_function_sees_each(cluster, log):
    customers = ["x", "y", "z"] * 20
    assert list(allot.map(bill.s(str(log)), customers)) == [[f"tenant:{x}"] for x in customers]
    for customer in "xyz":
        spans = sorted((float(a), float(b)) for who, a, b in jotted(log) if who == customer)
        assert all(before[1] <= after[0] for before, after in itertools.pairwise(spans))

    run = allot.map(sized, [1, 2, "many", 1])
    assert list(errors_of(run)) == [2]
    assert sorted(x.value for x in run.as_completed() if x.value) == [1, 1, 2]


def test_slow_items_spread_over_every_host(cluster, log):
    list(allot.map(act.s(log=str(log)), ["sleep:0.5"] * 4))

    assert Counter(host for _, host, *_ in jotted(log)) == {"a": 2, "b": 2}


def test_a_rival_starts_between_chunks(cluster):
    run = allot.map(act, ["sleep:0.01"] * 100_000)
    cluster.wait_until(lambda: run.counts.done > 200)

    assert square.apply_async([3], resources={"cpu": 2}).get(timeout=30) == 9
    assert run.counts.waiting > 90_000
    run.forget()


def test_the_same_call_repeats_nothing_that_succeeded(cluster, log, tmp_path):
    inputs, task = around(f"unless:{tmp_path}/mended"), act.s(log=str(log))
    assert list(errors_of(allot.map(task, inputs, name="again"))) == [500]
    (tmp_path / "mended").touch()

    assert list(allot.map(task, iter(inputs), name="again")) == inputs
    assert len(jotted(log)) == len(inputs) + 1


def test_a_run_that_began_in_a_reservation_goes_on_in_the_next(cluster, tmp_path):
    inputs = around(f"unless:{tmp_path}/mended")
    with reserve([{"cpu": 1}]):
        assert list(errors_of(allot.map(act, inputs, name="reserved"))) == [500]
    (tmp_path / "mended").touch()

    with reserve([{"cpu": 1}]):
        assert list(allot.map(act, inputs, name="reserved")) == inputs


@pytest.mark.parametrize("other", [range(9), range(11), range(1, 11)])
def test_a_name_is_refused_with_other_inputs(cluster, other):
    list(allot.map(square, range(10), name="ten"))

    with pytest.raises(ConfigError, match="'ten' was begun with other inputs"):
        allot.map(square, other, name="ten")
    with pytest.raises(ConfigError, match="another task, or of other arguments"):
        allot.map(square.s(plus=1), range(10), name="ten")


def test_a_run_is_cancelled_taken_up_and_forgotten_from_the_command_line(cluster, tmp_path):
    gate = tmp_path / "gate"
    run = allot.map(act, [f"until:{gate}"] * 10, name="held <b>")
    cluster.wait_until(lambda: run.counts.running == 4 and run.counts.total == 10)
    (shown,) = (
        each
        for each in json.loads(cluster.celery("allot", "runs", "--json").stdout)["runs"]
        if each["name"] == run.name
    )
    assert (shown["counts"]["waiting"], "cpu" in shown["reason"]) == (6, True)

    assert "is cancelled" in cluster.celery("allot", "runs", "--cancel", run.name).stdout
    assert set(map(type, errors_of(run).values())) == {TaskRevokedError}
    assert run.counts.failed == 10
    gate.touch()
    run.retry_failed()
    assert len(list(run)) == 10

    run.forget()
    with pytest.raises(AllotError, match="is gone"):
        list(run)
    with pytest.raises(ConfigError, match="No run is named"):
        allot.run(run.name)


@pytest.mark.parametrize(
    ("task", "inputs", "error", "words"),
    [
        (len, [1], ConfigError, "is no task"),
        (square, "a.txt", ConfigError, "Pass a list or a generator"),
        (square.si(1), [1], ConfigError, "immutable"),
        (square.s().set(countdown=3), [1], ConfigError, "countdown="),
        (square.s().set(resources={"db": 3}), [1], Unschedulable, "the cap is 2"),
    ],
)
def test_misuse_is_refused_at_once(cluster, task, inputs, error, words):
    with pytest.raises(error, match=words):
        allot.map(task, inputs)


def test_a_generator_that_raises_passes_its_error_on_after_what_it_gave(cluster):
    def inputs():
        yield from range(3)
        raise KeyError("no more")

    values = iter(allot.map(square, inputs()))
    assert list(itertools.islice(values, 3)) == [0, 1, 4]
    with pytest.raises(KeyError, match="no more"):
        next(values)


def test_a_generator_that_raises_before_its_caller_goes_on_is_no_different(cluster, monkeypatch):
    start = threading.Thread.start

    def start_and_fall_behind(thread):
        start(thread)
        thread.join(30 * (thread.name == "allot-feeder"))

    monkeypatch.setattr(threading.Thread, "start", start_and_fall_behind)
    values = iter(allot.map(square, (1 // x for x in (1, 1, 0))))

    assert list(itertools.islice(values, 2)) == [1, 1]
    with pytest.raises(ZeroDivisionError):
        next(values)


def test_many_items_that_run_out_of_time_together_fail_alone(cluster):
    inputs = ["sleep:60"] * 30 + [1]
    errors = errors_of(allot.map(act_in_a_thread.s().set(time_limit=1), inputs))

    assert {index: type(x) for index, x in errors.items()} == dict.fromkeys(
        range(30), TimeLimitExceeded
    )


@EITHER_WAY
def test_an_item_may_report_its_state_but_not_retry_with_another_input(cluster, task):
    errors = errors_of(allot.map(task, ["report:1", "other:2", "flaky:1"]))

    assert list(errors) == [1] and "only with its own input" in str(errors[1])


def test_the_same_call_with_other_options_runs_the_failed_items_with_those(cluster):
    def run(**options):
        return allot.map(act.s().set(**options), ["sleep:0.5", 1], name="longer")

    assert list(errors_of(run(time_limit=0.1))) == [0]
    assert list(run(time_limit=60, resources={"db": 1})) == ["sleep:0.5", 1]


def test_inputs_that_are_in_memory_are_stored_when_it_returns(cluster):
    run = allot.map(square, range(5000))
    assert run.counts.total == 5000
    assert len(list(run)) == 5000


def test_an_object_that_is_filled_again_counts_as_it_was(cluster):
    def rows(row):
        for row["n"] in range(2000):
            yield row

    assert list(allot.map(refill, rows({}))) == [{"n": n} for n in range(2000)]


def test_no_item_follows_one_that_has_released_a_label(cluster):
    assert list(allot.map(release_early, range(50))) == [["db"]] * 50


@pytest.mark.parametrize("way", ["retry_failed", "again"])
def test_an_item_that_could_not_be_sent_runs_once_that_is_mended(cluster, tmp_path, way):
    paths = [str(tmp_path / name) for name in "ab"]
    (tmp_path / "b").write_text("1")
    run = allot.map(measure, paths, name=f"{way}-measure")
    assert list(errors_of(run)) == [0]
    (tmp_path / "a").write_text("22")

    run.retry_failed() if way == "retry_failed" else allot.map(measure, paths, name=run.name)

    assert list(run) == [2, 1]


def test_a_set_keeps_its_own_order_and_so_gets_no_name(cluster):
    inputs = set("fedcba")
    assert list(allot.map(act, inputs)) == list(inputs)
    with pytest.raises(ConfigError, match="sorted"):
        allot.map(act, inputs, name="unordered")


def test_inputs_may_have_a_bar_of_their_own(cluster):
    assert list(allot.map(square, tqdm(iter(range(3)), disable=True))) == [0, 1, 4]


def test_a_script_that_leaves_an_endless_run_ends_and_says_so(cluster):
    script = (
        "import itertools; from tests.batch.foundry import act, allot\n"
        "for _ in allot.map(act, itertools.count(), name='endless'): break"
    )
    done = subprocess.run([sys.executable, "-c", script], env=cluster.env, capture_output=True)
    allot.run("endless").forget()

    assert done.returncode == 0 and b"allot runs --cancel endless" in done.stderr


DRIVER = """
import signal, sys, time
from tests.batch.foundry import act, allot

# A shell's background job inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)

def inputs():
    for n in range(3000):
        yield n
        time.sleep(0.001)

for _ in allot.map(act.s(log=sys.argv[1]), inputs(), name=sys.argv[1], progress=True):
    pass
"""


@pytest.mark.parametrize("signum", [2, 9], ids=["ctrl-c", "kill"])
def test_a_run_outlives_its_driver_and_the_same_call_goes_on(cluster, log, signum):
    command = [sys.executable, "-c", DRIVER, str(log)]
    with subprocess.Popen(command, env=cluster.env, stderr=subprocess.PIPE, text=True) as driver:
        cluster.wait_until(lambda: len(jotted(log)) > 300)
        driver.send_signal(signum)
        said = driver.stderr.read()
    assert ("goes on" in said and "allot runs --cancel" in said) == (signum == 2)
    assert allot.run(str(log)).counts.total < 3000

    again = subprocess.run(command, env=cluster.env, capture_output=True, text=True, timeout=60)

    assert again.returncode == 0, again.stderr
    assert "failed=0" in again.stderr
    assert "3000/3000" in again.stderr
    assert sorted(int(item) for item, *_ in jotted(log)) == list(range(3000))


def test_a_lost_host_repeats_only_items_whose_outcome_was_not_stored(cluster, log):
    worker = cluster.add_worker("c", {"cpu": 2})
    inputs = [f"sleep:0.01{'0' * (n % 7)}{n:04}" for n in range(1500)]
    run = allot.map(act.s(log=str(log)), inputs)
    cluster.wait_until(lambda: sum(line[1] == "c" for line in jotted(log)) > 100)
    killed = time.monotonic()
    worker.kill()

    assert list(run) == inputs
    tries = Counter(item for item, *_ in jotted(log))
    first = {line[0]: line for line in reversed(jotted(log))}
    again = [first[item] for item, count in tries.items() if count > 1]
    assert all(host == "c" and float(at) > killed - 1 for _, host, at, _ in again)


def test_each_item_gets_its_own_copy_of_the_other_arguments(cluster):
    run = allot.map(scale.s([2], options={"factor": 5}), range(300))

    assert list(run) == [10 * n for n in range(300)]


@EITHER_WAY
def test_an_item_retries_without_throwing_but_becomes_no_other_call(cluster, task, log):
    run = allot.map(task.s(log=str(log)), ["unthrown", "larger", "replace"])

    first, *others = sorted(run.as_completed())
    assert first.value == "unthrown"
    assert [type(item.error) for item in others] == [ConfigError] * 2
    assert sorted(row[0] for row in jotted(log)) == ["larger", "replace", "unthrown", "unthrown"]


def test_revoking_a_key_fails_only_its_items_until_they_are_retried(cluster, log):
    customers = ["gone", "stays"] * 150
    for customer in customers[:2]:
        allot.pause(f"tenant:{customer}")
    run = allot.map(bill.s(log=str(log)), customers)
    cluster.wait_until(lambda: run.counts.total == len(customers))

    allot.revoke(label="tenant:gone")
    for customer in customers[:2]:
        allot.unpause(f"tenant:{customer}")

    errors = errors_of(run)
    assert sorted(errors) == list(range(0, 300, 2))
    assert set(map(type, errors.values())) == {TaskRevokedError}
    assert {row[0] for row in jotted(log)} == {"stays"}
    run.retry_failed()
    assert len(list(run)) == len(jotted(log)) == 300


def test_revoking_a_key_spares_the_inputs_that_are_still_to_come(cluster, log):
    def customers():
        yield from ["early"] * 5
        assert is_revoked.wait(30)
        yield from ["late"] * 5

    is_revoked = threading.Event()
    allot.pause("tenant:early")
    run = allot.map(bill.s(log=str(log)), customers())
    cluster.wait_until(lambda: run.counts.total == 5)
    allot.revoke(label="tenant:early")
    is_revoked.set()

    assert sorted(errors_of(run)) == list(range(5))


def test_revoking_a_label_that_every_item_has_stops_an_endless_run(cluster):
    allot.pause("db")
    run = allot.map(release_early, itertools.count())
    cluster.wait_until(lambda: run.counts.total)
    allot.revoke(label="db")
    allot.unpause("db")

    with pytest.raises(TaskRevokedError, match="The run"):
        list(run)
    run.forget()
