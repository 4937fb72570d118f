"""One task or reservation, as `allot.why(id)` returns it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context

from celery_allot.model.phrases import count, duration
from celery_allot.reports.data import Data, Number, page, table, written
from celery_allot.reports.timeline import Attempt


@dataclass(frozen=True)
class Holder(Data):
    """Who holds a limit. For a hold-back, the request that it is for."""

    id: str
    name: str
    kind: str
    """task, gang or reservation."""
    host: str | None
    amount: Number | None
    since: float
    parent: bool = False
    """Whether it sent the request that waits."""
    silent: float | None = None
    """For how long its worker has not been heard from, if that is unusual."""
    note: str | None = None


@dataclass(frozen=True)
class Reason(Data):
    kind: str
    """A key of `model.reasons.KINDS`."""
    summary: str
    text: str
    help: str
    label: str | None = None
    size: bool = False
    short: Number | None = None
    """How much of the label is missing."""
    holders: tuple[Holder, ...] = ()
    """The oldest few."""
    more_holders: int = 0
    unread_holders: bool = False
    """Whether there were too many leases to read, so that there may be more still, and older."""

    @property
    def holders_title(self) -> str:
        return {"hold_back": "It is kept for", "ordered": "It comes after"}.get(
            self.kind, "Held by"
        )


@dataclass(frozen=True)
class Place(Data):
    position: int
    """From 1, among the requests that ask for the same."""
    length: int
    lines_ahead: int
    """Lines of other requests that wait for the same labels, and are older."""


@dataclass(frozen=True)
class Why(Data):
    id: str
    now: float
    state: str
    """waiting, granted, running, held (a granted gang or reservation), ending, ended or unknown."""
    text: str
    """The state, as a sentence."""
    kind: str | None = None
    """task, gang or reservation."""
    name: str | None = None
    since: float | None = None
    asks: str | None = None
    """The request in words. For a member of a gang that waits, the whole gang's."""
    resources: Mapping[str, Number] = field(default_factory=dict)
    """What it asks for, summed over a gang's members or a reservation's bundles."""
    hosts: tuple[str, ...] = ()
    place: Place | None = None
    reasons: tuple[Reason, ...] = ()
    """Everything in its way, the most telling first."""
    notes: tuple[str, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    """Oldest first."""
    estimated_start: float | None = None
    """For one that waits: from its place and its line's pace. None with nothing to go by."""

    @property
    def estimate(self) -> str:
        """`estimated_start` as a sentence, or nothing."""
        if self.estimated_start is None:
            return ""
        left = self.estimated_start - self.now
        # Up, so that it is never before a time that the reasons give.
        rounded = Context(prec=2, rounding=ROUND_CEILING).create_decimal(f"{left:.1f}")
        when = f"in about {duration(float(rounded))}" if left >= 1 else "within a second"
        return f"Estimated start: {when}."

    def __str__(self) -> str:
        return page(self._lines())

    def _lines(self) -> Iterator[str]:
        yield self.text
        if self.asks:
            yield f"It {'asked' if self.state == 'ended' else 'asks'} for {self.asks}."
        if place := self.place:
            ahead = f", behind {count(place.lines_ahead, 'line')} of other requests"
            yield (
                f"It is number {place.position:,} of {place.length:,} in the line of requests like "
                f"it{ahead if place.lines_ahead else ''}."
            )
        if self.estimate:
            yield self.estimate
        yield from self.notes
        for reason in self.reasons:
            yield ""
            yield f"In its way: {reason.summary}."
            yield f"  {reason.text}"
            yield from self._holders(reason)
            if reason.help:
                yield f"  {reason.help}"
        if self.attempts:
            yield ""
        for number, attempt in enumerate(self.attempts, 1):
            yield f"Attempt {number}: {attempt}"

    def _holders(self, reason: Reason) -> Iterator[str]:
        if not reason.holders:
            return
        yield f"  {reason.holders_title}:"
        rows = [
            (
                " ".join(filter(None, (holder.kind if holder.kind != "task" else "", holder.name))),
                holder.id,
                "waiting" * (reason.kind != "ordered")
                if holder.amount is None
                else written(holder.amount, reason.size) + f" on {holder.host}" * bool(holder.host),
                f"for {duration(self.now - holder.since)}",
                f"its worker has been silent for {duration(holder.silent)}"
                if holder.silent
                else "its parent" * holder.parent,
            )
            for holder in reason.holders
        ]
        yield from table(rows, indent=4)
        yield from (f"    {x.id}: {x.note}" for x in reason.holders if x.note)
        if reason.unread_holders:
            yield f"    and {reason.more_holders:,} more, of the leases that were read"
        elif reason.more_holders:
            yield f"    and {reason.more_holders:,} more"
