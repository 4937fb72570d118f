"""What is reported: each figure, and the targets that are set on it."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.reactions import SMALL_SECONDS
from benchmarks.systems import SYSTEMS

_COMPARE = {"≥": operator.ge, ">": operator.gt, "≤": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Target:
    """A bound on a system's median or, with `against`, on its ratio to another system's."""

    sign: str
    bound: float
    against: str | None = None
    system: str = "allot"

    def value(self, medians: Mapping[str, float]) -> float | None:
        if self.system not in medians or (self.against and self.against not in medians):
            return None
        return medians[self.system] / (medians[self.against] if self.against else 1)

    def verdict(self, medians: Mapping[str, float]) -> str:
        if (value := self.value(medians)) is None:
            return "not measured"
        return "met" if _COMPARE[self.sign](value, self.bound) else "missed"

    def __str__(self) -> str:
        against = f" x {SYSTEMS[self.against].title}" if self.against else ""
        return f"{SYSTEMS[self.system].title} {self.sign} {self.bound:g}{against}"


@dataclass(frozen=True)
class Figure:
    measure: str
    title: str
    unit: str
    targets: tuple[Target, ...] = ()
    baseline: str | None = None
    better: str | None = None
    """Set, to "more" or "less", on the figures that the chart shows."""
    note: str = ""


FIGURES = {
    "drain": Figure(
        "drain",
        "Drain rate of no-op tasks",
        "tasks/s",
        (
            Target("≥", 1.5, "celery"),
            Target("≥", 1, "celery"),
            Target("≥", 0.97, "celery", system="ordinary"),
        ),
        baseline="celery",
        better="more",
    ),
    "delay": Figure(
        "drain",
        ".delay() rate",
        "calls/s",
        (Target("≥", 0.9, "celery"), Target("≥", 0.97, "celery", system="ordinary")),
        baseline="celery",
        better="more",
    ),
    "overhead_send": Figure("overhead", "CPU to send an ordinary task", "µs", baseline="celery"),
    "overhead_run": Figure("overhead", "CPU to run an ordinary task", "µs", baseline="celery"),
    "round_trip": Figure(
        "round-trip",
        "Submit to last result",
        "tasks/s",
        (Target("≥", 1.2, "celery"), *(Target(">", 1, peer) for peer in ("ray", "dask", "luigi"))),
        baseline="celery",
        better="more",
        note="Luigi gets fewer tasks, which favours it: its scheduler slows as its backlog grows.",
    ),
    "cpu_producer": Figure("round-trip", "CPU for a task: producer", "µs", baseline="celery"),
    "cpu_redis": Figure("round-trip", "CPU for a task: Redis", "µs", baseline="celery"),
    "cpu_workers": Figure("round-trip", "CPU for a task: all else", "µs", baseline="celery"),
    "hand_off": Figure(
        "hand-off",
        "Median hand-off under a cap of 1",
        "ms",
        (
            Target("≤", 2, "celery"),
            Target("<", 3, "celery"),
            *(Target("<", 1, peer) for peer in ("lock", "dask", "ray", "luigi")),
        ),
        baseline="celery",
        better="less",
        note="Plain Celery is one -c 1 worker. Ray's cap is a resource of one of its two nodes.",
    ),
    "hand_off_moves": Figure("hand-off", "Hand-offs that changed host", "%"),
    "mixed_sent": Figure(
        "mixed", "Mixed load, in the order sent", "x no overhead", (Target("≤", 1.05),)
    ),
    "mixed_started": Figure(
        "mixed", "Mixed load, in the order started", "x no overhead", (Target("≤", 1.05),)
    ),
    "one_per_host": Figure(
        "one-per-host", "Uneven tasks, one per host", "x ideal", (Target("≤", 1.03),), "unbuffered"
    ),
    "cold_start": Figure("cold-start", "Until all trials run, from cold", "s", (Target("≤", 5),)),
    "after_kill": Figure("reactions", "From kill -9 to the next holder", "s", (Target("≤", 2),)),
    "after_raise": Figure(
        "reactions", "From a raised cap until it is full", "s", (Target("≤", 1),)
    ),
    "among_small": Figure(
        "reactions",
        "A whole-host task's wait among small ones",
        "s",
        (Target("≤", 2 * SMALL_SECONDS + 1),),
    ),
    "backlog": Figure(
        "backlog",
        "Redis memory for a waiting task",
        "bytes",
        (Target("≤", 1.5, "celery"),),
        "celery",
    ),
    "idle": Figure("idle", "An idle worker's ledger calls", "calls/s", (Target("≤", 2),)),
    "memory_growth": Figure(
        "memory", "A worker's memory growth", "x after the first tenth", (Target("≤", 1.05),)
    ),
    "memory": Figure("memory", "A worker's memory at the end", "MiB"),
}
