"""Lines of waiting requests."""

import hashlib

from celery_allot.ledger.views.reader import raw


def line_id(packed_shape: str | bytes) -> str:
    packed = raw(packed_shape) if isinstance(packed_shape, str) else packed_shape
    return hashlib.sha1(packed, usedforsecurity=False).hexdigest()[:20]
