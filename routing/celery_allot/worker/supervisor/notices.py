"""Gives running tasks notice to stop, and moves those whose grace is over."""

from collections.abc import Collection, Mapping

from billiard.common import TERM_SIGNAL

from celery_allot.ledger.schema.hosts import Stop
from celery_allot.ledger.schema.tasks import Report
from celery_allot.ledger.schema.working import Noticed, Synced
from celery_allot.ledger.shapes import grace_in
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.moving import MOVES, REASONS, USUAL_GRACE
from celery_allot.worker.host import system
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import Closing, SharedState
from celery_allot.worker.supervisor import limits
from celery_allot.worker.supervisor.executor import Executor
from celery_allot.worker.supervisor.link import Link

_STOPPING_SECONDS = 3
"""Before a wall time: to stop a task, and to tell the ledger."""
_NEAR_THE_END = 600
"""A shutdown this soon before a wall time is for its sake."""
_SHARE_OF_A_LIMIT = 0.1


class Notices:
    def __init__(self, setup: Setup, shared: SharedState, link: Link) -> None:
        self._ends, self._state, self._link = setup.ends, shared.state, link
        self._told: Mapping[int, Stop] = {}
        self._evicted = 0

    def hear(self, reply: Synced) -> bool:
        """The ledger repeats its notices until it withdraws them. Returns whether that is news."""
        if not (reply.stops or self._told) and reply.evicted == self._evicted:
            return False
        before = self._told, self._evicted
        self._told, self._evicted = {x.token: x for x in reply.stops.values()}, reply.evicted
        return (self._told, self._evicted) != before

    def precedes(self, token: int) -> bool:
        """Whether a grant has notice before it has started."""
        return token <= self._evicted or token in self._told

    def watch(self, running: Collection[Executor]) -> None:
        now, is_for_all = system.now(), self._is_any()
        for executor in running:
            entry, record = executor.entry, executor.record
            assert record
            told = self._told.get(record.token)
            if not (told or is_for_all or entry.notice or entry.hard_limit or entry.soft_limit):
                continue
            grace = grace_in(record.shape)
            seconds = None if grace is None else grace / SECOND
            own = self._own_move(executor, seconds, now)
            move = own or (told.notice if told and told.notice in MOVES else None)
            why = move or (told and told.notice) or _time_limit(executor, seconds, now)
            if told and (told.is_revoked or told.notice == "revoked"):
                why = "revoked"
            number = REASONS.index(why) + 1 if why else 0
            if record.gang and why and number != entry.notice and (own or not told):
                self._link.note_progress(Noticed(uid=record.uid, token=record.token, why=why))
            entry.notice = number
            if told and told.is_binding:
                move, seconds = why, USUAL_GRACE if seconds is None else seconds
            entry.moves_at = (
                (entry.moves_at or now + seconds) if move and seconds is not None else 0
            )
            if entry.moves_at and (now >= entry.moves_at or self._state.closing == Closing.COLD):
                limits.stop(executor, "moved", Report(), TERM_SIGNAL)

    def _is_any(self) -> bool:
        return bool(self._state.closing or self._evicted or self._ends)

    def _own_move(self, executor: Executor, grace: float | None, now: float) -> str | None:
        entry, ends = executor.entry, self._ends
        if self._state.closing:
            return "wall_time" if ends and ends - now < _NEAR_THE_END else "shutdown"
        if entry.token <= self._evicted:
            return "evicted"
        if ends and grace is not None and entry.started and now > ends - grace - _STOPPING_SECONDS:
            ends_in_time = entry.hard_limit and entry.started + entry.hard_limit < ends
            return None if ends_in_time else "wall_time"
        return None


def _time_limit(executor: Executor, grace: float | None, now: float) -> str | None:
    """Notice comes its grace before the first limit, or else a tenth of that limit before."""
    entry = executor.entry
    if not (entry.started and (limit := entry.soft_limit or entry.hard_limit)):
        return None
    ahead = min(grace, limit / 2) if grace else min(limit * _SHARE_OF_A_LIMIT, USUAL_GRACE)
    return "time_limit" if executor.has_run(now) > limit - ahead else None
