"""Every patch of Celery's sending side, and the parts of it that are not public.

A class is patched where an instance would not do: a task may have any base, and making
`app.control` would read the settings too early. Each wrapper is given the original first.
"""

import contextlib
import functools
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self

from celery import _state, canvas, states
from celery.app import base, utils
from celery.app.control import Control
from celery.app.task import Context, Task
from celery.backends.base import Backend
from celery.backends.redis import RedisBackend, ResultConsumer
from celery.exceptions import TimeoutError as CeleryTimeoutError
from celery.result import ResultSet, assert_will_not_block
from celery.utils.saferepr import saferepr

from celery_allot.model.errors import AllotError

Function = Callable[..., Any]

# Empty while no thread runs a task. Celery raises and catches two errors to find that out.
_STACKS = getattr(getattr(_state._task_stack, "_local", None), "__storage__", True)
_IN_THE_BODY = ("args", "kwargs", "callbacks", "errbacks", "chord", "taskset", "utc")
_SHOWN = 1024
_TRACER_OPTIONS = frozenset(("parent_id", "root_id", "priority"))
_sending_for: ContextVar[str | None] = ContextVar("allot_sending_for", default=None)
_is_replacing: ContextVar[bool] = ContextVar("allot_is_replacing", default=False)
_has_own_delay: ContextVar[bool] = ContextVar("allot_has_own_delay", default=False)


@functools.cache
def _around(owner: Any, name: str, wrapper: Function) -> None:
    """Once for the process, however many apps it has."""
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    setattr(owner, name, wrapped)


def around_apply(wrapper: Function) -> None:
    _around(Task, "apply", wrapper)


def around_group(wrapper: Function) -> None:
    _around(canvas.group, "apply_async", wrapper)


def around_native_join(wrapper: Function) -> None:
    _around(ResultSet, "join_native", wrapper)


@functools.cache
def amend_news(amend: Function) -> None:
    """Has what a Redis result backend hears pass `amend(backend, meta)` before a result gets it."""

    def hear(stock: Function, consumer: Any, meta: Any, message: Any) -> None:
        stock(consumer, amend(consumer.backend, meta) if message else meta, message)

    def recall(_: Function, backend: Any, result: Any) -> None:
        meta = amend(backend, backend._pending_messages.take(result.id))
        if meta["status"] not in states.READY_STATES:
            raise backend._pending_messages.Empty
        result._maybe_set_cache(meta)

    _around(ResultConsumer, "on_state_change", hear)
    _around(RedisBackend, "_maybe_resolve_from_buffer", recall)


def around_broadcast(wrapper: Function) -> None:
    _around(Control, "broadcast", wrapper)


def around_errbacks(call_all: Function, call_one: Function) -> None:
    """Every failure's errbacks pass the first, which calls the signatures of some on the spot."""
    _around(Backend, "_call_task_errbacks", call_all)
    _around(canvas.Signature, "__call__", call_one)


@contextlib.contextmanager
def without_native_delay() -> Iterator[None]:
    """With quorum queues, `send_task` would turn a call with an ETA to RabbitMQ's delay queues."""
    _around(base, "detect_quorum_queues", _detect_quorum_queues)
    token = _has_own_delay.set(True)
    try:
        yield
    finally:
        _has_own_delay.reset(token)


def _detect_quorum_queues(detect: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not _has_own_delay.get():
        return detect(*args, **kwargs)
    # Once, since a signal's handler may send another call.
    _has_own_delay.set(False)
    return False, ""


def around_purge(method: Function, command: Function) -> None:
    """`celery purge` goes to the broker by itself, and not through `app.control`."""
    for name in ("purge", "discard_all"):
        _around(Control, name, method)
    if module := sys.modules.get("celery.bin.purge"):
        _around(module.purge, "callback", command)


def attach(app: Any, allot: object) -> None:
    app.allot = allot


def replace_send_task(app: Any, send: Function) -> Function:
    """Returns what was there before."""
    before: Function = app.send_task
    app.send_task = send
    return before


def replace_sender(app: Any, send: Function) -> Function | None:
    """Returns the earlier `send_task_message`, if one has been made."""
    before: Function | None = vars(app.amqp).get("send_task_message")
    app.amqp.send_task_message = send
    return before


def stock_sender(app: Any) -> Function:
    """`app.amqp.send_task_message` as Celery makes it. This reads the app's settings."""
    sender: Function = app.amqp._create_task_sender()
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


def worker_task() -> Any:
    """The task that a worker is running in this thread, if any."""
    return _state.get_current_worker_task() if _STACKS else None


def sent_by_celery() -> bool:
    """Whether Celery is sending for a task (a link, a chain's next step), and not its body."""
    if (task := worker_task()) is None:
        return False
    return bool(_sending_for.get() == task.request.id or task.__module__ == "celery.app.builtins")


def is_replacing() -> bool:
    """Whether a task is sending what it is replaced by."""
    return _is_replacing.get()


def track_celerys_sending() -> None:
    """Lets those two know. It comes after `around_group`, whose wrapper asks."""
    for kind in (canvas.Signature, canvas._chain, canvas._basemap, canvas.group, canvas._chord):
        _around(kind, "apply_async", _send_signature)
    # These send a chord's body, and errbacks.
    _around(Backend, "mark_as_done", _store_success)
    _around(Backend, "mark_as_failure", _store_outcome)
    _around(Task, "on_replace", _replace)


def _replace(send: Function, /, *args: Any, **kwargs: Any) -> Any:
    token = _is_replacing.set(True)
    try:
        return send(*args, **kwargs)
    finally:
        _is_replacing.reset(token)


def _send_signature(send: Function, /, *args: Any, **options: Any) -> Any:
    """The tracer names the task that has ended as the parent. A body leaves that to `send_task`."""
    if options.keys() >= _TRACER_OPTIONS:
        return _call_for(options["parent_id"], send, args, options)
    return send(*args, **options)


def _store_success(store: Function, backend: Any, /, *args: Any, **kwargs: Any) -> Any:
    request = args[2] if args[2:] else kwargs.get("request")
    if not getattr(request, "chord", None):
        return store(backend, *args, **kwargs)
    return _store_outcome(store, backend, *args, **kwargs)


def _store_outcome(store: Function, backend: Any, /, *args: Any, **kwargs: Any) -> Any:
    task_id = args[0] if args else kwargs.get("task_id")
    return _call_for(task_id, store, (backend, *args), kwargs)


def _call_for(task_id: str | None, function: Function, args: Any, kwargs: Any) -> Any:
    task = worker_task()
    if task is None or task.request.id != task_id:
        return function(*args, **kwargs)
    token = _sending_for.set(task_id)
    try:
        return function(*args, **kwargs)
    finally:
        _sending_for.reset(token)


class _Polled:
    """For a result whose id another object may have too: a backend notifies only one of them."""

    supports_native_join = False

    def get(self: Any, timeout: float | None = None, *args: Any, **options: Any) -> Any:
        if not self.ignored:
            if options.get("disable_sync_subtasks", True):
                assert_will_not_block()
            began = time.monotonic()
            while not self.ready():
                if timeout is not None and (waited := time.monotonic() - began) >= timeout:
                    raise CeleryTimeoutError(f"The operation timed out after {waited:.1f} s.")
                time.sleep(
                    min(options.get("interval", 0.5), 0.01 + (time.monotonic() - began) / 10)
                )
        return super().get(timeout, *args, **options)  # type: ignore[misc]

    wait = get

    def __del__(self) -> None:
        """Celery's would end the other object's subscription."""


@functools.cache
def _polled(kind: type) -> type:
    return type(kind.__name__, (_Polled, kind), {"__module__": kind.__module__})


def change_id(result: Any, task_id: str) -> None:
    """In place, since the sending task's trail has the same object."""
    result.backend.remove_pending_result(result)
    result.id, result._cache, result.on_ready = task_id, None, type(result.on_ready)()
    poll(result)


def poll(result: Any) -> None:
    if not is_polled(result):
        result.__class__ = _polled(result.__class__)


def is_polled(result: Any) -> bool:
    return isinstance(result, _Polled)


def as_second_protocol(headers: Mapping[str, Any], body: Mapping[str, Any]) -> tuple[Any, Any]:
    """The body and the headers of a message that was made in Celery's first protocol."""
    embedded = {name: body.get(name) for name in ("callbacks", "errbacks", "chord")}
    moved = {name: value for name, value in body.items() if name not in _IN_THE_BODY}
    shown = {f"{name}repr": saferepr(body[name], _SHOWN) for name in ("args", "kwargs")}
    return (
        (body["args"], body["kwargs"], embedded | {"chain": None}),
        {"lang": "py", **moved, **shown, "group": body.get("group") or body["taskset"], **headers},
    )


def context_of(headers: Mapping[str, Any], properties: Mapping[str, Any], body: Any) -> Any:
    """The request context that a result backend needs to finish a message's chord and errbacks."""
    args, kwargs, embed = body
    routes = {key: properties.get(key) for key in ("reply_to", "correlation_id")}
    return Context({**headers, **routes, "args": args, "kwargs": kwargs, **(embed or {})})
