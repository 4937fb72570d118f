"""The calls of a batch besides its first: fetches and checks them, and reports their ends."""

from collections import Counter
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from celery_allot.ledger.client import Command
from celery_allot.ledger.reader import intact
from celery_allot.ledger.schema.base import raw
from celery_allot.ledger.schema.tasks import BatchEnd, Companion, Report, Task
from celery_allot.model.labels import SLOTS
from celery_allot.model.request import Request
from celery_allot.publish import header
from celery_allot.publish.failure import unpack
from celery_allot.publish.submit import patiently
from celery_allot.runtime import current
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.batch import Other, argument_of
from celery_allot.runtime.current import Attempt
from celery_allot.runtime.envelope import Envelope, open_envelope
from celery_allot.worker import upstream
from celery_allot.worker.child import redefinition, storing
from celery_allot.worker.ipc import jobs
from celery_allot.worker.requests import Requests


class Call(NamedTuple):
    record: Task
    envelope: Envelope
    own: header.Header
    argument: object
    has_steps: bool

    def within(self, attempt: Attempt) -> Attempt:
        """Its own attempt, under the lease of its batch's."""
        return replace(attempt, uid=self.record.uid, task_id=self.record.id, header=self.own)


def _stores(task: Any, call: Call) -> bool:
    ignored = call.envelope.headers.get("ignore_result")
    return not (task.ignore_result if ignored is None else ignored)


class Companions:
    def __init__(self, ctx: AppContext, requests: Requests, job: jobs.Run, leader: Task) -> None:
        self.calls: list[Call] = []
        self._ctx, self._requests, self._job, self._leader = ctx, requests, job, leader
        self.end = BatchEnd()
        self._granted = {label: n for label, n in leader.needs.items() if label != SLOTS}
        self._budgets = redefinition.budgets_of(leader)
        self._spent = Counter[str]()
        self._covered: Request | None = None
        self._soft_limit: float | None = None

    def gather(self, request: Any, own: header.Header) -> None:
        """Leaves out those that must not run, and those that the lease does not cover."""
        client, uids = self._ctx.ledger.client, list(map(raw, self._leader.batch))
        reads: list[Command] = [
            ("HMGET", client.keys(name), *uids) for name in ("tasks", "messages")
        ]
        self._soft_limit = request.time_limits[1]
        if self._budgets:
            self._is_covered(request.type, own, request.args, request.kwargs)
        for packed, message in zip(*patiently(lambda: client.commands(reads)), strict=True):
            record = next(intact([packed or b""], Task), None)
            if record and record.leader == self._leader.uid:
                self._consider(record, message or b"", request.type)

    def as_others(self, task: Any, attempt: Attempt) -> list[Other]:
        def start(call: Call) -> None:
            request = self._requests.build(call.envelope, call.record)
            current.running.begin(call.within(attempt))
            try:
                upstream.start_early(request, tracks=task.track_started and _stores(task, call))
            finally:
                current.running.begin(attempt)

        has_a_start = upstream.has_a_start(task)
        return [
            Other(call.record.id, call.argument, partial(start, call) if has_a_start else None)
            for call in self.calls
        ]

    def is_unheard(self, task: Any) -> bool:
        """Whether nothing but a result or a canvas could tell that Celery's tracer did not run."""
        return not self._requests.events.enabled and upstream.has_no_listener(task)

    def needs_tracing(self, task: Any, call: Call, value: object) -> bool:
        is_awaited = _stores(task, call) or call.has_steps or bool(call.record.unique)
        return is_awaited or isinstance(value, Exception)

    def note(self, record: Task, outcome: str, report: Report | None = None) -> None:
        is_plain = not (record.unique or record.party or record.expires or record.handover)
        if outcome == "success" and is_plain and not record.keep:
            self.end.uids.append(record.uid)
            self.end.ids.append(record.id)
        else:
            self.end.others.append(Companion(uid=record.uid, outcome=outcome, report=report))

    def _consider(self, record: Task, message: bytes, name: str) -> None:
        if record.stop:
            return self.note(record, "unstarted")
        try:
            envelope = open_envelope(message)
            args, kwargs, steps = self._requests.payload(envelope)
            own = header.read(envelope.headers, record.id)
            argument = argument_of(name, unpack(args), kwargs)
            if (envelope.headers.get("timelimit") or [None] * 2)[1] != self._soft_limit:
                return self.note(record, "unstarted")
            is_covered = self._is_covered(name, own, args, kwargs)
        except Exception:
            is_covered = False
        if not is_covered:
            # As the first of a batch, it is then failed or filed anew as any task is.
            self.end.others.append(Companion(uid=record.uid, outcome="unstarted", is_apart=True))
        elif outcome := self._left_out(record, envelope):
            self.note(record, outcome)
        else:
            has_steps = bool(steps) and any(steps.values())
            self.calls.append(Call(record, envelope, own, argument, has_steps))

    def _left_out(self, record: Task, envelope: Envelope) -> str | None:
        is_in_doubt = self._job.doubt or record.batch_most
        if not (is_in_doubt or record.expires or self._job.revoked_stamps):
            return None
        request = self._requests.build(envelope, record)
        if is_in_doubt and storing.has_outcome(self._ctx, request):
            return "skipped"
        return "revoked" if request.revoked() else None

    def _is_covered(self, name: str, own: header.Header, args: Any, kwargs: Any) -> bool:
        request = redefinition.wanted(self._ctx, name, own, lambda: (args, kwargs))
        if request is self._covered and not self._budgets:
            return True
        for each in request.options:
            if redefinition.is_within(each.needs, self._granted):
                spent = self._spent + Counter({x: each.needs[x] for x in self._budgets})
                if all(spent[label] <= most for label, most in self._budgets.items()):
                    self._spent, self._covered = spent, request
                    return True
        return False
