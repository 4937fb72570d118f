"""The records of `hosts`, `quotas`, `workers` and `profiles`."""

from celery_allot.ledger.schema.base import Amounts, Packed, Record
from celery_allot.ledger.schema.labels import LabelSpec
from celery_allot.ledger.schema.tasks import Account, RoomHold

Quotas = dict[str, int | list[str]]
"""Label to an amount, or to ids."""


class HostWorker(Record, kw_only=True):
    profile: str
    closing: bool = False
    fault: str | None = None
    stall: str | None = None
    ends: int | None = None
    """Its end of life, such as that of its Slurm job."""
    time_limit: int | None = None
    kept: Amounts = {}
    """See Sync."""
    has_time_limits: bool = False
    """Whether its profile has any."""


class GpuKey(Record, kw_only=True):
    """The affinity key that last had a GPU, and with which lease."""

    key: str
    token: int


class Host(Account, kw_only=True):
    name: str
    workers: dict[str, HostWorker] = {}
    declared: Quotas = {}
    smallest: Amounts = {}
    sizes: dict[str, bool] = {}
    tags: dict[str, str] = {}
    online: bool = False
    drained: bool = False
    open: bool = False
    gone: bool = False
    has_left: bool = False
    """Whether the last worker to go was shutting down."""
    offline_since: int | None = None
    rev: int = 0
    turn: int | None = None
    last: dict[str, int] = {}
    """Label to the order of its latest grant there."""
    indexed: dict[str, int] = {}
    gpu_keys: dict[str, GpuKey] = {}
    hold: RoomHold | None = None
    preemptible: dict[str, bool] = {}
    deadlines: int = 0
    """How many of its leases have one."""


class PatternQuota(Record, kw_only=True):
    """`quotas` has a list of these under '', weakest first; and Quotas under a host's name."""

    glob: str
    pattern: str
    label: str
    quota: int | list[str] = 0


class Stop(Record, kw_only=True):
    token: int
    signal: int | None = None
    is_revoked: bool = False
    notice: str | None = None
    """With this, the task is only asked to stop."""
    is_binding: bool = False


class Declared(Record, kw_only=True):
    """What a worker brings to its host."""

    quotas: Quotas = {}
    sizes: list[str] = []
    smallest: Amounts = {}
    tags: dict[str, str] = {}


class Worker(Record, kw_only=True):
    id: str
    name: str
    host: str
    address: str
    profile: str
    period: int
    declared: Packed
    """A Declared."""
    ends: int | None = None
    offered: str | None = None
    since: int
    heard: int
    armed: int | None = None
    epoch: int | None = None
    seq: int = 0
    claimed: list[str] = []
    stops: dict[str, Stop] = {}
    closing: bool = False
    fault: str | None = None
    stall: str | None = None
    evicted: int = 0
    """Its leases with tokens up to this have notice."""
    keeps: bool = False
    reporting: bool = False
    dead: bool = False
    outcomes: dict[str, str] = {}
    charges: dict[str, Amounts] = {}
    """Both as in a Deregister."""


class Profile(Record, kw_only=True):
    workers: int
    labels: dict[str, LabelSpec] = {}
    time_limits: dict[str, int] = {}
