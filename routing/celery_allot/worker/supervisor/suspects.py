"""Paces the tasks that are to run alone, since one death can ask for hundreds of processes."""

import contextlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from celery_allot.ledger.schema.working import Delivery
from celery_allot.model.labels import THREAD_SLOTS
from celery_allot.publish import header
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import open_envelope
from celery_allot.worker.host import system
from celery_allot.worker.ipc.setup import Setup

_STARTING_AT_ONCE = 4
_SHARE_OF_MEMORY = 0.25
_DAMAGED = (KeyError, TypeError, ValueError)


def marked(ending: Delivery) -> Delivery:
    """A retry is a new submission, so only its header can say that it is of a suspect."""
    if ending.record.suspect:
        with contextlib.suppress(*_DAMAGED):
            envelope = open_envelope(ending.message)
            task_id = envelope.headers["id"]
            mark = {"id": task_id, "suspect": True}
            envelope.headers[HEADER] = header.read(envelope.headers, task_id) | mark
            return replace(ending, message=envelope.seal())
    return ending


def is_suspect(grant: Delivery) -> bool:
    if THREAD_SLOTS not in grant.record.needs:
        return False
    if not grant.record.suspect and b'"suspect"' in grant.message:
        with contextlib.suppress(*_DAMAGED):
            return "suspect" in header.read(open_envelope(grant.message).headers, grant.record.id)
    return grant.record.suspect


class Alone(NamedTuple):
    """The process of a suspect."""

    pid: int
    is_ready: bool


class Claim(NamedTuple):
    grant: Delivery
    claimed: float


class Suspects:
    """Those that wait here keep their leases."""

    def __init__(self, setup: Setup) -> None:
        quota = setup.quotas.amounts.get("memory")
        self._memory = quota * _SHARE_OF_MEMORY if isinstance(quota, int) else 0
        self._period = setup.period
        self._waiting: dict[int, Claim] = {}
        self._last_taken = 0.0

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, grant: Delivery, claimed: float) -> None:
        self._waiting[grant.record.token] = Claim(grant, claimed)

    def withdraw(self, tokens: Collection[int], everyone: bool) -> list[Claim]:
        return [self._waiting.pop(x) for x in list(self._waiting) if everyone or x in tokens]

    def take(self, running: Sequence[Alone]) -> Claim | None:
        """The next, if there is room beside these, of which the oldest is first."""
        # Those that run may be waiting for it, or for its lease.
        is_overdue = system.now() > self._last_taken + self._period
        if not (is_overdue or self._has_room(running)):
            return None
        self._last_taken = system.now()
        return self._waiting.pop(next(iter(self._waiting)))

    def _has_room(self, running: Sequence[Alone]) -> bool:
        if sum(not each.is_ready for each in running) >= _STARTING_AT_ONCE:
            return False
        if running and self._memory:
            with contextlib.suppress(OSError, psutil.Error):
                size = psutil.Process(running[0].pid).memory_full_info().uss
                return size * (len(running) + 1) <= self._memory
        return True
