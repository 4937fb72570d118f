"""One thread for all of a process's `acquire` calls: it hears of grants, and renews them."""

import contextlib
import functools
import logging
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from celery_allot.ledger.schema.base import text
from celery_allot.ledger.schema.permits import AmendPermit, PermitState
from celery_allot.model.errors import AllotError, LedgerMoving
from celery_allot.publish.submit import new_uid
from celery_allot.runtime.app import AppContext

logger = logging.getLogger("celery_allot")

_RENEWALS_A_PERIOD = 5
_LISTEN_SECONDS = 0.1
_A_CALL = 100
_CALLS_AT_ONCE = 8


class Renewed(Protocol):
    confirmed: float
    token: int
    """0 while it waits, when it has nothing to lose."""

    def hear(self, state: PermitState, sent: float) -> None: ...
    def lose(self, why: str) -> None: ...


class Holder:
    def __init__(self, ctx: AppContext) -> None:
        self.id, self.pid = new_uid(), os.getpid()
        self.name = f"process {self.pid} on {socket.gethostname()}"
        self.introduced: set[str] = set()
        """The families that it has declared to the ledger."""
        self.permits: dict[str, Renewed] = {}
        self.waiting: dict[str, Renewed] = {}
        self.unsent: list[AmendPermit] = []
        """Ends that Redis has yet to hear of."""
        self._ctx, self._period = ctx, ctx.settings.lease_seconds
        self._ledger = ctx.open_ledger(min(2, self._period / _RENEWALS_A_PERIOD), patience=0)
        self._is_alone = self._has_failed = False
        self._news = threading.Event()
        threading.Thread(target=self._run, name="allot-acquire", daemon=True).start()

    @classmethod
    def of(cls, ctx: AppContext) -> "Holder":
        key = "holder", os.getpid()
        found: Holder = ctx.cache.get(key) or ctx.cache.setdefault(key, cls(ctx))
        return found

    @functools.cached_property
    def executor(self) -> ThreadPoolExecutor:
        """Makes a coroutine's calls to Redis. None of them waits for a grant."""
        return ThreadPoolExecutor(_CALLS_AT_ONCE, "allot-acquire")

    def await_grant(self, uid: str, is_alone: bool) -> None:
        """It may have been granted since, and then this thread has heard of that already."""
        if permit := self.permits.get(uid):
            self.waiting[uid], self._is_alone = permit, is_alone
            self._news.set()

    def forget(self, uid: str) -> None:
        self.permits.pop(uid, None)
        self.waiting.pop(uid, None)

    def _run(self) -> None:
        beat = self._period / _RENEWALS_A_PERIOD
        due = time.monotonic() + beat
        with contextlib.closing(self._ledger.client):
            while True:
                try:
                    self._listen(due - time.monotonic())
                    if (now := time.monotonic()) >= due:
                        self._renew_all()
                        due, self._has_failed = now + beat, False
                except AllotError as error:
                    self._note_failure(error)
                    due = 0
                    time.sleep(_LISTEN_SECONDS)
                if not self.permits and self._ctx.cache.get(("holder", self.pid)) is not self:
                    return

    def _listen(self, seconds: float) -> None:
        if seconds <= 0:
            return
        if not self.waiting:
            self._news.wait(seconds)
            self._news.clear()
            return
        client = self._ledger.client
        key = client.keys("wakeup", self.id)
        first, rest = client.commands([("BLPOP", key, _LISTEN_SECONDS), ("LPOP", key, _A_CALL)])
        granted = [text(uid) for uid in (*(first or ())[1:], *(rest or ()))]
        if granted or self._is_alone:
            self._renew(granted)

    def _renew_all(self) -> None:
        while self.unsent:
            self._ledger.amend_permit(self.unsent[0])
            del self.unsent[0]
        uids = [uid for uid, permit in self.permits.copy().items() if permit.confirmed]
        for at in range(0, len(uids), _A_CALL):
            self._renew(uids[at : at + _A_CALL])

    def _renew(self, uids: list[str]) -> None:
        sent, reply = time.monotonic(), self._ledger.renew_permits(uids, self._period)
        self._is_alone = reply.is_alone
        for uid, state in zip(uids, reply.states, strict=True):
            if state.state != "waiting":
                self.waiting.pop(uid, None)
            if permit := self.permits.get(uid):
                permit.hear(state, sent)

    def _note_failure(self, error: AllotError) -> None:
        now, client = time.monotonic(), self._ledger.client
        is_kept = isinstance(error, LedgerMoving) and client.keeps_leases(self._period)
        # One failure may be a connection that went stale while another thread kept the GIL.
        has_failed_twice, self._has_failed = self._has_failed, True
        for permit in self.permits.copy().values():
            silence = now - (permit.confirmed or now)
            if is_kept and permit.confirmed:
                permit.confirmed = now
            elif has_failed_twice and permit.token and silence > self._ctx.settings.trusted_seconds:
                permit.lose(f"Redis has not confirmed it for {silence:.0f} s")
