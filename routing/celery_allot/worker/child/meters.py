"""Measures the CPU time and the memory that each attempt takes."""

import os
import resource
import time

from celery_allot.worker.host import memory


class ThreadMeter:
    def cpu_seconds(self) -> float:
        return time.thread_time()

    def resident(self, exactly: bool = False) -> int:
        """The memory of a shared process is no one task's."""
        return 0


class ProcessMeter:
    def __init__(self) -> None:
        self._faults, self._resident = memory.PageFaults(), 0

    def cpu_seconds(self) -> float:
        """With the subprocesses that have been waited for."""
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    def resident(self, exactly: bool = False) -> int:
        """Without `exactly`, it may miss that memory was freed."""
        if self._faults.have_changed() or exactly:
            self._resident = memory.resident(os.getpid())
        return self._resident
