"""What a running task can know about the resources that it holds."""

import contextlib
import reprlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from celery_allot.ledger.schema.sending import LeaseId
from celery_allot.model.amounts import parse_amount, to_number
from celery_allot.model.errors import ConfigError
from celery_allot.model.labels import ANY_SLOTS, ONE_PER_HOST, Label, family, find_label, storable
from celery_allot.model.moving import REASONS, Reason
from celery_allot.model.phrases import listing
from celery_allot.model.wording import show

_MAX_PHASES = 100


class Peer(NamedTuple):
    host: str
    address: str


class Lender:
    """Something to pass as `within=`. Inside a signature it becomes a plain reference."""

    _reference: dict[str, Any]

    def __json__(self) -> dict[str, Any]:
        return self._reference

    def __reduce__(self) -> tuple[type[dict[str, Any]], tuple[dict[str, Any]]]:
        return dict, (self._reference,)


class Lease(Lender):
    """One attempt's hold on its resources. `current_lease()` returns it."""

    def __init__(
        self,
        uid: str,
        token: int,
        host: str,
        needs: Mapping[str, int],
        sizes: Collection[str] = (),
        devices: Mapping[str, Sequence[str]] | None = None,
        rank: int | None = None,
        peers: Sequence[tuple[str, str]] = (),
        *,
        labels: Mapping[str, Label],
        amend: Callable[[str, int | None], None] = lambda _label, _charge: None,
        describe: Callable[[str | None, str | None], None] = lambda _phase, _state: None,
        notice: Callable[[], int] = int,
    ) -> None:
        """`amend` tells the ledger of a label's charge, or with None of its release.

        `notice` gives the number of a reason to stop, from 1, or else 0.
        """
        self.host = host
        self.token = token
        """Rises with every grant. A store that has seen a higher one can refuse a stale task."""
        self.rank = rank
        self.size = len(peers) or None
        self.peers = [Peer(*peer) for peer in peers] if peers else []
        """In a gang, every member's host and address, by rank."""
        self.devices = {label: list(ids) for label, ids in devices.items()} if devices else {}
        self._needs = self._first_needs = needs
        self._sizes = sizes
        self._labels, self._amend, self._notice = labels, amend, notice
        self._on_release: Callable[[str], None] = lambda _label: None
        self._reference = {"sub": uid, "token": token}
        self._describe = describe
        self._phase: str | None = None
        self._state: str | None = None
        self._settled: set[str] = set()
        self._phases: list[tuple[str, float, float]] = []

    @property
    def _id(self) -> LeaseId:
        """In a batch, that of its first call."""
        return LeaseId(uid=self._reference["sub"], token=self.token)

    @property
    def resources(self) -> dict[str, int | float]:
        """The amount of each label. Sizes are in bytes."""
        held = (label for label in self._granted if label in self._needs)
        return {label: to_number(self._needs[label], label in self._sizes) for label in held}

    @property
    def _granted(self) -> list[str]:
        return [x for x in self._first_needs if x not in ANY_SLOTS and family(x) != ONE_PER_HOST]

    @property
    def stopping(self) -> Reason | None:
        """Why the task should stop, if it should. Cheap enough to read in a loop."""
        return REASONS[number - 1] if (number := self._notice()) else None

    def settle(self, label: str, amount: object) -> None:
        """Charge `amount` to the label's budget, in place of what this task has been charged."""
        label = self._own(label, "settle")
        if not find_label(self._labels, label).has_budget:
            raise ConfigError(f"settle: {show(label)} has no budget. Give it one in allot_labels.")
        what = f"settle: the amount of {show(label)}"
        # What was measured can be a few bytes.
        charge = parse_amount(amount, size=label in self._sizes, what=what, label=label, fewest=0)
        self._settled.add(label)
        self._amend(label, charge.units)

    def release(self, label: str) -> None:
        """Give a label back before this task ends. Do not use what it stands for again."""
        label = self._own(label, "release")
        if label == "memory":
            raise ConfigError(
                "release: memory is held until the task ends, since its process may keep what it "
                "has used. Split the task into a chain of two."
            )
        if label in self._needs:
            self._on_release(label)
            self._amend(label, None)
            self._needs = {each: units for each, units in self._needs.items() if each != label}
            self.devices.pop(label, None)

    def _refund(self) -> None:
        """Gives back each budget whose real use it has not been told."""
        for label in self._granted:
            if label not in self._settled and find_label(self._labels, label).has_budget:
                self._amend(label, 0)

    def _own(self, label: object, what: str) -> str:
        if isinstance(label, str) and (stored := storable(label, what)) in self._granted:
            return stored
        has = listing([show(each) for each in self._granted]) or "no label"
        raise ConfigError(f"{what}: this task was not granted {show(label)}. It has {has}.")

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Mark a span of this task on the timeline."""
        start, outer, text = time.monotonic(), self._phase, _short(str(name))
        self._phase = text
        self._describe(text, self._state)
        try:
            yield
        finally:
            self._phase = outer
            self._describe(outer, self._state)
            if len(self._phases) < _MAX_PHASES:
                self._phases.append((text, start, time.monotonic() - start))

    def _note_state(self, state: str, meta: object) -> None:
        self._state = _short(state if meta is None else f"{state} {reprlib.repr(meta)}")
        self._describe(self._phase, self._state)

    def __repr__(self) -> str:
        return f"<Lease {self.resources} on {self.host}>"


def _short(text: str) -> str:
    return text[:100].encode(errors="replace").decode()
