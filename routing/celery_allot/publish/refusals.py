"""Decides which requests can never run, and says why."""

import itertools
import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from celery_allot.ledger import shapes
from celery_allot.ledger.schema.requests import Bundle, Shape
from celery_allot.ledger.schema.sending import Over, Refusal
from celery_allot.model import limits
from celery_allot.model.amounts import UNIT, format_amount
from celery_allot.model.errors import AllotError, LeaseLost, Unschedulable
from celery_allot.model.labels import SLOTS, family
from celery_allot.model.limits.kind import Refused
from celery_allot.model.phrases import count
from celery_allot.model.request import Request, describe_needs
from celery_allot.publish.duplicates import Duplicate
from celery_allot.reports.labels import read_labels
from celery_allot.runtime import blocks, current
from celery_allot.runtime.app import AppContext

logger = logging.getLogger("celery_allot")

_HOSTS_MAX_AGE = 5.0
_REMEMBERED = 4096
_IN_A_BLOCK = "inside a block that", "Ask for it all in the outer block, or leave that first."
_IN_A_TASK = "while its own task", "Give that task no such label, or release it first."


def over_caps(ctx: AppContext, shape: Shape) -> dict[str, Over]:
    """The caps, rates and budgets that the request is above. The ledger has the last word."""
    over: dict[str, Over] = {}
    if shape.alternatives:
        return over  # check_limits sees to them
    for label in {label for bundle in shape.bundles for label in bundle.needs}:
        settings = ctx.settings.label(label).limits
        for kind in limits.MEASURED:
            value = settings.get(kind.setting)
            # A cap of 0 only holds calls up.
            if not value:
                continue
            if kind.counts_starts:
                _warn_once_of_amounts(ctx, shape.bundles[0])
            if (taken := kind.taken_by(_amounts(shape, label))) > kind.whole(value):
                over[f"{kind.name}:{label}"] = Over(amount=taken, cap=kind.whole(value))
    return over


def idle_amounts(ctx: AppContext, who: str, needs: Mapping[str, int]) -> dict[str, str]:
    """A warning for each family of which an amount is asked that no limit looks at."""
    specs = {family(x): ctx.settings.label(x) for x, units in needs.items() if units != UNIT}
    return {
        name: f"{who} asks for an amount of {name} other than 1, but that label has only a rate, "
        "which counts starts whatever their amounts. To limit the amounts, give it a budget in "
        "allot_labels, such as {'budget': '90000/m'}."
        for name, spec in specs.items()
        if "rate" in spec.limits
        and not (spec.has_budget or spec.host_bound or spec.total is not None)
    }


def _warn_once_of_amounts(ctx: AppContext, bundle: Bundle) -> None:
    warned = ctx.cache.setdefault(("warned",), set())
    for name, warning in idle_amounts(ctx, bundle.name or "", bundle.needs).items():
        if bundle.name and (bundle.name, name) not in warned:
            warned.add((bundle.name, name))
            logger.warning("%s", warning)


def _amounts(shape: Shape, label: str) -> list[int]:
    return [bundle.needs[label] for bundle in shape.bundles if label in bundle.needs]


def check_blocks(ctx: AppContext, who: str, needs: Mapping[str, int]) -> None:
    """Refuses to wait for what only the caller's task, or the blocks around it, could give back."""
    held, attempt = blocks.held_up(), current.running.attempt
    in_blocks = set(held)
    held.update(attempt.lease._needs if attempt else {})
    for label in held.keys() & needs.keys():
        wanted = held[label] + needs[label]
        if wanted <= (ctx.settings.label(label).total or wanted):
            continue
        state = read_labels(ctx.views.reader(), [label], ctx.settings.labels)[label]
        if state.cap and wanted > state.cap.whole:
            has, cap = (format_amount(x, state.is_size) for x in (held[label], state.cap.whole))
            where, advice = _IN_A_BLOCK if label in in_blocks else _IN_A_TASK
            raise Unschedulable(
                f"{who} can never be granted {where} holds {has} {label}, of a cap of {cap}. "
                + advice
            )


class Place(NamedTuple):
    """What a member of a group takes in the backlog of one of its labels."""

    label: str
    call: object
    """Its unique key, if it has one."""
    is_delayed: bool


def check_backlogs(ctx: AppContext, places: Collection[Place]) -> None:
    """Refuses a group whole, unless all its calls may wait. A delayed one needs only some room."""
    client = ctx.ledger.client
    states = read_labels(ctx.views.reader(), {x.label for x in places}, ctx.settings.labels)
    bounded = [x for x in places if "max_waiting" in states[x.label].settings]
    keys = list({x.call for x in bounded if isinstance(x.call, str)})
    found = client.commands([("EXISTS", client.keys("unique", key)) for key in keys])
    waiting = set(itertools.compress(keys, found))
    new = [x for x in bounded if x.call not in waiting]
    due = Counter(x.label for x in new if not x.is_delayed)
    for label, calls in Counter(x.label for x in new).items():
        most = states[label].settings["max_waiting"]
        if states[label].waiting + max(due[label], 1) > most:
            who = f"A group with {count(calls, 'call')} for {label}"
            raise limits.KINDS["backlog"].refusal(
                Refused(who, label, (), most, False, ctx.views.app)
            )


def check_caps(ctx: AppContext, who: str, request: Request) -> None:
    """Raises what submitting the request would, and submits nothing."""
    first, *rest = (shapes.bundle(each.needs, each.sizes) for each in request.options)
    check_limits(ctx, who, Shape(kind="task", bundles=[first], alternatives=rest))


def check_gang(ctx: AppContext, members: Sequence[tuple[str, Request]]) -> None:
    """The same for what a gang's members take together."""
    bundles = [shapes.bundle(each.needs, each.sizes) for _, each in members]
    who = f"A gang of {len(members)} ({members[-1][0]})"
    check_limits(ctx, who, Shape(kind="gang", bundles=bundles))


def check_limits(ctx: AppContext, who: str, shape: Shape) -> None:
    """A list of requests is refused only if each of them would be."""
    overs = [(over_caps(ctx, each), each) for each in shape.options]
    if not all(over for over, _ in overs):
        return
    refused = [ctx.ledger.refusal(over, x.packed() if x.within else None) for over, x in overs]
    if all(refused) and refused[0]:
        who = f"No request of {who} can run. The first" if shape.alternatives else who
        raise explain(ctx, who, shape.options[0], refused[0])


def check_hosts(ctx: AppContext, who: str, shape: Shape) -> None:
    """Applies allot_when_unfit."""
    if shape.within:
        return
    if ctx.settings.when_unfit == "raise":
        if reason := ctx.views.fit.never_fits(shape, max_age=_HOSTS_MAX_AGE):
            raise Unschedulable(
                f"{who} {reason}. Start a host that fits, ask for less, or set "
                "allot_when_unfit='wait'."
            )
        return
    seen = ctx.cache.setdefault(("checked against hosts",), set())
    key = (who, *(_demand(ctx, bundle) for bundle in shape.every_bundle))
    if key in seen:
        return
    if len(seen) >= _REMEMBERED:
        seen.clear()
    seen.add(key)
    warned = ctx.cache.setdefault(("warned",), set())
    if who not in warned and (reason := ctx.views.fit.never_fits(shape, max_age=_HOSTS_MAX_AGE)):
        warned.add(who)
        logger.warning("%s %s. It waits for a host that fits.", who, reason)


def explain(ctx: AppContext, who: str, shape: Shape, refused: Refusal) -> AllotError:
    """The error for one of the ledger's refusals."""
    sizes = set(shape.sizes)
    if kind := limits.KINDS.get(refused.why):
        label, app = refused.label, ctx.app.main or "proj"
        return kind.refusal(
            Refused(who, label, _amounts(shape, label), refused.cap, label in sizes, app)
        )
    if refused.why == "duplicate":
        return Duplicate(who, refused.first)
    if refused.why == "closed":
        return Unschedulable(
            f"{who} is sent within a reservation that has been released, or lost with a host. Send "
            "it inside the `with reserve(...)` block, or reserve again if `.is_held` is false."
        )
    if refused.why == "lost":
        return LeaseLost(f"{who} comes from a task that has lost its lease.")
    sizes |= {label for label, spec in ctx.settings.labels.items() if spec.size}
    held = "; ".join(
        f"{describe_needs(_without_slots(each.needs), sizes)} on {each.host}"
        for each in refused.held
    )
    lender = "the lease" if shape.within and shape.within.token else "the reservation"
    asked = " + ".join(describe_needs(each.needs, sizes) for each in shape.bundles)
    asked += "".join(f", or {describe_needs(x.needs, sizes)}" for x in shape.alternatives)
    if len(shape.bundles) > 1:
        asked += f" ({shape.strategy})"
    if any(each.on_host or each.where for each in shape.every_bundle):
        asked += " on the hosts that its on_host or where allows"
    return Unschedulable(
        f"{who} asks for {asked}, which can never fit inside {lender} that it draws on: {held}. "
        "Hold more, ask for less, or send it outside with within=False."
    )


def _demand(ctx: AppContext, bundle: Bundle) -> tuple[object, ...]:
    needs = bundle.needs.items()
    bound = ((family(name), units) for name, units in needs if ctx.settings.label(name).host_bound)
    return bundle.on_host, str((bundle.where, bundle.then)), *bound


def _without_slots(needs: Mapping[str, int]) -> dict[str, int]:
    return {label: units for label, units in needs.items() if label != SLOTS}
