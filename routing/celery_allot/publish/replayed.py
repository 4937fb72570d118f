"""Redis tells a listener of a failure, which it may read only after a replay."""

from typing import Any

from celery import states


def latest(backend: Any, news: Any) -> Any:
    """What the result backend has now, if `news` may be out of date."""
    if news["status"] not in states.PROPAGATE_STATES or not _keeps_failed_calls(backend.app):
        return news
    stored = backend.get(backend.get_key_for_task(news["task_id"]))
    return backend.decode_result(stored) if stored else news


def _keeps_failed_calls(app: Any) -> bool:
    has_tasks = hasattr(app, "allot") and (app.finalized or app.autofinalize)
    return has_tasks and any(getattr(x, "keep_failed", None) for x in [*app.tasks.values()])
