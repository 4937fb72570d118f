"""Figures from records, and summaries of repeated figures."""

import statistics
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from benchmarks.records import Record


class Summary(NamedTuple):
    median: float
    low: float
    high: float
    runs: int


def summarise(values: Sequence[float]) -> Summary:
    return Summary(statistics.median(values), min(values), max(values), len(values))


def rate(records: Sequence[Record]) -> float:
    """Tasks a second, from the first start to the last end."""
    return len(records) / (max(r.end for r in records) - min(r.start for r in records))


def gaps(records: Sequence[Record]) -> list[float]:
    """Seconds from each task's end to the next one's start."""
    in_order = sorted(records, key=lambda record: record.start)
    return [after.start - before.end for before, after in pairwise(in_order)]


def peak(spans: Iterable[tuple[Record, int]]) -> int:
    """The largest sum of amounts that were held at one time."""
    steps = sorted(s for r, amount in spans for s in ((r.start, amount), (r.end, -amount)))
    held = most = 0
    for _, change in steps:
        held += change
        most = max(most, held)
    return most
