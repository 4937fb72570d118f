"""Starts servers and stock `celery` commands for one test, and stops them after it."""

import contextlib
import functools
import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from celery import Celery

from celery_allot import Allot
from celery_allot.local import RedisServer
from celery_allot.local.process import Process
from celery_allot.local.redirect import forget_connections
from tests.setups import desk

ROOT = Path(__file__).parents[2]


class Rig(contextlib.ExitStack):
    def __init__(self, folder, module=desk):
        super().__init__()
        self.folder = folder
        self.module = module
        self.processes = []

    def redis(self, *args, **options):
        return self.enter_context(RedisServer([str(arg) for arg in args], **options))

    def spawn(self, name, argv, env=None):
        log = self.folder / f"{len(self.processes)}-{name}.log"
        process = Process(name, [str(arg) for arg in argv], log, env, ROOT)
        self.callback(process.close)
        self.processes.append(process)
        return process

    def worker(self, conf, host="a", name="desk", level="INFO", wait=True, flags=()):
        usual = ["-c1", f"-l{level}", f"-n{name}@{host}", "--without-mingle", "--without-gossip"]
        argv = [*self._celery(), "worker", *usual, *flags]
        worker = self.spawn(f"{name}@{host}", argv, _env(conf, name))
        if wait:
            self.wait_for([worker])
        return worker

    def wait_for(self, workers):
        for worker in workers:
            worker.wait_for_start(functools.partial(is_ready, worker))

    def celery(self, conf, *args):
        """Runs a command to its end; `stdout` holds both of its streams."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        argv = [*self._celery(), *args]
        return subprocess.run(argv, env=_env(conf), cwd=ROOT, timeout=60, **streams)

    def _celery(self):
        return sys.executable, "-m", "celery", "-A", f"{self.module.__name__}:app"

    def app(self, conf, name="desk"):
        return self.closing(self.module.make(conf, name))

    def app_without_the_plugin(self, conf):
        return self.closing(Celery("other", set_as_current=False, changes=dict(conf)))

    def app_without_the_tasks(self, conf):
        app = self.app_without_the_plugin(conf)
        Allot(app)
        return app

    def until(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            if time.monotonic() > deadline:
                pytest.fail(f"Still not true after {timeout} s.\n{self.logs()}")
            time.sleep(0.02)
        return value

    def logs(self):
        return "\n".join(process.tail() for process in self.processes)

    def closing(self, app):
        self.callback(app.close)
        self.callback(forget_connections, app)
        return app


class Gate:
    """Keeps a task running until it is opened."""

    def __init__(self, path):
        self.path = str(path)

    def reached(self):
        return os.path.exists(f"{self.path}.reached")

    def open(self):
        Path(self.path).touch()


def tool(package, program):
    """A program of a conda-forge package, where the make targets put it."""
    path = ROOT / ".tools" / "conda" / package / "bin" / program
    if not path.exists():
        pytest.fail(f"{path} is missing. Run: make .tools/conda/{package}", pytrace=False)
    return path


def _env(conf, name="desk"):
    return os.environ | {"DESK": json.dumps([conf, name]), "PYTHONUNBUFFERED": "1"}


def is_ready(worker):
    return "allot: ready" in worker.log and f"{worker.name} ready." in worker.log


def both(url):
    return {"broker_url": url, "result_backend": url}


def collect(results):
    return [result.get(timeout=60) for result in results]


def overlap(runs):
    """Whether any two ran at once, by the times that the tasks took themselves."""
    ordered = sorted(runs, key=lambda run: run["start"])
    return any(later["start"] < earlier["end"] for earlier, later in itertools.pairwise(ordered))


def assert_it_works(app, host="a"):
    """A cap of 1 holds on a worker with room for more, and ordinary tasks and views still work."""
    runs = collect([app.locked.delay() for _ in range(4)])
    assert [run["host"] for run in runs] == [host] * 4
    assert not overlap(runs)
    assert app.echo.delay("ordinary").get(timeout=60) == "ordinary"
    assert host in [known.name for known in app.allot.status().hosts]
