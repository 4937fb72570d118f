"""What is reported."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    measure: str
    title: str
    unit: str
    baseline: str | None = None
    better: str | None = None
    """Set, to "more" or "less", on the figures that the chart shows."""
    note: str = ""


FIGURES = {
    "drain": Figure("drain", "Drain rate of no-op tasks", "tasks/s", "celery", better="more"),
    "delay": Figure("drain", ".delay() rate", "calls/s", "celery", better="more"),
    "overhead_send": Figure("overhead", "CPU to send an ordinary task", "µs", "celery"),
    "overhead_run": Figure("overhead", "CPU to run an ordinary task", "µs", "celery"),
    "redis_backlog": Figure(
        "redis-backlog",
        "Redis CPU for a task, with a backlog",
        "µs",
        "celery",
        better="less",
        note="From INFO cpu, from the first submit to the last release. No result is stored.",
    ),
    "redis_arrivals": Figure(
        "redis-arrivals",
        "Redis CPU for a task, sent to idle hosts",
        "µs",
        "celery",
        note="Each is sent once the last has ended. What Redis spends between them is included.",
    ),
    "round_trip": Figure(
        "round-trip",
        "Submit to last result",
        "tasks/s",
        "celery",
        better="more",
        note="Luigi gets fewer tasks, which favours it: its scheduler slows as its backlog grows.",
    ),
    "sending": Figure("round-trip", "Time for a task: until the last send", "µs", "celery"),
    "joining": Figure("round-trip", "Time for a task: from then on", "µs", "celery"),
    "cpu_producer": Figure("round-trip", "CPU for a task: producer", "µs", "celery"),
    "cpu_redis": Figure("round-trip", "CPU for a task: Redis", "µs", "celery"),
    "cpu_workers": Figure("round-trip", "CPU for a task: all else", "µs", "celery"),
    "group": Figure(
        "group",
        "Submit to last result, as one batch",
        "tasks/s",
        "celery",
        better="more",
        note="One group for Celery, and one map for Dask. Ray has no call for a batch.",
    ),
    "group_producer": Figure("group", "CPU for a task of a batch: producer", "µs", "celery"),
    "group_redis": Figure("group", "CPU for a task of a batch: Redis", "µs", "celery"),
    "group_workers": Figure("group", "CPU for a task of a batch: all else", "µs", "celery"),
    "hand_off": Figure(
        "hand-off",
        "Median hand-off under a cap of 1",
        "ms",
        "celery",
        better="less",
        note="Plain Celery is one -c 1 worker. Ray's cap is a resource of one of its two nodes.",
    ),
    "hand_off_moves": Figure("hand-off", "Hand-offs that changed host", "%"),
    "map": Figure(
        "map",
        "No-op items, results to the driver",
        "items/s",
        "ray",
        note="Ray's tasks and Dask's map get fewer items. The rest get their best of three chunk "
        "sizes; celery-allot is given none.",
    ),
    "map_even": Figure("map-lengths", "A map of 5,000 items of 10 ms", "x ideal"),
    "map_uneven": Figure("map-lengths", "A map of 200 items, a tenth 100 times longer", "x ideal"),
    "loads": Figure("models", "Set-ups of 1 s, for 3 models on 4 GPUs", "loads"),
    "batches": Figure("batches", "Drain rate of no-op calls", "calls/s", "allot"),
    "acquire": Figure("acquire", "An uncontended acquire and its release", "µs"),
    "acquire_ratio": Figure("acquire", "The same beside redis-py's lock", "x that"),
    "async_backlog": Figure("async", "Async calls of 1 s under a cap of 1,000", "x ideal"),
    "async_sent": Figure("async", "The same, while they are being sent", "x ideal"),
    "async_memory": Figure("async", "Memory for each open call", "kB"),
    "slow_calls": Figure("slow-calls", "Calls of 1 s under a cap of 200", "x ideal", "threads"),
    "slow_calls_memory": Figure("slow-calls", "Memory that they add to a host", "MB", "threads"),
    "slow_calls_connections": Figure("slow-calls", "Redis connections after them", "", "threads"),
    "mixed_sent": Figure("mixed", "Mixed load, in the order sent", "x no overhead"),
    "mixed_started": Figure("mixed", "Mixed load, in the order started", "x no overhead"),
    "one_per_host": Figure("one-per-host", "Uneven tasks, one per host", "x ideal", "unbuffered"),
    "cold_start": Figure("cold-start", "Until all trials run, from cold", "s"),
    "after_kill": Figure("reactions", "From kill -9 to the next holder", "s"),
    "after_raise": Figure("reactions", "From a raised cap until it is full", "s"),
    "among_small": Figure("reactions", "A whole-host task's wait among small ones", "s"),
    "backlog": Figure("backlog", "Redis memory for a waiting task", "bytes", "celery"),
    "idle": Figure("idle", "An idle worker's ledger calls", "calls/s"),
    "memory_growth": Figure("memory", "A worker's memory growth", "x after the first tenth"),
    "memory": Figure("memory", "A worker's memory at the end", "MiB"),
}
