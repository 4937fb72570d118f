"""Use against limit, for each host and each cap."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.hosts import Host, Worker
from celery_allot.ledger.schema.lines import with_followers
from celery_allot.ledger.schema.requests import NOWHERE
from celery_allot.model.amounts import to_number
from celery_allot.model.labels import ANY_SLOTS, ONE_PER_HOST, family
from celery_allot.model.settings import Settings
from celery_allot.reports.data import seconds
from celery_allot.reports.hosts import HostStatus, QuotaUse
from celery_allot.reports.labels import LabelState, read_labels, stored_labels
from celery_allot.reports.read_hosts import LiveQuotas, fault, quiet_after, read_leases, running
from celery_allot.reports.status import CapUse
from celery_allot.reports.windows import window_uses

MOST_KEYS = 10
MOST_OWN_KEYS = 200
_MOST_PERMITS = 2000


def read_host_statuses(reader: Reader, hosts: Sequence[Host]) -> tuple[HostStatus, ...]:
    workers = reader.records("workers", (x for host in hosts for x in host.workers), Worker)
    live = LiveQuotas(reader, (host.name for host in hosts))
    tasks = running(reader, hosts)
    return tuple(
        _host_status(x, workers, live.on(x.name), tasks[x.name], reader.now) for x in hosts
    )


def _host_status(
    host: Host, every_worker: Mapping[str, Worker], live: Collection[str], tasks: int, now: int
) -> HostStatus:
    workers = [every_worker[x] for x in host.workers if x in every_worker]
    silent = workers and all(now - x.heard > quiet_after(x.period) for x in workers)
    keys = [x for x in host.used if x not in host.quota and family(x) in host.quota]
    labels = [
        label
        for label, quota in host.quota.items()
        if label != ONE_PER_HOST and (quota or label in live or label in host.used)
    ]
    labels += heapq.nlargest(MOST_KEYS, sorted(keys), key=host.used.__getitem__)
    labels.sort(key=lambda label: (label in ANY_SLOTS, label))
    return HostStatus(
        name=host.name,
        state="silent" if silent else _state(host, tasks),
        drained=host.drained,
        tags=host.tags,
        offline_since=seconds(host.offline_since) if host.offline_since else None,
        has_left=host.has_left and not host.workers,
        workers=tuple(sorted(worker.name for worker in workers)),
        running=tasks,
        quotas=tuple(_quota_use(host, label, label in live) for label in labels)
        if host.workers
        else (),
        fault=fault(host),
        stall=min((x.stall for x in host.workers.values() if x.stall), default=None),
        silent_for=seconds(now - max(x.heard for x in workers)) if silent else None,
        lapsed=bool(silent) and all(now - x.heard > x.period for x in workers),
    )


def _state(host: Host, tasks: int) -> str:
    if not host.online:
        return "stopping" if host.workers else "offline"
    if host.drained:
        return "draining" if tasks or host.used else "drained"
    return "online" if host.open else "backed_off"


def _quota_use(host: Host, label: str, is_live: bool) -> QuotaUse:
    size = label in host.sizes or family(label) in host.sizes
    set_on = label if label in host.quota else family(label)
    limit, used, busy = host.quota[set_on], host.used.get(label, 0), host.busy.get(label, {})
    kept = (each for worker in host.workers.values() for each in worker.kept.items())
    holds = with_followers(host.hold)
    return QuotaUse(
        kept=to_number(sum(x for what, x in kept if what.partition(":")[0] == label), size),
        label=label,
        size=size,
        limit=to_number(limit, size),
        used=to_number(used, size),
        free=to_number(max(limit - used, 0), size),
        live=is_live,
        held_back=to_number(sum(each.needs.get(label, 0) for each in holds), size),
        devices={each: to_number(busy.get(each, 0), False) for each in host.ids.get(set_on, ())},
    )


def read_caps(
    reader: Reader,
    settings: Settings,
    hosts: Sequence[Host],
    waiting: Mapping[str, int],
    held_up: Mapping[tuple[str, str], int] | None = None,
) -> tuple[tuple[CapUse, ...], bool]:
    """Every label with a cap or a rate, and whether there were too many labels to read."""
    stored, cut = stored_labels(reader)
    used: Counter[str] = Counter()
    for host in hosts:
        used.update(host.used)
    for permit in read_leases(reader, [Host(name=NOWHERE)], _MOST_PERMITS)[0]:
        used.update(permit.needs)
    named = {*stored, *settings.labels}
    families: dict[str, set[str]] = defaultdict(set)
    for label in named | used.keys():
        families[family(label)].add(label)
    shown = {
        name: heapq.nsmallest(
            MOST_KEYS + min(len((keys - {name}) & named), MOST_OWN_KEYS),
            keys - {name},
            key=lambda x: (x not in named, -used[x], x),
        )
        for name, keys in families.items()
    }
    every = [label for name in shown for label in (name, *shown[name])]
    states = read_labels(reader, every, settings.labels)
    caps = []
    for name in sorted(shown):
        whole, *each_key = (cap_use(x, states[x], used[x]) for x in (name, *shown[name]))
        keys = tuple(filter(_binds, each_key))
        if keys or _binds(whole):
            of_keys = to_number(sum(used[label] for label in families[name]), whole.size)
            total = of_keys if name.endswith(":*") else whole.used
            windows = (
                replace(x, waiting=(held_up or {}).get((x.kind, name), 0)) for x in whole.windows
            )
            whole = replace(whole, windows=tuple(windows))
            caps.append(replace(whole, used=total, waiting=waiting.get(name, 0), keys=keys))
    return tuple(caps), cut or any((keys & named) - {x, *shown[x]} for x, keys in families.items())


def keys_with_own_cap(reader: Reader, name: str) -> list[str]:
    """For a family whose cap is set live."""
    keys = [key for key in stored_labels(reader)[0] if key != name == family(key)]
    return [
        key for key, x in read_labels(reader, keys, {}).items() if x.cap and x.cap.set_on != name
    ]


def _binds(cap: CapUse) -> bool:
    return cap.limit is not None or bool(cap.windows)


def cap_use(label: str, state: LabelState, used: int = 0) -> CapUse:
    cap, size, windows = state.cap, state.is_size, tuple(window_uses(label, state))
    used = cap.used if cap else used
    is_one = not label.endswith(":*")
    holds = with_followers(cap.hold) if cap else []
    return CapUse(
        label=label,
        size=size,
        limit=to_number(cap.whole, size) if cap else None,
        used=to_number(used, size),
        free=to_number(max(cap.whole - used, 0), size) if cap and is_one else None,
        live=bool(cap and cap.set_on),
        held_back=to_number(sum(each.amount for each in holds), size),
        rate=next((each.text for each in windows if each.kind == "rate"), None),
        windows=windows,
        waiting=None,
        ordered=state.is_ordered,
    )
