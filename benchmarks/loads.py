"""The uneven loads."""

import random

from benchmarks.schedule import Limits, Task
from benchmarks.systems.base import Layout

UNEVEN = (3.0, 0.5, 0.5)

MIXED_QUOTAS = {"big_ram": 1}
MIXED_CAPS = {"database": 2, "licence": 1}
_MIXED_NEEDS = (
    {"cpu": 1},
    {"cpu": 1},
    {"cpu": 1},
    {"cpu": 2},
    {"cpu": 1, "big_ram": 1},
    {"cpu": 1, "database": 1},
    {"cpu": 2, "big_ram": 1, "database": 1},
    {"cpu": 1, "licence": 1},
)
_MIXED_SECONDS = (0.05, 0.05, 0.05, 0.1, 0.1, 0.2, 0.4)


def uneven(count: int) -> list[float]:
    return [UNEVEN[number % len(UNEVEN)] for number in range(count)]


def mixed(count: int) -> list[Task]:
    """The same load every time."""
    draw = random.Random(0).choice
    return [Task(draw(_MIXED_SECONDS), draw(_MIXED_NEEDS)) for _ in range(count)]


def mixed_limits(layout: Layout) -> Limits:
    quotas = {"cpu": layout.processes, **MIXED_QUOTAS}
    return Limits(dict.fromkeys(layout.host_names, quotas), MIXED_CAPS)
