"""Runs a batch's body once, and gives each call its own part of the outcome."""

import asyncio
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence, Sized
from concurrent.futures import CancelledError
from typing import Any

from celery.exceptions import Retry, SoftTimeLimitExceeded

from celery_allot.model.errors import ConfigError
from celery_allot.model.phrases import count
from celery_allot.model.wording import show
from celery_allot.runtime import current, upstream
from celery_allot.runtime.requeue import Throttled

_adapted: "weakref.WeakSet[Any]" = weakref.WeakSet()


class _RetryEach(Retry):  # type: ignore[misc]
    def __init__(self, retry: Callable[[], Any]) -> None:
        super().__init__()
        self.retry = retry


class TooSlow(BaseException):
    """Leaves Celery's tracer with nothing stored, so that the batch runs again in halves."""


class Batch:
    def __init__(self, others: Sequence[object]) -> None:
        """`others` has the argument of each call but the first."""
        self.at = 0
        """The call whose turn it is to get its outcome."""
        self.values: list[object] | None = None
        self.error: Exception | None = None
        self.is_in_body = False
        self._others = others

    def outcome(self, task: Any, run: Callable[..., Any], argument: object) -> object:
        if self.values is None:
            self._run(task, run, [argument, *self._others])
        assert self.values
        if isinstance(value := self.values[self.at], _RetryEach):
            raise value.retry()
        if isinstance(value, Exception):
            raise value.with_traceback(self._traceback if self.error else None)
        return value

    def _run(self, task: Any, run: Callable[..., Any], arguments: list[object]) -> None:
        size, self.is_in_body = len(arguments), True
        try:
            self.values = _one_each(task, run(arguments), size)
        except MemoryError:
            raise
        except Exception as error:
            if size > 1 and isinstance(error, SoftTimeLimitExceeded):
                raise TooSlow from None
            self.values, self.error, self._traceback = [error] * size, error, error.__traceback__
        finally:
            self.is_in_body = False


def argument_of(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    if len(given := [*args, *kwargs.values()]) != 1:
        raise ConfigError(f"{name} has batch=, so a call has one argument, and not {len(given)}.")
    return given[0]


def _one_each(task: Any, returned: Any, size: int) -> list[object]:
    if isinstance(returned, _RetryEach):
        raise returned
    is_a_list = isinstance(returned, Sized) and not isinstance(
        returned, str | bytes | Mapping | set
    )
    # A DataFrame would give its columns.
    is_a_list = is_a_list and not hasattr(returned, "columns")
    if is_a_list and len(returned) == size:
        # asyncio's own is no Exception, so Celery would not store it.
        return [CancelledError() if type(x) is asyncio.CancelledError else x for x in returned]
    what = count(len(returned), "value") if is_a_list else show(returned)
    raise ConfigError(
        f"{task.name} got a batch of {count(size, 'call')}, but returned {what}. Return a list "
        "with one value or exception for each, in their order."
    )


def adapt(task: Any, is_batched: bool) -> None:
    """Both a batch and Throttled have to be dealt with inside `autoretry_for`."""
    if task in _adapted or not (is_batched or upstream.has_autoretry(task)):
        return
    _adapted.add(task)
    upstream.wrap_run(task, functools.partial(_wrap, is_batched))
    for name in ("retry", "replace") if is_batched else ():
        upstream.wrap_method(task, name, functools.partial(_for_each, name))


def _batch_of(task: Any) -> Batch | None:
    attempt = current.running.attempt
    is_own = attempt and attempt.batch and task.request.id == attempt.task_id
    batch: Batch | None = attempt.batch if attempt and is_own else None
    return batch


def _wrap(is_batched: bool, task: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def body(*args: Any, **kwargs: Any) -> Any:
        batch = _batch_of(task) or (Batch(()) if is_batched and task.request.is_eager else None)
        try:
            if batch and not batch.is_in_body:
                return batch.outcome(task, run, argument_of(task.name, args, kwargs))
            return run(*args, **kwargs)
        except Throttled as error:
            attempt = current.running.attempt
            if not attempt or task.request.called_directly or current.eager.get():
                raise
            raise error.as_requeue(attempt.lease) from error

    return body


def _for_each(name: str, task: Any, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not ((batch := _batch_of(task)) and batch.is_in_body):
            return method(*args, **kwargs)
        if name == "replace":
            raise ConfigError(f"{task.name} has batch=, so it cannot be replaced. Use a chain.")
        retry = _RetryEach(functools.partial(method, *args, **kwargs))
        if kwargs.get("throw", True):
            raise retry
        return retry

    return call
