"""Notices when the body of a task with a rate or a budget begins, since it counts from then.

A message would wake the consumer in the middle of each brief task, so that only marks its entry.
"""

import math

from celery_allot.ledger.schema.working import Began
from celery_allot.worker.host import system
from celery_allot.worker.supervisor.executor import Executor
from celery_allot.worker.supervisor.link import Link

_SOONEST, _LATEST = 0.002, 0.02


class Beginnings:
    def __init__(self, link: Link) -> None:
        self.look_at = math.inf
        self._link = link
        self._awaited: dict[int, Executor] = {}
        """By token."""

    def expect(self, token: int, executor: Executor) -> None:
        self._awaited[token] = executor
        self.look_at = min(self.look_at, executor.since + _SOONEST)

    def forget(self, token: int) -> None:
        """Its release says as much."""
        if self._awaited.pop(token, None) and not self._awaited:
            self.look_at = math.inf

    def look(self) -> None:
        """Also before each sync, so that the ledger hears of a start before what it settles."""
        now, self.look_at = system.now(), math.inf
        for token, executor in list(self._awaited.items()):
            if executor.record and executor.entry.began:
                self._link.note_progress(Began(token=token, spends=executor.record.spends))
                del self._awaited[token]
            else:
                pause = min(max((now - executor.since) / 4, _SOONEST), _LATEST)
                self.look_at = min(self.look_at, now + pause)
