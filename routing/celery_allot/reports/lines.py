"""What stands in the way of each line of waiting requests."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from celery_allot.ledger import backlog
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.lines import Line
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.schema.tasks import Task
from celery_allot.model.reasons import Obstacle, obstacle
from celery_allot.model.settings import Settings
from celery_allot.reports.explain import Explainer

_HOST_ANSWERS, _HOSTS_IN_USE = 4000, 48


class Blocked(NamedTuple):
    """Calls of a line, from the rank `first` on."""

    line: Line
    length: int
    obstacle: Obstacle
    first: int


class Part(NamedTuple):
    line: Line
    shape: Shape
    first: int
    length: int


def parts_of(reader: Reader, lines: Sequence[Line]) -> Iterator[Part]:
    """Where amounts vary, the head is judged by its own, and the rest by the least of any."""
    heads = backlog.heads(reader, (line for line in lines if line.varies))
    for line, length in zip(lines, backlog.lengths(reader, (x.id for x in lines)), strict=True):
        head = heads.get(line.id)
        first = int(head is not None and head.request != line.shape)
        if head and first and length:
            yield Part(line, head.request, 0, 1)
        if length > first:
            yield Part(line, line.shape, first, length - first)


def call_at(reader: Reader, line: Line, rank: int) -> Task | None:
    return next(iter(backlog.between(reader, line, rank, rank)), None)


def explain_lines(reader: Reader, settings: Settings, lines: Sequence[Line]) -> list[Blocked]:
    """Each line that is not yet empty, with its first obstacle."""
    explainer = Explainer(reader, settings, sample=_HOSTS_IN_USE, budget=_HOST_ANSWERS)
    parts = list(parts_of(reader, lines))
    found = explainer.each([explainer.request(x.shape, x.line.id) for x in parts])
    return [
        Blocked(x.line, x.length, obstacles[0] if obstacles else obstacle("ready"), x.first)
        for x, obstacles in zip(parts, found, strict=True)
    ]


def faces(reader: Reader, records: Sequence[Task]) -> list[tuple[str, str]]:
    """The id and name by which users know each record. A gang goes by its first member."""
    firsts = {record.uid: record.members[0] for record in records if record.kind == "gang"}
    members = reader.tasks(firsts.values())
    shown = [members.get(firsts.get(record.uid, ""), record) for record in records]
    return [(each.id, each.name or each.holder or "") for each in shown]
