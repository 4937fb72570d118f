"""The commands, typed at a cluster of real workers."""

import fcntl
import json
import os
import pty
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from celery.bin.base import CLIContext
from click.testing import CliRunner

from celery_allot import cli
from tests.support import shop
from tests.support.gates import running, values

HOSTS = {"a": {"video": 1, "memory": "2GB"}, "b": {"memory": "1GB"}}
APP = "tests.support.shop:app"


@pytest.fixture
def allot(cluster):
    """Runs a command in this process, which saves the second that `celery` takes to start."""

    def run(*args, code=0):
        obj = CLIContext(shop.app, no_color=True, workdir=None)
        done = CliRunner().invoke(cli.allot, args, obj=obj, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done.stdout or done.stderr

    yield run
    for host in HOSTS:
        shop.allot.resume(host)
    for label, host in (("db", None), ("video", None), ("video", "*"), ("gpu", "typo")):
        shop.allot.reset_limit(label, host)


def typed(cluster, *args):
    done = cluster.celery("allot", *args)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def paste(cluster, text):
    """Runs the last command that the text gives, in a shell."""
    line = text[text.rindex(f"celery -A {APP} allot") :].splitlines()[0]
    env = cluster.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return subprocess.check_output(["bash", "-c", line], env=env, text=True, timeout=60)


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_an_operator_finds_why_a_task_waits_and_follows_the_advice(cluster, allot, gate):
    holders = [shop.query.delay(gate) for _ in range(2)]
    running(cluster, 2)
    waiter = shop.query.delay(gate)

    status, why = typed(cluster, "status"), typed(cluster, "why", waiter.id)

    assert status.startswith("2 of 2 hosts online, 2 running, 1 waiting\n")
    assert ["db", "2", "0", "2", "1"] in rows(status)
    assert "1  the cap on db is full (shop.query)" in status
    assert all(holder.id in why for holder in holders)
    answer = paste(cluster, why)
    assert answer.startswith("The cap on db is now 3.")
    running(cluster, 3)
    assert paste(cluster, answer) == "The cap on db is no longer set live.\n"
    assert {cap.label: cap.limit for cap in shop.allot.status().caps}["db"] == 2
    gate.open()
    values([*holders, waiter])


def test_json_gives_the_same_as_data(cluster, allot, gate):
    holder = shop.plain.apply_async([gate], resources={"memory": "1.5GB"})
    running(cluster, 1)
    waiter = shop.plain.apply_async(resources={"memory": "2GB"})

    status = json.loads(allot("status", "--json", "--host", "a"))
    why = json.loads(allot("why", "--json", waiter.id))

    (host,) = status["hosts"]
    assert {x["label"]: x["used"] for x in host["quotas"]}["memory"] == 15 * 10**8
    assert (status["waiting"], status["reasons"][0]["id"]) == (1, waiter.id)
    (reason,) = why["reasons"]
    assert (reason["kind"], reason["short"]) == ("hosts_full", 15 * 10**8)
    assert [each["id"] for each in reason["holders"]] == [holder.id]
    gate.open()
    values([holder, waiter])


def test_a_key_with_control_characters_is_harmless_and_its_advice_works(cluster, allot, gate):
    results = [shop.sync.delay(gate, "\x1b[2J='$(exit)\nx") for _ in range(2)]
    running(cluster, 1)

    why = typed(cluster, "why", results[1].id)
    answer = paste(cluster, why)

    assert all(line.isprintable() for line in (why + answer).split("\n"))
    running(cluster, 2)
    assert "is no longer set live" in paste(cluster, answer)
    gate.open()
    values(results)


def test_a_quota_is_set_and_reset_on_hosts_that_match_a_pattern(cluster, allot, gate):
    results = [shop.video.delay(gate) for _ in range(4)]

    allot("set", "video=2", "--host", "*")

    running(cluster, 4)
    assert cluster.peak("video", host="b") == 2
    wrong = allot("reset", "video", "--host", "a")
    assert "was not set live" in wrong
    assert wrong.endswith("allot reset video --host '*'\n")
    assert "is no longer set live" in allot("reset", "video", "--host", "*")
    gate.open()
    values(results)


@pytest.mark.parametrize(
    ("typed", "key"), [("spaced =7", "spaced "), ("spaced = 7", "spaced"), ("other =7", "other")]
)
def test_set_keeps_the_last_space_of_a_key_that_is_in_use(cluster, allot, typed, key):
    with shop.allot.acquire({"tenant:spaced ": 1}):
        assert "tenant:spaced" in allot("keys", "tenant")
        allot("set", f"tenant:{typed}")

    assert "is no longer set live" in allot("reset", f"tenant:{key}")


def test_revoking_one_task_prints_only_what_came_of_it(cluster):
    result = shop.video.apply_async(countdown=600)

    done = cluster.celery("allot", "revoke", result.id)

    assert ("is revoked" in done.stdout, done.stderr) == (True, "")


def test_a_set_that_may_not_do_what_was_meant_gets_a_note(cluster, allot):
    assert "--host '*'" in allot("set", "video=2")
    assert "no known host matches typo" in allot("set", "gpu=ids:0,1", "--host", "typo")


def test_drain_wait_returns_once_the_host_is_empty(cluster, allot, gate):
    holder = shop.video.delay(gate)
    running(cluster, 1)
    assert "takes no new work" in allot("drain", "a", "--timeout", "0.1", code=1)
    drain = cluster.spawn("allot", "drain", "a", "--wait")
    cluster.wait_until(lambda: "Tasks still on it: 1." in drain.log)
    waiter = shop.video.delay()
    assert drain.returncode is None

    gate.open()

    assert drain.wait() == 0
    assert holder.ready() and "a is empty." in drain.log
    assert shop.allot.why(waiter.id).reasons[0].kind == "draining"
    assert allot("resume", "a") == "a is no longer drained.\n"
    assert waiter.get(timeout=60) == "a"


def test_drain_wait_fails_if_the_host_is_resumed_meanwhile(cluster, allot, gate):
    holder = shop.video.delay(gate)
    running(cluster, 1)
    drain = cluster.spawn("allot", "drain", "a", "--wait")
    cluster.wait_until(lambda: "Tasks still on it" in drain.log)

    shop.allot.resume("a")

    assert drain.wait() == 1
    assert "a was resumed before it was empty" in drain.log
    gate.open()
    values([holder])


def test_the_timeline_is_a_chart_json_and_a_trace(cluster, allot, tmp_path):
    eater = shop.eat.apply_async([60], resources={"memory": "500MB"})
    eater.get(timeout=60)
    cluster.wait_until(lambda: shop.allot.why(eater.id).state == "ended")
    file = tmp_path / "trace.json"

    chart = allot("timeline", "--task", "shop.eat")
    data = json.loads(allot("timeline", "--task", "shop.eat", "--json", "--trace", str(file)))

    (attempt,), (run,) = data["attempts"], cluster.runs(task=shop.eat)
    assert (attempt["id"], attempt["host"], attempt["pid"]) == (eater.id, run.host, run.pid)
    assert attempt["running"] >= 0.5 and attempt["peak_memory"] >= 55 * 10**6
    assert [run.host, "shop.eat", eater.id[:8]] in [row[:3] for row in rows(chart)]
    assert "it succeeded" in allot("why", eater.id[:8])
    events = json.loads(file.read_text())["traceEvents"]
    stages = {event["cat"]: event["dur"] / 1e6 for event in events if event["ph"] == "X"}
    assert stages == pytest.approx({stage: attempt[stage] for stage in stages}, abs=1e-5)
    assert stages.keys() == {"waiting", "delivery", "running"}


def test_watch_redraws_a_terminal_until_ctrl_c(cluster, gate):
    screen, tty = pty.openpty()
    fcntl.ioctl(tty, termios.TIOCSWINSZ, struct.pack("4H", 12, 60, 0, 0))
    env = {k: v for k, v in cluster.env.items() if k not in ("LINES", "COLUMNS")}
    argv = [sys.executable, "-m", "celery", "-A", APP, "allot", "status", "--watch"]
    # A suite that was started in the background ignores SIGINT, and its children would too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    watch = subprocess.Popen(argv, stdout=tty, stderr=tty, env=env)
    signal.signal(signal.SIGINT, before)
    seen = bytearray()

    def shows(text):
        if select.select([screen], [], [], 0)[0]:
            seen.extend(os.read(screen, 65536))
        return text in seen

    try:
        cluster.wait_until(lambda: shows(b"0 running"))
        holder = shop.video.delay(gate)
        cluster.wait_until(lambda: shows(b"1 running"))
        watch.send_signal(signal.SIGINT)
        assert watch.wait(30) == 0
    finally:
        watch.kill()
        os.close(screen), os.close(tty)

    frame = seen.decode().split("\x1b[H\x1b[J")[1].splitlines()
    assert len(frame) < 12 and max(map(len, frame)) <= 60
    assert "more lines" in frame[-1]
    gate.open()
    values([holder])


def test_alive_and_check_pass_on_a_healthy_cluster(cluster, allot):
    assert allot("alive", "--host", "a") == "a is online.\n"

    # In this process, Celery shares the tasks of every other test's app with this one.
    findings = json.loads(typed(cluster, "check", "--json"))["findings"]

    warned = [each["text"] for each in findings if each["part"] == "hosts"]
    assert "shop.audio would wait: it needs a host with 1 audio; no host has any audio." in warned
    assert not any("shop.follow" in text or "shop.video" in text for text in warned)


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("why no-such-id", 1, "knows no task or reservation with the id no-such-id"),
        ("set db", 2, "is not LABEL=N"),
        ("set vidoe=1", 1, "Did you mean 'video'?"),
        ("set db=-1", 1, "'-1'"),
        ("set db=3 --host a", 1, "is not host-bound"),
        ("drain w@a", 1, "No host named 'w@a' is known"),
        ("alive --host c", 1, "No worker of the host c has joined"),
        ("timeline --trace no/such/folder.json", 1, "Cannot write no/such/folder.json"),
    ],
)
def test_bad_input_gets_a_message_and_changes_nothing(allot, line, code, words):
    assert words in allot(*shlex.split(line), code=code)
    assert "set live" not in str(shop.allot.status())
