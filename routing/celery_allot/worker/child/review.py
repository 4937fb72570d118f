"""Refiles waiting calls whose task's definition has changed, and logs those that cannot run.

It reads every line and decodes messages, so it runs in a short-lived process of its own.
"""

import hashlib
import logging
from collections.abc import Collection, Iterable
from functools import cache, cached_property

from msgspec.structs import asdict, replace

from celery_allot.ledger import backlog
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.base import raw
from celery_allot.ledger.schema.lines import Line
from celery_allot.ledger.schema.requests import Bundle, Shape
from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.schema.working import Redefined, Refiled
from celery_allot.publish import header
from celery_allot.publish.declared import definition_of
from celery_allot.publish.shaping import ordered_in
from celery_allot.reports.stranded import Prospects
from celery_allot.runtime.envelope import open_envelope
from celery_allot.worker.child import redefinition
from celery_allot.worker.host import system
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.requests import Requests

logger = logging.getLogger("celery_allot")

_TURN_SECONDS = 3
# A review that finds nothing is followed by a pause this many times as long.
_REST = 20
_LOG_AGAIN_SECONDS = 600


class Review:
    def __init__(
        self, setup: Setup, requests: Requests, queues: Collection[str], turn: str | None
    ) -> None:
        """`turn` is the key that keeps like workers from reviewing too; None before joining."""
        self._setup, self._ctx = setup, setup.ctx
        self._requests = requests
        self._queues = queues
        self._turn = turn
        self._reader = Reader(self._ctx.ledger.client)
        self._profiles = list(self._reader.table("profiles")[0])
        self._knowing = cache(self._read_knowing)

    def run(self) -> None:
        if self._is_unsettled():
            return
        began = system.now()
        lines = {line.id for line in backlog.every_line(self._reader) if self._is_outdated(line)}
        # Oldest first over all lines, since several can become one.
        changed = False
        for records in backlog.oldest_first(self._reader, lines):
            self._keep_turn(_TURN_SECONDS)
            changed |= self._refile(record for record in records if record.name)
            for gang in (record for record in records if record.kind == "gang"):
                changed |= self._refile(self._reader.tasks(gang.members).values())
        if self._turn:
            self._log_stranded()
        self._keep_turn(_TURN_SECONDS + (0 if changed else int(_REST * (system.now() - began))))

    def _is_unsettled(self) -> bool:
        """From a repair until its workers have reported, the ledger does not know what they run."""
        meta = Reader(self._reader.client).meta
        return bool(meta.repair) or "" in self._profiles or meta.epoch != self._reader.meta.epoch

    def _is_outdated(self, line: Line) -> bool:
        shape = line.shape
        foreign = [bundle for bundle in shape.bundles if self._is_foreign(bundle)]
        if not all(map(self._is_live, foreign)):
            return True
        # Workers with that definition are still up. It is left to them, if they can run it.
        if not (foreign and self._prospects.is_stuck(shape)):
            return False
        head = backlog.head(self._reader, line)
        members = self._reader.tasks(head.members or [head.uid]).values() if head else ()
        if not (anew := [Shape.decode((self._redefined(x) or x).shape) for x in members]):
            return False
        whole = replace(
            shape, bundles=[x.bundles[0] for x in anew], alternatives=anew[0].alternatives
        )
        return not self._prospects.is_stuck(whole)

    @cached_property
    def _prospects(self) -> Prospects:
        return self._ctx.views.prospects()

    def _is_foreign(self, bundle: Bundle) -> bool:
        """Whether this worker could run it, but defines its task otherwise."""
        name = bundle.name or ""
        if name not in self._ctx.app.tasks or bundle.queue not in (None, *self._queues):
            return False
        return bundle.definition != definition_of(self._ctx, name)

    def _is_live(self, bundle: Bundle) -> bool:
        return bool(self._serving(bundle) & self._knowing(f"definition:{bundle.definition}"))

    def _serving(self, bundle: Bundle) -> set[str]:
        profiles = self._knowing(f"task:{bundle.name}")
        return profiles & self._knowing(f"queue:{bundle.queue}") if bundle.queue else profiles

    def _read_knowing(self, entry: str) -> set[str]:
        return {profile for profile, _ in self._reader.known(self._profiles, [entry])}

    def _refile(self, records: Iterable[Task]) -> bool:
        changes = [
            Refiled(
                uid=record.uid,
                was=backlog.line_of(record),
                ordered=ordered_in(self._ctx, Shape.decode(change.shape).bundles[0].needs),
                **asdict(change),
            )
            for record in records
            if (change := self._redefined(record))
        ]
        if changes:
            self._ctx.ledger.refile(changes)
        return bool(changes)

    def _redefined(self, record: Task) -> Redefined | None:
        bundle = record.request.bundles[0]
        if not self._is_foreign(bundle):
            return None
        message = backlog.messages(self._reader, [record]).get(record.uid, b"")
        try:
            envelope = open_envelope(message)
            own = header.read(envelope.headers, record.id)
            request = redefinition.wanted(
                self._ctx,
                envelope.headers["task"],
                own,
                lambda: self._requests.payload(envelope)[:2],
            )
        except Exception:
            # It keeps its request. If that is granted, the task fails with this error.
            return None
        alike = self._knowing("definition:" + definition_of(self._ctx, record.name))
        strict = bool(self._serving(bundle) - alike)
        return redefinition.redefined(self._ctx, record, own, request, strict)

    def _log_stranded(self) -> None:
        stranded = self._ctx.views.stranded()
        for each in () if self._is_unsettled() else stranded:
            about = ascii((self._setup.name, each.name, each.obstacle.summary))
            key = self._reader.key("logged", hashlib.blake2b(about.encode()).hexdigest()[:20])
            if self._reader.client.command("SET", key, "", "NX", "EX", _LOG_AGAIN_SECONDS):
                logger.warning("allot: %s", each)

    def _keep_turn(self, seconds: int) -> None:
        if self._turn:
            self._reader.client.command("SET", raw(self._turn), "", "EX", seconds)
