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


class Part(NamedTuple):
    """Calls of a line that are judged together: its head alone, or all from the rank `first` on."""

    line: str
    shape: Shape
    first: int = 0
    is_head: bool = False


class Blocked(NamedTuple):
    part: Part
    length: int
    obstacle: Obstacle


def parts_of(reader: Reader, lines: Sequence[Line]) -> Iterator[Part]:
    """Where amounts vary, the head is judged by its own, and the rest by the least of any."""
    heads = backlog.heads(reader, (line for line in lines if line.varies))
    for line in lines:
        if (head := heads.get(line.id)) and head.request != line.shape:
            yield Part(line.id, head.request, is_head=True)
            yield Part(line.id, line.shape, first=1)
        else:
            yield Part(line.id, line.shape)


def counted(reader: Reader, parts: Sequence[Part]) -> list[tuple[Part, int]]:
    """Those that are not empty, with their lengths."""
    pairs = zip(parts, backlog.lengths(reader, (x.line for x in parts)), strict=True)
    return [(x, 1 if x.is_head else length - x.first) for x, length in pairs if length > x.first]


def first_call(reader: Reader, part: Part) -> Task | None:
    return next(iter(backlog.between(reader, part.line, part.first, part.first)), None)


def explain_lines(reader: Reader, settings: Settings, lines: Sequence[Line]) -> list[Blocked]:
    """Each line that is not yet empty, with its first obstacle."""
    explainer = Explainer(reader, settings, sample=_HOSTS_IN_USE, budget=_HOST_ANSWERS)
    parts = counted(reader, list(parts_of(reader, lines)))
    found = explainer.each([explainer.request(x.shape, x.line) for x, _ in parts])
    return [
        Blocked(*each, obstacles[0] if obstacles else obstacle("ready"))
        for each, obstacles in zip(parts, found, strict=True)
    ]


def faces(reader: Reader, records: Sequence[Task]) -> list[tuple[str, str]]:
    """The id and name by which users know each record. A gang goes by its first member."""
    firsts = {record.uid: record.members[0] for record in records if record.kind == "gang"}
    members = reader.tasks(firsts.values())
    shown = [members.get(firsts.get(record.uid, ""), record) for record in records]
    return [(each.id, each.name or each.holder or "") for each in shown]
