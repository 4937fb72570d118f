"""Stops running tasks that pass their time or their memory, or that the ledger asks to stop."""

import signal
from collections.abc import Collection

from celery_allot.ledger.codec import Record
from celery_allot.worker import detect, memory, system
from celery_allot.worker.board import Stage
from celery_allot.worker.pool import Process, interrupt

_GRACE_SECONDS = 3


def stop(process: Process, outcome: str, report: Record, signum: int | None = None) -> None:
    """The lease is released with `outcome` once the whole process group is gone."""
    if process.verdict is not None:
        return
    process.verdict = (outcome, report)
    # A task that is storing its outcome is given the time to.
    gently = outcome == "stopped" and process.seat.stage == Stage.STORING
    process.kill_at = system.now() + (_GRACE_SECONDS if signum or gently else 0)
    if not gently:
        system.signal_group(process.pid, signum or signal.SIGKILL)


def enforce_time(running: Collection[Process]) -> None:
    now = system.now()
    for process in running:
        seat = process.seat
        if seat.stage != Stage.RUNNING:
            continue
        if seat.hard_limit and now > seat.started + seat.hard_limit:
            stop(process, "timeout", {"limit": seat.hard_limit})
        elif seat.soft_limit and not process.warned and now > seat.started + seat.soft_limit:
            process.warned = True
            interrupt(process)


def sample_memory(running: Collection[Process], enforce: bool) -> None:
    limits = {
        process: process.record["needs"].get("memory", 0)
        for process in running
        if process.record and process.seat.stage == Stage.RUNNING and process.seat.started
    }
    limited = [process.pid for process, limit in limits.items() if limit]
    others = system.members(limited) if limited else {}
    for process, limit in limits.items():
        before = process.seat.memory_before
        used = memory.used_by(process.pid, before, others.get(process.pid, ()), limit)
        process.peak = max(process.peak, used)
        if enforce and 0 < limit < used:
            stop(process, "oom", {"how": "sampled"})


class OomWitness:
    """Tells the kernel's kills for lack of memory from other kills, by its counter."""

    def __init__(self) -> None:
        self._seen = self._latest = detect.oom_kills()

    def forget(self) -> None:
        """Kills that no task of ours has died of since the last call were someone else's."""
        self._seen, self._latest = max(self._seen, self._latest), detect.oom_kills()

    def saw(self, exit_code: int | None) -> bool:
        if exit_code == -signal.SIGKILL and detect.oom_kills() > self._seen:
            self._seen += 1
            return True
        return False
