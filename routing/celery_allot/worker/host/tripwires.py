"""Has Linux itself kill process groups when this process dies, so that no watcher has to survive.

Each group has a pipe that only this process holds. When one end closes, the kernel signals the
owner of the other. The owner is the group, and the signal is SIGKILL.
"""

import contextlib
import fcntl
import os
import signal
import sys
from collections.abc import Collection

from celery_allot.worker.host import system


class Tripwires:
    def __init__(self) -> None:
        self._pipes: dict[int, tuple[int, int]] = {}

    def keep(self, groups: Collection[int]) -> None:
        """Arms one for each of these groups, and for no other."""
        for group in [each for each in self._pipes if each not in groups]:
            ends = self._pipes.pop(group)
            for end in ends:
                fcntl.fcntl(end, fcntl.F_SETOWN, 0)
            for end in ends:
                system.close(end)
        for group in groups:
            if group not in self._pipes:
                with contextlib.suppress(OSError):
                    self._arm(group)

    def leave_behind(self) -> None:
        """In a fork, whose copies would keep them from tripping."""
        while self._pipes:
            for end in self._pipes.popitem()[1]:
                system.close(end)

    def _arm(self, group: int) -> None:
        if sys.platform == "linux":
            self._pipes[group] = os.pipe()
            for end in self._pipes[group]:
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
