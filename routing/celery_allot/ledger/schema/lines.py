"""The records of `lines`, `usage`, `use` and `wakes`."""

from collections.abc import Sequence
from typing import Literal, Protocol, Self, TypeVar

from celery_allot.ledger.schema.base import Record
from celery_allot.ledger.schema.requests import Shape


class HoldBack(Record, kw_only=True):
    """Where a line keeps room from later ones."""

    line: str
    limits: list[str] = []
    """By their ids, such as `cap:db`."""
    hosts: list[str] = []
    ready: str | None = None
    """A host that had room when the limits were held back."""
    lenders: list[str] = []
    lent: str | None = None
    """Of a borrower's: the labels that its lenders held when it was made."""
    option: int | None = None
    """Which of a list of requests it is for, from 1."""
    ends: int | None = None
    kept: list[str] = []
    fresh: list[str] = []
    """lua/hosts/backfill.lua says what these three mean."""
    lapses: int | None = None
    """When a worker of its hosts comes too near its end of life for the task."""
    since: int
    moves: int


class Shortlist(Record, kw_only=True):
    """The hosts that a line of several parts has found of use, in a large fleet."""

    hosts: list[str] = []
    enough: dict[str, bool] = {}
    """By a bundle's key: whether as many fit it as there are parts."""
    is_complete: bool = False
    """Whether it has all the hosts that fit the other bundles, or will once the wakes are done."""
    has_failed: bool = False


class PastCause(Record, kw_only=True):
    """See lua/scheduler/causes.lua."""

    cause: str
    since: int
    ended: int
    share: float = 1


class Line(Record, kw_only=True):
    id: str
    shape: Shape
    varies: bool = False
    """Whether its calls ask for different amounts. Its shape then has the least."""
    is_sifted: bool = False
    families: str = ""
    counted: list[str] = []
    """The fields of `waiting` and `waiting_keys` that count its calls."""
    head: str
    seq: int
    """Its head's."""
    keys: list[str] = []
    """The labels by which it shares."""
    path: list[str] = []
    called_at: int | None = None
    """The latest token by then. See lua/scheduler/ranking.lua and shares.lua."""
    patience: int | None = None
    """How many more later keys that have used nothing its head lets by."""
    has_passed: bool = False
    """Whether its head has passed its turn on after holding back."""
    warm_since: int | None = None
    """When its head first waited for a warm process."""
    is_overtaken: bool = False
    inbox: str | None = None
    turn: int | None = None
    order: int
    wait_set: str | None = None
    cause_since: int | None = None
    earlier: PastCause | None = None
    cause: str | None = None
    """The label that it last waited for."""
    size: int | None = None
    indexes: list[str] = []
    hold: HoldBack | None = None
    victims: dict[str, bool] = {}
    """The leases that it preempts."""
    awaits: list[str] = []
    """The victims of older lines that it needs, once it has none of its own."""
    searched: int | None = None
    skipped: int | None = None
    """When it last looked for some in vain, and how many hosts its next look leaves out."""
    shortlists: dict[Literal["now", "hold"], Shortlist] = {}

    @property
    def precedence(self) -> tuple[int, int]:
        """As `order`, which pulls leave behind."""
        return self.shape.priority, self.seq if self.turn is None else self.turn


class Wake(Record, kw_only=True):
    """Where something may now fit. lua/store/wakes.lua says what each kind means."""

    kind: Literal[
        "line", "wait_set", "index", "sweep", "all", "holders", "borrowers", "unhold", "warm"
    ]
    name: str
    host: str | None = None
    cursor: str | None = None


class LimitHold(Record, kw_only=True):
    line: str
    order: int
    amount: int
    yields: bool = False
    """See lua/scheduler/senders.lua."""
    followers: "list[LimitHold]" = []


class _Followed(Protocol):
    @property
    def followers(self) -> Sequence[Self]: ...


_Hold = TypeVar("_Hold", bound=_Followed)


def with_followers(hold: _Hold | None) -> list[_Hold]:
    return [hold, *hold.followers] if hold else []


class Usage(Record, kw_only=True):
    """Of one limit, over all hosts."""

    used: int = 0
    leases: int = 0
    last: int | None = None
    """The order of its latest grant."""
    hold: LimitHold | None = None


class Level(Record, kw_only=True):
    """Of one key. See lua/scheduler/use.lua."""

    level: float
    since: int
    rate: float = 0
    running: int = 0
    length: float | None = None
    call: float | None = None
    waited: int | None = None
    ran_out: dict[str, int] = {}
    is_out: bool = False
    turned: int | None = None
    lead: int = 0
    """These five: see lua/scheduler/scarcity.lua."""
