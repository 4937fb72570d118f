"""Holds an error for a thread until that is at a place where it may be raised."""

import contextlib
import ctypes
import operator
import sys
import threading
from itertools import compress, starmap
from types import FrameType

from celery_allot.runtime.current import Attempt
from celery_allot.worker.child.interrupts import loops, places
from celery_allot.worker.host import system

_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 0.1
_WATCH_FROM_PAUSE = 0.03

# It keeps the GIL.
_set_async_error = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


class _Decoy(BaseException):
    pass


class Interrupts:
    """For one attempt, and made in its thread. None is raised once that has called `close`."""

    def __init__(self) -> None:
        self.thread_id = threading.get_ident()
        self.is_closed = False
        self.has_landed = False
        self.attempt: Attempt | None = None
        self._due: list[type[BaseException]] = []
        """At most one. Whoever raises it takes it out."""
        self._lock = threading.Lock()
        self._watch = loops.Watch(self._on_loop)

    def deliver(self, error: type[BaseException]) -> bool:
        """From another thread. Waits until it is raised or needless, and returns `has_landed`."""
        with self._lock:
            if self.is_closed or SystemExit in self._due:
                return self.has_landed
            self._due[:] = [error]
        pause = _FIRST_PAUSE
        while True:
            with self._lock:
                if error not in self._due or self._try(is_elusive=pause > _WATCH_FROM_PAUSE):
                    return self.has_landed
            system.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def close(self) -> None:
        with self._lock:
            # The attempt refers to this, and would keep its arguments until a full collection.
            self.is_closed, self.attempt = True, None
            self._due.clear()
            self._watch.stop()
            self._watch.let_go()

    def _try(self, is_elusive: bool) -> bool:
        if cancel := self.attempt and self.attempt.cancel:
            cancel(self._due.pop()())
            return True
        frame = places.innermost_frames()[self.thread_id]
        offset = frame.f_lasti
        is_open = places.is_open(frame) and offset not in places.jumps_back(frame.f_code)
        if is_open and not self._watch.is_starting and self._raise_if_still_at(frame, offset):
            return True
        if is_elusive:
            self._watch.start(places.loops(frame))
        return False

    def _raise_if_still_at(self, frame: FrameType, offset: int) -> bool:
        """A thread that waits for the GIL gets it where it stands; one in a C call, on return."""
        thread = [self.thread_id]
        frames = map(dict.get, starmap(sys._current_frames, [()]), thread)
        found = zip(frames, map(getattr, [frame], ["f_lasti"]), map(len, [self._due]), strict=True)
        is_due = map(operator.eq, found, [(frame, offset, 1)])
        raisings = map(_set_async_error, thread, map(list.pop, compress([self._due], is_due)))
        with places.no_collection():
            # These iterators are lazy and all in C, so the thread cannot move between the look at
            # its frame and the raising.
            is_raised = any(raisings)
            # Python 3.11 has one flag for all threads that says that an error is waiting, and any
            # traced or profiled call spins while that is set. Taking an error ourselves clears it.
            try:
                _set_async_error(threading.get_ident(), _Decoy)
                take_waiting_error()
            except _Decoy:
                pass
        self.has_landed |= is_raised
        return is_raised

    def _on_loop(self, frame: FrameType) -> None:
        if self._due and frame in places.loops(frame):
            self.has_landed = True
            with contextlib.suppress(IndexError):
                raise self._due.pop()


def take_waiting_error() -> None:
    """An error that was sent during a C call which then failed is raised only by the next call."""
