"""Resource limits for Celery: per-host quotas, global caps and one-per-host spreading."""

from celery_allot.gangs.canvas import every_host, gang
from celery_allot.gangs.reservation import reserve
from celery_allot.model.errors import (
    AllotError,
    ConfigError,
    LeaseLost,
    OutOfMemory,
    UnknownLabel,
    Unschedulable,
)
from celery_allot.model.request import SAME_HOST
from celery_allot.plugin import Allot
from celery_allot.publish.current import current_lease

__all__ = [
    "SAME_HOST",
    "Allot",
    "AllotError",
    "ConfigError",
    "LeaseLost",
    "OutOfMemory",
    "UnknownLabel",
    "Unschedulable",
    "current_lease",
    "every_host",
    "gang",
    "reserve",
]
