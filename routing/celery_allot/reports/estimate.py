"""When a waiting request starts: its place, at the pace at which calls like it have been ending."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from celery_allot.ledger import backlog
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.lines import Line
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.labels import ANY_SLOTS
from celery_allot.model.reasons import FULL, Obstacle
from celery_allot.reports.data import ready_at
from celery_allot.reports.history import ended_attempts
from celery_allot.reports.labels import read_labels
from celery_allot.reports.requests import labels_of

_HISTORY, _SAMPLE = 1000, 100
_PASSING = (*FULL, "hold_back", "lender", "ordered", "recovery", "throttled")
"""What passes as other requests end."""
_OTHER_HOSTS = ("offline", "draining", "backed_off")
"""Beside hosts that are merely in use, these only name more that could help."""


class _Pace(NamedTuple):
    each: float
    span: int
    """Over which it was measured."""
    has_stopped: bool


def estimate_start(
    reader: Reader,
    task: Task,
    lines: Sequence[Line],
    obstacles: Sequence[Sequence[Obstacle]],
    is_first: bool,
) -> int | None:
    """`lines` are those like it, and `obstacles` has those of each of its options.

    `is_first`: no line is ahead of its own.
    """
    shape, is_delayed = task.request, task.state == "delayed"
    opens, found = min(((_opens(reader, x), x) for x in obstacles), key=lambda pair: pair[0])
    if opens == math.inf:
        return None
    urgent = {x.id: x for x in lines if is_delayed or x.shape.priority < shape.priority}
    equal = {x.id: x for x in lines if x.id not in urgent}
    lengths = backlog.lengths(reader, urgent) + backlog.lengths(reader, equal, up_to=task)
    counted = zip((urgent | equal).values(), lengths, strict=True)
    before = [backlog.Waiting(line.shape, length, line=line) for line, length in counted if length]
    ahead = max(sum(lengths) - (not is_delayed), 0)
    is_timed = bool(found) and all(each.ends for each in found)
    pace = _pace(reader, task, lines, ahead) if 0 < len(lines) < backlog.LINES_A_SCAN else None
    if pace and (is_timed or not pace.has_stopped):
        # A pace has not felt a limit until that has come round again.
        rounds = _rounds(reader, shape, before, ahead, longer_than=pace.span // 2)
        opens += max([(ahead + (not is_timed)) * pace.each, *rounds])
    elif not (is_delayed or (is_timed and is_first and not ahead)):
        return None
    return int(max(opens, task.eta or 0))


def _opens(reader: Reader, found: Sequence[Obstacle]) -> float:
    """The last of the known ends. Infinite if something has to change first."""
    is_in_use = any(each.kind in ("hosts_full", "slots") for each in found)
    passing = _PASSING + _OTHER_HOSTS * is_in_use
    return max([reader.now, *(x.ends or (0 if x.kind in passing else math.inf) for x in found)])


def _kinds(shape: Shape) -> set[tuple[str | None, frozenset[str]]]:
    return {(x.name, frozenset(x.needs)) for x in shape.every_bundle}


def lines_like(reader: Reader, task: Task) -> list[Line]:
    """Those that differ only in amounts and hosts, or are more urgent. Its own is one."""
    own, kinds = task.request, _kinds(task.request)

    def is_like(shape: Shape) -> bool:
        is_rival = shape.within == own.within and shape.priority <= own.priority
        return is_rival and _kinds(shape) == kinds

    found = {line.id: line for line in backlog.scan_lines(reader, wanted=is_like)[0]}
    return list((found | backlog.lines(reader, [backlog.line_of(task)])).values())


def _pace(reader: Reader, task: Task, lines: Sequence[Line], ahead: int) -> _Pace | None:
    """None unless these lines have moved since their oldest request came, and none has passed it.

    It goes by ends: many starts at once say nothing of when there is room again.
    """
    shape, head = task.request, backlog.head(reader, min(lines, key=lambda line: line.seq))
    kinds = _kinds(shape)
    like = [
        x
        for x in ended_attempts(reader, most=_HISTORY)
        # It may have released some of its labels.
        if x.granted
        and any(x.name == name and x.needs.keys() - ANY_SLOTS <= y for name, y in kinds)
    ]
    recent = [x for x in like if head and x.ended >= ready_at(head)]
    # Where amounts vary, some small calls always pass.
    may_be_passed = task.state != "waiting" or (task.line and ahead)
    if not recent or (not may_be_passed and max(map(ready_at, recent)) > ready_at(task)):
        return None
    began = min(x.granted or 0 for x in recent)
    ends = sorted(x.ended for x in like if x.ended >= began)
    span, longest = ends[-1] - began, max(b - a for a, b in pairwise([began, *ends]))
    has_stopped = reader.now - ends[-1] > 2 * longest + SECOND
    return _Pace(span / len(ends) * len(shape.bundles), span, has_stopped)


def _rounds(
    reader: Reader, shape: Shape, before: Sequence[backlog.Waiting], ahead: int, longer_than: int
) -> Iterator[int]:
    """How long each rate and budget with such a period takes to let so many requests start.

    Those are like the calls `before`, or with none, like this one.
    """
    spent = [
        (label, limit)
        for label, state in read_labels(reader, labels_of(shape), {}).items()
        for limit in state.limits
        if limit.period and limit.period > longer_than
    ]
    calls = backlog.by_amounts(reader, before, _SAMPLE)[0] if spent else []
    calls = calls or [backlog.Waiting(shape, 1)]
    for label, limit in spent:
        amounts = ([x.needs[label] for x in y.shape.bundles if label in x.needs] for y in calls)
        taken = sum(limit.kind.taken_by(x) * y.length for x, y in zip(amounts, calls, strict=True))
        if taken and limit.period:
            at_once = max(limit.whole * sum(x.length for x in calls) // taken, 1)
            yield ahead // (at_once * len(shape.options)) * limit.period
