"""Calls that cannot run until code, settings or the fleet change."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from celery_allot.ledger import backlog
from celery_allot.ledger.reader import PAGE, Reader
from celery_allot.ledger.schema.base import text
from celery_allot.ledger.schema.requests import Shape
from celery_allot.ledger.schema.tasks import Task
from celery_allot.model.labels import family
from celery_allot.model.phrases import count, plain
from celery_allot.model.reasons import STRANDING, Obstacle, obstacle
from celery_allot.model.settings import Settings
from celery_allot.reports.explain import Explainer, causes_up_to, demand
from celery_allot.reports.lines import Part, counted, faces, first_call, parts_of
from celery_allot.reports.requests import labels_of


class Stranded(NamedTuple):
    name: str
    calls: int
    id: str
    """Of one of them."""
    obstacle: Obstacle

    def __str__(self) -> str:
        what = f"{count(self.calls, 'waiting call')} of {self.name}, such as {self.id}"
        return plain(f"{what}, cannot run. {self.obstacle.sentence} {self.obstacle.help}")


class Prospects:
    """Judges many shapes, and those that differ only in their keys once."""

    def __init__(self, reader: Reader, settings: Settings) -> None:
        causes = [cause for cause in causes_up_to("backed_off") if cause != "lowered"]
        self._explainer, self._settings = Explainer(reader, settings, causes), settings
        self._answers: dict[Hashable, bool] = {}

    def is_stuck(self, shape: Shape) -> bool:
        """Whether no host that takes work now could run it, even with nothing else running."""
        if (key := alike(shape, self._settings)) not in self._answers:
            lasting = (*STRANDING, "offline", "draining", "backed_off")
            self._answers[key] = any(x.kind in lasting for x in self._explainer.obstacles(shape))
        return self._answers[key]


def alike(shape: Shape, settings: Settings) -> Hashable:
    """The same for shapes that differ only in their keys, which are stranded together."""
    return demand(shape, {x: x if x in settings.labels else family(x) for x in labels_of(shape)})


def read_stranded(reader: Reader, settings: Settings) -> list[Stranded]:
    found: dict[tuple[str, str], Stranded] = {}
    for each in (*_in_line(reader, settings), *_ended(reader)):
        key = each.name, each.obstacle.summary
        first = found.get(key)
        found[key] = first._replace(calls=first.calls + each.calls) if first else each
    return sorted(found.values(), key=lambda each: (-each.calls, each.name))


def orphaned_endings(reader: Reader) -> Iterator[Task]:
    """The ended tasks whose outcome waits for a worker that has them, while none does."""
    for name in _unknown_names(reader):
        for page in reader.pages("ZSCAN", f"outbox:{name}"):
            yield from reader.tasks(map(text, page[::2])).values()


def _in_line(reader: Reader, settings: Settings) -> Iterator[Stranded]:
    shapes: dict[Hashable, Shape] = {}
    groups: dict[Hashable, dict[tuple[str, int], Part]] = defaultdict(dict)
    lines = backlog.every_line(reader)
    while some := list(islice(lines, PAGE)):
        for part in parts_of(reader, some):
            # There may be 100,000 lines, so they share one shape here.
            shape = shapes.setdefault(key := alike(part.shape, settings), part.shape)
            groups[key][part.line, part.first] = part._replace(shape=shape)
    explainer = Explainer(reader, settings, causes_up_to("redefined"))
    found = explainer.each([explainer.request(shape) for shape in shapes.values()])
    for parts, obstacles in zip(groups.values(), found, strict=True):
        lasting = next((each for each in obstacles if each.kind in STRANDING), None)
        left = counted(reader, [*parts.values()]) if lasting else []
        if lasting and left and (call := first_call(reader, left[0][0])):
            known_as, name = faces(reader, [call])[0]
            yield Stranded(name, sum(length for _, length in left), known_as, lasting)


def _ended(reader: Reader) -> Iterator[Stranded]:
    for name in _unknown_names(reader):
        key = reader.key("outbox", name)
        calls, uids = reader.many([("ZCARD", key), ("ZRANGE", key, 0, 0)])
        for record in reader.tasks(map(text, uids)).values():
            yield Stranded(name, calls, record.id, obstacle("unknown_task.ended", name))


def _unknown_names(reader: Reader) -> list[str]:
    entries = set(reader.members(["outboxes"])[0])
    profiles = reader.table("profiles")[0] if entries else {}
    entries -= {entry for _, entry in reader.known(profiles, entries)}
    return sorted(entry.removeprefix("task:") for entry in entries)
