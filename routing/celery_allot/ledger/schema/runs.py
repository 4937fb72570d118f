"""The records of a run, and its calls. lua/store/items.lua says where each is kept."""

from typing import Literal

from celery_allot.ledger.schema.base import Packed, Record
from celery_allot.ledger.schema.sending import LeaseId
from celery_allot.ledger.schema.tasks import Cause

Change = Literal["cancel", "revoke", "retry", "resume", "forget"]


class RunState(Record, kw_only=True):
    id: str
    name: str
    task: str
    at: int
    keep: int | None = None
    """Seconds, from when it has nothing to do."""
    total: int
    is_whole: bool = False
    """Whether all its inputs have come."""
    done: int
    failed: int
    running: int
    outcomes: int
    chunks: int
    """How many blocks of outcomes, and chunks, there have been."""
    bytes: int
    """Of the inputs that are kept."""
    unchecked: int = 0
    """Bytes of outcomes since Redis's memory was last looked at."""
    mishaps: int = 0
    """How many chunks in a row have gone wrong with no outcome."""
    revoking: dict[str, bool] = {}
    """The revoked lanes in which items still wait."""
    cause: Cause | None = None
    """Why it was stopped."""

    @property
    def unfinished(self) -> int:
        return self.total - self.done - self.failed


class Lane(Record, kw_only=True):
    waiting: int
    unsettled: int
    """Its items that have not succeeded."""
    size: int
    pace: float | None = None
    """Of a claim, and seconds for an item."""
    is_single: bool = False
    is_sole: bool = False
    is_revoked: bool = False
    """Its items fail in place of waiting, until one is retried."""


class Template(Record, kw_only=True):
    """What a lane's chunks are made from."""

    submission: Packed
    message: Packed
    is_single: bool = False
    """Each start spends of a rate or a budget, so it runs one item."""
    is_sole: bool = False
    """Every item of its run has the same labels."""
    is_unsorted: bool = False
    """Workers check each item against it, so it can stand in for any that its lane had."""


class Span(Record, kw_only=True):
    lane: str | None = None
    """None for items that could not be sent."""
    start: int
    count: int
    block: int
    """The start of the block of inputs that has it."""
    retries: int = 0
    losses: int = 0


class Fate(Span, kw_only=True):
    fate: Literal["done", "failed", "back"]
    delay: int | None = None


class Claim(Record, kw_only=True):
    spans: list[Span] = []
    token: int | None = None
    step: int = 0


class OpenRun(Record, kw_only=True):
    """open_run"""

    id: str
    name: str
    task: str
    keep: int | None = None


class OpenedRun(Record, kw_only=True):
    id: str


class AddItems(Record, kw_only=True):
    """add_items"""

    id: str
    start: int
    count: int = 0
    digest: str = ""
    spans: list[Span] = []
    lanes: dict[str, Template] = {}


class AddedItems(Record, kw_only=True):
    is_known: bool = False
    state: RunState | None = None
    chunks: int = 0
    room: int | None = None
    """In Redis, if it has a limit."""


class ChunkStep(LeaseId, kw_only=True):
    """step_chunk"""

    step: int
    """From 1. A repeat gets the same claim."""
    fates: list[Fate] = []
    """Of all that it had claimed."""
    lanes: dict[str, Template] = {}
    ran: float | None = None
    slice: float = 0
    """The seconds that those items took, and that a whole chunk should take."""
    seconds: float | None = None
    """How long it may go on. With none, it claims nothing."""


class ChangeRun(Record, kw_only=True):
    """change_run"""

    id: str
    change: Change
    lane: str | None = None
    cursor: str | None = None


class RenewLane(Record, kw_only=True):
    """renew_lane"""

    id: str
    lane: str
    template: Template


class AdmitRefused(RenewLane, kw_only=True):
    """admit_refused"""

    span: Span


class ChangedRun(Record, kw_only=True):
    cursor: str | None = None
