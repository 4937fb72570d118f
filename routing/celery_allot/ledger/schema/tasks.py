"""The records of `tasks` and `forming`."""

from typing import Literal, NamedTuple

from celery_allot.ledger.schema.base import Amounts, Packed, Record
from celery_allot.ledger.schema.requests import Shape

State = Literal[
    "delayed",
    "after",
    "waiting",
    "granted",
    "running",
    "forming",
    "member",
    "held",
    "ending",
    "batched",
]
"""lua/scheduler/states.lua says what each means."""


class Peer(NamedTuple):
    host: str
    address: str


class Phase(NamedTuple):
    """Seconds, from the start of the task."""

    name: str
    start: float
    length: float


class Report(Record):
    """What a worker saw of an attempt. Lengths are seconds. A pipe carries it by position."""

    pid: int | None = None
    began: float | None = None
    """After it was claimed."""
    ran: float | None = None
    cpu: float | None = None
    peak: int | None = None
    cached: int = 0
    """What its process grew by, and what earlier tasks had left there."""
    sizing: str | None = None
    least_memory: int | None = None
    """See worker/child/sizing.py."""
    phases: list[Phase] = []
    error: str | None = None
    how: Literal["raised", "sampled", "kernel", "fenced"] | None = None
    kept: int | None = None
    """The memory that earlier tasks had left in its process, if that is why it was stopped."""
    gpu_peak: int | None = None
    gpu_share: float | None = None
    """What it had of a GPU's memory, if that is why."""
    limit: int | float | None = None
    exit_code: int | None = None
    item: int | None = None
    """Of a chunk that did not end by itself: the item that was running, from 1."""
    is_cold: bool = False
    """Its process lacked the set-up of its affinity key."""
    countdown: float | None = None
    """Of a task that is moved."""
    throttled: str | None = None
    retry_after: float | None = None
    """Of one that raised Throttled."""
    calls: int = 1
    """How many its batch had."""
    items: int | None = None
    failed_items: int = 0
    """Of a chunk."""
    is_stored: bool = False
    """The worker has stored the ending already, as for a thread that was slow to stop."""
    companions: "BatchEnd | None" = None


class Companion(Record, kw_only=True):
    uid: str
    outcome: str
    report: Report | None = None
    is_apart: bool = False
    """It is to run with no other call."""


class BatchEnd(Record, kw_only=True):
    """What has become of the calls of a batch besides its first."""

    uids: list[str] = []
    ids: list[str] = []
    """Of the calls that have succeeded, and need only be forgotten."""
    others: list[Companion] = []


class Cause(Record, kw_only=True):
    """The first failure in a gang. It has a rank if it was a member's."""

    why: str
    rank: int | None = None
    id: str | None = None
    name: str | None = None
    host: str | None = None
    error: str | None = None


class Ending(Record, kw_only=True):
    """Why a task ended without storing an outcome of its own."""

    why: str
    host: str | None = None
    worker: str | None = None
    """The name of the one that ran it, if it began."""
    report: Report | None = None
    cause: Cause | None = None
    error: str | None = None
    signal: int | None = None
    state: State | None = None
    """That in which it expired."""
    was_moving: bool = False
    """It was lost after its notice, and has a grace, so it runs again."""


class Notice(Record, kw_only=True):
    """See lua/scheduler/notices.lua."""

    why: str
    since: int
    line: str | None = None
    is_binding: bool = False


class Throttles(Record, kw_only=True):
    """How often a call has raised Throttled, and with which label the last time."""

    label: str
    times: int


class Activity(Record, kw_only=True):
    """What a running task has last said of itself."""

    phase: str | None = None
    state: str | None = None
    blocked_beside: list[str] = []
    """For a thread that does not stop: the ids of some tasks that keep its process alive."""
    lacks_process: bool = False
    """It is a suspect, and its worker has no room yet for a process of its own."""


class Account(Record, kw_only=True):
    """What a host, or a lease that lends, has and has handed out."""

    quota: Amounts = {}
    ids: dict[str, list[str]] = {}
    used: Amounts = {}
    busy: dict[str, dict[str, int]] = {}
    """Label to device to amount."""


class RoomHold(Record, kw_only=True):
    """What a line holds back of a host or of a lender."""

    line: str
    order: int
    needs: Amounts = {}
    parts: list[Amounts] = []
    """Of which that is the sum, if several have fractions."""
    room: int | None = None
    """When time limits make that much free on a host, if nothing has ended there since."""
    yields: bool = False
    """See lua/scheduler/senders.lua."""
    followers: "list[RoomHold]" = []


class Pool(Account, kw_only=True):
    last: int | None = None
    """The highest order that has borrowed from it."""
    hold: RoomHold | None = None


class Rise(Record, kw_only=True):
    """What a task has settled above its earlier charge. It counts from then."""

    since: int
    amount: int


class KeyUse(Record, kw_only=True):
    """What a lease has added to a key's level. See lua/scheduler/shares.lua."""

    account: str
    label: str | None = None
    limit: str | None = None
    """What it holds, or else what it spends."""
    start: float
    each: float
    rate: float
    ahead: float


class Use(Record, kw_only=True):
    line: str
    entries: list[KeyUse]


class Terms(Record, kw_only=True):
    """What a unique call's message asks. A merge changes these, and they overrule the message."""

    eta: str | None = None
    expires: str | None = None
    """Both as in the headers. Empty for none."""
    priority: int | None = None
    stores: bool = False
    """Whether its result is wanted."""


class Task(Record, kw_only=True):
    """A submission: a task, a gang, a reservation, or one of its bundles."""

    uid: str
    id: str
    """Celery's, which a retry shares."""
    kind: Literal["task", "gang", "reservation", "bundle"] = "task"
    state: State
    name: str = ""
    shadow: str | None = None
    """The name that its sender wants shown."""
    shape: Packed = ""
    sizes: list[str] = []
    line: str | None = None
    grain: int = 0
    """If its amounts vary: its line, and how finely that was set apart."""
    seq: int = 0
    """Its place in line."""
    at: int = 0
    ready: int | None = None
    last_ended: int | None = None
    """When its last attempt did."""
    waited_for: str | None = None
    first_at: int | None = None
    """Of a retry: the `at` of its call."""
    origin: int | None = None
    """With `keep_failed`: the place of the first of its retries and replays."""
    eta: int | None = None
    expires: int | None = None
    keep: int | None = None
    """Its tombstone's seconds."""
    handover: str | None = None
    time_limit: int | None = None
    """The call's own hard limit."""
    affinity: str | None = None
    """A digest of its key."""
    keep_warm: int | None = None
    run: str | None = None
    lane: str | None = None
    """Of a chunk: see lua/scheduler/chunks.lua."""
    spares_run: bool = False
    """It is revoked by a label, so the run's other lanes go on."""
    moves: int = 0
    """How often it has gone back to its place after it had started."""
    throttled: Throttles | None = None
    deliveries: int = 0
    excused: int = 0
    """How many of those ended with a shared process that another task may have killed."""
    suspect: bool = False
    """It was in a shared process that died, so its thread now gets a process to itself."""
    rejected: bool = False
    is_superseded: bool = False
    """A later submission has its id."""
    successors: list[str] = []
    unique: str | None = None
    """The digest of its key."""
    terms: Terms | None = None
    debounce: int | None = None
    debounce_max: int | None = None
    burst: int | None = None
    is_behind: bool = False
    """These four: see lua/scheduler/duplicates.lua."""
    listens: bool = False
    """Whether more than a stored result hangs on its outcome."""
    first_sent: int | None = None
    """For a further attempt of a unique call: when that call was sent."""
    into: str | None = None
    """The party in which it waits for the outcome of another call."""
    party: str | None = None
    """The one that waits for its own outcome."""
    left: int | None = None
    left_by: str | None = None
    """When and how it ended, if its party still waits."""
    ordered: dict[str, bool] = {}
    """The labels in whose sequences it stands."""

    # Its lease, while `needs` is set; the first four stay from the last one.
    token: int = 0
    host: str | None = None
    granted: int | None = None
    option: int | None = None
    """Which of a list of requests it got, from 1."""
    needs: Amounts = {}
    worker: str | None = None
    claimed: int | None = None
    lasts: int | None = None
    """How long its hard time limit lets it, from the grant."""
    devices: dict[str, list[str]] = {}
    fence: bool = False
    spends: Amounts = {}
    """Of each rate and budget, by the limit's id."""
    rises: dict[str, list[Rise]] = {}
    use: Use | None = None
    slot: Packed | None = None
    """See lua/scheduler/slots.lua."""
    released: dict[str, bool] = {}
    """The labels that its task is done with. One that must be kept is still in `needs`."""
    given_back: dict[str, Rise] = {}
    """How much of each of those it had, and since when it has not."""
    lender: str | None = None
    borrowed: dict[str, bool] = {}
    order: int | None = None
    """A borrower's, in line."""
    pool: Pool | None = None
    children: dict[str, bool] = {}
    reservations: dict[str, bool] = {}
    stop: Ending | None = None
    notice: Notice | None = None
    activity: Activity | None = None
    is_sender: bool = False
    has_sent: bool = False
    """Its holder may be waiting for a request; and has sent a call."""
    is_preemptible: bool = False
    tenure: int | None = None
    """Since when its process has gone on with its affinity key, out of turn."""
    probes: dict[str, int] = {}
    """See lua/limits/throttle.lua."""

    # See lua/scheduler/batches.lua.
    batch: list[str] = []
    leader: str | None = None
    batch_most: int | None = None
    batch_done: int | None = None
    batch_waited: int = 0
    """How many other calls have succeeded with it, and how long they had waited in all."""

    ending: Ending | None = None
    takings: int = 0
    """How often a worker has taken its ending."""
    followed_up: int = 0
    """How many of its errbacks have been called. For a merged call, its links count as one."""

    # A gang's member, or a reservation's bundle.
    gang: str | None = None
    forming: str | None = None
    rank: int | None = None
    arrived: bool = False
    reservation: str | None = None

    # A gang or a reservation.
    members: list[str] = []
    peers: list[Peer] = []
    live: int | None = None
    absent: int | None = None
    regrouping: bool = False
    is_moving: bool = False
    finished: bool = False
    """Whether a member has stored its result, or is about to."""
    port: int | None = None
    cause: Cause | None = None
    holder: str | None = None
    holder_id: str | None = None
    """For `acquire`."""
    owner: str | None = None
    unstarted: bool = False
    """A reservation's bundles have yet to begin."""
    is_lost: bool = False
    """A host of it has left, and it keeps only its caps."""

    @property
    def request(self) -> Shape:
        return Shape.decode(self.shape)

    @property
    def is_running(self) -> bool:
        return self.state in ("running", "batched")


class Forming(Record, kw_only=True):
    """A gang of which only some members have been sent."""

    size: int
    count: int
    members: dict[str, str] = {}
    cause: Cause | None = None
