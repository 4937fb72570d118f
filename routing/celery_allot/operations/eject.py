"""Moves the calls that wait back to the broker, for a team that removes the plug-in."""

import contextlib
import signal
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from celery_allot.ledger import backlog
from celery_allot.ledger.schema.hosts import Worker
from celery_allot.ledger.schema.tasks import Task
from celery_allot.model.errors import ConfigError
from celery_allot.model.phrases import count, listing
from celery_allot.operations.outcomes import Progress, Tell, answered
from celery_allot.publish import detour, header
from celery_allot.reports.data import seconds
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import Envelope, open_envelope

_WAITS = ("waiting", "delayed", "after", "member")


class Ejection:
    """A call is sent before it is forgotten, so a kill loses none, and repeats one at most."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx, self._reader = ctx, ctx.views.reader()
        reader, self._left = self._reader, Counter[str]()
        self._merged = 0
        if alive := {
            x.name
            for x in reader.every("workers", Worker)
            if not x.dead and x.heard + x.period > reader.now
        }:
            raise ConfigError(
                f"Stop the workers that have the plug-in first, or they take the calls back: "
                f"{listing(sorted(alive))}."
            )
        units, seen = defaultdict[str, list[tuple[bool, int, str]]](list), set()
        for record in (x for page in backlog.records(reader, ()) for x in page if x.kind == "task"):
            if record.uid in seen:
                continue
            seen.add(record.uid)
            if record.state in _WAITS and not record.run:
                self._merged += bool(record.into)
                # A call that others were merged into stays for as long as they do.
                units[record.gang or record.uid].append((not record.into, record.seq, record.uid))
            else:
                self._left["chunk of a map" if record.run else "call"] += 1
        self._units = [[uid for *_, uid in unit] for unit in sorted(map(sorted, units.values()))]
        self.total = sum(map(len, self._units))

    def preview(self) -> list[str]:
        moves = (
            f"This moves {count(self.total, 'call')} to the broker. They will run with no limit."
        )
        return [moves if self.total else "No call waits.", *self._notes()]

    def run(self, tell: Tell) -> list[str]:
        app, done = self._ctx.app, 0
        with app.producer_or_acquire() as producer:
            for uids in self._units:
                records = [x for x in self._reader.tasks(uids).values() if x.state in _WAITS]
                messages = backlog.messages(self._reader, records)
                gangs = self._reader.tasks(x.gang for x in records if x.gang)
                with _undisturbed():
                    for record in (each for each in records if each.uid in messages):
                        eta = gangs.get(record.gang or "", record).eta or 0
                        plain = _plain(record, messages[record.uid], eta * (eta > self._reader.now))
                        detour.to_broker(app, producer, plain)
                    answered(partial(self._ctx.ledger.eject, uids), tell)
                tell(Progress(done := done + len(records), self.total))
        return [f"Moved {count(done, 'call')} to the broker.", *self._notes()]

    def _notes(self) -> Iterator[str]:
        if self._left["call"]:
            yield (
                f"Note: {count(self._left['call'], 'call')} had started or ended, and only a "
                "worker with the plug-in can settle that. Run one for a lease period, and eject "
                "again."
            )
        if self._merged:
            merged = count(self._merged, "duplicate")
            yield f"Note: this includes {merged}. Each now runs by itself, with its own arguments."
        if self._left["chunk of a map"]:
            yield "Note: the items of a map are no Celery tasks, and stay. allot runs lists them."


def _plain(record: Task, message: bytes, eta: int) -> Envelope:
    envelope = open_envelope(message)
    own = header.alone(header.read(envelope.headers, record.id))
    envelope.headers[HEADER] = own
    if record.ordered:
        envelope.properties.pop("priority", None)
    envelope.headers["eta"] = datetime.fromtimestamp(seconds(eta), UTC).isoformat() if eta else None
    return envelope


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Ctrl-C takes effect between calls."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
