"""The tests' simulated workers and senders, timed by Redis's own account of each command."""

import itertools
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Self

from celery_allot.ledger.schema.base import Packed
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.schema.sending import Submission
from celery_allot.ledger.schema.tasks import Report
from celery_allot.ledger.schema.working import Synced
from celery_allot.ledger.shapes import varied_line
from celery_allot.ledger.transitions import SECOND, TASKS_A_CALL
from celery_allot.local import RedisServer
from tests.support.scene import TASK, Scene, bundle
from tests.support.simulator import Worker

LABELS = {"db": {"total": 1_000_000}, "tenant:*": {"total": 3}}
_MESSAGE = b"m" * 600
_REPORT = Report(began=0.0002, ran=0.0001, pid=12345)


class Fleet:
    def __init__(
        self,
        labels: Mapping[str, object] = LABELS,
        server: Path | None = None,
        is_clocked: bool = False,
    ) -> None:
        """If it `is_clocked`, time passes only by `wait`."""
        self._edits = () if is_clocked else None
        self._labels = labels
        self._server = RedisServer(["--slowlog-max-len", "1000000"], executable=server)
        self._numbers = itertools.count()
        self._spent = 0
        self.last_id = ""
        self.amounts_vary = False
        """Whether calls are sent as those of a task with a `resources` function are."""

    def __enter__(self) -> Self:
        self.scene = Scene(self._server.start().url(), labels=self._labels, edits=self._edits)
        self.ledger, self.views = self.scene.ledger, self.scene.views
        self._client = self.scene.client
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()
        self._server.close()

    @property
    def pid(self) -> int:
        assert self._server.process
        return self._server.process.pid

    @property
    def version(self) -> str:
        return self._client.server["redis_version"]

    @property
    def workers(self) -> list[Worker]:
        return self.scene.simulator.live()

    def wait(self, seconds: float) -> None:
        self._client.now += round(seconds * SECOND)

    def join(self, hosts: int, **offer: object) -> list[Worker]:
        names = (f"host-{next(self._numbers)}" for _ in range(hosts))
        return [self.scene.join(name, period=3600, **offer) for name in names]

    def _submission(self, shape: Packed) -> Submission:
        number = next(self._numbers)
        self.last_id = str(uuid.UUID(int=number))
        line = varied_line(Shape.decode(shape)) if self.amounts_vary else None
        return Submission(uid=f"{number:018x}", id=self.last_id, name=TASK, shape=shape, line=line)

    def send(self, *shapes: Packed) -> None:
        self.scene.simulator.submit(*map(self._submission, shapes), message=_MESSAGE)

    def fill(self, shapes: Iterable[Packed]) -> None:
        pending = iter(shapes)
        while some := list(itertools.islice(pending, TASKS_A_CALL)):
            self.send(*some)
        while sum(self.sync(worker).more or bool(worker.grants) for worker in self.workers):
            pass

    def sync(self, worker: Worker, release: int = 0) -> Synced:
        for uid in list(itertools.islice(worker.held, release)):
            worker.end(uid, report=_REPORT)
        return worker.sync(endings=0)

    def claim(self, worker: Worker) -> bool:
        """Takes what was granted to it by the calls of others."""
        waits = self._client.command("EXISTS", self._client.keys("queue", worker.id))
        return bool(waits and self.sync(worker) and worker.grants)

    def granted(self) -> int:
        """How many grants the ledger has counted."""
        counters = self._client.command("HSCAN", self._client.keys("counters"), 0)[1]
        pairs = zip(counters[::2], counters[1::2], strict=True)
        return sum(int(count) for name, count in pairs if name.startswith(b"waited:"))

    def lap(self) -> int:
        """Microseconds that Redis has spent in functions and pushes since the last lap."""
        stats = self._client.command("INFO", "commandstats")
        total = sum(map(int, re.findall(rb"cmdstat_(?:fcall|rpushx):calls=\d+,usec=(\d+)", stats)))
        spent, self._spent = total - self._spent, total
        return spent

    def cpu(self) -> float:
        """Seconds of CPU that the whole server has used, its network calls included."""
        used = re.findall(rb"used_cpu_(?:sys|user):([\d.]+)", self._client.command("INFO", "cpu"))
        return sum(map(float, used))

    def commands_of(self, action: Callable[[], object]) -> list[int]:
        """Microseconds for each command that `action` sends."""
        setting = ("CONFIG", "SET", "slowlog-log-slower-than")
        self._client.commands([(*setting, 0), ("SLOWLOG", "RESET")])
        action()
        _, log = self._client.commands([(*setting, -1), ("SLOWLOG", "GET", -1)])
        return [entry[2] for entry in reversed(log) if entry[3][0] not in (b"SLOWLOG", b"CONFIG")]


def shape(needs: Mapping[str, int | str]) -> Packed:
    return Shape.of(bundle(needs)).packed()
