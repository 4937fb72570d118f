"""When the consumer calls the ledger, and what it does with each reply."""

import logging
import math
import select
import signal
from typing import Any

from celery_allot.ledger.schema.tasks import Report
from celery_allot.ledger.schema.working import Sync
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import AllotError, LedgerNotReady
from celery_allot.worker.host import system
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import Closing, SharedState
from celery_allot.worker.supervisor import limits
from celery_allot.worker.supervisor.attempts import Attempts
from celery_allot.worker.supervisor.folder import Folder
from celery_allot.worker.supervisor.link import Exchange, Link
from celery_allot.worker.supervisor.pool import Pool
from celery_allot.worker.supervisor.reviewer import Reviewer
from celery_allot.worker.supervisor.suspects import marked
from celery_allot.worker.supervisor.upkeep import Upkeep
from celery_allot.worker.supervisor.wakeup import Wakeup

logger = logging.getLogger("celery_allot")

_RETRY_SECONDS = 0.1
_REVIEW_SECONDS = 0.05
_SHORTEST_GAP, _GAP_A_TASK, _LONGEST_GAP = 0.002, 0.00004, 0.01
_ENDINGS_AT_ONCE = 16


class Syncer:
    def __init__(
        self,
        setup: Setup,
        shared: SharedState,
        worker_id: str,
        *,
        link: Link,
        attempts: Attempts,
        pool: Pool,
        reviewer: Reviewer,
        folder: Folder,
        poller: Any,
    ) -> None:
        self.wakeup = Wakeup(link.ledger.client, worker_id)
        self.wakeup_fd: int | None = None
        """As the poller has it."""
        self.upkeep = Upkeep(link.ledger.client, setup.period, worker_id)
        self.beat = min(1.0, setup.period / 6)
        self.sync_at = self._not_before = 0.0
        self.is_closed = False
        """The ledger has confirmed that it grants nothing more."""
        self._setup, self._shared, self._state = setup, shared, shared.state
        self._worker_id = worker_id
        self._link, self._attempts, self._pool = link, attempts, pool
        self._threads, self._settling = attempts.threads, attempts.settling
        self._reviewer, self._folder, self._poller = reviewer, folder, poller
        self._complaint: AllotError | None = None
        self._heard = system.now()
        self._fault: str | None = None
        """Why it takes no grants, as the ledger last heard."""

    def next_sync(self) -> float:
        has_news = self._link.has_news or self._fault != self._pool.backoff.reason_to_refuse
        if not has_news:
            return max(self._not_before, self.sync_at)
        if len(self._attempts.releasing) >= 3 * len(self._attempts.running):
            return self._not_before
        # Brief tasks share a call once three in four have ended.
        return max(self._not_before, self._after_gap(_SHORTEST_GAP))

    def _after_gap(self, least: float) -> float:
        """From the latest start. The more tasks run, the more of their news share a call."""
        if not (running := self._attempts.running):
            return 0
        gap = min(max(len(running) * _GAP_A_TASK, least), _LONGEST_GAP)
        return next(reversed(running.values())).since + gap

    def sync(self) -> None:
        closing = bool(self._state.closing)
        if closing and not self._link.joined:
            return
        if self._state.frozen:
            self._not_before = system.now() + _RETRY_SECONDS
            return
        self._state.calling = 1
        try:
            if not self._link.joined and (pause := self._link.pause_before_joining()):
                self._not_before = system.now() + pause
            elif self.upkeep.is_due:
                self._take_repair_step()
            elif not self._link.joined and self._reviewer.holds_up_joining(
                self._link.ledger.client
            ):
                self._not_before = system.now() + _REVIEW_SECONDS
            else:
                self._exchange(closing)
        except LedgerNotReady as error:
            self.upkeep.notice(error)
            self._complaint = error
            self.sync_at, self._not_before = 0, system.now() + _RETRY_SECONDS
        except AllotError as error:
            self._lose_touch(error)
        self._state.ticked = system.now()
        self._state.calling = 0

    def answer_wakeup(self) -> None:
        self.wakeup.answer()
        self._follow_wakeup()
        self.sync_at = min(self.sync_at, self._after_gap(0))

    def may_leave(self) -> bool:
        """Whether the ledger has heard all and grants no more, or is not worth waiting for."""
        if self._complaint is None and self._link.joined:
            return self.is_closed and not self._link.has_news
        return not self._link.has_news or system.now() >= self._heard + self._setup.period

    def _take_repair_step(self) -> None:
        sent = system.now()
        reply = self.upkeep.step()
        # Only a sync can say whether a lease that has lapsed is still this worker's.
        if reply.renewed and self._shared.is_valid():
            self._state.valid_until, self._heard = sent + self._setup.trusted, sent
        if reply.state not in ("leading", "done"):
            self._not_before = system.now() + _RETRY_SECONDS

    def _exchange(self, closing: bool) -> None:
        call, room = self._describe(closing), self._pool.room
        if self._attempts.beginnings.look_at < math.inf:
            self._attempts.beginnings.look()
        exchange = self._link.sync(call, self._attempts.relay)
        reply, self._fault = exchange.reply, call.fault
        self._heard, self.is_closed = exchange.sent, closing and not reply.more
        self.sync_at = 0 if reply.more else exchange.sent + self.beat
        for due in reply.due, reply.idle:
            if due is not None:
                self.sync_at = min(self.sync_at, system.now() + due / SECOND)
        self._act_on(exchange)
        if room.has_neighbours and room.kept() != call.kept:
            self.sync_at = 0
        self._link.update_offer()
        self.wakeup.listen()
        self._follow_wakeup()
        if self._complaint or not self._state.joined:
            self._complaint, self._state.joined = None, 1
            logger.info("allot: ready on %s", self._setup.host)
        if reply.due is not None:
            self.upkeep.audit()

    def _describe(self, closing: bool) -> Sync:
        """The part of the call that is about this worker, and not about its leases."""
        fault, room = self._pool.backoff.reason_to_refuse, self._pool.room
        is_busy = (
            self._settling.process or fault or (closing and self._state.closing == Closing.COLD)
        )
        return Sync(
            id=self._worker_id,
            seq=0,
            acked=0,
            closing=closing,
            fault=fault,
            stall=self._threads.stall,
            endings=0 if is_busy else _ENDINGS_AT_ONCE,
            review=not (closing or fault) and self._reviewer.wants_a_turn(),
            kept=room.kept(self._attempts.releasing.values() if room.has_neighbours else ()),
            # No reply speaks of the host by itself for a pull, or for a message that came in parts.
            wants_room=bool(self._pool.waiting) or room.has_neighbours,
        )

    def _act_on(self, exchange: Exchange) -> None:
        reply, sent = exchange.reply, exchange.sent
        if self._attempts.notices.hear(reply):
            self._attempts.notices.watch(self._attempts.running.values())
        # Before the leases are trusted again, so that one that was lost stores nothing.
        for token, signum in exchange.stops.items():
            if executor := self._attempts.running.get(token):
                limits.stop(executor, "stopped", Report(), signum)
                if token in self._link.refused:
                    system.signal_group(executor.pid, signal.SIGKILL)
        self._state.valid_until, self._state.linked = sent + self._setup.trusted, 1
        for token in self._attempts.running.keys() & reply.unfenced if reply.unfenced else ():
            self._attempts.running[token].entry.fenced = 0
        self._attempts.take_back(exchange.released)
        claimed = system.now()
        self._pool.room.hear(reply.host, self._link.held.values())
        self._attempts.take_on(exchange.grants, exchange.stops, claimed)
        if reply.host or self._pool.waiting:
            if self._pool.room.has_neighbours:
                self._pool.room.watch()
            self._attempts.admit()
        self._settling.start([marked(each) for each in exchange.endings])
        if reply.review:
            self._reviewer.start(reply.review)
        if reply.fold and not self._state.closing:
            self._folder.start()
        if reply.corrupt:
            logger.error(
                "allot: set aside %d items of this worker's queue that are no grants, in %s",
                *(reply.corrupt, self._link.ledger.client.keys("corrupt")),
            )

    def _lose_touch(self, error: AllotError) -> None:
        self._state.linked = 0
        self.wakeup.close()
        self._follow_wakeup()
        self.sync_at, self._not_before = 0, system.now() + _RETRY_SECONDS
        if type(error) is not type(self._complaint):
            logger.warning("allot: %s. Trying again.", str(error).rstrip("."))
        self._complaint = error

    def _follow_wakeup(self) -> None:
        if self.wakeup.fd != self.wakeup_fd:
            if self.wakeup_fd is not None:
                self._poller.unregister(self.wakeup_fd)
            if self.wakeup.fd is not None:
                self._poller.register(self.wakeup.fd, select.POLLIN)
            self.wakeup_fd = self.wakeup.fd
