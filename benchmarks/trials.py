"""One run of one measure on one system. A trial fails if its tasks' records break a limit."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from benchmarks import cpu, loads, schedule, stats
from benchmarks.driver import Figures
from benchmarks.records import Job, Log, Record
from benchmarks.schedule import Limits, Task
from benchmarks.systems.base import System

if TYPE_CHECKING:
    from benchmarks.systems.celery_plain import CelerySystem

HAND_OFF_SECONDS = 0.005


def check_limits(records: Sequence[Record], tasks: Sequence[Task], limits: Limits) -> None:
    def check(among: Sequence[Record], amounts: Mapping[str, int]) -> None:
        for label, limit in amounts.items():
            most = stats.peak((r, tasks[r.number].needs.get(label, 0)) for r in among)
            if most > limit:
                raise RuntimeError(f"Tasks held {most} {label} at once, above its limit of {limit}")

    check(records, limits.caps)
    for host, quotas in limits.quotas.items():
        check([record for record in records if record.host == host], quotas)


def read_under_cap(system: System, log: Log, count: int) -> list[Record]:
    records = log.read(count)
    check_limits(records, [Task(0, {"cap": 1})] * count, Limits({}, {"cap": system.layout.cap}))
    return records


def warm_up(system: System, count: int) -> Figures:
    """Make every process start, import and connect before anything is timed."""
    lengths = [0.1] * (2 * system.layout.all_processes) + [0.0] * count
    system.gather(Log(system.folder).jobs(lengths))
    return {}


def drain(system: System, count: int) -> Figures:
    log = Log(system.folder)
    jobs = log.jobs([0.0] * count)
    with log.gate_shut():
        began = time.monotonic()
        system.send(jobs)
        sending = time.monotonic() - began
    return {"drain": stats.rate(read_under_cap(system, log, count)), "delay": count / sending}


def round_trip(system: System, count: int) -> Figures:
    rate, spent = _to_last_result(system, system.gather, count)
    figures = {"round_trip": rate} | {f"cpu_{part}": spent[part] for part in spent}
    if system.join_seconds is not None:
        joining = 1e6 * system.join_seconds / count
        figures |= {"sending": 1e6 / rate - joining, "joining": joining}
    return figures


def as_one_batch(system: System, count: int) -> Figures:
    rate, spent = _to_last_result(system, system.gather_batch, count)
    return {"group": rate} | {f"group_{part}": spent[part] for part in spent}


def _to_last_result(
    system: System, gather: Callable[[Sequence[Job]], list[int]], count: int
) -> tuple[float, dict[str, float]]:
    """Tasks a second, and the CPU that each took."""
    log = Log(system.folder)
    jobs = log.jobs([0.0] * count)
    before = cpu.seconds()
    began = time.monotonic()
    results = gather(jobs)
    elapsed = time.monotonic() - began
    spent = cpu.microseconds_each(before, count)
    if results != list(range(count)):
        raise RuntimeError("The results are not those of the tasks that were sent")
    read_under_cap(system, log, count)
    return count / elapsed, spent


def overhead(system: System, count: int) -> Figures:
    """Run beside the other system, on one core, so that a slow spell slows both alike."""
    log = Log(system.folder)
    jobs = log.jobs([0.0] * count)
    with cpu.on_one_core():
        before = cpu.seconds()
        with log.gate_shut():
            system.send(jobs)
        sending = cpu.microseconds_each(before, count)["producer"]
        read_under_cap(system, log, count)
        spent = cpu.microseconds_each(before, count)
    return {"overhead_send": sending, "overhead_run": spent["workers"] + spent["redis"]}


def hand_off(system: System, count: int) -> Figures:
    log = Log(system.folder)
    with log.gate_shut():
        system.send(log.jobs([HAND_OFF_SECONDS] * count))
    records = read_under_cap(system, log, count)
    moves = [before.host != after.host for before, after in pairwise(records)]
    return {
        "hand_off": 1000 * statistics.median(stats.gaps(records)),
        "hand_off_moves": 100 * statistics.mean(moves),
    }


def mixed(system: "CelerySystem", count: int) -> Figures:
    tasks, limits = loads.mixed(count), loads.mixed_limits(system.layout)
    log = Log(system.folder)
    jobs = log.jobs([task.seconds for task in tasks])
    began = time.monotonic()
    for job, task in zip(jobs, tasks, strict=True):
        system.tasks["unlabelled"].apply_async(job, resources=dict(task.needs))
    records = log.read(count)
    check_limits(records, tasks, limits)
    elapsed = max(record.end for record in records) - began
    as_started = [(tasks[record.number], record.host) for record in records]
    return {
        "mixed_sent": elapsed / schedule.first_fit(tasks, limits),
        "mixed_started": elapsed / schedule.replay(as_started, limits),
    }


def one_per_host(system: "CelerySystem", count: int) -> Figures:
    tasks = [Task(seconds, {"host": 1}) for seconds in loads.uneven(count)]
    limits = Limits({host: {"host": 1} for host in system.layout.host_names})
    log = Log(system.folder)
    began = time.monotonic()
    system.send_one_per_host(log.jobs([task.seconds for task in tasks]))
    records = log.read(count)
    check_limits(records, tasks, limits)
    elapsed = max(record.end for record in records) - began
    return {"one_per_host": elapsed / schedule.first_fit(tasks, limits)}


def cold_start(system: "CelerySystem", count: int) -> Figures:
    log = Log(system.folder)
    with log.gate_shut():
        began = time.monotonic()
        system.send(log.jobs([0.0] * count), "trial")
        records = log.read(count)
    return {"cold_start": records[-1].start - began}
