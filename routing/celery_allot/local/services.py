"""Handles on a local cluster's workers and Flower."""

import socket

from .launch import STARTED
from .process import START_TIMEOUT, Process


class Worker(Process):
    """A `celery worker` process; `name` is its node name."""

    @property
    def host(self) -> str:
        return self.name.partition("@")[2]

    @property
    def ready(self) -> bool:
        return STARTED in self.log

    def wait_ready(self, timeout: float = START_TIMEOUT) -> None:
        self.wait_for_start(lambda: self.ready, timeout)


class Flower(Process):
    """A `celery flower` process."""

    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def wait_ready(self, timeout: float = START_TIMEOUT) -> None:
        self.wait_for_start(lambda: self.ready, timeout)
