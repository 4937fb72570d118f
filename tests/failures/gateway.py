"""An app that calls a service within its limits. A task lives until the test lets it go."""

import os
import signal
import time

from celery import Celery
from kombu import Exchange, Queue

from celery_allot import Allot, current_lease
from tests.failures import signs

# A cluster overrides both addresses. Nothing listens on port 1.
app = Celery(
    "gateway", broker="redis://127.0.0.1:1/0", backend="redis://127.0.0.1:1/1", set_as_current=False
)
allot = Allot(app)
app.conf.allot_lease_seconds = float(os.environ.get("DEPOT_LEASE", 30))
app.conf.task_queues = Queue("celery"), Queue("events", Exchange("events"), "event.paid")
app.conf.allot_labels = {
    "hooks:*": {"total": 1, "ordered": True},
    "llm:*": {"budget": "1000/h"},
    "both": {"budget": "1000/h", "rate": "10/s"},
    "geo": {"rate": "10/s"},
    "db": {"total": 1},
}


def _task(name, **options):
    return app.task(name=name, bind=True, base=signs.Witnessed, shared=False, **options)


def _live(task, is_held=True):
    let_go = signs.folder() / task.request.id
    return signs.live(task, lambda: not is_held or let_go.exists(), at=time.time())


@_task("hook", resources={"hooks:{key}": 1}, acks_late=True)
def hook(self, key, does=None):
    _live(self, is_held=does == "hold")
    if does == "retry" and not self.request.retries:
        raise self.retry(countdown=1)
    if does == "fail":
        raise ValueError(key)


def _caller(run_in):
    @_task(f"call_in_a_{run_in}", run_in=run_in)
    def call(self, release=None, settle=None, pause=None, freezes=False):
        if freezes:
            os.kill(os.getppid(), signal.SIGSTOP)
        if release:
            current_lease().release(release)
        if settle:
            current_lease().settle(*settle)
        if pause:
            allot.pause(*pause)
        _live(self)
        return current_lease().resources

    return call


CALLERS = {run_in: _caller(run_in) for run_in in ("process", "thread")}
