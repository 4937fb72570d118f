"""Keeps the order of the calls that one process has to send through the broker.

Two workers can each take one at the same moment. So the calls are numbered, and the worker that
has the later one lets the other go first. The earlier one has left the queue by then, so that is
a short wait, unless it was purged or lost.
"""

import contextlib
import logging
import os
import threading
import time
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from celery_allot.ledger.client import Client
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.transitions import Ledger
from celery_allot.model.errors import AllotError, LedgerDamaged, LedgerNotReady, LedgerUnavailable
from celery_allot.runtime.app import AppContext

logger = logging.getLogger("celery_allot")

_PATIENCE = 5
_POLL_SECONDS = 0.002
_KEEP_SECONDS = 2 * 86400
_WAYS = 1024


class Way(NamedTuple):
    """The broker keeps the order of the messages that have this in common."""

    exchange: str
    routing_key: str
    priority: object


class _Stream:
    def __init__(self) -> None:
        self.id = os.urandom(9).hex()
        self.lock = threading.Lock()
        self.sent = 0
        self.used = time.time()


_by_ledger: "weakref.WeakKeyDictionary[Ledger, dict[Way, _Stream]]" = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_by_ledger.clear)


def _streams(ctx: AppContext) -> dict[Way, _Stream]:
    return _by_ledger.setdefault(ctx.ledger, {})


@contextlib.contextmanager
def taking(ctx: AppContext, way: Way) -> Iterator[list[object]]:
    """Gives the turn of the message that is published in the block."""
    streams = _streams(ctx)
    stream = streams.get(way)
    if len(streams) > _WAYS or (stream and time.time() > stream.used + _KEEP_SECONDS / 2):
        streams.clear()
    stream = streams.get(way) or streams.setdefault(way, _Stream())
    with stream.lock:
        yield [stream.id, stream.sent + 1]
        stream.sent, stream.used = stream.sent + 1, time.time()


def is_behind_one(ctx: AppContext, way: Way, queue: str) -> bool:
    """Whether a call that went straight to the ledger would pass one that is still on its way."""
    if (stream := _streams(ctx).get(way)) is None:
        return False
    with stream.lock, contextlib.suppress(LedgerNotReady):
        if _taken(ctx.ledger.client, stream.id, queue) >= stream.sent:
            _streams(ctx).pop(way, None)
            return False
    return True


class Turn:
    """A worker's side, for a message that it has taken from `queue`. Most have no turn."""

    def __init__(self, ctx: AppContext, given: object, queue: str) -> None:
        self._client = ctx.ledger.client
        self._queue = queue
        self._stream, self.number = "", 0
        match given:
            case [str(stream), int(number)]:
                self._stream, self.number = stream, number
        self._is_due = self.number <= 1

    def wait(self) -> bool:
        """Returns False if the one ahead cannot be handed over, since the ledger takes no calls."""
        began = time.monotonic()
        try:
            while not self._is_due:
                waited = time.monotonic() - began
                if _taken(self._client, self._stream, self._queue) + 1 >= self.number:
                    self._is_due = True
                elif Reader(self._client).meta.repair:
                    break
                elif waited < _PATIENCE:
                    time.sleep(max(_POLL_SECONDS, waited / 20))
                else:
                    self._is_due = True
                    logger.warning(
                        "allot: a call of the queue %r goes on without the one that was sent "
                        "before it, which no worker has taken in %d s.",
                        *(self._queue, _PATIENCE),
                    )
        except AllotError as error:
            # Waiting would not mend a garbled count.
            return isinstance(error, LedgerDamaged) or not isinstance(error, LedgerUnavailable)
        return self._is_due

    def end(self) -> None:
        """Lets the next go, but not before the one ahead."""
        if self.number:
            self.wait()
            key = self._client.keys("taken", self._stream)
            note = "ZADD", key, "GT", self.number, self._queue
            with contextlib.suppress(AllotError):
                self._client.commands([note, ("EXPIRE", key, _KEEP_SECONDS)])


def _taken(client: Client, stream: str, queue: str) -> float:
    return float(client.command("ZSCORE", client.keys("taken", stream), queue) or 0)
