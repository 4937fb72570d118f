"""An app whose tenants share a model."""

import time
from pathlib import Path

from celery import Celery, chain, group

from celery_allot import Allot, current_lease

app = Celery("agency")
app.conf.allot_labels = {
    "tenant:*": {"total": 10},
    "tenant:trial": {"max_waiting": 3},
    "tenant:small": {"total": 2},
    "desk": {"total": 1},
    "llm": {"budget": "1000/h"},
}
allot = Allot(app)
AT_THE_DESK = {"tenant:{tenant}": 1, "desk": 1}


def wait_at(gate):
    while gate and not Path(gate).exists():
        time.sleep(0.01)


@app.task(resources=AT_THE_DESK)
def serve(tenant, seconds=0, gate=None):
    wait_at(gate)
    time.sleep(seconds)
    return tenant


@app.task(bind=True, resources=AT_THE_DESK)
def flaky(self, tenant, gate):
    wait_at(gate)
    if not self.request.retries:
        raise self.retry(countdown=0)
    return tenant


@app.task(bind=True, resources=AT_THE_DESK)
def hand_on(self, tenant, how, gate):
    wait_at(gate)
    steps = serve.si(tenant), serve.si(tenant)
    return self.replace(group(steps) if how == "group" else chain(*steps))


@app.task(resources=AT_THE_DESK, unique=True)
def refresh(tenant):
    return tenant


@app.task(resources=lambda tokens, used=None: {"llm": tokens})
def ask(tokens, used=None):
    if used is not None:
        current_lease().settle("llm", used)


@app.task(resources=lambda gigabytes: {"memory": f"{gigabytes}GB"})
def load(gigabytes):
    return gigabytes
