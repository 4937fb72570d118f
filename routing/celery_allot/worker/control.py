"""Makes Celery's remote control cover placed tasks, which the main process never sees."""

import contextlib
from collections.abc import Callable
from typing import Any

from celery.utils.functional import maybe_list

from celery_allot.ledger.codec import Record
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import AllotError
from celery_allot.publish.envelope import Envelope, open_envelope
from celery_allot.publish.revoke import revoke
from celery_allot.publish.site import site_of
from celery_allot.worker import upstream

Handler = Callable[..., Any]


def extend_control() -> None:
    wrappers: dict[str, Handler] = {
        "revoke": _revoke,
        "terminate": _terminate,
        "revoke_by_stamped_headers": _revoke_by_stamps,
        "active": _active,
        "query_task": _query_task,
        "enable_events": _pass_on,
        "disable_events": _pass_on,
    }
    for name, wrapper in wrappers.items():
        upstream.around_control(name, wrapper)


def _placement(state: Any) -> Any:
    """The bootstep, or None in a worker of an app without limits that shares this process."""
    return getattr(state.consumer.controller, "allot", None)


def _pass_on(handler: Handler, state: Any, *args: Any, **kwargs: Any) -> Any:
    reply = handler(state, *args, **kwargs)
    if step := _placement(state):
        step.tell_consumer(state.consumer)
    return reply


def _revoke(
    handler: Handler,
    state: Any,
    task_id: Any,
    terminate: bool = False,
    signal: Any = None,
    **kwargs: Any,
) -> Any:
    if _placement(state):
        revoke(site_of(state.app), maybe_list(task_id) or (), terminate, signal)
    return handler(state, task_id, terminate=terminate, signal=signal, **kwargs)


def _terminate(handler: Handler, state: Any, signal: Any, task_id: Any, **kwargs: Any) -> Any:
    if _placement(state):
        revoke(site_of(state.app), maybe_list(task_id) or (), True, signal)
    return handler(state, signal, task_id, **kwargs)


def _revoke_by_stamps(
    handler: Handler,
    state: Any,
    headers: Any,
    terminate: bool = False,
    signal: Any = None,
    **kwargs: Any,
) -> Any:
    reply = _pass_on(handler, state, headers, terminate=terminate, signal=signal, **kwargs)
    if terminate:
        wanted = (
            dict(each.split("=", 1) for each in headers) if isinstance(headers, list) else headers
        )
        ids = [
            record["id"]
            for record, envelope in _running(state)
            for stamp, values in (envelope.headers.get("stamps") or {}).items()
            if any(value in maybe_list(wanted.get(stamp, [])) for value in maybe_list(values) or ())
        ]
        if ids:
            revoke(site_of(state.app), ids, True, signal)
    return reply


def _active(handler: Handler, state: Any, *args: Any, **kwargs: Any) -> Any:
    return [*handler(state, *args, **kwargs), *(_info(state, *each) for each in _running(state))]


def _query_task(handler: Handler, state: Any, ids: Any, **kwargs: Any) -> Any:
    placed = {
        record["id"]: ("active", _info(state, record, envelope))
        for record, envelope in _running(state)
        if record["id"] in maybe_list(ids)
    }
    return handler(state, ids, **kwargs) | placed


def _running(state: Any) -> list[tuple[Record, Envelope]]:
    if _placement(state):
        with contextlib.suppress(AllotError):
            running = site_of(state.app).views.running_on(state.hostname)
            return [(record, open_envelope(message)) for record, message in running]
    return []


def _info(state: Any, record: Record, envelope: Envelope) -> dict[str, Any]:
    headers = envelope.headers
    route = {"exchange": envelope.exchange, "routing_key": envelope.routing_key}
    return {
        "id": record["id"],
        "name": headers.get("shadow") or headers["task"],
        "type": headers["task"],
        "args": headers.get("argsrepr"),
        "kwargs": headers.get("kwargsrepr"),
        "hostname": state.hostname,
        "time_start": record["claimed"] / SECOND,
        "acknowledged": True,
        "delivery_info": route | {"priority": envelope.properties.get("priority")},
        "worker_pid": None,
    }
