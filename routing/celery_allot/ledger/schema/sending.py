"""The calls of those who send work, and their replies. Each names its transition."""

from typing import Literal

from celery_allot.ledger.schema.base import Amounts, Packed, Record
from celery_allot.ledger.schema.requests import Strategy
from celery_allot.ledger.schema.tasks import Peer, Terms


class Over(Record, kw_only=True):
    """An amount that its sender finds above a limit. The ledger has the last word.

    It goes by the limit's id, such as `cap:db`.
    """

    amount: int
    cap: int


class Place(Record, kw_only=True):
    """In a gang."""

    id: str
    rank: int
    size: int
    strategy: Strategy


class Submission(Record, kw_only=True):
    uid: str
    id: str
    name: str
    shadow: str | None = None
    shape: Packed
    sizes: list[str] = []
    line: str | None = None
    """If its amounts vary from call to call."""
    delay: int | None = None
    expires: int | None = None
    """Both from now."""
    over: dict[str, Over] = {}
    after: str | None = None
    """The attempt that this one succeeds: it waits for that to end."""
    senders: list[str] = []
    """The leases that may be waiting for it, and that its shape does not name."""
    keep_place: bool = False
    """Whether it takes that attempt's place in line."""
    ordered: dict[str, bool] = {}
    """The labels that its sender knows as ordered, since no worker may have declared them yet."""
    unique: str | None = None
    """The digest of its key."""
    is_anonymous: bool = False
    """Whether its sender can still be given another call's id instead."""
    continues: bool = False
    """Whether it is a retry."""
    debounce: int | None = None
    debounce_max: int | None = None
    terms: Terms | None = None
    listens: bool = False
    first_sent: int | None = None
    party: str | None = None
    time_limit: int | None = None
    affinity: str | None = None
    keep_warm: int | None = None
    """From `debounce` on, as in a Task."""
    gang: Place | None = None
    within: Packed | None = None
    """The shape that must fit its lender: for a member, its whole gang's."""
    keep: int | None = None
    """Its tombstone's seconds."""
    replays: str | None = None
    """The failed submission that it sends again, if that is still kept."""
    handover: str | None = None
    """Names one delivery by the broker, whose own repeats do not count as `repeated`."""


class Submit(Record, kw_only=True):
    """submit. Each task is three further arguments."""

    is_refusable: bool = False
    """Whether a full backlog refuses them."""
    needs_room: int | None = None
    """Nothing is stored unless this many bytes of the backlog's share of Redis are free."""


class Held(Record, kw_only=True):
    host: str
    needs: Amounts = {}


class Refusal(Record, kw_only=True):
    why: str
    """closed, lost, outside, duplicate, or the name of a kind of limit."""
    label: str = ""
    cap: int = 0
    first: str = ""
    """The id of the call that waits with the same unique key."""
    held: list[Held] = []
    """What the lender has that it would never fit."""


class Verdict(Record, kw_only=True):
    """From submit, refusal and reserve. Nothing is stored from a refused request on."""

    repeated: bool = False
    """Sure only for a call that can be no entry, such as one that the broker has handed over."""
    gone: int = 0
    """How many that were to be replayed are no longer kept."""
    refused: Refusal | None = None
    room: int | None = None
    """What `needs_room` leaves, if Redis has a limit."""
    inbox: str | None = None
    """Further entries of the last call's line may be pushed there: see lua/store/inbox.lua."""
    now: int = 0


class CheckCaps(Record, kw_only=True):
    """refusal"""

    over: dict[str, Over]
    within: Packed | None = None
    """Its shape, if it borrows."""


class Share(Record, kw_only=True):
    """share. The Outcome is a further argument."""

    party: str


class Outcome(Record, kw_only=True):
    """What the calls that were merged into another get."""

    state: str
    result: Packed | None = None
    """As the result backend encodes it."""
    unsendable: str | None = None
    """Why there is no `result`."""
    traceback: str | None = None
    host: str | None = None
    is_ignored: bool = False
    """The task raised Ignore, so nothing follows from its state."""


class FollowUp(Record, kw_only=True):
    """follow_up"""

    uid: str
    made: int | None = None


class FollowedUp(Record, kw_only=True):
    made: int = 0
    takings: int = 0


class Abandon(Record, kw_only=True):
    """abandon"""

    id: str
    error: str


class LeaseId(Record, kw_only=True):
    uid: str
    token: int


class Reserve(Record, kw_only=True):
    """reserve"""

    uid: str
    shape: Packed
    name: str
    """Who asks."""
    owner: LeaseId | None = None
    """The lease that it ends with."""
    period: int
    """Otherwise, how long it lasts without being renewed."""
    over: dict[str, Over] = {}


class Renew(Record, kw_only=True):
    """renew, and without a period, unreserve"""

    uid: str
    period: int | None = None


class Renewed(Record, kw_only=True):
    state: Literal["waiting", "held", "closed"]
    peers: list[Peer] = []
