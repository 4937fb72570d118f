"""A whole Celery message as the bytes that the ledger keeps: a length, JSON, then the body."""

from typing import Any, NamedTuple

from kombu.utils import json

_LENGTH = 4


class Envelope(NamedTuple):
    headers: dict[str, Any]
    properties: dict[str, Any]
    exchange: str
    routing_key: str
    content_type: str
    content_encoding: str
    body: bytes

    def seal(self) -> bytes:
        head: bytes = json.dumps(self[:-1], separators=(",", ":")).encode()
        return b"".join((len(head).to_bytes(_LENGTH), head, self.body))


def open_envelope(sealed: bytes) -> Envelope:
    end = _LENGTH + int.from_bytes(sealed[:_LENGTH])
    return Envelope._make((*json.loads(sealed[_LENGTH:end]), sealed[end:]))
