"""The attempts that a worker holds leases for: starts each grant, and releases each ending."""

from collections.abc import Collection

from celery_allot.ledger.schema.tasks import Report, Task
from celery_allot.ledger.schema.working import Delivery, Described, Release
from celery_allot.model.labels import THREAD_SLOTS
from celery_allot.worker.host import system
from celery_allot.worker.ipc import jobs
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import Closing, Notes, SharedState, TimeLimits
from celery_allot.worker.supervisor.beginnings import Beginnings
from celery_allot.worker.supervisor.executor import Executor
from celery_allot.worker.supervisor.leftovers import SMALL
from celery_allot.worker.supervisor.link import Link
from celery_allot.worker.supervisor.notices import Notices
from celery_allot.worker.supervisor.pool import Pool
from celery_allot.worker.supervisor.process import Process
from celery_allot.worker.supervisor.relay import Relay
from celery_allot.worker.supervisor.settling import Settling
from celery_allot.worker.supervisor.suspects import Suspects, is_suspect
from celery_allot.worker.supervisor.thread_subprocesses import ThreadSubprocesses
from celery_allot.worker.supervisor.threads import Thread, Threads


class Attempts:
    def __init__(
        self, setup: Setup, shared: SharedState, pool: Pool, link: Link, relay: Relay
    ) -> None:
        self.running: dict[int, Executor] = {}
        """By token."""
        self.releasing: dict[int, Executor] = {}
        """Ended, until the ledger confirms that."""
        self.dying: set[Process] = set()
        self.watch_at = 0.0
        """When the watcher next looks at them."""
        self.notes = Notes([], {}, {})
        self.settling = Settling(setup, pool, link)
        self.subprocesses = ThreadSubprocesses(pool.descendants, self.release)
        self.threads = Threads(
            setup, shared, pool, self.settling, self.subprocesses.end, link.note_progress
        )
        self.beginnings = Beginnings(link)
        self.suspects = Suspects(setup)
        self.notices = Notices(setup, shared, link)
        self._shared, self._state, self._pool, self._link = shared, shared.state, pool, link
        self._relay = relay

    def relay(self, ended: int, token: int, record: bytes, message: bytes) -> None:
        """The slot whose token has `ended` goes on with this call, as `take_on` will hear."""
        process = self.releasing.get(ended)
        if isinstance(process, Process) and process.record:
            job = jobs.Run(record, message, [], False, system.now(), *self._told(process.record))
            self._relay.send(process, token, job)

    def take_on(self, grants: list[Delivery], stops: Collection[int], claimed: float) -> None:
        for grant in grants:
            if self._relay.process:
                self._note_running(self._relay.take_note(grant.record), grant.record)
            elif is_suspect(grant):
                self.suspects.add(grant, claimed)
                self._describe(grant, lacks_process=True)
            else:
                self._start(grant, claimed, stopped=grant.record.token in stops)
        if self.suspects:
            self.start_suspects(stops)

    def start_suspects(self, stops: Collection[int] = ()) -> None:
        for each in self.suspects.withdraw(stops, everyone=bool(self._state.closing)):
            self._start(*each, stopped=True)
        while self.suspects and (claim := self.suspects.take(self.threads.alone)):
            self._describe(claim.grant, lacks_process=False)
            self._start(*claim, stopped=False, alone=True)

    def _describe(self, grant: Delivery, lacks_process: bool) -> None:
        uid, token = grant.record.uid, grant.record.token
        self._link.note_progress(Described(uid=uid, token=token, lacks_process=lacks_process))

    def admit(self) -> None:
        for process in self._pool.admit():
            self.release(process, jobs.Ended("unstarted", Report()))
        self.note_leaving()

    def release(self, executor: Executor, ended: jobs.Ended, is_stored: bool = False) -> None:
        record, outcome, report = executor.record, ended.outcome, ended.report
        assert record
        if executor.peak > (report.peak or 0):
            report.peak = executor.peak
        if isinstance(executor, Process):
            if "memory" in record.needs and outcome in ("success", "oom"):
                self._pool.leftovers.learn(executor, record, report)
            cached = executor.entry.memory_before - executor.memory_at_start
            report.cached = cached if cached > SMALL and executor.entry.started else 0
            report.is_cold = executor.is_cold
        # The ledger has to look at these, so they do not simply make way for the next call.
        is_kept = report.sizing or (outcome == "failure" and "keep_failed" in record.shape)
        report.is_stored = is_stored
        if outcome in ("unstarted", "skipped", "revoked"):
            self._shared.totals.add(record.name, -1)
        elif report.calls > 1:
            self._shared.totals.add(record.name, report.calls - 1)
        self._link.releases.append(
            Release(
                uid=record.uid,
                token=record.token,
                outcome=outcome,
                id=None if is_kept else record.id,
                report=report,
                redefined=ended.redefined,
                died_with=executor.died_with if isinstance(executor, Thread) else 0,
            )
        )
        if record.spends:
            self.beginnings.forget(record.token)
        self.releasing[record.token] = self.running.pop(record.token)

    def take_back(self, released: list[int]) -> None:
        """The executors of these tokens, whose release the ledger has confirmed."""
        for token in released:
            executor = self.releasing.pop(token, None)
            if isinstance(executor, Thread):
                self.threads.rest(executor)
            elif isinstance(executor, Process) and executor is not self._relay.process:
                self._pool.rest(executor)
                if executor.kill_at is not None:
                    self.dying.add(executor)

    def note_leaving(self) -> None:
        self.dying.update(
            process
            for process in self._pool.by_pid.values()
            if process.kill_at is not None and process not in self.releasing.values()
        )

    def _start(self, grant: Delivery, claimed: float, stopped: bool, alone: bool = False) -> None:
        record = grant.record
        told = self._told(record)
        job = jobs.Run(grant.packed, grant.message, grant.peers, grant.doubt, claimed, *told)
        stopped |= self._state.closing == Closing.COLD or self.notices.precedes(record.token)
        executor: Executor | None = None
        if not stopped and THREAD_SLOTS in record.needs:
            executor = self.threads.start(job, record, alone)
        elif not stopped:
            executor = self._pool.start(job, record)
        if executor:
            self._note_running(executor, record)
        else:
            self._link.releases.append(
                Release(uid=record.uid, token=record.token, outcome="unstarted")
            )

    def _told(self, record: Task) -> tuple[dict[str, list[object]], TimeLimits | None]:
        """What remote control has said that bears on a call of this task."""
        return self.notes.revoked_stamps, self.notes.time_limits.get(record.name)

    def _note_running(self, executor: Executor, record: Task) -> None:
        self.running[record.token] = executor
        self._shared.totals.add(record.name, 1)
        if record.spends:
            self.beginnings.expect(record.token, executor)
