"""Turns a request and its message's header into the shape that the ledger schedules.

A header can come from any producer, and a Lua function that fails midway is not undone. So what
is taken from it is checked here.
"""

import contextlib
import math
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

import msgspec

from celery_allot.ledger import shapes
from celery_allot.ledger.address import is_redis
from celery_allot.ledger.schema.base import Packed
from celery_allot.ledger.schema.requests import Bundle, Shape, Within
from celery_allot.ledger.schema.sending import Over, Place
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import ConfigError
from celery_allot.model.request import Request
from celery_allot.model.wording import show
from celery_allot.publish import followers, refusals, upstream
from celery_allot.publish.declared import definition_of
from celery_allot.publish.header import Header
from celery_allot.runtime import current
from celery_allot.runtime.app import AppContext

_REDIS_PRIORITY_STEPS = (0, 3, 6, 9)
_IN_A_SHAPE = ("pinned", "copy_for", "parent", "within", "then")
_LONGEST_LIMIT = 10**9
_members = threading.local()


class Shaped(NamedTuple):
    shape: Shape
    packed: Packed
    over: dict[str, Over]
    ordered: dict[str, bool]
    line: str | None
    senders: list[str]
    """Its parent, if its shape does not name that."""


def shape_of(
    ctx: AppContext,
    name: str,
    request: Request,
    header: Header,
    queue: str | None,
    level: int,
    time_limit: int | None,
) -> Shaped:
    wanted = (request, queue, level, time_limit, *map(header.get, _IN_A_SHAPE))
    last: tuple[object, Shaped] | None = ctx.cache.get(("shape", name))
    if last is None or last[0] != wanted:
        limit = time_limit and _rounded_up(ctx, name, time_limit)
        first, *rest = bundles_of(ctx, name, request, header, queue, limit)
        shape = Shape(kind="task", bundles=[first], alternatives=rest)
        shape.priority, shape.affinity = priority_of(request, level), request.affinity
        parent, shape.within = kin_of(header)
        # Its `within` says all that counts of a borrower's sender, so that like ones share a line.
        # Only calls of one line share a batch. But a call must not preempt its own sender.
        joins_others = request.batching and not _sender_is_preemptible()
        shape.parent = None if shape.within or joins_others else parent
        unnamed = [parent] if parent and not shape.parent else []
        shape.is_awaited = bool(unnamed and not shape.within)
        ordered = ordered_in(ctx, request.needs)
        over, line = refusals.over_caps(ctx, shape), line_for(ctx, name, header, shape)
        last = wanted, Shaped(shape, shape.packed(), over, ordered, line, unnamed)
        ctx.cache["shape", name] = last
    return last[1]


def ordered_in(ctx: AppContext, labels: Iterable[str]) -> dict[str, bool]:
    return {label: True for label in labels if ctx.settings.label(label).ordered}


def _sender_is_preemptible() -> bool:
    if not (attempt := current.running.attempt):
        return False
    declared = getattr(upstream.worker_task(), "preemptible", False)
    return bool(attempt.header.get("options", {}).get("preemptible", declared))


def priority_of(request: Request, level: int) -> int:
    return level % shapes.SPARE + shapes.SPARE * request.moving.is_preemptible


def grace_of(request: Request) -> int | None:
    return None if request.moving.grace is None else round(request.moving.grace * SECOND)


def line_for(ctx: AppContext, name: str, header: Header, shape: Shape) -> str | None:
    """Amounts that a function or a call gives may differ each time, so they make no line."""
    is_given = "resources" in header.get("options", ())
    is_computed = callable(getattr(ctx.app.tasks.get(name), "resources", None))
    return shapes.varied_line(shape) if is_given or is_computed else None


def time_limit_of(headers: Mapping[str, Any]) -> int | None:
    """A message's own hard time limit, in microseconds."""
    limits = headers.get("timelimit")
    return microseconds(limits[0]) if isinstance(limits, list | tuple) and limits else None


def microseconds(limit: object) -> int | None:
    is_limit = isinstance(limit, int | float) and 0 < limit < _LONGEST_LIMIT
    return math.ceil(cast(float, limit) * SECOND) if is_limit else None


def _rounded_up(ctx: AppContext, name: str, limit: int) -> int:
    """By an eighth at most, so that limits that are worked out for each call make few lines."""
    if limit == microseconds(getattr(ctx.app.tasks.get(name), "time_limit", None)):
        return limit
    step = 2.0 ** (math.frexp(limit / SECOND)[1] - 4) * SECOND
    return math.ceil(math.ceil(limit / step) * step)


def bundles_of(
    ctx: AppContext,
    name: str,
    request: Request,
    header: Header,
    queue: str | None,
    time_limit: int | None,
    requires: str | None = None,
) -> list[Bundle]:
    """One for each of a list of requests."""
    on_host = request.on_host or (header.get("copy_for") and str(header["copy_for"]))
    return [
        shapes.bundle(
            each.needs,
            each.sizes,
            name=name,
            queue=queue,
            on_host=on_host,
            pinned=bool(header.get("pinned") if request.on_host else on_host),
            definition=definition_of(ctx, name),
            requires=requires,
            where=request.where,
            time_limit=time_limit,
            grace=grace_of(request),
            keep_failed=microseconds(request.keep_failed),
            batch=request.batching.size if request.batching else None,
            batch_wait=microseconds(request.batching.wait) if request.batching else None,
            then=followers.read(header),
        )
        for each in request.options
    ]


def kin_of(header: Header) -> tuple[str | None, Within | None]:
    """The submission whose lease sent a request, and what it draws on."""
    parent, within = header.get("parent") or None, header.get("within") or None
    try:
        sender, lender = msgspec.convert((parent, within), tuple[str | None, Within | None])
    except msgspec.ValidationError:
        raise ConfigError(
            f"A request names {show(parent)} as its sender and {show(within)} as its lender, but "
            "both are ids from the ledger. Give within= a reservation or current_lease()."
        ) from None
    if lender and sender:
        lender.is_nested = sender not in (lender.uid, header["within"].get("owner"))
    return sender, lender


def place_of(name: str, given: object) -> Place:
    with contextlib.suppress(msgspec.ValidationError):
        if 0 <= (place := msgspec.convert(given, Place)).rank < place.size:
            return place
    raise ConfigError(
        f"{name}: its message puts it in a gang as {show(given)}, which is no place in one. "
        "Send it with gang()."
    )


def whole_gang(place: Place, shape: Shape) -> Shape | None:
    """The gang's shape, once this thread has seen all of its members in a row."""
    if place.rank == 0 or getattr(_members, "gang", None) != place.id:
        _members.gang, _members.bundles = place.id, {}
    _members.bundles[place.rank] = shape.bundles[0]
    if len(_members.bundles) < place.size:
        return None
    bundles = [_members.bundles[rank] for rank in range(place.size)]
    _members.gang = None
    return msgspec.structs.replace(shape, kind="gang", strategy=place.strategy, bundles=bundles)


def priority_level(ctx: AppContext, priority: Any) -> int:
    """0 is served first. On Redis that is priority 0, in steps; elsewhere the highest."""
    steps = ctx.cache.get(("priority steps",))
    if steps is None:
        conf = ctx.app.conf
        broker = conf.broker_write_url or ""
        on_redis = is_redis(broker if isinstance(broker, str) else broker[0])
        given = (conf.broker_transport_options or {}).get("priority_steps")
        steps = sorted(given or _REDIS_PRIORITY_STEPS) if on_redis else ()
        ctx.cache[("priority steps",)] = steps
    if not priority:
        return 0 if steps else shapes.LOWEST_PRIORITY
    if not steps:
        return shapes.LOWEST_PRIORITY - max(0, min(int(priority), shapes.LOWEST_PRIORITY))
    return max(0, sum(step <= min(int(priority), 9) for step in steps) - 1)
