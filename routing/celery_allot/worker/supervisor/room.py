"""Keeps what a worker's processes hold, busy or idle, within the host's memory and GPUs.

The ledger books requests. It does not book what an idle process has kept, so before a task starts,
the idle processes that do not fit beside it are retired, and it waits until they have gone.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable

from celery_allot.ledger.schema.base import Amounts
from celery_allot.ledger.schema.tasks import Report, Task
from celery_allot.ledger.schema.working import Delivery, HostUse
from celery_allot.model.amounts import UNIT
from celery_allot.worker.host import memory, system
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.supervisor import limits
from celery_allot.worker.supervisor.leftovers import SMALL, Leftovers, device
from celery_allot.worker.supervisor.process import Gpus, Process

_STEP = 8 * 10**6


class Room:
    def __init__(
        self,
        setup: Setup,
        leftovers: Leftovers,
        processes: Collection[Process],
        retire: Callable[[Process], None],
    ) -> None:
        self._leftovers, self._processes, self._retire = leftovers, processes, retire
        self._enforces = setup.ctx.settings.enforce_memory
        quota = setup.quotas.amounts.get("memory")
        self._memory = quota if isinstance(quota, int) else 0
        self._booked_by_others: Amounts = {}
        self._kept_by_others: Amounts = {}
        self.has_neighbours = False

    def hear(self, host: HostUse | None, leases: Iterable[Delivery]) -> None:
        """With no `host`, this worker keeps nothing and has no task to start that needs room."""
        self._booked_by_others, self._kept_by_others = {}, {}
        if host:
            self._memory, self.has_neighbours = host.memory, host.workers > 1
            others = Counter(host.booked)
            for lease in leases if others else ():
                others.subtract(booked(lease.record))
            self._booked_by_others, self._kept_by_others = +others, host.kept

    def kept(self, also: Collection[object] = ()) -> Amounts:
        """By the processes that have no task, and by those in `also`, whose tasks have ended."""
        total: Amounts = {}
        for each in self._processes:
            is_known = each.kept is not None or each.has_booked or each.gpus.ids
            if is_known and not each.is_shared and (not each.record or each in also):
                for what, amount in self._leftovers.of(each).items():
                    total[what] = total.get(what, 0) + amount
        # So that it seldom changes.
        if "memory" in total and (size := round(total.pop("memory") / _STEP) * _STEP):
            total["memory"] = size
        return total

    def fits_a_trial(self, process: Process, asked: int) -> bool:
        """Whether one could start now, with nothing retired for it."""
        return self._held(process)["memory"] + self._leftovers.by_tasks(process) + asked <= (
            self._memory
        )

    def make_for(self, process: Process) -> bool:
        """Retires what is in the way of a task. Returns False while waiting would give it more."""
        if self.has_its_gpus_alone(process):
            return True
        wanted = _claim(process)
        if not (short := self._make(self._held(process) + wanted) & wanted.keys()):
            return True
        others = [each for each in self._processes if each is not process and not each.is_shared]
        passing = [self._leftovers.of(x) for x in others if x.kill_at is not None and not x.record]
        if any(not short.isdisjoint(each) for each in (*passing, self._kept_by_others)):
            return False
        busy = [x for x in others if x.record and not x.is_waiting and "memory" in x.record.needs]
        return "memory" not in short or not any(_trial(process) or _trial(each) for each in busy)

    def has_its_gpus_alone(self, process: Process) -> bool:
        """And needs no memory, so that nothing can be in its way."""
        assert process.record
        ids = set(process.gpus.ids)
        return not (self.has_neighbours or "memory" in process.record.needs) and all(
            each is process or ids.isdisjoint(each.gpus.ids) for each in self._processes
        )

    def watch(self) -> None:
        """Helpers and caches grow outside any request, so the host can still fill up."""
        for each in self._processes:
            if each.record and not each.is_waiting and "memory" in each.record.needs:
                helpers = [helper.pid for helper in each.subprocesses(of_its_task=False)]
                each.helpers_use = memory.added_by(each.pid, helpers) if helpers else 0
        if "memory" not in self._make(self._held()) or not self._enforces:
            return
        running = [x for x in self._processes if x.record and "memory" in x.record.needs]
        running = [x for x in running if not x.is_waiting and x.entry.started and not x.verdict]
        if running and sum(map(_in_use, running)) > self._memory:
            self._stop_what_overhangs(max(running, key=_overhang))

    def _stop_what_overhangs(self, process: Process) -> None:
        if _overhang(process) <= 0:
            return
        if process.helpers_use > SMALL:
            limits.stop_helpers(process)
        elif process.entry.memory_before - process.memory_at_start > SMALL:
            limits.stop(process, "oom", Report(how="sampled", kept=_in_use(process) - process.used))

    def _held(self, but: Process | None = None) -> Counter[str]:
        total = Counter(self._booked_by_others) + Counter(self._kept_by_others)
        for each in self._processes:
            if each is not but and not each.is_shared:
                if each.record and not each.is_waiting:
                    total.update(_claim(each))
                elif each.kept is not None or each.has_booked or each.gpus.ids or but:
                    total.update(self._leftovers.of(each))
        return total

    def _make(self, held: Counter[str]) -> set[str]:
        """Returns what there is too little of now, whatever is on its way out."""
        short = {what for what, amount in held.items() if amount > self._quota(what)}
        spare = [x for x in self._processes if short and not (x.record or x.job or x.is_shared)]
        for each in spare:
            if each.kill_at is not None:
                held.subtract(each.kept or {})
        for what in short:
            for each in sorted(spare, key=lambda x: (x.kept or {}).get(what, 0), reverse=True):
                kept = each.kept or {}
                if held[what] > self._quota(what) and each.kill_at is None and what in kept:
                    self._retire(each)
                    held.subtract(kept)
        return short

    def _quota(self, what: str) -> float:
        return (self._memory or float("inf")) if what == "memory" else UNIT


def _trial(process: Process) -> int:
    """The memory that is kept for it beyond its request."""
    return process.on_trial if process.is_waiting or system.now() < process.trial_ends else 0


def _in_use(process: Process) -> int:
    if not process.entry.started:
        return 0
    before = int(process.entry.memory_before - process.memory_at_start)
    return max(before, 0) * process.has_booked + process.used + process.helpers_use


def _overhang(process: Process) -> int:
    assert process.record
    return _in_use(process) - process.record.needs["memory"]


def booked(lease: Task) -> Counter[str]:
    ids, share = Gpus.of(lease)
    return +Counter({"memory": lease.needs.get("memory", 0), **{device(x): share for x in ids}})


def _claim(process: Process) -> Counter[str]:
    assert process.record
    claim = booked(process.record)
    claim["memory"] = max(claim["memory"] + _trial(process), _in_use(process))
    return +claim
