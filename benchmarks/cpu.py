"""Where a system's CPU time goes. Its driver is its producer, and has started all the rest."""

import time
from contextlib import suppress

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
