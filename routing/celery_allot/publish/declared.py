"""The options that a task carries, and the request that a call of it makes."""

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from celery_allot.model.errors import AllotError, ConfigError
from celery_allot.model.functions import ResourceFunction
from celery_allot.model.request import (
    MAX_LABELS,
    OPTION_NAMES,
    Request,
    build_request,
    check_declared,
    is_templated,
    read_option,
    reads_inside,
    with_returned,
)
from celery_allot.model.tags import read_where
from celery_allot.model.uniqueness import check_unique
from celery_allot.publish import failure, spelling
from celery_allot.publish.arguments import Call, as_received, by_name
from celery_allot.runtime import coroutines, upstream
from celery_allot.runtime.app import AppContext

MAPS = coroutines.MAPS
_NUMBERS = ("grace", "keep_warm", "debounce", "debounce_max", "batch", "keep_failed")
"""The options for which 0 is a value, or else a slip."""
_DEFINING = ("grace", "preemptible", "batch", "batch_wait", "keep_failed")

Options = Mapping[str, Any]


class Resolved(NamedTuple):
    name: str
    """Of the task that will run. A map stands for its inner task."""
    request: Request


def declared_options(ctx: AppContext, name: str) -> Options | None:
    """None for a task that this app does not have."""
    options: Options | None = ctx.cache.get(name)
    if options is None and (task := ctx.app.tasks.get(name)) is not None:
        values = ((option, _option_of(task, option)) for option in OPTION_NAMES)
        given = {
            x: value
            for x, value in values
            if value or (x in _NUMBERS and value is not None and value is not False)
        }
        options = ctx.cache[name] = _implied(task, given) | given
    return options


def _implied(task: Any, given: Options) -> dict[str, Any]:
    implied: dict[str, Any] = {"unique": True} if "debounce" in given else {}
    if upstream.is_async(task):
        resources = given.get("resources")
        tables = resources if isinstance(resources, list | tuple) else [resources]
        has_gpu = any(isinstance(each, Mapping) and "gpu" in each for each in tables)
        implied["run_in"] = "process" if has_gpu or "memory_up_to" in given else "thread"
    return implied


def is_labelled(ctx: AppContext, name: str, options: Options, kwargs: Options | None) -> bool:
    """Whether a call has any of our options: its own, its task's, or those of a map's task."""
    if declared_options(ctx, name) or any(options.get(option) for option in OPTION_NAMES):
        return True
    inner = kwargs.get("task") if kwargs and name in MAPS else None
    return isinstance(inner, Mapping) and is_labelled(
        ctx, inner.get("task", ""), inner.get("options") or {}, None
    )


def is_ordered(ctx: AppContext, request: Request) -> bool:
    return any(ctx.settings.label(label).ordered for label in request.needs)


def _option_of(task: Any, option: str) -> object:
    given = inspect.getattr_static(task, option, None)
    # Read as an attribute, a partial warns in Python 3.13, and is bound from 3.14 on.
    given = given if isinstance(given, partial) else getattr(task, option, None)
    value = read_option(option, {option: given}, {})
    if option != "resources" or not callable(value):
        # A task class may have a method or a property of its own by that name.
        return None if option == "batch" and not isinstance(value, int | float | str) else value
    # Celery makes each keyword of the decorator a class attribute, and so a function a method.
    if inspect.ismethod(value) and value.__self__ is task:
        first = next(iter(inspect.signature(value.__func__).parameters), None)
        value = value if first == "self" else value.__func__
    return ResourceFunction(value, inspect.signature(task.run), task.name)


def definition_of(ctx: AppContext, name: str) -> str:
    """A digest that changes with whatever of the task's own options decides where it runs."""
    digest: str | None = ctx.cache.get(("definition", name))
    if digest is None:
        declared = declared_options(ctx, name) or {}
        if isinstance(given := declared.get("resources", ()), ResourceFunction):
            resources = given.fingerprint()
        elif isinstance(given, list | tuple):
            resources = [str(_written(each)) for each in given]
        else:
            resources = _written(given)
        facts = name, resources, declared.get("one_per_host"), declared.get("on_host")
        text = ascii(facts) + str(declared.get("run_in", ""))
        if where := declared.get("where"):
            text += ascii(read_where(where, f"{name}: where"))
        text += "".join(f" {x}={declared[x]}" for x in _DEFINING if x in declared)
        digest = hashlib.blake2b(text.encode(), digest_size=5).hexdigest()
        ctx.cache["definition", name] = digest
    return digest


def _written(table: object) -> list[str]:
    return sorted(f"{k}={v}" for k, v in table.items()) if isinstance(table, Mapping) else []


def request_of(
    ctx: AppContext, name: str, options: Options, call: Call, serializer: str | None = None
) -> Resolved:
    """`serializer` is the one that the arguments have yet to go through."""
    if name in MAPS:
        return _request_of_map(ctx, name, options, call()[1], serializer)
    request: Request | None = None if options else ctx.cache.get(("request", name))
    if request is None:
        task, declared = ctx.app.tasks.get(name), declared_options(ctx, name) or {}
        if serializer and (_reads_inside(ctx, name) or (options and reads_inside(options))):
            call = as_received(call, serializer)
        given, call = declared, _unpacked(call)
        if callable(function := declared.get("resources")):
            given = with_returned(declared, function(*call()))
        request = build_request(ctx.settings, name, given, options, lambda: by_name(task, call))
        if request.placed:
            _refuse_rate_limit(ctx, task)
        if not options and not is_templated(declared):
            ctx.cache["request", name] = request
    return Resolved(name, request)


def _unpacked(call: Call) -> Call:
    def unpacked() -> tuple[Sequence[Any], Mapping[str, Any]]:
        args, kwargs = call()
        return failure.unpack(args), kwargs

    return unpacked


def _reads_inside(ctx: AppContext, name: str) -> bool:
    if ("reads inside", name) not in ctx.cache:
        ctx.cache["reads inside", name] = reads_inside(declared_options(ctx, name) or {})
    return bool(ctx.cache["reads inside", name])


def registered_requests(ctx: AppContext) -> dict[str, Request]:
    return {name: _check(ctx, name) for name in ctx.app.tasks if declared_options(ctx, name)}


def check_tasks(ctx: AppContext) -> list[AllotError]:
    """The faults in the options of every registered task."""
    faults = []
    for name in sorted(ctx.app.tasks):
        try:
            spelling.check_task(ctx, name)
            if declared_options(ctx, name):
                _check(ctx, name)
        except AllotError as fault:
            faults.append(fault)
    return faults


def _check(ctx: AppContext, name: str) -> Request:
    task, declared = ctx.app.tasks[name], declared_options(ctx, name) or {}
    if "within" in declared:
        raise ConfigError(
            f"{name} has within= among its own options, but a reservation or a lease exists only "
            "at run time. Pass it to apply_async, or to a signature's .set()."
        )
    if isinstance(function := declared.get("resources"), ResourceFunction):
        function.check()
        # Before a worker forks, so that its processes agree even if a constant is changed later.
        definition_of(ctx, name)
    parameters = inspect.signature(task.run).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    request = check_declared(ctx.settings, name, declared, None if takes_any else parameters)
    if request.batching and upstream.gives_a_coroutine(task) and not upstream.is_async(task):
        raise ConfigError(
            f"{name} has batch=, but its base class runs its coroutine. Take that class off: an "
            "async def needs none."
        )
    if request.batching and upstream.has_pydantic(task):
        raise ConfigError(
            f"{name} has batch= and pydantic=True, which would take the whole list for one model. "
            "Validate each argument in the body."
        )
    if request.batching and len(parameters) != 1:
        raise ConfigError(
            f"{name} has batch=, so its one parameter gets a list of the calls' arguments. But it "
            f"has {len(parameters)}. Pass a tuple or a table for each call."
        )
    if "unique" in declared:
        check_unique(declared["unique"], None if takes_any else parameters, name)
    if request.placed:
        _refuse_rate_limit(ctx, task)
    return request


def not_with_batch(name: str, what: str) -> str:
    return f"{name} has batch=, so it does not go with {what}. Use a group."


def _refuse_rate_limit(ctx: AppContext, task: Any) -> None:
    limit = getattr(task, "rate_limit", None)
    if limit and limit != ctx.app.conf.task_default_rate_limit:
        raise ConfigError(
            f"{task.name} has rate_limit={limit!r}, which would make it sit idle on what it holds. "
            f"Give one of its labels a rate instead: {{'rate': {limit!r}}} in allot_labels."
        )


def _request_of_map(
    ctx: AppContext, name: str, options: Options, kwargs: Mapping[str, Any], serializer: str | None
) -> Resolved:
    inner = kwargs.get("task")
    if not isinstance(inner, Mapping) or inner.get("task") not in ctx.app.tasks:
        return Resolved(name, Request())
    if "batch" in (declared_options(ctx, inner["task"]) or {}):
        raise ConfigError(not_with_batch(inner["task"], "Celery's map and chunks"))
    own = inner.get("options") or {}
    merged = {key: own[key] for key in OPTION_NAMES if own.get(key) is not None} | dict(options)
    if all(isinstance(each.get("resources"), Mapping) for each in (own, options)):
        merged["resources"] = {**own["resources"], **options["resources"]}
    items, repeats = list(kwargs.get("it") or ()), 1
    if not is_templated(merged) and not is_templated(declared_options(ctx, inner["task"]) or {}):
        items, repeats = items[:1], len(items)

    # The items run one after another, so the map holds the most that any one needs. But each
    # spends a budget.
    whole: list[Request] = []
    for item in items:
        args = item if name == "celery.starmap" else (item,)
        last = request_of(ctx, inner["task"], merged, lambda: (args, {}), serializer).request  # noqa: B023
        whole = _widened(ctx, whole, last.options, inner["task"], repeats)
    first, *rest = whole or [Request()]
    return Resolved(inner["task"], replace(first, alternatives=tuple(rest)))


def _widened(
    ctx: AppContext, whole: list[Request], options: tuple[Request, ...], name: str, repeats: int
) -> list[Request]:
    """Each of an item's requests, with enough for the items before it too."""
    if whole and len(whole) != len(options):
        raise ConfigError(
            f"The items of this map of {name} have lists of requests of different lengths, but a "
            "map gets one request for them all. Use a group."
        )
    widened = []
    for before, each in zip(whole or [Request()] * len(options), options, strict=True):
        needs = dict(before.needs)
        for label, units in each.needs.items():
            so_far, is_spent = needs.get(label, 0), ctx.settings.label(label).has_budget
            needs[label] = so_far + units * repeats if is_spent else max(so_far, units)
        if len(needs) > MAX_LABELS:
            raise ConfigError(
                f"This map of {name} would hold more than {MAX_LABELS} labels and keys "
                "at once. Use smaller chunks, or a group."
            )
        widened.append(replace(each, needs=needs, sizes=before.sizes | each.sizes))
    return widened
