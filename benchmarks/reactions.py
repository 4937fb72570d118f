"""How soon waiting work starts after a kill, after a raised limit, and among smaller tasks."""

import time
from typing import TYPE_CHECKING

from benchmarks.driver import Figures
from benchmarks.records import Log

if TYPE_CHECKING:
    from benchmarks.systems.celery_plain import CelerySystem

SMALL_SECONDS = 0.25
_OLDER = 8


def react(system: "CelerySystem", count: int) -> Figures:
    """Needs two new hosts and a cap of 1. It leaves one host."""
    return {
        "after_kill": _after_kill(system),
        "after_raise": _after_raise(system),
        "among_small": _among_small(system, count),
    }


def _hold_the_cap(system: "CelerySystem", log: Log, count: int) -> None:
    for job in log.jobs([0.0] * count):
        system.tasks["trial"].apply_async(job, resources={"cap": 1})


def _after_kill(system: "CelerySystem") -> float:
    log = Log(system.folder)
    with log.gate_shut():
        _hold_the_cap(system, log, 2)
        (holder,) = log.read(1)
        killed = time.monotonic()
        system.cluster.worker(holder.host).kill()
        return log.read(2)[1].start - killed


def _after_raise(system: "CelerySystem") -> float:
    log, count = Log(system.folder), system.layout.processes
    with log.gate_shut():
        _hold_the_cap(system, log, count)
        log.read(1)
        raised = time.monotonic()
        system.cluster.app.allot.set_limit("cap", count)
        return log.read(count)[-1].start - raised


def _among_small(system: "CelerySystem", count: int) -> float:
    """From when a request for a whole host is the oldest that waits, until it starts."""
    log, count = Log(system.folder), max(count, _OLDER + 1)
    jobs = log.jobs([SMALL_SECONDS * (1 - number % 5 / 10) for number in range(count)])
    with log.gate_shut():
        for job in jobs:
            cpu = system.layout.processes if job.number == _OLDER else 1
            system.tasks["unlabelled"].apply_async(job, resources={"cpu": cpu})
    starts = {record.number: record.start for record in log.read(count)}
    return starts[_OLDER] - max(starts[number] for number in range(_OLDER))
