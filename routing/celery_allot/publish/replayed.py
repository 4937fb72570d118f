"""Redis tells a listener of a failure, which it may read only after the call has been replayed.

So a replay leaves a mark beside the result that it forgets.
"""

from typing import Any

from celery import states
from celery.backends.redis import RedisBackend

_MARK = ".replayed"


def forget(backend: Any, id: str) -> None:
    if isinstance(backend, RedisBackend) and backend.get(backend.get_key_for_task(id)):
        backend.set(backend.get_key_for_task(id, _MARK), "1")
    backend.forget(id)


def latest(backend: Any, news: Any) -> Any:
    """What the result backend has now, if `news` may be out of date."""
    is_failure = news["status"] in states.PROPAGATE_STATES and hasattr(backend.app, "allot")
    if not (is_failure and backend.get(backend.get_key_for_task(news["task_id"], _MARK))):
        return news
    return {"task_id": news["task_id"]} | backend.get_task_meta(news["task_id"], cache=False)
