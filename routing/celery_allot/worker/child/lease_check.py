"""Holds a task back whenever its lease is in doubt.

The task writes its stage and then reads the clock; the guard reads the clock and then the stage.
So either the task sees that time is up and waits, or the guard sees what it is doing.
"""

from typing import Any

from celery_allot.runtime import current
from celery_allot.worker.host import system
from celery_allot.worker.ipc.shared import SharedState, Stage

_LOOK_SECONDS = 0.02


class LeaseCheck:
    def __init__(self, shared: SharedState, entry: Any) -> None:
        self._shared = shared
        self._entry = entry
        self._has_outcome = False

    def start(self) -> None:
        self._has_outcome = False
        self._pass(Stage.SENT, Stage.RUNNING)

    def store(self) -> None:
        self._pass(Stage.WAITING, Stage.STORING)
        self._has_outcome = True

    def confirm(self) -> None:
        """For anything that a task sends or stores, in its body or after it."""
        attempt = current.running.attempt
        if self._entry.stage >= Stage.WAITING and attempt and not attempt.in_body:
            self.store()
        else:
            while not self._is_open():
                system.sleep(_LOOK_SECONDS)

    def leave_if_stopped(self) -> None:
        """Not half-way through its outcome, which would then fire both its links and errbacks."""
        if self._entry.stopped and not self._has_outcome:
            raise SystemExit

    def _is_open(self) -> bool:
        self.leave_if_stopped()
        return bool(self._shared.state.linked) and self._shared.is_valid()

    def _pass(self, before: Stage, after: Stage) -> None:
        while True:
            if self._is_open():
                self._entry.stage = after
                self.leave_if_stopped()
                if self._shared.is_valid():
                    return
            self._entry.stage = before
            system.sleep(_LOOK_SECONDS)
