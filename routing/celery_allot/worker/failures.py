"""Stores a failure that did not come out of a task's body, as Celery would have."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

from billiard.einfo import ExceptionInfo
from billiard.exceptions import Terminated, WorkerLostError
from celery import signals, states

from celery_allot.model.errors import LeaseLost
from celery_allot.publish import upstream as sending
from celery_allot.runtime import current
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.envelope import Envelope
from celery_allot.worker import upstream
from celery_allot.worker.outcomes.stored import stored_meta

logger = logging.getLogger("celery_allot")

# Celery's Request handles it as a lost process, and it is stored as a plain LeaseLost. That class
# cannot be a WorkerLostError itself, since a task's body may raise it.
_WorkerLost = type(
    LeaseLost.__name__,
    (LeaseLost, WorkerLostError),
    {"__module__": LeaseLost.__module__, "__reduce__": lambda error: (LeaseLost, error.args)},
)


def describe(error: object) -> str:
    text = f"{type(error).__name__}: {error}"[:500]
    return text.encode(errors="replace").decode()


def stored_state(request: Any) -> str | None:
    """The task's state in the result backend, if that can be read back."""
    meta = stored_meta(request.task.backend, request.id)
    return meta["status"] if meta else None


def has_outcome(request: Any) -> bool:
    return stored_state(request) in states.READY_STATES


def fail(request: Any, error: Exception) -> None:
    """Stores the error, and with it finishes the task's chord and chain and fires its errbacks."""
    task = request.task
    info = _raised(error)
    _log(request, error)
    called = upstream.context_of(request)
    task.backend.mark_as_failure(
        request.id, error, info.traceback, request=called, store_result=request.store_errors
    )
    _call_on_failure(request, error, info)
    _announce(request, error, info)


def _announce(request: Any, error: Exception, info: Any) -> None:
    request.send_event("task-failed", exception=repr(error), traceback=info.traceback)
    with _as_current(request):
        signals.task_failure.send(
            sender=request.task,
            task_id=request.id,
            exception=error,
            args=request.args,
            kwargs=request.kwargs,
            traceback=error.__traceback__,
            einfo=info,
        )


def retries_when_lost(request: Any) -> bool:
    task, made = request.task, upstream.context_of(request).retries
    is_left = task.max_retries is None or made < task.max_retries
    return bool(getattr(task, "retry_on_worker_lost", False)) and is_left


def lose(request: Any, message: str, may_repeat: bool, retry: str | None) -> bool:
    """Has the Request deal with a lost process. Returns whether the task is to be redelivered.

    `retry` names the submission that `retry_on_worker_lost` would make; None forbids it.
    """
    task, error = request.task, _WorkerLost(message)
    requeued: list[bool] = []

    def on_reject(_logger: object, _errors: object, requeue: bool) -> None:
        requeued.append(requeue)

    retries = bool(retry and getattr(task, "retry_on_worker_lost", False))
    is_retried = retries and retries_when_lost(request)
    info = _raised(error)
    current.running.retry = (request.id, retry) if retry else None
    try:
        with (
            upstream.overriding(request, on_reject=on_reject),
            upstream.overriding(
                task, reject_on_worker_lost=may_repeat, retry_on_worker_lost=retries
            ),
        ):
            request.on_failure(info)
    finally:
        current.running.retry = None
    if not any(requeued) and not is_retried:
        _call_on_failure(request, error, info)
    return any(requeued)


def time_out(request: Any, error: Exception, may_repeat: bool) -> bool:
    """The same for a task that has passed its hard time limit."""
    task, info = request.task, _raised(error)
    _log(request, error)
    # Celery's own pool has both of these store the failure, and so fires its errbacks twice.
    request.on_failure(info, send_failed_event=False, return_ok=True)
    if may_repeat and not getattr(task, "acks_on_timeout", task.acks_on_failure_or_timeout):
        return True
    hooks = {
        name: _guarded(request, getattr(task, name)) for name in ("on_failure", "after_return")
    }
    with upstream.overriding(task, **hooks):
        request.on_timeout(False, *error.args)
    if not upstream.ANNOUNCES_TIMEOUTS:
        _announce(request, error, info)
    return False


def store(request: Any, error: Exception | None) -> None:
    """Stores a failure, or with None a revoke, and calls none of the task's own code."""
    backend = request.task.backend
    how = {"request": upstream.context_of(request), "store_result": request.store_errors}
    if error is None:
        backend.mark_as_revoked(request.id, "revoked", **how)
    else:
        backend.mark_as_failure(request.id, error, **how)


def revoke(request: Any, reason: str, signum: int | None, expired: bool) -> None:
    upstream.announce_revoked(request, reason, signum, expired)
    if signum:
        request.on_failure(_raised(Terminated(signum)))


def _raised(error: Exception) -> Any:
    try:
        raise error
    except Exception:
        return upstream.as_received(ExceptionInfo())


def _log(request: Any, error: Exception) -> None:
    """With the exception, which is where Sentry and its kin get it from."""
    logger.error("Task %s[%s] failed: %r", request.name, request.id, error, exc_info=error)


def _call_on_failure(request: Any, error: Exception, info: Any) -> None:
    hook = _guarded(request, request.task.on_failure)
    hook(error, request.id, request.args, request.kwargs, info)


def _guarded(request: Any, hook: Callable[..., object]) -> Callable[..., None]:
    def call(*args: object) -> None:
        try:
            with _as_current(request):
                hook(*args)
        except Exception:
            logger.exception("Task %s[%s]: one of its hooks raised", request.name, request.id)

    return call


@contextlib.contextmanager
def _as_current(request: Any) -> Iterator[None]:
    request.task.request_stack.push(upstream.context_of(request))
    try:
        yield
    finally:
        request.task.request_stack.pop()


def fail_unreadable(
    ctx: AppContext, envelope: Envelope, error: Exception, body: Any = None
) -> None:
    """For a message of which no Request can be made. Without its body, it has no errbacks."""
    called = sending.context_of(envelope.headers, envelope.properties, body or ((), {}, None))
    task = ctx.app.tasks.get(envelope.headers["task"])
    (task or ctx.app).backend.mark_as_failure(envelope.headers["id"], error, request=called)
