"""Parks messages in the ledger, for a producer and for a worker alike."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from celery.utils.time import maybe_iso8601, maybe_make_aware

from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.schema.sending import Submission, Verdict
from celery_allot.ledger.transitions import BYTES_A_CALL, MAX_MESSAGE_BYTES, SECOND, TASKS_A_CALL
from celery_allot.model.errors import (
    AllotError,
    ConfigError,
    LedgerFull,
    LedgerNotReady,
    LedgerUnavailable,
)
from celery_allot.model.phrases import plain
from celery_allot.model.request import Request, list_in_a_gang
from celery_allot.publish import detour, duplicates, refusals, shaping, upstream
from celery_allot.publish.declared import MAPS
from celery_allot.publish.header import beside_parent
from celery_allot.runtime import current, outages
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import Envelope

T = TypeVar("T")

_RETRY_SECONDS = 0.05
_SENDERS = ("senders",)
_CENTURY = 100 * 365 * 86400


class Prepared(NamedTuple):
    task: Submission
    message: bytes
    who: str
    shape: Shape
    """For a refusal: of its whole gang, if it is the last member."""


class _Batch:
    def __init__(self, ctx: AppContext) -> None:
        self.ctx = ctx
        self._tasks: list[Submission] = []
        self._messages: list[bytes] = []

    def add(self, task: Submission, message: bytes) -> None:
        self._tasks.append(task)
        self._messages.append(message)
        if len(self._tasks) == TASKS_A_CALL or sum(map(len, self._messages)) >= BYTES_A_CALL:
            self.flush()

    def flush(self) -> None:
        tasks, messages, self._tasks, self._messages = self._tasks, self._messages, [], []
        if tasks:
            _park(self.ctx, tasks, messages, is_refusable=False)


_batch: ContextVar[_Batch | None] = ContextVar("allot_batch", default=None)


@contextlib.contextmanager
def batched(ctx: AppContext) -> Iterator[None]:
    """The calls sent in this block share round trips. All are in the ledger by its end.

    No backlog refuses them: that has been checked for them all.
    """
    token = _batch.set(batch := _Batch(ctx))
    try:
        yield
    finally:
        _batch.reset(token)
        batch.flush()


def new_uid() -> str:
    """It starts with the second, by which the ledger groups tombstones. Any clock will do."""
    return f"{int(time.time()):08x}{os.urandom(8).hex()}"


def prepare(
    ctx: AppContext,
    name: str,
    request: Request,
    envelope: Envelope,
    queue: str | None,
    uid: str | None = None,
    *,
    after: str | None = None,
    keep_place: bool = False,
    keep: int | None = None,
    handover: str | None = None,
    unique: duplicates.Unique | None = None,
) -> Prepared:
    """Raises if the call is refused by what its sender knows."""
    headers = envelope.headers
    header = headers.get(HEADER) or {}
    level = shaping.priority_level(ctx, envelope.properties.get("priority"))
    time_limit = shaping.time_limit_of(headers)
    known_limit = time_limit or (0 if headers.get("task") in MAPS else None)
    shape, packed, over, ordered, line, senders = shaping.shape_of(
        ctx, name, request, header, queue, level, known_limit
    )
    message = envelope.seal()
    if len(message) > MAX_MESSAGE_BYTES:
        raise ConfigError(
            f"{name}: its message takes {len(message) / 2**20:.0f} MiB, but the limit is "
            f"{MAX_MESSAGE_BYTES // 2**20} MiB. Pass a path or a key instead of the data."
        )
    task = Submission(uid=uid or new_uid(), id=str(headers["id"]), name=name, shape=packed)
    task.sizes, task.after, task.keep_place = shape.sizes, after, keep_place
    task.keep, task.handover, task.ordered, task.line = keep, handover, ordered, line
    # Only now and then, since a call that names them is no entry. Redis can lose the note.
    senders = senders + beside_parent()
    if senders and ctx.cache.get(_SENDERS) != _this_second(senders):
        task.senders = senders
    duplicates.describe(ctx, task, envelope, unique, shape.within)
    if request.debounce and task.unique:
        task.debounce, task.debounce_max = (round(x * SECOND) for x in request.debounce)
    if headers.get("shadow"):
        task.shadow = plain(str(headers["shadow"])[:200])
    task.time_limit, task.affinity = time_limit, request.affinity
    if request.affinity and request.keep_warm is not None:
        task.keep_warm = round(request.keep_warm * SECOND)
    if headers.get("eta") and (delay := _from_now(ctx, headers["eta"])) > 0:
        task.delay = delay
    if headers.get("expires"):
        task.expires = _from_now(ctx, headers["expires"])

    who = name
    if shape.alternatives:
        if header.get("gang"):
            raise ConfigError(list_in_a_gang(name))
        patiently(lambda: refusals.check_limits(ctx, name, shape))
    if header.get("gang"):
        task.gang = shaping.place_of(name, header["gang"])
        if whole := shaping.whole_gang(task.gang, shape):
            who, shape, packed = f"A gang of {task.gang.size} ({name})", whole, whole.packed()
            over = refusals.over_caps(ctx, shape)
    task.over, task.within = over, packed if shape.within else None
    whole_request = not task.gang or shape.kind == "gang"
    if whole_request and not over and ctx.cache.get(("passed", name)) is not shape:
        with contextlib.suppress(LedgerNotReady):
            patiently(lambda: refusals.check_hosts(ctx, who, shape))
        if ctx.settings.when_unfit == "wait":
            ctx.cache["passed", name] = shape

    return Prepared(task, message, who, shape)


def submit(
    ctx: AppContext,
    name: str,
    request: Request,
    envelope: Envelope,
    queue: str | None,
    uid: str | None = None,
    **more: Any,
) -> bool:
    """Returns False if `uid` was submitted before. Raises Duplicate if another stands for it."""
    task, message, who, shape = prepare(ctx, name, request, envelope, queue, uid, **more)
    if (batch := _batch.get()) and batch.ctx.ledger is ctx.ledger:
        # One that the ledger might refuse has to be answered now.
        if not (task.over or task.within or task.gang or task.is_anonymous):
            batch.add(task, message)
            return True
        batch.flush()
    is_later = task.handover or task.after or envelope.headers.get("retries")
    is_first = not (is_later or upstream.sent_by_celery() or upstream.is_replacing())
    verdict = _park(ctx, [task], [message], is_first and not batch)
    if verdict.refused:
        raise refusals.explain(ctx, who, shape, verdict.refused)
    return not verdict.repeated


def _park(
    ctx: AppContext, tasks: list[Submission], messages: list[bytes], is_refusable: bool
) -> Verdict:
    is_new = not (tasks[0].handover or current.running.attempt or upstream.worker_task())
    try:
        verdict = _with_room(ctx, lambda: ctx.ledger.submit(tasks, messages, is_new, is_refusable))
    except LedgerNotReady:
        # The broker keeps an order only within a process. But a next step has no caller to tell.
        is_refused = any(task.ordered for task in tasks) and not upstream.sent_by_celery()
        if tasks[0].handover or tasks[0].after or is_refused:
            raise
        detour.publish(ctx, tasks, messages)
        return Verdict()
    if tasks[0].senders:
        ctx.cache[_SENDERS] = _this_second(tasks[0].senders)
    return verdict


def _this_second(senders: list[str]) -> tuple[list[str], int]:
    return senders, int(time.monotonic())


def _with_room(ctx: AppContext, park: Callable[[], Verdict]) -> Verdict:
    """A next step waits for memory, but not for ever: its task may have to end to make room."""
    attempt = current.running.attempt
    if not attempt or attempt.in_body:
        return patiently(park)
    try:
        while True:
            try:
                return patiently(park)
            except LedgerFull:
                if outages.of_memory(ctx).note():
                    raise
            attempt.entry.full = current.Full.WAITS
            time.sleep(outages.RETRY_SECONDS)
    finally:
        attempt.entry.full = current.Full.NO


def abandon_gang(ctx: AppContext, header: Mapping[str, Any], error: Exception) -> None:
    """Fails the members already sent. If Redis is away, they fail by themselves in a minute."""
    if isinstance(place := header.get("gang"), Mapping) and isinstance(place.get("id"), str):
        with contextlib.suppress(AllotError):
            ctx.ledger.abandon(place["id"], f"{type(error).__name__}: {error}"[:1000])


def _from_now(ctx: AppContext, moment: str) -> int:
    """As a span, so that a countdown holds whatever this machine's clock says."""
    aware = maybe_make_aware(maybe_iso8601(moment), ctx.app.timezone)
    seconds = (aware - datetime.now(UTC)).total_seconds()
    return int(max(-1, min(seconds, _CENTURY)) * SECOND)


def patiently(action: Callable[[], T]) -> T:
    """A placed task sends only while it holds its lease, and sits out an outage of Redis."""
    while True:
        attempt = current.running.attempt
        if attempt:
            attempt.confirm()
        try:
            return action()
        except LedgerUnavailable as error:
            # A full Redis is no outage: the body hears of it, so that it can end and make room.
            if not attempt or isinstance(error, LedgerFull):
                raise
        time.sleep(_RETRY_SECONDS)
