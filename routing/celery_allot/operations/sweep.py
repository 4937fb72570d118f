"""Revokes many tasks: finds them first, and then revokes exactly those, a few in each call."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice

from billiard.common import TERM_SIGNAL
from celery.utils.functional import maybe_list

from celery_allot.ledger.reader import PAGE
from celery_allot.ledger.runs import StoredRun
from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.transitions import TASKS_A_CALL
from celery_allot.model.errors import ConfigError, LedgerUnavailable
from celery_allot.model.phrases import count, listing
from celery_allot.operations.outcomes import Progress, Tell, answered
from celery_allot.reports.data import seconds
from celery_allot.reports.tasks import Found, TaskFilter, tally
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.envelope import open_envelope


def remembered_seconds() -> float:
    """The ledger remembers a revoke as long as Celery's workers do."""
    return float(os.environ.get("CELERY_WORKER_REVOKE_EXPIRES", 10800))


@dataclass
class Sweep:
    ctx: AppContext
    terminate: bool
    states: Counter[str] = field(default_factory=Counter)
    names: Counter[str] = field(default_factory=Counter)
    spared: int = 0
    """Those that match, and run on for want of `terminate`."""
    until: float = math.inf
    """When they were counted."""
    is_by_label: bool = False
    _targets: dict[str, Found] = field(default_factory=dict)
    """By call or gang. One member stands for a gang, and an attempt for the retry it has sent."""
    _matches: Counter[str] = field(default_factory=Counter)
    _lanes: set[tuple[str, str | None]] = field(default_factory=set)
    """Of runs, if it is by label. Their chunks come and go."""

    @classmethod
    def matching(
        cls, ctx: AppContext, wanted: TaskFilter, terminate: bool, until: float | None = None
    ) -> "Sweep":
        """Of the tasks that were first sent by `until`, which is that of a preview."""
        if not (wanted.label or wanted.task):
            raise ConfigError(
                "Name a label or a task to revoke. To discard all that waits, use celery purge."
            )
        until = until or seconds(ctx.views.reader().now)
        state_of = cache(lambda run: StoredRun(ctx.ledger.client, run).state())

        def first_sent(record: Task) -> int:
            run = state_of(record.run) if record.run else None
            return run.at if run else record.first_at or record.at

        found = (x for x in ctx.views.tasks(wanted) if seconds(first_sent(x.record)) <= until)
        return cls(ctx, terminate, until=until, is_by_label=bool(wanted.label)).add(found)

    def add(self, found: Iterable[Found]) -> "Sweep":
        for each in found:
            record = each.record
            if (
                record.is_running
                and not self.terminate
                and seconds(record.granted or 0) <= self.until
            ):
                self.spared += 1
            elif not record.stop:
                if record.run and self.is_by_label:
                    self._lanes.add((record.run, record.lane))
                call = f"{record.id} {record.first_at or record.at}"
                whole = record.gang or record.forming or call
                is_first = self._targets.setdefault(whole, each) is each
                if is_first or whole != call:
                    self._matches[whole] += 1
                    self.states[each.state] += 1
                    self.names[record.name] += 1
                elif record.state != "after":
                    self._targets[whole] = each
        return self

    @property
    def total(self) -> int:
        return self.states.total()

    def preview(self) -> list[str]:
        names = listing([f"{name} ({number:,})" for name, number in self.names.most_common()])
        lines = [f"This revokes {tally(self.states)}. By name: {names}."]
        return [*(lines if self.total else ["No task matches."]), *self._notes()]

    def run(self, tell: Tell) -> int:
        """Returns how many were revoked. Some may have started or ended since they were found."""
        # From the back of the line to those that run, so that none makes way for another.
        order = sorted(
            self._targets.items(), key=lambda x: (x[1].state == "running", -x[1].record.seq)
        )
        ledger = self.ctx.ledger
        signal, done, revoked = int(TERM_SIGNAL) if self.terminate else None, 0, 0
        for run, lane in self._lanes:
            answered(partial(StoredRun(ledger.client, run).change, "revoke", lane), tell)
        for at in range(0, len(order), TASKS_A_CALL):
            some = order[at : at + TASKS_A_CALL]
            step = {x.record.uid: self._matches[whole] for whole, x in some}
            try:
                uids = answered(
                    partial(ledger.revoke_found, list(step), signal, self.is_by_label), tell
                )
                uids = list({*uids, *(x.record.uid for _, x in some if self._is_lane(x))})
                # These have moved on, and may be back as retries.
                if ids := [x.record.id for _, x in some if not (x.gang or x.record.uid in uids)]:
                    answered(partial(ledger.revoke, ids, signal, remembered_seconds()), tell)
            except LedgerUnavailable as error:
                so_far = f"Revoked {revoked:,} of {count(self.total, 'task')} so far."
                raise LedgerUnavailable(f"{so_far} {error}") from None
            done, revoked = done + sum(step.values()), revoked + sum(step[uid] for uid in uids)
            tell(Progress(done, self.total))
        return revoked

    def outcome(self, revoked: int) -> list[str]:
        lines = [f"Revoked {count(revoked, 'task')}."]
        if self.terminate and self.states["running"]:
            lines.append("A task that runs keeps its lease until it has stopped.")
        if missed := self.total - revoked:
            lines.append(
                f"Note: {missed:,} more had started or ended in the meantime. They will not retry."
            )
        return [*lines, *self._notes()]

    def _is_lane(self, found: Found) -> bool:
        return self.is_by_label and bool(found.record.run)

    def _notes(self) -> Iterator[str]:
        if runs := {x.record.run for x in self._targets.values() if x.record.run}:
            items = "each item with the label" if self.is_by_label else "each item"
            yield f"Note: this includes chunks of {count(len(runs), 'map')}, so it ends {items}."
        gangs = [(x.gang, self._matches[whole]) for whole, x in self._targets.items() if x.gang]
        if others := sum(len(gang.members) - matches for gang, matches in gangs):
            yield f"Note: a gang ends whole, so this also ends {count(others, 'other member')}."
        if self.spared:
            left = count(self.spared, "running task")
            yield f"Note: this leaves {left}. Only terminating stops a run."


def with_stamps(ctx: AppContext, wanted: Mapping[str, object]) -> Iterator[Found]:
    """The tasks that have not started, and have one of these stamps."""
    unstarted = (x for x in ctx.views.tasks(TaskFilter(merged=True)) if x.record.state != "running")
    while some := {each.record.uid: each for each in islice(unstarted, PAGE)}:
        for uid, head in ctx.ledger.read_stamps(list(some)):
            if has_stamp(head, wanted):
                yield some[uid]


def has_stamp(message: bytes, wanted: Mapping[str, object]) -> bool:
    try:
        stamps = dict(open_envelope(message).headers.get("stamps") or {})
    except (TypeError, ValueError):
        return False
    return any(
        value in (maybe_list(wanted.get(stamp)) or ())
        for stamp, values in stamps.items()
        for value in maybe_list(values) or ()
    )
