"""The threads of a shared task process. Its main thread only starts and interrupts them."""

import _thread
import contextlib
import functools
import queue
import threading
from typing import NamedTuple

from celery.exceptions import SoftTimeLimitExceeded

from celery_allot.ledger.schema.tasks import Report
from celery_allot.worker import failures, upstream
from celery_allot.worker.child.attempt import Runner
from celery_allot.worker.child.contexts import StartUp
from celery_allot.worker.child.interrupts.delivery import Interrupts
from celery_allot.worker.child.recycling import Recycling
from celery_allot.worker.child.stalls import Stalls
from celery_allot.worker.child.storing import guard_backend
from celery_allot.worker.host import system
from celery_allot.worker.ipc import jobs
from celery_allot.worker.ipc.channel import Channel
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import OUTCOMES, SharedState, Stage
from celery_allot.worker.requests import Requests

_IDLE_SECONDS = 60
# Each thread may have a few sockets, and the usual limit for a process is 1,024.
_DESCRIPTORS = 65536

_Inbox = queue.SimpleQueue[jobs.RunInThread]


class _Working(NamedTuple):
    token: int
    runner: Runner
    interrupts: Interrupts


class Threads:
    def __init__(
        self, setup: Setup, shared: SharedState, channel: Channel, requests: Requests
    ) -> None:
        self._setup, self._shared, self._requests = setup, shared, requests
        self._channel, self._sending = channel, threading.Lock()
        self._lock = threading.Lock()
        system.allow_descriptors(_DESCRIPTORS)
        self._recycling = Recycling(setup)
        self._working: dict[int, _Working] = {}
        self._idle: list[_Inbox] = []
        """The inbox of each, the latest last."""
        self._start_up = StartUp()
        self._was_interrupted = False
        guard = functools.partial(guard_backend, setup.ctx)
        self._backends = upstream.ThreadBackends(setup.ctx.app, guard)
        upstream.share_database_pools(setup.ctx.app)
        threading.Thread(target=self._beat, args=[Stalls()], daemon=True).start()

    def start(self, order: jobs.RunInThread) -> None:
        with self._lock:
            if self._idle:
                self._idle.pop().put(order)
                return
        try:
            threading.Thread(target=self._serve, args=[order], daemon=True).start()
        except RuntimeError as error:
            token = self._shared.state.entries[order.entry].token
            self._tell(token, jobs.Ended("unstarted", Report(error=failures.describe(error))))

    def interrupt(self, index: int) -> None:
        if working := self._working.get(index):
            is_stopped = self._shared.state.entries[index].stopped
            # That may take long. `Thread.start` would also wait, for a turn among all the others.
            try:
                _thread.start_new_thread(self._deliver, (working, is_stopped))
            except RuntimeError:
                self._deliver(working, is_stopped)

    def _deliver(self, working: _Working, is_stopped: bool) -> None:
        if not (is_stopped or working.interrupts.is_closed):
            working.runner.tell_of_soft_limit()
        if working.interrupts.deliver(SystemExit if is_stopped else SoftTimeLimitExceeded):
            self._was_interrupted = True
            self._send(jobs.Interrupted())

    def _beat(self, stalls: Stalls) -> None:
        while True:
            system.sleep(min(1.0, self._setup.period / 8))
            threads = {x.token: x.interrupts.thread_id for x in self._working.copy().values()}
            if threads:
                self._send(jobs.Pulse(stalls.look(threads, self._was_interrupted)))

    def _serve(self, order: jobs.RunInThread | None) -> None:
        inbox = _Inbox()
        while order:
            self._run(order)
            order = self._next_order(inbox)
        upstream.close_databases(self._setup.ctx.app, for_good=True)

    def _next_order(self, inbox: _Inbox) -> jobs.RunInThread | None:
        with self._lock:
            self._idle.append(inbox)
        with contextlib.suppress(queue.Empty):
            return inbox.get(timeout=_IDLE_SECONDS)
        with self._lock:
            if inbox not in self._idle:
                return inbox.get()
            self._idle.remove(inbox)
        return None

    def _run(self, order: jobs.RunInThread) -> None:
        app, entry = self._setup.ctx.app, self._shared.state.entries[order.entry]
        token, interrupts = entry.token, Interrupts()
        tell = functools.partial(self._tell, token)
        runner = Runner(self._setup, self._shared, entry, tell, self._requests, interrupts)
        self._working[order.entry] = _Working(token, runner, interrupts)
        try:
            ended = jobs.Ended(*self._start_up.run(lambda: runner.run(order.job)))
        except BaseException as error:
            outcome = "unstarted" if entry.stage == Stage.SENT else "died"
            ended = jobs.Ended(outcome, Report(error=failures.describe(error)))
        interrupts.close()
        del self._working[order.entry]
        if ended.outcome == "success":
            self._backends.give_back()
        entry.outcome, entry.stage = OUTCOMES.index(ended.outcome), Stage.DONE
        ended.retire = interrupts.has_landed or self._recycling.is_due()
        tell(ended)
        if ended.outcome != "success":
            with contextlib.suppress(Exception):
                upstream.close_databases(app)

    def _tell(self, token: int, message: jobs.News) -> None:
        self._send(jobs.FromThread(token, message))

    def _send(self, message: jobs.FromThread | jobs.Interrupted | jobs.Pulse) -> None:
        with self._sending:
            self._channel.send(message)
