"""Each fault strikes a host, and returns what undoes it."""

import contextlib
import os
import signal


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


def _signal(pid, signum):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signum)


WEIGHTS = {
    kill_main: 2,
    kill_guard: 1,
    kill_consumer: 2,
    kill_host: 1,
    kill_task: 1,
    freeze_main: 2,
    freeze_consumer: 1,
    partition: 4,
    drop_reply: 1,
    restart_redis: 2,
}
