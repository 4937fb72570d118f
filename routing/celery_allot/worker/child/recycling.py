"""When a task process is to be replaced."""

import os
import resource
import select
import sys

from celery_allot.worker.host import system
from celery_allot.worker.ipc.setup import Setup


class Recycling:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._served = 0
        self._poll = system.native("select", "poll")
        self._first_free = os.open(os.devnull, os.O_RDONLY)
        os.close(self._first_free)

    def is_due(self) -> bool:
        """Call once after each task."""
        self._served += 1
        most = self._setup.max_tasks
        return bool(most and self._served >= most) or self._is_over_memory() or self._leaks()

    def _is_over_memory(self) -> bool:
        if not self._setup.max_kibibytes:
            return False
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return (peak // 1024 if sys.platform == "darwin" else peak) > self._setup.max_kibibytes

    def _leaks(self) -> bool:
        """Whether tasks have used up half of the descriptors, which are given out lowest first."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if not 0 < limit < 2**31:
            return False
        # Any other way to ask raises an error for one that is closed, which costs far more.
        poller = self._poll()
        poller.register(halfway := (self._first_free + limit) // 2)
        return bool(poller.poll(0) != [(halfway, select.POLLNVAL)])
