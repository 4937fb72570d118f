"""How much memory a task's processes use, not counting what they share with the worker."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial

import psutil

_PAGE = os.sysconf("SC_PAGE_SIZE")


def resident(pid: int) -> int:
    """Resident memory that is not backed by a file. Cheap, but it includes inherited pages."""
    try:
        if sys.platform != "linux":
            return int(psutil.Process(pid).memory_info().rss)
        descriptor = os.open(f"/proc/{pid}/statm", os.O_RDONLY)
        try:
            return _read_statm(descriptor)
        finally:
            os.close(descriptor)
    except (OSError, IndexError, psutil.Error):
        return 0


def own_gauge() -> Callable[[], int]:
    """`resident` for this process, which asks twice for each task and so keeps the file open."""
    pid = os.getpid()
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return partial(_read_statm, os.open(f"/proc/{pid}/statm", os.O_RDONLY))
    return partial(resident, pid)


def _read_statm(descriptor: int) -> int:
    fields = os.pread(descriptor, 200, 0).split()
    return (int(fields[1]) - int(fields[2])) * _PAGE


def used_by(leader: int, before: int, others: Iterable[int], limit: int) -> int:
    """What the task's process has grown by since `before`, and what its subprocesses own.

    A subprocess's own pages are slow to count, so that is done only when a quick upper bound is
    above `limit`.
    """
    own = max(0, resident(leader) - before)
    others = list(others)
    if not others:
        return own
    bound = own + sum(map(resident, others))
    return bound if bound <= limit // 8 else own + sum(map(_private, others))


def _private(pid: int) -> int:
    try:
        if sys.platform != "linux":
            return int(psutil.Process(pid).memory_full_info().uss)
        with open(f"/proc/{pid}/smaps_rollup", "rb") as rollup:
            dirty = next(line for line in rollup if line.startswith(b"Private_Dirty:"))
        return int(dirty.split()[1]) * 1024
    except (OSError, StopIteration, psutil.Error):
        return 0
