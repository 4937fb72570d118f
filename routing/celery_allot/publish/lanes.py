"""Sorts a run's items into lanes, one for each request, and makes the template of their chunks."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from kombu import serialization

from celery_allot.ledger.schema.base import text
from celery_allot.ledger.schema.runs import Template
from celery_allot.model.errors import ConfigError, ResourcesFailed, Unschedulable
from celery_allot.model.request import Request, is_templated
from celery_allot.publish import header, refusals
from celery_allot.publish.declared import declared_options, definition_of, is_ordered, request_of
from celery_allot.publish.submit import prepare
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.current import HEADER
from celery_allot.runtime.envelope import Envelope, open_envelope

_REMEMBERED = 1024
_UNSORTED = "-"
"""No definition has this digest, so workers check each item against its chunk's lease."""


class Lane(NamedTuple):
    id: str
    template: Template


class Lanes:
    def __init__(self, ctx: AppContext, sample: Envelope, queue: str | None) -> None:
        """`sample` is the message of a call whose first argument stands for the item."""
        self._ctx, self._sample, self._queue = ctx, sample, queue
        self.name: str = sample.headers["task"]
        self.serializer = serialization.registry.type_to_name[sample.content_type]
        (_, *self._args), self._kwargs, _ = self.decode(sample.body)
        self._header = header.read(sample.headers, sample.headers["id"])
        self.options: Mapping[str, Any] = self._header.get("options", {})
        self.varies = is_templated(declared_options(ctx, self.name) or {})
        self.varies |= is_templated(self.options)
        self._known: dict[str, Lane] = {}

    def encode(self, data: object) -> bytes:
        _, encoding, packed = serialization.dumps(data, self.serializer)
        return packed.encode(encoding or "utf-8") if isinstance(packed, str) else bytes(packed)

    def decode(self, packed: bytes) -> Any:
        kind, encoding = self._sample.content_type, self._sample.content_encoding
        return serialization.loads(packed, kind, encoding, accept=[kind])

    def request(self, item: object, options: Mapping[str, Any] | None = None) -> Request:
        call = (item, *self._args), self._kwargs
        given = self.options if options is None else options
        return request_of(self._ctx, self.name, given, lambda: call, self.serializer).request

    def of(self, item: object, options: Mapping[str, Any] | None = None) -> Lane:
        """Raises what `.delay()` would for this item. `options` replace those of the run."""
        request = self.request(item, options)
        id = hashlib.blake2b(ascii(_facts(request)).encode(), digest_size=8).hexdigest()
        if id not in self._known:
            if len(self._known) == _REMEMBERED:
                self._known.clear()
            self._known[id] = Lane(id, self._template(request, item, options))
        return self._known[id]

    def taken_over(self, message: bytes) -> Template | None:
        """A stored lane's template, with this caller's options. None if the old one has to do."""
        envelope = open_envelope(message)
        old = header.read(envelope.headers, envelope.headers["id"])
        item, is_same = self.decode(envelope.body)[0][0], old.get("options", {}) == self.options
        if old["run"] == _UNSORTED or not is_same:
            self._header["run"] = _UNSORTED
            self._known.clear()
        try:
            return self._template(self.request(item), item, None, old["run"])
        except (ConfigError, ResourcesFailed, Unschedulable):
            if not is_same:
                raise
        return None

    def _template(
        self, request: Request, item: object, options: Mapping[str, Any] | None, sorted_by: str = ""
    ) -> Template:
        ctx, name = self._ctx, self.name
        if is_ordered(ctx, request):
            raise ConfigError(
                f"{name} has an ordered label, but the items of a map keep no order. Use a group."
            )
        own = self._header | {"options": dict(self.options if options is None else options)}
        if own.get("run") != _UNSORTED:
            own["run"] = sorted_by or definition_of(ctx, name)
        own |= {"id": self._sample.headers["id"]}
        envelope = self._sample._replace(
            headers=self._sample.headers | {HEADER: own},
            body=self.encode(((item, *self._args), self._kwargs, None)),
        )
        call = prepare(ctx, name, request, envelope, self._queue)
        if call.task.over and (refused := ctx.ledger.refusal(call.task.over, call.task.within)):
            raise refusals.explain(ctx, name, call.shape, refused)
        call.task.over, call.task.within = {}, None
        labels = (ctx.settings.label(x) for each in request.options for x in each.needs)
        is_single = any(not x.limits.keys().isdisjoint(("rate", "budget")) for x in labels)
        return Template(
            submission=call.task.packed(),
            message=text(call.message),
            is_single=is_single,
            is_sole=not self.varies,
            is_unsorted=own["run"] == _UNSORTED,
        )


def _facts(request: Request) -> object:
    return [sorted(each.needs.items()) for each in request.options], request.affinity
