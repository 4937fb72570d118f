"""Finds requests a page at a time, at a cost that does not grow with the backlog."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from celery_allot.ledger import backlog
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.tasks import Task
from celery_allot.model import phrases
from celery_allot.model.errors import ConfigError
from celery_allot.model.host_patterns import matching
from celery_allot.model.labels import family
from celery_allot.model.reasons import KINDS
from celery_allot.model.settings import Settings
from celery_allot.model.wording import show
from celery_allot.reports.data import Data, page, ready_at, seconds, table
from celery_allot.reports.history import last_error
from celery_allot.reports.lines import explain_lines, faces
from celery_allot.reports.read_hosts import read_hosts, read_leases, running
from celery_allot.reports.read_why import read_why
from celery_allot.reports.requests import asks
from celery_allot.reports.tasks import TaskFilter
from celery_allot.reports.timeline import titled

MOST_A_PAGE = 200
_DELAYED_A_STEP = 1000
_MOST_RECORDS = 5000
# Lines, timers or what runs, the cursor of their scan, and how many of that step's matches to skip.
_CURSOR = re.compile(r"([ltr])-([0-9]{1,19})-([0-9]{1,12})")


@dataclass(frozen=True)
class WaitingTask(Data):
    id: str
    """What `why` takes. For a gang, that of its first member: revoking it ends the gang."""
    name: str
    kind: str
    """task, gang or reservation."""
    asks: str
    since: float
    reason: str
    """A key of `model.reasons.KINDS`; or its state, if it does not wait."""
    summary: str
    behind: str | None = None
    """Of an ordered key: the id of the call that comes first."""
    error: str | None = None
    """Of that call itself, if it is a retry."""


@dataclass(frozen=True)
class WaitingPage(Data):
    now: float
    tasks: tuple[WaitingTask, ...]
    next: str | None
    """The cursor of the next page. A page can be short, or empty, and still have one."""

    def __str__(self) -> str:
        rows = [
            (task.id, task.name, phrases.duration(self.now - task.since), task.summary)
            for task in self.tasks
        ]
        return page(table(rows, indent=0) or ["No waiting task was found."])


@dataclass(frozen=True)
class Counted(Data):
    total: Mapping[str, int]
    """By state. A gang that waits counts once."""
    is_partial: bool
    """Whether there was too much to read, so that there may be more."""


def filter_of(settings: Settings, search: str, state: str = "", host: str = "") -> TaskFilter:
    """For one search box, which takes a label or a task's name."""
    # A key may end in a space.
    search = search.lstrip() if ":" in search else search.strip()
    is_label = search in settings.labels or family(search) in settings.labels
    label, task = (search, None) if is_label else (None, search or None)
    return TaskFilter.of(label, task, state or None, host or None)


def by_id(reader: Reader, settings: Settings, task_id: str) -> WaitingPage:
    """The one task with this id or short id, whatever its state."""
    why = read_why(reader, settings, task_id)
    summary = f"{why.state} on {phrases.listing(why.hosts)}" if why.hosts else why.state
    reason = (why.reasons[0].kind, why.reasons[0].summary) if why.reasons else (why.state, summary)
    what = why.name or "", why.kind or "task", why.asks or "", why.since or why.now
    return WaitingPage(why.now, (WaitingTask(why.id, *what, *reason),) * bool(why.kind), None)


class Finder:
    def __init__(
        self, reader: Reader, settings: Settings, wanted: TaskFilter, reason: str = ""
    ) -> None:
        self._reader, self._settings = reader, settings
        self._filter, self._reason = wanted, reason
        self._is_narrow = bool(wanted.label or wanted.task or wanted.host)

    def page(self, cursor: str | None, limit: int, states: Collection[str]) -> WaitingPage:
        at, limit = _CURSOR.fullmatch(cursor or "l-0-0"), min(max(limit, 1), MOST_A_PAGE)
        if at is None:
            raise ConfigError(f"{show(cursor)} is not a page's cursor. Start from the first page.")
        wanted = self._filter
        if wanted == TaskFilter(wanted.label) and wanted.label and not self._reason:
            skip = int(at[3])
            if records := backlog.sequence(self._reader, wanted.label, skip, limit + 1):
                after = f"l-0-{skip + limit}" if records[limit:] else None
                tasks = self._in_order(wanted.label, records[:limit])
                return WaitingPage(seconds(self._reader.now), tuple(tasks), after)
        parts = {
            "l": ("waiting", self._in_line, not wanted.host),
            "t": ("delayed", self._delayed, not wanted.host and self._wanted("eta", KINDS["eta"])),
            "r": ("running", self._running, not self._reason),
        }
        tasks = []
        scan, skip, after = int(at[2]), int(at[3]), None
        for state, read, applies in list(parts.values())[list(parts).index(at[1]) :]:
            if applies and state in states and wanted.state in (None, state) and after is None:
                found, after = read(scan, skip, limit - len(tasks))
                tasks += found
            scan = skip = 0
        return WaitingPage(seconds(self._reader.now), tuple(tasks), after)

    def count(self) -> Counted:
        """In each state, whichever the filter names."""
        reader, wanted = self._reader, replace(self._filter, state=None)
        if not self._is_narrow:
            total = {
                "waiting": backlog.counts(reader)[""],
                "delayed": backlog.delayed_count(reader),
                "running": running(reader, read_hosts(reader)).total(),
            }
            return Counted(total, False)
        leases, more_leases = self._leases(wanted)
        if wanted.host:
            return Counted({"running": len(leases)}, more_leases)
        lines, more_lines = backlog.scan_lines(reader, 0, wanted.takes_shape)
        uids, more_timers = backlog.scan_delayed(reader)
        delayed = reader.tasks(uids[:_MOST_RECORDS]).values()
        total = {
            "waiting": sum(backlog.lengths(reader, (x.id for x in lines))),
            "delayed": sum(wanted.takes_shape(record.request) for record in delayed),
            "running": len(leases),
        }
        return Counted(
            total, bool(more_leases or more_lines or more_timers or uids[_MOST_RECORDS:])
        )

    def _in_order(self, key: str, records: Sequence[Task]) -> list[WaitingTask]:
        reader = self._reader
        first = faces(reader, backlog.sequence(reader, key, 0, 1) or records[:1])[0][0]
        reasons = [("ordered", KINDS["ordered"].format(key))] * len(records)
        tasks = [replace(x, behind=first) for x in self._tasks(records, reasons)]
        if tasks[0].id == first and (own := by_id(reader, self._settings, first).tasks):
            tasks[0] = replace(own[0], error=last_error(reader, records[0]))
        return tasks

    def _leases(self, wanted: TaskFilter) -> tuple[list[Task], bool]:
        hosts = (x for x in read_hosts(self._reader) if matching([wanted.host or "*"], x.name))
        leases, more = read_leases(self._reader, hosts, _MOST_RECORDS)
        return [x for x in leases if x.kind == "task" and wanted.takes(x, "running")], more

    def _running(self, _scan: int, skip: int, limit: int) -> tuple[list[WaitingTask], str | None]:
        leases = self._leases(self._filter)[0]
        some = leases[skip : skip + limit]
        tasks = self._tasks(some, [("running", f"running on {x.host}") for x in some])
        return tasks, f"r-0-{skip + limit}" if len(leases) > skip + limit else None

    def _in_line(self, scan: int, skip: int, limit: int) -> tuple[list[WaitingTask], str | None]:
        reader = self._reader
        records, more = backlog.scan_lines(reader, scan, self._filter.takes_shape)
        lines = explain_lines(reader, self._settings, records)
        found: list[Task] = []
        reasons: list[tuple[str, str]] = []
        passed = 0
        for part, length, obstacle in lines:
            if not self._wanted(obstacle.kind, obstacle.summary):
                continue
            first, last = max(skip - passed, 0), min(skip + limit - passed, length) - 1
            if first <= last:
                some = backlog.between(reader, part.line, part.first + first, part.first + last)
                found += some
                reasons += [(obstacle.kind, obstacle.summary)] * len(some)
            passed += length
        tasks = self._tasks(found, reasons)
        if passed > skip + limit:
            return tasks, f"l-{scan}-{skip + limit}"
        return tasks, f"l-{more}-0" if more else None

    def _delayed(self, scan: int, skip: int, limit: int) -> tuple[list[WaitingTask], str | None]:
        uids, more = backlog.scan_delayed(self._reader, scan)
        some = uids[skip : skip + (_DELAYED_A_STEP if self._is_narrow and limit else limit)]
        records, found = self._reader.tasks(some), []
        for uid in some:
            skip += 1
            record = records.get(uid)
            if record and record.state == "delayed" and self._filter.takes_shape(record.request):
                found.append(record)
                if len(found) == limit:
                    break
        tasks = self._tasks(found, [("eta", KINDS["eta"])] * len(found))
        if skip < len(uids):
            return tasks, f"t-{scan}-{skip}"
        return tasks, f"t-{more}-0" if more else None

    def _tasks(
        self, records: Sequence[Task], reasons: Sequence[tuple[str, str]]
    ) -> list[WaitingTask]:
        return [
            WaitingTask(
                face[0],
                titled(face[1], record.shadow),
                record.kind,
                asks(record.request),
                seconds((record.needs and record.granted) or ready_at(record)),
                *reason,
            )
            for record, face, reason in zip(
                records, faces(self._reader, records), reasons, strict=True
            )
        ]

    def _wanted(self, kind: str, summary: str) -> bool:
        return self._reason in ("", kind, summary)
