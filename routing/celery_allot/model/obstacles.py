"""Everything that stands in a request's way, the most telling first."""

from collections.abc import Iterator

from celery_allot.model import phrases
from celery_allot.model.amounts import format_amount
from celery_allot.model.cluster import Cluster
from celery_allot.model.host_obstacles import host_obstacles
from celery_allot.model.labels import SLOTS
from celery_allot.model.plans import Plan
from celery_allot.model.reasons import Obstacle
from celery_allot.model.unfit import kept_out_by, too_few_hosts


def obstacles(plan: Plan, cluster: Cluster) -> Iterator[Obstacle]:
    """Lazy, so that a caller who takes only the first does not pay for a look at every host."""
    if cluster.recovery_ends is not None:
        left = phrases.duration((cluster.recovery_ends - cluster.now) / 1e6)
        text = "Redis has restarted, and nothing is granted until workers report what they hold"
        yield Obstacle("recovery", text, f"Wait: that takes {left} more at most.")
    if any(host.online for host in cluster.hosts):
        missing = [label for label in plan.totals if not cluster.limits[label].declared]
        for label in missing:
            advice = "Add it to the workers' allot_labels, and restart them."
            yield Obstacle("undeclared", f"no worker declares the label {label}", advice, label)
        if missing:
            return
    unfit = too_few_hosts(plan, cluster)
    if unfit:
        yield unfit
    elif plan.parents:
        yield from _parent(plan, cluster)
    yield from _caps(plan, cluster)
    yield from _rates(plan, cluster)
    if not unfit:
        yield from host_obstacles(plan, cluster)


def _parent(plan: Plan, cluster: Cluster) -> Iterator[Obstacle]:
    label = kept_out_by(plan, cluster, [(each.host, each.needs) for each in plan.parents])
    if label is None:
        return
    parent = next(each for each in plan.parents if label in each.needs)
    held = f"{format_amount(parent.needs[label], label in plan.sizes)} {label}"
    yield Obstacle(
        "parent",
        f"its own parent, {parent.title}, holds {'a slot' if label == SLOTS else held} "
        f"on {parent.host}, so it cannot start before that task ends",
        "If the parent waits for it, neither ever ends. Send it with within=current_lease().",
        label,
    )


def _caps(plan: Plan, cluster: Cluster) -> Iterator[Obstacle]:
    for label, amount in plan.totals.items():
        limit = cluster.limits[label]
        if limit.total is None:
            continue
        free = max(limit.total - limit.used, 0)
        needs, cap, left, short, enough = (
            format_amount(units, label in plan.sizes)
            for units in (amount, limit.total, free, amount - free, limit.used + amount)
        )
        start = f"needs {needs} {label}"
        raise_it = phrases.command("set", f"{label}={enough}")
        if amount > limit.total:
            kind, text, advice = "above_cap", f"the cap is {cap}", f"Raise it: {raise_it}"
            if limit.live and amount <= (limit.ceiling or amount):
                kind, text = "paused", f"the cap is set live to {cap}"
                advice = f"Undo that: {phrases.command('reset', limit.live)}"
            yield Obstacle(kind, f"{start}; {text}", advice, label, amount - limit.total)
        elif amount > free:
            text = f"{start}; {left} of the cap of {cap} is free, {short} short"
            advice = f"Wait for a holder to end, or raise the cap: {raise_it}"
            yield Obstacle("cap", text, advice, label, amount - free)
        elif (hold := limit.hold) and plan.yields_to(hold) and amount > free - hold.needs[label]:
            text = f"{start}; the {left} free under the cap is held back for an older request"
            advice = "Wait: that one goes first, so that it does not starve."
            yield Obstacle("hold_back", text, advice, label, line=hold.line)


def _rates(plan: Plan, cluster: Cluster) -> Iterator[Obstacle]:
    for label, starts in plan.starts.items():
        limit = cluster.limits[label]
        if limit.rate is None or limit.starts + starts <= limit.rate[0]:
            continue
        text, advice = f"{label} allows {phrases.rate(*limit.rate)}", "Wait, or raise its rate"
        if starts > limit.rate[0]:
            text, advice = f"{text}, but the gang makes {starts} at once", "Raise its rate"
        elif limit.next_start is None:
            text += ", and tasks that are starting have taken them"
        else:
            text += (
                f"; the next is free in {phrases.duration((limit.next_start - cluster.now) / 1e6)}"
            )
        yield Obstacle("rate", text, f"{advice} in allot_labels.", label)
