"""Keeps totals of the history by minute, hour and day. No other Python knows how they are kept.

A bucket is the hash `totals:<seconds>:<start>:<group>`, from names to Totals. Its group is `task`,
`label` or a family. Whoever folds writes the totals and how far they go in one step, and only if
nobody else has since, so each attempt counts once.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import asdict

from celery_allot.ledger import history
from celery_allot.ledger.client import Client
from celery_allot.ledger.reader import Reader, intact
from celery_allot.ledger.schema.base import raw
from celery_allot.ledger.schema.history import Bucket, Fold, Folded, HistoryEntry, Totals
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.amounts import to_number
from celery_allot.model.labels import ONE_PER_HOST, family

MINUTE, HOUR, DAY = 60, 3600, 86400
KEPT = {MINUTE: DAY, HOUR: DAY, DAY: 35 * DAY}
"""For how long the buckets of each length are."""
_RECORDS_A_STEP = 2000
_LABELS_A_RECORD = 64
# Below this, the CPU time of a call says more about its start than about its work.
_LONG_ENOUGH = 0.2


class Span(NamedTuple):
    length: int
    start: int

    def name(self, group: str) -> str:
        return f"{self.length}:{self.start}:{group}"


_ByMinute = defaultdict[tuple[int, str, str], Totals]


def fold(client: Client) -> int | None:
    """Takes one step. Returns how many entries are left, or None if there were none."""
    page, minutes = history.read(client), _ByMinute(Totals)
    to = page.head.after + len(page.entries)
    for _, alike in groupby(page.numbered(), _kind):
        numbers, entries = zip(*alike, strict=True)
        _count(entries, minutes)
        if len(minutes) > _RECORDS_A_STEP:
            to = numbers[-1]
            break
    if to == page.head.folded:
        return None
    reader, buckets = Reader(client), defaultdict[tuple[Span, str], dict[str, Totals]](dict)
    for (start, group, name), totals in minutes.items():
        for length, kept in KEPT.items():
            if (span := Span(length, start - start % length)).start + length + kept > _now(reader):
                add(buckets[span, group].setdefault(name, Totals()), totals)
    call, parts = Fold(**asdict(page.head), to=to, buckets=[]), list[bytes]()
    reads = [("HMGET", _key(reader, *bucket), *map(raw, x)) for bucket, x in buckets.items()]
    for ((span, group), names), stored in zip(buckets.items(), reader.many(reads), strict=True):  # type: ignore[arg-type]
        kept = span.start + span.length + KEPT[span.length] - _now(reader)
        call.buckets.append(Bucket(name=span.name(group), count=len(names), kept=kept))
        for (name, totals), packed in zip(names.items(), stored, strict=True):
            before = next(intact([packed], Totals), Totals()) if packed else Totals()
            parts += raw(name), add(before, totals).encode()
    is_done = Folded.decode(client.run("fold", call, *parts)).is_done
    return page.head.ended - (to if is_done else page.head.folded)


def catch_up(client: Client) -> None:
    """With all that has ended so far, though more may end meanwhile."""
    least = math.inf
    while (left := fold(client)) and (left < least or left > history.PAGE):
        least = left


def spans(reader: Reader, seconds: float) -> list[Span]:
    """As few as cover that long until now: from a whole minute, or past a day from midnight."""
    now, found = _now(reader), []
    unit = MINUTE if seconds <= DAY else DAY
    start = int(now - seconds) // unit * unit
    while start <= now:
        found.append(Span(max(x for x in KEPT if start % x == 0), start))
        start += found[-1].length
    return found


def read(reader: Reader, of: list[Span], group: str) -> Iterator[tuple[Span, str, Totals]]:
    sizes = reader.many([("HLEN", _key(reader, span, group)) for span in of])
    for span in (span for span, size in zip(of, sizes, strict=True) if size):
        for name, packed in reader.table(f"totals:{span.name(group)}")[0].items():
            yield from ((span, name, totals) for totals in intact([packed], Totals))


def add(to: Totals, more: Totals) -> Totals:
    to.calls, to.failed, to.waited = (
        to.calls + more.calls,
        to.failed + more.failed,
        to.waited + more.waited,
    )
    to.ran, to.cpu_seconds = to.ran + more.ran, to.cpu_seconds + more.cpu_seconds
    to.longest_wait = max(to.longest_wait, more.longest_wait)
    to.peak_memory, to.peak_cpu = (
        max(to.peak_memory, more.peak_memory),
        max(to.peak_cpu, more.peak_cpu),
    )
    to.asked_memory = max(to.asked_memory, more.asked_memory)
    to.asked_cpu = max(to.asked_cpu, more.asked_cpu)
    to.batched += more.batched
    to.sizes += (label for label in more.sizes if label not in to.sizes)
    _add_amounts(to.held, more.held, 1)
    _add_amounts(to.spent, more.spent, 1)
    return to


def _add_amounts(to: dict[str, float], amounts: Mapping[str, float], times: float) -> None:
    for label, amount in amounts.items():
        known = label if label in to or len(to) < _LABELS_A_RECORD else family(label)
        to[known] = to.get(known, 0) + amount * times


def _kind(numbered: tuple[int, HistoryEntry]) -> tuple[object, ...]:
    """Entries that agree in this go to the same records."""
    entry = numbered[1]
    minute, request = entry.ended // SECOND // MINUTE, (entry.needs, entry.shape, entry.sizes)
    return minute, entry.name, request, entry.given_back, entry.waited_for


def _count(entries: Sequence[HistoryEntry], minutes: _ByMinute) -> None:
    """They are of one kind. What each held is spread over its run. All else counts at its end."""
    first = entries[0]
    minute, sizes, asked = first.ended // SECOND // MINUTE * MINUTE, first.sizes, first.asked
    held = {label: to_number(units, label in sizes) for label, units in first.needs.items()}
    calls = failed = batched = all_waited = waited = 0
    spent, seconds = defaultdict[str, float](int), defaultdict[int, float](int)
    given_back = []
    for entry in entries:
        calls, failed = calls + entry.calls, failed + entry.failed
        batched, wait = batched + entry.batch_done, entry.waited
        all_waited, waited = all_waited + wait + entry.batch_waited, max(waited, wait)
        for label, units in entry.settled.items() if entry.spends else ():
            spent[label] += to_number(units, label in sizes)
        if granted := (entry.granted or 0) / SECOND:
            for start, length in _by_minute(granted, entry.ended / SECOND):
                seconds[start] += length
            for label, each in entry.given_back.items():
                amount = to_number(each.amount, label in sizes)
                given_back.append((label, amount, _by_minute(granted, each.since / SECOND)))
        if (report := entry.report) and report.ran is not None:
            totals, cpu = minutes[minute, "task", entry.name], report.cpu or 0
            totals.ran, totals.cpu_seconds = totals.ran + report.ran, totals.cpu_seconds + cpu
            totals.peak_memory = max(totals.peak_memory, entry.peak_memory or 0)
            totals.asked_memory = max(totals.asked_memory, entry.needs.get("memory", 0))
            totals.asked_cpu = max(totals.asked_cpu, held.get("cpu", 0))
            if report.ran > _LONG_ENOUGH:
                totals.peak_cpu = max(totals.peak_cpu, cpu / report.ran)
    keys = [label for label in asked if ":" in label]
    amounts = wide = held, dict(spent)
    if keys:
        wide = by_family(held), by_family(spent)
    rows = [("task", first.name, wide), *(("label", x, wide) for x in set(map(family, asked)))]
    rows += ((family(key), key, amounts) for key in keys if family(key) != ONE_PER_HOST)
    for group, name, (its_held, its_spent) in rows:
        totals = minutes[minute, group, name]
        totals.calls, totals.failed = totals.calls + calls, totals.failed + failed
        totals.sizes += (x for x in map(family, sizes) if x not in totals.sizes)
        for label, amount, its_seconds in given_back:
            shown = label if ":" in group else family(label)
            for start, length in its_seconds if group != "label" or name == shown else ():
                _add_amounts(minutes[start, group, name].held, {shown: amount}, length)
        if group == "label":
            totals.batched += batched
            its_held, its_spent = _only(its_held, name), _only(its_spent, name)
        else:
            _wait(totals, all_waited, waited)
        if its_spent:
            _add_amounts(totals.spent, its_spent, 1)
        for start, length in seconds.items():
            _add_amounts(minutes[start, group, name].held, its_held, length)
    if first.waited_for:
        _wait(minutes[minute, "label", family(first.waited_for)], all_waited, waited)


def _wait(totals: Totals, in_all: int, longest: int) -> None:
    totals.waited += in_all / SECOND
    totals.longest_wait = max(totals.longest_wait, longest / SECOND)


def _only(amounts: Mapping[str, float], label: str) -> dict[str, float]:
    return {label: amounts[label]} if label in amounts else {}


def by_family(amounts: Mapping[str, float]) -> dict[str, float]:
    sums = defaultdict[str, float](int)
    for label, amount in amounts.items():
        sums[family(label)] += amount
    return sums


def _by_minute(start: float, end: float) -> list[tuple[int, float]]:
    """Before the last day, a whole day goes under its first minute."""
    parts = []
    while start < end:
        length = MINUTE if end - start < 2 * DAY else DAY
        first = int(start) // length * length
        parts.append((first, min(end, first + length) - start))
        start = first + length
    return parts


def _key(reader: Reader, span: Span, group: str) -> bytes:
    return reader.key("totals", span.name(group))


def _now(reader: Reader) -> int:
    return reader.now // SECOND
