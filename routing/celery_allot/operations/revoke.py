"""A waiting task is with no worker, so the ledger has to hear of its revoke too.

The sender tells the ledger, and adds a receipt to what it broadcasts. A worker tells the ledger
only of a revoke that comes without one.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict

from billiard.common import TERM_SIGNAME
from celery.platforms import signals
from celery.utils.functional import maybe_list

from celery_allot.model.errors import AllotError, ConfigError
from celery_allot.operations.outcomes import Progress, Question, Tell
from celery_allot.operations.sweep import Sweep, remembered_seconds, with_stamps
from celery_allot.publish.upstream import Function
from celery_allot.runtime.app import AppContext, app_context

logger = logging.getLogger("celery_allot")

_REVOKES = ("revoke", "terminate", "revoke_by_stamped_headers")


class Receipt(TypedDict):
    ledger: str
    """Apps with different ledgers can share a broker, and so hear each other's commands."""
    running: list[str]


def revoke(
    ctx: AppContext,
    ids: Iterable[object],
    terminate: bool,
    signal: object,
    uids: Sequence[str] = (),
) -> Receipt | None:
    """None if the ledger is away."""
    seconds = remembered_seconds()
    signum = int(signals.signum(signal or TERM_SIGNAME)) if terminate else None
    try:
        running = ctx.ledger.revoke([str(each) for each in ids], signum, seconds, uids)
    except AllotError as error:
        logger.warning("Placed tasks were not revoked: %s", error)
        return None
    return Receipt(ledger=ledger_name(ctx), running=list(running))


def ledger_name(ctx: AppContext) -> str:
    return f"{ctx.address} {ctx.ledger.client.keys.prefix}"


def revoke_stamped(ctx: AppContext, headers: Any) -> bool:
    """Revokes the tasks with these stamps that have not started. False if the ledger is away."""
    try:
        Sweep(ctx, terminate=False).add(with_stamps(ctx, stamps_of(headers))).run(lambda _: None)
    except AllotError as error:
        logger.warning("Waiting tasks were not revoked by their stamps: %s", error)
        return False
    return True


def stamps_of(headers: Any) -> dict[str, object]:
    """`celery control` sends them as a list of NAME=VALUE."""
    is_listed = isinstance(headers, list | tuple)
    return dict(each.partition("=")[::2] for each in headers) if is_listed else dict(headers)


def revoke_before_broadcast(
    broadcast: Function,
    control: Any,
    command: str,
    arguments: Any = None,
    destination: Any = None,
    *more: Any,
    **options: Any,
) -> Any:
    app, receipt = control.app, None
    if (
        command in _REVOKES
        and arguments
        and hasattr(app, "allot")
        and not app.conf.task_always_eager
    ):
        ctx = app_context(app)
        if command == "revoke_by_stamped_headers":
            # With a destination, only the tasks that reach those workers are meant.
            if destination or revoke_stamped(ctx, arguments.get("headers") or {}):
                receipt = Receipt(ledger=ledger_name(ctx), running=[])
        elif not destination:
            ids = maybe_list(arguments.get("task_id")) or ()
            terminate = command == "terminate" or arguments.get("terminate", False)
            receipt = revoke(ctx, ids, terminate, arguments.get("signal"))
    arguments = {**arguments, "allot_receipt": receipt} if receipt else arguments
    return broadcast(control, command, arguments, destination, *more, **options)


def revoke_one(ctx: AppContext, task_id: str, tell: Tell, terminate: bool, confirm: bool) -> str:
    """Revokes a task by its id or its short id, and says what came of it."""
    before = ctx.views.why(task_id)
    if before.kind == "reservation":
        raise ConfigError("A reservation cannot be revoked. Stop the program that made it.")
    if not (found := ctx.views.task(before.id)):
        raise ConfigError(f"Only a task that waits or runs can be revoked. {before.text}")
    if found.record.stop:
        return f"It has been told to stop already. {before.text}"
    if found.record.is_running and not terminate:
        raise ConfigError(f"Only terminating stops a task that runs. {before.text}")
    if found.record.rank is not None and not confirm:
        size = f" of {len(found.gang.members):,}" if found.gang else ""
        raise Question(f"{before.name} is in a gang{size}, and revoking it ends every member.")
    if (found.record.leader or found.record.batch) and not confirm:
        raise Question(f"{before.name} runs in a batch. Its other calls stop too, and run again.")
    title = f"Task {before.id} ({before.name})"
    sweep = Sweep(ctx, terminate).add([found])
    if not sweep.run(lambda news: None if isinstance(news, Progress) else tell(news)):
        raise ConfigError(f"{title} was not revoked: it has just started or ended.")
    gang = ", which ends its gang" * (found.record.rank is not None)
    lease = " It keeps its lease until it has stopped." * (found.record.is_running)
    return f"{title} is revoked{gang}.{lease}"
