"""Keeps a worker's promises when the worker cannot: it kills first, and then tells the ledger."""

import gc
import logging
import os
import signal
import uuid
from collections.abc import Callable

from celery_allot.model.errors import AllotError
from celery_allot.worker import system, upstream
from celery_allot.worker.board import OUTCOMES, Board, Closing, Stage
from celery_allot.worker.consumer import Consumer
from celery_allot.worker.setup import Setup

logger = logging.getLogger("celery_allot")

_LOOK_SECONDS = 0.1
_IGNORED = ("SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2")


class Guard:
    def __init__(self, setup: Setup, board: Board, main_pid: int) -> None:
        self._setup = setup
        self._board = board
        self._state = board.state
        self._main = main_pid

    def run(self) -> None:
        # Out of the worker's process group, so that what kills or stops that spares the guard.
        os.setsid()
        system.adopt_orphans()
        for name in _IGNORED:
            system.on_signal(getattr(signal, name), signal.SIG_IGN)
        system.on_signal(signal.SIGTERM, lambda *_: self._board.close(Closing.WARM))
        system.on_signal(signal.SIGCHLD, signal.SIG_DFL)
        upstream.after_fork("AllotGuard")
        # The collector would otherwise touch, and so copy, every inherited page in each fork.
        gc.freeze()
        while self._main_lives() and not self._state.closing:
            if system.is_frozen(self._main):
                system.sleep(_LOOK_SECONDS)
                continue
            worker_id, started = uuid.uuid4().hex[:16], system.now()
            self._state.valid_until, self._state.ticked = 0, started
            self._state.linked = self._state.joined = 0
            consumer = system.spawn(lambda: self._consume(worker_id))  # noqa: B023
            self._watch(consumer)
            self._clean_up(worker_id, self._main_lives)
            if not self._state.closing and self._main_lives():
                # Other workers of this host may still have lost tasks to stop, too.
                system.sleep(min(1.0, self._setup.period / 4))

    def _consume(self, worker_id: str) -> None:
        system.adopt_orphans()
        upstream.after_fork("AllotConsumer")
        guard = os.getppid()
        try:
            Consumer(self._setup, self._board, worker_id).run()
        finally:
            if os.getppid() != guard:
                logger.error("allot: the guard has died, so this worker stops its placed tasks.")
                self._clean_up(worker_id, lambda: False)

    def _main_lives(self) -> bool:
        return os.getppid() == self._main

    def _watch(self, consumer: int) -> None:
        """Returns once the consumer is dead."""
        state, paused = self._state, False
        while consumer not in system.reap():
            if not self._main_lives() or state.closing == Closing.COLD:
                break
            # A worker that is stopped renews nothing, whichever of its processes got the signal.
            if system.is_frozen(self._main) != paused:
                paused = not paused
                os.kill(consumer, signal.SIGSTOP if paused else signal.SIGCONT)
            now = system.now()
            if now >= state.valid_until:
                self._fence()
                if state.joined and now - state.ticked > self._setup.trusted:
                    logger.error("allot: this worker is frozen, so its placed tasks are stopped.")
                    break
            left = state.valid_until - now
            system.sleep(min(_LOOK_SECONDS, left) if left > 0 else _LOOK_SECONDS / 4)
        else:
            return
        os.kill(consumer, signal.SIGKILL)
        while consumer not in system.reap():
            system.sleep(0.002)

    def _fence(self) -> None:
        """The leases may be lost at any moment now. Nothing may run on that a cap depends on."""
        for seat in self._board.seats():
            stage = seat.stage
            if (stage == Stage.STORING or (stage == Stage.RUNNING and seat.fenced)) and (
                not self._board.is_valid()
            ):
                seat.killed = 1
                system.signal_group(seat.pid, signal.SIGKILL)

    def _clean_up(self, worker_id: str, is_wanted: Callable[[], bool]) -> None:
        self._state.valid_until = self._state.linked = 0
        left = [seat.pid for seat in self._board.seats()]
        while left := [leader for leader in left if not system.has_stopped(leader)]:
            system.reap()
            system.sleep(0.005)
        system.reap()
        outcomes = {
            seat.token: OUTCOMES[seat.outcome] if seat.stage == Stage.DONE else "lost"
            for seat in self._board.seats()
            if seat.token and seat.stage > Stage.SENT
        }
        self._board.clear_seats()
        self._state.stopped = self._state.closing

        ledger = self._setup.site.open_ledger(self._setup.call_timeout, patience=0)
        give_up = system.now() + (self._setup.period if self._state.joined else 0)
        while True:
            try:
                ledger.bury(worker_id, outcomes)
                break
            except AllotError as error:
                if system.now() > give_up and (self._state.closing or not is_wanted()):
                    logger.warning("allot: left without telling the ledger. %s", error)
                    break
                system.sleep(_LOOK_SECONDS)
        ledger.client.close()
