"""Each fault strikes a host, and returns what undoes it."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil

from tests.chaos import sickness, works
from tests.failures import signs


def kill_main(yard, host):
    yard.worker(host).kill()


def kill_guard(yard, host):
    yard.guard(host).kill()


def kill_consumer(yard, host):
    yard.consumer(host).kill()


def kill_host(yard, host):
    yard.worker(host).kill(everything=True)


def kill_task(yard, host):
    for process in yard.consumer(host).children()[:2]:
        _signal(process.pid, signal.SIGKILL)


def kill_all_but_daemons(yard, host):
    """As `pkill -9 celery` does, while a task's daemon runs."""
    result = _send(works.escaping.s().set(time_limit=3 * works.LEASE), host)
    with contextlib.suppress(AssertionError):
        yard.wait_until(lambda: result.id in yard.signs.with_daemons, works.LEASE)
    own = [each for each in yard.worker(host).processes() if not _is_a_daemon(each)]
    for signum in (signal.SIGSTOP, signal.SIGKILL):
        for process in own:
            _signal(process.pid, signum)
    yard.worker(host).wait()


def escape(yard, host):
    for task in (works.escaping, works.escaping_thread):
        for limit in ("time_limit", "soft_time_limit"):
            _send(task.s().set(**{limit: 1}), host)


def pass_soft_limits(yard, host):
    for _ in range(20):
        _send(works.chatty.s(), host)


def crash_a_thread(yard, host):
    for call in (*[works.bystander.s(0.5)] * 5, works.crashing.s()):
        _send(call, host)


def freeze_main(yard, host):
    worker = yard.worker(host)
    worker.freeze()
    return worker.thaw


def freeze_consumer(yard, host):
    consumer = yard.consumer(host)
    consumer.suspend()
    return lambda: consumer.is_running() and _signal(consumer.pid, signal.SIGCONT)


def partition(yard, host):
    yard.proxy(host).cut()
    return yard.proxy(host).heal


def drop_reply(yard, host):
    yard.proxy(host).drop_reply(to="releases")


def restart_redis(yard, _):
    yard.redis.restart(kill=True)


def exit_at_start(yard, host):
    return _sicken(yard, host, sickness.EXITS)


def hang_at_start(yard, host):
    return _sicken(yard, host, sickness.HANGS)


def refuse_forks(yard, host):
    return _sicken(yard, host, sickness.CANNOT_FORK)


def evict(yard, host):
    # A preemption could else move it first.
    allot, result = yard.app.allot, _send(works.movable.s(4).set(preemptible=False), host)
    with contextlib.suppress(AssertionError):
        yard.wait_until(lambda: yard.signs.attempts(result.id), 4 * works.LEASE)
    allot.drain(host, evict=True)
    return lambda: allot.resume(host)


def preempt(yard, host):
    result = _send(works.movable.s(2), host)
    with contextlib.suppress(AssertionError):
        yard.wait_until(lambda: yard.signs.attempts(result.id), 2 * works.LEASE)
    _send(works.rigged.s(0.1), host)


def kill_a_holder(yard, _):
    holder = _outsider(yard, "hold")
    with contextlib.suppress(AssertionError):
        yard.wait_until(lambda: yard.signs.attempts(f"holder-{holder.pid}"), 2 * works.LEASE)
    return lambda: (holder.kill(), holder.wait())


def kill_a_driver(yard, _):
    signs.write("run", name := f"run-{len(yard.signs.of_kind('run'))}")
    driver = _outsider(yard, "map", name)
    with contextlib.suppress(AssertionError):
        yard.wait_until(lambda: yard.signs.attempts(f"{name}-0"), 2 * works.LEASE)
    return lambda: (driver.kill(), driver.wait())


def deploy(yard, host):
    """Takes a rolling deploy one host further, or begins the next."""
    if not yard.outdated():
        yard.version += 1
    return _terminate(yard, host, [yard.worker(host)])


def terminate_host(yard, host):
    return _terminate(yard, host, yard.worker(host).processes())


def _outsider(yard, *words):
    command = [sys.executable, "-m", "tests.chaos.outsider", *words]
    return subprocess.Popen(command, env=yard.env, stderr=subprocess.DEVNULL)


def _send(call, host):
    result = call.apply_async(on_host=host)
    signs.write("sent", result.id)
    return result


def _is_a_daemon(process):
    with contextlib.suppress(psutil.Error):
        return any(word.endswith("daemon.py") for word in process.cmdline())


def _sicken(yard, host, kind):
    """Idle processes are killed and errands are sent there, so that new processes must start."""
    consumer, known = yard.consumer(host), len(yard.signs.of_kind("sick", host))
    sickness.marker(host, kind).touch()
    busy = {attempt.pid for attempt in yard.signs.attempts() if not attempt.ended}
    for process in consumer.children():
        if process.pid not in busy:
            _signal(process.pid, signal.SIGKILL)
    for _ in range(6):
        _send(works.errand.s(0.1), host)
    with contextlib.suppress(AssertionError):
        yard.wait_until(lambda: yard.signs.of_kind("sick", host)[known:], works.LEASE)
    return sickness.marker(host, kind).unlink


def _terminate(yard, host, processes):
    """As a supervisor does, it kills a worker that is still there when its time is up."""
    worker = yard.worker(host)
    yard.told_to_stop.add(worker)
    for process in processes:
        _signal(process.pid, signal.SIGTERM)
    return worker.kill


def _signal(pid, signum):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signum)


WEIGHTS = {
    kill_main: 2,
    kill_guard: 1,
    kill_consumer: 2,
    kill_host: 1,
    kill_task: 1,
    kill_all_but_daemons: 1,
    escape: 2,
    pass_soft_limits: 2,
    crash_a_thread: 1,
    freeze_main: 2,
    freeze_consumer: 1,
    partition: 4,
    drop_reply: 1,
    restart_redis: 2,
    exit_at_start: 1,
    hang_at_start: 1,
    refuse_forks: 1,
    evict: 2,
    preempt: 2,
    kill_a_holder: 1,
    kill_a_driver: 1,
    deploy: 2,
    terminate_host: 1,
}
# After these, nobody may be able to say which of the tasks that a worker claimed had started.
SILENCING = (kill_host, kill_all_but_daemons, partition, restart_redis)
