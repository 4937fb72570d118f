"""Everything that stands in a request's way, the most telling first."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from celery_allot.model import phrases
from celery_allot.model.amounts import format_amount
from celery_allot.model.cluster import Cluster
from celery_allot.model.host_obstacles import host_obstacles
from celery_allot.model.labels import ONE_PER_HOST, SLOTS, family
from celery_allot.model.plans import Plan
from celery_allot.model.reasons import FULL, HOLD_BACK_HELP, Obstacle, lowered_to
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
    parent = _parent(plan, cluster) if plan.parents and not unfit else None
    if parent:
        yield parent
    on_hosts = () if unfit else host_obstacles(plan, cluster)
    for each in chain(_caps(plan, cluster), _rates(plan, cluster), on_hosts):
        # Waiting for the other holders of what the parent holds would not help.
        if not (parent and each.kind in FULL and each.subject == parent.subject):
            yield each


def _parent(plan: Plan, cluster: Cluster) -> Obstacle | None:
    held = [(each.host, each.needs) for each in plan.parents]
    label = kept_out_by(plan, _as_in_force(plan, cluster), held)
    if label is None:
        return None
    parent = next(each for each in plan.parents if label in each.needs)
    what = f"holds {format_amount(parent.needs[label], label in plan.sizes)} {label}"
    if label == SLOTS:
        what = "holds a slot"
    elif family(label) == ONE_PER_HOST:
        what = f"is the one {label.partition(':')[2]}"
    return Obstacle(
        "parent",
        f"its own parent, {parent.title}, {what} on {parent.host}, so it cannot start before "
        "that task ends",
        "If the parent waits for it, neither ever ends. Send it with within=current_lease().",
        label,
    )


def _as_in_force(plan: Plan, cluster: Cluster) -> Cluster:
    """Only the hosts that would take the request, and each limit as it is set now."""
    hosts = [
        replace(host, ceiling=host.account.empty)
        for host in cluster.hosts
        if not host.drained and any(cluster.serves(host, p.task, p.queue) for p, _ in plan.groups)
    ]
    limits = {x: replace(cluster.limits[x], ceiling=cluster.limits[x].total) for x in plan.totals}
    return replace(cluster, hosts=hosts, limits=limits)


def _caps(plan: Plan, cluster: Cluster) -> Iterator[Obstacle]:
    for label, amount in plan.totals.items():
        limit, size = cluster.limits[label], label in plan.sizes
        if limit.total is None:
            continue
        free = limit.total - limit.used
        needs, cap, used, left, short = (
            format_amount(units, size)
            for units in (amount, limit.total, limit.used, free, amount - free)
        )
        start = f"needs {needs} {label}"
        enough = phrases.at_least(limit.used + amount, size)
        raise_it = phrases.command(cluster.app, "set", f"{label}={enough}")
        if amount > limit.total:
            kind, text, advice = "above_cap", f"the cap is {cap}", f"Raise it: {raise_it}"
            gist = None
            if limit.live and (limit.ceiling is None or amount <= limit.ceiling):
                kind, text = "paused", f"the cap is set live to {cap}"
                gist = lowered_to(label, limit.total)
                advice = f"Undo that: {phrases.command(cluster.app, 'reset', limit.live)}"
            yield Obstacle(kind, f"{start}; {text}", advice, label, amount - limit.total, gist=gist)
        elif amount > free:
            text = f"{start}; the cap is {cap}, with {used} in use, so it is {short} short"
            advice = f"Wait for a holder to end, or raise the cap: {raise_it}"
            yield Obstacle("cap", text, advice, label, amount - free)
        elif (hold := limit.hold) and plan.yields_to(hold) and amount > free - hold.needs[label]:
            text = f"{start}; the {left} free under the cap is held back for an older request"
            yield Obstacle("hold_back", text, HOLD_BACK_HELP, label, line=hold.line)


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
