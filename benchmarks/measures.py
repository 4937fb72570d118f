"""What runs: each measure's systems, layout and size."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from benchmarks import bulk, footprint, reactions, redis_cpu, trials
from benchmarks.driver import Trial
from benchmarks.systems.base import Layout

ONE_HOST = Layout(hosts=1, processes=4, cap=4)


@dataclass(frozen=True)
class Measure:
    trial: Trial
    layout: Layout
    systems: tuple[str, ...]
    size: int
    unit: str = "tasks"
    smaller: Mapping[str, int] = field(default_factory=dict)
    """Sizes for systems that are slow, and only look better with fewer tasks."""
    cold: bool = False
    """Each run needs workers that have run nothing."""
    once: bool = False
    together: bool = False
    """Its systems run at the same time, not in turn."""

    def size_for(self, system: str, scale: float) -> int:
        return max(2, round(self.smaller.get(system, self.size) * scale))


MEASURES = {
    "drain": Measure(
        trials.drain, ONE_HOST, ("allot", "metered", "ordinary", "celery", "tuned", "lock"), 2000
    ),
    "overhead": Measure(trials.overhead, ONE_HOST, ("ordinary", "celery"), 2000, together=True),
    "idle": Measure(footprint.idle, ONE_HOST, ("allot",), 4, unit="seconds"),
    "backlog": Measure(footprint.backlog, ONE_HOST, ("allot", "celery"), 10_000, once=True),
    "redis-backlog": Measure(
        redis_cpu.with_backlog, ONE_HOST, ("allot", "metered", "tenants", "celery", "tuned"), 2000
    ),
    "redis-arrivals": Measure(
        redis_cpu.one_by_one,
        Layout(hosts=2, processes=2, cap=4),
        ("allot", "tenants", "celery"),
        300,
    ),
    "round-trip": Measure(
        trials.round_trip,
        ONE_HOST,
        ("allot", "celery", "tuned", "bare", "dask", "ray", "luigi"),
        5000,
        smaller={"luigi": 100},
    ),
    "group": Measure(
        trials.as_one_batch, ONE_HOST, ("allot", "celery", "tuned", "dask", "ray"), 5000
    ),
    "hand-off": Measure(
        trials.hand_off,
        Layout(hosts=2, processes=1, cap=1),
        ("allot", "celery", "tuned", "lock", "dask", "ray", "luigi"),
        50,
    ),
    "map": Measure(
        bulk.map_no_ops,
        ONE_HOST,
        ("allot", "ray", "dask", "ray-pool", "bag", "chunks"),
        100_000,
        unit="items",
        smaller={"ray": 10_000, "dask": 5000},
    ),
    "map-lengths": Measure(bulk.map_lengths, ONE_HOST, ("allot",), 5000, unit="items"),
    "models": Measure(bulk.models, ONE_HOST, ("models",), 120, cold=True),
    "batches": Measure(bulk.batches, ONE_HOST, ("batched", "allot"), 20_000),
    "acquire": Measure(bulk.acquire, ONE_HOST, ("allot",), 3000, unit="blocks"),
    "async": Measure(
        bulk.async_calls, Layout(hosts=2, processes=2, cap=1000), ("async",), 10_000, cold=True
    ),
    "slow-calls": Measure(
        footprint.slow_calls,
        Layout(hosts=2, processes=2, cap=200),
        ("in-threads", "threads", "gevent"),
        2000,
        cold=True,
    ),
    "mixed": Measure(trials.mixed, Layout(hosts=2, processes=4, cap=8), ("allot",), 150),
    "one-per-host": Measure(
        trials.one_per_host, Layout(hosts=3, processes=2, cap=6), ("allot", "unbuffered"), 12
    ),
    "cold-start": Measure(
        trials.cold_start, Layout(hosts=5, processes=20, cap=100), ("allot",), 100, cold=True
    ),
    "reactions": Measure(
        reactions.react, Layout(hosts=2, processes=4, cap=1), ("allot",), 58, cold=True
    ),
    "memory": Measure(footprint.memory, ONE_HOST, ("allot",), 200_000, once=True),
}
