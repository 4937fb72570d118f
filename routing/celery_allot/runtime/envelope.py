"""A whole Celery message as the bytes that the ledger keeps: a length, JSON, then the body.

The JSON leaves out each header and property that has its usual value, and ends with a list of those
that the message lacks. One from format 1 has no such list, and leaves nothing out.
"""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from kombu import compression, serialization
from kombu.utils.json import JSONEncoder, object_hook

_LENGTH = 4
_encode = JSONEncoder(separators=(",", ":")).encode
_decode = json.JSONDecoder(object_hook=object_hook).raw_decode
_decode_plain = json.JSONDecoder().raw_decode


class Envelope(NamedTuple):
    headers: dict[str, Any]
    properties: dict[str, Any]
    exchange: str
    routing_key: str
    content_type: str
    content_encoding: str
    body: bytes

    def payload(self, accept: Collection[str] | None) -> Any:
        body = self.body
        if method := self.headers.get("compression"):
            body = compression.decompress(body, method)
        return serialization.loads(body, self.content_type, self.content_encoding, accept)

    def seal(self) -> bytes:
        unusual = []
        lacking: list[str] = []
        for given, usual in zip(self[:2], _usual(self.headers.get("id")), strict=True):
            unusual.append({k: v for k, v in given.items() if k not in usual or v != usual[k]})
            lacking += usual.keys() - given.keys()
        head: bytes = _encode((*unusual, *self[2:-1], lacking)).encode()
        return b"".join((len(head).to_bytes(_LENGTH), head, self.body))


def open_envelope(sealed: bytes) -> Envelope:
    end = _LENGTH + int.from_bytes(sealed[:_LENGTH])
    text = sealed[_LENGTH:end].decode()
    head = (_decode if "__type__" in text else _decode_plain)(text)[0]
    if len(head) == len(Envelope._fields):
        headers, properties = _usual(head[0].get("id"))
        for name in head.pop():
            headers.pop(name, None)
            properties.pop(name, None)
        head[:2] = headers | head[0], properties | head[1]
    return Envelope._make((*head, sealed[end:]))


def _usual(task_id: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """Stored messages depend on these, so they change only with the ledger's format."""
    headers = {
        "lang": "py",
        "shadow": None,
        "eta": None,
        "expires": None,
        "group": None,
        "group_index": None,
        "retries": 0,
        "timelimit": [None, None],
        "root_id": task_id,
        "parent_id": None,
        "kwargsrepr": "{}",
        "ignore_result": False,
        "replaced_task_nesting": 0,
        "stamped_headers": None,
        "stamps": {},
    }
    return headers, {"correlation_id": task_id, "delivery_mode": 2, "priority": None}
