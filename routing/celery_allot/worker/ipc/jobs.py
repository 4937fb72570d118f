"""What the consumer and a task process tell each other."""

from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from celery_allot.ledger.schema.tasks import Peer, Report
from celery_allot.ledger.schema.working import Amendment, Delivery, Described, Redefined
from celery_allot.worker.ipc.shared import TimeLimits


class Run(Struct):
    record: bytes
    """A Task, which is quicker to decode again than to pickle."""
    message: bytes
    peers: list[Peer]
    doubt: bool
    claimed: float
    revoked_stamps: dict[str, list[object]]
    time_limits: TimeLimits | None
    """If remote control has set them."""


class RunInThread(NamedTuple):
    entry: int
    """Its index in the shared state, which also names the thread."""
    job: Run


class Interrupt(NamedTuple):
    """Raises in a thread: SystemExit if its entry says that it is stopped, else a soft limit."""

    entry: int


class Settle(NamedTuple):
    endings: list[Delivery]


class Ready(NamedTuple):
    """A new process has started, and can take a job."""


class Waiting(NamedTuple):
    """A thread begins or ends a wait for its turn to store, which no time limit counts."""

    begins: bool


class Interrupted(NamedTuple):
    """An error was raised in a thread, so its process is to take no further task."""


class Pulse(NamedTuple):
    """From a shared process, for as long as it has tasks."""

    locked: list[int]
    """The tokens of the threads that have waited for a lock since the last one."""


class Ended(Struct):
    outcome: str
    report: Report
    redefined: Redefined | None = None
    retire: bool = False


News = Amendment | Described | Waiting | Ended
"""From an attempt."""


class FromThread(NamedTuple):
    token: int
    message: News


class Settled(NamedTuple):
    """For each ending in turn."""

    again: bool | None
    """None if it could not be stored."""
    error: str | None = None
    """If its task has failed for good."""


def flatten(message: object) -> object:
    """Pickle imports each class at both ends, so the two messages of every task go without."""
    if type(message) is Run:
        return "run", astuple(message)
    if type(message) is Ended:
        return message.outcome, astuple(message.report), message.redefined, message.retire
    return message


def restore(flat: Any) -> object:
    if type(flat) is not tuple:
        return flat
    return Run(*flat[1]) if flat[0] == "run" else Ended(flat[0], Report(*flat[1]), *flat[2:])
