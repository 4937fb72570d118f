"""Reads a thread's stack: whether an error may be raised there, and whether it waits for a lock."""

import contextlib
import dis
import enum
import functools
import gc
import itertools
import sys
import threading
from collections.abc import Iterator
from fnmatch import fnmatchcase
from types import CodeType, FrameType

from celery_allot.worker import upstream


class _Kind(enum.Enum):
    OPEN = enum.auto()
    """The task's own code, or a library that it uses."""
    CALLER = enum.auto()
    """Not to be interrupted itself, but it expects errors from what it calls."""
    WAITER = enum.auto()
    """Closed, but for the moment at which its loop comes round."""
    CLOSED = enum.auto()
    """Nor is anything that it calls: a `__repr__` under logging, or a module under import."""


_CLOSED_PACKAGES = {
    *("logging", "loguru", "importlib", "_frozen_importlib", "_frozen_importlib_external"),
    *("threading", "queue", "weakref", "_weakrefset", "concurrent", "coverage"),
    *("celery_allot", *upstream.PACKAGES),
}
# What a pool of connections does for its caller, as opposed to keeping its books.
_REQUESTS = {
    *("urlopen", "request", "request_encode_url", "request_encode_body", "_make_request"),
    *("_validate_conn", "_prepare_proxy", "handle_request", "handle_async_request"),
}
_CALLERS = (
    "celery_allot.worker.child.attempt:_wrap.*",
    "celery_allot.worker.child.attempt:Runner._around_body",
    "celery_allot.worker.child.attempt:_for_items.*",
    "celery_allot.worker.child.chunks:Chunk.work",
    "celery_allot.worker.child.chunks:Chunk._work_off",
    "celery_allot.runtime.batch:_wrap.*",
    "celery_allot.runtime.batch:Batch.*",
    "celery_allot.runtime.batch:_once_each.*",
    "celery_allot.runtime.batch:_refusal",
    "celery_allot.worker.child.attempt:_wrap_start.*",
    "celery_allot.worker.child.companions:Companions.as_others.*",
    "celery_allot.worker.upstream:start_early",
    "celery_allot.publish.eager:apply_with_lease",
    "celery_allot.publish.upstream:_around.*",
    "contextlib:*",
    *upstream.CALLERS_OF_TASKS,
)
_WAITERS = (
    "celery_allot.gangs.reservation:Reservation._wait",
    "celery_allot.permits.permit:Permit._wait",
    *upstream.WAITS_FOR_RESULTS,
)

_looking = threading.Lock()


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """Around `sys._current_frames`, in which Python 3.11 could run finalizers, and deadlock."""
    with _looking:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def innermost_frames() -> dict[int, FrameType]:
    """By thread."""
    with no_collection():
        return sys._current_frames()


def is_open(frame: FrameType) -> bool:
    """Whether an error may be raised in a task's thread, of which this is the innermost frame."""
    return _open_frames(_of_the_task(frame))[-1:] == [frame]


@functools.lru_cache(1024)
def jumps_back(code: CodeType) -> frozenset[int]:
    """Some versions of Python leave these out of their `try`, so an error there skips `finally`.

    Those that stay on one line are not listed, since a loop's watch would not see them.
    """
    steps = {step.offset: step for step in dis.get_instructions(code)}
    lines = {offset: step.positions and step.positions.lineno for offset, step in steps.items()}
    return frozenset(
        offset
        for offset, step in steps.items()
        if "JUMP_BACKWARD" in step.opname and lines[offset] != lines[step.argval]
    )


def loops(frame: FrameType) -> list[FrameType]:
    """The frames of this stack in which an error may be raised as a loop comes round."""
    stack = _of_the_task(frame)
    found = _open_frames(stack)
    # A wait is a way out only if nothing but Celery's code and ours lies between it and the task's.
    for each in stack[stack.index(found[-1]) + 1 :] if found else ():
        if _module_of(each).partition(".")[0] not in ("celery", "celery_allot"):
            break
        if _kind_of(each) is _Kind.WAITER:
            return [*found, each]
    return found


def waits_for_a_lock(frame: FrameType) -> bool:
    """With no timeout. Waiting for an event, a queue or a future is not that."""
    if frame.f_lasti not in _takings(frame.f_code):
        return False
    if frame.f_code is threading.Condition.wait.__code__:
        return any(each.f_code.co_name == "acquire" for each in _outwards(frame))
    return True


def is_own_affair(frame: FrameType) -> bool:
    """Whether a task's own code has brought it to this lock or semaphore."""
    stack = [each for each in _of_the_task(frame) if _module_of(each) != "threading"]
    return bool(stack) and all(_kind_of(each) in (_Kind.OPEN, _Kind.CALLER) for each in stack)


def is_at_work(frame: FrameType) -> bool:
    """Of a thread that is no task's: it waits neither for a lock nor for something to do."""
    return _kind_of(frame) is _Kind.OPEN and not waits_for_a_lock(frame)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _of_the_task(frame: FrameType) -> list[FrameType]:
    """From Celery's tracer inwards."""
    stack: list[FrameType] = []
    for each in _outwards(frame):
        if each.f_code is upstream.trace.__code__:
            return stack[::-1]
        stack.append(each)
    return []


def _open_frames(stack: list[FrameType]) -> list[FrameType]:
    found = []
    for frame in stack:
        kind = _kind_of(frame)
        if kind is _Kind.OPEN:
            found.append(frame)
        elif kind is not _Kind.CALLER:
            break
    return found


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _kind_of(frame: FrameType) -> _Kind:
    return _kind(_module_of(frame), frame.f_code.co_qualname)


@functools.lru_cache(4096)
def _kind(module: str, function: str) -> _Kind:
    name, (owner, _, method) = f"{module}:{function}", function.rpartition(".")
    if any(fnmatchcase(name, pattern) for pattern in _CALLERS):
        return _Kind.CALLER
    if name in _WAITERS:
        return _Kind.WAITER
    # An error in a finalizer is only printed, so the task would never get it.
    if module.partition(".")[0] in _CLOSED_PACKAGES or method == "__del__":
        return _Kind.CLOSED
    is_pool = owner.endswith("Pool" if "pool" in module else "ConnectionPool")
    if is_pool or module.startswith("sqlalchemy.pool."):
        return _Kind.CALLER if method in _REQUESTS else _Kind.CLOSED
    return _Kind.CALLER if method in ("__enter__", "__exit__") else _Kind.OPEN


@functools.lru_cache(1024)
def _takings(code: CodeType) -> frozenset[int]:
    """The offsets at which it enters a `with`, or calls a bare `acquire()`."""
    found: set[int] = set()
    is_taking = False
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        is_call = step.opname in ("PRECALL", "CALL")
        if step.opname == "BEFORE_WITH" or (is_call and is_taking):
            found.update(range(step.offset, following.offset))
        if step.opname != "PRECALL":
            name = step.argrepr if step.opname == "LOAD_SPECIAL" else step.argval
            is_taking = step.opname != "LOAD_CONST" and name in ("acquire", "__enter__")
    return frozenset(found)
