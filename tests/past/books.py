"""An app whose work is looked back on."""

import functools
import os
import time

from celery import Celery

from celery_allot import Allot, current_lease
from tests.support.gates import jot

app = Celery("books", broker="redis://127.0.0.1:1/0", backend="redis://127.0.0.1:1/1")
allot = Allot(app) if not os.environ.get("BOOKS_PLAIN") else None
task = functools.partial(app.task, shared=False)
app.conf.allot_labels = {
    "db": {"total": 1},
    "llm": {"budget": "1000000/h"},
    "tenant:*": {"total": 4},
    "hooks": {"total": 1, "ordered": True},
}
app.conf.allot_history = 50


@task(name="ask", resources={"tenant:{tenant}": 1, "llm": 100})
def ask(tenant, used, seconds=0):
    time.sleep(seconds)
    if used is None:
        raise ValueError("as asked")
    current_lease().settle("llm", used)


@task(name="query", bind=True, resources={"db": 1})
def query(self, gate=None):
    with current_lease().phase("load"):
        self.update_state(state="PROGRESS", meta={"done": 3})
        while gate and not os.path.exists(gate):
            time.sleep(0.01)


@task(name="export", resources={"db": 1, "tenant:early": 1})
def export():
    time.sleep(0.1)
    current_lease().release("db")
    current_lease().release("tenant:early")
    time.sleep(1)


@task(name="linger", run_in="thread", resources={"memory": "1GB"})
def linger():
    time.sleep(0.01)


@task(name="count", resources={"cpu": 1})
def count(n):
    return 1 // n


@task(name="count_together", batch=10, resources={"tenant:many": 1})
def count_together(numbers):
    return [n or ValueError() for n in numbers]


_cache = []


@task(name="crunch", resources={"cpu": 2, "memory": "1GB"}, affinity="crunch")
def crunch(seconds):
    _cache[:] = _cache or [b"x" * 100 * 10**6]
    ends = time.process_time() + seconds
    while time.process_time() < ends:
        pass


@task(name="grow", resources={"memory": "100MB"}, memory_up_to="2GB")
def grow(megabytes):
    meal = b"x" * megabytes * 10**6
    time.sleep(0.3)
    return current_lease().resources["memory"] // 10**6 + len(meal) * 0


def _deliver(self, name, log, how="raise"):
    jot(log, name, self.request.retries)
    if os.path.exists(f"{log}.mended") or how == "succeed":
        return name
    if how == "kill":
        os.kill(os.getpid(), 9)
    if how == "hang":
        time.sleep(60)
    if how == "retry":
        raise self.retry(countdown=0, exc=KeyError(name), max_retries=2)
    raise ValueError(name)


deliver = task(_deliver, name="deliver", bind=True, resources={"db": 1}, keep_failed="1h")
deliver_soon = task(_deliver, name="deliver_soon", bind=True, keep_failed=1)
