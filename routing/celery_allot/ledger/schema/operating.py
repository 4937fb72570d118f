"""The calls of operators, and their replies. Each names its transition."""

from typing import Any

from celery_allot.ledger.schema.base import Packed, Record
from celery_allot.ledger.schema.labels import LabelSpec
from celery_allot.ledger.schema.lines import LimitHold


class Revoke(Record, kw_only=True):
    """revoke"""

    ids: list[str] = []
    uids: list[str] = []
    """Submissions with those ids that need not be the latest, such as a broadcast's copies."""
    signal: int | None = None
    """Stops a running task too, with this signal first."""
    keep: int
    """How long the revoke is remembered."""


class Revoked(Record, kw_only=True):
    running: list[str] = []


class RevokeFound(Record, kw_only=True):
    """revoke_found"""

    uids: list[str]
    signal: int | None = None
    """Stops a running task too, with this signal first."""
    is_by_label: bool = False
    """A chunk then takes no run with it. See ChangeRun for its lane."""


class RevokedFound(Record, kw_only=True):
    uids: list[str] = []


class ReadStamps(Record, kw_only=True):
    """read_stamps"""

    uids: list[str]


class Stamped(Record, kw_only=True):
    read: int
    """How many of the submissions it got to."""
    heads: dict[str, Packed] = {}
    """By submission: its message without the body."""


class Purge(Record, kw_only=True):
    """purge. The last two are from the reply before."""

    queues: dict[str, bool]
    cursor: str | None = None
    before: int | None = None


class Purged(Record, kw_only=True):
    """From purge and discard."""

    count: int
    cursor: str | None = None
    """Where to go on. None when it is done."""
    before: int | None = None
    """The last place that is discarded."""


class Discard(Record, kw_only=True):
    """discard"""

    uids: list[str]


class SetLimit(Record, kw_only=True):
    """set_limit. With no value, the limit returns to what the workers declare."""

    label: str
    value: Any = None
    kind: str | None = None
    """Its name in lua/limits/. A quota has none, but a `host`."""
    host: str | None = None
    pattern: str | None = None
    """`host` as Lua patterns, one on each line, unless it is a name."""


class ReadLabels(Record, kw_only=True):
    """read_labels"""

    labels: list[str]
    assumed: dict[str, LabelSpec] = {}
    """For those that no worker declares."""


class Measure(Record, kw_only=True):
    whole: int
    used: int
    hold: LimitHold | None = None


class LabelState(Record, kw_only=True):
    is_declared: bool
    host: bool = False
    size: bool = False
    limits: dict[str, Any] = {}
    """Those in force. This and the next two go by each kind's setting."""
    declared: dict[str, Any] = {}
    set_on: dict[str, str] = {}
    """For a value that is set live: for which, the label or its family."""
    measures: dict[str, Measure] = {}
    """By the name of each kind that is measured out."""
    waiting: int
    running: int = 0
    used: int = 0
    """What the running ones hold."""


class LabelStates(Record, kw_only=True):
    states: list[LabelState] = []


class PauseCall(Record, kw_only=True):
    """pause. Without an id, it lifts the pause."""

    label: str
    id: str | None = None
    length: int | None = None


class Paused(Record, kw_only=True):
    was_paused: bool = False
    is_outlasted: bool = False
    """By a pause that was there before."""
    family_is_paused: bool = False


class Drain(Record, kw_only=True):
    """drain"""

    host: str
    drained: bool
    evict: bool = False


class Drained(Record, kw_only=True):
    known: bool


class NoteServer(Record, kw_only=True):
    """note_server"""

    run: str
    """The server's run_id, or a random id where the server hides its own."""
