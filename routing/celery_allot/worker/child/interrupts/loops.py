"""Has a thread call a function whenever one of its own loops comes round.

Another thread sees it only where it gives up the GIL. For a loop that does nothing but log, or
poll a queue, that is never a place where it may be interrupted.
"""

import contextlib
import ctypes
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any


class _Watch:
    """Made in the thread that it watches, which also stops it. Another starts it, repeatedly."""

    def __init__(self, on_loop: Callable[[FrameType], None]) -> None:
        self.is_starting = False
        """An error that was raised in the thread now would be lost."""
        self._on_loop = on_loop
        self._offsets: dict[FrameType, int] = {}

    def on_line(self, frame: FrameType) -> None:
        if frame in self._offsets:
            before, self._offsets[frame] = self._offsets[frame], frame.f_lasti
            if frame.f_lasti <= before:
                self._on_loop(frame)

    def let_go(self) -> None:
        """Once it has stopped. Its owner can then be freed with no collection."""
        self._on_loop = lambda _frame: None

    def _follow(self, frames: list[FrameType]) -> None:
        for frame in frames:
            self._offsets.setdefault(frame, frame.f_lasti)


if sys.version_info >= (3, 12):
    _monitoring = sys.monitoring
    _lock = threading.Lock()
    _watches: dict[int, "Watch"] = {}
    _tools: list[int] = []

    def _on_event(*_: object) -> None:
        if watch := _watches.get(threading.get_ident()):
            watch.on_line(sys._getframe(1))

    def _tool() -> int | None:
        # Python names no use for these two ids.
        for tool in () if _tools else (4, 3):
            with contextlib.suppress(ValueError):
                _monitoring.use_tool_id(tool, "celery_allot")
                _monitoring.register_callback(tool, _monitoring.events.LINE, _on_event)
                _tools.append(tool)
                break
        return _tools[0] if _tools else None

    class Watch(_Watch):
        def __init__(self, on_loop: Callable[[FrameType], None]) -> None:
            super().__init__(on_loop)
            self._thread_id = threading.get_ident()
            self._codes: set[CodeType] = set()

        def start(self, frames: list[FrameType]) -> None:
            with _lock:
                if frames and (tool := _tool()) is not None:
                    self._follow(frames)
                    _watches[self._thread_id] = self
                    for code in {frame.f_code for frame in frames} - self._codes:
                        self._codes.add(code)
                        _monitoring.set_local_events(tool, code, _monitoring.events.LINE)

        def stop(self) -> None:
            if self._codes:
                with _lock:
                    del _watches[self._thread_id]
                    for code in self._codes.difference(*(x._codes for x in _watches.values())):
                        _monitoring.set_local_events(_tools[0], code, 0)
                    self._codes.clear()
                    self._offsets.clear()

else:
    _POINTER = ctypes.c_void_p
    _Tracer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, _POINTER, ctypes.c_int, _POINTER)
    _own_state = ctypes.PYFUNCTYPE(_POINTER)(("PyThreadState_Get", ctypes.pythonapi))
    _set_trace = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, _Tracer, ctypes.py_object)(
        ("_PyEval_SetTrace", ctypes.pythonapi)
    )

    def _begin(watch: "Watch", *_: object) -> int:
        """No error can leave a callback of ctypes, so it hands over to an ordinary tracer."""
        watch.is_starting = False
        sys.settrace(lambda *_: None)
        return 0

    _BEGIN = _Tracer(_begin)

    class Watch(_Watch):
        """Until it is stopped, it takes the place of the thread's tracer."""

        def __init__(self, on_loop: Callable[[FrameType], None]) -> None:
            super().__init__(on_loop)
            self._state, self._tracer = _own_state(), sys.gettrace()

        def start(self, frames: list[FrameType]) -> None:
            self._follow(frames)
            for frame in frames:
                frame.f_trace = self._on_event
            if frames:
                self.is_starting = True
                _set_trace(self._state, _BEGIN, self)

        def stop(self) -> None:
            if self._offsets:
                sys.settrace(self._tracer)
                self._offsets.clear()

        def _on_event(self, frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                self.on_line(frame)
            return self._on_event
