"""Settles the ledger's outbox: tasks that ended without storing an outcome of their own."""

import contextlib
import logging
from typing import Any

from celery import states
from celery.exceptions import TaskRevokedError, TimeLimitExceeded
from celery.utils.saferepr import saferepr

from celery_allot.ledger.schema.tasks import Cause, Ending, Task
from celery_allot.ledger.schema.working import Delivery
from celery_allot.model.errors import (
    AllotError,
    LeaseLost,
    LedgerUnavailable,
    Unschedulable,
)
from celery_allot.publish import header
from celery_allot.publish.declared import request_of
from celery_allot.publish.submit import submit
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import Envelope, open_envelope
from celery_allot.worker import failures, upstream, wording
from celery_allot.worker.child import lost_items, sizing
from celery_allot.worker.child.more_memory import Shortage
from celery_allot.worker.ipc import jobs
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.outcomes import sharing
from celery_allot.worker.outcomes.stored import stored_meta
from celery_allot.worker.outcomes.upstream import as_traced, changed
from celery_allot.worker.requests import Requests

logger = logging.getLogger("celery_allot")

_LOST = ("lost", "died", "stopped", "unstarted", "again")
# A hook that raises or hangs must not keep an ending in the outbox for ever.
_TRIES_WITH_HOOKS = 2


class Settler:
    def __init__(self, setup: Setup, requests: Requests) -> None:
        self._ctx = setup.ctx
        self._requests = requests
        self._name = setup.name
        self._failure: object = None
        """The error of the ending in hand, unless that is no failure or its task goes on."""

    def settle(self, ending: Delivery) -> jobs.Settled:
        self._failure = None
        try:
            with self._requests.events.speaking_for(self._worker_of(ending.record)):
                again = self._settle(ending.record, ending.message)
        except Exception:
            logger.exception("allot: the ending of %s[%s] is not stored yet", *_who(ending.record))
            return jobs.Settled(None)
        is_final = self._failure is not None and not again
        return jobs.Settled(again, failures.describe(self._failure) if is_final else None)

    def _worker_of(self, record: Task) -> str | None:
        """A lease that is still held is this worker's: that of a thread which is slow to stop."""
        return self._name if record.needs else _ending(record).worker

    def _settle(self, record: Task, message: bytes) -> bool:
        """Returns whether the task runs again."""
        why = _ending(record).why
        if why == "sharing":
            return sharing.look_up(self._ctx, record)
        try:
            envelope = open_envelope(message)
        except (TypeError, ValueError):
            damage = LeaseLost(f"{record.name} cannot run: its message is damaged in Redis.")
            owner = self._ctx.app.tasks.get(record.name) or self._ctx.app
            owner.backend.mark_as_failure(record.id, damage)
            return False
        if record.run:
            lost_items.settle(self._ctx, record, envelope, self._error)
            return False
        try:
            request = self._requests.build(envelope, record)
        except Exception:
            body = None
            with contextlib.suppress(Exception):
                body = self._requests.payload(envelope)
            failures.fail_unreadable(self._ctx, envelope, self._error(record), body)
            return False

        if why == "merged":
            self._requests.announce(request)
            sharing.receive(self._ctx, record, request)
            return False
        meta = stored_meta(request.task.backend, request.id)
        state = meta["status"] if meta else None
        if meta and state in (states.SUCCESS, states.FAILURE):
            # It stored its outcome just before it ended. Its canvas and Flower may not have heard.
            logger.warning("allot: %s[%s] %s.", *_who(record), wording.after_storing(why))
            self._finish(record, request, meta["status"], meta["result"], meta.get("traceback"))
            return False
        if record.followed_up:
            # It has failed, though nothing that can be read says how.
            self._finish(record, request, states.FAILURE, self._error(record), None)
            return False
        if why == "damaged":
            logger.error("allot: %s[%s] was set aside: its record was damaged.", *_who(record))
        if not record.token or why == "unstarted":
            self._requests.announce(request)
        if again := self._store(record, request, envelope, state):
            lost = LeaseLost(f"{record.name} {wording.fate(why)}, and waits to run again.")
            request.send_event("task-retried", exception=repr(lost), traceback="")
        return again

    def _store(self, record: Task, request: Any, envelope: Envelope, state: str | None) -> bool:
        """Returns whether the task runs again."""
        ending = _ending(record)
        why = ending.why
        acks_late, alone = bool(request.task.acks_late), record.rank is None
        charged = wording.deliveries_of(record)
        may_repeat = alone and (
            ending.was_moving or (acks_late and charged < wording.MAX_DELIVERIES)
        )
        revoked = why in ("revoked", "expired") or state == states.REVOKED
        if why == "expired":
            self._failure = TaskRevokedError("expired")
        elif not revoked and why != "oom":
            self._failure = self._error(record)
        if record.takings > _TRIES_WITH_HOOKS and why != "oom":
            logger.error("allot: the ending of %s[%s] is stored without its hooks.", *_who(record))
            if why in _LOST and may_repeat and not revoked:
                return True
            failures.store(request, None if revoked else self._error(record))
        elif revoked:
            reason = self._reason(record)
            failures.revoke(request, reason, ending.signal, why == "expired")
        elif why == "timeout":
            return failures.time_out(request, self._error(record), may_repeat)
        elif why == "oom":
            self._out_of_memory(record, request, envelope)
        elif ending.was_moving and alone:
            return True
        elif why in _LOST:
            # Named after this attempt, so that settling it twice retries once.
            retry = f"{record.uid[:24]}r{record.token}" if alone else None
            lost = wording.lost(record, ending, acks_late)
            self._failure = (
                None if retry and failures.retries_when_lost(request) else LeaseLost(lost)
            )
            return failures.lose(request, lost, may_repeat, retry)
        else:
            failures.fail(request, self._error(record))
        return False

    def _error(self, record: Task) -> Exception:
        ending, name = _ending(record), record.name
        why = ending.why
        if ending.cause:
            return LeaseLost(wording.gang_failure(name, ending.cause))
        if why in ("incomplete", "forgotten"):
            return LeaseLost(wording.gang_failure(name, Cause(why=why, error=ending.error)))
        if why == "damaged":
            return LeaseLost(
                f"{name} was set aside: a record that it needs was lost or garbled in Redis. It "
                "may have started. Send it again."
            )
        if why == "moved":
            return LeaseLost(wording.gang_failure(name, Cause(why=why)))
        if why == "closed":
            return Unschedulable(
                f"{name} was still waiting when its reservation was released, or lost with a host. "
                "Wait for its result inside the `with reserve(...)` block, or reserve again."
            )
        if why == "timeout":
            error: Exception = TimeLimitExceeded(ending.report and ending.report.limit)
            return error
        if why == "outside":
            return Unschedulable(
                f"{name} is now defined to ask for more than the reservation or lease that it "
                "draws on could ever give. Hold more, and send it again."
            )
        if why == "gone":
            return Unschedulable(
                f"{name} must run on {ending.host}, but that host is gone. Send the work again "
                "from its first step, or bring a worker back there."
            )
        if why in ("revoked", "expired"):
            return AllotError(f"{name} {why} before it ran, and its message cannot be read.")
        return LeaseLost(wording.lost(record, ending, acks_late=False))

    def _reason(self, record: Task) -> str:
        ending = _ending(record)
        if ending.why != "expired":
            return "terminated" if ending.signal else "revoked"
        if ending.state == "delayed":
            return "expired before its ETA"
        return f"expired while it waited. {self._ctx.views.fit.shortfall(record.request)}"

    def _out_of_memory(self, record: Task, request: Any, envelope: Envelope) -> None:
        own = header.read(envelope.headers, request.id)
        options, call = own.get("options", {}), (request.args, request.kwargs)
        name, wanted = request_of(self._ctx, request.type, options, lambda: call)
        shortage, obstacle = Shortage(self._ctx, record, _ending(record), wanted), ""
        if raised := shortage.raised(options):
            envelope.headers[HEADER] = own | {
                "id": request.id,
                "options": raised,
                "sizing": sizing.kind_of(name, own, wanted),
            }
            wanted = request_of(self._ctx, request.type, raised, lambda: call)[1]
            queue = record.request.bundles[0].queue
            # Named after this attempt, so that settling it twice submits once.
            uid = record.uid + "m"
            try:
                submit(
                    self._ctx, name, wanted, envelope, queue, uid, after=record.uid, keep_place=True
                )
            except LedgerUnavailable:
                raise
            except AllotError as refusal:
                obstacle = str(refusal)
            else:
                logger.warning("allot: %s[%s] ran out of memory, and runs again.", *_who(record))
                request.send_event("task-retried", exception="OutOfMemory()", traceback="")
                return
        self._failure = error = shortage.error(obstacle)
        failures.fail(request, error)

    def _finish(
        self, record: Task, request: Any, state: str, result: Any, traceback: str | None
    ) -> None:
        backend, context = request.task.backend, upstream.context_of(request)
        if state == states.SUCCESS:
            shown = saferepr(result, request.task.resultrepr_maxsize)
            request.send_event("task-succeeded", result=shown, runtime=None)
        else:
            self._failure = result
            request.send_event("task-failed", exception=saferepr(result), traceback=traceback or "")
        sharing.share(backend, context, state, result, traceback)
        with as_traced(request.task, context):
            if context.chord and upstream.counts_chord_parts_once(backend):
                backend.on_chord_part_return(context, state, result)
            if state == states.FAILURE:
                backend.mark_as_failure(
                    request.id,
                    result,
                    traceback,
                    changed(context, chord=None),
                    store_result=bool(context.chain) and request.store_errors,
                    # Else the failure is that of an earlier call with the same id.
                    call_errbacks=bool(record.token or record.takings > 1),
                )


def _ending(record: Task) -> Ending:
    assert record.ending
    return record.ending


def _who(record: Task) -> tuple[str, str]:
    return record.name, record.id
