"""The outcomes of a run's items as bytes, in the app's `result_serializer`."""

import contextlib
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from celery.exceptions import TaskRevokedError
from kombu.exceptions import EncodeError
from kombu.utils.encoding import ensure_bytes

from celery_allot.ledger.transitions import MAX_MESSAGE_BYTES

_FAILED = b"!"
_REVOKED = b"-"
"""Between a start and a count. The ledger writes these itself."""
_IMMUTABLE = frozenset({int, float, str, bytes, bool, type(None)})

T = TypeVar("T")


class Item(NamedTuple):
    index: int  # type: ignore[assignment]
    """Its place among the inputs, from 0."""
    value: Any = None
    error: BaseException | None = None


def is_immutable(value: object) -> bool:
    return type(value) in _IMMUTABLE


def snapshot(value: T) -> T:
    """An item may change the arguments that the next gets, or a value that is yet to be encoded."""
    if type(value) not in _IMMUTABLE:
        with contextlib.suppress(Exception):
            value = pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    return value


def of_values(app: Any, start: int, values: Sequence[object]) -> bytes:
    """Raises EncodeError."""
    payload: bytes = ensure_bytes(app.backend.encode(values))
    if len(payload) > MAX_MESSAGE_BYTES:
        raise EncodeError(
            f"The value takes {len(payload) / 2**20:.0f} MiB, but the limit is "
            f"{MAX_MESSAGE_BYTES // 2**20} MiB. Return a path or a key instead of the data."
        )
    return b"%d " % start + payload


def of_error(app: Any, start: int, error: BaseException, traceback: str | None = None) -> bytes:
    backend = app.backend
    try:
        payload = backend.encode([backend.prepare_exception(error), traceback])
    except EncodeError:
        payload = backend.encode([backend.prepare_exception(Exception(repr(error))), traceback])
    return b"%d%s %s" % (start, _FAILED, ensure_bytes(payload))


def read(app: Any, block: bytes) -> list[Item]:
    head, _, payload = block.partition(b" ")
    if _REVOKED in head:
        first, count = map(int, head.split(_REVOKED))
        text = "Item {:,} was revoked by its label.".format
        return [Item(n, error=TaskRevokedError(text(n))) for n in range(first, first + count)]
    start, decoded = int(head.removesuffix(_FAILED)), app.backend.decode(payload)
    if not head.endswith(_FAILED):
        return [Item(index, value) for index, value in enumerate(decoded, start)]
    error = app.backend.exception_to_python(decoded[0])
    error.add_note(f"It is the outcome of item {start:,}. {decoded[1] or ''}".strip())
    return [Item(start, error=error)]
