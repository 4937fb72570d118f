"""Finds placed tasks by label, name, state and host."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from celery_allot.ledger import backlog, failures
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.base import Packed
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.schema.tasks import Task
from celery_allot.model.errors import ConfigError
from celery_allot.model.host_patterns import matching
from celery_allot.model.labels import ANY_SLOTS, family, storable
from celery_allot.model.phrases import count, duration, listing
from celery_allot.model.settings import Settings
from celery_allot.model.wording import did_you_mean, show
from celery_allot.reports.data import Data, Number, numbers, page, ready_at, seconds, table
from celery_allot.reports.requests import asks
from celery_allot.reports.timeline import titled

STATES = ("running", "waiting", "delayed", "failed")
"""The last is listed only when it is asked for."""

_shape = lru_cache(maxsize=1024)(Shape.decode)


@dataclass(frozen=True)
class TaskFilter:
    """A task must match every part that is given. Only one that runs is on a host."""

    label: str | None = None
    task: str | None = None
    state: str | None = None
    host: str | None = None
    merged: bool = False
    """Whether to take also the calls that only wait for another's outcome."""

    @classmethod
    def of(
        cls, label: object = None, task: object = None, state: object = None, host: object = None
    ) -> "TaskFilter":
        """From what a user gave. `task` is a task or its name."""
        given = {"label": label, "task": getattr(task, "name", task), "state": state, "host": host}
        parts: dict[str, str] = {}
        for part, value in given.items():
            if value and isinstance(value, str):
                parts[part] = storable(value, "The filter") if part == "label" else value
            elif value is not None:
                # Taken for no filter, a variable that was left empty would match every task.
                raise ConfigError(f"The {part} to look for is {show(value)}. Give its name.")
        if state not in (None, *STATES):
            raise ConfigError(
                f"{show(state)} is not a state.{did_you_mean(state, STATES)} "
                f"Write {listing(STATES, 'or')}."
            )
        return cls(**parts, merged=False)

    def takes_labels(self, labels: Iterable[str]) -> bool:
        return self.label is None or any(self.label in (x, family(x)) for x in labels)

    def takes_shape(self, shape: Shape) -> bool:
        return any(
            self.task in (None, bundle.name) and self.takes_labels(bundle.needs)
            for bundle in shape.every_bundle
        )

    def takes(self, record: Task, state: str) -> bool:
        if self.state not in (None, state) or self.task not in (None, record.name):
            return False
        if record.into and not self.merged:
            return False
        if self.host and not (_runs(record) and matching([self.host], record.host or "")):
            return False
        shape = _shape(record.shape)
        # Of several requests, one that runs has only that which it was granted.
        is_decided = record.needs and shape.alternatives
        return self.takes_labels(record.needs) if is_decided else self.takes_shape(shape)

    def __str__(self) -> str:
        parts = ("the label", self.label), ("the name", self.task), ("the host", self.host)
        return listing([f"{part} {value}" for part, value in parts if value])


@dataclass(frozen=True)
class PlacedTask(Data):
    id: str
    name: str
    state: str
    """waiting, delayed (until its ETA) or running."""
    asks: str
    resources: Mapping[str, Number]
    host: str | None
    since: float
    """When it was granted; or else when it got in line, or was sent."""
    eta: float | None
    rank: int | None
    """In its gang."""
    shadow: str | None
    error: str | None = None
    """Of one that has failed. `since` is then when."""


class Found(NamedTuple):
    record: Task
    state: str
    gang: Task | None

    def placed(self) -> PlacedTask:
        record, shape = self.record, _shape(self.record.shape)
        needs = record.needs or shape.bundles[0].needs
        eta = (self.gang or record).eta if self.state == "delayed" else None
        return PlacedTask(
            id=record.id,
            name=record.name,
            state=self.state,
            asks=_asks(record.shape),
            resources=numbers({k: v for k, v in needs.items() if k not in ANY_SLOTS}, record.sizes),
            host=record.host if _runs(record) else None,
            since=seconds(
                record.left or (_runs(record) and record.granted) or ready_at(self.gang or record)
            ),
            eta=eta and seconds(eta),
            rank=record.rank,
            shadow=record.shadow,
            error=(record.ending.error or record.ending.why) if record.ending else None,
        )


def _runs(record: Task) -> bool:
    """In a lease of its own, or in that of its batch."""
    return bool(record.needs or record.leader)


@lru_cache(maxsize=1024)
def _asks(shape: Packed) -> str:
    return asks(_shape(shape))


def scan_tasks(reader: Reader, settings: Settings, wanted: TaskFilter) -> Iterator[Found]:
    """Each once, in no order. It goes by the records, so a change of state hides none."""
    if wanted.state == "failed":
        kept = failures.oldest_first(reader)
        yield from (Found(each, "failed", None) for each in kept if wanted.takes(each, "failed"))
        return
    words = [x for x in (wanted.task, (wanted.label or "").removesuffix("*")) if x]
    seen: set[str] = set()
    for records in backlog.records(reader, words):
        for found in with_states(reader, records):
            if found.record.uid not in seen and wanted.takes(found.record, found.state):
                seen.add(found.record.uid)
                yield found
    # Only now, since tasks may still wait for a label that has left the settings.
    if wanted.label and not seen:
        settings.label(wanted.label)


def with_states(reader: Reader, records: Iterable[Task]) -> Iterator[Found]:
    """Those that are tasks, and have not ended."""
    tasks = [x for x in records if x.kind == "task" and x.state != "ending"]
    related = reader.tasks(uid for x in tasks if (uid := x.gang or x.leader))
    for task in tasks:
        gang = related.get(task.gang or "")
        if leader := related.get(task.leader or ""):
            task.host, task.granted = leader.host, leader.granted
        is_delayed = (gang or task).state == "delayed"
        yield Found(
            task,
            "running" if _runs(task) else "delayed" if is_delayed else "waiting",
            gang,
        )


@dataclass(frozen=True)
class TaskList(Data):
    now: float
    tasks: tuple[PlacedTask, ...]
    """Those that run, then those that wait, then the delayed; each the oldest first."""
    total: Mapping[str, int]
    """How many match in each state, listed or not."""

    def __str__(self) -> str:
        rows = [
            (
                x.id,
                titled(x.name, x.shadow),
                x.state,
                x.host or "-",
                duration(self.now - x.since),
                x.error or x.asks,
            )
            for x in self.tasks
        ]
        last, matches = (
            "ERROR" if self.total.get("failed") else "ASKS FOR",
            sum(self.total.values()),
        )
        head = "ID", "TASK", "STATE", "HOST", "FOR", last
        if not matches:
            return "No placed task matches."
        rest = f" The first {len(rows):,} are listed." if len(rows) < matches else ""
        return page([*table([head, *rows], (4,), indent=0), "", f"{tally(self.total)}.{rest}"])


def tally(total: Mapping[str, int]) -> str:
    """Such as "5 tasks: 2 running and 3 waiting"."""
    parts = [f"{total[state]:,} {state}" for state in STATES if total.get(state)]
    return count(sum(total.values()), "task") + (f": {listing(parts)}" if parts else "")


def list_tasks(reader: Reader, settings: Settings, wanted: TaskFilter, most: int) -> TaskList:
    total = dict.fromkeys(STATES if wanted.state == "failed" else STATES[:-1], 0)

    def place(found: Found) -> tuple[int, int]:
        total[found.state] += 1
        record = found.record
        return STATES.index(
            found.state
        ), record.token if record.needs else record.origin or record.seq

    first = heapq.nsmallest(most, scan_tasks(reader, settings, wanted), key=place)
    return TaskList(seconds(reader.now), tuple(each.placed() for each in first), total)


def last_failed(reader: Reader, most: int) -> TaskList:
    tasks = tuple(Found(each, "failed", None).placed() for each in failures.newest(reader, most))
    return TaskList(seconds(reader.now), tasks, {"failed": failures.count(reader)})
