"""Who is sending: the placed task that is running here, and the reservation block it is in."""

import enum
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from celery_allot.model.errors import ConfigError
from celery_allot.runtime.lease import Lease

HEADER = "allot"
"""Carries a call's options through retries and through the broker."""


class Full(enum.IntEnum):
    """Whether an attempt waits for room in a Redis that is out of memory."""

    NO = 0
    WAITS = 1
    """Its worker takes no grants meanwhile."""
    DRAINS = 2
    """Its worker takes them, since only tasks that end can make the room."""


class Attempt(Struct):
    lease: Lease
    uid: str
    task_id: str
    header: dict[str, Any]
    confirm: Callable[[], None]
    """Returns once the lease is known to be held. If it is lost, the process is killed instead."""
    around_body: Callable[..., Any]
    """Takes a task, its function, and that one's args and kwargs."""
    note_wait: Callable[[bool], None]
    """Hears when its thread begins to wait for a turn to store, and when that ends."""
    enter_thread: Callable[[Any], None]
    """Readies the calling thread to store for a task."""
    in_thread: bool
    entry: Any
    """Its place in the memory that the worker's processes share."""
    message_bytes: int
    batch: Any = None
    """A runtime.batch.Batch."""
    cancel: Callable[[BaseException], None] | None = None
    """While it waits for a coroutine: cancels that, and has it end with this error."""
    is_storing: bool = False
    in_body: bool = False
    """False while Celery itself acts for the task, as when it sends a chain's next step."""


class _Running:
    # A task that has a process to itself shares its lease with its own threads.
    _of_process: Attempt | None = None
    retry: tuple[str, str] | None = None
    """While a lost task is settled: its id, and the submission that its retry is to be."""

    @property
    def attempt(self) -> Attempt | None:
        return self._of_process or _of_thread.get()

    def begin(self, attempt: Attempt) -> None:
        if attempt.in_thread:
            _of_thread.set(attempt)
        else:
            self._of_process = attempt

    def end(self) -> None:
        self._of_process = None
        if _of_thread.get():
            _of_thread.set(None)


running = _Running()
_of_thread: ContextVar[Attempt | None] = ContextVar("allot_attempt", default=None)
reservation: ContextVar[dict[str, Any] | None] = ContextVar("allot_reservation", default=None)
eager: ContextVar[Lease | None] = ContextVar("allot_eager_lease", default=None)


def current_lease() -> Lease | None:
    """The lease of the task that is running, or None in an ordinary task."""
    attempt = running.attempt
    return eager.get() if attempt is None else attempt.lease


def require_lease() -> Lease:
    """As `current_lease`, for a task that is sure to have one. A type checker then knows that."""
    if lease := current_lease():
        return lease
    raise ConfigError("There is no lease here: this is no task, or one with none of our options.")
