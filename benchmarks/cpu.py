"""Where a system's CPU time goes. Its driver is its producer, and has started all the rest."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


def seconds() -> dict[str, float]:
    """So far, for the producer, for Redis, and for every other process."""
    spent = {"producer": time.process_time(), "redis": 0.0, "workers": 0.0}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            part = "redis" if process.name().startswith(("redis-", "valkey-")) else "workers"
            times = process.cpu_times()
            spent[part] += times.user + times.system + times.children_user + times.children_system
    return spent


def microseconds_each(before: dict[str, float], count: int) -> dict[str, float]:
    spent = {part: total - before[part] for part, total in seconds().items()}
    return {part: 1e6 * each / count for part, each in spent.items() if each}


@contextmanager
def on_one_core() -> Iterator[None]:
    """The same core for every system. Only Linux can; elsewhere nothing changes."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    _move_to({min(cores)})
    try:
        yield
    finally:
        _move_to(cores)


def _move_to(cores: set[int]) -> None:
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(process.pid, cores)
