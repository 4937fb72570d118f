"""Runs one attempt at a task, in a process or a thread, through Celery's Request and tracer."""

import functools
import logging
import math
import os
import time
from collections.abc import Callable
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app.trace import LOG_RECEIVED
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded, TaskPredicate

from celery_allot.ledger.schema.tasks import Phase, Report, Task
from celery_allot.ledger.schema.working import Amendment, Described, Redefined
from celery_allot.ledger.shapes import batch_in
from celery_allot.model.errors import AllotError, ConfigError
from celery_allot.model.phrases import count
from celery_allot.model.request import gang_in_a_thread
from celery_allot.publish import eager, header
from celery_allot.publish.failure import unpack
from celery_allot.runtime import current, items
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.batch import Batch, TooSlow
from celery_allot.runtime.current import HEADER, Attempt
from celery_allot.runtime.envelope import open_envelope
from celery_allot.runtime.lease import Lease
from celery_allot.runtime.requeue import Requeue, Throttled
from celery_allot.runtime.upstream import is_adapted, wrap_method
from celery_allot.worker import failures, upstream
from celery_allot.worker.child import member, redefinition, storing, telemetry
from celery_allot.worker.child.chunks import Chunk, adapt_to_items
from celery_allot.worker.child.companions import Companions
from celery_allot.worker.child.interrupts.delivery import Interrupts, take_waiting_error
from celery_allot.worker.child.lease_check import LeaseCheck
from celery_allot.worker.child.meters import ProcessMeter, ThreadMeter
from celery_allot.worker.child.thread_limits import ThreadLimits
from celery_allot.worker.host import system
from celery_allot.worker.ipc import jobs
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import SharedState
from celery_allot.worker.requests import Requests

logger = logging.getLogger("celery_allot")
_received = logging.getLogger("celery.worker.strategy")

_OUTCOMES = {states.RETRY: "retry", states.IGNORED: "ignored"}


class _OutOfMemory(BaseException):
    """Leaves Celery's tracer with nothing stored: the ledger decides what becomes of the task."""


class _Moved(BaseException):
    """The same, for a task that goes back to its place in line."""

    def __init__(self, requeue: Requeue) -> None:
        self.requeue = requeue


class _ChunkEnded(BaseException):
    """The same: the outcomes of its items are with their run."""


def wrap_tasks(ctx: AppContext) -> None:
    """Before the tracers are built, since each keeps the body that it finds."""
    for task in ctx.app.tasks.values():
        eager.adapt(ctx, task)
        adapt_to_items(task)
        upstream.wrap_body(task, _wrap)
        wrap_method(task, "before_start", functools.partial(_wrap_start, ctx))


def _wrap_start(ctx: AppContext, task: Any, hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(hook)
    def start(*args: Any, **kwargs: Any) -> None:
        try:
            hook(*args, **kwargs)
        except (Requeue, Throttled) as error:
            attempt = current.running.attempt
            if not attempt or attempt.in_body or task.request.id != attempt.task_id:
                raise
            told = error.as_requeue(attempt.lease) if isinstance(error, Throttled) else error
            if not isinstance(told, Requeue):
                raise told from error
            if attempt.lease.size:
                member.move(ctx.ledger, attempt)
            raise _Moved(told) from None

    return start


def _wrap(task: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def body(*args: Any, **kwargs: Any) -> Any:
        attempt = current.running.attempt
        if attempt is None or task.request.id != attempt.task_id:
            return run(*args, **kwargs)
        return attempt.around_body(task, run, unpack(args), kwargs)

    return body


class Runner:
    def __init__(
        self,
        setup: Setup,
        shared: SharedState,
        entry: Any,
        send: Callable[[jobs.News], None],
        requests: Requests,
        interrupts: Interrupts | None = None,
    ) -> None:
        """A thread has `interrupts`, and a process has signals."""
        self._setup = setup
        self._ctx = setup.ctx
        self._entry = entry
        self._send = send
        self._requests = requests
        self._interrupts = interrupts
        self._in_thread = in_thread = interrupts is not None
        self._lease_check = LeaseCheck(shared, entry)
        self._pid = os.getpid()
        self._meter = ThreadMeter() if in_thread else ProcessMeter()
        limits_threads = setup.ctx.settings.limit_threads and not in_thread
        self._thread_limits = ThreadLimits() if limits_threads else None
        self._redefined: Redefined | None = None
        self._soft_limit: float | None = None
        self._chunk: Chunk | None = None
        self._entered = False
        self._cpu_before: float | None = None
        self.tracing: Any = None
        """The Request, for as long as Celery's tracer runs it."""

    def interrupt(self, *_: object) -> None:
        """Handles the signal of a soft time limit. One that comes late does nothing."""
        if self.tracing is not None and self._entry.item_started < math.inf:
            self.tell_of_soft_limit()
            raise SoftTimeLimitExceeded

    def tell_of_soft_limit(self) -> None:
        request, entry = self.tracing, self._entry
        if request and entry.soft_limit and system.now() > entry.started + entry.soft_limit:
            try:
                request.on_timeout(True, self._soft_limit)
            except Exception:
                logger.exception("allot: %s: its Request's on_timeout raised", request)

    def run(self, job: jobs.Run) -> tuple[str, Report, Redefined | None]:
        record, entry = Task.decode(job.record), self._entry
        self._redefined, self._record = None, record
        lease = Lease(
            record.uid,
            record.token,
            record.host or "",
            record.needs | redefinition.budgets_of(record) if record.batch else record.needs,
            record.sizes,
            record.devices,
            record.rank,
            job.peers,
            labels=self._ctx.settings.labels,
            amend=functools.partial(self._amend, record),
            describe=functools.partial(self._describe, record),
            notice=lambda: entry.notice if entry.token == record.token else 0,
        )
        report = Report(pid=self._pid)
        self._lease_check.start()
        try:
            outcome = self._run(job, record, lease, report)
        except storing.OutcomeUnknown:
            outcome = "unstarted"
        except (MemoryError, _OutOfMemory):
            outcome, report.how, report.item = "oom", "raised", entry.item or None
        except Exception as error:
            logger.exception("allot: %s[%s] ended with no outcome", record.name, record.id)
            outcome, report.error = "died", failures.describe(error)
        finally:
            current.running.end()
        if os.getpid() != self._pid:
            # The task forked, and this is its child coming back.
            os._exit(0)
        if started := self._entry.started:
            report.began, report.ran = started - job.claimed, system.now() - started
            if self._cpu_before is not None:
                report.cpu = self._meter.cpu_seconds() - self._cpu_before
            if self._chunk:
                report.items, report.failed_items = self._chunk.count, self._chunk.failed
            if (grown := self._meter.resident() - entry.memory_before) > 2**20:
                report.peak = grown
            if lease._phases:
                origin = time.monotonic() - report.ran
                report.phases = [Phase(name, at - origin, span) for name, at, span in lease._phases]
        return outcome, report, self._redefined

    def _amend(self, record: Task, label: str, charge: int | None) -> None:
        if self._chunk and charge is None:
            self._chunk.is_over = True
        # A thread that a task has left behind may still have its lease.
        if charge is not None and self._entry.token == record.token:
            self._entry.note_charge(label, charge)
        self._send(Amendment(uid=record.uid, token=record.token, label=label, charge=charge))

    def _describe(self, record: Task, phase: str | None, state: str | None) -> None:
        if os.getpid() == self._pid:
            self._send(Described(uid=record.uid, token=record.token, phase=phase, state=state))

    def _note_wait(self, begins: bool) -> None:
        self._send(jobs.Waiting(begins))

    def _run(self, job: jobs.Run, record: Task, lease: Lease, report: Report) -> str:
        envelope = open_envelope(job.message)
        headers = envelope.headers
        own = header.read(headers, headers["id"]) if HEADER in headers else {}
        self._chunk = Chunk(self._ctx, record, envelope) if record.run else None
        if self._chunk:
            named = {"id": record.id, HEADER: own | {"id": record.id}}
            envelope = envelope._replace(headers=envelope.headers | named)
        hooks = self._lease_check.confirm, self._around_body, self._note_wait, self._guard_backend
        facts = self._in_thread, self._entry, len(job.message)
        attempt = Attempt(lease, record.uid, envelope.headers["id"], own, *hooks, *facts)
        current.running.begin(attempt)
        if self._interrupts:
            self._interrupts.attempt = attempt
        try:
            request = self._requests.build(envelope, record)
        except Exception as error:
            logger.error("allot: %s[%s] cannot be read: %r", record.name, record.id, error)
            self._lease_check.store()
            failures.fail_unreadable(self._ctx, envelope, error)
            return "failure"
        task = request.task
        self._guard_backend(task)
        is_in_doubt = (job.doubt or record.batch_most) and not job.peers
        if is_in_doubt and storing.has_outcome(self._ctx, request):
            return "skipped"
        try:
            call = request.args, request.kwargs
            self._redefined = redefinition.change_on_grant(
                self._ctx, record, request.type, own, lambda: call, report
            )
            if self._redefined:
                return "unstarted"
            if self._in_thread and job.peers:
                raise ConfigError(gang_in_a_thread(record.name))
        except AllotError as error:
            self._lease_check.store()
            self._requests.announce(request)
            failures.fail(request, error)
            report.error = failures.describe(error)
            return "failure"

        self._receive(request)
        if job.revoked_stamps:
            upstream.revoked_stamps().update(job.revoked_stamps)
        if (request.expires or job.revoked_stamps) and request.revoked():
            return "revoked"
        if job.time_limits:
            upstream.set_time_limits(task, *job.time_limits)
        if self._thread_limits:
            self._thread_limits.apply(record.needs.get("cpu"))
        self._entry.memory_before = self._meter.resident(exactly="memory" in record.needs)
        if batch_in(record.shape):
            return self._trace_batch(job, record, attempt, request, report)
        if not job.peers:
            return self._trace(request, report)
        if not (port := member.gather(self._ctx.ledger, attempt)):
            return "unstarted"
        with member.environment(lease, port):
            return self._trace(request, report)

    def _guard_backend(self, task: Any) -> None:
        """In a shared process the app's are guarded as they are made, which can wait."""
        if not self._in_thread or upstream.has_own_backend(task):
            storing.guard_backend(self._ctx, task.backend)

    def _trace_batch(
        self, job: jobs.Run, record: Task, attempt: Attempt, request: Any, report: Report
    ) -> str:
        """The body runs in the first call's tracer. Each of the others then gets its outcome."""
        others, task = Companions(self._ctx, self._requests, job, record), request.task
        if record.batch:
            others.gather(request, attempt.header)
        batch = attempt.batch = Batch(others.as_others(task, attempt))
        outcome, report.calls = self._trace(request, report), 1 + len(others.calls)
        for call in others.calls if outcome == "moved" and not batch.has_begun else ():
            others.note(call.record, "unstarted")
        is_unheard = others.is_unheard(task)
        has_outcomes = batch.values and not isinstance(batch.error, Requeue | Throttled)
        for batch.at, call in enumerate(others.calls if has_outcomes else (), 1):
            assert batch.values
            if is_unheard and not others.needs_tracing(task, call, batch.values[batch.at]):
                others.note(call.record, "success")
                continue
            current.running.begin(call.within(attempt))
            self._receive(other := self._requests.build(call.envelope, call.record))
            others.note(call.record, self._trace(other, its := Report(), is_first=False), its)
        report.companions = others.end
        return outcome

    def _receive(self, request: Any) -> None:
        if _received.isEnabledFor(logging.INFO):
            fields = {"id": request.id, "name": request.name, "eta": request.eta}
            fields |= {"args": request.argsrepr, "kwargs": request.kwargsrepr}
            _received.info(LOG_RECEIVED, fields, extra={"data": fields})
        if signals.task_received.receivers:
            signals.task_received.send(sender=None, request=request)
        self._requests.announce(request)

    def _trace(self, request: Any, report: Report, is_first: bool = True) -> str:
        task, entry, setup = request.task, self._entry, self._setup
        hard, soft = request.time_limits
        request.on_accepted(self._pid, time.monotonic())
        if is_first:
            # A coroutine's time is the event loop's.
            is_awaited = self._in_thread and is_adapted(task)
            self._cpu_before = None if is_awaited else self._meter.cpu_seconds()
            entry.started = system.now()
            entry.hard_limit = hard or task.time_limit or setup.hard_limit or 0
        self._soft_limit = (is_first and (soft or task.soft_time_limit or setup.soft_limit)) or None
        self._entered = False
        try:
            try:
                self.tracing, entry.soft_limit = request, self._soft_limit or 0
                self._lease_check.leave_if_stopped()
                result, failure, runtime, shown = upstream.trace(task, request)
            finally:
                self.tracing = None
        except _Moved as moved:
            report.countdown = moved.requeue.countdown
            _note_throttle(moved.requeue.throttled, report)
            logger.info("Task %s[%s] goes back in line", request.name, request.id)
            request.send_event("task-retried", exception=repr(moved.requeue), traceback="")
            return "moved"
        except TooSlow:
            report.limit = self._soft_limit
            return "timeout"
        except _ChunkEnded:
            assert self._chunk
            _note_throttle(self._chunk.throttled, report)
            request.on_success((0, count(self._chunk.count, "item"), system.now() - entry.started))
            return "success"
        except Reject as rejection:
            self._lease_check.store()
            request.on_failure(upstream.as_received(ExceptionInfo()), return_ok=True)
            return "again" if rejection.requeue else "failure"
        if failure is None:
            request.on_success((0, shown, runtime))
            return "success"
        request.on_success((1, upstream.as_received(result), runtime))
        if failure.state == states.REJECTED and failure.retval.requeue:
            return "again"
        if failure.state not in _OUTCOMES:
            report.error = failures.describe(failure.retval)
        elif cause := getattr(failure.retval, "exc", None):
            report.error = failures.describe(cause)
        return _OUTCOMES.get(failure.state, "failure")

    def _around_body(self, task: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        attempt = current.running.attempt
        if attempt is None or self._entered:
            return run(*args, **kwargs)
        self._entered = attempt.in_body = True
        try:
            telemetry.describe_wait(self._record)
            try:
                if self._chunk:
                    try:
                        self._chunk.work(task, _for_items(task, run, args, kwargs), self._entry)
                    finally:
                        upstream.end_items(task.request, attempt.task_id)
                    raise _ChunkEnded
                self._entry.began = 1
                result = run(*args, **kwargs)
            finally:
                if self._interrupts:
                    take_waiting_error()
        except MemoryError:
            self._end_interrupts()
            raise _OutOfMemory from None
        except Exception as error:
            runs_again = (attempt.batch or self._entry.moves_at) and upstream.was_told_to_exit()
            if runs_again and (stop := _stop_behind(error)):
                logger.exception(
                    "allot: %s[%s] raised as it was stopped", task.name, attempt.task_id
                )
                self._end_interrupts()
                raise stop from None
            self._leave_body(attempt)
            told = error.as_requeue(attempt.lease) if isinstance(error, Throttled) else error
            told = self._as_member(attempt, task, told) if attempt.lease.size else told
            if isinstance(told, Requeue):
                raise _Moved(told) from None
            if told is not error:
                raise told from (None if isinstance(error, Reject) else error)
            raise
        except BaseException:
            self._end_interrupts()
            raise
        self._leave_body(attempt)
        if attempt.lease.size and not member.may_finish(self._ctx.ledger, attempt):
            raise _Moved(Requeue())
        return result

    def _as_member(self, attempt: Attempt, task: Any, error: Exception) -> Exception:
        """Tells its gang, and returns what is to be raised."""
        if isinstance(error, Requeue) or (isinstance(error, Reject) and error.requeue):
            member.move(self._ctx.ledger, attempt)
            return error if isinstance(error, Requeue) else Requeue()
        is_ignored = isinstance(error, Ignore)
        return error if is_ignored else member.failure(self._ctx.ledger, attempt, task.name, error)

    def _leave_body(self, attempt: Attempt) -> None:
        attempt.in_body = False
        if os.getpid() != self._pid:
            os._exit(0)
        self._end_interrupts()
        self._lease_check.store()

    def _end_interrupts(self) -> None:
        # In a child that the task has forked, their lock may be held for good.
        if self._interrupts and os.getpid() == self._pid:
            self._interrupts.close()


def _stop_behind(error: BaseException) -> BaseException | None:
    """If it is only the clean-up that has failed, in a task that is to run again."""
    found = None if isinstance(error, TaskPredicate) else error.__context__
    while found and not isinstance(found, SystemExit):
        found = found.__context__
    return found


def _note_throttle(error: Throttled | None, report: Report) -> None:
    if error and (attempt := current.running.attempt):
        if error.is_for(attempt.lease):
            report.throttled, report.retry_after = error.label, error.retry_after
        # The service has served the rest of a batch in which only some calls were refused.
        if not attempt.batch or attempt.batch.error:
            attempt.lease._refund()


def _for_items(
    task: Any, run: Callable[..., Any], args: Any, kwargs: Any
) -> Callable[[object], object]:
    """`args` has the task first if that has a `__call__`, and then a sample item."""
    context = task.request
    at = len(args) - len(context.args)
    before, after = args[:at], tuple(args[at + 1 :])
    may_change = not all(map(items.is_immutable, (*after, *kwargs.values())))

    def call(item: object) -> object:
        rest, named = items.snapshot((after, kwargs)) if may_change else (after, kwargs)
        upstream.pass_item(context, own := (item, *rest), named)
        return run(*before, *own, **named)

    return call
