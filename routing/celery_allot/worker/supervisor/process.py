"""A task process, as the consumer knows it."""

import contextlib
import os
import signal
from dataclasses import dataclass, field
from typing import NamedTuple

from celery_allot.ledger.schema.base import Amounts
from celery_allot.ledger.schema.tasks import Task
from celery_allot.model.amounts import UNIT
from celery_allot.worker.host import marks, system
from celery_allot.worker.host.descendants import Descendant, Descendants
from celery_allot.worker.ipc import channel, jobs
from celery_allot.worker.supervisor.executor import Executor

IDLE_SECONDS = 600


class Gpus(NamedTuple):
    """CUDA and the frameworks read these once, so a process keeps them for life."""

    ids: tuple[str, ...] = ()
    share: int = 0
    """Of each, in units."""

    @staticmethod
    def of(record: Task | None) -> "Gpus":
        if not (record and (ids := record.devices.get("gpu"))):
            return _NO_GPUS
        return Gpus(tuple(ids), min(record.needs["gpu"], UNIT))


_NO_GPUS = Gpus()


@dataclass(eq=False, kw_only=True)
class Process(Executor):
    channel: channel.Channel
    descendants: Descendants
    gpus: Gpus
    memory_at_fork: int
    is_shared: bool
    """It runs threads, and has no lease of its own."""
    name: str | None = None
    """Of its latest task, whose set-up it may still hold."""
    affinity: str | None = None
    """The latest key that it ran."""
    is_cold: bool = False
    """Its task has a key whose set-up it lacks."""
    keep_warm: float = IDLE_SECONDS
    forked: float = field(default_factory=system.now)
    listening: bool = True
    job: jobs.Run | jobs.Settle | None = None
    """What it gets as soon as it has started, and has room."""
    late: bool = False
    """It has taken too long to start."""
    is_held: bool = False
    """It is new, and runs nothing of the app's until it has room."""
    used: int = 0
    """Memory, by the latest sample of its task."""
    helpers_use: int = 0
    memory_at_start: int = 0
    kept: Amounts | None = None
    """With no task: what it holds, once that has been measured."""
    set_ups: set[str] = field(default_factory=set)
    has_booked: bool = False
    """Whether a task of its has asked for memory."""
    is_warm: bool = False
    """Whether its task found its own leftovers there."""
    is_waiting: bool = False
    """For room. Its task has not been sent."""
    on_trial: int = 0
    """The leftovers that its task may come on top of."""
    trial_ends: float = 0

    def interrupt(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)

    def signal(self, signum: int) -> None:
        # Its being the parent may be all that marks a new subprocess as its own.
        self.descendants.look()
        if signum == signal.SIGKILL:
            # Its subprocesses follow at the next watch, which spares a tracker.
            system.kill_leader(self.pid)
        else:
            system.signal_group(self.pid, signum)

    def subprocesses(self, of_its_task: bool) -> list[Descendant]:
        """Those that its running task has started, or else the helpers that earlier ones left."""
        attempt = marks.attempt_of(self.record.token) if self.record else None
        return [x for x in self.descendants.of(self.pid) if (x.attempt == attempt) == of_its_task]

    def pids(self) -> list[int]:
        return [self.pid, *(each.pid for each in self.descendants.of(self.pid))]
