"""MessagePack as Redis's Lua speaks it: one string type for text and bytes, and one empty table."""

from collections.abc import Callable
from typing import Any, Self

import msgpack
import msgspec

Amounts = dict[str, int]
"""By label."""
Packed = str
"""A record inside another, still encoded. Bytes that are no UTF-8 are escaped as surrogates."""
_EMPTY = msgpack.packb([])
_SMALL = 2**14
# Making one clears 40 kB, which is more work than reading a record.
_idle_readers: list[msgpack.Unpacker] = []


class Record(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Lua cannot tell an empty map from an empty list, so one that may be empty has a default."""

    @classmethod
    def decode(cls, packed: bytes | Packed) -> Self:
        return msgspec.convert(unpack(packed) or {}, cls)

    def encode(self) -> bytes:
        return pack(msgspec.to_builtins(self))

    def packed(self) -> Packed:
        return text(self.encode())


class Plain(Record):
    """Of each sync. Nearly always all its text is UTF-8, and msgspec alone is then much quicker.

    It must have no `bytes`, which msgspec would give a type that Lua lacks.
    """

    @classmethod
    def decode(cls, packed: bytes | Packed) -> Self:
        try:
            return msgspec.msgpack.decode(packed, type=cls)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return super().decode(packed)

    def encode(self) -> bytes:
        try:
            return msgspec.msgpack.encode(self)
        except UnicodeEncodeError:
            return super().encode()


def always(empty: type) -> Any:
    """A default that is sent too, for a field that Lua reads without asking whether it is there."""
    return msgspec.field(default_factory=lambda: empty())


def text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def raw(value: str) -> bytes:
    return value.encode("utf-8", "surrogateescape")


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, use_bin_type=False, unicode_errors="surrogateescape")
    return packed


def unpack(packed: bytes | Packed) -> object:
    """A record may be several maps in a row, of which a later one overrides an earlier."""
    data = raw(packed) if isinstance(packed, str) else packed
    if len(data) > _SMALL or _EMPTY in data:
        return _read(_reader(len(data), _without_empties if _EMPTY in data else None), data)
    try:
        reader = _idle_readers.pop()
    except IndexError:
        reader = _reader(_SMALL, None)
    fields = _read(reader, data)
    _idle_readers.append(reader)
    return fields


def _reader(size: int, hook: Callable[..., object] | None) -> msgpack.Unpacker:
    return msgpack.Unpacker(
        unicode_errors="surrogateescape", object_pairs_hook=hook, max_buffer_size=size
    )


def _read(reader: msgpack.Unpacker, data: bytes) -> object:
    end = reader.tell() + len(data)
    reader.feed(data)
    try:
        fields = reader.unpack()
        while reader.tell() < end:
            fields |= reader.unpack()
    except msgpack.OutOfData:
        raise ValueError("The record is cut short.") from None
    return fields


def _without_empties(pairs: list[tuple[str, object]]) -> dict[str, object]:
    return {name: value for name, value in pairs if value != []}
