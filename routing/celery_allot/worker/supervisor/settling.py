"""Has one task process at a time store endings: those from the outbox, and of overdue threads."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from celery_allot.ledger.schema.sending import LeaseId
from celery_allot.ledger.schema.tasks import Ending
from celery_allot.ledger.schema.working import Delivery, Settled
from celery_allot.worker.host import system
from celery_allot.worker.ipc import jobs
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import Stage
from celery_allot.worker.supervisor.link import Link
from celery_allot.worker.supervisor.pool import Pool
from celery_allot.worker.supervisor.process import Process

logger = logging.getLogger("celery_allot")

_LEAST_PATIENCE_SECONDS = 20


class _Item(NamedTuple):
    delivery: Delivery
    note: Callable[[bool], None] | None = None
    """For an overdue thread's: hears whether it was stored."""


class Settling:
    def __init__(self, setup: Setup, pool: Pool, link: Link) -> None:
        self.process: Process | None = None
        self._pool, self._link = pool, link
        self._patience = max(setup.trusted, _LEAST_PATIENCE_SECONDS)
        self._left: list[_Item] = []
        self._overdue: list[_Item] = []

    def may_add(self, token: int) -> bool:
        """Not if its task has moved on to another attempt."""
        return token not in self._link.refused

    def add(self, token: int, ending: Ending, note: Callable[[bool], None]) -> None:
        """For a lease that is still held."""
        grant = self._link.held[token]
        self._overdue.append(
            _Item(replace(grant, record=replace(grant.record, ending=ending)), note)
        )

    def start(self, endings: list[Delivery]) -> None:
        if self.process or not (endings or self._overdue):
            return
        self._left, self._overdue = [*self._overdue, *map(_Item, endings)], []
        self.process = self._pool.start(jobs.Settle([each.delivery for each in self._left]))
        if self.process:
            # Its endings go to another worker if this one falls silent.
            self.process.entry.fenced, self.process.entry.stage = 0, Stage.STORING
        else:
            self._give_back(self._left)

    def note(self, process: Process, told: jobs.Settled) -> None:
        self._note(self._left.pop(0), *told)
        if not self._left:
            self.process = None
            self._pool.rest(process)
            if told.again is None:
                # A connection of its own may be what is broken.
                self._pool.retire(process)

    def stop_if_stuck(self) -> None:
        if self.process and system.now() > self.process.since + self._patience:
            logger.error("allot: storing tasks' endings has taken too long. It is tried again.")
            self._pool.retire(self.process, at_once=True)

    def dismiss(self, process: Process) -> None:
        """For a process that has died or is late. What it never got to goes back at once."""
        if process is self.process:
            if not process.job:
                self._note(self._left.pop(0), None)
            self._give_back(self._left)
            self.process = None

    def _note(self, item: _Item, again: bool | None, error: str | None = None) -> None:
        record = item.delivery.record
        if item.note:
            item.note(again is False)
        elif again is not None:
            settled = Settled(uid=record.uid, token=record.token, again=again, error=error)
            self._link.settled.append(settled)

    def _give_back(self, items: list[_Item]) -> None:
        for delivery, note in items:
            record = delivery.record
            if note:
                note(False)
            else:
                self._link.returned.append(LeaseId(uid=record.uid, token=record.token))
