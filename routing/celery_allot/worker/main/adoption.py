"""Hands a labelled task that came through the broker to the ledger, then acknowledges it."""

import hashlib
import logging
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from celery.exceptions import InvalidTaskError
from kombu import serialization

from celery_allot.model.errors import AllotError, ConfigError, LedgerUnavailable, ResourcesFailed
from celery_allot.publish import catalogue, duplicates, header, routes, spelling, turns
from celery_allot.publish.declared import MAPS, Resolved, declared_options, is_ordered, request_of
from celery_allot.publish.submit import abandon_gang, new_uid, submit
from celery_allot.runtime import outages
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import Envelope
from celery_allot.worker import failures, upstream
from celery_allot.worker.main import upstream as receiving

logger = logging.getLogger("celery_allot")

_RETRY_SECONDS = 1
_MOST_BEYOND_PREFETCH = 1000
_KEPT_PROPERTIES = ("correlation_id", "reply_to", "priority", "delivery_mode", "expiration")


@dataclass
class _Received:
    """A message of the broker, in Celery's second protocol."""

    envelope: Envelope
    body: Any
    """Decoded."""
    ack: upstream.Function


@dataclass
class _Arrival:
    """A message whose request has yet to be worked out."""

    name: str
    message: Any
    received: _Received
    own: header.Header
    source: Any
    turn: turns.Turn
    run_as_ordinary: upstream.Function
    since: float = field(default_factory=time.monotonic)


@dataclass
class _Delivery:
    received: _Received
    call: Resolved
    queue: str | None
    uid: str
    resent: bool
    """Whether a submission that the ledger already has can be of this same message."""
    unique: duplicates.Unique | None
    turn: turns.Turn
    handover: str = field(default_factory=new_uid)
    """Lets the ledger tell a call that is repeated after a lost reply from another delivery."""


class Adoption:
    def __init__(self, ctx: AppContext, consumer: Any) -> None:
        self._ctx = ctx
        self._consumer = consumer
        options = ctx.app.conf.broker_transport_options or {}
        # A message that is never acknowledged comes back after the visibility timeout.
        self._keep = int(2 * options.get("visibility_timeout", 3600))
        self._kept: deque[_Delivery] = deque()
        """Those that the ledger has yet to take, in the order in which they came."""
        self._unanswered: list[_Arrival] = []
        """Those whose `resources` function raises, and the ordered ones that came after them."""
        self._timer: Any = None
        self._widened: tuple[Any, int] = None, 0
        """The prefetch count that has been raised for those, and by how much."""
        self._catalogue = catalogue.Publisher(ctx)
        self._catalogue.publish()
        receiving.track_queues()
        upstream.wrap_strategies(consumer, self._wrap)

    def retry_later(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._consumer.timer.call_after(_RETRY_SECONDS, self._retry)

    def _retry(self) -> None:
        self._hand_over_kept()
        arrivals, self._unanswered = self._unanswered, []
        for arrival in arrivals:
            self._adopt(arrival)
        self._widen_prefetch()

    def _widen_prefetch(self) -> None:
        """As Celery does for calls with an ETA, so that ordinary tasks still come."""
        qos, wanted = self._consumer.qos, len(self._kept) + len(self._unanswered)
        added = self._widened[1] if self._widened[0] is qos else 0
        if qos and (more := min(wanted, _MOST_BEYOND_PREFETCH) - added):
            # It has a ceiling of its own.
            before = qos.value
            (qos.increment_eventually if more > 0 else qos.decrement_eventually)(abs(more))
            self._widened = qos, added + qos.value - before

    def _wrap(self, name: str, ordinary: upstream.Function) -> upstream.Function:
        always = bool(declared_options(self._ctx, name)) or name in MAPS
        options = header.SEND_OPTIONS

        def strategy(message: Any, payload: Any, ack: Any, reject: Any, callbacks: Any) -> Any:
            asks = always or HEADER in message.headers or not options.isdisjoint(message.properties)
            asks = asks or spelling.may_be_misspelt(message.properties)
            if not asks:
                return ordinary(message, payload, ack, reject, callbacks)
            as_ordinary = partial(ordinary, message, payload, ack, reject, callbacks)
            return self._receive(name, message, _unwrap(message, payload, ack), as_ordinary)

        return strategy

    def _receive(
        self, name: str, message: Any, received: _Received, as_ordinary: upstream.Function
    ) -> Any:
        ctx, envelope, body = self._ctx, received.envelope, received.body
        if not envelope.headers.get("id") or not isinstance(body, list | tuple) or len(body) != 3:
            raise InvalidTaskError(f"A message for {name} has no id, or no args and kwargs.")
        task_id = envelope.headers["id"]
        own, source = header.read(envelope.headers, task_id), receiving.delivering_queue()
        turn = turns.Turn(ctx, own.pop("turn", None), source.name)
        result = self._adopt(_Arrival(name, message, received, own, source, turn, as_ordinary))
        self._widen_prefetch()
        return result

    def _adopt(self, arrival: _Arrival) -> Any:
        ctx, name, message, received = self._ctx, arrival.name, arrival.message, arrival.received
        own, source, turn = arrival.own, arrival.source, arrival.turn
        envelope, body, task_id = received.envelope, received.body, received.envelope.headers["id"]
        try:
            stamps = envelope.headers.get("stamped_headers")
            spelling.check_call(ctx, name, message.properties, stamps)
            header.add_options(own, message.properties, name, envelope.headers.get("group"))
            if header.wants_same_host(own, declared_options(ctx, name)):
                raise ConfigError(
                    f"{name} has on_host=SAME_HOST, but its sender did not say which host that "
                    "is. Add Allot(app) where it is sent from, and import the task there."
                )
            call = request_of(ctx, name, own.get("options", {}), lambda: (body[0], body[1]))
            unique = duplicates.of_call(
                ctx, name, own.get("options", {}), lambda: (body[0], body[1]), canvas=body[2]
            )
        except AllotError as error:
            if isinstance(error, ResourcesFailed) and outages.may_pass(
                ctx, name, error, arrival.since
            ):
                self._put_off(arrival, error)
            else:
                self._refuse(received, own, error)
                turn.end()
            return None
        outages.of_function(ctx, name).end()
        if not (call.request.placed or header.places(own)):
            turn.end()
            return arrival.run_as_ordinary()
        if self._unanswered and (turn.number or is_ordered(ctx, call.request)):
            self._unanswered.append(arrival)
            return None
        tag = receiving.identity_of(message)
        queue: str | None = source.name
        # The same message must come to the same submission if it is delivered again.
        identity = [task_id, envelope.headers.get("retries"), tag, queue]
        if self._is_broadcast(source, envelope.exchange):
            identity.append(self._consumer.hostname)
            unique = unique and unique._replace(key=f"{unique.key}:{self._consumer.hostname}")
            own["copy_for"], queue = self._consumer.hostname.rpartition("@")[2], None
        elif envelope.exchange:
            own["route"] = [envelope.exchange, envelope.routing_key, queue]
        if is_ordered(ctx, call.request):
            # Its sender may have found no description of it, as after Redis was emptied.
            self._catalogue.restore()
        uid = hashlib.blake2b(
            repr(tuple(identity)).encode() + envelope.body, digest_size=9
        ).hexdigest()
        resent = message.delivery_info.get("redelivered") or tag
        match own.pop("detour", None):
            # A worker of format 1 leaves it in the header, where a retry would find it.
            case [str(tried), retries] if retries == envelope.headers.get("retries"):
                uid, resent = tried, True
        envelope.headers[HEADER] = own | {"id": task_id}
        self._kept.append(_Delivery(received, call, queue, uid, bool(resent), unique, turn))
        if len(self._kept) == 1:
            self._hand_over_kept()
        return None

    def _put_off(self, arrival: _Arrival, error: ResourcesFailed) -> None:
        if not self._unanswered:
            logger.warning("allot: a call is kept for now, and is tried again. %s", error)
            self.retry_later()
        self._unanswered.append(arrival)

    def _hand_over_kept(self) -> None:
        while self._kept:
            first = self._kept.popleft()
            if not (first.turn.wait() and self._hand_over(first)):
                self._kept.appendleft(first)
                self.retry_later()
                return
            first.turn.end()

    def _hand_over(self, delivery: _Delivery) -> bool:
        """Returns False if the ledger cannot take it now."""
        received, (name, request) = delivery.received, delivery.call
        envelope = received.envelope
        call = (self._ctx, name, request, envelope, delivery.queue)
        park = partial(
            submit, *call, keep=self._keep, handover=delivery.handover, unique=delivery.unique
        )
        try:
            if not park(delivery.uid) and not delivery.resent:
                # The broker gives messages no identity, and this one was sent twice on purpose.
                delivery.uid = delivery.handover
                park(delivery.uid)
        except LedgerUnavailable as error:
            logger.warning("allot: %s[%s] is kept for now. %s", name, envelope.headers["id"], error)
            # Meanwhile the broker may give it to another worker.
            delivery.resent = True
            return False
        except (AllotError, TypeError, ValueError) as error:
            self._refuse(received, envelope.headers[HEADER], error)
        else:
            received.ack(logger, self._consumer.connection_errors)
        return True

    def _refuse(self, received: _Received, own: header.Header, error: Exception) -> None:
        headers = received.envelope.headers
        abandon_gang(self._ctx, own, error)
        logger.error("%s[%s] was refused: %s", headers["task"], headers["id"], error)
        failures.fail_unreadable(self._ctx, received.envelope, error, received.body)
        if (events := self._consumer.event_dispatcher) and events.enabled:
            events.send("task-failed", uuid=headers["id"], exception=repr(error))
        received.ack(logger, self._consumer.connection_errors)

    def _is_broadcast(self, queue: Any, exchange: str) -> bool:
        """On Redis, every consumer of a fanout exchange gets a copy, whatever its queue."""
        on_redis = self._consumer.connection.transport.driver_type == "redis"
        is_fanout = any(kind == "fanout" for kind, _ in routes.bindings_of(queue, exchange))
        return is_fanout and (queue.auto_delete or on_redis)


def _unwrap(message: Any, payload: Any, ack: upstream.Function) -> _Received:
    data, body, headers = message.body, message.payload, dict(message.headers)
    content_type, encoding = message.content_type, message.content_encoding
    if converted := upstream.as_second_protocol(message, payload):
        body, headers = converted
        serializer = serialization.registry.type_to_name[content_type]
        content_type, encoding, data = serialization.dumps(body, serializer)
    # kombu has decompressed the body already.
    headers.pop("compression", None)
    if not isinstance(data, bytes):
        data = data.encode(encoding or "utf-8") if isinstance(data, str) else bytes(data)
    properties = {key: message.properties.get(key) for key in _KEPT_PROPERTIES}
    properties = {key: value for key, value in properties.items() if value is not None}
    route = (message.delivery_info.get(key) or "" for key in ("exchange", "routing_key"))
    envelope = Envelope._make((headers, properties, *route, content_type, encoding, data))
    return _Received(envelope, body, ack)
