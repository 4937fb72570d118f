"""The record of `meta`."""

from celery_allot.ledger.schema.base import Packed, Record
from celery_allot.ledger.schema.repair import Rebuild


class Recovery(Record, kw_only=True):
    deadline: int
    settled: int
    expected: int
    roster: int
    reported: int


class IdleSlot(Record, kw_only=True):
    worker: str
    since: int
    release: Packed


class Meta(Record, kw_only=True):
    """Counters and clocks of the whole ledger. The defaults are those of an empty one."""

    born: int = 0
    written: int = 0
    epoch: int = 0
    run: str | None = None
    token: int = 0
    recalled: int = 0
    """No slot with a token up to this goes on."""
    newest: int = 0
    """The last token before the latest line began."""
    idle: list[IdleSlot] = []
    streak: int = 0
    streak_line: str | None = None
    """These three: see lua/scheduler/idle.lua."""
    inbox: str | None = None
    """See lua/store/inbox.lua."""
    top: int = 0
    """No line has a priority that goes before this."""
    turn: int = 1
    lines: int = 0
    keyed: int = 0
    borrowing: int = 0
    """How many lines there are, have keys, and borrow."""
    called: list[str] = []
    """Lines: see lua/scheduler/shares.lua."""
    preemptible: int = 0
    """How many leases are."""
    throttles: bool = False
    """Whether any label is throttled."""
    ordered: dict[str, bool] = {}
    """What the names of ordered labels start with."""
    parked: dict[str, int] = {}
    """How many lines are in wait sets, by what wakes them: see lua/scheduler/wait_sets.lua."""
    behind: bool = False
    """Whether wakes are left for the next call."""
    midway: bool = False
    rev: int = 0
    roster: int = 0
    deploys: int = 0
    workers: int = 0
    period: int | None = None
    history: int | None = None
    ended: int | None = None
    folded: int = 0
    """See lua/store/history.lua."""
    heard: int | None = None
    holder_heard: int | None = None
    """The last call of any process for `acquire`."""
    due: int | None = None
    timer_owner: str | None = None
    timer_owner_heard: int | None = None
    revokes: int | None = None
    outbox: bool = False
    outboxes: bool = False
    recovery: Recovery | None = None
    grace: int | None = None
    doubt: int | None = None
    recovered_from: int | None = None
    is_new: bool = False
    """Whether ALL_CAPS may be paused."""
    counts: dict[str, int] = {}
    """How many records some hashes have."""
    repair: Rebuild | None = None
    repair_pause: int | None = None
    """Until when no repair begins unasked."""
