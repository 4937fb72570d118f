"""What runs one attempt at a time: a process, or a thread of a shared one."""

import abc
from dataclasses import dataclass, field
from typing import Any

from celery_allot.ledger.schema.tasks import Task
from celery_allot.worker.host import system
from celery_allot.worker.ipc import jobs
from celery_allot.worker.ipc.shared import Stage, hash_id


@dataclass(eq=False, kw_only=True)
class Executor:
    """No ABC, which would make each `isinstance` a call into Python."""

    pid: int
    entry: Any
    record: Task | None = None
    """The lease that it is running."""
    since: float = field(default_factory=system.now)
    verdict: jobs.Ended | None = None
    """Why it is being stopped: the outcome to release with, and a report."""
    kill_at: float | None = None
    warned: bool = False
    peak: int = 0
    exit_code: int | None = None
    excused: float = 0
    """Seconds that its task's outcome has waited for the ledger, or for memory in Redis."""

    def has_run(self, now: float) -> float:
        """The seconds that count against its time limits. In a chunk, each item has its own."""
        return float(now - (self.entry.item_started or self.entry.started + self.excused))

    @abc.abstractmethod
    def interrupt(self) -> None:
        """Raises SoftTimeLimitExceeded in the task."""

    @abc.abstractmethod
    def signal(self, signum: int) -> None:
        """Tells the task to stop."""


def clear(entry: Any) -> None:
    entry.stage = Stage.IDLE
    entry.soft_limit = entry.hard_limit = entry.started = entry.killed = entry.stopped = 0
    entry.began = entry.lingers = entry.full = entry.notice = entry.moves_at = 0
    entry.item, entry.item_started, entry.charges = 0, 0, b""
    entry.token = 0


def assign(entry: Any, record: Task | None) -> None:
    """To an entry that is clear."""
    if record:
        assign_lease(entry, record.token, record.fence, hash_id(record.id))


def assign_lease(entry: Any, token: int, is_fenced: bool, id_hash: int) -> None:
    entry.token, entry.fenced, entry.id_hash = token, is_fenced, id_hash
    entry.stage = Stage.SENT
