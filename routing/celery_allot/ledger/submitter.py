"""Takes calls to the ledger."""

import math
import time
from collections.abc import Sequence
from functools import lru_cache

from celery_allot.ledger.client import Client
from celery_allot.ledger.schema import sending
from celery_allot.ledger.schema.base import Packed, raw
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.shapes import line_id

_RECORD_BYTES = 1024
_ENTRY_BYTES = 2**14
_MOST_ALLOWANCE = 2**20


class Submitter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._allowance = self._allowed_until = 0.0

    def submit(
        self,
        tasks: list[sending.Submission],
        messages: Sequence[bytes],
        is_new: bool = False,
        is_refusable: bool = False,
    ) -> sending.Verdict:
        """New work is refused before Redis would have to refuse the work that is under way too."""
        call = sending.Submit(is_refusable=is_refusable)
        if is_new:
            size = sum(map(len, messages)) + _RECORD_BYTES * len(tasks)
            self._allowance -= size
            if self._allowance <= 0 or time.monotonic() > self._allowed_until:
                call.needs_room = size
        each = (part for pair in zip(tasks, messages, strict=True) for part in _submitted(*pair))
        verdict = sending.Verdict.decode(self._client.run("submit", call, *each))
        if call.needs_room:
            # Other producers draw on the same room, and maxmemory can change, so look again soon.
            room = math.inf if verdict.room is None else verdict.room
            self._allowance = min(room / 16, _MOST_ALLOWANCE)
            self._allowed_until = time.monotonic() + 1
            if room <= 0:
                raise self._client.full()
        return verdict


def _submitted(task: sending.Submission, message: bytes) -> tuple[bytes, ...]:
    """It can be an entry if it is no more than its shape, and its message is small."""
    bare = sending.Submission(
        uid=task.uid, id=task.id, name=task.name, shape=task.shape, sizes=task.sizes
    )
    line = b""
    if not task.line and len(message) <= _ENTRY_BYTES:
        own, bare.time_limit = _line_and_limit(task.shape)
        bare.shadow = task.shadow
        line = own if task == bare else line
    return line, raw(task.uid), raw(task.id), task.encode(), message


@lru_cache(1024)
def _line_and_limit(shape: Packed) -> tuple[bytes, int | None]:
    return line_id(raw(shape)).encode(), Shape.decode(shape).bundles[0].time_limit or None
