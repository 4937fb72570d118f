"""Keeps a worker's promises when the worker cannot: it kills first, and then tells the ledger."""

import contextlib
import gc
import logging
import math
import os
import signal
import uuid

from celery_allot.model.errors import AllotError
from celery_allot.worker import upstream
from celery_allot.worker.host import descendants, system
from celery_allot.worker.ipc.setup import Setup
from celery_allot.worker.ipc.shared import OUTCOMES, Closing, SharedState, Stage
from celery_allot.worker.supervisor.consumer import Consumer
from celery_allot.worker.supervisor.limits import CLEAN_UP_SECONDS

logger = logging.getLogger("celery_allot")

_LOOK_SECONDS = 0.1
_IGNORED = ("SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2")


class Guard:
    def __init__(self, setup: Setup, shared: SharedState, main_pid: int) -> None:
        self._setup = setup
        self._shared = shared
        self._state = shared.state
        self._main = main_pid
        self._suspended: set[int] = set()

    def run(self) -> None:
        # Out of the worker's process group, so that what kills or stops that spares the guard.
        os.setsid()
        system.adopt_orphans()
        for name in _IGNORED:
            system.on_signal(getattr(signal, name), signal.SIG_IGN)
        system.on_signal(signal.SIGTERM, lambda *_: self._shared.close(Closing.WARM))
        system.on_signal(signal.SIGCHLD, signal.SIG_DFL)
        upstream.after_fork("AllotGuard")
        # The collector would otherwise touch, and so copy, every inherited page in each fork.
        gc.freeze()
        self._take_over()
        state, guard = self._state, os.getpid()
        while self._is_wanted():
            if system.is_frozen(self._main):
                system.sleep(_LOOK_SECONDS)
                continue
            state.ticked = system.now()
            state.joined = state.calling = state.frozen = 0
            state.worker_id = uuid.uuid4().hex[:16].encode()
            self._watch(system.spawn(lambda: self._consume(guard)))
            self._clean_up()
            if self._is_wanted():
                # Other workers of this host may still have lost tasks to stop, too.
                system.sleep(min(1.0, self._setup.period / 4))

    def _take_over(self) -> None:
        """Finishes the work of a guard that was killed, perhaps together with its consumer."""
        state = self._state
        with contextlib.suppress(OSError):
            # The session shows that the id has not since gone to a stranger.
            if state.consumer and os.getsid(state.consumer) == state.guard:
                system.kill(state.consumer)
        state.guard, state.consumer = os.getpid(), 0
        if state.worker_id:
            self._clean_up()

    def _consume(self, guard: int) -> None:
        self._state.consumer = os.getpid()
        if os.getppid() != guard:
            return
        system.adopt_orphans()
        upstream.after_fork("AllotConsumer")
        try:
            Consumer(self._setup, self._shared, self._state.worker_id.decode(), guard).run()
        finally:
            self._state.valid_until = 0
            if os.getppid() != guard:
                logger.error("allot: the guard has died, so this worker stops its placed tasks.")
                self._clean_up()

    def _is_wanted(self) -> bool:
        return os.getppid() == self._main and not self._state.closing

    def _watch(self, consumer: int) -> None:
        """Returns once the consumer is dead."""
        state = self._state
        give_up = math.inf
        while consumer not in system.reap():
            if state.closing == Closing.COLD:
                # The consumer first lets its tasks clean up.
                give_up = min(give_up, system.now() + 2 * CLEAN_UP_SECONDS)
            if os.getppid() != self._main or system.now() > give_up:
                break
            # A worker that is stopped renews nothing, whichever of its processes got the signal.
            state.frozen = system.is_frozen(self._main)
            left = state.valid_until - system.now()
            if left > 0:
                self._resume()
            else:
                self._shared.fence()
                self._suspend()
                if self._is_frozen(consumer):
                    logger.error("allot: this worker is frozen, so its placed tasks are stopped.")
                    break
            system.sleep(min(_LOOK_SECONDS, left) if left > 0 else _LOOK_SECONDS)
        else:
            return
        os.kill(consumer, signal.SIGKILL)
        while consumer not in system.reap():
            system.sleep(0.002)

    def _is_frozen(self, consumer: int) -> bool:
        state = self._state
        if not state.joined or state.frozen:
            return bool(state.joined)
        # No timeout bounds a name lookup, so a host that is only cut off can be long in one call.
        stuck = not state.calling or system.is_frozen(consumer)
        return bool(stuck and system.now() - state.ticked > self._setup.trusted)

    def _suspend(self) -> None:
        """An outcome on its way to the result backend has to wait until its lease is confirmed."""
        for entry in self._shared.entries():
            pid = entry.pid
            if entry.stage == Stage.STORING and not self._shared.is_valid():
                system.signal_group(pid, signal.SIGSTOP)
                self._suspended.add(pid)

    def _resume(self) -> None:
        if self._suspended:
            for pid in self._suspended.intersection(entry.pid for entry in self._shared.entries()):
                system.signal_group(pid, signal.SIGCONT)
            self._suspended.clear()

    def _clean_up(self) -> None:
        """Safe to repeat from any point, should the process that does it be killed."""
        state = self._state
        state.valid_until = state.linked = 0
        self._suspended.clear()
        while entries := list(self._shared.entries()):
            gone = descendants.kill_all([entry.pid for entry in entries])
            if descendants.kill_own():
                for entry in entries:
                    entry.pid = 0 if entry.pid in gone else entry.pid
            system.sleep(0.005)
            system.reap()
        # A process that hangs while it is forked has no entry.
        descendants.kill_own()
        state.stopped = state.closing
        entries = state.entries[: state.entries_used]
        begun = [entry for entry in entries if entry.token and entry.stage > Stage.SENT]
        self._deregister(
            {x.token: OUTCOMES[x.outcome] if x.stage == Stage.DONE else "lost" for x in begun},
            {x.token: charges for x in begun if (charges := x.read_charges())},
        )
        state.worker_id = b""
        self._shared.clear_entries()

    def _deregister(self, outcomes: dict[int, str], charges: dict[int, dict[str, int]]) -> None:
        ledger = self._setup.ctx.open_ledger(self._setup.call_timeout, patience=0)
        give_up = system.now() + (self._setup.period if self._state.joined else 0)
        while True:
            try:
                ledger.deregister(self._state.worker_id.decode(), outcomes, charges)
                break
            except AllotError as error:
                self._state.stopped = self._state.closing
                if system.now() > give_up and not self._is_wanted():
                    logger.warning("allot: left without telling the ledger. %s", error)
                    break
                system.sleep(_LOOK_SECONDS)
        ledger.client.close()
