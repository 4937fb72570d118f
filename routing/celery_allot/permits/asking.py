"""What `acquire` asks of the ledger, worked out once for each set of resources."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from celery_allot.ledger import shapes
from celery_allot.ledger.health import undisturbed_seconds
from celery_allot.ledger.schema.base import Packed
from celery_allot.ledger.schema.labels import LabelSpec
from celery_allot.ledger.schema.permits import Acquire
from celery_allot.ledger.schema.requests import NOWHERE, Shape
from celery_allot.ledger.schema.sending import Over
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import Busy, ConfigError
from celery_allot.model.labels import family
from celery_allot.model.request import Request, parse_bundle
from celery_allot.model.wording import show
from celery_allot.publish import refusals
from celery_allot.publish.shaping import priority_level
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import Attempt

WHO = "acquire()"
_REMEMBERED = 1024
_USUAL_RETRY = 1.0


class Ask(NamedTuple):
    request: Request
    shape: Shape
    packed: Packed
    line: str | None
    over: dict[str, Over]
    fenced: list[str]
    """Its labels for which a task would be fenced."""
    has_cap: bool


def ask_for(ctx: AppContext, resources: object, attempt: Attempt | None) -> Ask:
    if attempt or not isinstance(resources, Mapping):
        return _work_out(ctx, resources, attempt)
    known: dict[str, Ask] = ctx.cache.setdefault(("asks",), {})
    if not (ask := known.get(key := repr(resources))):
        if len(known) >= _REMEMBERED:
            known.clear()
        ask = known[key] = _work_out(ctx, resources, None)
    return ask


def _work_out(ctx: AppContext, resources: object, attempt: Attempt | None) -> Ask:
    request = parse_bundle(ctx.settings, resources, WHO, is_estimate=True)
    labels = {name: ctx.settings.label(name) for name in request.needs}
    for name, label in labels.items():
        if label.host_bound and not label.limits:
            raise ConfigError(
                f"{WHO} holds no host, but {show(name)} has only a quota on each. Give it a total, "
                "or use reserve()."
            )
    bundle = shapes.bundle(request.needs, request.sizes, on_host=NOWHERE)
    shape = Shape(kind="reservation", bundles=[bundle], priority=priority_level(ctx, None))
    shape.parent = attempt.uid if attempt else None
    caps = [name for name, label in labels.items() if label.total is not None]
    over, fenced = refusals.over_caps(ctx, shape), [name for name in caps if labels[name].fence]
    return Ask(request, shape, shape.packed(), shapes.varied_line(shape), over, fenced, bool(caps))


def inside(ask: Ask, around: list[str]) -> Ask:
    shape = replace(ask.shape, around=around)
    return ask._replace(shape=shape, packed=shape.packed(), line=shapes.varied_line(shape))


def introduce(ctx: AppContext, call: Acquire, ask: Ask) -> None:
    """Adds what the ledger needs if no worker has declared the labels."""
    known, client = ctx.settings.labels, ctx.ledger.client
    names = {x for label in ask.request.needs for x in (label, family(label)) if x in known}
    call.labels = {x: LabelSpec.of(known[x], size=bool(known[x].size)) for x in names}
    call.is_shared = not client.address.is_loopback
    if call.is_shared and (seconds := undisturbed_seconds(client)) is not None:
        call.uptime = seconds * SECOND


def busy(ctx: AppContext, ask: Ask, timeout: float) -> Busy:
    words, seconds = ctx.views.fit.wait_for(ask.shape)
    return Busy(f"{WHO} was not granted within {timeout:g} s. {words}", seconds or _USUAL_RETRY)
