"""Keeps every call to Redis off Flower's event loop, and out of Flower's own threads."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from celery_allot.model.errors import LedgerUnavailable

T = TypeVar("T")

_MOST_PENDING = 32


class Threads:
    """They are daemons, so that a call to a Redis that hangs does not delay Flower's exit."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._pending = 0

    async def run(self, call: Callable[[], T]) -> T:
        if self._pending >= _MOST_PENDING:
            raise LedgerUnavailable(
                f"{_MOST_PENDING} calls to the ledger's Redis are still waiting for an answer, so "
                "this one was not made. Try again."
            )
        self._pending += 1
        try:
            async with self._free:
                outcome: Future[T] = Future()
                outcome.set_running_or_notify_cancel()
                threading.Thread(target=_settle, args=(outcome, call), daemon=True).start()
                return await asyncio.wrap_future(outcome)
        finally:
            self._pending -= 1


def _settle(outcome: Future[T], call: Callable[[], T]) -> None:
    try:
        outcome.set_result(call())
    except Exception as error:
        outcome.set_exception(error)


class Readings:
    """All who ask the same at once share one read, so the load does not grow with open pages."""

    def __init__(self, threads: int) -> None:
        self._threads = Threads(threads)
        self._reads: dict[Hashable, asyncio.Task[Any]] = {}

    async def get(self, key: Hashable, read: Callable[[], T], keep: float = 0) -> T:
        """The answer serves for `keep` seconds more, or if longer for twice the CPU it took."""
        if key not in self._reads:
            task = self._reads[key] = asyncio.create_task(self._read(key, read, keep))
            # All who waited may have given up, and then nobody else looks at the error.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        answer: T = await asyncio.shield(self._reads[key])
        return answer

    def forget(self) -> None:
        """After a change, so that the next answer shows it."""
        self._reads.clear()

    async def _read(self, key: Hashable, read: Callable[[], T], keep: float) -> T:
        task = asyncio.current_task()

        def drop() -> None:
            if self._reads.get(key) is task:
                del self._reads[key]

        try:
            answer, cost = await self._threads.run(lambda: (read(), time.thread_time()))
        except BaseException:
            drop()
            raise
        if keep:
            asyncio.get_running_loop().call_later(max(keep, 2 * cost), drop)
        else:
            drop()
        return answer
