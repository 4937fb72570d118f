"""The app of every Celery system. Two variables say which one it is, and its layout."""

import json
import logging
import os
import time
from functools import cache
from typing import Any

import redis
from billiard.process import current_process
from celery import Celery
from redis.lock import Lock

from benchmarks import loads
from benchmarks.records import echo, set_up_slowly, work, work_async, work_together
from benchmarks.systems.base import Layout

KIND = os.environ["BENCH_KIND"]
LAYOUT = Layout(*json.loads(os.environ["BENCH_LAYOUT"]))
BROKER = os.environ["CELERY_BROKER_URL"]

app = Celery("bench", broker=BROKER, backend=os.environ["CELERY_RESULT_BACKEND"])

# Workers log at INFO, to say when they have joined. Celery's default has no line for each task.
for name in ("celery.app.trace", "celery.worker.strategy"):
    logging.getLogger(name).setLevel(logging.WARNING)

if KIND in ("tuned", "lock"):
    app.conf.update(
        worker_prefetch_multiplier=64,
        worker_disable_rate_limits=True,
        task_serializer="msgpack",
        result_serializer="msgpack",
        accept_content=["msgpack", "json"],
    )
if KIND == "unbuffered":
    app.conf.update(worker_prefetch_multiplier=1, task_acks_late=True)
if KIND in ("allot", "async", "batched", "in-threads", "models", "ordinary"):
    from celery_allot import Allot

    app.conf.allot_labels = {
        "quota": {"per_host": LAYOUT.processes},
        "cap": {"total": LAYOUT.cap},
        "tenant:*": {"total": 2},
        "api": {"rate": "100000/s"},
        **{label: {"per_host": amount} for label, amount in loads.MIXED_QUOTAS.items()},
        **{label: {"total": amount} for label, amount in loads.MIXED_CAPS.items()},
    }
    Allot(app)


def _work(task: Any, path: str, number: int, seconds: float) -> int:
    return work(task.request.hostname.partition("@")[2], path, number, seconds)


@cache
def _locks() -> list[Lock]:
    """One lock for each unit of the cap. Each process tries a different one first."""
    client = redis.Redis.from_url(BROKER)
    units = [(current_process().index + step) % LAYOUT.cap for step in range(LAYOUT.cap)]
    return [client.lock(f"cap:{unit}", timeout=60) for unit in units]


def _work_under_lock(task: Any, path: str, number: int, seconds: float) -> int:
    for lock in _locks():
        if lock.acquire(blocking=False):
            try:
                return _work(task, path, number, seconds)
            finally:
                lock.release()
    raise task.retry(countdown=0)


def _work_together(task: Any, jobs: list[Any]) -> list[int]:
    return work_together(task.request.hostname.partition("@")[2], jobs)


async def _work_async(task: Any, path: str, number: int, seconds: float) -> int:
    return await work_async(task.request.hostname.partition("@")[2], path, number, seconds)


_body = {"lock": _work_under_lock, "batched": _work_together, "async": _work_async}.get(KIND, _work)
_options: dict[str, Any] = {"bind": True, "max_retries": None}
if KIND in ("allot", "batched"):
    _options["resources"] = {"quota": 1, "cap": 1}
if KIND == "batched":
    _options["batch"] = 100
if KIND in ("in-threads", "async"):
    _options |= {"resources": {"cap": 1}, "run_in": "thread"}
app.task(name="quiet", ignore_result=True, **_options)(_body)
app.task(name="stored", **_options)(_body)
app.task(name="echo", resources=_options.get("resources"))(echo)

if KIND == "models":
    _loaded: list[str] = []

    @app.task(name="infer", resources={"gpu": 1}, affinity="{model}")
    def _infer(model: str) -> bool:
        """Returns whether it had to load its model. A GPU has room for one."""
        is_new, _loaded[:] = _loaded != [model], [model]
        time.sleep(0.05 + is_new)
        return is_new


if KIND == "allot":

    @app.task(name="item", bind=True, resources=_options["resources"])
    def _item(task: Any, job: list[Any]) -> int:
        return _work(task, *job)

    app.task(name="unlabelled", bind=True, ignore_result=True)(_work)
    app.task(name="alone", bind=True, ignore_result=True, one_per_host=True)(_work)

    _metered = _options["resources"] | {"gpu": 1, "api": 1}
    app.task(name="metered", bind=True, ignore_result=True, resources=_metered)(_work)

    _keyed = _options["resources"] | {"tenant:{tenant}": 1}

    @app.task(name="keyed", bind=True, ignore_result=True, resources=_keyed)
    def _for_tenant(task: Any, path: str, number: int, seconds: float, tenant: int) -> int:
        return _work(task, path, number, seconds)

    @app.task(name="trial", bind=True, ignore_result=True, resources={"cpu": 1})
    def _trial(task: Any, path: str, number: int, seconds: float) -> None:
        set_up_slowly(task.request.hostname.partition("@")[2], path, number)
