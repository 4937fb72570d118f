"""Sends calls through the broker while the ledger takes none. A worker hands them over later."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from celery_allot.ledger.schema.sending import Submission
from celery_allot.publish import header, routes, turns
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import Envelope, open_envelope


def publish(ctx: AppContext, tasks: Sequence[Submission], messages: Sequence[bytes]) -> None:
    """Each keeps its submission: a call that met damage may have stored it all the same."""
    app = ctx.app
    with app.producer_or_acquire() as producer:
        for task, envelope in zip(tasks, map(open_envelope, messages), strict=True):
            own = header.read(envelope.headers, task.id) | {"id": task.id}
            own["detour"] = [task.uid, envelope.headers.get("retries")]
            way = envelope.exchange, envelope.routing_key, envelope.properties.get("priority") or 0
            with turns.taking(ctx, turns.Way(*way)) if task.ordered else nullcontext() as turn:
                envelope.headers[HEADER] = own | ({"turn": turn} if turn else {})
                to_broker(app, producer, envelope)


def to_broker(app: Any, producer: Any, envelope: Envelope) -> None:
    properties = dict(envelope.properties)
    if "expiration" in properties:
        properties["expiration"] = int(properties["expiration"]) / 1000
    taken = routes.of_retry(envelope.headers[HEADER].get("route"), envelope._asdict())
    queue = taken.queue if taken else envelope.routing_key
    producer.publish(
        envelope.body,
        routing_key=queue,
        exchange="",
        declare=[app.amqp.queues[queue]],
        headers=envelope.headers,
        content_type=envelope.content_type,
        content_encoding=envelope.content_encoding,
        retry=app.conf.task_publish_retry,
        retry_policy=app.conf.task_publish_retry_policy,
        **properties,
    )
