"""Batch work: items of a map, training that checkpoints, and models that are slow to load."""

import functools
import os
import time
from pathlib import Path

from celery import Celery
from celery.exceptions import Reject

from celery_allot import SAME_HOST, Allot, Requeue, current_lease
from tests.support.gates import jot

app = Celery("foundry", broker="redis://127.0.0.1:1/0", backend="redis://127.0.0.1:1/1")
allot = Allot(app)
task = functools.partial(app.task, shared=False)
app.conf.allot_labels = {
    "db": {"total": 2},
    "lock": {"total": 1},
    "api": {"rate": "10/s"},
    "tenant:*": {"total": 1},
    "disk": {"per_host": 0},
}
app.conf.allot_lease_seconds = float(os.environ.get("FOUNDRY_LEASE", 30))


@task(name="square", resources={"cpu": 1})
def square(n, plus=0):
    return n * n + plus


@task(name="unlabelled")
def unlabelled(n):
    return current_lease().host


def _act(self, item, log=None):
    """An item is a number, or says what to do."""
    what, _, detail = str(item).partition(":")
    if log:
        jot(log, item, current_lease().host, time.monotonic(), self.request.retries)
    if what == "raise" or (what == "flaky" and self.request.retries < int(detail)):
        raise (ValueError if what == "raise" else ConnectionError)(item)
    if what == "kill":
        os.kill(os.getpid(), 9)
    if what == "sleep":
        for _ in range(round(100 * float(detail))):
            time.sleep(0.01)
    if what == "eat":
        meal = b"x" * (int(detail) * 10**6)
        time.sleep(1)
        return [len(meal) // 10**6, current_lease().resources["memory"] // 10**6]
    if what == "until":
        while not (os.path.exists(detail) or current_lease().stopping):
            time.sleep(0.01)
        if current_lease().stopping:
            raise Requeue
    if what == "unless" and not os.path.exists(detail):
        raise ValueError(item)
    if what == "report":
        self.update_state(state="PROGRESS", meta={"at": detail})
    if what == "unthrown" and not self.request.retries:
        self.retry(throw=False)
        return "too soon"
    if what == "larger":
        raise self.retry(resources={"cpu": 2})
    if what == "replace":
        return self.replace(self.s("sleep:0", log))
    if what == "other":
        raise self.retry(args=[detail])
    return object() if what == "unstorable" else item


_RETRIES = {"autoretry_for": (ConnectionError,), "max_retries": 2, "default_retry_delay": 0.1}
act = task(_act, name="act", bind=True, resources={"cpu": 1}, **_RETRIES)
act_in_a_thread = task(_act, name="act_in_a_thread", bind=True, run_in="thread", **_RETRIES)


@task(name="bill", resources={"tenant:{customer}": 1})
def bill(customer, log):
    began = time.monotonic()
    time.sleep(0.01)
    jot(log, customer, began, time.monotonic())
    return list(current_lease().resources)


@task(name="sized", resources=lambda n: {"cpu": n})
def sized(n):
    return current_lease().resources["cpu"]


@task(name="scale", resources={"cpu": 1})
def scale(n, factors, options):
    return n * factors.pop() * options.pop("factor")


_REUSED = {}


@task(name="refill", resources={"cpu": 1})
def refill(row):
    _REUSED["n"] = row["n"]
    return _REUSED


@task(name="release_early", resources={"db": 1})
def release_early(_):
    held = list(current_lease().resources)
    current_lease().release("db")
    return held


@task(name="measure", resources=lambda path: {"cpu": os.path.getsize(path)})
def measure(path):
    return current_lease().resources["cpu"]


def _train(folder, steps=10**6, heeds=True, how="requeue"):
    """Takes a step every 20 ms, from its checkpoint on."""
    lease = current_lease()
    rank = lease.rank or 0
    log, checkpoint = Path(folder, "log"), Path(folder, f"checkpoint-{rank}")
    step, heard = int(checkpoint.read_text()) if checkpoint.exists() else 0, None
    jot(log, "start", rank, lease.host, step, time.monotonic())
    while step < steps and not Path(folder, "finish").exists():
        if lease.stopping != heard:
            heard = lease.stopping
            jot(log, heard, rank, lease.host, step, time.monotonic())
        if heard and heeds:
            checkpoint.write_text(str(step))
            if how == "return":
                return heard
            raise Requeue if how == "requeue" else Reject(requeue=True)
        time.sleep(0.02)
        step += 1
    jot(log, "end", rank, lease.host, step, time.monotonic())
    return step


def _trainer(name, **options):
    return task(_train, name=name, **options)


train = _trainer("train", resources={"cpu": 1}, grace=2)
train_in_a_thread = _trainer("train_in_a_thread", run_in="thread", grace=2)
steady = _trainer("steady", resources={"cpu": 1})


@functools.lru_cache(maxsize=1)
def _load(model, log, seconds, megabytes):
    jot(log, model, os.getpid())
    time.sleep(seconds)
    return b"x" * (megabytes * 10**6)


def _infer(model, log, set_up=1.0, seconds=0.05, megabytes=0):
    _load(model, log, set_up, megabytes)
    time.sleep(seconds)
    return os.getpid()


def _model(name, **options):
    return task(_infer, name=name, affinity="{model}", **options)


infer = _model("infer", resources={"gpu": 1})
infer_on_a_cpu = _model("infer_on_a_cpu", resources={"memory": "400MB"})
infer_rarely = _model("infer_rarely", resources={"cpu": 1}, keep_warm=1)


@task(name="fetch", resources={"cpu": 1})
def fetch(seconds=0.2):
    time.sleep(seconds)
    return current_lease().host


@task(name="fetch_plainly")
def fetch_plainly():
    return current_lease() and current_lease().host


@task(name="crunch", resources={"disk": 1}, on_host=SAME_HOST)
def crunch(_):
    return current_lease().host
