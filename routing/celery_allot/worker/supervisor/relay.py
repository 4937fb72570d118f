"""Gives a slot's next call to the process that ran the one before, ahead of the consumer's books.

What the slot holds is idle until that call starts, and the books would add a sixth to that time.
"""

from typing import Any

from celery_allot.ledger.schema.tasks import Task
from celery_allot.worker.ipc import jobs
from celery_allot.worker.ipc.shared import ANY_ID, SharedState, hash_id
from celery_allot.worker.supervisor.executor import assign_lease, clear
from celery_allot.worker.supervisor.pool import Pool
from celery_allot.worker.supervisor.process import Process

_HEAD_START_MILLISECONDS = 1


class Relay:
    def __init__(self, shared: SharedState, pool: Pool, poller: Any, margin: float) -> None:
        """Leases are renewed with the books, so they must last `margin` without that."""
        self.process: Process | None = None
        """The one that has a call of which the consumer has yet to take note."""
        self._state, self._pool, self._poller, self._margin = shared.state, pool, poller, margin
        self._claimed = 0.0

    def send(self, process: Process, token: int, job: jobs.Run) -> None:
        """The ledger has confirmed the release of its lease, and the new one is just like that."""
        assert process.record
        state = self._state
        is_calm = (
            state.linked and not state.closing and job.claimed + self._margin < state.valid_until
        )
        if not (is_calm and self._pool.may_go_on(process)):
            return
        clear(process.entry)
        assign_lease(process.entry, token, process.record.fence, ANY_ID)
        if self._pool.send(process, job):
            self.process, self._claimed = process, job.claimed
            # Linux tends to wake it on this core, and only a wait lets it have that first.
            self._poller.poll(_HEAD_START_MILLISECONDS)

    def take_note(self, record: Task) -> Process:
        process, self.process = self.process, None
        assert process
        process.entry.id_hash = hash_id(record.id)
        self._pool.note_start(process, record)
        process.since, process.kept = self._claimed, None
        return process
