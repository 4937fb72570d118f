"""Takes calls to the ledger: by a function, or by a push to the inbox (lua/store/inbox.lua)."""

import contextlib
import math
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from celery_allot.ledger.client import Client
from celery_allot.ledger.schema import sending
from celery_allot.ledger.schema.base import Packed, raw
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.shapes import line_id
from celery_allot.model.errors import LedgerNotReady, LedgerUnavailable

_RECORD_BYTES = 1024
_ENTRY_BYTES, _UID_LENGTH = 2**14, 63
_MOST_ALLOWANCE = 2**20
_TRUSTED_SECONDS = 1
"""For how long a sender goes by what a verdict has said of room and of the inbox."""
_ITEMS_A_CALL, _CALLS_AN_INBOX = 3, 96
_MOST_LINES = 10_000


class _Call(NamedTuple):
    line: bytes
    """Empty unless it can be an entry."""
    task: sending.Submission
    message: bytes

    def items(self, sent: int = 0) -> tuple[bytes, bytes, bytes]:
        """See lua/scheduler/entries.lua."""
        uid, id = raw(self.task.uid), raw(self.task.id)
        head = self.line and b"%b%016d%c%b%b" % (self.line, sent, len(uid), uid, id)
        return head, self.task.encode(), self.message


class _Inbox(NamedTuple):
    name: str
    key: bytes
    lines: set[bytes]
    now: int
    asked: float
    """Redis's clock, and this machine's just before it. So no push is dated before it is sent."""


class Submitter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._allowance = self._allowed_until = 0.0
        self._inbox: _Inbox | None = None

    def submit(
        self,
        tasks: list[sending.Submission],
        messages: Sequence[bytes],
        is_new: bool = False,
        is_refusable: bool = False,
    ) -> sending.Verdict:
        """New work is refused before Redis would have to refuse the work that is under way too."""
        needs_room = None
        if is_new:
            size = sum(map(len, messages)) + _RECORD_BYTES * len(tasks)
            self._allowance -= size
            if self._allowance <= 0 or time.monotonic() > self._allowed_until:
                needs_room = size
        calls = [_Call(_line_of(*pair), *pair) for pair in zip(tasks, messages, strict=True)]
        lost_replies = self._client.lost_replies
        if len(calls) == 1 and not needs_room and self._push(calls[0]):
            return sending.Verdict()
        items = (item for call in calls for item in call.items())
        submit = sending.Submit(is_refusable=is_refusable, needs_room=needs_room)
        asked = time.monotonic()
        try:
            verdict = sending.Verdict.decode(self._client.run("submit", submit, *items))
        except LedgerNotReady as error:
            if self._client.lost_replies == lost_replies:
                raise
            # The push may have taken effect, so the caller must not go another way.
            raise LedgerUnavailable(str(error)) from None
        if verdict.inbox:
            self._note_inbox(verdict.inbox, calls[-1].line, verdict.now, asked)
        if needs_room:
            # Other producers draw on the same room, and maxmemory can change.
            room = math.inf if verdict.room is None else verdict.room
            self._allowance = min(room / 16, _MOST_ALLOWANCE)
            self._allowed_until = time.monotonic() + _TRUSTED_SECONDS
            if room <= 0:
                raise self._client.full()
        return verdict

    def _note_inbox(self, name: str, line: bytes, now: int, asked: float) -> None:
        known = self._inbox
        is_known = known and known.name == name and len(known.lines) < _MOST_LINES
        lines = known.lines if known and is_known else set()
        lines.add(line)
        key = raw(self._client.keys("inbox", name))
        self._inbox = _Inbox(name, key, lines, now, asked)

    def _push(self, call: _Call) -> bool:
        """A push that is repeated, or followed by the function, makes no second call."""
        inbox, length = self._inbox, 0
        if not inbox or call.line not in inbox.lines:
            return False
        if (age := time.monotonic() - inbox.asked) > _TRUSTED_SECONDS:
            return False
        with contextlib.suppress(LedgerNotReady):
            items = call.items(sent=inbox.now + int(age * 1e6))
            length = self._client.command("RPUSHX", inbox.key, *items)
        is_full = length > _ITEMS_A_CALL * _CALLS_AN_INBOX
        if not length or (is_full and not self._client.flush()):
            self._inbox = None
        return bool(length)


def _line_of(task: sending.Submission, message: bytes) -> bytes:
    """It can be an entry if it is no more than its shape, and its message is small."""
    if task.line or len(message) > _ENTRY_BYTES or len(task.uid) > _UID_LENGTH:
        return b""
    line, limit = _line_and_limit(task.shape)
    bare = sending.Submission(
        uid=task.uid, id=task.id, name=task.name, shape=task.shape, sizes=task.sizes
    )
    bare.shadow, bare.time_limit = task.shadow, limit
    return line if task == bare else b""


@lru_cache(1024)
def _line_and_limit(shape: Packed) -> tuple[bytes, int | None]:
    return line_id(raw(shape)).encode(), Shape.decode(shape).bundles[0].time_limit or None
