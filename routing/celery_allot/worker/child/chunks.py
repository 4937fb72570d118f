"""Runs the items of a chunk of `allot.map`, in the place of its task's body."""

import functools
import itertools
import logging
import math
import traceback
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Literal

from celery.exceptions import Ignore, Reject, Retry
from kombu.exceptions import EncodeError
from msgspec.structs import asdict, replace

from celery_allot.ledger.runs import StoredRun
from celery_allot.ledger.schema.runs import ChunkStep, Fate, Span
from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import AllotError, ConfigError, LedgerUnavailable
from celery_allot.model.labels import SLOTS
from celery_allot.model.request import OPTION_NAMES
from celery_allot.publish.declared import definition_of
from celery_allot.publish.lanes import Lane, Lanes
from celery_allot.publish.submit import patiently
from celery_allot.runtime import items
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import HEADER, require_lease
from celery_allot.runtime.envelope import Envelope
from celery_allot.runtime.requeue import Requeue, Throttled
from celery_allot.runtime.upstream import wrap_method
from celery_allot.worker import upstream
from celery_allot.worker.host import system

logger = logging.getLogger("celery_allot")

_SLICE_SECONDS = 0.25
_MOST_FATES, _MOST_LANES = 200, 32
_KEPT_BLOCKS = 4


def adapt_to_items(task: Any) -> None:
    """To Celery an item is an eager call, which would run its replacement in its own lease."""
    wrap_method(task, "replace", _refusing)
    wrap_method(task, "retry", _noting)


def _refusing(task: Any, replace: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(replace)
    def call(*args: Any, **kwargs: Any) -> Any:
        if upstream.is_of_items(task.request):
            raise ConfigError(f"{task.name}: an item of a map cannot be replaced. Use a group.")
        return replace(*args, **kwargs)

    return call


def _noting(task: Any, retry: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(retry)
    def call(*args: Any, **kwargs: Any) -> Any:
        unthrown = retry(*args, **kwargs)
        if upstream.is_of_items(task.request):
            upstream.keep_retry(task.request, unthrown)
        return unthrown

    return call


class Fates:
    """What has become of the items of one claim."""

    def __init__(self, ctx: AppContext, record: Task, step: int) -> None:
        self.call = ChunkStep(uid=record.uid, token=record.token, step=step)
        self.outcomes: list[bytes] = []
        self._app = ctx.app

    def succeed(self, span: Span, start: int, values: Sequence[object]) -> None:
        if not values:
            return
        try:
            self.outcomes.append(items.of_values(self._app, start, values))
            self._add(span, "done", start, len(values))
        except EncodeError as error:
            if half := len(values) // 2:
                self.succeed(span, start, values[:half])
                self.succeed(span, start + half, values[half:])
            else:
                self.fail(span, start, EncodeError(str(error)))

    def fail(self, span: Span, index: int, error: BaseException, trace: str | None = None) -> None:
        self.outcomes.append(items.of_error(self._app, index, error, trace))
        self._add(span, "failed", index, 1)

    def give_back(self, span: Span, start: int, count: int, delay: float | None = None) -> None:
        if count:
            self._add(span, "back", start, count).delay = round(delay * SECOND) if delay else None

    def send_elsewhere(self, span: Span, index: int, lane: Lane) -> None:
        self.call.lanes[lane.id] = lane.template
        self.give_back(replace(span, lane=lane.id), index, 1)

    def _add(
        self, span: Span, fate: Literal["done", "failed", "back"], start: int, count: int
    ) -> Fate:
        made = Fate(**asdict(replace(span, start=start, count=count)), fate=fate)
        self.call.fates.append(made)
        return made


class Chunk:
    def __init__(self, ctx: AppContext, record: Task, envelope: Envelope) -> None:
        assert record.run
        self._ctx, self._record, self._envelope = ctx, record, envelope
        self.stored = StoredRun(ctx.ledger.client, record.run)
        self.count = self.failed = 0
        """How many items it has started, and how many of those have raised."""
        self.throttled: Throttled | None = None
        self.is_over = False
        """No other item may follow, as after one that was throttled or has released a label."""

    @functools.cached_property
    def lanes(self) -> Lanes:
        return Lanes(self._ctx, self._envelope, self._record.request.bundles[0].queue)

    def inputs(self, span: Span) -> list[object]:
        """Decoded for each claim, since a task may change its argument."""
        kept = self._ctx.cache.setdefault(("inputs",), {})
        if not (packed := kept.get(key := (self.stored.id, span.block))):
            if len(kept) >= _KEPT_BLOCKS:
                kept.clear()
            packed = kept[key] = patiently(lambda: self.stored.inputs(span.block))
        # A run that has just been forgotten has none.
        found: list[object] = self.lanes.decode(packed) if packed else []
        return found[span.start - span.block :][: span.count]

    def work(self, task: Any, call: Callable[[object], object], entry: Any) -> None:
        """`entry.item_started` is infinite while no item runs, so that no time limit applies."""
        length = min(_SLICE_SECONDS, entry.soft_limit or math.inf)
        ends, fates = system.now() + length, Fates(self._ctx, self._record, 1)
        goes_on, fates.call.seconds, entry.item_started = True, length, math.inf
        while spans := patiently(functools.partial(self.stored.step, fates.call, fates.outcomes)):
            fates = Fates(self._ctx, self._record, fates.call.step + 1)
            began = system.now()
            for span in spans:
                if goes_on:
                    goes_on = self._work_off(task, call, entry, span, ends, fates)
                else:
                    fates.give_back(span, span.start, span.count)
            now = system.now()
            fates.call.ran, fates.call.slice = now - began, _SLICE_SECONDS
            fates.call.seconds = ends - now if goes_on and now < ends and not self.is_over else None

    def _work_off(
        self,
        task: Any,
        call: Callable[[object], object],
        entry: Any,
        span: Span,
        ends: float,
        fates: Fates,
    ) -> bool:
        """Returns whether the chunk may go on."""
        inputs, values = self._granted(span, fates), list[object]()
        index = start = span.start
        goes_on, request = True, task.request
        upstream.make_request_of_items(request, span.retries)
        for item in inputs:
            now = system.now()
            if self.count and (
                now >= ends or entry.notice or self.is_over or len(fates.call.fates) > _MOST_FATES
            ):
                goes_on = False
                break
            self.count += 1
            entry.item, entry.item_started, entry.began = index + 1, now, 1
            try:
                value = call(item)
                if retry := upstream.take_retry(request):
                    raise retry
                values.append(items.snapshot(value))
                entry.item_started, index = math.inf, index + 1
            except MemoryError:
                raise
            except Exception as error:
                entry.item_started = math.inf
                fates.succeed(span, start, values[: index - start])
                self._note_error(task, span, index, upstream.take_retry(request) or error, fates)
                values, index, start = [], index + 1, index + 1
        entry.item = 0
        fates.succeed(span, start, values)
        fates.give_back(span, index, span.start + span.count - index)
        return goes_on and index == span.start + span.count

    def _granted(self, span: Span, fates: Fates) -> list[object]:
        """The items, as far as the lease is what this worker's code would ask for.

        Those at the span's start that need another are taken off it, and sent to their own lanes.
        """
        inputs, name = self.inputs(span), self._record.name
        is_same_code = self._envelope.headers[HEADER]["run"] == definition_of(self._ctx, name)
        if is_same_code or not self.lanes.varies:
            return inputs
        while inputs and not self._is_granted(inputs[0]) and len(fates.call.lanes) < _MOST_LANES:
            try:
                fates.send_elsewhere(span, span.start, self.lanes.of(inputs[0]))
            except LedgerUnavailable:
                raise
            except AllotError as error:
                fates.fail(span, span.start, error)
            span.start, span.count, inputs = span.start + 1, span.count - 1, inputs[1:]
        return list(itertools.takewhile(self._is_granted, inputs))

    def _is_granted(self, item: object) -> bool:
        granted = {label: units for label, units in self._record.needs.items() if label != SLOTS}
        try:
            return any(each.needs == granted for each in self.lanes.request(item).options)
        except AllotError:
            return False

    def _note_error(
        self, task: Any, span: Span, index: int, error: Exception, fates: Fates
    ) -> None:
        if isinstance(error, Throttled):
            error = error.as_requeue(require_lease())
        if isinstance(error, Retry) and _is_another_call(error.sig, task.request):
            error = ConfigError(
                f"{task.name}: an item of a map retries only with its own input and labels."
            )
        if isinstance(error, Requeue):
            self.throttled = self.throttled or error.throttled
            self.is_over |= bool(self.throttled)
            fates.give_back(span, index, 1, error.countdown)
        elif isinstance(error, Reject) and error.requeue:
            fates.give_back(span, index, 1)
        elif isinstance(error, Retry):
            when = error.when
            delay = (
                when.timestamp() - task.app.now().timestamp()
                if isinstance(when, datetime)
                else when
            )
            fates.give_back(replace(span, retries=span.retries + 1), index, 1, max(delay or 0, 0))
        elif isinstance(error, Ignore):
            fates.succeed(span, index, [None])
        else:
            self.failed += 1
            # A CUDA error sticks to its process, which is looked at between chunks.
            self.is_over |= "gpu" in self._record.devices
            logger.error("Item %d of %s[%s] raised %r", index, task.name, self._record.id, error)
            fates.fail(span, index, error, traceback.format_exc())


def _is_another_call(retry: Any, request: Any) -> bool:
    if retry is None:
        return False
    new, old = ([*x.args, *(x.kwargs or {}).values()] for x in (retry, request))
    has_options = any(retry.options.get(name) is not None for name in OPTION_NAMES)
    return has_options or list(map(id, new)) != list(map(id, old))
