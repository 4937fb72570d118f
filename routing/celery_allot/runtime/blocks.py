"""The blocks of `acquire` and `reserve` that the running code is in."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import NamedTuple

_DEEPEST = 8


class OpenBlock(NamedTuple):
    id: str
    holds: Callable[[], Mapping[str, int]]
    """Nothing, once it has ended."""
    owner: object


_open: ContextVar[tuple[OpenBlock, ...]] = ContextVar("allot_blocks", default=())


def enter(id: str, holds: Callable[[], Mapping[str, int]]) -> None:
    _open.set((OpenBlock(id, holds, _owner()), *_live()))


def ids() -> list[str]:
    return [each.id for each in _live()[:_DEEPEST]]


def holding(is_wanted: Callable[[str], bool]) -> list[str]:
    """The ids of those that hold such a label."""
    return [each.id for each in _open.get()[:_DEEPEST] if any(map(is_wanted, each.holds()))]


def held_up() -> Counter[str]:
    """What cannot be given back while this code waits. A coroutine that a block starts runs on."""
    return sum((Counter(x.holds()) for x in _live() if x.owner == _owner()), Counter())


def _live() -> list[OpenBlock]:
    return [each for each in _open.get() if each.holds()]


def _owner() -> object:
    try:
        return id(asyncio.current_task())
    except RuntimeError:
        return threading.get_ident()
