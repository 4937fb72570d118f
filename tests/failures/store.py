"""An app whose labels and task options differ by worker, and whose hosts can be made sick."""

import errno
import json
import os
import time
from pathlib import Path

from celery import Celery, signals

from celery_allot import Allot, current_lease

CODE, SICKNESS = "STORE_CODE", "STORE_SICKNESS"


def make(labels, tasks, name="store", **conf):
    """`tasks` maps a name to its options. Each returns its host, its lease and when it started."""
    # A cluster overrides both addresses. Nothing listens on port 1.
    nowhere = {"broker_url": "redis://127.0.0.1:1/0", "result_backend": "redis://127.0.0.1:1/1"}
    app = Celery(name, set_as_current=False)
    app.conf.update(nowhere | conf, allot_labels=labels, worker_proc_alive_timeout=2)
    Allot(app)

    def work(customer=None, gate=None):
        start, lease = time.monotonic(), current_lease()
        while gate and not os.path.exists(gate):
            time.sleep(0.01)
        return {"host": lease.host, "held": lease.resources, "start": start}

    for task, options in tasks.items():
        app.task(name=task, shared=False, **options)(work)
    return app


def _sickness():
    """The file is looked at only by the processes of placed tasks, so that the worker starts."""
    path = Path(os.environ[SICKNESS])
    return path.read_text() if path.exists() else None


def _start_badly(**_):
    from billiard.process import current_process

    if current_process().name.startswith("Allot"):
        if _sickness() == "exits":
            os._exit(3)
        if _sickness() == "slow":
            time.sleep(3)
        while _sickness() == "hangs":
            time.sleep(0.05)


def _fork_badly(fork=os.fork):
    from billiard.process import current_process

    if current_process().name == "AllotConsumer" and _sickness() == "cannot fork":
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return fork()


def _hang_in_a_fork():
    from billiard.process import current_process

    if current_process().name == "AllotConsumer" and _sickness() == "fork hook hangs":
        time.sleep(600)


app = make(*json.loads(os.environ.get(CODE, "[{}, {}]")))

if os.environ.get(SICKNESS):
    signals.worker_process_init.connect(_start_badly)
    os.fork = _fork_badly
    os.register_at_fork(after_in_child=_hang_in_a_fork)
