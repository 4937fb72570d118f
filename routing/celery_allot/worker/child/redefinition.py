"""A call needs what its task's definition on this worker says, with the call's own options."""

import operator
from collections.abc import Mapping

from celery_allot.ledger.schema.tasks import Report, Task
from celery_allot.ledger.schema.working import Redefined
from celery_allot.ledger.shapes import batch_in, grace_in
from celery_allot.model.errors import ConfigError, ResourcesFailed, UnknownLabel
from celery_allot.model.labels import SLOTS, family
from celery_allot.model.request import SAME_HOST, Request
from celery_allot.publish import header
from celery_allot.publish.arguments import Call
from celery_allot.publish.declared import definition_of, request_of
from celery_allot.publish.shaping import bundles_of, grace_of, line_for, priority_of
from celery_allot.runtime import outages
from celery_allot.runtime.app import AppContext
from celery_allot.worker.child import sizing


def wanted(ctx: AppContext, task: str, own: header.Header, call: Call) -> Request:
    options = own.get("options", {})
    if given := options.get("resources"):
        options = options | {"resources": _still_declared(ctx, given)}
    name, request = request_of(ctx, task, options, call)
    if request.on_host == SAME_HOST:
        raise ConfigError(f"{name} has on_host=SAME_HOST here, but not where it was sent from.")
    return request


def change_on_grant(
    ctx: AppContext, record: Task, task: str, own: header.Header, call: Call, report: Report
) -> Redefined | None:
    """What has to change before a task that was granted to this worker may run, if anything."""
    # The calls of a line ask the same question one after another.
    lease = record.shape, record.needs, record.is_preemptible, bool(record.batch)
    known, granted, is_fixed = ctx.cache.get(("granted", task), (None, None, False))
    if is_fixed and granted == lease and "options" not in own:
        return None
    try:
        try:
            request = wanted(ctx, task, own, call)
        except ResourcesFailed:
            if record.request.bundles[0].definition == definition_of(ctx, record.name):
                # The same code has answered for these arguments where they were sent from.
                return None
            request = outages.sit_out(ctx, task, lambda: wanted(ctx, task, own, call))
    except UnknownLabel:
        # The call itself names it, so it is left to the workers that declare it.
        shape = record.request
        bundles, given = shape.bundles + shape.alternatives, own.get("options", {}).get("resources")
        tables = given if isinstance(given, list) else [given or {}]
        unknown = {family(x) for table in tables for x in table if not _is_declared(ctx, x)}
        unknown &= {family(label) for bundle in bundles for label in bundle.needs}
        if not unknown or (bundles[0].requires or "").startswith("label:"):
            raise
        for bundle in bundles:
            bundle.requires = "label:" + min(unknown)
        return Redefined(shape=shape.packed(), sizes=record.sizes)
    request = sizing.learnt(ctx, record, own, request, report)
    if (known, granted) != (request, lease) and not _is_granted(ctx, record, request):
        return redefined(ctx, record, own, request, True)
    # Only a request that depends on nothing of its call is the same object twice.
    ctx.cache["granted", task] = request, lease, request is known and not request.memory_up_to
    return None


def _still_declared(ctx: AppContext, given: object) -> object:
    """A call may have switched off a label that has since been removed."""
    if isinstance(given, list):
        return [_still_declared(ctx, each) for each in given]
    if not isinstance(given, Mapping):
        return given
    return {k: v for k, v in given.items() if v not in (0, "0") or _is_declared(ctx, k)}


def _is_declared(ctx: AppContext, label: str) -> bool:
    return family(label) in map(family, ctx.settings.labels)


def is_within(needs: Mapping[str, int], granted: Mapping[str, int]) -> bool:
    """A batch holds the most that any of its calls asks for."""
    return needs.keys() == granted.keys() and all(n <= granted[x] for x, n in needs.items())


def budgets_of(record: Task) -> dict[str, int]:
    """What a lease has been charged of each."""
    return {id.partition(":")[2]: n for id, n in record.spends.items() if id.startswith("budget:")}


def _is_granted(ctx: AppContext, record: Task, request: Request) -> bool:
    """Whether a lease is what this worker would have asked for."""
    granted = {label: units for label, units in record.needs.items() if label != SLOTS}
    suits = is_within if record.batch else operator.eq
    is_asked = any(suits(each.needs, granted) for each in request.options)
    is_asked &= "keep_failed" in record.shape or not request.keep_failed
    is_asked &= batch_in(record.shape) == (request.batching and request.batching.size)
    # A merge may have given it the priority of a call that is not preemptible.
    is_asked &= request.moving.is_preemptible or not record.is_preemptible
    is_asked &= grace_in(record.shape) == grace_of(request)
    if is_asked and not (request.on_host or request.where):
        return True
    bundle = record.request.bundles[0]
    if bundle.requires == "definition:" + definition_of(ctx, record.name):
        # A worker with this code has worked it out. Doing so again might never settle.
        return True
    on_host = bundle.on_host if request.on_host else None
    return is_asked and (request.on_host, request.where) == (on_host, bundle.where)


def redefined(
    ctx: AppContext, record: Task, own: header.Header, request: Request, strict: bool
) -> Redefined:
    """`strict` keeps it from workers with another definition, which would change it back."""
    shape = record.request
    requires = "definition:" + definition_of(ctx, record.name) if strict else None
    old = shape.bundles[0]
    first, *rest = bundles_of(ctx, record.name, request, own, old.queue, old.time_limit, requires)
    # A gang's member has one bundle, so it is left with the first of a new list.
    shape.bundles, shape.alternatives = [first], [] if record.gang else rest
    shape.priority = priority_of(request, shape.priority)
    line = None if record.gang else line_for(ctx, record.name, own, shape)
    return Redefined(shape=shape.packed(), sizes=shape.sizes, line=line)
