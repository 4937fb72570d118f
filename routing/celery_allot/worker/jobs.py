"""What the consumer and a task process tell each other."""

from typing import Any, NamedTuple

from celery_allot.ledger.codec import Record
from celery_allot.ledger.transitions import Delivery


class Run(NamedTuple):
    record: Record
    message: bytes
    peers: list[tuple[str, str]]
    doubt: bool
    claimed: float
    revoked_stamps: dict[str, Any]


class Settle(NamedTuple):
    endings: list[Delivery]


def flatten(job: Run | Settle) -> tuple[Any, ...]:
    """A plain tuple takes half the time to pickle."""
    return isinstance(job, Run), *job


def restore(flat: tuple[Any, ...]) -> Run | Settle:
    return Run(*flat[1:]) if flat[0] else Settle(*flat[1:])


BEGAN = "began"
"""(BEGAN,): the body of a task with a rate is starting."""
ENDED = "ended"
"""(ENDED, outcome, report, retire)"""
SETTLED = "settled"
"""(SETTLED, [(sub, token, again), ...])"""
