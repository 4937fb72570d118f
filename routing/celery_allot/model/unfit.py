"""Requests that the live hosts could not run even when idle."""

from collections.abc import Iterator, Mapping, Sequence

from celery_allot.model import phrases
from celery_allot.model.amounts import format_amount
from celery_allot.model.cluster import Cluster, Host
from celery_allot.model.fit import Spot, Want, fit
from celery_allot.model.labels import SLOTS
from celery_allot.model.plans import Plan
from celery_allot.model.reasons import Obstacle

Held = tuple[str, Mapping[str, int]]
"""A lease's host and needs."""

_BIGGER = "Ask for less, start a worker on a bigger host, or raise a quota."


def too_few_hosts(plan: Plan, cluster: Cluster) -> Obstacle | None:
    """Each host is judged by its ceiling, so that a pause is not taken for a lack."""
    wants = _wants(plan)
    if fit(wants, _spots(cluster.hosts, ()), plan.strategy) is not False:
        return None
    needs = f"needs {phrases.request(plan, hosts_only=True)}"
    known = cluster.hosts
    big = [host for host in known if any(w.fits((host.name, host.ceiling)) for w in wants)]
    offline = [host.name for host in big if not host.online]
    if offline:
        online = len(big) - len(offline)
        text = f"{online} of {phrases.count(len(big), 'known host')} {_is(len(big))} online"
        start = f"Start a worker on {phrases.listing(offline, 'or' if plan.size == 1 else 'and')}."
        if fit(wants, [(host.name, host.ceiling) for host in big], plan.strategy) is False:
            start += " Even then there are too few: add hosts, or ask for less."
        return Obstacle("offline", f"{needs}; {text}", start)
    if not any(host.online for host in known):
        return Obstacle("offline", f"{needs}; no host is online", "Start a worker.")
    for part, _ in plan.groups:
        if not any(part.allows(host.name) for host in known):
            advice = f"Start a worker on a host named {part.on_host}, or change on_host."
            text, gist = f"{needs}; no known host has that name", "no known host matches on_host"
            return Obstacle("offline", text, advice, gist=gist)
    for want in wants:
        allowed = [host for host in known if want.allows(host.name)]
        for label, amount in want.amounts.items():
            best = max(allowed, key=lambda host: host.ceiling.limit(label))
            if (most := best.ceiling.limit(label)) < amount:
                has = f"{format_amount(most, label in plan.sizes)} {label}, on {best.name}"
                text = f"the most that a host has is {has}" if most else f"no host has any {label}"
                return Obstacle("too_big", f"{needs}; {text}", _BIGGER, label, amount - most)
    hosts = phrases.count(len(known), "known host")
    if not big:
        return Obstacle("too_big", f"{needs}; no known host has all of that", _BIGGER)
    advice, gist = "Ask for less, or start workers on more hosts.", "there are too few hosts"
    if plan.strategy == "strict_spread" and len(big) < plan.size:
        text = f"only {len(big)} of {hosts} {_is(len(big))} big enough"
        if len(big) == len(known):
            text = f"only {phrases.count(len(big), 'host')} {_is(len(big))} known"
        return Obstacle("too_big", f"{needs}; {text}", advice, gist=gist)
    without_slots = [Want(_but_slots(w.amounts), w.count, w.allows) for w in wants]
    if fit(without_slots, _spots(known, ()), plan.strategy):
        raise_slots = phrases.command(cluster.app, "set", "slots=N", "--host", "HOST")
        text = f"{needs}; each takes a slot, and there are too few slots"
        return Obstacle(
            "too_big", text, f"Raise them: {raise_slots}", SLOTS, gist="there are too few slots"
        )
    if plan.strategy == "strict_pack":
        return Obstacle("too_big", f"{needs}; no known host is that big", _BIGGER)
    text = f"{needs}; that is more than the {hosts} can hold"
    return Obstacle("too_big", text, advice, gist=gist)


def kept_out_by(plan: Plan, cluster: Cluster, leases: Sequence[Held]) -> str | None:
    """A label of those leases that leaves too little for the request, with all else idle."""
    for label, amount in plan.totals.items():
        cap = cluster.limits[label].ceiling
        if cap is not None and cap - sum(held.get(label, 0) for _, held in leases) < amount <= cap:
            return label
    wants = _wants(plan)
    labels = {label for want in wants for label in want.amounts}
    suspects = sorted(labels & {label for _, held in leases for label in held}, key=SLOTS.__eq__)
    if not suspects or fit(wants, _spots(cluster.hosts, leases), plan.strategy) is not False:
        return None
    if fit(wants, _spots(cluster.hosts, ()), plan.strategy) is False:
        return None
    for label in suspects:
        alone = [(host, {label: held.get(label, 0)}) for host, held in leases]
        if fit(wants, _spots(cluster.hosts, alone), plan.strategy) is False:
            return label
    return suspects[0]


def never_fits(plan: Plan, cluster: Cluster, without: Held | None) -> str | None:
    if obstacle := too_few_hosts(plan, cluster):
        return obstacle.text
    if without is None:
        return None

    def words(amount: int, label: str) -> str:
        return format_amount(amount, label in plan.sizes)

    host, held = without
    for label, amount in plan.totals.items():
        cap, mine = cluster.limits[label].ceiling, held.get(label, 0)
        if cap is not None and amount > cap - mine:
            text = f"needs {words(amount, label)} {label}; the cap is {words(cap, label)}"
            return text + (f", and the caller holds {words(mine, label)} of it" if mine else "")
    if short := kept_out_by(plan, cluster, [without]):
        return (
            f"needs {phrases.request(plan, hosts_only=True)}; the caller holds "
            f"{words(held[short], short)} {short} on {host}, and the rest is not enough"
        )
    return None


def _wants(plan: Plan) -> list[Want]:
    return [Want(part.own, count, part.allows) for part, count in plan.groups]


def _spots(hosts: Sequence[Host], leases: Sequence[Held]) -> Iterator[Spot]:
    for host in hosts:
        if host.online:
            account = host.ceiling
            for where, held in leases:
                account = account.taking(held) if where == host.name else account
            yield host.name, account


def _but_slots(amounts: Mapping[str, int]) -> dict[str, int]:
    return {label: amount for label, amount in amounts.items() if label != SLOTS}


def _is(number: int) -> str:
    return "is" if number == 1 else "are"
