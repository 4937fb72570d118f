"""Runs the bodies of `async def` tasks on the process's one event loop.

Celery's tracer stays in the task's own thread, which waits for the body and can cancel it.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import logging
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Coroutine
from typing import Any

from celery import current_task

from celery_allot.runtime import current, upstream
from celery_allot.runtime.requeue import alone

logger = logging.getLogger("celery_allot")

MAPS = ("celery.map", "celery.starmap")
_LOOK_SECONDS = 0.25
# With asyncio's few, some slow calls in threads would hold up every other task's name lookups.
_HELPERS = 1024

_Outcome = tuple[Any, BaseException | None]
_title: contextvars.ContextVar[str] = contextvars.ContextVar("allot_title")
_makers = contextvars.ContextVar[dict[asyncio.Task[Any], Any]]("allot_makers")
"""The asyncio tasks of a body that have not ended, and which task made each."""
InThreads = set[concurrent.futures.Future[Any]]
_in_threads = contextvars.ContextVar[tuple[InThreads, ...]]("allot_in_threads", default=())
"""What runs in threads for a body, and for each block in it that is open."""
_outlasting = contextvars.ContextVar[InThreads]("allot_outlasting")


def adapt(task: Any) -> None:
    """If it is an `async def`, it now gives Celery its value. A direct call still awaits it."""
    upstream.wrap_coroutine_function(task, _wrap)


def _wrap(task: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        coroutine, request = function(*args, **kwargs), task.request
        if not asyncio.iscoroutine(coroutine):
            return coroutine
        if upstream.is_lent(request) or (request.called_directly and not _is_in_a_map()):
            return coroutine
        return _Body(task, coroutine).run()

    return run


def _is_in_a_map() -> bool:
    running = current_task and current_task.app.current_worker_task
    return bool(running) and running.name in MAPS and not _title.get(None)


class _Threads(concurrent.futures.ThreadPoolExecutor):
    """Notes what a body passes to `asyncio.to_thread`, which a cancel does not stop."""

    def submit(self, /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[Any]:
        future = super().submit(*args, **kwargs)
        for own in _in_threads.get():
            own.add(future)
            future.add_done_callback(own.discard)
        return future


def note_threads(own: InThreads, is_open: bool) -> None:
    """While a block in a task's body is open, `own` lists what it has running in threads."""
    others = tuple(each for each in _in_threads.get() if each is not own)
    _in_threads.set((*others, own) if is_open else others)


def blocks_threads() -> tuple[InThreads, ...]:
    return _in_threads.get()


def outlast(own: InThreads) -> None:
    """The body does not end before these have, even if it succeeds."""
    _outlasting.get(InThreads()).update(own.copy())


class _Loop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_task_factory(self._make_task)
        self.loop.set_default_executor(_Threads(_HELPERS, thread_name_prefix="asyncio"))
        self.pid, self.is_in_use = os.getpid(), threading.Event()
        self._titles = weakref.WeakKeyDictionary[asyncio.Future[Any], str | None]()
        self.thread = threading.Thread(target=self._run, name="allot-loop", daemon=True)
        self.thread.start()
        threading.Thread(target=self._watch, name="allot-loop-watch", daemon=True).start()

    def _make_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Future[Any]:
        made = asyncio.Task(coroutine, loop=loop, **options)
        self._titles[made] = _title.get(None)
        if (makers := _makers.get(None)) is not None:
            makers[made] = asyncio.current_task(loop)
            made.add_done_callback(makers.pop)
        return made

    def _run(self) -> None:
        asyncio.set_event_loop(self.loop)
        while True:
            # One task's SystemExit must not end the others.
            with contextlib.suppress(BaseException):
                self.loop.run_forever()

    def _watch(self) -> None:
        while self.is_in_use.wait():
            self.is_in_use.clear()
            has_turned, before, named = threading.Event(), None, None
            self.loop.call_soon_threadsafe(has_turned.set)
            while not has_turned.wait(_LOOK_SECONDS):
                running = asyncio.current_task(self.loop)
                if running and running is before and running is not named:
                    named = running
                    logger.warning(
                        "allot: %s blocks the event loop, and with it every async task of its "
                        "process. Await that call, or pass it to asyncio.to_thread.",
                        self._titles.get(running) or running,
                    )
                before = running
            time.sleep(_LOOK_SECONDS)
            if self._titles:
                self.is_in_use.set()


_loops: list[_Loop] = []
_making = threading.Lock()


def _loop() -> _Loop:
    """An eager task that a body applies gets another, since that body blocks the first."""
    with _making:
        _loops[:] = [each for each in _loops if each.pid == os.getpid()]
        threads = [each.thread for each in _loops]
        at = threads.index(own) + 1 if (own := threading.current_thread()) in threads else 0
        if at == len(_loops):
            _loops.append(_Loop())
        return _loops[at]


async def _end_orphans(makers: dict[asyncio.Task[Any], Any]) -> None:
    """A `gather` that fails leaves its other calls running. A library's own tasks must go on."""
    body = asyncio.current_task()
    while orphans := [
        each
        for each, maker in makers.items()
        if (maker is body or (maker and maker.done())) and upstream.is_gathered(each)
    ]:
        for each in orphans:
            each.cancel()
        await asyncio.wait(orphans)


class _Body:
    def __init__(self, task: Any, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._task, self._request, self._coroutine = task, task.request, coroutine
        self._attempt = None if current.eager.get() else current.running.attempt
        self._inbox = queue.SimpleQueue[_Outcome | BaseException]()
        self._in_threads, self._outlasting = InThreads(), InThreads()

    def run(self) -> Any:
        shared, interruption = _loop(), None
        if self._attempt:
            self._attempt.cancel = self._inbox.put
        shared.loop.call_soon_threadsafe(self._begin, context=contextvars.copy_context())
        shared.is_in_use.set()
        while isinstance(found := self._next(), BaseException):
            interruption = found
            shared.loop.call_soon_threadsafe(self._cancel)
        value, error = found
        if awaited := (self._in_threads if interruption or error else self._outlasting).copy():
            concurrent.futures.wait(awaited)
        if self._attempt:
            self._attempt.cancel = None
        is_cancelled = isinstance(error, asyncio.CancelledError)
        if interruption and (is_cancelled or isinstance(interruption, SystemExit)):
            raise interruption from error
        if is_cancelled:
            raise concurrent.futures.CancelledError("Something that it awaited") from error
        if error:
            raise alone(error)
        return value

    def _next(self) -> _Outcome | BaseException:
        try:
            return self._inbox.get()
        except BaseException as error:
            # From a signal's handler, if the task has its process to itself.
            return error

    def _begin(self) -> None:
        _title.set(f"{self._task.name}[{self._request.id}]")
        _in_threads.set((self._in_threads,))
        _outlasting.set(self._outlasting)
        self._running = asyncio.create_task(self._await())
        self._running.add_done_callback(self._end)

    def _cancel(self) -> None:
        self._running.cancel()

    async def _await(self) -> _Outcome:
        _makers.set(makers := dict[asyncio.Task[Any], Any]())
        try:
            with upstream.lending(self._task, self._request):
                if self._attempt:
                    self._attempt.enter_thread(self._task)
                try:
                    return await self._coroutine, None
                except BaseException:
                    await _end_orphans(makers)
                    raise
        except BaseException as error:
            return None, error

    def _end(self, running: "asyncio.Task[_Outcome]") -> None:
        self._coroutine.close()
        self._inbox.put(
            (None, asyncio.CancelledError()) if running.cancelled() else running.result()
        )
