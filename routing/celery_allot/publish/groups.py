"""Checks every member of a group before the first is sent, so that a fault sends none."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from celery_allot.model.errors import LedgerNotReady
from celery_allot.model.request import OPTION_NAMES, Request
from celery_allot.publish import duplicates, refusals, upstream
from celery_allot.publish.declared import Options, declared_options, request_of
from celery_allot.publish.header import GANG_OPTION
from celery_allot.publish.sender import broker_errors
from celery_allot.publish.submit import batched, patiently
from celery_allot.runtime import current
from celery_allot.runtime.app import AppContext, app_context

Args = tuple[Any, ...]
_Gangs = defaultdict[object, dict[object, tuple[str, Request]]]
"""By id, then by rank."""


class _Member(NamedTuple):
    task: str
    args: Args
    kwargs: Options
    options: Options


def check_and_send(
    send: upstream.Function,
    whole: Any,
    args: Any = None,
    kwargs: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    # What Celery sends for a task has no caller to tell: each refusal goes to its own step.
    if hasattr(whole.app, "allot") and not upstream.sent_by_celery():
        ctx, shared = app_context(whole.app), whole.options | options
        places, gangs = set[refusals.Place](), _Gangs(dict)
        for member in _members(whole["kwargs"]["tasks"], tuple(args or ()), kwargs or {}, {}):
            places.update(_check(ctx, member, shared, gangs))
        for members in gangs.values():
            refusals.check_gang(ctx, list(members.values()))
        if places and not (ctx.app.conf.task_always_eager or upstream.is_replacing()):
            with broker_errors(), contextlib.suppress(LedgerNotReady):
                patiently(lambda: refusals.check_backlogs(ctx, places))
        # A generator may take its time, and what it has yielded should start meanwhile.
        is_listed = type(whole["kwargs"]["tasks"]) in (list, tuple)
        batch = batched(ctx) if is_listed else contextlib.nullcontext()
        with broker_errors(), batch:
            return send(whole, args, kwargs, *more, **options)
    return send(whole, args, kwargs, *more, **options)


def _members(tasks: Any, args: Args, kwargs: Options, options: Options) -> Iterator[_Member]:
    """The calls that are sent at once. Those from a generator are checked one by one as it goes."""
    for step in tasks if type(tasks) in (list, tuple) else ():
        kind, parts = step.get("subtask_type"), step.get("kwargs") or {}
        own = tuple(step.get("args") or ())
        given = {**(step.get("options") or {}), **options}
        passed, named = (own, {}) if step.get("immutable") else ((*args, *own), kwargs)
        if not kind:
            yield _Member(step["task"], passed, {**parts, **named}, given)
        elif kind == "group":
            yield from _members(parts["tasks"], args, kwargs, options)
        elif kind == "chord":
            header = [parts["header"]] if isinstance(parts["header"], Mapping) else parts["header"]
            yield from _members(header, passed, {**parts.get("kwargs", {}), **kwargs}, given)
        # What becomes of a chain's own arguments in a group depends on Celery's version.
        elif kind == "chain" and type(parts["tasks"]) in (list, tuple) and passed == args:
            yield from _members(parts["tasks"][:1], passed, kwargs, given)


def _check(
    ctx: AppContext, member: _Member, shared: Options, gangs: _Gangs
) -> list[refusals.Place]:
    """Adds it to its gang, if it has one and borrows nothing."""
    given = {**member.options, **shared}
    options = {name: given[name] for name in OPTION_NAMES if given.get(name) is not None}
    declared = declared_options(ctx, member.task)
    if declared is None or not (declared or options):
        return []
    attempt = current.running.attempt
    inherited = current.reservation.get() or (attempt and attempt.header.get("within"))
    borrows = options.pop("within", inherited)
    serializer = given.get("serializer") or ctx.app.tasks[member.task].serializer
    asked = ctx, member.task, options, lambda: (member.args, member.kwargs), serializer
    name, request = request_of(*asked)
    unique = duplicates.of_call(*asked)
    if not borrows and not ctx.app.conf.task_always_eager:
        refusals.check_caps(ctx, name, request)
        if isinstance(place := given.get(GANG_OPTION), Mapping):
            gangs[place.get("id")][place.get("rank")] = name, request
    is_delayed = given.get("countdown") or given.get("eta") or request.debounce
    call = unique.key if unique else object()
    return [refusals.Place(label, call, bool(is_delayed)) for label in request.needs]
