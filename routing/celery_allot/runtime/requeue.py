"""What a task raises to go back in line."""

import logging

from celery import current_task
from celery.exceptions import Ignore

from celery_allot.model.errors import AllotError, ConfigError
from celery_allot.model.labels import family, storable
from celery_allot.model.lengths import read_pause, read_wait
from celery_allot.model.phrases import listing
from celery_allot.model.wording import show
from celery_allot.runtime.current import current_lease
from celery_allot.runtime.lease import Lease

logger = logging.getLogger("celery_allot")


class Requeue(Ignore):  # type: ignore[misc]
    """The call goes back to its own place in line, and spends no retry and no delivery.

    As an Ignore, it passes `autoretry_for`, and Sentry takes it for no error.
    """

    def __init__(self, countdown: object = None) -> None:
        if current_task and not current_task.request.called_directly and not current_lease():
            raise ConfigError(
                f"{current_task.name} raised {type(self).__name__}, but it is an ordinary task, "
                "and has no place in the ledger to go back to. Give it a label, or a grace."
            )
        super().__init__(*(() if countdown is None else (countdown,)))
        self.countdown = None if countdown is None else read_wait(countdown, "Requeue: countdown")
        self.throttled: Throttled | None = None


class Throttled(AllotError):
    """A service has refused a call. Its label is paused, and the call goes back in line.

    `retry_after` is a length or a time, as a Retry-After header has it. With none, the pause is a
    second, and doubles while calls go on failing.
    """

    def __init__(self, label: str, retry_after: object = None) -> None:
        self.label, self.retry_after = storable(str(label), "Throttled"), _seconds(retry_after)
        self.is_heeded = False
        """Whether an `acquire` block has paused the label."""
        super().__init__(self.label, self.retry_after)

    def __str__(self) -> str:
        return f"The service behind {self.label} has refused a call."

    def is_for(self, lease: Lease) -> bool:
        return any(self.label in (each, family(each)) for each in lease._granted)

    def as_requeue(self, lease: Lease) -> Exception:
        """What a task that holds this lease ends with."""
        is_own = self.is_for(lease)
        if is_own or self.is_heeded:
            requeue = Requeue(None if is_own else self.retry_after or 1)
            requeue.throttled = self
            return requeue
        has = listing([show(each) for each in lease._granted]) or "no label"
        return ConfigError(
            f"Throttled: this task was not granted {show(self.label)}. It has {has}."
        )


def alone(error: BaseException) -> BaseException:
    """A TaskGroup wraps its children's errors. If all are Throttled or Requeue, the longest."""
    if isinstance(error, BaseExceptionGroup) and not error.split((Throttled, Requeue))[1]:
        return max(map(alone, error.exceptions), key=_length)
    return error


def _length(error: BaseException) -> tuple[bool, float]:
    if isinstance(error, Throttled):
        return True, error.retry_after or 0
    return False, getattr(error, "countdown", None) or 0


def _seconds(retry_after: object) -> float | None:
    """A service's odd header must not fail the call."""
    if not (retry_after.strip() if isinstance(retry_after, str | bytes) else retry_after):
        return None
    try:
        return read_pause(retry_after, "Throttled: retry_after") or None
    except ConfigError as error:
        logger.warning("allot: %s It is left out.", error)
        return None
