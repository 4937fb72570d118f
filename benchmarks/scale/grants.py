"""Ledger time for each grant, on ledgers of different sizes, and what one Redis can carry."""

import itertools
import random
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.scale.fleet import Fleet, shape
from celery_allot.model.amounts import UNIT
from tests.support.simulator import Worker

PLAIN = shape({"cpu": 1, "db": 1})
_GB = 10**9
# Whole journals, since one sync in 33 writes what the others have put off.
_TURN = 66


class Cost(NamedTuple):
    """Microseconds. A release that takes the next task in the same call counts as its grant."""

    grant: float
    submit: float


def backlog(fleet: Fleet, waiting: int, hosts: int = 10, cap: int | None = None) -> None:
    """The hosts' quotas are what holds work back, unless there is a `cap`."""
    fleet.join(hosts, cpu=4)
    fleet.ledger.set_limit("db", cap and cap * UNIT)
    fleet.fill(itertools.repeat(PLAIN, waiting + (cap or 4 * hosts)))


def keys(fleet: Fleet, count: int) -> None:
    fleet.join(10, cpu=2)
    tenants = [shape({"cpu": 1, f"tenant:{key}": 1}) for key in range(count)]
    fleet.fill(itertools.islice(itertools.cycle(tenants), max(2 * count, 1000)))


def sizes(fleet: Fleet, count: int) -> None:
    fleet.join(10, cpu=64, memory="64GB")
    fleet.amounts_vary = True
    amounts = random.Random(1).sample(range(_GB, 32 * _GB), count)
    shapes = [shape({"memory": f"{amount}B"}) for amount in amounts]
    fleet.fill(itertools.islice(itertools.cycle(shapes), max(count, 1000)))


def _step(fleet: Fleet, worker: Worker) -> tuple[int, int, int]:
    """Sends a task like one that runs, then ends that one. Returns both times, and the grants."""
    fleet.lap()
    fleet.send(next(iter(worker.held.values())).record.shape)
    submit, grants = fleet.lap(), fleet.granted()
    more = fleet.sync(worker, release=1).more
    while more:
        more = fleet.sync(worker).more
    return submit, fleet.lap(), fleet.granted() - grants


def compare(fleets: Sequence[Fleet], releases: int) -> list[Cost]:
    """The fleets take short turns, so that a slow spell of the machine hits them all alike.

    Redis times by the wall clock, so only the median of those is safe from other processes.
    """
    workers = [itertools.cycle(fleet.workers) for fleet in fleets]
    rounds = [list(map(_turn, fleets, workers)) for _ in range(releases // _TURN)]
    return [
        Cost(*map(statistics.median, zip(*turns, strict=True)))
        for turns in zip(*rounds, strict=True)
    ]


def _turn(fleet: Fleet, workers: Iterator[Worker]) -> Cost:
    busy = (worker for worker in workers if worker.held or fleet.claim(worker))
    steps = [_step(fleet, worker) for worker in itertools.islice(busy, _TURN)]
    submits, releases, grants = map(sum, zip(*steps, strict=True))
    return Cost(releases / grants, submits / _TURN)


def cpu_for_a_task(fleet: Fleet, tasks: int, batch: int) -> float:
    """Microseconds of the server's CPU from submit to release, `batch` releases to a call."""
    workers, began, granted = itertools.cycle(fleet.workers), fleet.cpu(), 0
    while granted < tasks:
        for _ in range(batch):
            fleet.send(PLAIN)
        fleet.sync(worker := next(workers), release=batch)
        granted += len(worker.grants)
    return (fleet.cpu() - began) / granted * 1e6


def cpu_for_a_heartbeat(fleet: Fleet, calls: int) -> float:
    began = fleet.cpu()
    for worker in itertools.islice(itertools.cycle(fleet.workers), calls):
        fleet.sync(worker)
    return (fleet.cpu() - began) / calls * 1e6
