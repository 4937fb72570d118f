"""Stores a failure that did not come out of a task's body, as Celery would have."""

import logging
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import signals
from celery.backends.base import DisabledBackend

from celery_allot.publish import upstream as sending
from celery_allot.publish.envelope import Envelope
from celery_allot.publish.site import Site
from celery_allot.worker import upstream

logger = logging.getLogger("celery_allot")

CUDA_INHERITED = (
    "CUDA was started in this worker before it forked, so its processes cannot use a GPU or be "
    "limited to one. Something touches CUDA on import (torch.cuda.is_available() and .cuda() do): "
    "move that into a task, or into a worker_process_init handler."
)


def describe(error: object) -> str:
    text = f"{type(error).__name__}: {error}"[:500]
    return text.encode(errors="replace").decode()


def stored_state(request: Any) -> str | None:
    """The task's state in the result backend, if that can be read back."""
    backend = request.task.backend
    # The RPC backend sends results to the caller, and keeps none.
    if isinstance(backend, DisabledBackend) or not backend.persistent:
        return None
    state: str = backend.get_task_meta(request.id, cache=False)["status"]
    return state


def fail(request: Any, error: Exception) -> None:
    """Stores the error, and with it finishes the task's chord and chain and fires its errbacks."""
    task = request.task
    try:
        raise error
    except Exception:
        info = ExceptionInfo()
    logger.error("Task %s[%s] failed: %r", request.name, request.id, error)
    context = upstream.context_of(request)
    task.backend.mark_as_failure(
        request.id, error, info.traceback, request=context, store_result=request.store_errors
    )
    request.send_event("task-failed", exception=repr(error), traceback=info.traceback)
    task.request_stack.push(context)
    try:
        task.on_failure(error, request.id, request.args, request.kwargs, info)
    except Exception:
        logger.exception("Task %s[%s]: its on_failure raised", request.name, request.id)
    finally:
        signals.task_failure.send(
            sender=task,
            task_id=request.id,
            exception=error,
            args=request.args,
            kwargs=request.kwargs,
            traceback=error.__traceback__,
            einfo=info,
        )
        task.request_stack.pop()


def fail_unreadable(site: Site, envelope: Envelope, error: Exception, body: Any = None) -> None:
    """For a message of which no Request can be made. Without its body, it has no errbacks."""
    context = sending.context_of(envelope.headers, envelope.properties, body or ((), {}, None))
    task = site.app.tasks.get(envelope.headers["task"])
    (task or site.app).backend.mark_as_failure(envelope.headers["id"], error, request=context)
