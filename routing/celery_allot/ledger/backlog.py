"""Finds the requests that wait, in line or for their ETA. No other Python knows how they are kept.

Each read is short however much waits.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from random import Random
from typing import NamedTuple

from celery_allot.ledger.client import Client
from celery_allot.ledger.reader import PAGE, R, Reader, flat, intact
from celery_allot.ledger.runs import StoredRun
from celery_allot.ledger.schema.base import raw, text
from celery_allot.ledger.schema.lines import Line
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.shapes import line_id, varied_line
from celery_allot.ledger.transitions import TASKS_A_CALL
from celery_allot.model.labels import SLOTS, family

LINES_A_SCAN = 1000
LINES_A_SAMPLE = 1500
_LINE_PAGES = 200
_TIMER_PAGES = 100
_WAIT_SETS_AN_INDEX = 150
_DUE_TIMERS = 500
_TIES_A_HOST = 8
_VARIED_CALLS, _VARIED_CALLS_A_LINE = 1500, 3


class Waiting(NamedTuple):
    """Requests of one shape."""

    shape: Shape
    length: int
    weight: int = 1
    """How many lines it stands for."""
    line: Line | None = None
    """None for requests whose ETA has come, but which no worker has yet put in line."""
    is_behind: bool = False
    """Whether others of their line come first."""

    @property
    def is_refused_by_hosts(self) -> bool:
        return bool(self.line and (self.line.wait_set or "").startswith("host"))


class Summary(NamedTuple):
    waiting: list[Waiting]
    """In the order in which the ledger serves them."""
    delayed: int
    is_sample: bool


def has_lines(client: Client) -> bool:
    return bool(client.command("EXISTS", client.keys("lines")))


def counts(reader: Reader) -> Counter[str]:
    """Label family to the requests in line that ask for it, and '' to all of them."""
    found = Counter[str]()
    for families, number in reader.table("waiting")[0].items():
        found.update(dict.fromkeys(("", *families.split("\n")), int(number)))
    return found


def delayed_count(reader: Reader) -> int:
    return int(reader.fields("counters", ["delayed"]).get("delayed", 0))


def find(reader: Reader, ids: Iterable[str]) -> list[Task]:
    """The latest submission with each id, whether it waits or not."""
    return list(reader.tasks(map(text, reader.fields("ids", ids).values())).values())


def records(reader: Reader, words: Collection[str]) -> Iterator[Iterable[Task]]:
    """Pages of the submissions, in any state, that mention all the words. One may come twice."""
    return _containing(reader, "tasks", Task, words)


def messages(reader: Reader, tasks: Iterable[Task]) -> dict[str, bytes]:
    """By submission."""
    return reader.fields("messages", (task.uid for task in tasks), page=1)


def line_of(task: Task) -> str:
    return task.line or line_id(raw(task.shape))


def lines(reader: Reader, ids: Iterable[str]) -> dict[str, Line]:
    return reader.records("lines", ids, Line)


def line(reader: Reader, id: str | None) -> Line | None:
    return reader.record("lines", id, Line)


def every_line(reader: Reader, *words: str) -> Iterator[Line]:
    """Those that mention all the words, in no order. One may come twice."""
    for page in _containing(reader, "lines", Line, words):
        yield from page


def scan_lines(
    reader: Reader, cursor: int = 0, wanted: Callable[[Shape], bool] = lambda _shape: True
) -> tuple[list[Line], int]:
    """Some lines, oldest first, and the cursor of the rest, which is 0 when there is none."""
    found: dict[str, Line] = {}
    for _ in range(_LINE_PAGES):
        cursor, items = reader.client.command("HSCAN", reader.key("lines"), cursor, "COUNT", PAGE)
        found |= {each.id: each for each in intact(items[1::2], Line) if wanted(each.shape)}
        if not int(cursor) or len(found) >= LINES_A_SCAN:
            break
    return sorted(found.values(), key=lambda each: each.precedence), int(cursor)


def lengths(reader: Reader, ids: Iterable[str], up_to: Task | None = None) -> list[int]:
    """Of these lines. With `up_to`, only what got its place no later than that counts."""
    last = up_to.seq if up_to else "+inf"
    return reader.many([("ZCOUNT", reader.key("line", id), "-inf", last) for id in ids])


def heads(reader: Reader, of: Iterable[Line]) -> dict[str, Task]:
    """The first request of each, by the line's id."""
    ids = {each.head: each.id for each in of}
    return {ids[uid]: task for uid, task in reader.tasks(ids).items()}


def head(reader: Reader, of: Line) -> Task | None:
    return heads(reader, [of]).get(of.id)


def between(reader: Reader, id: str, first: int, last: int) -> list[Task]:
    """The requests of a line at these ranks, from 0, and between them."""
    uids = reader.client.command("ZRANGE", reader.key("line", id), first, last)
    return [task for task in reader.tasks(map(text, uids)).values() if task.state == "waiting"]


def sequence(reader: Reader, key: str, skip: int, most: int) -> list[Task]:
    """Requests of an ordered key, in their order."""
    uids = reader.client.command("ZRANGE", reader.key("sequence", key), skip, skip + most - 1)
    return list(reader.tasks(map(text, uids)).values())


def oldest_first(reader: Reader, ids: Iterable[str]) -> Iterator[Collection[Task]]:
    """All the requests of these lines, a few at a time."""
    merged = heapq.merge(*(_places(reader, id) for id in ids))
    while some := [uid for _, uid in islice(merged, TASKS_A_CALL)]:
        yield reader.tasks(some).values()


def place(
    reader: Reader, of: Line, task: Task, like: Iterable[Line]
) -> tuple[int, int, int] | None:
    """Its position from 1, the line's length, and how many lines wait before it for the same.

    Those of `like` that were set apart from the same line count as one with it.
    """
    key, wait_set = reader.key("line", of.id), reader.key("wait_set", of.wait_set or "")
    rank, length, ahead = reader.many(
        [("ZRANK", key, raw(task.uid)), ("ZCARD", key), ("ZRANK", wait_set, of.id)]
    )
    if rank is None:
        return None
    whole = of.varies and varied_line(of.shape)
    kin = {x.id: x for x in like if x.varies and x.id != of.id and varied_line(x.shape) == whole}
    position = rank + 1 + sum(lengths(reader, kin, up_to=task))
    ahead = (ahead or 0) - sum(
        x.wait_set == of.wait_set and x.order < of.order for x in kin.values()
    )
    return position, max(length + sum(lengths(reader, kin)), position), max(ahead, 0)


def scan_delayed(reader: Reader, cursor: int = 0) -> tuple[list[str], int]:
    """Some submissions that wait for their ETA, soonest first, and the cursor of the rest."""
    due: dict[str, float] = {}
    for _ in range(_TIMER_PAGES):
        cursor, items = reader.client.command(
            "ZSCAN", reader.key("timers"), cursor, "MATCH", "eta:*", "COUNT", PAGE
        )
        due |= {
            text(name).removeprefix("eta:"): float(at)
            for name, at in zip(items[::2], items[1::2], strict=True)
        }
        if not int(cursor):
            break
    return sorted(due, key=due.__getitem__), int(cursor)


def tied_shapes(reader: Reader, hosts: Iterable[str]) -> Iterator[Shape]:
    """Of some of the requests that name each of these hosts. See lua/scheduler/ties.lua."""
    key = reader.key("ties")
    reads = [
        ("ZRANGEBYLEX", key, raw(f"({x}\n"), raw(f"({x}\v"), "LIMIT", 0, _TIES_A_HOST)
        for x in hosts
    ]
    ties = [text(x).split("\n")[1].partition(":") for found in reader.many(reads) for x in found]
    in_line = lines(reader, (id for kind, _, id in ties if kind == "line"))
    tasks = reader.tasks(id for kind, _, id in ties if kind == "eta")
    yield from (each.shape for each in in_line.values())
    yield from intact({raw(task.shape) for task in tasks.values()}, Shape)


def summary(reader: Reader, labels: Iterable[str]) -> Summary:
    """All that waits. Of very many lines it reads a sample, so its cost is bounded."""
    total, delayed = reader.client.command("HLEN", reader.key("lines")), delayed_count(reader)
    is_sample = total > LINES_A_SAMPLE
    found = _sample(reader, labels, total) if is_sample else [(x, 1) for x in _some(reader)]
    counted = zip(found, lengths(reader, (each.id for each, _ in found)), strict=True)
    waiting = [Waiting(x.shape, n, weight, x) for (x, weight), n in counted if n and weight]
    waiting, some_are_unread = by_amounts(reader, waiting, _VARIED_CALLS)
    waiting = _with_runs(reader, waiting)
    due, due_is_sample = _due(reader) if delayed else ([], False)
    later = delayed - sum(each.length * each.weight for each in due)
    in_order = sorted(waiting, key=lambda x: x.line.precedence if x.line else ()) + due
    return Summary(in_order, max(later, 0), is_sample or some_are_unread or due_is_sample)


def _with_runs(reader: Reader, waiting: list[Waiting]) -> list[Waiting]:
    """A run has only a few chunks in line, which stand for all that its items will need."""
    needed = Counter[bytes]()
    for stored, state in StoredRun.every(reader.client):
        for chunk, count in stored.unmade_chunks() if state.unfinished else ():
            needed[Shape.decode(chunk.shape).encode()] += count
    if not needed:
        return waiting
    return [x._replace(length=max(x.length, needed.pop(x.shape.encode(), 0))) for x in waiting]


def by_amounts(reader: Reader, lines: Sequence[Waiting], most: int) -> tuple[list[Waiting], bool]:
    """A line whose amounts vary has only the least of them. This gives those of its calls instead.

    It reads about `most` calls, and a few of each line. Also returns whether that was a sample.
    """
    varied = {x.line.id: x for x in lines if x.line and x.line.varies}
    total = sum(x.length for x in varied.values())
    samples = {
        id: _stand_ins(x.length, max(most * x.length // max(total, 1), _VARIED_CALLS_A_LINE))
        for id, x in varied.items()
    }
    places = [(id, rank) for id, ranks in samples.items() for rank in ranks]
    found = reader.many([("ZRANGE", reader.key("line", id), rank, rank) for id, rank in places])
    uids = {at: text(uid[0]) for at, uid in zip(places, found, strict=True) if uid}
    tasks, pieces = reader.tasks(uids.values()), []
    for each in lines:
        if not (each.line and each.line.varies):
            pieces.append(each)
            continue
        ranks, shapes = samples[each.line.id], Counter[str]()
        for rank, length in ranks.items():
            if task := tasks.get(uids.get((each.line.id, rank), "")):
                shapes[task.shape] += length
        pieces += (
            each._replace(shape=Shape.decode(packed), length=length, is_behind=at > 0)
            for at, (packed, length) in enumerate(shapes.items())
        )
        # The only call that a host could run may not be in the sample.
        if unread := each.length - sum(ranks.values()):
            pieces.append(each._replace(length=unread, is_behind=True))
    return pieces, len(places) < total


def _stand_ins(length: int, most: int) -> dict[int, int]:
    """Ranks, each with how many it stands for. A sample has the head, and leaves one out."""
    if length <= most:
        return dict.fromkeys(range(length), 1)
    sizes, draw = list(_split(length - 2, most - 1)), Random(0).randrange
    starts = accumulate(sizes, initial=1)
    return {0: 1} | {start + draw(size): size for start, size in zip(starts, sizes, strict=False)}


def _containing(
    reader: Reader, name: str, kind: type[R], words: Collection[str]
) -> Iterator[Iterable[R]]:
    wanted = list(map(raw, words))
    for items in reader.pages("HSCAN", name):
        yield intact([x for x in items[1::2] if all(word in x for word in wanted)], kind)


def _places(reader: Reader, id: str) -> Iterator[tuple[float, str]]:
    key, start = reader.key("line", id), "-inf"
    options = "+inf", "WITHSCORES", "LIMIT", 0, TASKS_A_CALL
    while page := flat(reader.client.command("ZRANGEBYSCORE", key, start, *options)):
        yield from zip(map(float, page[1::2]), map(text, page[::2]), strict=True)
        start = f"({float(page[-1]):.0f}"


def _some(reader: Reader, most: int = 2 * LINES_A_SAMPLE) -> list[Line]:
    return list({each.id: each for each in islice(every_line(reader), most)}.values())


def _sample(reader: Reader, labels: Iterable[str], total: int) -> list[tuple[Line, int]]:
    """Each wait set is sampled apart, so that one gang is seen among 100,000 keys.

    Scans go by hash, which is as good as random and gives the same sample each time.
    """
    indexes = [
        ("ZRANGE", reader.key("index", x), 0, _WAIT_SETS_AN_INDEX - 1) for x in (SLOTS, "any")
    ]
    names = [text(name) for found in reader.many(indexes) for name in found]
    # With no worker up, what a limit held up may have come free unnoticed.
    names += (f"cap:{label}" for label in labels if family(label) == label)
    counted = reader.many([("ZCARD", reader.key("wait_set", name)) for name in names])
    sizes = {name: count for name, count in zip(names, counted, strict=True) if count}

    weights: dict[str, int] = {}
    share = max(LINES_A_SAMPLE // 2 // max(len(sizes), 1), 1)
    for name, size in sizes.items():
        ids = (text(x) for page in reader.pages("ZSCAN", f"wait_set:{name}") for x in page[::2])
        some = list(dict.fromkeys(islice(ids, share)))
        weights |= zip(some, _split(size, len(some)), strict=True)
    found = [(each, weights[id]) for id, each in lines(reader, weights).items()]
    if (rest := total - sum(sizes.values())) > 0:
        others = [x for x in _some(reader, LINES_A_SAMPLE // 2) if x.wait_set not in sizes]
        found += zip(others, _split(rest, len(others)), strict=True)
    return found


def _due(reader: Reader) -> tuple[list[Waiting], bool]:
    """Only workers run the timers, so with none up, these would never ask for a host."""
    timers = reader.key("timers")
    total, names = reader.many(
        [
            ("ZCOUNT", timers, "-inf", reader.now),
            ("ZRANGEBYSCORE", timers, "-inf", reader.now, "LIMIT", 0, _DUE_TIMERS),
        ]
    )
    weights = dict(zip(map(text, names), _split(total, len(names)), strict=True))
    uids = [name.removeprefix("eta:") for name in weights if name.startswith("eta:")]
    by_shape: Counter[str] = Counter()
    for task in reader.tasks(uids).values():
        by_shape[task.shape] += weights[f"eta:{task.uid}"] * (task.state == "delayed")
    due = [
        Waiting(shape, n)
        for packed, n in by_shape.items()
        for shape in intact([raw(packed)], Shape)
        if n
    ]
    return due, total > _DUE_TIMERS


def _split(total: int, parts: int) -> Iterator[int]:
    return ((at + 1) * total // parts - at * total // parts for at in range(parts))
