"""Stands between Celery and the broker, and holds back each call that has labels."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from celery.exceptions import OperationalError
from kombu import compression, serialization

from celery_allot.model.errors import AllotError, ConfigError, LedgerUnavailable, ResourcesFailed
from celery_allot.model.request import Request
from celery_allot.publish import (
    catalogue,
    duplicates,
    followers,
    header,
    routes,
    spelling,
    turns,
    upstream,
)
from celery_allot.publish.declared import (
    MAPS,
    declared_options,
    is_labelled,
    is_ordered,
    request_of,
)
from celery_allot.publish.submit import abandon_gang, submit
from celery_allot.runtime import current, outages
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import Envelope

logger = logging.getLogger("celery_allot")

_FRESH = 0.25
_POSITIONAL = ("args", "kwargs", "countdown", "eta", "task_id")
"""Parameters of `send_task`, between the name and the producer."""
_STEPS = ("callbacks", "errbacks", "chain", "chord")
_PUBLISH_ONLY = (
    "retry",
    "retry_policy",
    "declare",
    "timeout",
    "confirm_timeout",
    "immediate",
    "mandatory",
)
_described: ContextVar[AppContext | None] = ContextVar("allot_described", default=None)


class BrokerUnavailable(LedgerUnavailable, OperationalError):  # type: ignore[misc]
    """Also what Celery raises when it cannot send, so that code which handles that still does."""


class GangMemberAlone(AllotError):
    """A gang member tried to retry or replace itself."""


@contextlib.contextmanager
def broker_errors() -> Iterator[None]:
    try:
        yield
    except LedgerUnavailable as error:
        raise BrokerUnavailable(str(error)) from None


class Sender:
    def __init__(self, ctx: AppContext) -> None:
        self._own = ctx
        app = ctx.app
        self._wrapped: upstream.Function | None = None
        self._send_task = upstream.replace_send_task(app, self.send_task)
        # Making `app.amqp` reads the settings, which may not have been given yet.
        if app.configured:
            self._intercept()
        else:
            app.on_after_configure.connect(self._intercept, weak=False)

    @property
    def _ctx(self) -> AppContext:
        """While a task that this app lacks is sent, it may have that as the workers describe it."""
        described = _described.get()
        return described if described and described.ledger is self._own.ledger else self._own

    def _intercept(self, **_: object) -> None:
        before = upstream.replace_sender(self._ctx.app, self.send_message)
        if before != self.send_message:
            self._wrapped = before

    def send_task(self, name: str, *args: Any, **options: Any) -> Any:
        if declared_options(self._own, name) is None:
            given = dict(zip(_POSITIONAL, args, strict=False)) | options
            call = given.get("args") or (), given.get("kwargs") or {}
            if described := catalogue.context_for(self._own, name, options, lambda: call):
                token = _described.set(described)
                try:
                    return self._send_in_time(name, args, options)
                finally:
                    _described.reset(token)
        return self._send_in_time(name, args, options)

    def _send_in_time(self, name: str, args: Any, options: dict[str, Any]) -> Any:
        """The ledger delays a labelled call itself, and has to know its queue for that."""
        given = dict(zip(_POSITIONAL, args, strict=False)) | options if args[2:] else options
        if given.get("countdown") or given.get("eta"):
            kwargs = args[1] if args[1:] else options.get("kwargs")
            carried = header.read(options.get("headers"), options.get("task_id") or "")
            if is_labelled(self._ctx, name, carried.get("options", {}) | options, kwargs):
                with upstream.without_native_delay():
                    return self._send(name, args, options)
        return self._send(name, args, options)

    def _send(self, name: str, args: Any, options: dict[str, Any]) -> Any:
        """Fails early when Redis is away: a result backend would first retry for a long time."""
        ctx = self._ctx
        labelled = declared_options(ctx, name) or not header.SEND_OPTIONS.isdisjoint(options)
        if not labelled or name not in ctx.app.tasks:
            return self._send_task(name, *args, **options)
        client = ctx.ledger.client
        if upstream.worker_task() is None and time.monotonic() - client.answered > _FRESH:
            with broker_errors():
                client.require_connection()
        if options.get("unique") or "unique" in (declared_options(ctx, name) or ()):
            return duplicates.send(self._send_labelled, name, args, options)
        return self._send_labelled(name, args, options)

    def _send_labelled(self, name: str, args: Any, options: dict[str, Any]) -> Any:
        if options.get("producer") or args[len(_POSITIONAL) :] or upstream.worker_task():
            return self._send_task(name, *args, **options)
        with upstream.LazyProducer(self._ctx.app) as options["producer"]:
            return self._send_task(name, *args, **options)

    def send_message(self, producer: Any, name: str, message: Any, **options: Any) -> Any:
        ctx = self._ctx
        if self._wrapped is None:
            self._wrapped = upstream.stock_sender(ctx.app)
        declared, extra = declared_options(ctx, name), options.get("headers")
        try:
            self._check_spelling(name, message, options)
        except ConfigError as error:
            if not upstream.sent_by_celery():
                raise
            self._fail_step(name, message, error)
            return None
        if (
            not declared
            and not (declared is None and catalogue.may_be_ordered(ctx, name))
            and name not in MAPS
            and header.SEND_OPTIONS.isdisjoint(options)
            and not (extra and HEADER in extra)
            and upstream.worker_task() is None
            and current.running.attempt is None
            and current.reservation.get() is None
            and not followers.are_tied(ctx, message[2])
        ):
            return self._wrapped(producer, name, message, **options)

        given = {option: options.pop(option, None) for option in header.SEND_OPTIONS}
        own: header.Header = {}
        try:
            producer = self._route(producer, name, message, options, given, own)
            return self._wrapped(producer, name, message, **options)
        except LedgerUnavailable as error:
            raise BrokerUnavailable(str(error)) from None
        except GangMemberAlone:
            raise
        except duplicates.Duplicate as duplicate:
            return duplicates.note(duplicate)
        except Exception as error:
            abandon_gang(ctx, own, error)
            if not isinstance(error, AllotError) or not upstream.sent_by_celery():
                raise
            self._fail_step(name, message, error)
            return None

    def _check_spelling(self, name: str, message: Any, options: Mapping[str, Any]) -> None:
        """Of later steps too, while there is a caller to tell."""
        headers, _, body, _ = message
        spelling.check_call(self._ctx, name, options, headers.get("stamped_headers"))
        kwargs, steps = body[1:] if isinstance(body, tuple) else (body["kwargs"], body)
        later = [found for kind in _STEPS if (found := steps.get(kind))]
        if name in MAPS:
            later.append(kwargs.get("task"))
        if later and not (headers.get("retries") or upstream.sent_by_celery()):
            spelling.check_steps(self._ctx, later)

    def _route(
        self,
        producer: Any,
        name: str,
        message: Any,
        options: dict[str, Any],
        given: Mapping[str, Any],
        own: header.Header,
    ) -> Any:
        """Fills in `own` and the message's header, and returns the producer to send with."""
        ctx, (headers, _, body, _) = self._ctx, message
        first_protocol = not isinstance(body, tuple)
        task_id = body["id"] if first_protocol else headers["id"]
        attempt = current.running.attempt
        if attempt:
            if attempt.lease.size and task_id == attempt.task_id:
                raise GangMemberAlone(
                    f"{name} is a gang member, so it cannot be retried or replaced alone. "
                    "Send the whole gang again."
                )
            attempt.confirm()

        extra = dict(options.get("headers") or {})
        own |= header.read(extra, task_id)
        own.pop("copy_for", None)
        own.pop("turn", None)
        group = body.get("taskset") if first_protocol else headers.get("group")
        header.add_options(own, given, name, group)
        declared = declared_options(ctx, name)
        if header.wants_same_host(own, declared):
            header.pin_to_sender(own, name)
        followers.note(ctx, own, body)

        request, keep = None, given[header.SAMPLE_OPTION]
        call = (body["args"], body["kwargs"]) if first_protocol else body[:2]
        serializer = options.get("serializer") or ctx.app.conf.task_serializer
        if keep:
            request = Request(run_in="process")
        elif declared is not None:
            asked = ctx, name, own.get("options", {}), lambda: call, serializer
            try:
                if attempt and attempt.task_id == task_id:
                    name, request = outages.sit_out(ctx, name, lambda: request_of(*asked))
                else:
                    name, request = request_of(*asked)
            except ResourcesFailed:
                if not upstream.sent_by_celery():
                    raise
                # The worker that takes it from the broker asks again.
                declared = None
        if request is None or request.placed or header.places(own):
            header.add_sender(own, task_id)
        else:
            request = None
            header.add_sender_of_ordinary(own, task_id)

        extra.pop(HEADER, None)
        options["headers"] = extra | {HEADER: own | {"id": task_id}} if own else extra
        if request is None:
            # A worker that has the task hands it to the ledger, if it has labels there.
            in_turn = declared is None and catalogue.may_be_ordered(ctx, name)
            return _InTurn(ctx, producer, task_id) if in_turn else producer
        if first_protocol:
            body, converted = upstream.as_second_protocol({}, body)
            # Where the rest of the sending side looks for them.
            headers.update(id=task_id, task=converted["task"])
        after = attempt.uid if attempt and attempt.task_id == task_id else None
        called = headers["task"], own.get("options", {}), lambda: call, serializer
        unique = duplicates.of_call(ctx, *called, canvas=body[2])
        way = routes.Wish(options.get("queue"), routes.of_retry(own.get("route"), options))
        return _Parker(ctx, producer, name, request, after, unique, way, keep)

    def _fail_step(self, name: str, message: Any, error: AllotError) -> None:
        """Records a refusal on the step that was refused, not on the task that came before."""
        app, (headers, properties, body, _) = self._ctx.app, message
        if not isinstance(body, tuple):
            raise error
        logger.error("%s[%s] was refused: %s", name, headers["id"], error)
        task = app.tasks.get(name)
        request = upstream.context_of(headers, properties, body)
        (task or app).backend.mark_as_failure(headers["id"], error, request=request)


def _way_of(options: Mapping[str, Any]) -> turns.Way:
    exchange = getattr(options["exchange"], "name", options["exchange"])
    return turns.Way(exchange or "", options["routing_key"], options.get("priority") or 0)


def _noted(headers: Mapping[str, Any], task_id: str, **notes: object) -> dict[str, Any]:
    return {**headers, HEADER: header.read(headers, task_id) | notes | {"id": task_id}}


class _InTurn:
    """A producer whose first message is numbered, so that workers hand it over in its turn."""

    def __init__(self, ctx: AppContext, producer: Any, task_id: str) -> None:
        self._ctx = ctx
        self._producer = producer
        self._task_id: str | None = task_id

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, *args: Any, **options: Any) -> Any:
        if self._task_id is None:
            return self._producer.publish(body, *args, **options)
        with turns.taking(self._ctx, _way_of(options)) as turn:
            options["headers"] = _noted(options["headers"], self._task_id, turn=turn)
            sent = self._producer.publish(body, *args, **options)
        self._task_id = None
        return sent


class _Parker:
    """A producer whose first message goes to the ledger. The rest, a task-sent event, go on."""

    def __init__(
        self,
        ctx: AppContext,
        producer: Any,
        name: str,
        request: Request,
        after: str | None,
        unique: duplicates.Unique | None,
        wish: routes.Wish,
        keep: Callable[[Envelope, str | None], None] | None,
    ) -> None:
        self._keep = keep
        self._ctx = ctx
        self._producer = producer
        self._name = name
        self._request = request
        self._after = after
        self._unique = unique
        self._wish = wish
        self._parked = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def publish(self, body: Any, *args: Any, **options: Any) -> Any:
        if self._parked:
            return None if self._keep else self._producer.publish(body, *args, **options)
        ctx, way, task_id = self._ctx, _way_of(options), options["headers"]["id"]
        ordered = is_ordered(ctx, self._request)
        route = routes.find(ctx.app, *way[:2], self._wish, ordered or bool(self._unique))
        if self._keep and not route:
            raise ConfigError(
                f"Only the broker can tell which queues {self._name} goes to, but a map does not "
                "pass the broker. Name one with .set(queue=...)."
            )
        is_first_try = not (self._after or options["headers"].get("retries"))
        if not route or (ordered and is_first_try and turns.is_behind_one(ctx, way, route.queue)):
            # The worker that takes it from the broker hands it over.
            producer = _InTurn(ctx, self._producer, task_id) if ordered else self._producer
            sent, self._parked = producer.publish(body, *args, **options), True
            return sent
        if not isinstance(body, tuple):
            body, options["headers"] = upstream.as_second_protocol(options["headers"], body)
        if route.exchange:
            options["headers"] = _noted(options["headers"], task_id, route=list(route))
        for option in _PUBLISH_ONLY:
            options.pop(option, None)
        headers, (exchange, key, queue) = options.pop("headers"), route
        del options["exchange"], options["routing_key"]
        content_type, encoding, data = serialization.dumps(body, options.pop("serializer"))
        if isinstance(data, str):
            data = data.encode(encoding or "utf-8")
        if method := options.pop("compression"):
            data, headers["compression"] = compression.compress(data, method)
        if (seconds := options.pop("expiration", None)) is not None:
            options["expiration"] = str(int(seconds * 1000))
        envelope = Envelope(headers, options, exchange, key, content_type, encoding, data)
        if self._keep:
            self._parked = True
            return self._keep(envelope, queue)
        lost = current.running.retry
        uid = lost[1] if lost and lost[0] == headers["id"] else None
        try:
            call = self._ctx, self._name, self._request, envelope, queue, uid
            submit(*call, after=self._after, unique=self._unique)
        except TypeError as error:
            raise ConfigError(f"{self._name}: an option cannot be sent as JSON: {error}.") from None
        self._parked = True
        return None
