"""Measures the CPU time and the memory that each attempt takes."""

import math
import os
import resource
import time

from celery_allot.worker.host import memory, system

_FRESH_SECONDS = 0.005


class ThreadMeter:
    """The memory of a shared process is no one task's."""

    def prepare(self, exactly: bool) -> int:
        return 0

    def start(self) -> None:
        self._cpu = time.thread_time()

    def stop(self) -> tuple[float, int]:
        return time.thread_time() - self._cpu, 0


class ProcessMeter:
    """CPU time includes that of the subprocesses that have been waited for."""

    def __init__(self) -> None:
        self._faults = memory.PageFaults()
        self._resident, self._of_children, self._read_at = 0, 0.0, -math.inf

    def prepare(self, exactly: bool) -> int:
        """Returns the resident memory: without `exactly`, perhaps as the last attempt left it."""
        if exactly or system.now() > self._read_at + _FRESH_SECONDS:
            self._read(exactly)
        return self._resident

    def start(self) -> None:
        self._cpu = time.process_time() + self._of_children

    def stop(self) -> tuple[float, int]:
        """Returns the seconds since `start`, and the resident memory."""
        self._read(False)
        return time.process_time() + self._of_children - self._cpu, self._resident

    def _read(self, exactly: bool) -> None:
        """Without `exactly`, it may miss that memory was freed."""
        if self._faults.have_changed() or exactly:
            self._resident = memory.resident(os.getpid())
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        self._of_children, self._read_at = children.ru_utime + children.ru_stime, system.now()
