"""The loop that takes grants from the ledger, hands them to processes, and releases them."""

import contextlib
import logging
import os
import select
import signal

from billiard.common import TERM_SIGNAL

from celery_allot.ledger.schema.tasks import Report
from celery_allot.worker.host import system
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import Closing, SharedState
from celery_allot.worker.supervisor import limits
from celery_allot.worker.supervisor.attempts import Attempts
from celery_allot.worker.supervisor.folder import Folder
from celery_allot.worker.supervisor.link import DeclaredDead, Link
from celery_allot.worker.supervisor.listener import Listener
from celery_allot.worker.supervisor.pool import Pool
from celery_allot.worker.supervisor.relay import Relay
from celery_allot.worker.supervisor.reviewer import Reviewer
from celery_allot.worker.supervisor.syncer import Syncer
from celery_allot.worker.supervisor.watcher import Watcher

logger = logging.getLogger("celery_allot")


class Consumer:
    def __init__(self, setup: Setup, shared: SharedState, worker_id: str, guard: int) -> None:
        self._shared = shared
        self._state = shared.state
        self._guard = guard
        self._pid = os.getpid()
        self._link = link = Link(setup, worker_id)
        self._poller = system.native("select", "poll")()
        self._pool = pool = Pool(setup, shared, self._poller, self._leave_behind)
        self._reviewer = Reviewer(setup, shared, self._leave_behind)
        self._folder = Folder(setup, self._leave_behind)
        relay = Relay(shared, pool, self._poller, setup.call_timeout)
        self._attempts = attempts = Attempts(setup, shared, pool, link, relay)
        self._syncer = Syncer(
            setup,
            shared,
            worker_id,
            link=link,
            attempts=attempts,
            pool=pool,
            reviewer=self._reviewer,
            folder=self._folder,
            poller=self._poller,
        )
        self._listener = Listener(attempts, pool, link)
        self._watcher = Watcher(setup, shared, attempts, pool, self._syncer.upkeep)
        self._notes_version = -1
        self._tidy_at = 0.0

    def run(self) -> None:
        """Returns when a warm shutdown is complete, or when the guard has to take over."""
        signal.set_wakeup_fd(self._shared.wake_on_signals(), warn_on_full_buffer=False)
        system.on_signal(signal.SIGCHLD, lambda *_: None)
        self._poller.register(self._shared.wake_fd, select.POLLIN)
        self._read_notes()
        try:
            while not self._is_finished():
                self._turn()
        except DeclaredDead:
            logger.error(
                "allot: this worker was silent for a lease period, so its %d leases are lost. "
                "It stops those tasks and joins again.",
                len(self._attempts.running),
            )

    def _is_finished(self) -> bool:
        if not self._state.closing:
            return False
        if self._attempts.running or (self._attempts.settling.process and self._shared.is_valid()):
            return False
        return self._syncer.may_leave() and self._watcher.let_all_go()

    def _turn(self) -> None:
        now = self._state.ticked = system.now()
        if self._attempts.running or self._attempts.settling.process:
            self._state.worked = now
        due = min(self._syncer.next_sync(), self._tidy_at, self._attempts.beginnings.look_at)
        if self._attempts.running or self._attempts.dying or self._attempts.suspects:
            due = min(due, self._attempts.watch_at)
        for fd, _ in self._poller.poll(max(0.0, due - now) * 1000):
            if process := self._pool.by_fd.get(fd):
                self._listener.listen(process)
            elif fd == self._syncer.wakeup_fd:
                self._syncer.answer_wakeup()
            elif fd == self._shared.wake_fd:
                self._wake()
        now = system.now()
        if now >= self._attempts.watch_at:
            self._watcher.watch(now)
            if self._pool.waiting and self._pool.room.has_neighbours:
                self._syncer.sync_at = 0
        if now >= self._attempts.beginnings.look_at:
            self._attempts.beginnings.look()
        if now >= self._tidy_at:
            self._tidy(now)
        if now >= self._syncer.next_sync():
            self._syncer.sync()

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._shared.wake_fd, 4096)
        codes = system.reap()
        self._reviewer.note_exits(codes)
        self._folder.note_exits(codes)
        for process in self._pool.note_exits(codes):
            # What it wrote just before it died still counts.
            self._listener.listen(process)
            self._attempts.dying.add(process)
            self._attempts.watch_at = 0
        self._read_notes()
        if self._state.closing and not self._syncer.is_closed:
            self._syncer.sync_at = 0
        if self._state.closing == Closing.COLD:
            self._attempts.notices.watch(self._attempts.running.values())
            for executor in self._attempts.running.values():
                limits.stop(executor, "lost", Report(), TERM_SIGNAL)

    def _read_notes(self) -> None:
        if self._state.notes_version != self._notes_version and (read := self._shared.read_notes()):
            self._notes_version, self._attempts.notes = read
            self._reviewer.queues = self._attempts.notes.queues
            self._link.offer(self._attempts.notes)
            self._syncer.sync_at = 0

    def _tidy(self, now: float) -> None:
        self._tidy_at = now + self._syncer.beat
        if os.getppid() != self._guard:
            raise SystemExit
        if not self._shared.is_valid():
            # The guard has done this already, unless it is frozen itself.
            self._shared.fence()
        self._read_notes()
        self._watcher.tidy()

    def _leave_behind(self) -> None:
        """In a new process: drops its copies of the consumer's connections."""
        if os.getppid() != self._pid:
            # It has died, perhaps with the guard, and before this process had its tripwire.
            raise SystemExit
        for process in self._pool.by_pid.values():
            process.channel.close()
        self._syncer.wakeup.close()
        self._link.ledger.client.close()
        system.on_signal(signal.SIGCHLD, signal.SIG_DFL)
