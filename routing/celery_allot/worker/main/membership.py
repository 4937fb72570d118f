"""The flags of a worker in a fleet that grows and shrinks: --host-type and --idle-exit."""

import logging
import threading
from typing import Any

import click
from celery import bootsteps

from celery_allot.ledger.schema.scaling import Leave, Left
from celery_allot.model.errors import AllotError, ConfigError
from celery_allot.model.lengths import read_interval
from celery_allot.model.phrases import duration
from celery_allot.runtime.app import AppContext
from celery_allot.worker import upstream
from celery_allot.worker.host import system
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import SharedState
from celery_allot.worker.main.install import Placement

logger = logging.getLogger("celery_allot")

_TIED_SECONDS = 3600
"""How long it waits for Redis, if a task was last known to wait for its host."""

_HOST_TYPE = click.Option(
    ["--host-type"],
    metavar="NAME",
    help="This host's type in allot_host_types, whose quotas, tags and queues it takes.",
)
_IDLE_EXIT = click.Option(
    ["--idle-exit"],
    metavar="TIME",
    help="Shut down, with status 0, after this long with no task, such as 90s or 5m.",
)


def install_membership(ctx: AppContext) -> None:
    ctx.app.user_options["worker"].update((_HOST_TYPE, _IDLE_EXIT))
    ctx.app.steps["worker"].add(Membership)


class Membership(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = (Placement,)

    def __init__(self, worker: Any, idle_exit: str | None = None, **_: object) -> None:
        self._setup: Setup = worker.allot.setup
        self._shared: SharedState = worker.allot.shared
        try:
            self._patience = None if idle_exit is None else read_interval(idle_exit, "--idle-exit")
        except ConfigError as error:
            raise SystemExit(f"ConfigError: {error}") from None
        if self._setup.host_type:
            upstream.consume_unless_told(worker, self._setup.host_type.queues)

    def start(self, worker: Any) -> None:
        if self._patience:
            # A thread, since Celery's timers stand still while the broker is away.
            threading.Thread(target=self._watch, args=[self._patience], daemon=True).start()

    def _watch(self, patience: float) -> None:
        setup, state = self._setup, self._shared.state
        client = setup.ctx.open_ledger(setup.call_timeout, patience=0).client
        since, seen, is_unanswered = system.now(), None, False
        tied_at = 0.0
        while not state.closing:
            system.sleep(min(patience / 4, 1))
            news = upstream.count_ordinary_tasks(), state.joined
            if news != seen or upstream.has_ordinary_tasks():
                since, seen = system.now(), news
            idle = system.now() - max(since, state.worked)
            # A call whose reply was lost may have closed this worker to grants.
            if idle < patience and not is_unanswered:
                continue
            try:
                # The ledger decides, so that no grant and no reservation can come in between.
                call = Leave(id=state.worker_id.decode())
                left = Left.decode(client.run("leave", call)) if state.joined else Left()
                may_leave, is_unanswered = left.closing, False
                if left.is_tied and not tied_at:
                    logger.info("allot: this worker stays, since a task waits for its host.")
                # A ledger that is recovering may see no tie, but only a task can have ended one.
                if left.is_tied or tied_at <= state.worked:
                    tied_at = system.now() if left.is_tied else 0
            except AllotError:
                may_leave, is_unanswered = False, True
            # Out of touch with the ledger for a lease period, it holds nothing.
            grace = max(setup.period, _TIED_SECONDS if tied_at else 0)
            is_late = system.now() > max(state.valid_until, since + patience) + grace
            # After an outage, this call can be answered before the consumer has renewed anything.
            if may_leave or (is_late and (is_unanswered or not state.joined)):
                logger.warning("allot: no task for %s, so this worker shuts down.", duration(idle))
                upstream.shut_down(for_good=True)
                return
