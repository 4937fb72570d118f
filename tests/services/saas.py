"""A service with many customers, which calls others."""

import asyncio
import contextlib
import contextvars
import functools
import os
import time
from pathlib import Path

import httpx
import pydantic
from celery import Celery, Task, current_task
from celery.exceptions import Ignore

from celery_allot import Allot, Busy, Requeue, Throttled, current_lease
from tests.support.gates import jot, jotted

app = Celery("saas", broker="redis://127.0.0.1:1/0", backend="redis://127.0.0.1:1/1")
allot = Allot(app)
task = functools.partial(app.task, shared=False)
app.conf.allot_labels = {
    "api:*": {"rate": "40/s"},
    "db": {"total": 2},
    "lock": {"total": 1},
    "llm:*": {"budget": "1000/h"},
    "drip:*": {"budget": "10/s"},
    "slow:*": {"rate": "2/s"},
    "tenant:*": {"total": 1},
    "feed:*": {"ordered": True, "total": 1},
}
app.conf.allot_lease_seconds = float(os.environ.get("SAAS_LEASE", 30))
client = httpx.AsyncClient(timeout=None, trust_env=False)


@task(name="ask", resources={"api:{name}": 1}, autoretry_for=(Exception,), max_retries=0)
async def ask(url, name, path=""):
    reply = await client.get(f"{url}/{path}")
    if reply.status_code in (429, 503):
        raise Throttled(f"api:{name}", reply.headers.get("Retry-After"))
    return reply.status_code


@task(name="ask_in_a_process", resources={"api:{name}": 1})
def ask_in_a_process(path, url, name, label=None):
    if httpx.get(f"{url}/{path}", trust_env=False).status_code != 200:
        raise Throttled(label or f"api:{name}")
    return path


async def _hang(url, log):
    try:
        await client.get(f"{url}/hang")
    finally:
        await asyncio.sleep(0.01)
        jot(log, "finally", os.getpid())


hang = task(_hang, name="hang", resources={"lock": 1})
hang_alone = task(_hang, name="hang_alone", resources={"lock": 1}, run_in="process")


@task(name="locked", resources={"lock": 1})
async def locked(value=None):
    return value


@task(name="hand_off", resources={"lock": 1})
async def hand_off(log):
    def tick():
        for _ in range(5000):
            jot(log)
            time.sleep(0.001)

    await asyncio.to_thread(tick)


@task(name="probe", resources={"api:{name}": 1})
def probe(url, name):
    with allot.acquire({f"api:{name}": 1}):
        status = httpx.get(url, trust_env=False).status_code
    if status != 200:
        raise Throttled(f"api:{name}")
    return status


@task(name="look", bind=True)
async def look(self, seconds=0.1):
    def seen():
        return [self.request.id, current_task.request.id, current_lease().token]

    async def child():
        await asyncio.sleep(seconds)
        return seen()

    found = await asyncio.gather(child(), asyncio.to_thread(seen))
    return [seen(), *found], os.getpid(), id(asyncio.get_running_loop())


@task(name="flaky", bind=True, autoretry_for=(KeyError,), default_retry_delay=0)
async def flaky(self):
    await asyncio.sleep(0)
    if self.request.retries == 0:
        raise KeyError
    if self.request.retries == 1:
        raise self.retry()
    return await locked(self.request.retries)


@task(name="block", resources={"lock": 1})
async def block(seconds):
    time.sleep(seconds)
    return "held"


class Order(pydantic.BaseModel):
    count: int


@task(name="double", pydantic=True)
async def double(order: Order) -> Order:
    return Order(count=2 * order.count)


_site = contextvars.ContextVar("site")


class InASite(Task):
    def __call__(self, *args, **kwargs):
        _site.set("shop")
        return self.run(*args, **kwargs)


class OwnLoop(Task):
    def __call__(self, *args, **kwargs):
        return asyncio.run(self.run(*args, **kwargs))


async def _site_and_lease():
    return _site.get(None), bool(current_lease())


in_a_site = task(_site_and_lease, name="in_a_site", base=InASite)
own_loop = task(_site_and_lease, name="own_loop", base=OwnLoop)


def _logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def _in_its_own_loop(function):
    @functools.wraps(function)
    def wrapper(*args):
        return asyncio.run(function(*args))

    return wrapper


async def _shout(texts):
    return [text.upper() for text in texts]


decorated = task(_logged(_site_and_lease), name="decorated")
shout = task(_in_its_own_loop(_shout), name="shout", batch=10)


@task(name="fan_out", resources={"api:{name}": 1})
async def fan_out(name, log):
    async def call():
        if not os.path.exists(log):
            jot(log)
            raise Throttled(f"api:{name}", 0.1)

    async with asyncio.TaskGroup() as calls:
        calls.create_task(call())
    return "served"


@task(name="fan_out_wide", resources={"api:{name}": 1})
async def fan_out_wide(name):
    async def call(retry_after):
        raise Throttled(f"api:{name}", retry_after)

    async with asyncio.TaskGroup() as calls:
        for retry_after in (0.1, 600, 0.2):
            calls.create_task(call(retry_after))


def _pay(log):
    with allot.acquire({"lock": 1}):
        jot(log, "paid")


pay = task(_pay, name="pay", run_in="thread")


@task(name="pay_from_a_coroutine")
async def pay_from_a_coroutine(log):
    await asyncio.to_thread(_pay, log)


@task(name="leave_work", resources={"lock": 1})
async def leave_work(log, how):
    async def in_the_loop():
        try:
            await asyncio.sleep(600)
        finally:
            jot(log, "left")

    def in_a_thread():
        time.sleep(0.5)
        jot(log, "left")

    left = in_the_loop() if how == "gather" else asyncio.to_thread(in_a_thread)
    await asyncio.gather(left, asyncio.wait_for(asyncio.sleep(600), 0.05))


@task(name="leave_a_block")
async def leave_a_block(log, then):
    def in_a_thread():
        time.sleep(0.5)
        with allot.acquire({"lock": 1}) if then == "its thread asks" else contextlib.nullcontext():
            jot(log, "left")

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as timeout, allot.acquire({"lock": 1}):
            timeout.reschedule(asyncio.get_running_loop().time() + 0.1)
            await asyncio.to_thread(in_a_thread)
    if then == "it asks":
        async with allot.acquire({"lock": 1}):
            return jotted(Path(log))


@task(name="meet")
async def meet(log, count):
    def wait():
        jot(log)
        while len(jotted(Path(log))) < count:
            time.sleep(0.01)

    await asyncio.to_thread(wait)


@task(name="sip")
async def sip(name, until):
    while not os.path.exists(until):
        with contextlib.suppress(Busy):
            async with allot.acquire({f"drip:{name}": 1}, timeout=1):
                pass


@task(name="acquire_later")
async def acquire_later(log):
    jot(log)
    while not os.path.exists(f"{log}.open"):
        await asyncio.sleep(0.01)
    jot(log)
    async with allot.acquire({"db": 1}):
        return "held"


@task(name="split", resources={"cpu": 0.1})
def split(log, what):
    return embed.delay([log, what]).id


@task(name="await_embed", resources={"db": 1})
def await_embed(log):
    jot(log)
    while not os.path.exists(f"{log}.open"):
        time.sleep(0.01)
    return [embed.delay([log, x]).get(timeout=20, disable_sync_subtasks=False) for x in "abc"]


@task(name="query", resources={"db": 1})
def query(value):
    return value


@task(name="borrow")
async def borrow(url, name):
    async with allot.acquire({f"api:{name}": 1}):
        if (await client.get(url)).status_code != 200:
            raise Throttled(f"api:{name}")
    return "served"


@task(name="greedy", resources={"lock": 1})
def greedy():
    with allot.acquire({"lock": 1}):
        pass


@task(name="index", bind=True, unique="index:{doc}", debounce=0.5, debounce_max=2)
def index(self, doc, version, until=None, fails=False):
    jot(doc, "start", version, time.monotonic())
    while until and not os.path.exists(until):
        time.sleep(0.01)
    jot(doc, "end", version, time.monotonic())
    if fails:
        raise self.retry(countdown=0.1 if until else 60)
    return version


def _outcomes(self, items):
    """An item is [log, what], and may have an amount after those."""
    whats = [item[1] for item in items]
    jot(items[0][0], *whats)
    if "kill" in whats:
        os.kill(os.getpid(), 9)
    if "raise" in whats:
        raise ConnectionError("as asked")
    if "other arguments" in whats:
        raise self.retry(args=[items], countdown=0)
    if "progress" in whats:
        self.update_state(state="PROGRESS", meta=len(items))
        raise Ignore
    if "retry" in whats:
        raise self.retry(countdown=0, max_retries=1)
    if "throttle" in whats and not os.path.exists(f"{items[0][0]}.throttled"):
        jot(f"{items[0][0]}.throttled")
        raise Throttled("db", 0.2)
    try:
        while "hang" in whats and not os.path.exists(f"{items[0][0]}.open"):
            time.sleep(0.01)
    finally:
        if "untidy" in whats and "hang" in whats:
            raise OSError("as asked")
    again = "later" in whats and len(items) > 1
    odd = {"bad": ValueError("as asked"), "later": Requeue() if again else "LATER"}
    odd["cancelled"] = asyncio.CancelledError()
    if "again" in whats and len(items) > 1:
        odd["again"] = self.retry(countdown=0, throw=False)
    return [odd.get(what, str(what).upper()) for what in whats if what != "drop"]


async def _outcomes_async(self, items):
    if any(item[1] == "hang" for item in items):
        await asyncio.Event().wait()
    return _outcomes(self, items)


_BATCH = {"bind": True, "batch": 10, "batch_wait": 0.3, "resources": {"db": 1}}
_BATCH |= {"autoretry_for": (ConnectionError,), "max_retries": 2, "default_retry_delay": 0}
BATCHED = {
    "process": task(_outcomes, name="embed", **_BATCH),
    "thread": task(_outcomes, name="embed_in_a_thread", run_in="thread", **_BATCH),
    "async": task(_outcomes_async, name="embed_async", **_BATCH),
}
embed = BATCHED["process"]
embed_quietly = task(_outcomes, name="embed_quietly", ignore_result=True, acks_late=True, **_BATCH)


class Guarded(Task):
    track_started = True

    def before_start(self, task_id, args, kwargs):
        log, what = args[0]
        jot(f"{log}.started", what, self.request.id == task_id)
        if what == "forbidden":
            raise PermissionError(what)
        if what in ("not yet", "refused") and len(jotted(Path(f"{log}.started"))) == 1:
            raise Requeue() if what == "not yet" else Throttled("db", 0.1)
        if what == "never":
            raise Requeue(0.2)
        if what == "block":
            with allot.acquire({"lock": 1}, timeout=20):
                pass
        while what == "slow start":
            time.sleep(0.01)

    def on_success(self, value, task_id, args, kwargs):
        if value == "SLOW END":
            jot(f"{args[0][0]}.ending")
            time.sleep(600)


GUARDED = {
    "process": task(_outcomes, name="guarded", base=Guarded, **_BATCH),
    "async": task(_outcomes_async, name="guarded_async", base=Guarded, **_BATCH),
}


@task(name="spend", batch=10, batch_wait=0.3, resources=lambda x: {f"llm:{x[0]}": x[1]})
def spend(items):
    return [[len(items), current_lease().resources]] * len(items)


@task(name="increment", batch=10, batch_wait=0.1)
def increment(numbers):
    return [n + 1 for n in numbers]


@task(name="total")
def total(numbers):
    return sum(numbers)


@task(name="backend_of", bind=True, run_in="thread")
def backend_of(self, log, company):
    jot(log, id(self.backend))
    while len(jotted(Path(log))) < company:
        time.sleep(0.01)
    return id(self.backend)
