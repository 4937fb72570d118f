"""The whole cluster, as `allot.status()` returns it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from celery_allot.ledger.views.data import Data, Number, page, table, written
from celery_allot.model.phrases import count, duration

_SHOWN = 20


@dataclass(frozen=True)
class QuotaUse(Data):
    label: str
    size: bool
    limit: Number
    used: Number
    free: Number
    live: bool
    """Whether a quota set live replaces the declared one."""
    held_back: Number
    devices: Mapping[str, Number]
    """Each id, and the share of it in use, from 0 to 1."""


@dataclass(frozen=True)
class HostStatus(Data):
    name: str
    state: str
    """online, draining, drained (and empty), stopping (a warm shutdown) or offline.

    Or silent: not heard from for a lease period, with no other worker there to declare it dead.
    """
    drained: bool
    """Whether it takes no new grants. An offline host stays drained."""
    offline_since: float | None
    """None also for a host that only allot_hosts names."""
    workers: tuple[str, ...]
    running: int
    """Tasks that hold a lease there."""
    quotas: tuple[QuotaUse, ...]


@dataclass(frozen=True)
class CapUse(Data):
    """A cap or a rate. For `tenant:*`, `limit` is each key's and `used` all keys'."""

    label: str
    size: bool
    limit: Number | None
    used: Number
    free: Number | None
    live: bool
    held_back: Number
    rate: str | None
    waiting: int | None
    """Requests in line that ask for it. None for one key."""
    keys: tuple["CapUse", ...] = ()
    """A family's busiest keys, and those with a cap of their own."""


@dataclass(frozen=True)
class WaitGroup(Data):
    """Requests that wait for the same reason."""

    kind: str
    """A key of `model.reasons.KINDS`."""
    summary: str
    count: int
    names: tuple[str, ...]
    since: float | None
    """With the next three, of the request that is first in line."""
    id: str | None
    text: str
    help: str


@dataclass(frozen=True)
class GroupStatus(Data):
    """A gang or a reservation."""

    id: str
    kind: str
    name: str
    """A gang's first task, or who made the reservation."""
    state: str
    """waiting, delayed or held."""
    asks: str
    strategy: str | None
    size: int
    hosts: tuple[str, ...]
    """Once it is held, the host of each member or bundle."""
    since: float
    reason: str | None


@dataclass(frozen=True)
class Status(Data):
    now: float
    running: int
    waiting: int
    """Requests in line; a gang is one."""
    delayed: int
    """Requests whose ETA has not come."""
    recovery_ends: float | None
    """After a Redis restart, when the pause on grants ends at the latest."""
    reasons: tuple[WaitGroup, ...]
    caps: tuple[CapUse, ...]
    groups: tuple[GroupStatus, ...]
    hosts: tuple[HostStatus, ...]
    capped: tuple[str, ...]
    """A sentence for each part that was too large to read whole."""

    def __str__(self) -> str:
        parts = self._head(), self._reasons(), self._caps(), self._groups(), self._hosts()
        return "\n\n".join(filter(None, map(page, (*parts, self.capped))))

    def _head(self) -> Iterator[str]:
        online = sum(host.state not in ("offline", "stopping", "silent") for host in self.hosts)
        hosts = f"{online:,} of {count(len(self.hosts), 'host')} online"
        delayed = f", {self.delayed:,} not yet due" if self.delayed else ""
        yield f"{hosts}, {self.running:,} running, {self.waiting:,} waiting{delayed}"
        if not self.hosts:
            yield "No worker has joined yet. Start one with: celery -A APP worker"
        if self.recovery_ends is not None:
            left = duration(self.recovery_ends - self.now)
            yield f"Redis has restarted. Grants pause until workers report, for {left} at most."

    def _reasons(self) -> Iterator[str]:
        if not self.reasons:
            return
        yield "Waiting"
        width = len(f"{self.reasons[0].count:,}")
        for group in self.reasons[:_SHOWN]:
            names = f" ({', '.join(group.names)})" if group.names else ""
            yield f"  {group.count:>{width},}  {group.summary}{names}"
            margin = " " * (width + 4)
            if group.id and group.since:
                yield f"{margin}First is {group.id}, for {duration(self.now - group.since)}."
            yield from (margin + sentence for sentence in (group.text, group.help) if sentence)
        yield from _rest(len(self.reasons))

    def _caps(self) -> list[str]:
        rows = [
            (
                "  " * (cap is not family) + cap.label,
                *(written(amount, cap.size) for amount in (cap.used, cap.free, cap.limit)),
                "" if cap.waiting is None else f"{cap.waiting:,}",
                _notes(cap, "for each key" * cap.label.endswith(":*"), cap.rate or ""),
            )
            for family in self.caps
            for cap in (family, *family.keys)
        ]
        head = "LABEL", "USED", "FREE", "CAP", "WAITING", ""
        return ["Caps", *table([head, *rows], right=(1, 2, 3, 4))] if rows else []

    def _groups(self) -> Iterator[str]:
        if self.groups:
            yield "Gangs and reservations"
        for group in self.groups[:_SHOWN]:
            where = f" on {', '.join(dict.fromkeys(group.hosts))}" if group.hosts else ""
            title = " ".join(filter(None, (group.kind, group.id, group.name and f"({group.name})")))
            yield f"  {title}: {group.asks}"
            reason = f": {group.reason}" if group.reason else ""
            yield f"    {group.state}{where} for {duration(self.now - group.since)}{reason}"
        yield from _rest(len(self.groups))

    def _hosts(self) -> list[str]:
        rows: list[tuple[str, ...]] = []
        for host in self.hosts:
            if host.state == "offline":
                since = host.offline_since
                note = f"for {duration(self.now - since)}" if since else "named in allot_hosts"
                rows.append(
                    (host.name, host.state, "", "", "", "", note + ", drained" * host.drained)
                )
            for at, use in enumerate(host.quotas):
                shares = ", ".join(f"{each}: {_share(used)}" for each, used in use.devices.items())
                amounts = (written(amount, use.size) for amount in (use.used, use.free, use.limit))
                start = ("", "") if at else (host.name, host.state)
                rows.append((*start, use.label, *amounts, _notes(use, shares and f"ids {shares}")))
        head = "HOST", "STATE", "LABEL", "USED", "FREE", "QUOTA", ""
        return ["Hosts", *table([head, *rows], right=(3, 4, 5))] if rows else []


def _share(used: Number) -> str:
    return {0: "free", 1.0: "in use"}.get(used, f"{used:g} in use")


def _notes(use: CapUse | QuotaUse, *first: str) -> str:
    held = f"{written(use.held_back, use.size)} held back" if use.held_back else ""
    return "; ".join(filter(None, (*first, "set live" * use.live, held)))


def _rest(length: int) -> list[str]:
    return [f"  and {length - _SHOWN:,} more, which --json lists"] if length > _SHOWN else []
