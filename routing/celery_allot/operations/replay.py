"""Sends failed calls again, as they were first sent."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

from celery import states
from celery.backends.base import DisabledBackend
from kombu import serialization
from kombu.exceptions import KombuError

from celery_allot.ledger import failures, shapes
from celery_allot.ledger.schema.sending import Submission
from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.transitions import BYTES_A_CALL, TASKS_A_CALL
from celery_allot.model.phrases import count, listing
from celery_allot.operations.outcomes import Tell, answered
from celery_allot.publish import header
from celery_allot.publish.submit import new_uid
from celery_allot.reports.tasks import TaskFilter
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import Envelope, open_envelope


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
        while some := list(islice(records, TASKS_A_CALL)):
            found = failures.messages(self._ctx.views.reader(), some)
            pairs = [self._anew(each, found[each.id]) for each in some if each.id in found]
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
        # Whoever waits for its result would else get the old failure. To forget that would not do:
        # see publish/replayed.py.
        backend = (self._ctx.app.tasks.get(record.name) or self._ctx.app).backend
        if backend.persistent and not isinstance(backend, DisabledBackend):
            for id in (record.id, *_later_ids(self._ctx, envelope)):
                if backend.get_state(id) in states.EXCEPTION_STATES:
                    backend.store_result(id, None, states.PENDING)
        return task, envelope.seal()


def _later_ids(ctx: AppContext, envelope: Envelope) -> Iterator[str]:
    """Celery has stored the failure for the rest of its chain too."""
    accept = serialization.prepare_accept_content(ctx.app.conf.accept_content)
    with contextlib.suppress(KombuError, AttributeError, KeyError, TypeError):
        for step in envelope.payload(accept)[2]["chain"] or ():
            yield from filter(None, [step["options"].get("task_id")])
