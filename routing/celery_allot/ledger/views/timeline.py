"""Where each task's time went."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from celery_allot.ledger.views.data import Data, Number, page, table, written
from celery_allot.model.phrases import count, duration

_NARROWEST_BAR = 20


@dataclass(frozen=True)
class Phase(Data):
    name: str
    start: float
    seconds: float


@dataclass(frozen=True)
class Attempt(Data):
    """One attempt at a task. Of one that still runs, the lengths are those so far."""

    id: str
    name: str
    outcome: str
    """success, failure, retry, revoked, expired, lost, oom and so on; or granted, or running."""
    host: str | None
    resources: Mapping[str, Number]
    sent: float
    ready: float
    """When it got in line: at its ETA, or after its previous attempt."""
    granted: float | None
    began: float | None
    ended: float | None
    waiting: float
    delivery: float | None
    """From the grant to the start of its body, which includes forking a process."""
    running: float | None
    peak_memory: int | None
    pid: int | None
    error: str | None
    phases: tuple[Phase, ...]

    def __str__(self) -> str:
        spent = [f"waited {duration(self.waiting)}"]
        if self.delivery is not None:
            spent.append(f"{duration(self.delivery)} in delivery")
        if self.running is not None:
            phases = ", ".join(f"{each.name} {duration(each.seconds)}" for each in self.phases[:10])
            spent.append(f"ran {duration(self.running)}" + (f" ({phases})" if phases else ""))
        if self.peak_memory:
            spent.append(f"peak memory {written(self.peak_memory, True)}")
        where = f" on {self.host}" if self.host else ""
        error = f" ({self.error})" if self.error else ""
        return page([f"{self.outcome}{where}{error}: {', '.join(spent)}"])


@dataclass(frozen=True)
class Timeline(Data):
    now: float
    attempts: tuple[Attempt, ...]
    """In the order in which they were granted."""
    capped: tuple[str, ...]
    """A sentence for each part that was too large to read whole."""

    def __str__(self) -> str:
        return self.chart()

    def chart(self, width: int = 120) -> str:
        """A row for each attempt, by host, with a bar that fills what is left of `width`."""
        if not self.attempts:
            return page(["No task is running, and none is in the history.", *self.capped])
        attempts = sorted(self.attempts, key=lambda each: (each.host is None, each.host or ""))
        start = min(each.ready for each in attempts)
        span = max(max(each.ended or self.now for each in attempts) - start, 0.001)
        head = "HOST", "TASK", "ID", "WAITING", "DELIVERY", "RUNNING", "PEAK", "OUTCOME"
        rows = table([head, *map(_row, attempts)], right=(3, 4, 5, 6), indent=0)
        margin = max(map(len, rows)) + 2
        cells = max(width - margin, _NARROWEST_BAR)
        bars = [f"0{duration(span):>{cells - 1}}"]
        bars += [_bar(each, start, span / cells, cells) for each in attempts]
        return page(
            [
                *(row.ljust(margin) + bar for row, bar in zip(rows, bars, strict=True)),
                "",
                ". waiting   - delivery   # running   = a phase",
                f"Median and longest of {count(len(attempts), 'attempt')}:",
                *_summary(attempts),
                *self.capped,
            ]
        )


def _row(attempt: Attempt) -> tuple[str, ...]:
    lengths = attempt.waiting, attempt.delivery, attempt.running
    return (
        attempt.host or "-",
        attempt.name,
        attempt.id[:8],
        *("-" if length is None else duration(length) for length in lengths),
        written(attempt.peak_memory, True),
        attempt.outcome,
    )


def _bar(attempt: Attempt, origin: float, step: float, cells: int) -> str:
    bar = [" "] * cells
    spans = [
        (".", attempt.ready, attempt.waiting),
        ("-", attempt.granted, attempt.delivery),
        ("#", attempt.began, attempt.running),
        *(("=", phase.start, phase.seconds) for phase in attempt.phases),
    ]
    for mark, start, length in spans:
        if start is not None and length is not None:
            first = max(min(round((start - origin) / step), cells - 1), 0)
            # However short a run is, it shows.
            shows = mark == "#" or attempt.granted is None
            last = max(min(round((start + length - origin) / step), cells), first + shows)
            bar[first:last] = mark * (last - first)
    return "".join(bar).rstrip()


def _summary(attempts: Sequence[Attempt]) -> list[str]:
    lengths: dict[str, list[float]] = defaultdict(list)
    for each in attempts:
        stages = ("waiting", each.waiting), ("delivery", each.delivery), ("running", each.running)
        for name, length in (*stages, *((f"phase {x.name}", x.seconds) for x in each.phases)):
            if length is not None:
                lengths[name].append(length)
    rows = [(name, duration(median(all_)), duration(max(all_))) for name, all_ in lengths.items()]
    return table(rows[:13], right=(1, 2))
