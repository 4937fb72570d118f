"""A web request shares a limit with tasks, and needs no worker."""

import asyncio
import contextlib
import itertools
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from celery_allot import Busy, ConfigError, LeaseLost, Throttled, Unschedulable
from celery_allot.model.errors import LedgerUnavailable
from tests.services.saas import allot, greedy, locked
from tests.support.gates import reasons

CLUSTER = {"env": {"SAAS_LEASE": "4"}}


def peak(spans):
    steps = sorted(step for began, ended in spans for step in ((began, 1), (ended, -1)))
    return max(itertools.accumulate(change for _, change in steps))


def test_a_cap_holds_with_no_worker_and_shows_in_status_and_why(cluster):
    with allot.acquire({"db": 1}) as first, allot.acquire({"db": 1}) as second:
        assert second.token > first.token
        with pytest.raises(Busy, match=r"not granted within 0\.1 s.*db") as raised:
            allot.acquire({"db": 1}, timeout=0.1).__enter__()
        assert raised.value.retry_after > 0
        assert allot.label("db").running == 2
        assert f"Reservation {first.id} (process" in str(allot.why(first.id))
        assert first.id in str(allot.status())
        assert [(x.used, x.free) for x in allot.status().caps if x.label == "db"] == [(2, 0)]
        assert "Its records agree" in cluster.celery("allot", "check").stdout
        second.release()
        with allot.acquire({"db": 1}, timeout=0):
            pass


def test_rates_and_budgets_are_spent_and_settled(cluster, name):
    llm, slow = f"llm:{name}", f"slow:{name}"
    with allot.acquire({llm: 900}) as lease:
        lease.settle(llm, 200)
    with pytest.raises(Busy) as raised, allot.acquire({llm: 900}, timeout=0):
        pass
    assert (allot.label(llm).spent, raised.value.retry_after > 3500) == (200, True)

    began = time.monotonic()
    for _ in range(3):
        with allot.acquire({slow: 1}, timeout=30):
            pass
    assert time.monotonic() - began >= 1


def test_an_estimate_of_nothing_can_be_settled_but_only_in_its_block(cluster, name):
    with allot.acquire({f"llm:{name}": 0}) as lease:
        lease.settle(f"llm:{name}", 30)

    with pytest.raises(ConfigError, match="has ended"):
        lease.settle(f"llm:{name}", 90)
    assert allot.label(f"llm:{name}").spent == 30


def test_throttled_pauses_the_label_gives_the_budget_back_and_passes_on(cluster, name):
    llm = f"llm:{name}"
    with pytest.raises(Throttled), allot.acquire({llm: 900}):
        raise Throttled(llm, "30")

    with pytest.raises(Busy, match="paused") as raised, allot.acquire({llm: 1}, timeout=0):
        pass
    assert (allot.label(llm).spent, 20 < raised.value.retry_after <= 30) == (0, True)


@pytest.mark.parametrize(
    ("resources", "error", "words"),
    [
        ({"cpu": 1}, ConfigError, "holds no host"),
        ({"db": 3}, Unschedulable, "the cap is 2"),
        ({"bd": 1}, ConfigError, "not declared"),
        ({}, ConfigError, "asks for nothing"),
    ],
)
def test_misuse_is_refused(cluster, resources, error, words):
    with pytest.raises(error, match=words), allot.acquire(resources):
        pass


def test_coroutines_take_turns_and_a_cancel_leaves_nothing(cluster):
    async def use(spans):
        async with allot.acquire({"db": 1}):
            began = time.monotonic()
            await asyncio.sleep(0.005)
            spans.append((began, time.monotonic()))

    async def main():
        spans = []
        users = [asyncio.create_task(use(spans)) for _ in range(200)]
        for user in users[::-2]:
            await asyncio.sleep(0.0005)
            user.cancel()
        await asyncio.gather(*users, return_exceptions=True)
        return spans

    spans = asyncio.run(main())
    assert (len(spans) >= 100, peak(spans)) == (True, 2)
    cluster.wait_until(lambda: not allot.label("db").running, 2)


def test_it_blocks_no_event_loop_while_redis_is_slow(cluster):
    async def main():
        async def use():
            async with allot.acquire({"llm:loop": 1}) as lease:
                lease.settle("llm:loop", 2)

        cluster.redis.client().execute_command("CLIENT", "PAUSE", 500)
        user, turns = asyncio.create_task(use()), 0
        while not user.done():
            await asyncio.sleep(0.001)
            turns += 1
        return turns, user.result()

    assert asyncio.run(main())[0] > 20
    assert allot.label("llm:loop").spent == 2


PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
HOLD = """
from tests.services.saas import allot
with allot.acquire({"lock": 1}):
    print(flush=True)
    input()
"""


def test_a_holder_keeps_its_cap_while_it_lives_and_a_dead_ones_comes_free(cluster):
    with subprocess.Popen([sys.executable, "-c", HOLD], env=cluster.env, **PIPES) as holder:
        holder.stdout.readline()
        with pytest.raises(Busy), allot.acquire({"lock": 1}, timeout=5):
            pass
        holder.kill()
    with allot.acquire({"lock": 1}, timeout=5):
        pass


def test_a_holder_that_has_lost_its_cap_is_stopped(cluster):
    async def hold():
        async with allot.acquire({"lock": 1}):
            cluster.redis.client().execute_command("FLUSHALL")
            await asyncio.sleep(30)

    with pytest.raises(LeaseLost, match="no longer holds lock"):
        asyncio.run(hold())
    with pytest.raises(LeaseLost, match="no longer holds lock"), allot.acquire({"lock": 1}):
        cluster.redis.client().execute_command("FLUSHALL")
        time.sleep(30)


@pytest.mark.slow
def test_one_that_waits_sits_out_an_outage_of_more_than_a_period(cluster):
    with allot.acquire({"lock": 1}):
        waiter = subprocess.Popen([sys.executable, "-c", HOLD], env=cluster.env, **PIPES)
        cluster.wait_until(lambda: allot.label("lock").waiting)
        with cluster.redis.client(socket_timeout=30) as redis:
            redis.execute_command("CLIENT", "PAUSE", 5000)
            redis.ping()
    assert (waiter.communicate(b"\n", timeout=30)[0], waiter.returncode) == (b"\n", 0)


@pytest.mark.slow
def test_one_that_got_no_reply_keeps_nothing_when_redis_grants_it_later(cluster, name):
    llm, redis = f"llm:{name}", psutil.Process(cluster.redis.process.pid)
    with allot.acquire({llm: 1}):
        pass

    redis.suspend()
    try:
        with pytest.raises(LedgerUnavailable), allot.acquire({llm: 800}):
            pass
    finally:
        redis.resume()

    with allot.acquire({llm: 900}, timeout=20):
        pass


def test_a_holder_that_redis_has_put_back_in_line_is_stopped(cluster):
    redis, saved = cluster.redis.client(), {}

    async def wait_and_hold():
        async with allot.acquire({"lock": 1}):
            with redis.pipeline() as going_back:
                going_back.flushall()
                for key, dump in saved.items():
                    going_back.restore(key, 0, dump)
                going_back.execute()
            await asyncio.sleep(30)

    with ThreadPoolExecutor() as pool, pytest.raises(LeaseLost, match="no longer holds lock"):
        with allot.acquire({"lock": 1}):
            second = pool.submit(asyncio.run, wait_and_hold())
            cluster.wait_until(lambda: allot.label("lock").waiting)
            saved.update({key: redis.dump(key) for key in redis.scan_iter()})
        second.result(timeout=20)
    redis.flushall()


@pytest.mark.slow
@pytest.mark.parametrize("options", ["--preload", "--preload --threads=4", "--worker-class=gevent"])
def test_it_works_under_gunicorn(cluster, options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = f"-m gunicorn --workers=3 --bind=fd://{fd} {options} tests.services.web"
        server = subprocess.Popen(
            [sys.executable, *command.split()], env=cluster.env, pass_fds=[fd]
        )
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(12) as users:
            stack.callback(server.wait)
            stack.callback(server.terminate)
            replies = users.map(lambda _: httpx.get(url, timeout=60, trust_env=False), range(60))
            spans = [tuple(map(float, reply.text.split())) for reply in replies]

    assert peak(spans) == 2


def test_it_takes_turns_with_tasks_and_calls_sent_inside_it_are_independent(cluster):
    worker = cluster.add_worker("a")
    with allot.acquire({"lock": 1}) as lease:
        result = locked.delay(1)
        assert reasons(allot, result) == ["cap"]
        assert [each.id for each in allot.why(result.id).reasons[0].holders] == [lease.id]
        assert allot.demand()
        assert cluster.celery("allot", "check", "--repair").returncode == 0
    with allot.acquire({"lock": 1}, timeout=30):
        assert result.ready()

    with pytest.raises(Unschedulable, match="its own task holds 1 lock"):
        greedy.delay().get(timeout=30)
    worker.stop()
