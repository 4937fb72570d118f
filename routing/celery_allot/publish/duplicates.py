"""Tells the ledger what it needs to merge a `unique` call with another that has its key."""

from collections import Counter
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from celery.backends.base import DisabledBackend
from kombu.utils.json import JSONEncoder

from celery_allot.ledger.schema.requests import Within
from celery_allot.ledger.schema.sending import Submission
from celery_allot.ledger.schema.tasks import Terms
from celery_allot.model.errors import AllotError
from celery_allot.model.request import read_option
from celery_allot.model.uniqueness import unique_key
from celery_allot.publish import header, upstream
from celery_allot.publish.arguments import Call, as_received, by_name
from celery_allot.publish.declared import MAPS, Options, declared_options
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.envelope import Envelope

_to_json = JSONEncoder().default
_STEPS = ("callbacks", "errbacks", "chain", "chord")
_TASK_ID = 4
"""Its place among the parameters of `send_task`, after the name."""


class Duplicate(AllotError):
    """Never reaches a user: its sender is given the id of the call that waits."""

    def __init__(self, name: str, first: str) -> None:
        super().__init__(f"{name} is unique, and the call {first} waits with the same key")
        self.first = first


class Unique(NamedTuple):
    key: str
    has_steps: bool
    """Whether a link, an errback, a chain or a chord hangs on it."""


@dataclass
class _Sending:
    has_id: bool
    first: str | None = None


_sending: ContextVar[_Sending | None] = ContextVar("allot_sending", default=None)


def of_call(
    ctx: AppContext,
    name: str,
    options: Options,
    call: Call,
    serializer: str | None = None,
    canvas: Mapping[str, Any] | None = None,
) -> Unique | None:
    """`canvas` is a message's embedded steps."""
    unique = read_option("unique", declared_options(ctx, name) or {}, options)
    if unique is None or name in MAPS:
        return None
    arguments = by_name(ctx.app.tasks[name], as_received(call, serializer))
    key = unique_key(unique, name, arguments, options.get("on_host"), _to_json)
    return Unique(key, any(map((canvas or {}).get, _STEPS)))


def send(stock: upstream.Function, name: str, args: Any, options: Any) -> Any:
    """A duplicate whose id nobody has yet costs nothing: its result stands for the other call."""
    sending = _Sending(bool(options.get("task_id") or any(args[_TASK_ID : _TASK_ID + 1])))
    token = _sending.set(sending)
    try:
        result = stock(name, args, options)
    finally:
        _sending.reset(token)
    if sending.first:
        upstream.change_id(result, sending.first)
    return result


def note(duplicate: Duplicate) -> None:
    if sending := _sending.get():
        sending.first = duplicate.first


def join(native: upstream.Function, results: Any, *args: Any, **options: Any) -> Any:
    """Celery's quick join goes by id, and gives None for all but one of those that share one."""
    single = [each for each in results.results if not hasattr(each, "results")]
    counts = Counter(each.id for each in single)
    shared = [each for each in single if counts[each.id] > 1 or upstream.is_polled(each)]
    if not (shared and hasattr(results.app, "allot")):
        return native(results, *args, **options)
    for each in shared:
        upstream.poll(each)
    return results.join(*args, **options)


def describe(
    ctx: AppContext,
    task: Submission,
    envelope: Envelope,
    unique: Unique | None,
    within: Within | None,
) -> None:
    headers = envelope.headers
    own = header.read(headers, task.id)
    # A header can come from any producer.
    task.party = own["party"] if isinstance(own.get("party"), str) else None
    if unique is None:
        return
    # A borrower's lender may be waiting for it, and holding what any other call would need.
    task.unique = f"{unique.key}:{within.uid}" if within else unique.key
    task.continues = bool(headers.get("retries"))
    task.first_sent = _integer(own.get("first_sent"))
    definition = ctx.app.tasks[headers["task"]]
    backend, ignored = definition.backend, headers.get("ignore_result")
    has_results = not isinstance(backend, DisabledBackend)
    stores = has_results and not (definition.ignore_result if ignored is None else ignored)
    eta, expires = (str(x) if (x := headers.get(name)) else None for name in ("eta", "expires"))
    priority = _integer(envelope.properties.get("priority"))
    task.terms = Terms(eta=eta, expires=expires, priority=priority, stores=stores)
    stores_errors = has_results and definition.store_errors_even_if_ignored
    # The RPC backend sends a result only to the process that made the call.
    needs_own = unique.has_steps or ((stores or stores_errors) and not backend.persistent)
    task.listens = bool(needs_own or (stores_errors and not stores))
    sending = _sending.get()
    task.is_anonymous = bool(sending and not sending.has_id and not needs_own)


def _integer(given: object) -> int | None:
    return given if type(given) is int and 0 <= given < 2**53 else None
