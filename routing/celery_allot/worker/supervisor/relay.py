"""Gives a slot's next call to the process that ran the one before, ahead of the consumer's books.

The slot's limits idle until that call starts, and reading its record takes a tenth of that time.
"""

from typing import Any

from celery_allot.ledger.schema.tasks import Task
from celery_allot.worker.ipc import jobs
from celery_allot.worker.ipc.shared import hash_id
from celery_allot.worker.supervisor.executor import assign_unread, clear
from celery_allot.worker.supervisor.pool import Pool
from celery_allot.worker.supervisor.process import Process

_HEAD_START_MILLISECONDS = 1


class Relay:
    def __init__(self, pool: Pool, poller: Any) -> None:
        self.process: Process | None = None
        """The one that has a call of which the consumer has yet to take note."""
        self._pool, self._poller = pool, poller

    def send(self, process: Process, token: int, job: jobs.Run) -> None:
        """The ledger has confirmed the release of its lease, and the new one is just like that."""
        assert process.record
        if not self._pool.may_go_on(process):
            return
        clear(process.entry)
        assign_unread(process.entry, token, process.record.fence)
        if self._pool.send(process, job):
            self.process = process
            # Linux tends to wake it on this core, and only a wait lets it have that first.
            self._poller.poll(_HEAD_START_MILLISECONDS)

    def take_note(self, record: Task) -> Process:
        process, self.process = self.process, None
        assert process
        process.entry.id_hash = hash_id(record.id)
        self._pool.note_start(process, record)
        return process
