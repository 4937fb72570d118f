"""Runs a batch's body once, and gives each call its own part of the outcome."""

import asyncio
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence, Sized
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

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


class Other(NamedTuple):
    """A call of a batch besides its first."""

    id: str
    argument: object
    start: Callable[[], None] | None
    """Does what Celery's tracer does before a body, which for this call comes too late."""


class Batch:
    def __init__(self, others: Sequence[Other]) -> None:
        self.at = 0
        """The call whose turn it is to get its outcome."""
        self.values: list[object] | None = None
        self.error: Exception | None = None
        self.is_in_body = self.has_begun = False
        self.others = others
        """Once it `has_begun`: those whose arguments the body has got."""

    def outcome(self, task: Any, run: Callable[..., Any], argument: object) -> object:
        if self.values is None:
            self._run(task, run, argument)
        assert self.values
        if isinstance(value := self.values[self.at], _RetryEach):
            raise value.retry()
        if isinstance(value, Exception):
            raise value.with_traceback(self._traceback if value is self.error else None)
        return value

    def _run(self, task: Any, run: Callable[..., Any], argument: object) -> None:
        self.is_in_body = True
        try:
            refusals = [_refusal(each.start) for each in self.others]
            self.others = [x for x, no in zip(self.others, refusals, strict=True) if no is None]
            self.has_begun = True
            values = iter(self._values(task, run, [argument, *(x.argument for x in self.others)]))
            self.values = [next(values) if no is None else no for no in (None, *refusals)]
        finally:
            self.is_in_body = False

    def _values(self, task: Any, run: Callable[..., Any], arguments: list[object]) -> list[object]:
        try:
            return _one_each(task, run(arguments), len(arguments))
        except MemoryError:
            raise
        except Exception as error:
            if self.others and isinstance(error, SoftTimeLimitExceeded):
                raise TooSlow from None
            self.error, self._traceback = error, error.__traceback__
            return [error] * len(arguments)


def _refusal(start: Callable[[], None] | None) -> Exception | None:
    try:
        if start:
            start()
    except MemoryError:
        raise
    except SoftTimeLimitExceeded:
        raise TooSlow from None
    except Exception as error:
        return error
    return None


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
    if is_batched:
        upstream.wrap_method(task, "retry", _retrying_each)
        upstream.wrap_method(task, "replace", _refusing)
        upstream.wrap_method(task, "update_state", _updating_each)
        upstream.wrap_method(task, "before_start", _once_each)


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


def _in_body(task: Any) -> Batch | None:
    return batch if (batch := _batch_of(task)) and batch.is_in_body else None


def _retrying_each(task: Any, retry: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(retry)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (batch := _in_body(task)):
            return retry(*args, **kwargs)
        given = *args[:2], kwargs.get("args"), kwargs.get("kwargs")
        if batch.has_begun and any(each is not None for each in given):
            raise ConfigError(
                f"{task.name} has batch=, so each call is retried with its own argument. Give "
                "retry() no args or kwargs."
            )
        each = _RetryEach(functools.partial(retry, *args, **kwargs))
        if kwargs.get("throw", True):
            raise each
        return each

    return call


def _refusing(task: Any, replace: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(replace)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _in_body(task):
            raise ConfigError(f"{task.name} has batch=, so it cannot be replaced. Use a chain.")
        return replace(*args, **kwargs)

    return call


def _updating_each(task: Any, update: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(update)
    def call(task_id: str | None = None, *args: Any, **kwargs: Any) -> None:
        update(task_id, *args, **kwargs)
        if task_id in (None, task.request.id) and (batch := _in_body(task)) and batch.has_begun:
            for other in batch.others:
                update(other.id, *args, **kwargs)

    return call


def _once_each(task: Any, before_start: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(before_start)
    def call(*args: Any, **kwargs: Any) -> None:
        if not ((batch := _batch_of(task)) and batch.values):
            before_start(*args, **kwargs)

    return call
