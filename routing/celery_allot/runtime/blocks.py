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
    has_cap: bool


_open: ContextVar[tuple[OpenBlock, ...]] = ContextVar("allot_blocks", default=())


def enter(id: str, holds: Callable[[], Mapping[str, int]], has_cap: bool = False) -> None:
    _open.set((OpenBlock(id, holds, _owner(), has_cap), *_live()))


def ids() -> list[str]:
    return [each.id for each in _live()[:_DEEPEST]]


def with_caps() -> list[str]:
    """The blocks of `acquire` whose end others may wait for, the outermost last."""
    return [each.id for each in _open.get() if each.has_cap and each.holds()]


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
