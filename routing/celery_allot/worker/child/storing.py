"""Makes a result backend store only under a lease, sit out an outage, and wait for memory."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

from celery import states
from celery.exceptions import BackendGetMetaError, BackendStoreError, OperationalError
from redis import exceptions

from celery_allot.model.errors import AllotError
from celery_allot.runtime import current, outages
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import Attempt, Full
from celery_allot.worker import failures, upstream
from celery_allot.worker.host import system

_THREADS_AT_ONCE = 8
_AWAY = (
    BackendGetMetaError,
    BackendStoreError,
    OperationalError,
    exceptions.ConnectionError,
    exceptions.ReadOnlyError,
    exceptions.TimeoutError,
)
# What the Redis backend does to store a result, but past maxmemory.
_SET_ANYWAY = """#!lua flags=allow-oom
redis.call('SET', KEYS[1], ARGV[1])
if ARGV[2] ~= '0' then redis.call('EXPIRE', KEYS[1], ARGV[2]) end
redis.call('PUBLISH', KEYS[1], ARGV[1])
"""

_turns = threading.Semaphore(_THREADS_AT_ONCE)


class OutcomeUnknown(Exception):
    """The result backend is away, so a call that may have run before cannot start yet."""


def has_outcome(ctx: AppContext, request: Any) -> bool:
    try:
        return bool(_patiently(ctx, request.task.backend, failures.has_outcome, request))
    except _AWAY as error:
        raise OutcomeUnknown from error


def guard_backend(ctx: AppContext, backend: Any) -> None:
    if not upstream.has_wrapped_stores(backend):
        patiently = functools.partial(_patiently, ctx, backend)
        upstream.around_stores(backend, patiently, functools.partial(_set, backend))


def _patiently(
    ctx: AppContext, backend: Any, store: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if (attempt := current.running.attempt) is None:
        return store(*args, **kwargs)
    if attempt.batch and attempt.batch.values and args[2:3] == (states.STARTED,):
        # That was stored before the batch's body, which may have stored a later state.
        return args[1]
    is_own = attempt.in_body and len(args) > 2 and args[0] in (attempt.task_id, None)
    if is_own and isinstance(args[2], str):
        attempt.lease._note_state(args[2], args[1])
        if args[0] is None:
            # An item of a map has no id.
            return args[1]
    patience = ctx.settings.lease_seconds
    try:
        while True:
            # Waiting for the ledger spends none of the backend's time.
            attempt.confirm()
            began = system.now()
            try:
                if attempt.in_thread and not attempt.is_storing:
                    return _in_turn(attempt, functools.partial(store, *args, **kwargs))
                return store(*args, **kwargs)
            except exceptions.OutOfMemoryError:
                _wait_for_memory(ctx, backend, attempt.entry)
                continue
            except _AWAY:
                if patience <= 0:
                    raise
            system.sleep(0.1)
            patience -= system.now() - began
    finally:
        attempt.entry.full = Full.NO


def _wait_for_memory(ctx: AppContext, backend: Any, entry: Any) -> None:
    """A Redis that stays full may be full of the backlog, which only tasks that end can shrink."""
    has_lasted = outages.of_memory(ctx).note()
    if entry.full != Full.DRAINS and has_lasted and _has_the_ledger(ctx, backend):
        entry.full = Full.DRAINS
    else:
        entry.full = entry.full or Full.WAITS
        system.sleep(outages.RETRY_SECONDS)


def _set(
    backend: Any, store: Callable[..., Any], /, key: Any, value: Any, *more: Any, **options: Any
) -> Any:
    """Passes maxmemory only for a result that is smaller than the message which its end frees."""
    attempt = current.running.attempt
    if attempt and attempt.entry.full == Full.DRAINS and len(value) <= attempt.message_bytes:
        expires = int(options.get("expires") or backend.expires or 0)
        with contextlib.suppress(exceptions.NoPermissionError):
            return backend.client.eval(_SET_ANYWAY, 1, key, value, expires)
    return store(key, value, *more, **options)


def _has_the_ledger(ctx: AppContext, backend: Any) -> bool:
    if not (given := getattr(backend, "connparams", None)):
        return False
    if [(given.get("host"), given.get("port"))] == ctx.address.nodes[:1]:
        return True
    client = ctx.ledger.client
    with contextlib.suppress(exceptions.ResponseError, AllotError):
        client.require_connection()
        return bool(backend.client.info("server").get("run_id") == client.server["run_id"])
    return False


def _in_turn(attempt: Attempt, store: Callable[[], Any]) -> Any:
    """Hundreds of threads that end together would each open a connection."""
    if not _turns.acquire(blocking=False):
        attempt.note_wait(True)
        _turns.acquire()
        attempt.note_wait(False)
    try:
        attempt.is_storing = True
        attempt.confirm()
        return store()
    finally:
        _turns.release()
        attempt.is_storing = False
