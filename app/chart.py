"""Draws what a local cluster's tasks recorded: a timeline for each host, and the peaks."""

import sys
from collections import Counter
from itertools import groupby
from typing import NamedTuple

WIDTH = 60


class Limit(NamedTuple):
    name: str
    where: str
    limit: float
    peak: float


def ended_runs(cluster):
    # A task's result is stored a moment before its end is recorded.
    cluster.wait_until(lambda: all(run.end for run in {r.id: r for r in cluster.runs()}.values()))
    return [run for run in cluster.runs() if run.end is not None]


def timeline(runs) -> str:
    """A bar for each task. A host has as many rows of a task as it ran at once."""
    first, last = min(run.start for run in runs), max(run.end for run in runs)
    scale = (WIDTH - 1) / (last - first)
    *shades, idle = "█▒·" if (sys.stdout.encoding or "").lower().startswith("utf") else "#=."
    counts = Counter(_short(run.task) for run in runs)
    host_width, task_width = max(len(run.host) for run in runs), max(map(len, counts))
    order = list(counts)

    lines = []
    ordered = sorted(runs, key=lambda run: (run.host, order.index(_short(run.task)), run.start))
    for host, on_host in groupby(ordered, lambda run: run.host):
        for task, same in groupby(on_host, lambda run: _short(run.task)):
            for row in _rows(same):
                cells = [idle] * WIDTH
                for number, run in enumerate(row):
                    start, end = (int((at - first) * scale) for at in (run.start, run.end))
                    cells[start : end + 1] = shades[number % 2] * (end + 1 - start)
                lines.append(f"{host:<{host_width}}  {task:<{task_width}}  {''.join(cells)}")
                host = ""
    lines.append(f"{'':<{host_width + task_width + 4}}0 s{f'{last - first:.1f} s':>{WIDTH - 3}}")
    ran = ", ".join(f"{count} {task}" for task, count in counts.items())
    return "\n".join([f"Timeline by host, one bar for each task ({ran})", *lines])


def table(limits: list[Limit]) -> str:
    lines = [
        "Each limit, beside the most that the tasks themselves recorded at once",
        f"{'LIMIT':<14}{'WHERE':<11}{'ALLOWED':>7}{'PEAK':>6}",
    ]
    for name, where, limit, peak in limits:
        verdict = "ok" if peak <= limit else "EXCEEDED"
        lines.append(f"{name:<14}{where:<11}{limit:>7g}{peak:>6g}  {verdict}")
    return "\n".join(lines)


def _rows(runs):
    """Splits runs, oldest first, into the fewest rows in which none overlap."""
    rows = []
    for run in runs:
        if row := next((row for row in rows if row[-1].end <= run.start), None):
            row.append(run)
        else:
            rows.append([run])
    return rows


def _short(task: str) -> str:
    return task.rpartition(".")[2]
