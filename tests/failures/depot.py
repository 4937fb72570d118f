"""The app that the failure tests run. A task lives until the test makes a file named after it."""

import ctypes
import os
import signal
import socket
import subprocess
import time

from celery import Celery
from celery.backends.redis import RedisBackend
from celery.exceptions import SoftTimeLimitExceeded
from celery.worker.request import Request

from celery_allot import Allot, reserve
from tests.failures import signs

# A cluster overrides both addresses. Nothing listens on port 1.
app = Celery(
    "depot", broker="redis://127.0.0.1:1/0", backend="redis://127.0.0.1:1/1", set_as_current=False
)
allot = Allot(app)
app.conf.update(
    allot_labels={
        "lock": {"total": 1},
        "pair": {"total": 2},
        "loose": {"total": 1, "fence": False},
        "bench": {"per_host": 4},
        "rig": {"per_host": 1},
    },
    allot_lease_seconds=float(os.environ.get("DEPOT_LEASE", 30)),
    worker_soft_shutdown_timeout=float(os.environ.get("DEPOT_SOFT_SHUTDOWN", 0)),
)


def _is_let_go(task):
    return lambda: (signs.folder() / task.request.id).exists()


def _holder(name, **options):
    @app.task(name=name, bind=True, base=signs.Witnessed, shared=False, **options)
    def hold(self, *_, seconds=None, subprocess_too=False, daemon=False, after=()):
        """`after` are processes that must be gone before this starts."""
        details = {"survivors": list(filter(signs.is_running, after))}
        if subprocess_too:
            stubborn = ["sh", "-c", "trap '' TERM HUP INT; exec sleep 300"]
            details["child"] = subprocess.Popen(stubborn, start_new_session=daemon).pid
        if seconds is None:
            return signs.live(self, _is_let_go(self), **details)
        end = time.monotonic() + seconds
        return signs.live(self, lambda: time.monotonic() >= end, **details)

    return hold


capped = _holder("capped", resources={"lock": 1})
late = _holder("late", resources={"lock": 1}, acks_late=True)
paired = _holder("paired", resources={"pair": 1})
loose = _holder("loose", resources={"loose": 1})
uncapped = _holder("uncapped", resources={"bench": 1})
rigged = _holder("rigged", resources={"rig": 1})


def _task(name, **options):
    return app.task(name=name, shared=False, **options)


@_task("hog", bind=True, resources={"pair": 1}, acks_late=True)
def hog(self, seconds):
    """Holds the GIL throughout."""
    return signs.live(self, lambda: ctypes.PyDLL(None).sleep(seconds) == 0)


@_task("patient", resources={"lock": 1}, soft_time_limit=0.2)
def patient():
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        return "interrupted"


class Fussy(Request):
    def on_timeout(self, soft, timeout):
        signs.write("on_timeout", self.id)
        raise RuntimeError("as asked")


def _raise(*_):
    raise RuntimeError("as asked")


_TIMED = {"resources": {"lock": 1}, "time_limit": 0.2}
fussy = _holder("fussy", Request=Fussy, **_TIMED)
touchy = _holder("touchy", on_failure=_raise, ignore_result=True, **_TIMED)


@_task("booker", bind=True)
def booker(self):
    """Holds the rig of two hosts. It is placed only if its call asks for a label."""
    with reserve([{"rig": 1}] * 2):
        signs.write("reserved", self.request.id, pid=os.getpid())
        while not _is_let_go(self)():
            time.sleep(0.05)


@_task("keeper", bind=True)
def keeper(self, how="sleep", seconds=60):
    """Uses what it reserves itself, in one call that takes this long."""
    with reserve([{"lock": 1}]):
        signs.write("reserved", self.request.id, pid=os.getpid())
        try:
            if how == "hog":
                time.sleep(0.2)
                ctypes.PyDLL(None).sleep(seconds)
            else:
                time.sleep(seconds)
        finally:
            signs.write("left", self.request.id, moment=time.monotonic())


@_task("visitor", bind=True, resources={"bench": 1})
def visitor(self):
    """Leaves its reservation when it is let go, and runs on."""
    with reserve([{"lock": 1}]):
        signs.write("reserved", self.request.id)
        while not _is_let_go(self)():
            time.sleep(0.05)
    with reserve([{"lock": 1}], timeout=20):
        pass


@_task("ordinary", bind=True, acks_late=True)
def ordinary(self, wait=False):
    signs.write("ordinary", self.request.id)
    while wait and not _is_let_go(self)():
        time.sleep(0.05)
    return self.request.hostname


@_task("callback")
def callback(value, about):
    signs.write("callback", about, value=value)


@_task("errback")
def errback(request, error, traceback):
    signs.write("errback", request.id, error=type(error).__name__)


class Mortal(RedisBackend):
    """Kills its process once, just before or just after storing an outcome, if a file says so."""

    def store_result(self, task_id, *args, **kwargs):
        _die_if(signs.folder() / f"{task_id}.die-before-storing")
        stored = super().store_result(task_id, *args, **kwargs)
        _die_if(signs.folder() / f"{task_id}.die-after-storing")
        return stored


def _die_if(marker):
    if marker.exists():
        marker.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def _stall_lookups(lookup):
    def getaddrinfo(*args, **kwargs):
        while (signs.folder() / "no-dns").exists():
            time.sleep(0.05)
        return lookup(*args, **kwargs)

    return getaddrinfo


app.loader.override_backends = {"redis": f"{__name__}:Mortal"}

if master := os.environ.get("DEPOT_MASTER"):
    app.conf.broker_transport_options = {"master_name": master}
    app.conf.result_backend_transport_options = {"master_name": master}

if os.environ.get("DEPOT_STALLS_LOOKUPS"):
    socket.getaddrinfo = _stall_lookups(socket.getaddrinfo)
