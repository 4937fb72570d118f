"""The one line that an app adds."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from celery_allot.fleet.demand import Demand
from celery_allot.fleet.read_demand import survey_app
from celery_allot.ledger import totals
from celery_allot.model.errors import ConfigError
from celery_allot.model.labels import check_name
from celery_allot.model.phrases import plain
from celery_allot.model.wording import show
from celery_allot.operations import runs
from celery_allot.operations.limits import Endless, LiveLimits
from celery_allot.operations.outcomes import Progress, Question
from celery_allot.operations.purge import purge_from_command, purge_from_python
from celery_allot.operations.replay import Replay
from celery_allot.operations.revoke import revoke_before_broadcast
from celery_allot.operations.sweep import Sweep
from celery_allot.permits.permit import Permit
from celery_allot.publish import duplicates, errbacks, replayed, spelling, upstream
from celery_allot.publish.eager import apply_with_lease
from celery_allot.publish.groups import check_and_send
from celery_allot.publish.sender import Sender
from celery_allot.reports import Status, Why
from celery_allot.reports.ended import EndedAttempt, read_ended
from celery_allot.reports.labels import LabelStatus
from celery_allot.reports.tasks import PlacedTask, TaskFilter
from celery_allot.reports.usage import Usage
from celery_allot.runs.run import Run
from celery_allot.runs.start import start
from celery_allot.runtime.app import AppContext
from celery_allot.worker.main.platform import equip_workers

logger = logging.getLogger("celery_allot")


class Allot:
    """Gives a Celery app resource limits. It is also kept as `app.allot`."""

    _ctx: AppContext

    def __init__(self, app: Any) -> None:
        if isinstance(getattr(app, "allot", None), Allot):
            self._ctx = app.allot._ctx
            return
        self._ctx = AppContext(app)
        Sender(self._ctx)
        upstream.around_group(check_and_send)
        upstream.around_group(spelling.check_group)
        upstream.track_celerys_sending()
        upstream.around_native_join(duplicates.join)
        upstream.amend_news(replayed.latest)
        upstream.around_apply(apply_with_lease)
        upstream.around_errbacks(errbacks.call_errbacks, errbacks.call_or_send)
        upstream.around_purge(purge_from_python, purge_from_command)
        upstream.around_broadcast(revoke_before_broadcast)
        upstream.hide_setting("allot_url")
        equip_workers(self._ctx)
        upstream.attach(app, self)

    def status(self) -> Status:
        """Hosts, caps and what waits, as data that prints as plain words."""
        return self._ctx.views.status()

    def why(self, task_id: str) -> Why:
        """Where a task is and what stands in its way, as data that prints as plain words."""
        return self._ctx.views.why(str(task_id))

    def label(self, label: str) -> LabelStatus:
        """What waits and runs with one label or key, its limits, and its budget's use."""
        name = check_name(label, "allot.label")
        self._ctx.settings.label(name)
        if name.endswith(":*"):
            raise ConfigError(
                f"allot.label takes one label or key, but {show(name)} is a family. "
                "allot.status() has the whole of one."
            )
        return self._ctx.views.label(name)

    def map(
        self,
        task: object,
        inputs: Iterable[object],
        name: str | None = None,
        progress: bool = False,
    ) -> Run:
        """Run a task, or a partial signature, once for each input, under its limits.

        With a `name` that exists, and the same inputs, it goes on with that run.
        """
        return start(self._ctx, task, inputs, name, progress)

    def run(self, name: str) -> Run:
        """The run of `map` with that name, from any process."""
        return Run(self._ctx, runs.find(self._ctx, name)[0], name)

    def acquire(self, resources: Mapping[str, object], timeout: object = None) -> Permit:
        """Holds caps, and spends rates and budgets, for a `with` or an `async with` block.

        It waits its turn with the tasks, and raises Busy after `timeout`. It needs no worker.
        """
        return Permit(self._ctx, resources, timeout)

    def demand(self) -> Demand:
        """How many hosts of each type the work needs, as data that prints as plain words."""
        return survey_app(self._ctx).demand

    def tasks(
        self,
        label: str | None = None,
        task: object = None,
        state: str | None = None,
        host: str | None = None,
    ) -> Iterator[PlacedTask]:
        """The placed tasks that match, in no order, read as they are needed.

        A label matches exactly, and `tenant:*` its family. `task` is a task or its name. `state`
        is waiting, delayed or running; or failed, for the calls that `keep_failed` has kept.
        """
        wanted = TaskFilter.of(label, task, state, host)
        return (found.placed() for found in self._ctx.views.tasks(wanted))

    def history(
        self, after: str | None = None, label: str | None = None, task: object = None
    ) -> Iterator[EndedAttempt]:
        """The attempts that have ended, oldest first. `after` is the `cursor` of one."""
        return read_ended(self._ctx.ledger.client, after, TaskFilter.of(label, task))

    def usage(self, by: str = "task", since: object = "1h") -> Usage:
        """Totals of the attempts that have ended, by "task", "label" or a family's keys."""
        totals.catch_up(self._ctx.ledger.client)
        return self._ctx.views.usage(by, since)

    def replay(self, label: str | None = None, task: object = None, id: str | None = None) -> int:
        """Send again the failed calls that are kept and match, and return how many."""
        return Replay(self._ctx, TaskFilter.of(label, task), id and str(id)).run(_warn)

    def revoke(self, label: str | None = None, task: object = None, terminate: bool = False) -> int:
        """Revoke the placed tasks that match, and return how many. Only `terminate` stops a run."""
        sweep = Sweep.matching(self._ctx, TaskFilter.of(label, task), terminate)
        revoked = sweep.run(_warn)
        _log(sweep.outcome(revoked))
        return revoked

    def set_limit(
        self, label: str, amount: object, host: str | None = None, *, confirm: bool = False
    ) -> None:
        """Set a label's cap, or with `host` (a name or a pattern) its quota there.

        An amount with a period, such as "10/s", sets its rate or its budget instead, and
        "weight:3" or "max_waiting:1000" sets that.
        A host or a key that looks misspelt is refused, unless `confirm` is given.
        """
        try:
            _log(LiveLimits(self._ctx, _warn).set(label, amount, host, confirm))
        except Question as question:
            raise ConfigError(
                f"{question} Nothing was changed. To insist, pass confirm=True."
            ) from None

    def reset_limit(self, label: str, host: str | None = None, *, kind: str | None = None) -> None:
        """Undo `set_limit` with the same label and host. `kind`, such as "rate", is one alone."""
        _log(LiveLimits(self._ctx, _warn).reset(label, host, kind))

    def pause(
        self,
        label: str,
        seconds: float
        | str
        | bytes
        | timedelta
        | datetime
        | Endless
        | None = Endless.UNTIL_UNPAUSED,
    ) -> None:
        """Grant nothing with a label, a key or a family, for a time or until `unpause`.

        `seconds` is a length, or the time at which the pause ends. None, as from a header that is
        missing, is a short pause: only a call that leaves `seconds` out pauses until `unpause`.
        What runs goes on, no limit changes, and a longer pause stays as it is.
        """
        # A task may take the key from its data, so an odd one is no slip.
        _log(LiveLimits(self._ctx, _warn).pause(label, seconds, confirm=True))

    def unpause(self, label: str) -> None:
        _log(LiveLimits(self._ctx, _warn).unpause(label))

    def drain(self, host: str, evict: bool = False) -> None:
        """Grant nothing more on a host until `resume`. `evict` gives notice to what runs there."""
        _log(LiveLimits(self._ctx, _warn).drain(host, evict))

    def resume(self, host: str) -> None:
        _log(LiveLimits(self._ctx, _warn).resume(host))

    def reset(self) -> None:
        """Read the app's settings again, after a test has changed them."""
        self._ctx.reset()


def _log(lines: list[str]) -> None:
    logger.info("%s", plain(" ".join(lines)))


def _warn(news: str | Progress) -> None:
    if isinstance(news, str):
        logger.warning("%s", plain(news))
