"""What `allot.acquire` returns."""

import asyncio
import concurrent.futures
import contextlib
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

from celery_allot.ledger.schema.permits import Acquire, AmendPermit, PermitState
from celery_allot.ledger.schema.tasks import Report
from celery_allot.ledger.schema.working import Amendment
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import AllotError, ConfigError, LeaseLost, LedgerUnavailable
from celery_allot.model.labels import family
from celery_allot.model.lengths import read_wait
from celery_allot.permits import asking
from celery_allot.permits.holder import Holder
from celery_allot.publish import refusals
from celery_allot.publish.submit import new_uid
from celery_allot.runtime import blocks, coroutines, current
from celery_allot.runtime.app import AppContext
from celery_allot.runtime.interrupting import Block
from celery_allot.runtime.lease import Lease
from celery_allot.runtime.requeue import Throttled, alone

_RETRY_SECONDS = 0.1
_STEP_SECONDS = 0.25
_CLOSED = "it was not renewed in time, its task has ended, or Redis has lost it"


class Permit(Lease):
    """A lease on no host, for the length of a `with` or an `async with` block."""

    def __init__(self, ctx: AppContext, resources: object, timeout: object) -> None:
        self.id = new_uid()
        """What `allot why` takes."""
        self.confirmed = self._heard = 0.0
        self._ctx, self._attempt = ctx, current.running.attempt
        self._ask = ask = asking.ask_for(ctx, resources, self._attempt)
        is_endless = timeout is None or timeout == math.inf
        self._timeout = None if is_endless else read_wait(timeout, "acquire: timeout")
        if is_endless:
            refusals.check_blocks(ctx, asking.WHO, ask.request.needs)
        self._holder: Holder | None = None
        self._loss: str | None = None
        self._is_entered = self._is_ended = self._is_async = self._is_cancelled = False
        self._is_left, self._threads_around = False, coroutines.blocks_threads()
        self._wake: Callable[[], object] = int
        self._interrupt: Callable[[], object] = int
        self._amendments: dict[tuple[str, bool], Amendment] = {}
        self._sending = threading.Lock()
        needs, sizes, labels = ask.request.needs, ask.request.sizes, ctx.settings.labels
        super().__init__(self.id, 0, "", needs, sizes, labels=labels, amend=self._note)

    def release(self, label: str | None = None) -> None:
        """Give one label back before the block ends, or with none given, all."""
        for each in list(self._needs) if label is None else [label]:
            super().release(each)

    def settle(self, label: str, amount: object) -> None:
        if self._is_ended:
            raise ConfigError(f"settle: the block of {asking.WHO} has ended. Settle inside it.")
        super().settle(label, amount)

    def __enter__(self) -> Self:
        if not self._begin():
            return self
        self._wake = (has_news := threading.Event()).set
        deadline = time.monotonic() + (math.inf if self._timeout is None else self._timeout)
        try:
            self._send()
            self._wait(has_news, deadline)
            self._check_grant()
        except BaseException:
            self._end("unstarted")
            raise
        blocks.enter(self.id, self._holds, self._ask.has_cap)
        if self._ask.fenced:
            self._block = block = Block().open()
            self._interrupt = lambda: block.interrupt(self._error())
        return self

    def __exit__(self, kind: object, raised: BaseException | None, *_: object) -> None:
        if self._holder and self._ask.fenced:
            self._block.close()
        error = self._error()
        self._end(*self._outcome(raised))
        if error and not raised:
            raise error

    async def __aenter__(self) -> Self:
        if not self._begin():
            return self
        loop, has_news, self._is_async = asyncio.get_running_loop(), asyncio.Event(), True
        self._wake = _from_a_thread(loop, has_news.set)
        deadline = None if self._timeout is None else loop.time() + self._timeout
        try:
            await self._in_a_thread(self._send)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    while not self._is_answered():
                        await has_news.wait()
            if self._loss or not self.token:
                await self._in_a_thread(self._check_grant)
        except BaseException:
            self._in_a_thread(self._end, "unstarted")
            raise
        blocks.enter(self.id, self._holds, self._ask.has_cap)
        self._task, self._in_threads = asyncio.current_task(), coroutines.InThreads()
        coroutines.note_threads(self._in_threads, is_open=True)
        self._interrupt = _from_a_thread(loop, self._cancel)
        return self

    async def __aexit__(self, kind: object, raised: BaseException | None, *_: object) -> None:
        if not self._holder:
            return
        task, self._task, error = self._task, None, self._error()
        is_ours = self._is_cancelled and task and not task.uncancel()
        coroutines.note_threads(self._in_threads, is_open=False)
        ending, self._is_left = self._outcome(raised), True
        if ending[0] == "failure" and self._in_threads:
            coroutines.outlast(self._in_threads)
            threading.Thread(target=self._end_after_threads, args=ending, daemon=True).start()
        else:
            await asyncio.shield(self._in_a_thread(self._end, *ending))
        if error and (not raised or (is_ours and isinstance(raised, asyncio.CancelledError))):
            raise error

    def __repr__(self) -> str:
        return f"<Lease {self.resources} on no host>"

    def hear(self, state: PermitState, sent: float) -> None:
        is_forgotten = self.token and state.token != self.token and sent > self._heard
        if state.state == "closed" or is_forgotten:
            self.lose(_CLOSED)
            return
        self.confirmed = max(self.confirmed, sent)
        if state.token and not self.token:
            self._heard, self.token = time.monotonic(), state.token
            self._wake()

    def lose(self, why: str) -> None:
        self._loss = self._loss or why
        self._wake()
        self._interrupt()

    def _begin(self) -> bool:
        """Returns False if nothing is limited."""
        if self._is_entered:
            raise ConfigError("What acquire() returns can be used once. Call it again.")
        self._is_entered = True
        if self._ctx.app.conf.task_always_eager:
            self.host, self.token = socket.gethostname(), time.time_ns() // 1000
            return False
        if around := blocks.ids():
            self._ask = asking.inside(self._ask, around)
        self._holder = Holder.of(self._ctx)
        self._holder.permits[self.id] = self
        self._lost_replies = self._ctx.ledger.client.lost_replies
        return True

    def _holds(self) -> Mapping[str, int]:
        return {} if self._is_ended or self._is_left else self._needs

    def _send(self) -> None:
        """A task sits out an outage of Redis, as it does for a call that it sends."""
        began = time.monotonic()
        while True:
            try:
                return self._ask_once()
            except LedgerUnavailable:
                is_late = self._timeout is not None and time.monotonic() > began + self._timeout
                if not self._attempt or is_late or self._is_ended or self._loss:
                    raise
            time.sleep(_RETRY_SECONDS)

    def _ask_once(self) -> None:
        ctx, ask, holder, attempt = self._ctx, self._ask, self._holder, self._attempt
        assert holder
        call = Acquire(
            uid=self.id,
            shape=ask.packed,
            line=ask.line,
            over=ask.over,
            name=f"task {attempt.task_id}" if attempt else holder.name,
            holder_id=holder.id,
            owner=attempt.lease._id if attempt else None,
            period=int(ctx.settings.lease_seconds * SECOND),
        )
        families, sent = set(map(family, self._needs)), time.monotonic()
        reply = ctx.ledger.acquire(call) if families <= holder.introduced else None
        if not reply or reply.state == "undeclared":
            asking.introduce(ctx, call, ask)
            reply = ctx.ledger.acquire(call)
            holder.introduced |= families
        if reply.refused:
            raise refusals.explain(ctx, asking.WHO, ask.shape, reply.refused)
        self.hear(reply, sent)
        if not self._is_answered():
            holder.await_grant(self.id, reply.is_alone)

    def _wait(self, has_news: threading.Event, deadline: float) -> None:
        """In short steps in a task's thread, which can be interrupted only between them."""
        attempt = self._attempt if self._attempt and self._attempt.in_thread else None
        step = _STEP_SECONDS if attempt else 3600
        while not self._is_answered() and (left := deadline - time.monotonic()) > 0:
            has_news.wait(min(left, step))
            # No interrupt comes to a thread that a coroutine has started.
            if attempt and attempt.entry.stopped and attempt.entry.token == attempt.lease.token:
                attempt.confirm()

    def _is_answered(self) -> bool:
        return bool(self.token or self._loss)

    def _check_grant(self) -> None:
        if self._loss:
            raise LeaseLost(f"{asking.WHO} has lost its place in line: {self._loss}.")
        if not self.token:
            self._end("unstarted")
            raise asking.busy(self._ctx, self._ask, self._timeout or 0)

    def _error(self) -> LeaseLost | None:
        caps = [label for label in self._ask.fenced if label in self._needs]
        if not (caps and self._loss):
            return None
        return LeaseLost(
            f"{asking.WHO} no longer holds {', '.join(caps)}: {self._loss}. Call it again, or give "
            "the label 'fence': False to let its holders run on."
        )

    def _cancel(self) -> None:
        if self._task and self._error() and not self._is_cancelled:
            self._is_cancelled = self._task.cancel()

    def _outcome(self, raised: BaseException | None) -> tuple[str, Report | None]:
        raised = raised and alone(raised)
        if not (isinstance(raised, Throttled) and raised.is_for(self)):
            return "failure" if raised else "success", None
        raised.is_heeded, self._amend = True, self._keep
        self._refund()
        return "moved", Report(throttled=raised.label, retry_after=raised.retry_after)

    def _keep(self, label: str, charge: int | None) -> None:
        amendment = Amendment(uid=self.id, token=self.token, label=label, charge=charge)
        self._amendments[label, charge is None] = amendment

    def _note(self, label: str, charge: int | None) -> None:
        self._keep(label, charge)
        if self._is_async:
            self._in_a_thread(self._tell)
        else:
            self._tell()

    def _in_a_thread(self, action: Callable[..., None], *args: Any) -> Any:
        """Returns what a coroutine may await."""
        assert self._holder
        made = self._holder.executor.submit(action, *args)
        return asyncio.wrap_future(made) if action != self._tell else None

    def _end_after_threads(self, outcome: str, report: Report | None) -> None:
        """A cancel does not stop what the block has passed to `asyncio.to_thread`."""
        assert self._holder
        while concurrent.futures.wait(self._in_threads.copy(), _STEP_SECONDS).not_done:
            if any(map(self._holds_up, self._holder.waiting.copy().values())):
                break
        self._end(outcome, report)

    def _holds_up(self, other: object) -> bool:
        """Whether one of its threads waits there for what it holds."""
        return (
            isinstance(other, Permit)
            and not (other._is_async or self._needs.keys().isdisjoint(other._needs))
            and any(each is self._in_threads for each in other._threads_around)
        )

    def _end(self, outcome: str, report: Report | None = None) -> None:
        if self._holder:
            self._holder.forget(self.id)
            self._tell(outcome, report)

    def _tell(self, outcome: str | None = None, report: Report | None = None) -> None:
        """Each call has all amendments so far, so the last one makes up for any that failed."""
        if not self._holder or self._holder.pid != os.getpid():
            return
        with self._sending:
            if self._is_ended:
                return
            self._is_ended, amendments = bool(outcome), list(self._amendments.values())
            call = AmendPermit(uid=self.id, amendments=amendments, outcome=outcome, report=report)
            try:
                self._ctx.ledger.amend_permit(call)
            except AllotError:
                # A request that got no reply may have been granted, or may yet be.
                is_unanswered = self._ctx.ledger.client.lost_replies != self._lost_replies
                self._holder.unsent += [call] * bool(outcome and (self.confirmed or is_unanswered))


def _from_a_thread(
    loop: asyncio.AbstractEventLoop, action: Callable[[], object]
) -> Callable[[], None]:
    def call() -> None:
        # The loop may have been closed.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(action)

    return call
