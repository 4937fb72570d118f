"""Makes Celery's remote control cover placed tasks, which the main process never sees."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from celery.utils.functional import maybe_list

from celery_allot.ledger.schema.tasks import Task
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import AllotError
from celery_allot.operations.revoke import Receipt, ledger_name, revoke, revoke_stamped, stamps_of
from celery_allot.operations.sweep import has_stamp
from celery_allot.publish.declared import declared_options
from celery_allot.reports.inspection import delayed_for, running_on, speaks_for_all
from celery_allot.runtime.envelope import open_envelope
from celery_allot.runtime.events import PLACED
from celery_allot.worker import upstream
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import ANY_ID, SharedState, TimeLimits, hash_id
from celery_allot.worker.requests import Requests

Handler = Callable[..., Any]

_COMMANDS = (
    *("revoke", "terminate", "revoke_by_stamped_headers", "rate_limit", "time_limit"),
    *("enable_events", "disable_events", "active", "scheduled", "query_task", "stats"),
)
# That of every task on the timer of Celery's own worker.
_TIMER_PRIORITY = 6


def extend_control() -> None:
    for name in _COMMANDS:
        upstream.around_control(name, functools.partial(_dispatch, name))


def _dispatch(name: str, handler: Handler, state: Any, *args: Any, **kwargs: Any) -> Any:
    # A worker of an app without limits may share this process.
    step = getattr(state.consumer.controller, "allot", None)
    wrapper = step and getattr(step.control, name, None)
    stock = functools.partial(handler, state)
    reply = wrapper(stock, *args, **kwargs) if wrapper else stock(*args, **kwargs)
    if step:
        step.tell_consumer(state.consumer)
    return reply


class Control:
    """A method that is named after a command handles it. `stock` is Celery's own."""

    def __init__(self, setup: Setup, shared: SharedState) -> None:
        self.time_limits: dict[str, TimeLimits] = {}
        self._setup, self._ctx = setup, setup.ctx
        self._shared = shared
        self._requests = Requests(setup, shared)

    def revoke(
        self,
        stock: Handler,
        task_id: Any,
        terminate: bool = False,
        signal: Any = None,
        allot_receipt: Receipt | None = None,
        **more: Any,
    ) -> Any:
        ids, receipt = set(maybe_list(task_id) or ()), allot_receipt
        here = [record for record, _ in self._running(ids)] if terminate else []
        if not receipt or receipt["ledger"] != ledger_name(self._ctx):
            receipt = revoke(self._ctx, ids, terminate, signal)
        self._terminate(here, signal)
        running = {*(receipt["running"] if receipt else ()), *(record.id for record in here)}
        # Celery would take those for tasks that have not started, and store REVOKED for them.
        reply = stock(list(ids - running), terminate=terminate, signal=signal, **more)
        upstream.note_revoked(running)
        if here:
            return {"ok": "terminate: " + ", ".join(record.id for record in here)}
        return {"ok": f"tasks {ids} flagged as revoked"} if running and not terminate else reply

    def terminate(self, stock: Handler, signal: Any, task_id: Any, **more: Any) -> Any:
        receipt = more.get("allot_receipt")
        return self.revoke(lambda ids, **_: stock(signal, ids), task_id, True, signal, receipt)

    def revoke_by_stamped_headers(
        self,
        stock: Handler,
        headers: Any,
        terminate: bool = False,
        signal: Any = None,
        allot_receipt: Receipt | None = None,
        **more: Any,
    ) -> Any:
        reply = stock(headers, terminate=terminate, signal=signal, **more)
        if not allot_receipt or allot_receipt["ledger"] != ledger_name(self._ctx):
            # Off the event loop, since it reads the whole backlog.
            threading.Thread(target=self._revoke_stamped, args=(headers,), daemon=True).start()
        running, wanted = self._running() if terminate else [], stamps_of(headers)
        here = [record for record, message in running if has_stamp(message, wanted)]
        revoke(self._ctx, [record.id for record in here], True, signal)
        self._terminate(here, signal)
        return reply

    def rate_limit(self, stock: Handler, task_name: str, rate_limit: Any, **more: Any) -> Any:
        if rate_limit in (None, "", 0, "0") or not declared_options(self._ctx, task_name):
            return stock(task_name, rate_limit, **more)
        return {
            "error": f"{task_name} has resource limits, and rate_limit would make it sit idle on "
            f"what it holds. Give one of its labels a rate: {{'rate': {rate_limit!r}}} in "
            "allot_labels."
        }

    def time_limit(self, stock: Handler, task_name: str = "", *args: Any, **kwargs: Any) -> Any:
        reply = stock(task_name, *args, **kwargs)
        if task := self._ctx.app.tasks.get(task_name):
            self.time_limits[task_name] = TimeLimits(task.time_limit, task.soft_time_limit)
        return reply

    def active(self, stock: Handler, safe: bool = False, **more: Any) -> Any:
        return [*stock(safe=safe, **more), *(self._info(*each, safe) for each in self._running())]

    def stats(self, stock: Handler, **more: Any) -> Any:
        reply = stock(**more)
        return reply | {"total": self._shared.totals.read() + Counter(reply["total"])}

    def add_to_heartbeat(self, active: int, processed: int) -> dict[str, int]:
        placed, begun = self._shared.count_active(), self._shared.totals.read().total()
        return {"active": active + placed, "processed": processed + begun, PLACED: placed}

    def scheduled(self, stock: Handler, **more: Any) -> Any:
        return stock(**more) + [
            {
                "eta": (record.terms and record.terms.eta) or open_envelope(message).headers["eta"],
                "priority": _TIMER_PRIORITY,
                "request": self._info(record, message),
            }
            for record, message in self._delayed()
        ]

    def query_task(self, stock: Handler, ids: Any, **more: Any) -> Any:
        wanted = maybe_list(ids) or ()
        found = {"scheduled": self._delayed(wanted), "active": self._running(wanted)}
        return stock(ids, **more) | {
            record.id: (state, self._info(record, message))
            for state, tasks in found.items()
            for record, message in tasks
        }

    def _revoke_stamped(self, headers: Any) -> None:
        with contextlib.suppress(AllotError):
            if speaks_for_all(self._ctx.views.reader(), self._shared.state.worker_id.decode()):
                revoke_stamped(self._ctx, headers)

    def _terminate(self, records: list[Task], signal: Any) -> None:
        """By submission: an id leads the ledger only to its latest, and a broadcast has copies."""
        revoke(self._ctx, (), True, signal, [record.uid for record in records])

    def _running(self, ids: Collection[str] | None = None) -> list[tuple[Task, bytes]]:
        # Every worker hears a command, so only one that may run the task asks the ledger.
        busy = {entry.id_hash for entry in self._shared.entries() if entry.token}
        if not busy or (
            ids is not None and busy.isdisjoint([ANY_ID, *map(hash_id, map(str, ids))])
        ):
            return []
        with contextlib.suppress(AllotError):
            return running_on(self._ctx.views.reader(), self._setup.name, ids)
        return []

    def _delayed(self, ids: Collection[str] | None = None) -> list[tuple[Task, bytes]]:
        with contextlib.suppress(AllotError):
            return delayed_for(self._ctx.views.reader(), self._shared.state.worker_id.decode(), ids)
        return []

    def _info(self, record: Task, message: bytes, safe: bool = False) -> Any:
        try:
            request = self._requests.build(open_envelope(message), record)
        except Exception:
            # This worker lacks the task, or cannot decode its arguments.
            return {"id": record.id, "name": record.name, "type": record.name}
        if record.state == "running":
            pids = (entry.pid for entry in self._shared.entries() if entry.token == record.token)
            upstream.mark_started(request, next(pids, None), (record.claimed or 0) / SECOND)
        return request.info(safe=safe)
