"""How much more the limits over all hosts would let start, if there were hosts for it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from celery_allot.ledger.backlog import Waiting
from celery_allot.ledger.reader import Reader
from celery_allot.ledger.schema.hosts import Host
from celery_allot.ledger.schema.lines import with_followers
from celery_allot.ledger.schema.obstacles import Request
from celery_allot.model.labels import ONE_PER_HOST, SLOTS, family
from celery_allot.model.settings import Settings
from celery_allot.reports.explain import ask_limits
from celery_allot.reports.labels import Limit, read_labels
from celery_allot.reports.requests import labels_of

Members = Collection[Mapping[str, int]]
"""What each task or bundle of one request takes."""

_SHARED_BY = 4
"""A key that is in so many lines of a sample is taken to be in those that they stand for, too."""


class Allowance:
    def __init__(
        self, reader: Reader, settings: Settings, waiting: Sequence[Waiting], dead: Iterable[Host]
    ) -> None:
        """The ledger has yet to free what the `dead` hold, since no worker has told it of them."""
        self._lines_with = Counter(label for each in waiting for label in labels_of(each.shape))
        self._labels = read_labels(reader, {SLOTS, *self._lines_with}, settings.labels)
        self._taken: Counter[tuple[str, str]] = Counter()
        """By label and kind, beyond what the ledger has as used."""
        for label, amount in (each for host in dead for each in host.used.items()):
            if label in self._labels and (cap := self._labels[label].cap):
                self._taken[label, cap.kind.name] = max(
                    self._taken[label, cap.kind.name] - amount, -cap.used
                )
        ordered = [
            Request(shape=shape, line=each.line.id)
            for each in waiting
            for shape in each.shape.options
            if each.line and any(self._labels[x].is_ordered for x in labels_of(shape))
        ]
        self._out_of_turn = {
            (request.line, found.label)
            for request, answer in zip(ordered, ask_limits(reader, ordered), strict=True)
            for found in answer.obstacles
            if found.ahead
        }

    def is_declared(self, label: str) -> bool:
        return self._labels[label].is_declared

    def is_host_bound(self, label: str) -> bool:
        return self._labels[label].is_host_bound

    def is_spent(self, label: str) -> bool:
        return any(x.period and not x.kind.counts_starts for x in self._labels[label].limits)

    def is_within_limits(self, needs: Mapping[str, int]) -> bool:
        """With nothing else running or spent."""
        limits = (
            (x, amount) for label, amount in needs.items() for x in self._labels[label].limits
        )
        return all(x.kind.taken_by([amount]) <= x.whole for x, amount in limits)

    def is_own_key(self, label: str) -> bool:
        """Whether the lines that a sampled one stands for have other keys in place of this."""
        return family(label) not in (label, ONE_PER_HOST) and self._lines_with[label] < _SHARED_BY

    def allows(self, waiting: Waiting, members: Members, most: int) -> tuple[int, str | None]:
        """How many of `most` such requests could start, and what holds up the others."""
        for label in (label for needs in members for label in needs):
            if self._labels[label].is_paused:
                return 0, "pause"
            is_behind = waiting.is_behind and self._labels[label].is_ordered
            if is_behind or (waiting.line and (waiting.line.id, label) in self._out_of_turn):
                return 0, "order"
        hindrance = None
        for label, limit, each, copies in self._charges(waiting, members):
            left = limit.free - self._taken[label, limit.kind.name]
            if (some := max(left, 0) // each * copies) < most:
                is_turn = self._labels[label].is_ordered and not limit.period
                most, hindrance = some, "order" if is_turn else limit.kind.name
        return most, hindrance

    def take(self, waiting: Waiting, members: Members, count: int) -> None:
        for label, limit, each, copies in self._charges(waiting, members):
            self._taken[label, limit.kind.name] += each * -(-count // copies)
            for hold in with_followers(limit.hold):
                if not count and waiting.line and hold.line == waiting.line.id:
                    self._taken[label, limit.kind.name] += hold.amount

    def _charges(self, waiting: Waiting, members: Members) -> Iterator[tuple[str, Limit, int, int]]:
        """Each label and limit, what one request takes of it, and how many limits it stands for."""
        batch = waiting.shape.bundles[0].batch
        for label in dict.fromkeys(label for needs in members for label in needs):
            amounts = [needs[label] for needs in members if label in needs]
            for limit in self._labels[label].limits:
                each = limit.kind.taken_by(amounts)
                if each and batch and limit.period and not limit.kind.counts_starts:
                    # A batch spends the sum, and takes no more calls than that leaves room for.
                    each *= min(batch, waiting.length, max(limit.free // each, 1))
                if each:
                    yield label, limit, each, waiting.weight if self.is_own_key(label) else 1
