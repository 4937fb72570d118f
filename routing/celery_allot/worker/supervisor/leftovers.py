"""What tasks leave in a process, and whether the next task may run on top of it.

A busy process cannot be retired, so it may hold only what its task's request covers. A model that
an earlier call loaded is covered, since the request had to pay for the loading. A cache that grows
with each call is not. Only a second call in the same process tells the two apart: that is a trial,
for which room is kept for both the leftovers and the request.
"""

from typing import NamedTuple

from celery_allot.ledger.schema.base import Amounts
from celery_allot.ledger.schema.tasks import Report, Task
from celery_allot.model.amounts import UNIT
from celery_allot.worker.host import memory, system
from celery_allot.worker.host.gpu_memory import GpuMemory
from celery_allot.worker.supervisor.process import Process

SMALL = 32 * 2**20
"""Any process grows by about this much."""
_CONTEXT_SHARE = 0.1
"""Of its share of a GPU, what a process may keep under another task: CUDA's own context."""
_BARRED_SECONDS = 600


class _Habit(NamedTuple):
    growth: int
    seconds: float


def device(gpu: str) -> str:
    """Its key in Amounts, beside `memory`."""
    return f"gpu:{gpu}"


def set_up_of(record: Task) -> str:
    """Calls with the same one are expected to cache the same things."""
    return record.affinity or record.name


class Leftovers:
    def __init__(self, gpu_memory: GpuMemory) -> None:
        self._gpu_memory = gpu_memory
        self._habits: dict[tuple[str, bool], _Habit] = {}
        """By task, and whether the process had its set-up: the most that a call has taken."""
        self._barred: dict[str, float] = {}

    def of(self, process: Process) -> Amounts:
        """What a process that runs no task keeps, with its helpers. Without NVML, all its share."""
        if process.kept is None:
            size = memory.used_by(process.pid, process.memory_at_fork, process.pids()[1:], 0)
            process.kept = {"memory": size} if size > SMALL else {}
            if process.gpus.ids and not process.is_held:
                use = self._gpu_memory.used_by(process.pids(), process.since)
                share = process.gpus.share if use is None else round(min(use.share, 1) * UNIT)
                process.kept |= {device(gpu): share for gpu in process.gpus.ids if share}
        return process.kept

    def by_tasks(self, process: Process) -> int:
        """The memory that a new process would not have."""
        left = self.of(process).get("memory", 0) + process.memory_at_fork - process.memory_at_start
        return left if left > SMALL else 0

    def suit(self, process: Process, record: Task) -> bool | None:
        """Whether the task may run in this idle process. None if that would be a trial."""
        asked, is_warm = record.needs.get("memory", 0), set_up_of(record) in process.set_ups
        if process.gpus.ids and process.set_ups - {set_up_of(record)}:
            on_gpu = self.of(process).get(device(process.gpus.ids[0]), 0)
            if on_gpu > process.gpus.share * _CONTEXT_SHARE:
                return False
        if not (asked or process.has_booked) or not (left := self.by_tasks(process)):
            return True
        if not asked or left > asked:
            return is_warm and not asked
        if record.affinity and is_warm:
            return True
        if habit := self._habits.get((record.name, is_warm)):
            return left + habit.growth <= asked
        return None if is_warm and self._barred.get(record.name, 0) < system.now() else False

    def begin(self, process: Process, record: Task) -> None:
        asked, set_up = record.needs.get("memory", 0), set_up_of(record)
        process.is_warm = bool(asked and set_up in process.set_ups and self.by_tasks(process))
        if process.gpus.ids or len(process.set_ups) > 100:
            process.set_ups.clear()
        process.set_ups.add(set_up)
        process.has_booked |= bool(asked)

    def learn(self, process: Process, record: Task, report: Report) -> None:
        """From a call that asks for memory. Not from one that raised, perhaps before its set-up."""
        if report.ran is not None:
            growth, seconds = self._habits.get(key := (record.name, process.is_warm), (0, 0.0))
            self._habits[key] = _Habit(max(growth, report.peak or 0), max(seconds, report.ran))

    def seconds_of(self, name: str) -> float:
        """How long a call of this task takes in a new process."""
        return self._habits.get((name, False), _Habit(0, 0)).seconds

    def bar_trials(self, name: str) -> None:
        self._barred[name] = system.now() + _BARRED_SECONDS
