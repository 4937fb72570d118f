"""The calls of workers, and their replies. Each names its transition."""

from typing import Literal

from msgspec import Struct

from celery_allot.ledger.schema.base import Amounts, Packed, Plain, Record, always
from celery_allot.ledger.schema.hosts import Host, Quotas, Stop
from celery_allot.ledger.schema.labels import LabelSpec
from celery_allot.ledger.schema.sending import LeaseId
from celery_allot.ledger.schema.tasks import Cause, Peer, Report, Task


class Offer(Record, kw_only=True):
    """join"""

    id: str
    name: str
    host: str
    address: str
    period: int
    history: int
    quotas: Quotas = always(dict)
    sizes: list[str] = always(list)
    smallest: Amounts = always(dict)
    """The smallest fraction that a task asks of each label."""
    tags: dict[str, str] = {}
    lifetime: int | None = None
    """From now. It gets no task whose time limit would run out later."""
    time_limits: dict[str, int] = {}
    """By task, for calls with no hard limit of their own."""
    time_limit: int | None = None
    """For all other tasks."""
    labels: dict[str, LabelSpec] = always(dict)
    knows: list[str] = always(list)
    """See keys.py."""
    profile: str
    """A digest of `time_limits`, `labels` and `knows`."""
    run: str | None = None
    """The server's run_id."""


class Identity(Record, kw_only=True):
    """From join and report: the ledger as a worker knows it, in case Redis loses it."""

    dead: bool = False
    born: int = 0
    epoch: int = 0
    roster: int = 0
    workers: int = 0
    """The version and size of the roster."""
    host: Host | None = None
    refused: list[int] = []
    """Tokens whose tasks have moved on without this worker."""


class Redefined(Record, kw_only=True):
    """The fields of a task that change with its request."""

    shape: Packed
    sizes: list[str] = []
    line: str | None = None


class Release(LeaseId, Plain, kw_only=True):
    outcome: str
    id: str | None = None
    """Its task's. With that, its slot can go on to the next call."""
    report: Report | None = None
    redefined: Redefined | None = None
    """For an unstarted task."""
    died_with: int = 0
    """For a thread whose process died: how many tasks had started there, itself included."""

    def outcomes(self) -> list[tuple[str, int, str]]:
        """What to tell a Redis that has lost it: of each call its submission, token and outcome."""
        own = self.uid, self.token, self.outcome
        if not (self.report and (batch := self.report.companions)):
            return [own]
        done = [(uid, self.token, "success") for uid in batch.uids]
        return [*done, *((each.uid, self.token, each.outcome) for each in batch.others), own]


class Settled(LeaseId, kw_only=True):
    """An ending whose outcome is stored, or whose task runs again."""

    again: bool = False
    error: str | None = None
    """If it has failed for good."""


class Began(Record, kw_only=True):
    """A task that spends of a rate or a budget has started."""

    token: int
    spends: Amounts


class Amendment(LeaseId, kw_only=True):
    """From a running task."""

    label: str
    charge: int | None = None
    """What it has spent of the label's budget. Without it, the task releases the label."""


class Noticed(LeaseId, kw_only=True):
    """A member of a gang has notice from its own worker."""

    why: str


class Described(LeaseId, kw_only=True):
    """As an Activity."""

    phase: str | None = None
    state: str | None = None
    blocked_beside: list[str] = []
    lacks_process: bool = False


class Sync(Plain, kw_only=True):
    """sync. Each Release is a further argument."""

    id: str
    seq: int
    """Rises with every try."""
    acked: int
    """The last whose reply arrived."""
    finished: list[str | int] = []
    """The submission, token and id of each of the first releases, whose outcomes are stored."""
    began: list[Began] = []
    amendments: list[Amendment] = []
    noticed: list[Noticed] = []
    activities: list[Described] = []
    settled: list[Settled] = []
    returned: list[LeaseId] = []
    """Endings that it took and did not get to."""
    closing: bool = False
    fault: str | None = None
    """Why it cannot start a process. With this or `closing`, it is granted nothing."""
    stall: str | None = None
    """How one of its shared processes makes no progress."""
    endings: int = 0
    """How many it can take."""
    review: bool = False
    """Whether it could review the lines now."""
    kept: Amounts = {}
    """What its idle processes hold: `memory`, and their share of each `gpu:<id>`."""
    wants_room: bool = False
    """Whether a task of its may have to wait for others to give up what they keep."""


class HostUse(Record, kw_only=True):
    workers: int
    memory: int = 0
    """The quota in force."""
    booked: Amounts = {}
    """By all leases there, with the keys of `Sync.kept`."""
    kept: Amounts = {}
    """By its other workers."""


class Synced(Plain, kw_only=True):
    """The record and the message of each grant and ending follow it."""

    status: Literal["ok", "dead", "report", "stale"] = "ok"
    stops: dict[str, Stop] = {}
    evicted: int = 0
    unfenced: list[int] = []
    """The tokens of the amended leases on which no cap depends."""
    peers: dict[str, list[Peer]] = {}
    """By gang."""
    doubt: int = 0
    """When Redis last restarted."""
    more: bool = False
    """Whether to call again at once."""
    goes_on: bool = False
    """The one grant has the slot of the one release, and nothing else here bears on it."""
    due: int | None = None
    """For the worker that runs the timers: in how long the next is due."""
    idle: int | None = None
    """In how long to call again, so that an idle slot of this worker is closed."""
    fold: bool = False
    """Whether it is to add the history up."""
    roster: int = 0
    workers: int = 0
    corrupt: int = 0
    """How many items of its queue were set aside."""
    review: str | None = None
    """The key that it now holds, if it is to review the lines for the workers of its profile."""
    host: HostUse | None = None
    """For a worker that keeps something, or has just been granted memory or a device."""


class Delivery(Struct, frozen=True):
    """A grant, or an ending from the outbox."""

    record: Task
    packed: bytes
    message: bytes
    peers: list[Peer]
    doubt: bool
    """It was sent before Redis last restarted, so it may have run since."""


class Holdings(Record, kw_only=True):
    """report, in one or more calls. The record and message of each lease are further arguments."""

    offer: Offer
    known: Identity
    acked: int
    finished: list[Release] = []
    """Its latest releases."""
    tokens: list[int] | None = None
    """On the last call: every token that it holds, and its latest `seq`."""
    seq: int | None = None


class Deregister(Record, kw_only=True):
    """deregister"""

    id: str
    outcomes: dict[str, str]
    """By token, for the tasks that had started. The rest go back in line."""
    charges: dict[str, Amounts] = {}
    """By token, what those have settled."""


class Rendezvous(LeaseId, kw_only=True):
    """rendezvous. With nothing else, it says that the member is ready to start."""

    port: int | None = None
    """From rank 0: where the members meet."""
    error: str | None = None
    """The member has raised this, so the gang fails."""
    moves: bool = False
    finishes: bool = False
    """It has raised Requeue; it is about to store its result."""


class Gathering(Record, kw_only=True):
    port: int | None = None
    """The member may start."""
    regroup: bool = False
    """It must not, nor store an outcome, and is to be released."""
    cause: Cause | None = None


class Refiled(Redefined, kw_only=True):
    uid: str
    was: str
    """The id of the line that it was in."""
    ordered: dict[str, bool] = {}
    """As in a Submission: the first review comes before any worker has declared its labels."""


class Refile(Record, kw_only=True):
    """refile"""

    tasks: list[Refiled]
