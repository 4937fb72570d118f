"""The parts of Celery's sending side that are not public."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, Self

from celery import _state
from celery.app import utils
from celery.app.task import Context

from celery_allot.model.errors import AllotError

Sender = Callable[..., Any]

# Empty while no thread runs a task. Celery raises and catches two errors to find that out.
_STACKS = getattr(getattr(_state._task_stack, "_local", None), "__storage__", True)


def stock_sender(app: Any) -> Sender:
    """`app.amqp.send_task_message` as Celery makes it. This reads the app's settings."""
    sender: Sender = app.amqp._create_task_sender()
    return sender


class LazyProducer:
    """Takes a producer from the pool only if the broker is used: most parked calls need none."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._real: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *how: object) -> None:
        if self._real is not None:
            self._real.__exit__(*how)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real(), name)

    def real(self) -> Any:
        if self._real is None:
            self._real = self._app.producer_or_acquire().__enter__()
        return self._real

    @property
    def connection(self) -> Any:
        return _LazyConnection(self) if self._real is None else self._real.connection


class _LazyConnection:
    def __init__(self, producer: LazyProducer) -> None:
        self._producer = producer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer.real().connection, name)

    def _reraise_as_library_errors(self) -> Self:
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, AllotError):
            with self._producer.real().connection._reraise_as_library_errors():
                raise error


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
    return _state.get_current_worker_task() if _STACKS else None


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
