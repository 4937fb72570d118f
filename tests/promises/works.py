"""The app that a release fills with work, and that the current code then runs.

Stored calls name these tasks and labels, so add to them but change none.
"""

import os
import time
from functools import partial
from importlib import import_module
from pathlib import Path

from celery import Celery

from celery_allot import Allot, current_lease

APP = "tests.promises.works:app"
GATE = "WORKS_GATE"
"""The variable that names a file. Tasks that hold on do so until it exists."""
ORDERED = "WORKS_ORDERED"
"""The variable that adds an ordered label, which the first release would refuse."""

app = Celery("works", broker="memory://", set_as_current=False)
app.conf.allot_lease_seconds = 8
app.conf.allot_labels = {
    "db": {"total": 5},
    "scratch": {"total": 10},
    "licence": {"total": 3},
    "encoder": {"per_host": 4},
    "tenant:*": {"total": 2},
}
if os.environ.get(ORDERED):
    app.conf.allot_labels["hooks"] = {"total": 1, "ordered": True}
allot = Allot(app)
# Else every other app in the process would get these tasks, without their labels.
task = partial(app.task, shared=False)


def hold_on():
    while not Path(os.environ[GATE]).exists():
        time.sleep(0.02)


@task(name="report", resources={"db": 1, "scratch": 1})
def report(day):
    hold_on()
    return day


@task(name="export", resources={"db": 1})
def export():
    hold_on()


@task(name="bill", resources={"tenant:{customer}": 1})
def bill(customer):
    hold_on()


@task(name="encode", resources={"encoder": 1})
def encode():
    hold_on()


@task(name="render", resources={"licence": 1})
def render():
    hold_on()


@task(name="render_again", resources={"licence": 1}, acks_late=True)
def render_again():
    hold_on()


@task(name="remind", resources={"scratch": 1}, bind=True)
def remind(self):
    return {"eta": self.request.eta, "ran": time.time()}


@task(name="train", resources={"cpu": 1})
def train():
    lease = current_lease()
    return {"rank": lease.rank, "size": lease.size, "host": lease.host}


@task(name="add", resources={"scratch": 1})
def add(numbers):
    return sum(numbers)


@task(name="fail", resources={"scratch": 1})
def fail(module, name):
    raise getattr(import_module(module), name)(f"a stored {name}")
