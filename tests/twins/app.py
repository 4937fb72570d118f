"""The scenarios' tasks. Each function is registered twice: without a label, and with one."""

import asyncio
import functools
import os
import resource
import signal
import sys
import time
from typing import Any, NamedTuple

from celery import Celery, signals
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded
from kombu import Queue
from kombu.common import Broadcast

from celery_allot import Allot
from tests.twins.journal import hold, is_open, note, read
from tests.twins.probes import Watched

RUN_IN = os.environ.get("TWINS_RUN_IN")
IS_ASYNC = os.environ.get("TWINS_ASYNC")

# A cluster overrides both addresses. Nothing listens on port 1.
app = Celery("twins", broker="redis://127.0.0.1:1/0", backend="redis://127.0.0.1:1/1")
Allot(app)
app.conf.update(
    allot_labels={"twin": {"per_host": 4}, "paused": {"total": 0}},
    result_backend_transport_options={"master_name": "twins"},
    task_queues=[Queue("celery"), Broadcast("all", queue="all")],
    worker_lost_wait=0.1,
    worker_soft_shutdown_timeout=float(os.environ.get("TWINS_SOFT_SHUTDOWN", 0)),
)


@signals.worker_ready.connect
def _miss_lost_processes_sooner(sender, **_):
    """Celery's pool looks for them every 5 s."""
    if sender.app is app:
        sender.timer.call_repeatedly(0.1, sender.pool.maintain_pool)


class Pair(NamedTuple):
    ordinary: Any
    labelled: Any


async def _holds(self, *args, **kwargs):
    from opentelemetry import trace

    note(self.request.id, "held")
    while not is_open(self.request.id):
        await asyncio.sleep(0.01)
    note(
        self.request.id, "span in the body", id=trace.get_current_span().get_span_context().span_id
    )


def _as_coroutine(function):
    @functools.wraps(function)
    async def body(*args, **kwargs):
        await asyncio.sleep(0)
        return function(*args, **kwargs)

    return {"holds": _holds, "awaits": function}.get(function.__name__, body)


def twin(base=Watched, **options):
    def register(function):
        def task(kind, **labels):
            name = f"twins.{kind}.{function.__name__}"
            common = {"bind": True, "base": base, "shared": False, "default_retry_delay": 0}
            body = _as_coroutine(function) if labels and IS_ASYNC else function
            return app.task(body, name=name, **common, **options, **labels)

        return Pair(task("ordinary"), task("labelled", resources={"twin": 1}, run_in=RUN_IN))

    return register


def begin(task):
    note(task.request.id, "body", request=task.request)


@twin()
def returns(self, value=None, hang_in=None):
    begin(self)
    return value


@twin()
def raises(self):
    begin(self)
    raise KeyError("missing", 7)


@twin(throws=(KeyError,))
def raises_as_declared(self):
    raise KeyError("expected")


@twin()
def returns_an_object(self):
    return object()


@twin()
def ignores(self):
    raise Ignore


@twin(acks_late=True)
def rejects(self, requeue):
    begin(self)
    if not _has_run_before(self):
        raise Reject("not now", requeue=requeue)
    return self.request.delivery_info["redelivered"]


def _begin_in_turn(task):
    """A retry is sent before RETRY is stored, which could then replace the retry's outcome."""
    while _count(task, "task_postrun") < task.request.retries:
        time.sleep(0.01)
    begin(task)


@twin(max_retries=1)
def retries(self, succeed):
    _begin_in_turn(self)
    if not (succeed and self.request.retries):
        raise self.retry(exc=KeyError("again"))
    return self.request.retries


@twin(autoretry_for=(KeyError,), max_retries=2)
def autoretries(self):
    _begin_in_turn(self)
    raise KeyError("again")


@twin()
def replaces(self):
    begin(self)
    successor = app.tasks[self.name.replace("replaces", "returns")]
    return self.replace(successor.s("replaced"))


@twin(track_started=True)
def tracks(self):
    self.update_state(state="PROGRESS", meta=app.AsyncResult(self.request.id).state)
    hold(self.request.id)


@twin()
def holds(self, *args, **kwargs):
    try:
        hold(self.request.id)
    finally:
        note(self.request.id, "finally")
    return "done"


@twin()
def catches_soft_limit(self, linger=False):
    try:
        hold(self.request.id)
    except SoftTimeLimitExceeded:
        if linger:
            hold(self.request.id)
        return "caught"


class Asynchronous(Watched):
    def __call__(self, *args, **kwargs):
        return asyncio.run(self.run(*args, **kwargs))


@twin(base=Asynchronous)
async def awaits(self):
    note(self.request.id, "held")
    while not is_open(self.request.id):
        await asyncio.sleep(0.01)


def _die(task, how):
    begin(task)
    # Celery's pool is slow to miss a task that it did not know had started.
    while _count(task, "Request.on_accepted") < _count(task, "task_prerun"):
        time.sleep(0.01)
    if how == "exit":
        sys.exit(3)
    os.kill(os.getpid(), signal.SIGKILL)


@twin()
def dies(self, how="kill"):
    _die(self, how)


@twin(retry_on_worker_lost=True, max_retries=2)
def dies_and_retries(self):
    _die(self, "kill")


@twin(acks_late=True, reject_on_worker_lost=True)
def dies_once(self):
    if not _has_run_before(self):
        _die(self, "kill")
    return self.request.delivery_info["redelivered"]


@twin(acks_late=True)
def dies_unacknowledged(self):
    _die(self, "kill")


@twin(acks_late=True)
def takes_a_turn(self, line, name, wait=False, requeue=False):
    """Notes its name under `line`, so that a test can read the order of several calls."""
    note(line, name)
    if wait:
        hold(self.request.id)
    if requeue and not _has_run_before(self):
        raise Reject(requeue=True)


@twin()
def gets_a_rate_limit(self):
    return "ran"


@twin()
def gets_a_time_limit(self):
    hold(self.request.id)


@twin()
def closes_descriptors(self):
    os.closerange(3, 1024)
    return "closed"


@twin()
def leaks_descriptors(self, count, limit=None):
    if limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return len([os.open(os.devnull, os.O_RDONLY) for _ in range(count)])


@twin()
def grows(self, megabytes):
    ballast = b"x" * (megabytes * 10**6)
    hold(self.request.id)
    return len(ballast)


@app.task(name="twins.link", shared=False)
def link(value, owner):
    note(owner, "link", value=value)
    return value


@app.task(name="twins.errback", shared=False)
def errback(request, exc, traceback):
    note(request.id, "errback", exc=exc, args=request.args, kwargs=request.kwargs)


def _has_run_before(task):
    return _count(task, "task_prerun") > 1


def _count(task, name):
    return [entry["name"] for entry in read(task.request.id)].count(name)
