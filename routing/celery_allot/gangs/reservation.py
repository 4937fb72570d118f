"""Bundles held for the length of a block."""

import contextlib
import math
import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Self

from celery_allot.gangs.canvas import MAX_MEMBERS, check_strategy
from celery_allot.gangs.keeper import keeper_of
from celery_allot.gangs.watch import Watch
from celery_allot.ledger import shapes
from celery_allot.ledger.schema.requests import Bundle, Shape, Strategy
from celery_allot.ledger.schema.sending import Reserve
from celery_allot.ledger.transitions import SECOND
from celery_allot.model.errors import (
    ConfigError,
    LeaseLost,
    LedgerUnavailable,
    Unschedulable,
)
from celery_allot.model.lengths import read_wait
from celery_allot.model.request import describe_needs, parse_bundle
from celery_allot.model.wording import show
from celery_allot.publish import header, refusals, upstream
from celery_allot.publish.shaping import kin_of, priority_level
from celery_allot.publish.submit import new_uid
from celery_allot.runtime import blocks, current
from celery_allot.runtime.app import AppContext, app_context
from celery_allot.runtime.lease import Lender

_WHO = "The reservation"
_RETRY_SECONDS = 0.1


def reserve(
    bundles: Iterable[Mapping[str, object]],
    strategy: str = "strict_spread",
    timeout: float | str | timedelta | datetime | None = None,
) -> "Reservation":
    """For a `with` block: waits until every bundle is held at once, or for `timeout`."""
    task = upstream.worker_task()
    ctx = app_context(task.app if task else None)
    layout = check_strategy(strategy, "reserve")
    if isinstance(bundles, Mapping | str) or not isinstance(bundles, Iterable):
        raise ConfigError(f"reserve() takes a list such as [{{'cpu': 2}}], not {show(bundles)}.")
    requests = [
        parse_bundle(ctx.settings, bundle, f"reserve: bundle {number}")
        for number, bundle in enumerate(bundles, 1)
    ]
    if not 0 < len(requests) <= MAX_MEMBERS:
        raise ConfigError(
            f"A reservation has from 1 to {MAX_MEMBERS} bundles, but this one has {len(requests)}."
        )
    is_endless = timeout is None or timeout == math.inf
    patience = math.inf if is_endless else read_wait(timeout, "reserve: timeout")
    parts = [shapes.bundle(request.needs, request.sizes) for request in requests]
    return Reservation(ctx, parts, layout, patience)


class Reservation(Lender):
    def __init__(
        self, ctx: AppContext, bundles: list[Bundle], strategy: Strategy, timeout: float
    ) -> None:
        self.id = new_uid()
        """What `allot why` takes."""
        self.hosts: list[str] = []
        """The host of each bundle."""
        self._ctx = ctx
        self._bundles = bundles
        self._strategy = strategy
        self._timeout = timeout
        self._reference = {"sub": self.id}
        self._entered = self._is_open = False
        self._watch: Watch | None = None
        self._cleanup = contextlib.ExitStack()

    @property
    def is_held(self) -> bool:
        """False outside its block, and from the moment that it is lost."""
        return self._is_open and not (self._watch and self._watch.loss)

    def __enter__(self) -> Self:
        if self._entered:
            raise ConfigError("A reservation can be used once. Call reserve() again.")
        self._entered = True
        if self._ctx.app.conf.task_always_eager:
            self.hosts = [socket.gethostname()] * len(self._bundles)
            self._is_open = True
            return self
        with contextlib.ExitStack() as cleanup:
            shape = self._shape()
            self._check(shape)
            cleanup.callback(self._unless_forked, os.getpid(), self._close)
            self._ask(shape)
            keeper = None
            if current.running.attempt is None:
                keeper = keeper_of(self._ctx.ledger.client, self._ctx.settings.lease_seconds)
                cleanup.callback(self._unless_forked, os.getpid(), keeper.drop)
                keeper.keep(self.id)
            self._wait(shape)
            self._watch = Watch(self._ctx, self.id, self._caps(), keeper)
            cleanup.enter_context(self._watch.watching())
            cleanup.callback(current.reservation.reset, current.reservation.set(self._reference))
            self._cleanup = cleanup.pop_all()
        self._is_open = True
        blocks.enter(self.id, lambda: self._total() if self._is_open else {})
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        error = self._watch and self._watch.end()
        self._is_open = False
        self._cleanup.close()
        if error and not raised:
            raise error

    def __repr__(self) -> str:
        return f"<Reservation {self.id} on {', '.join(self.hosts) or 'no host yet'}>"

    def _shape(self) -> Shape:
        inherited: header.Header = {}
        header.add_sender(inherited, self.id)
        if "parent" in inherited:
            self._reference["owner"] = inherited["parent"]
        shape = Shape(kind="reservation", bundles=self._bundles, strategy=self._strategy)
        shape.priority, (shape.parent, shape.within) = (
            priority_level(self._ctx, None),
            kin_of(inherited),
        )
        shape.around = blocks.ids()
        return shape

    def _total(self) -> Counter[str]:
        return sum((Counter(bundle.needs) for bundle in self._bundles), Counter())

    def _check(self, shape: Shape) -> None:
        ctx, attempt = self._ctx, current.running.attempt
        if shape.within or refusals.over_caps(ctx, shape):
            return
        refusals.check_hosts(ctx, _WHO, shape)
        if self._timeout == math.inf:
            refusals.check_blocks(ctx, _WHO, self._total())
        if attempt is None:
            return
        lease = attempt.lease
        reason = ctx.views.fit.never_fits(shape, without=(lease.host, lease._needs))
        if reason and not ctx.views.fit.never_fits(shape, without=(lease.host, {})):
            held = {label: lease._needs[label] for label in lease.resources}
            raise Unschedulable(
                f"{_WHO} can never be granted while the task that asks for it holds "
                f"{describe_needs(held, lease._sizes)} on {lease.host}: it {reason}. Give that "
                "task no such label, or lend what it holds with within=current_lease()."
            )

    def _ask(self, shape: Shape) -> None:
        ctx, attempt, task = self._ctx, current.running.attempt, upstream.worker_task()
        asker = f"{task.name}[{task.request.id}]" if task else None
        call = Reserve(
            uid=self.id,
            shape=shape.packed(),
            name=asker or f"process {os.getpid()} on {socket.gethostname()}",
            owner=attempt.lease._id if attempt else None,
            period=int(ctx.settings.lease_seconds * SECOND),
            over=refusals.over_caps(ctx, shape),
        )
        if refused := ctx.ledger.reserve(call):
            raise refusals.explain(ctx, _WHO, shape, refused)

    def _wait(self, shape: Shape) -> None:
        ledger, period = self._ctx.ledger, self._ctx.settings.lease_seconds
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                reply = ledger.renew(self.id, period)
                if reply.state == "held":
                    self.hosts = [host for host, _ in reply.peers]
                    return
                if reply.state == "closed":
                    raise LeaseLost(
                        f"{_WHO} ended before it could be used: the one around it was released, "
                        "a host left, or Redis lost it. Call reserve() again."
                    )
                left = deadline - time.monotonic()
                if left <= 0:
                    raise Unschedulable(
                        f"{_WHO} was not granted within {self._timeout:g} s. "
                        + self._ctx.views.fit.shortfall(shape)
                    )
                pause = max(0.01, min(left, 1, period / 5))
                ledger.client.command("BLPOP", ledger.client.keys("wakeup", self.id), pause)
            except LedgerUnavailable:
                if time.monotonic() > min(deadline, ledger.client.answered + period):
                    raise

    def _caps(self) -> list[str]:
        """Its labels for which a task would be fenced."""
        specs = {x: self._ctx.settings.label(x) for bundle in self._bundles for x in bundle.needs}
        return [name for name, spec in specs.items() if spec.total is not None and spec.fence]

    def _unless_forked(self, pid: int, end: Callable[[str], None]) -> None:
        if os.getpid() == pid:
            end(self.id)

    def _close(self, id: str) -> None:
        try:
            self._ctx.ledger.unreserve(id)
        except LedgerUnavailable:
            # A task's would last as long as the task. Any other lapses by itself.
            if attempt := current.running.attempt:
                threading.Thread(target=self._close_later, args=(attempt,), daemon=True).start()

    def _close_later(self, attempt: current.Attempt) -> None:
        while attempt.entry.token == attempt.lease.token:
            time.sleep(_RETRY_SECONDS)
            with contextlib.suppress(LedgerUnavailable):
                return self._ctx.ledger.unreserve(self.id)
