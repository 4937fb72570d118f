"""Runs tasks in the threads of shared processes.

A thread cannot be killed. One that is told to stop and does not is overdue: it keeps its lease, its
process takes no further task, and that process ends once only overdue threads are left in it.
When a process dies, none can say which of its tasks did that. So each is a suspect, and from then
on has a process to itself.
"""

import logging
import signal
from collections.abc import Callable
from dataclasses import dataclass, field

from celery_allot.ledger.schema.tasks import Ending, Report, Task
from celery_allot.ledger.schema.working import Described
from celery_allot.worker.host import system
from celery_allot.worker.ipc import jobs
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import SharedState, Stage
from celery_allot.worker.supervisor import limits
from celery_allot.worker.supervisor.executor import Executor, assign, clear
from celery_allot.worker.supervisor.pool import Pool
from celery_allot.worker.supervisor.process import IDLE_SECONDS, Gpus, Process
from celery_allot.worker.supervisor.settling import Settling
from celery_allot.worker.supervisor.stalls import Stall, Vitals
from celery_allot.worker.supervisor.suspects import Alone

logger = logging.getLogger("celery_allot")

_STORING_SECONDS = 2
_NAMED = 20


@dataclass(eq=False)
class _Shared:
    process: Process
    is_fenced: bool
    """Fencing kills a whole process, so tasks that hold no cap have one of their own."""
    patience: float
    vitals: Vitals
    is_of_a_suspect: bool
    threads: set["Thread"] = field(default_factory=set)
    is_ready: bool = False
    is_open: bool = True
    """To further tasks."""
    is_reachable: bool = True
    has_stopping: bool = False
    stall: Stall | None = None

    def send(self, message: jobs.RunInThread | jobs.Interrupt) -> bool:
        try:
            if self.is_reachable:
                self.process.channel.send(message, self.patience)
        except OSError:
            # Part of the message may be in the pipe, so nothing can follow it.
            self.is_open = self.is_reachable = False
        return self.is_reachable


@dataclass(eq=False, kw_only=True)
class Thread(Executor):
    shared: _Shared
    order: jobs.RunInThread
    is_sent: bool = False
    signum: int | None = None
    is_overdue: bool = False
    blocked_beside: list[str] = field(default_factory=list)
    is_settling: bool = False
    ended: jobs.Ended | None = None
    is_stored: bool = False
    """Its ending was stored while it was overdue."""
    waits: int = 0
    """For a turn to store. Threads that it has started may wait too."""
    counted: float = 0
    storing_until: float = 0
    """If its outcome is on its way when it is to stop."""
    died_with: int = 0
    """How many tasks had started in its process when that died, itself included."""

    @property
    def token(self) -> int:
        assert self.record
        return self.record.token

    def count_waiting(self, now: float) -> None:
        if self.waits:
            self.excused += now - self.counted
        self.counted = now

    def note_wait(self, begins: bool) -> None:
        self.count_waiting(system.now())
        self.waits += 1 if begins else -1

    def is_finishing(self, now: float) -> bool:
        if self.entry.stage != Stage.STORING:
            return False
        if self.waits or not self.storing_until:
            self.shared.has_stopping = True
            self.storing_until = now + _STORING_SECONDS
        return now < self.storing_until

    def interrupt(self) -> None:
        if self.is_sent:
            self.shared.send(jobs.Interrupt(self.order.entry))

    def signal(self, signum: int) -> None:
        self.signum, self.entry.stopped = self.signum or signum, signum != signal.SIGUSR1
        self.interrupt()


class Threads:
    def __init__(
        self,
        setup: Setup,
        shared: SharedState,
        pool: Pool,
        settling: Settling,
        release: Callable[[Thread, jobs.Ended, bool], None],
        describe: Callable[[Described], None],
    ) -> None:
        self._setup, self._shared, self._pool = setup, shared, pool
        self._settling, self._release, self._describe = settling, release, describe
        self._processes: dict[Process, _Shared] = {}

    def start(self, job: jobs.Run, record: Task, alone: bool) -> Thread | None:
        """Returns None if no thread can be had."""
        try:
            shared = self._open(record.fence, alone)
            entry = self._shared.take_entry()
        except IndexError:
            shared = None
        if shared is None:
            self._pool.backoff.refusing = True
            return None
        clear(entry)
        assign(entry, record)
        entry.pid, order = shared.process.pid, jobs.RunInThread(self._shared.index_of(entry), job)
        thread = Thread(pid=entry.pid, entry=entry, record=record, shared=shared, order=order)
        thread.is_sent = shared.is_ready and shared.send(order)
        if not shared.is_reachable:
            self.rest(thread)
            return None
        kept = self._setup.keep_warm.get(record.name, IDLE_SECONDS)
        process = shared.process
        process.keep_warm, process.name = (
            max(kept, process.keep_warm if process.name else 0),
            record.name,
        )
        shared.threads.add(thread)
        return thread

    def welcome(self, process: Process) -> None:
        shared = self._processes[process]
        shared.is_ready = True
        for thread in sorted(shared.threads, key=lambda thread: thread.since):
            thread.is_sent = shared.send(thread.order)
        self.give_back_unsent(process)

    def give_back_unsent(self, process: Process) -> None:
        for thread in [each for each in self._processes[process].threads if not each.is_sent]:
            self._end(thread, jobs.Ended("unstarted", Report()))

    @property
    def stall(self) -> str | None:
        """How one of the processes makes no progress, if one makes none."""
        if not self._processes:
            return None
        return min((x.stall.cause for x in self._processes.values() if x.stall), default=None)

    @property
    def alone(self) -> list[Alone]:
        return [
            Alone(process.pid, shared.is_ready)
            for process, shared in self._processes.items()
            if shared.is_of_a_suspect and shared.threads and process.exit_code is None
        ]

    def hear(self, process: Process, message: jobs.Pulse | jobs.Interrupted) -> None:
        shared = self._processes[process]
        if isinstance(message, jobs.Interrupted):
            shared.is_open = False
        else:
            shared.vitals.note_life()
            shared.vitals.note_locked(message.locked)

    def note_end(self, thread: Thread, ended: jobs.Ended) -> None:
        thread.shared.is_open &= not ended.retire
        thread.shared.vitals.note_life()
        for other in thread.shared.threads if thread.shared.has_stopping else ():
            # It may be in line behind this one, for a connection to the broker.
            if other.storing_until and other.kill_at and thread.since < other.kill_at:
                other.storing_until = system.now() + _STORING_SECONDS
        if ended.outcome == "unstarted" and ended.report.error and not thread.verdict:
            self._pool.backoff.failed(f"a thread did not start ({ended.report.error})", Gpus())
        elif thread.verdict and ended.outcome == "died":
            ended = limits.timed(thread, thread.verdict)
        self._end(thread, ended)

    def note_exit(self, process: Process) -> None:
        shared = self._processes.pop(process)
        started = sum(thread.entry.stage > Stage.SENT for thread in shared.threads)
        for thread in list(shared.threads):
            thread.exit_code = process.exit_code
            ended = limits.cause_of_death(thread)
            if ended.outcome == "died":
                thread.died_with = started
                if shared.stall and shared.stall.is_final:
                    ended.report.error = f"its process made no progress ({shared.stall.cause})"
            self._end(thread, ended)

    def rest(self, thread: Thread) -> None:
        """Once the ledger has released its lease."""
        self._pool.backoff.refusing &= not thread.entry.started
        clear(thread.entry)
        self._shared.give_back(thread.entry)

    def watch(self, now: float, passed: float) -> None:
        """`passed` is the time since the last call, unless the ledger was away."""
        for shared in self._processes.values():
            if shared.is_ready and shared.process.listening and shared.process.kill_at is None:
                self._watch_progress(shared, passed if shared.threads else 0)
            for thread in shared.threads:
                thread.count_waiting(now)
                if thread.kill_at is None or now < thread.kill_at or thread.is_overdue:
                    continue
                if thread.is_finishing(now):
                    continue
                if thread.entry.stopped:
                    thread.is_overdue, shared.is_open = True, False
                    self._settle_early(thread)
                else:
                    thread.signal(signal.SIGKILL)
                    thread.kill_at = now + limits.CLEAN_UP_SECONDS
            if not shared.is_open:
                self._name_neighbours(shared)
        self.retire_idle()

    def _name_neighbours(self, shared: _Shared) -> None:
        ids = sorted(x.record.id for x in shared.threads if x.record and not x.is_overdue)[:_NAMED]
        for each in shared.threads:
            if each.is_overdue and each.record and ids not in ([], each.blocked_beside):
                each.blocked_beside = ids
                self._describe(Described(uid=each.record.uid, token=each.token, blocked_beside=ids))

    def retire_idle(self, everyone: bool = False) -> None:
        for process, shared in self._processes.items():
            is_idle = not shared.threads and system.now() > process.since + process.keep_warm
            if everyone or is_idle:
                shared.is_open = False
            if process.kill_at is None and not (shared.is_open and process.listening):
                # A task may have closed the pipe, so that none can say that it has ended.
                stage = Stage.DONE if not process.listening else None
                if all(each.is_overdue or each.entry.stage == stage for each in shared.threads):
                    self._pool.retire(process, at_once=not shared.is_reachable)

    def _watch_progress(self, shared: _Shared, passed: float) -> None:
        vitals = shared.vitals
        # A consumer that was held up itself has not listened.
        vitals.advance(min(passed, self._setup.call_timeout))
        shared.is_open &= not vitals.is_doubtful
        tokens = [thread.token for thread in shared.threads if not thread.is_overdue]
        shared.stall = vitals.stall(tokens, is_alone=len(shared.threads) == 1)
        if shared.stall and shared.stall.is_final:
            logger.error(
                "allot: shared process %d is replaced, and its %d tasks are lost: %s.",
                *(shared.process.pid, len(shared.threads), shared.stall.cause),
            )
            self._pool.retire(shared.process, at_once=True)

    def _open(self, is_fenced: bool, alone: bool) -> _Shared | None:
        for process, shared in () if alone else self._processes.items():
            is_usable = process.kill_at is None and process.listening
            if shared.is_open and shared.is_fenced == is_fenced and is_usable:
                return shared if shared.is_ready or not process.late else None
        if not (new := self._pool.start_shared()):
            return None
        vitals = Vitals(new.pid, self._setup.period)
        shared = _Shared(new, is_fenced, self._setup.call_timeout, vitals, alone, is_open=not alone)
        self._processes[new] = shared
        return shared

    def _settle_early(self, thread: Thread) -> None:
        """Its caller need not wait for its neighbours: the thread itself can store nothing more."""
        verdict, alone = thread.verdict, all(each.is_overdue for each in thread.shared.threads)
        assert verdict and thread.record
        if alone or thread.entry.stage != Stage.RUNNING or verdict.outcome in ("lost", "moved"):
            return
        if thread.record.batch:
            return
        if not (self._shared.is_valid() and self._settling.may_add(thread.record.token)):
            return
        why = "timeout" if verdict.outcome == "timeout" else "revoked"
        ending = Ending(why=why, host=thread.record.host, report=verdict.report)
        ending.signal = thread.signum if why == "revoked" else None

        def note(is_stored: bool) -> None:
            thread.is_settling, thread.is_stored = False, is_stored
            if thread.ended:
                self._end(thread, thread.ended)

        thread.is_settling = True
        self._settling.add(thread.record.token, ending, note)

    def _end(self, thread: Thread, ended: jobs.Ended) -> None:
        thread.ended, thread.shared.process.since = ended, system.now()
        thread.shared.threads.discard(thread)
        if not thread.is_settling:
            self._release(thread, ended, thread.is_stored)
