"""Gangs and every_host. Celery flattens and unrolls groups, so each member carries its place."""

from collections.abc import Iterable, Mapping
from typing import Any

from celery import group, signature

from celery_allot.ledger import shapes
from celery_allot.ledger.schema.requests import Shape, Strategy
from celery_allot.model.errors import ConfigError, Unschedulable
from celery_allot.model.request import OPTION_NAMES, describe_needs, gang_in_a_thread
from celery_allot.model.wording import did_you_mean, show
from celery_allot.publish.declared import declared_options, not_with_batch, request_of
from celery_allot.publish.header import GANG_OPTION, PINNED_OPTION
from celery_allot.publish.submit import new_uid
from celery_allot.runtime.app import app_context

MAX_MEMBERS = 1024


def gang(signatures: Iterable[Any], strategy: str = "strict_spread") -> Any:
    """A group whose members all start, or none does. It fails as a whole."""
    check_strategy(strategy, "gang")
    if isinstance(signatures, group):
        signatures = signatures.tasks
    if isinstance(signatures, Mapping | str) or not isinstance(signatures, Iterable):
        raise ConfigError(f"gang() takes a list of signatures, not {show(signatures)}.")
    members = [_one_task(each, "A gang's member") for each in signatures]
    if not 0 < len(members) <= MAX_MEMBERS:
        raise ConfigError(
            f"A gang has from 1 to {MAX_MEMBERS} members, but this one has {len(members)}."
        )
    if any(each.options.get("within") != members[0].options.get("within") for each in members):
        raise ConfigError("A gang's members differ in within=, but it draws on one lender or none.")
    place = {"id": new_uid(), "size": len(members), "strategy": strategy}
    ctx = app_context(members[0].app)
    for name in {member.task for member in members}:
        if (declared_options(ctx, name) or {}).get("run_in") == "thread":
            raise ConfigError(gang_in_a_thread(name))
        if "batch" in (declared_options(ctx, name) or {}):
            raise ConfigError(not_with_batch(name, "a gang"))
    placed = [
        each.set(**{GANG_OPTION: place | {"rank": rank}}) for rank, each in enumerate(members)
    ]
    return group(placed, app=members[0].app)


def every_host(signature: Any) -> Any:
    """A group with one run on each host that is live now and fits the task."""
    task = _one_task(signature, "every_host()'s argument")
    ctx = app_context(task.app)
    if ctx.app.conf.task_always_eager:
        return group([task], app=ctx.app)
    options = {name: task.options[name] for name in OPTION_NAMES if name in task.options}
    name, request = request_of(ctx, task.task, options, lambda: (task.args, task.kwargs))
    routing = {"queue": getattr(ctx.app.tasks.get(name), "queue", None)} | task.options
    routing = {"queue": routing["queue"]} if routing["queue"] else {}
    route = ctx.app.amqp.router.route(routing, name, task.args, task.kwargs)
    place = {"queue": route["queue"].name, "on_host": request.on_host, "where": request.where}
    bundles = [shapes.bundle(x.needs, x.sizes, name=name, **place) for x in request.options]
    hosts = sorted({host for bundle in bundles for host in ctx.views.fit.hosts_for(bundle)})
    if not hosts:
        raise Unschedulable(
            f"every_host({name}) found no live host for it, with "
            f"{describe_needs(request.needs, request.sizes)}. "
            + ctx.views.fit.shortfall(Shape.of(bundles[0]))
        )
    runs = [task.clone().set(on_host=host, **{PINNED_OPTION: True}) for host in hosts]
    return group(runs, app=ctx.app)


def check_strategy(strategy: object, what: str) -> Strategy:
    if strategy not in shapes.STRATEGIES:
        raise ConfigError(
            f"{what}: the strategy {show(strategy)} is not known."
            f"{did_you_mean(str(strategy), shapes.STRATEGIES)} "
            f"Use one of {', '.join(shapes.STRATEGIES)}."
        )
    return strategy


def _one_task(given: object, what: str) -> Any:
    if not isinstance(given, Mapping) or "task" not in given:
        raise ConfigError(f"{what} is {show(given)}. Pass a signature, such as task.s(1).")
    if given.get("subtask_type"):
        raise ConfigError(f"{what} is a {given['subtask_type']}. Pass one task's signature.")
    return signature(given).clone()
