"""Turns a message from the ledger back into Celery's Request, in a task process."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from celery.utils.imports import symbol_by_name
from kombu import Message
from kombu.serialization import prepare_accept_content

from celery_allot.ledger.schema.tasks import Task
from celery_allot.publish import header
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import Envelope
from celery_allot.runtime.events import NO_WORKER, REPORTED_BY
from celery_allot.worker import upstream
from celery_allot.worker.host import system
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import SharedState
from celery_allot.worker.outcomes import errbacks, sharing

logger = logging.getLogger("celery_allot")

_QUIET_SECONDS = 5


class Events:
    """Sends task events under the worker's name, whenever the worker has them switched on."""

    def __init__(self, setup: Setup, shared: SharedState) -> None:
        self._setup = setup
        self._state = shared.state
        self._dispatcher: Any = None
        self._quiet_until = 0.0
        self._speaks_for: str | None = setup.name
        self._lock = system.native("_thread", "RLock")()

    @property
    def enabled(self) -> bool:
        return bool(self._state.events)

    def send(self, kind: str, **fields: Any) -> None:
        """A broker that is away costs events, never a task."""
        with self._lock:
            self._send(kind, fields)

    @contextlib.contextmanager
    def speaking_for(self, worker: str | None) -> Iterator[None]:
        """For the ending of a task that ran on another worker, or on none."""
        self._speaks_for = worker
        try:
            yield
        finally:
            self._speaks_for = self._setup.name

    def _dispatch(self, kind: str, fields: dict[str, Any]) -> None:
        if self._speaks_for == self._setup.name:
            self._dispatcher.send(kind, **fields)
        elif self._speaks_for is None:
            self._dispatcher.send(kind, **fields, **{NO_WORKER: True})
        else:
            with upstream.overriding(self._dispatcher, hostname=self._speaks_for):
                self._dispatcher.send(kind, **fields, **{REPORTED_BY: self._setup.name})

    def _send(self, kind: str, fields: dict[str, Any]) -> None:
        if system.now() < self._quiet_until:
            return
        for last_try in (self._dispatcher is None, True):
            try:
                self._dispatcher = self._dispatcher or self._connect()
                self._dispatch(kind, fields)
                return
            except Exception as error:
                self._close()
                if last_try:
                    logger.warning("allot: task events are not being sent: %r", error)
                    self._quiet_until = system.now() + _QUIET_SECONDS
                    return

    def _connect(self) -> Any:
        app, timeout = self._setup.ctx.app, self._setup.call_timeout
        timeouts = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        connection = app.connection_for_write(connect_timeout=timeout, transport_options=timeouts)
        connection.ensure_connection(max_retries=0)
        return app.events.Dispatcher(connection, self._setup.name, buffer_while_offline=False)

    def _close(self) -> None:
        dispatcher, self._dispatcher = self._dispatcher, None
        with contextlib.suppress(Exception):
            dispatcher.connection.collect()


class Requests:
    def __init__(self, setup: Setup, shared: SharedState) -> None:
        self.events = Events(setup, shared)
        self._setup = setup
        self._app, self._tasks = setup.ctx.app, setup.ctx.app.tasks
        self._accept = prepare_accept_content(self._app.conf.accept_content)
        self._utc = self._app.uses_utc_timezone()
        self._classes: dict[str, Any] = {}
        errbacks.watch()
        sharing.watch()

    def message(self, envelope: Envelope, redelivered: bool = False) -> Any:
        headers, properties, exchange, key, content_type, content_encoding, body = envelope
        return Message(
            body,
            content_type=content_type,
            content_encoding=content_encoding,
            delivery_info={"exchange": exchange, "routing_key": key, "redelivered": redelivered},
            properties=properties | {"priority": properties.get("priority") or 0},
            headers=headers | {"redelivered": True} if redelivered else headers,
            accept=self._accept,
        )

    def payload(self, envelope: Envelope) -> Any:
        return envelope.payload(self._accept)

    def build(self, envelope: Envelope, record: Task) -> Any:
        """Raises if the task is not known here, or if its body cannot be decoded."""
        name = envelope.headers["task"]
        redelivered = record.deliveries > 1 or record.rejected
        task = self._tasks[name]
        kind = self._classes.get(name) or self._classes.setdefault(
            name, symbol_by_name(task.Request)
        )
        if record.unique or record.party:
            _bring_up_to_date(envelope, record)
        message = self.message(envelope, redelivered)
        if _has_errbacks(message):
            _add_to_header(message.headers, uid=record.uid)
        return kind(
            message,
            hostname=self._setup.name,
            eventer=self.events,
            app=self._app,
            task=task,
            utc=self._utc,
        )

    def announce(self, request: Any) -> None:
        """The event that gives Flower a task's name and arguments."""
        if self.events.enabled:
            request.send_event(
                "task-received",
                name=request.name,
                args=request.argsrepr,
                kwargs=request.kwargsrepr,
                root_id=request.root_id,
                parent_id=request.parent_id,
                retries=request.request_dict.get("retries", 0),
                eta=request.eta and request.eta.isoformat(),
                expires=request.expires and request.expires.isoformat(),
            )


def _bring_up_to_date(envelope: Envelope, record: Task) -> None:
    """With what merges have changed. In place, so that a further attempt gets it too."""
    headers, first_sent = envelope.headers, record.first_sent
    sent = record.at if first_sent is None else first_sent
    _add_to_header(headers, first_sent=sent, party=record.party)
    if not (terms := record.terms):
        return
    for name, moment in (("eta", terms.eta), ("expires", terms.expires)):
        if moment is not None:
            headers[name] = moment or None
    if terms.priority is not None:
        envelope.properties["priority"] = terms.priority
    if terms.stores:
        headers["ignore_result"] = False


def _has_errbacks(message: Any) -> bool:
    match message.payload:
        case [_, _, {"errbacks": linked}]:
            return bool(linked)
    return False


def _add_to_header(headers: dict[str, Any], **fields: object) -> None:
    headers[HEADER] = header.read(headers, headers["id"]) | fields | {"id": headers["id"]}
