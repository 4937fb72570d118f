"""Sends failed calls again, as they were last sent."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

from celery.backends.base import DisabledBackend
from kombu import serialization
from kombu.exceptions import KombuError

from celery_allot.ledger import failures, shapes
from celery_allot.ledger.client import Client
from celery_allot.ledger.schema.sending import Submission
from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.transitions import BYTES_A_CALL, TASKS_A_CALL
from celery_allot.model.errors import AllotError
from celery_allot.model.phrases import count, listing
from celery_allot.operations.outcomes import Tell, answered
from celery_allot.publish import header, replayed
from celery_allot.publish.submit import new_uid
from celery_allot.reports.tasks import TaskFilter
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import Envelope, open_envelope

_STEP_SECONDS, _QUIET_SECONDS = 60, 2


class Replay:
    """Each call leaves the kept ones in the step that sends it, so none is sent twice."""

    def __init__(self, ctx: AppContext, wanted: TaskFilter, id: str | None = None) -> None:
        self._ctx, self._wanted, self._id = ctx, wanted, id

    def preview(self) -> tuple[int, str]:
        names = Counter(record.name for record in self._records())
        by_name = listing([f"{name} ({number:,})" for name, number in names.most_common()])
        text = f"This sends {count(names.total(), 'failed call')} again: {by_name}."
        return names.total(), text if names else "No failed call that is kept matches."

    def run(self, tell: Tell) -> int:
        records, sent = self._records(), 0
        try:
            while some := list(islice(records, TASKS_A_CALL)):
                with _alone(self._ctx.ledger.client, tell):
                    sent += self._send(some, tell)
        except Exception:
            tell(f"The replay has stopped after {count(sent, 'call')}. Run it again for the rest.")
            raise
        return sent

    def _send(self, records: list[Task], tell: Tell) -> int:
        found, sent = failures.messages(self._ctx.views.reader(), records), 0
        pairs = [self._anew(each, found[each.id]) for each in records if each.id in found]
        is_large = sum(len(message) for _, message in pairs) > BYTES_A_CALL
        for step in ([pair] for pair in pairs) if is_large else filter(None, [pairs]):
            tasks, messages = map(list, zip(*step, strict=True))
            verdict = answered(partial(self._ctx.ledger.submit, tasks, messages, True), tell)
            sent += len(step) - verdict.gone
        return sent

    def _records(self) -> Iterator[Task]:
        reader = self._ctx.views.reader()
        found = (
            failures.oldest_first(reader) if self._id is None else [failures.find(reader, self._id)]
        )
        return (each for each in found if each and self._wanted.takes(each, "failed"))

    def _anew(self, record: Task, message: bytes) -> tuple[Submission, bytes]:
        envelope, shape = open_envelope(message), record.request
        own = header.alone(header.read(envelope.headers, record.id))
        envelope.headers.update({"retries": 0, "eta": None, "expires": None, HEADER: own})
        envelope.properties.pop("expiration", None)
        shape.within, shape.parent, shape.is_awaited = None, None, False
        task = Submission(uid=new_uid(), id=record.id, name=record.name, shape=shape.packed())
        task.sizes, task.shadow, task.replays = record.sizes, record.shadow, record.uid
        task.line = shapes.varied_line(shape) if record.line else None
        task.time_limit, task.affinity = record.time_limit, record.affinity
        # Whoever waits for its result would else get the old failure.
        backend = (self._ctx.app.tasks.get(record.name) or self._ctx.app).backend
        if backend.persistent and not isinstance(backend, DisabledBackend):
            for id in (record.id, *_later_ids(self._ctx, envelope)):
                replayed.forget(backend, id)
        return task, envelope.seal()


@contextlib.contextmanager
def _alone(client: Client, tell: Tell) -> Iterator[None]:
    """Or one replay could forget the new result of a call that another has just sent."""
    key, own = client.keys("replaying"), new_uid().encode()
    tell_at = time.monotonic() + _QUIET_SECONDS
    while client.command("SET", key, own, "NX", "GET", "EX", _STEP_SECONDS) not in (None, own):
        if time.monotonic() > tell_at:
            tell(f"Waiting for another replay. If it was cut short, that takes {_STEP_SECONDS} s.")
            tell_at = math.inf
        time.sleep(0.01)
    try:
        yield
    finally:
        with contextlib.suppress(AllotError):
            if client.command("GET", key) == own:
                client.command("DEL", key)


def _later_ids(ctx: AppContext, envelope: Envelope) -> Iterator[str]:
    """Celery has stored the failure for the rest of its chain too."""
    accept = serialization.prepare_accept_content(ctx.app.conf.accept_content)
    with contextlib.suppress(KombuError, AttributeError, KeyError, TypeError):
        steps = list(envelope.payload(accept)[2]["chain"] or ())
        for step in steps:
            yield from filter(None, [step["options"].get("task_id")])
            if step.get("subtask_type") == "chord":
                steps += filter(None, [step["kwargs"].get("body")])
