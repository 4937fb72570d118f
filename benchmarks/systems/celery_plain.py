"""Celery without the plug-in. Its settings are in celery_app.py."""

import json
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import astuple

import psutil
from celery import group
from celery.result import ResultSet

from benchmarks.records import PATIENCE, Job
from benchmarks.systems.base import CHUNK_SIZES, System
from celery_allot.local import LocalCluster


class CelerySystem(System):
    kind: str

    def workers(self) -> dict[str, list[str]]:
        """Each host's arguments to `celery worker`."""
        return {host: [f"--concurrency={self.layout.processes}"] for host in self.layout.host_names}

    def start(self, stack: ExitStack) -> None:
        env = {"BENCH_KIND": self.kind, "BENCH_LAYOUT": json.dumps(astuple(self.layout))}
        cluster = LocalCluster("benchmarks.systems.celery_app:app", env=env, record=False)
        self.cluster = stack.enter_context(cluster)
        stack.callback(lambda: print(cluster.logs(), flush=True))
        for host, args in self.workers().items():
            cluster.add_worker(host, args=args, wait=False)
        for worker in cluster.workers:
            worker.wait_ready()
        self.tasks = cluster.app.tasks
        self.results = ResultSet([], app=cluster.app)

    def send(self, jobs: Sequence[Job], task: str = "quiet") -> None:
        delay = self.tasks[task].delay
        for job in jobs:
            delay(*job)

    def send_one_per_host(self, jobs: Sequence[Job]) -> None:
        self.send(jobs)

    def gather(self, jobs: Sequence[Job]) -> list[int]:
        delay = self.tasks["stored"].delay
        self.results = ResultSet([delay(*job) for job in jobs], app=self.cluster.app)
        sent = time.monotonic()
        values = list(self.results.join_native(timeout=2 * PATIENCE))
        self.join_seconds = time.monotonic() - sent
        return values

    def gather_batch(self, jobs: Sequence[Job]) -> list[int]:
        signature = self.tasks["stored"].s
        self.results = group([signature(*job) for job in jobs]).apply_async()
        return list(self.results.join_native(timeout=2 * PATIENCE))

    def resident(self, host: int | None = None) -> int:
        """Of one host, or of all. A forked process counts with all that it has, shared or not."""
        total = 0
        for worker in self.cluster.workers if host is None else [self.cluster.workers[host]]:
            for process in worker.processes():
                with suppress(psutil.NoSuchProcess):
                    total += process.memory_info().rss
        return total

    def settle(self) -> None:
        self.results = ResultSet([], app=self.cluster.app)
        with self.cluster.redis.client(1) as backend:
            backend.flushdb()


class Default(CelerySystem):
    kind = "default"

    def workers(self) -> dict[str, list[str]]:
        if self.layout.cap_binds:
            # The only way plain Celery holds a cap: one worker of that size.
            return {self.layout.host_names[0]: [f"--concurrency={self.layout.cap}"]}
        return super().workers()


class Tuned(Default):
    kind = "tuned"

    def workers(self) -> dict[str, list[str]]:
        return {host: [*args, "--without-heartbeat"] for host, args in super().workers().items()}


class Chunks(Tuned):
    chunk_sizes = CHUNK_SIZES

    def map(self, count: int, chunk_size: int) -> list[int]:
        chunks = self.tasks["echo"].chunks(zip(range(count)), chunk_size).apply_async()
        return [value for chunk in chunks.join_native(timeout=2 * PATIENCE) for value in chunk]


class Locked(CelerySystem):
    kind = "lock"

    def workers(self) -> dict[str, list[str]]:
        return {host: [*args, "--without-heartbeat"] for host, args in super().workers().items()}


class Threads(CelerySystem):
    """Each host gets an equal share of the cap."""

    kind = "threads"

    def workers(self) -> dict[str, list[str]]:
        share = self.layout.cap // self.layout.hosts
        args = [f"--pool={self.kind}", f"--concurrency={share}"]
        return dict.fromkeys(self.layout.host_names, args)


class Gevent(Threads):
    kind = "gevent"


class Unbuffered(CelerySystem):
    """Plain Celery's best at one task per host: one process each, and nothing taken early."""

    kind = "unbuffered"

    def workers(self) -> dict[str, list[str]]:
        return {host: ["--concurrency=1"] for host in self.layout.host_names}
