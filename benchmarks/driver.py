"""One process for each system, which starts it and submits its tasks.

So no system shares an interpreter with another, and `Allot(app)` never runs beside plain Celery.
"""

import gc
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from benchmarks import systems
from benchmarks.systems.base import Layout

Figures = dict[str, float]
Trial = Callable[[Any, int], Figures]
_SPAWN = multiprocessing.get_context("spawn")


class Failed(Exception):
    """A system did not start, or did not finish a trial."""


def _serve(pipe: Connection, name: str, layout: Layout, folder: Path) -> None:
    log = os.open(folder / "driver.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # The harness decides when to stop: a Ctrl-C that also came here would cut the clean-up short.
    os.setsid()
    with ExitStack() as stack:
        try:
            system = systems.load(name)(layout, folder)
            system.start(stack)
            # After the start, since Ray installs a handler of its own.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            pipe.send({})
            while call := pipe.recv():
                trial, tasks = call
                figures = trial(system, tasks)
                system.settle()
                gc.collect()
                pipe.send(figures)
        except Exception:
            with suppress(OSError):
                pipe.send(traceback.format_exc())


class Driver:
    def __init__(self, name: str, layout: Layout, folder: Path) -> None:
        self._pipe, theirs = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_serve, args=(theirs, name, layout, folder))
        self._process.start()
        theirs.close()
        self._log = folder / "driver.log"
        self._busy, self._tasks = True, 0
        self._family: set[psutil.Process] = set()

    def wait_until_up(self) -> None:
        self._reply(120)
        self._note_family()

    def begin(self, trial: Trial, tasks: int) -> None:
        # If the driver has exited, `figures` says so.
        with suppress(OSError):
            self._pipe.send((trial, tasks))
        self._busy, self._tasks = True, tasks

    def figures(self) -> Figures:
        return self._reply(120 + self._tasks / 100)

    def output(self) -> str:
        return self._log.read_text(errors="replace")[-8000:] if self._log.exists() else ""

    def ask_to_stop(self) -> None:
        self._note_family()
        if self._busy:
            self._process.terminate()
        else:
            with suppress(OSError):
                self._pipe.send(None)

    def wait_until_gone(self) -> None:
        self._process.join(30)
        self._process.kill()
        self._process.join()
        for process in self._family:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _note_family(self) -> None:
        if self._process.is_alive():
            with suppress(psutil.NoSuchProcess):
                self._family.update(psutil.Process(self._process.pid).children(recursive=True))

    def _reply(self, seconds: float) -> Figures:
        if not self._pipe.poll(seconds):
            raise Failed(f"no answer in {seconds:.0f} s")
        try:
            reply: Figures | str = self._pipe.recv()
        except (EOFError, OSError) as error:
            raise Failed("its driver has exited") from error
        self._busy = False
        if isinstance(reply, str):
            raise Failed(reply)
        return reply
