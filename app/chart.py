"""Draws what a local cluster's tasks recorded: a timeline for each host, and the peaks."""

from collections import Counter
from typing import NamedTuple

WIDTH = 72


class Limit(NamedTuple):
    name: str
    where: str
    limit: float
    peak: float


def timeline(runs) -> str:
    """A row for each task that ran at once on a host. A capital marks a task's start."""
    runs = [run for run in runs if run.end is not None]
    first, last = min(run.start for run in runs), max(run.end for run in runs)
    scale = (WIDTH - 1) / (last - first)
    margin = max(len(run.host) for run in runs)
    lines = []
    for host in sorted({run.host for run in runs}):
        rows = []
        for run in sorted((r for r in runs if r.host == host), key=lambda r: (r.task, r.start)):
            start, end = (int((at - first) * scale) for at in (run.start, run.end))
            letter = _short(run.task)[0]
            row = next((r for r in rows if r["task"] == run.task and r["free"] <= run.start), None)
            if row is None:
                rows.append(row := {"task": run.task, "cells": ["."] * WIDTH})
            row["free"] = run.end
            row["cells"][start : end + 1] = letter.upper() + letter * (end - start)
        for number, row in enumerate(rows):
            name = "" if number else host
            lines.append(f"{name:<{margin}}  {''.join(row['cells'])}  {_short(row['task'])}")
    lines.append(f"{'':<{margin}}  0 s{f'{last - first:.1f} s':>{WIDTH - 3}}")
    counts = Counter(_short(run.task) for run in runs)
    ran = ", ".join(f"{count} {task}" for task, count in counts.items())
    return "\n".join([*lines, f"A capital letter marks a start. Tasks: {ran}."])


def table(limits: list[Limit]) -> str:
    lines = [f"{'Limit':<14}{'Where':<11}{'Allowed':>7}{'Peak':>6}"]
    for name, where, limit, peak in limits:
        verdict = "ok" if peak <= limit else "EXCEEDED"
        lines.append(f"{name:<14}{where:<11}{limit:>7g}{peak:>6g}  {verdict}")
    return "\n".join([*lines, "Peaks come from the tasks' own start and end records."])


def _short(task: str) -> str:
    return task.rpartition(".")[2]
