"""A shape is everything that decides where a request can run. Equal shapes share a line."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import get_args

from msgspec.structs import replace

from celery_allot.ledger.schema.base import Packed
from celery_allot.ledger.schema.requests import Bundle, Shape, Strategy
from celery_allot.model.amounts import UNIT
from celery_allot.model.host_patterns import globs, is_name

STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
LOWEST_PRIORITY = 31
SPARE = LOWEST_PRIORITY + 1
"""Added to the priority of a preemptible request."""


def bundle(
    needs: Mapping[str, int],
    sizes: Collection[str] = (),
    *,
    name: str | None = None,
    queue: str | None = None,
    on_host: str | None = None,
    pinned: bool = False,
    where: Mapping[str, Sequence[str]] | None = None,
    time_limit: int | None = None,
    grace: int | None = None,
    keep_failed: int | None = None,
    batch: int | None = None,
    batch_wait: int | None = None,
    definition: str | None = None,
    requires: str | None = None,
    then: Sequence[list[Bundle]] = (),
) -> Bundle:
    # The first host-bound label gives a line its size, so those that vary most come first.
    labels = sorted(needs, key=lambda label: (label not in sizes, ":" in label, label))
    made = Bundle(
        needs={label: needs[label] for label in labels},
        labels=labels,
        sizes=sorted(sizes),
        name=name,
        queue=queue,
        on_host=on_host,
        pattern=lua_pattern(on_host) if on_host and not pinned else None,
        pinned=pinned,
        where={tag: list(values) for tag, values in (where or {}).items()},
        time_limit=time_limit,
        grace=grace,
        keep_failed=keep_failed,
        batch=batch,
        batch_wait=batch_wait,
        definition=definition,
        requires=requires,
        then=list(then),
    )
    made.key = hashlib.blake2b(made.encode(), digest_size=6).hexdigest()
    return made


def grace_in(shape: Packed) -> int | None:
    """Most shapes have none, and need no decoding to tell."""
    return _first_bundle(shape).grace if "grace" in shape else None


def batch_in(shape: Packed) -> int | None:
    return _first_bundle(shape).batch if "batch" in shape else None


@lru_cache(256)
def _first_bundle(shape: Packed) -> Bundle:
    return Shape.decode(shape).bundles[0]


def line_id(packed_shape: bytes) -> str:
    return hashlib.sha1(packed_shape, usedforsecurity=False).hexdigest()[:20]


def varied_line(shape: Shape) -> str | None:
    """The line that it shares with the shapes that differ from it only in amounts other than 1."""
    bundles = shape.every_bundle
    # Calls share a batch only if they share a line.
    kept = None if bundles[0].batch else UNIT
    if shape.within or all(amount == kept for x in bundles for amount in x.needs.values()):
        return None
    blank = [
        replace(x, needs={label: int(n == kept) for label, n in x.needs.items()}, key="")
        for x in bundles
    ]
    return line_id(replace(shape, bundles=blank, alternatives=[]).encode())


def lua_pattern(pattern: str) -> str | None:
    """Lua patterns, one on each line, that between them match its hosts. None for a plain name."""
    return None if is_name(pattern) else "\n".join(map(_of_glob, globs(pattern)))


def _of_glob(glob: str) -> str:
    """The Lua pattern that matches what `fnmatchcase` does."""
    parts: list[str] = []
    at = 0
    while at < len(glob):
        character, at = glob[at], at + 1
        negated = glob.startswith("!", at)
        close = glob.find("]", at + 1 + negated) if character == "[" else -1
        if character == "*":
            parts += [] if parts[-1:] == [".*"] else [".*"]
        elif character == "?":
            parts.append("[^\udc80-\udcbf][\udc80-\udcbf]*")  # one UTF-8 character
        elif close >= 0:
            parts.append(f"[{'^' * negated}{_members(glob[at + negated : close])}]")
            at = close + 1
        else:
            parts.append(_escape(character))
    return f"^{''.join(parts)}$"


def _members(text: str) -> str:
    members, at = "", 0
    while at < len(text):
        if text[at + 1 : at + 2] == "-" and at + 2 < len(text):
            last = min(ord(text[at + 2]), 127)
            members += "".join(_escape(chr(code)) for code in range(ord(text[at]), last + 1))
            at += 3
        else:
            members, at = members + _escape(text[at]), at + 1
    return members or "%z"


def _escape(character: str) -> str:
    return character if character.isalnum() or not character.isascii() else "%" + character
