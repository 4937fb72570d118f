"""The keys of a family, the deepest backlog first."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

from celery_allot.ledger import backlog
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.hosts import Host
from celery_allot.ledger.schema.lines import Line
from celery_allot.ledger.schema.requests import NOWHERE
from celery_allot.model.errors import ConfigError
from celery_allot.model.labels import family
from celery_allot.model.phrases import count, duration
from celery_allot.model.settings import Settings
from celery_allot.model.wording import did_you_mean, show
from celery_allot.reports import in_use
from celery_allot.reports.data import Data, Number, page, ready_at, seconds, table, written
from celery_allot.reports.labels import read_labels
from celery_allot.reports.read_hosts import read_hosts, read_leases
from celery_allot.reports.requests import labels_of
from celery_allot.reports.windows import WindowUse, read_pauses


@dataclass(frozen=True)
class KeyUse(Data):
    label: str
    waiting: int
    """Requests in line; a gang is one."""
    running: int
    cap: Number | None
    size: bool
    live: bool
    """Whether its cap is set live."""
    paused: bool
    since: float | None
    """When its oldest waiting request got in line."""
    windows: tuple[WindowUse, ...] = ()

    @property
    def spending(self) -> list[str]:
        return [
            f"{x.kind} {written(x.used or 0, self.size and x.kind == 'budget')} / {x.text}"
            for x in self.windows
        ]


@dataclass(frozen=True)
class KeyRanking(Data):
    now: float
    family: str
    keys: tuple[KeyUse, ...]
    total: int
    """How many keys have tasks, a pause or a cap of their own."""
    capped: tuple[str, ...]
    """A sentence for each part that was too large to read whole."""

    def __str__(self) -> str:
        if not self.keys:
            return page([f"No task waits for a key of {self.family}, and none holds one."])
        rows = [
            (
                key.label,
                *(f"{key.waiting:,}", f"{key.running:,}", written(key.cap, key.size)),
                duration(self.now - key.since) if key.since else "-",
                "; ".join(key.spending + ["paused"] * key.paused + ["set live"] * key.live),
            )
            for key in self.keys
        ]
        head = "KEY", "WAITING", "RUNNING", "CAP", "OLDEST WAIT", ""
        rest = f" The first {len(rows):,} are listed." if len(rows) < self.total else ""
        lines = table([head, *rows], right=(1, 2, 3, 4), indent=0)
        return page([*lines, "", f"{count(self.total, 'key')}.{rest}", *self.capped])


def families(settings: Settings) -> list[str]:
    return sorted({family(x) for x in settings.labels if ":" in x} - {"one_per_host:*"})


def read_keys(
    reader: Reader, settings: Settings, name: str, most: int, most_read: int | None = None
) -> KeyRanking:
    """`name` is `tenant` or `tenant:*`, or empty for the family with the deepest backlog.

    `most_read` bounds the lines, and the leases, that are read.
    """
    known = families(settings)
    if known and not name:
        name = max(known, key=backlog.counts(reader).__getitem__)
    name = name if ":" in name else f"{name}:*"
    if name not in known:
        raise ConfigError(
            f"{show(name)} is not a family of keys.{did_you_mean(name, known)} "
            f"allot_labels declares {', '.join(known) or 'none, such as tenant:*'}."
        )
    lines = {line.id: line for line in islice(backlog.every_line(reader, name[:-1]), most_read)}
    lengths = backlog.lengths(reader, lines)
    waiting, oldest = Counter[str](), dict[str, Line]()
    for line, length in zip(lines.values(), lengths, strict=True):
        for key in (x for x in labels_of(line.shape) if family(x) == name):
            waiting[key] += length
            oldest[key] = min(oldest.get(key, line), line, key=lambda each: each.seq)

    hosts = [host for host in read_hosts(reader) if name in map(family, host.used)]
    leases, more_leases = read_leases(reader, [*hosts, Host(name=NOWHERE)], most_read)
    holders = (lease for lease in leases if lease.name or lease.holder_id)
    running = Counter(x for lease in holders for x in lease.needs if family(x) == name)

    paused = {x.label for x in read_pauses(reader) if family(x.label) == name}
    every = {*waiting, *running, *paused, *in_use.keys_with_own_cap(reader, name)} - {name}
    ages = {key: line.seq for key, line in oldest.items()}
    first = sorted(every, key=lambda x: (-waiting[x], ages.get(x, 0), -running[x], x))[:most]
    heads = backlog.heads(reader, (oldest[key] for key in first if key in oldest))
    keys = []
    for key, state in read_labels(reader, first, settings.labels).items():
        cap = in_use.cap_use(key, state)
        head = heads.get(oldest[key].id) if key in oldest else None
        since = seconds(ready_at(head)) if head else None
        limit = cap.limit, cap.size, cap.live, state.is_paused
        keys.append(KeyUse(key, waiting[key], running[key], *limit, since, cap.windows))
    is_cut = more_leases or len(lines) == most_read
    note = "Too many keys are in use to read them all here. `allot keys` ranks every one."
    return KeyRanking(seconds(reader.now), name, tuple(keys), len(every), (note,) * is_cut)
