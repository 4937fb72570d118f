"""Luigi: a central scheduler with a resource for the cap, and long-lived assistants.

An assistant with one process runs tasks in itself, which spares Luigi its fork for each task.
"""

import asyncio
import logging
import multiprocessing
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any, ClassVar

import luigi
import tornado.httpserver
import tornado.web
from luigi.rpc import RemoteScheduler
from luigi.scheduler import Scheduler
from luigi.server import RPCHandler
from luigi.worker import Worker

from benchmarks.records import PATIENCE, Job, work
from benchmarks.systems.base import System

_POLL = 0.005
_FORK = multiprocessing.get_context("fork")


class Work(luigi.Task):
    path = luigi.Parameter()
    number = luigi.IntParameter()
    seconds = luigi.FloatParameter()
    resources: ClassVar[dict[str, int]] = {"cap": 1}

    @property
    def result(self) -> Path:
        return Path(f"{self.path}.{self.number}")

    def complete(self) -> bool:
        return self.result.exists()

    def run(self) -> None:
        host = multiprocessing.current_process().name
        self.result.write_text(f"{work(host, self.path, self.number, self.seconds)}\n")


def _schedule(listener: socket.socket, cap: int) -> None:
    """Serve what `luigid` serves to workers, without its web pages."""

    async def serve() -> None:
        route = (r"/api/(.*)", RPCHandler, {"scheduler": Scheduler(resources={"cap": cap})})
        tornado.httpserver.HTTPServer(tornado.web.Application([route])).add_socket(listener)
        await asyncio.Event().wait()

    asyncio.run(serve())


def _assist(url: str, active: Event) -> None:
    with Worker(RemoteScheduler(url), assistant=True, ping_interval=20) as worker:
        # Assistants poll, so they rest between trials rather than slow the other systems.
        while active.wait():
            worker.run()
            time.sleep(_POLL)


class Luigi(System):
    def start(self, stack: ExitStack) -> None:
        def fork(name: str, target: Callable[..., None], *args: Any) -> None:
            process = _FORK.Process(name=name, target=target, args=args)
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)

        logging.disable(logging.INFO)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setblocking(False)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.active = _FORK.Event()
        self.tasks: list[Work] = []
        fork("scheduler", _schedule, listener, self.layout.cap)
        for host in self.layout.host_names:
            for number in range(self.layout.processes):
                fork(f"{host}-{number}", _assist, self.url, self.active)

    def send(self, jobs: Sequence[Job]) -> None:
        self.active.set()
        self.tasks = [Work(*job) for job in jobs]
        with Worker(RemoteScheduler(self.url), no_install_shutdown_handler=True) as submitter:
            for task in self.tasks:
                submitter.add(task)

    def gather(self, jobs: Sequence[Job]) -> list[int]:
        self.send(jobs)
        return [self._result(task) for task in self.tasks]

    def settle(self) -> None:
        for task in self.tasks:
            self._result(task)
        self.active.clear()

    @staticmethod
    def _result(task: Work) -> int:
        deadline = time.monotonic() + PATIENCE
        while not (task.complete() and (text := task.result.read_text()).endswith("\n")):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{task} gave no result in {PATIENCE:.0f} s")
            time.sleep(_POLL)
        return int(text)
