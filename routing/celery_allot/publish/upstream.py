"""The parts of Celery's sending side that are not public."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from celery import _state
from celery.app import utils
from celery.app.task import Context

Sender = Callable[..., Any]


def stock_sender(app: Any) -> Sender:
    """`app.amqp.send_task_message` as Celery makes it. This reads the app's settings."""
    sender: Sender = app.amqp._create_task_sender()
    return sender


def hide_setting(name: str) -> None:
    """Keeps a setting out of `celery report` and `inspect conf`, and so out of Flower."""
    hidden = utils.HIDDEN_SETTINGS
    if not hidden.search(name):
        utils.HIDDEN_SETTINGS = re.compile(f"{hidden.pattern}|{name}", hidden.flags)


def purge_command() -> Any:
    """The click command behind `celery purge`, if this process is a `celery` command."""
    module = sys.modules.get("celery.bin.purge")
    return module and module.purge


def worker_task() -> Any:
    """The task that a worker is running in this thread, if any."""
    return _state.get_current_worker_task()


def sent_by_celery() -> bool:
    """Whether Celery is sending for a task (a link, a chain's next step), and not its body."""
    frame = inspect.currentframe()
    callers: list[str] = []
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module == "celery.app.trace" and frame.f_code.co_name == "trace_task":
            inner = (name for name in reversed(callers) if not name.startswith(_PASSES_THROUGH))
            return next(inner, "").startswith(_SENDS_FOR_TASKS)
        callers.append(module)
        frame = frame.f_back
    return False


_PASSES_THROUGH = ("celery.app.trace", "celery.app.task", "celery.app.amqp", "celery_allot.")
_SENDS_FOR_TASKS = ("celery.canvas", "celery.backends.", "celery.app.builtins")


def context_of(headers: Mapping[str, Any], properties: Mapping[str, Any], body: Any) -> Any:
    """The request context that a result backend needs to finish a message's chord and errbacks."""
    args, kwargs, embed = body
    routes = {key: properties.get(key) for key in ("reply_to", "correlation_id")}
    return Context({**headers, **routes, "args": args, "kwargs": kwargs, **(embed or {})})
