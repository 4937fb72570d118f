"""What a load would take if scheduling cost nothing."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Task:
    seconds: float
    needs: Mapping[str, int]


@dataclass(frozen=True)
class Limits:
    quotas: Mapping[str, Mapping[str, int]]
    """For each host, its quotas."""
    caps: Mapping[str, int] = field(default_factory=dict)


class _Clock:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.now = self.last_end = 0.0
        self.host_bound = {label for quotas in limits.quotas.values() for label in quotas}
        self.used: dict[str, Counter[str]] = {host: Counter() for host in limits.quotas}
        self.running: list[tuple[float, str, list[tuple[str, int]]]] = []

    def fits(self, task: Task, host: str) -> bool:
        for label, amount in task.needs.items():
            quota = self.limits.quotas[host].get(label, 0)
            if label in self.host_bound and self.used[host][label] + amount > quota:
                return False
            everywhere = sum(used[label] for used in self.used.values())
            if label in self.limits.caps and everywhere + amount > self.limits.caps[label]:
                return False
        return True

    def start(self, task: Task, host: str) -> None:
        # Rounded, so that tasks which end together on paper also end together here.
        end = round(self.now + task.seconds, 9)
        self.used[host].update(task.needs)
        self.last_end = max(self.last_end, end)
        heapq.heappush(self.running, (end, host, list(task.needs.items())))

    def pass_next_end(self, waiting: Task) -> None:
        if not self.running:
            raise ValueError(f"A task needs {dict(waiting.needs)}, which never fits {self.limits}")
        self.now = self.running[0][0]
        while self.running and self.running[0][0] == self.now:
            _, host, needs = heapq.heappop(self.running)
            self.used[host].subtract(dict(needs))


def first_fit(tasks: Sequence[Task], limits: Limits) -> float:
    """Seconds taken if, at every instant, the oldest task that fits starts on the emptiest host."""
    clock = _Clock(limits)
    waiting = list(tasks)
    while waiting:
        blocked = []
        for task in waiting:
            if hosts := [host for host in limits.quotas if clock.fits(task, host)]:
                clock.start(task, min(hosts, key=lambda host: clock.used[host].total()))
            else:
                blocked.append(task)
        if waiting := blocked:
            clock.pass_next_end(waiting[0])
    return clock.last_end


def replay(placed: Sequence[tuple[Task, str]], limits: Limits) -> float:
    """Seconds taken if the tasks start in this order on these hosts, each the instant it fits."""
    clock = _Clock(limits)
    for task, host in placed:
        while not clock.fits(task, host):
            clock.pass_next_end(task)
        clock.start(task, host)
    return clock.last_end
