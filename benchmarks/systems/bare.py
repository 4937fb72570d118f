"""Celery's own share of a task: its `.delay()`, its tracer and its result backend.

Only a Redis list lies between them. Nothing is routed, limited, acknowledged or supervised, so no
way of running Celery's tasks can be expected to do better.
"""

import json
import os
import sys
from contextlib import ExitStack
from typing import Any

import redis
from celery.app.trace import build_tracer

from benchmarks.systems.celery_plain import CelerySystem
from celery_allot.local.process import Process

_LIST = "calls"


class Bare(CelerySystem):
    kind = "default"

    def workers(self) -> dict[str, list[str]]:
        return {}

    def start(self, stack: ExitStack) -> None:
        super().start(stack)
        client = stack.enter_context(self.cluster.redis.client())

        def send(producer: Any, name: str, message: Any, **options: Any) -> None:
            client.rpush(_LIST, json.dumps([message.headers, *message.body[:2]]))

        self.cluster.app.amqp.send_task_message = send
        argv, log = [sys.executable, "-m", __name__], self.folder / "bare.log"
        stack.callback(Process("bare", argv, log, self.cluster.env).close)


def _serve() -> None:
    from benchmarks.systems.celery_app import BROKER, LAYOUT, app

    tracers = {name: build_tracer(name, task, app=app) for name, task in app.tasks.items()}
    for _ in range(LAYOUT.all_processes - 1):
        if not os.fork():
            break
    client: Any = redis.Redis.from_url(BROKER, socket_timeout=None)
    while True:
        headers, args, kwargs = json.loads(client.blpop([_LIST])[1])
        tracers[headers["task"]](headers["id"], args, kwargs, headers | {"hostname": "w@h0"})


if __name__ == "__main__":
    _serve()
