"""Workers describe their tasks in Redis, so that a producer without them can park an ordered call.

On its way through the broker, such a call could be passed by a later one that another worker took.
"""

import contextlib
import inspect
import time
from collections import ChainMap
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import msgspec
from kombu.utils import json

from celery_allot.model.errors import AllotError
from celery_allot.model.labels import Label, family
from celery_allot.model.request import OPTION_NAMES
from celery_allot.publish.arguments import Call
from celery_allot.publish.declared import (
    Options,
    declared_options,
    definition_of,
    is_ordered,
    request_of,
)
from celery_allot.runtime.app import AppContext

_KEY = "catalogue"
_FRESH_SECONDS = 5
_AWAY_SECONDS = 30
_TIMEOUT = 1
_UNREADABLE = (AttributeError, KeyError, TypeError, ValueError, msgspec.ValidationError)


def _has_orders(ctx: AppContext) -> bool:
    return any(label.ordered for label in ctx.settings.labels.values())


class Publisher:
    """A worker's side. It does nothing for an app that has no ordered label."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._looked = 0.0

    def publish(self, command: str = "HSET") -> None:
        ctx, client = self._ctx, self._ctx.ledger.client
        if _has_orders(ctx):
            names = [name for name in ctx.app.tasks if not name.startswith("celery.")]
            with contextlib.suppress(AllotError):
                client.commands([(command, client.keys(_KEY), x, _describe(ctx, x)) for x in names])

    def restore(self) -> None:
        """Leaves alone what is there, since that may be of newer code."""
        if time.monotonic() > self._looked + _FRESH_SECONDS:
            self.publish("HSETNX")
            self._looked = time.monotonic()


def _describe(ctx: AppContext, name: str) -> str:
    """Empty for a task whose request only its own code can work out."""
    options, task = dict(declared_options(ctx, name) or {}), ctx.app.tasks[name]
    resources = options.get("resources", {})
    if callable(resources):
        return ""
    tables = resources if isinstance(resources, list | tuple) else [resources]
    families = {family(label) for table in tables for label in table}
    labels = ctx.settings.labels.values()
    try:
        parameters = [
            [each.name, int(each.kind), *([] if each.default is each.empty else [each.default])]
            for each in inspect.signature(task.run).parameters.values()
        ]
        text: str = json.dumps(
            {
                "options": options,
                "definition": definition_of(ctx, name),
                "parameters": parameters,
                "labels": [
                    msgspec.to_builtins(label)
                    for label in labels
                    if label.ordered or family(label.name) in families
                ],
            }
        )
    except (TypeError, ValueError):
        return "" if options else "{}"
    return text


class _App:
    """The producer's app, with one task more."""

    def __init__(self, app: Any, task: Any) -> None:
        self._app = app
        self.tasks = ChainMap({task.name: task}, app.tasks)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._app, name)


class _Described(AppContext):
    """The producer's context, as if it had the task and its labels."""

    def __init__(self, ctx: AppContext, name: str, description: Any) -> None:
        app = ctx.app
        task = SimpleNamespace(name=name, **description["options"])
        vars(task).update(
            run=_Body(description["parameters"]),
            backend=app.backend,
            serializer=app.conf.task_serializer,
            ignore_result=False,
            store_errors_even_if_ignored=False,
        )
        super().__init__(_App(app, task))
        labels = {each.name: each for each in msgspec.convert(description["labels"], list[Label])}
        self.settings = replace(ctx.settings, labels={**ctx.settings.labels, **labels})
        self.ledger = ctx.ledger
        self.cache["definition", name] = description["definition"]


class _Body:
    """Has the parameters of a task's function."""

    def __init__(self, parameters: list[Any]) -> None:
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter(name, kind, default=[*default, inspect.Parameter.empty][0])
                for name, kind, *default in parameters
            ]
        )

    def __call__(self) -> None:
        raise NotImplementedError


class _Entry:
    def __init__(self) -> None:
        self.text: bytes | None = None
        self.ctx: AppContext | None = None
        self.is_opaque = False
        self.fresh_until = 0.0


def context_for(ctx: AppContext, name: str, options: Options, call: Call) -> AppContext | None:
    """For a call of a task that this app lacks: a context that has the task, if it is ordered."""
    if (described := _look_up(ctx, name).ctx) is None:
        return None
    own = {option: options[option] for option in OPTION_NAMES if options.get(option) is not None}
    own.pop("within", None)
    serializer = options.get("serializer") or ctx.app.conf.task_serializer
    # A description can be out of date, so it is for a worker to refuse the call.
    with contextlib.suppress(AllotError):
        if is_ordered(described, request_of(described, name, own, call, serializer).request):
            return described
    return None


def may_be_ordered(ctx: AppContext, name: str) -> bool:
    """Whether only a worker can tell that of the calls of a task that this app lacks."""
    return _look_up(ctx, name).is_opaque


def _look_up(ctx: AppContext, name: str) -> _Entry:
    entry: _Entry = ctx.cache.get((_KEY, name)) or ctx.cache.setdefault((_KEY, name), _Entry())
    if (now := time.monotonic()) < entry.fresh_until:
        return entry
    text = _read(ctx, name)
    if text is not None and text != entry.text:
        entry.text, entry.ctx, entry.is_opaque = text, None, not text
        with contextlib.suppress(*_UNREADABLE):
            entry.ctx = _Described(ctx, name, json.loads(text))
    elif entry.text is None:
        with contextlib.suppress(AllotError):
            entry.is_opaque = _has_orders(ctx) and bool(ctx.address)
    entry.fresh_until = now + _FRESH_SECONDS
    return entry


def _read(ctx: AppContext, name: str) -> bytes | None:
    """It does not insist, since the call may be an ordinary one that has no need of this Redis."""
    if time.monotonic() < ctx.cache.get((_KEY,), 0):
        return None
    try:
        with contextlib.closing(ctx.open_ledger(_TIMEOUT, patience=0).client) as client:
            text: bytes | None = client.command("HGET", client.keys(_KEY), name)
    except AllotError:
        ctx.cache[(_KEY,)] = time.monotonic() + _AWAY_SECONDS
        return None
    return text
