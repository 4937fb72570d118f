"""The worker's patches of Celery, kombu and billiard, and the private parts that it needs."""

import contextlib
import functools
import inspect
import logging
import multiprocessing
import multiprocessing.util
import os
import random
import socket
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import billiard.common
import billiard.einfo
import billiard.process
from celery import VERSION, Task, platforms, signals, states
from celery.app.task import Context
from celery.app.trace import task_has_custom
from celery.backends.redis import RedisBackend
from celery.concurrency import prefork, thread
from celery.worker import request as request_module
from celery.worker import state, strategy
from celery.worker.control import Panel
from kombu.transport import redis as redis_transport
from redis import exceptions

Function = Callable[..., Any]

_UNREADABLE = (AttributeError, KeyError, RecursionError, TypeError, ValueError)

ANNOUNCES_TIMEOUTS = VERSION >= (5, 7)
"""Whether `Request.on_timeout` sends the event and the signal of a failure."""
PACKAGES = ("amqp", "billiard", "celery", "kombu", "vine")
CALLERS_OF_TASKS = (
    "celery.app.autoretry:*.run",
    "celery.app.base:pydantic_wrapper.*",
    "celery.app.builtins:*map",
    "celery.app.task:Task.__call__",
    "celery.app.task:Task.apply",
    "celery.app.trace:*.__protected_call__",
    "celery.app.trace:*.trace_task",
    "celery.canvas:Signature.__call__",
    "celery.canvas:Signature.apply",
    "celery.local:Proxy.__call__",
    "celery.utils.dispatch.signal:Signal.send",
)
"""The functions that stand between a task's code and the tracer, or another task that calls it."""
WAITS_FOR_RESULTS = (
    "celery.backends.asynchronous:Drainer.drain_events_until",
    "celery.backends.base:BaseKeyValueStoreBackend.get_many",
    "celery.backends.base:SyncBackendMixin.wait_for",
)


def after_fork(name: str, index: int | None = None) -> None:
    """What billiard does in a new process: names it, and drops inherited connection pools."""
    for process in (billiard.process.current_process(), multiprocessing.current_process()):
        process.name = name
    if index is not None:
        billiard.process.current_process().index = index
        random.seed()
    # billiard shares both registries.
    multiprocessing.util._finalizer_registry.clear()  # type: ignore[attr-defined]
    multiprocessing.util._run_after_forkers()  # type: ignore[attr-defined]
    platforms.set_process_title("celeryd", name)


def start_task_process(app: Any, hostname: str) -> None:
    """Sets up logging and tracers, sends worker_process_init, and ties us to our parent's life."""
    prefork.process_initializer(app, hostname)
    # A Request keeps the main process's books, which nobody reads here.
    request_module.task_accepted = request_module.task_ready = lambda *_, **__: None
    # A signal to end now raises SystemExit, so that `finally` runs. REMAP_SIGTERM applies.
    billiard.common.reset_signals(full=True)


def end_task_process(status: int) -> None:
    prefork.process_destructor(os.getpid(), status)
    if sentry := sys.modules.get("sentry_sdk"):
        # It does this for Celery's processes by patching billiard's loop, which is not ours.
        sentry.flush()
    if was_told_to_exit() and status + 256 in billiard.common.SIGMAP:
        # So that the exit status names the signal. Its handler is the default one again.
        os.kill(os.getpid(), status + 256)


def was_told_to_exit() -> bool:
    return bool(billiard.common._should_have_exited[0])


def die_with_parent() -> None:
    platforms.set_pdeathsig("SIGKILL")


class ThreadBackends:
    """Celery makes a result backend for each thread, and most tasks need one only as they end.

    On Redis they share a client, and go from one task to the next, whatever its thread.
    """

    def __init__(self, app: Any, prepare: Callable[[Any], None]) -> None:
        self._app, self._prepare, self._first = app, prepare, app.backend
        self._spare: list[Any] = []
        prepare(self._first)
        _around(app, "_get_backend", self._take)

    def give_back(self) -> None:
        """That of the calling thread, unless it has listened for results: they may still use it."""
        own = vars(self._app._local)
        backend = own.get("backend")
        if isinstance(backend, RedisBackend) and backend.result_consumer._pubsub is None:
            self._spare.append(own.pop("backend"))

    def _take(self, make: Function) -> Any:
        with contextlib.suppress(IndexError):
            return self._spare.pop()
        backend: Any = make()
        self._prepare(backend)
        if isinstance(self._first, RedisBackend):
            vars(backend).setdefault("client", self._first.client)
        return backend


def has_own_backend(task: Any) -> bool:
    return task._backend is not None or task.__class__.backend is not Task.backend


def close_databases(app: Any, for_good: bool = False) -> None:
    """Celery closes Django's connections around a task, but not around work outside the tracer."""
    for django in _django_fixups(app):
        (django._db.connections.close_all if for_good else django._close_database)()


def share_database_pools(app: Any) -> None:
    """Under prefork, Celery closes Django's whole pool of connections around each task."""
    for django in _django_fixups(app):
        django.worker = types.SimpleNamespace(pool_cls=thread.TaskPool)


def _django_fixups(app: Any) -> list[Any]:
    return [found for each in app._fixups if (found := getattr(each, "_worker_fixup", None))]


def wrap_body(task: Any, wrap: Callable[[Any, Function], Function]) -> None:
    """Replaces what the tracer calls with `wrap(task, body)`."""
    if task_has_custom(task, "__call__"):
        # Its `run` may only make a coroutine, or be one part of the work.
        type(task).__call__ = wrap(task, type(task).__call__)
    else:
        task.run = wrap(task, task.run)


def has_no_listener(task: Any) -> bool:
    """Whether no signal, hook or log hears of a call that succeeds."""
    heard = signals.task_received, signals.task_prerun, signals.task_postrun, signals.task_success
    hooks = "before_start", "on_success", "after_return", "Request"
    return not (
        any(each.receivers for each in heard)
        or any(task_has_custom(task, name) for name in hooks)
        or not inspect.unwrap(type(task).__call__).__module__.startswith("celery.")
        or logging.getLogger("celery.app.trace").isEnabledFor(logging.INFO)
    )


def has_a_start(task: Any) -> bool:
    return bool(task.track_started or task_has_custom(task, "before_start"))


def start_early(request: Any, tracks: bool) -> None:
    """What the tracer does for the task itself before a body, while that of another call runs."""
    task = request.task
    # `push_request` would lay the running call's fields over these.
    task.request_stack.push(Context(request.request_dict, called_directly=False, is_eager=False))
    try:
        if tracks:
            where = {"pid": os.getpid(), "hostname": request.hostname}
            task.backend.store_result(request.id, where, states.STARTED, request=task.request)
        task.before_start(request.id, request.args, request.kwargs)
    finally:
        task.pop_request()


def set_time_limits(task: Any, hard: float | None, soft: float | None) -> None:
    task.time_limit, task.soft_time_limit = hard, soft


def around_stores(backend: Any, wrapper: Function, on_redis: Function) -> None:
    """Has each write that is safe to repeat call `wrapper(write, *args, **kwargs)`.

    Within that, a Redis backend's write of one key calls `on_redis` in the same way.
    """
    _around(backend, "store_result", wrapper)
    if isinstance(backend, RedisBackend):
        _around(backend, "set", on_redis)
    if counts_chord_parts_once(backend):
        _around(backend, "on_chord_part_return", wrapper)


def has_wrapped_stores(backend: Any) -> bool:
    return "store_result" in vars(backend)


@contextlib.contextmanager
def overriding(owner: Any, **values: object) -> Iterator[None]:
    """Gives a task or a Request other attributes for the length of a block."""
    before = {name: getattr(owner, name, None) for name in values}
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def mark_started(request: Any, pid: int | None, started: float) -> None:
    """For `inspect active`. `on_accepted` would also send an event."""
    request.worker_pid, request.time_start = pid, started
    request.acknowledged = not request.task.acks_late


def extend_worker(
    worker: Any, step: object, banner: Callable[[], str], soft_shutdown: Function
) -> None:
    """Keeps `step` as `worker.allot`. `soft_shutdown` is given Celery's own wait."""
    worker.allot = step
    _around(worker, "wait_for_soft_shutdown", soft_shutdown)
    if hasattr(worker, "extra_info"):
        _around(worker, "extra_info", lambda stock: banner() + (stock() or ""))


def after_queues_change(consumer: Any, callback: Callable[[], None]) -> None:
    def change(stock: Function, *args: Any, **kwargs: Any) -> None:
        stock(*args, **kwargs)
        callback()

    _around(consumer, "add_task_queue", change)
    _around(consumer, "cancel_task_queue", change)


def around_heartbeats(consumer: Any, add: Callable[[int, int], dict[str, int]]) -> None:
    """Has each heartbeat take the fields that `add(active, processed)` returns."""

    def send(stock: Function, kind: str, *args: Any, **fields: Any) -> Any:
        if kind.startswith("worker-") and "active" in fields:
            fields |= add(fields["active"], fields["processed"])
        return stock(kind, *args, **fields)

    if consumer.event_dispatcher and "send" not in vars(consumer.event_dispatcher):
        _around(consumer.event_dispatcher, "send", send)


def wrap_strategies(consumer: Any, wrap: Callable[[str, Function], Function]) -> None:
    """Replaces each task's message handler with `wrap(name, handler)`, whenever it is made."""
    wrapped: dict[str, Function] = {}

    def update(stock: Function) -> None:
        stock()
        for name, handler in consumer.strategies.items():
            if handler is not wrapped.get(name):
                consumer.strategies[name] = wrapped[name] = wrap(name, handler)

    _around(consumer, "update_strategies", update)


def _around(instance: Any, name: str, wrapper: Function) -> None:
    setattr(instance, name, functools.partial(wrapper, getattr(instance, name)))


def socket_of(connection: Any) -> socket.socket:
    sock: socket.socket = connection._sock
    return sock


def trace(task: Any, request: Any) -> tuple[Any, Any, float | None, str | None]:
    """Returns the result, the failure if there is one, the runtime and the result's repr."""
    fields = request.request_dict
    # `_payload` has the same, behind a lock.
    fields.update(request._Request__payload[2] or {}, is_eager=False)
    return task.__trace__(request.id, request.args, request.kwargs, fields)  # type: ignore[no-any-return]


def as_received(info: Any) -> Any:
    """An ExceptionInfo as Celery's main process gets it: pickling takes off billiard's wrapper."""
    if isinstance(info.exception, billiard.einfo.ExceptionWithTraceback):
        info.exception = info.exception.exc
    return info


def make_request_of_items(context: Any, retries: int) -> None:
    """`retry` then raises, and sends nothing."""
    context.id, context.retries, context.is_eager = None, retries, True


def end_items(context: Any, task_id: str) -> None:
    """Handlers of task_postrun get the request that those of task_prerun got."""
    context.id, context.retries, context.is_eager = task_id, 0, False


def is_of_items(context: Any) -> bool:
    return bool(context.is_eager and context.id is None)


def keep_retry(context: Any, retry: Exception) -> None:
    """One that an item has asked for with `throw=False`."""
    vars(context)["_allot_retry"] = retry


def take_retry(context: Any) -> Exception | None:
    retry: Exception | None = vars(context).pop("_allot_retry", None)
    return retry


def pass_item(context: Any, args: tuple[object, ...], kwargs: object) -> None:
    """A task's own `__call__` would push a request of its own for every item but the first."""
    context.args, context.kwargs, context._protected = args, kwargs, 0


def context_of(request: Any) -> Any:
    return request._context


def announce_revoked(request: Any, reason: str, signum: int | None, expired: bool) -> None:
    request._announce_revoked(reason, signum is not None, signum, expired)


def note_revoked(ids: set[str]) -> None:
    state.revoked.update(ids)


def revoked_stamps() -> dict[str, list[object]]:
    stamps: dict[str, list[object]] = state.revoked_stamps
    return stamps


def is_terminating() -> bool:
    return state.should_terminate is not None and state.should_terminate is not False


def shut_down(for_good: bool = False) -> None:
    """Has the worker shut down warmly. Unless `for_good`, its status asks for another."""
    state.should_stop = platforms.EX_OK if for_good else platforms.EX_FAILURE


def count_ordinary_tasks() -> int:
    """Those that Celery's own pool has begun."""
    return int(state.all_total_count[0])


def has_ordinary_tasks() -> bool:
    return bool(state.reserved_requests or state.active_requests)


def consume_unless_told(worker: Any, names: Sequence[str]) -> None:
    """As `--queues` does, unless that was given."""
    if names and worker.app.amqp.queues._consume_from is None:
        worker.setup_queues(list(names))


def counts_chord_parts_once(backend: Any) -> bool:
    """Whether reporting one part of a chord twice is harmless."""
    return bool(getattr(backend, "_chord_zset", False))


def as_second_protocol(message: Any, payload: Any) -> tuple[Any, dict[str, Any]] | None:
    """The body and headers of a message in Celery's first protocol; None for any other."""
    payload = message.payload if payload is None else payload
    if not isinstance(payload, dict):
        return None
    convert = strategy.hybrid_to_proto2 if "args" in payload else strategy.proto1_to_proto2
    body, headers, _, _ = convert(message, payload)
    headers = {key: value for key, value in headers.items() if key not in _IN_THE_BODY}
    return body, headers | {"group": headers.get("group") or payload.get("taskset")}


_IN_THE_BODY = ("args", "kwargs", "callbacks", "errbacks", "chord", "headers")


def around_control(name: str, wrapper: Function) -> None:
    """Has the remote-control command `name` call `wrapper(handler, state, **arguments)`."""
    handler = getattr(Panel.data[name], "stock", Panel.data[name])
    wrapped = functools.partial(wrapper, handler)
    wrapped.stock = handler  # type: ignore[attr-defined]
    Panel.data[name] = wrapped


@functools.cache
def harden_redis_transport(on_corrupt: Callable[[Any, bytes, bytes], None]) -> None:
    """Keeps a worker alive when Redis restarts, is full or demoted, or holds a corrupt item."""
    passing = (exceptions.OutOfMemoryError, exceptions.ReadOnlyError)
    redis_transport.Transport.connection_errors += passing
    channel = redis_transport.Channel
    connparams, brpop_read = channel._connparams, channel._brpop_read

    def checked_connparams(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.connection is None or self.connection.client is None:
            raise exceptions.ConnectionError("The connection has been closed.")
        return connparams(self, *args, **kwargs)

    def checked_read(self: Any, **options: Any) -> Any:
        client, popped = self.client, []
        parse = client.parse_response

        def remember(*args: Any, **kwargs: Any) -> Any:
            popped.append(parse(*args, **kwargs))
            return popped[0]

        client.parse_response = remember
        try:
            return brpop_read(self, **options)
        except (*_UNREADABLE, exceptions.DataError):
            if not (popped and popped[0]) or _is_message(self, popped[0][1]):
                raise
            on_corrupt(self, *popped[0])
            raise redis_transport.Empty from None
        finally:
            del client.parse_response

    channel._connparams, channel._brpop_read = checked_connparams, checked_read


def _is_message(channel: Any, item: bytes) -> bool:
    """Whether kombu can make a message of it, and record that as unacknowledged."""
    try:
        message = channel.Message(redis_transport.loads(item), channel=channel)
        routed = {"exchange", "routing_key"} <= message.delivery_info.keys()
        return (
            routed and isinstance(message.delivery_tag, str) and isinstance(message.headers, dict)
        )
    except _UNREADABLE:
        return False
