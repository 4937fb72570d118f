"""Stores a run's inputs block by block, in a thread. Those that are there already it compares."""

import hashlib
import logging
import operator
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from functools import partial

from kombu.exceptions import EncodeError

from celery_allot.ledger.runs import StoredRun
from celery_allot.ledger.schema.runs import AddedItems, AddItems, RunState, Span
from celery_allot.ledger.transitions import MAX_MESSAGE_BYTES
from celery_allot.model.errors import AllotError, ConfigError, LedgerFull, LedgerUnavailable
from celery_allot.model.phrases import measured
from celery_allot.model.wording import show
from celery_allot.operations import runs as operations
from celery_allot.publish.lanes import Lanes
from celery_allot.runs.intake import Intake
from celery_allot.runs.waiting import gone, patiently
from celery_allot.runtime import items
from celery_allot.runtime.app import AppContext

logger = logging.getLogger("celery_allot")

_BLOCK_ITEMS, _BLOCK_BYTES, _BLOCK_SPANS, _BLOCK_LANES = 4096, 2**17, 256, 32
# It keeps no further ahead of the workers than this.
_AHEAD_ITEMS, _AHEAD_BYTES, _AHEAD_CHUNKS = 1_000_000, 2**28, 10_000
_LOOK_SECONDS = 0.05


class Feeder:
    def __init__(
        self, ctx: AppContext, stored: StoredRun, name: str, lanes: Lanes, inputs: Iterable[object]
    ) -> None:
        self.error: BaseException | None = None
        self._has_begun = False
        """From then on, an error comes after the values of the inputs before it."""
        self.expected = operator.length_hint(inputs) or None
        self._is_in_memory = isinstance(inputs, list | tuple | set | frozenset | range)
        self._ctx, self._stored, self._name, self._lanes = ctx, stored, name, lanes
        self._intake = Intake(inputs)
        self._position, self._size = 0, 1
        self._left_over: list[object] = []
        self._is_resumed, self._may_return = False, threading.Event()
        self._thread = threading.Thread(target=self._feed, name="allot-feeder", daemon=True)

    def start(self, is_resumed: bool) -> None:
        """Returns once all that was stored before is known to be of these inputs.

        Inputs that are in memory are stored by then too, as far as it reads ahead.
        """
        self._is_resumed = is_resumed
        self._thread.start()
        self._may_return.wait()
        if self.error and not self._has_begun:
            raise self.error

    def retry(self) -> None:
        """Also the items that were refused, which only a driver can sort into lanes."""
        block, inputs = None, []
        for span in self._stored.refused():
            if span.block != block and (packed := self._stored.inputs(span.block)):
                block, inputs = span.block, self._lanes.decode(packed)
            # One that could not be encoded is stored as None.
            if span.block == block and (item := inputs[span.start - block]) is not None:
                with suppress(AllotError):
                    self._stored.admit(span, *self._lanes.of(item))
        operations.retry(self._ctx, self._name)

    def _take_over(self) -> None:
        for lane, message in self._stored.lane_messages():
            if template := patiently(partial(self._lanes.taken_over, message)):
                patiently(partial(self._stored.renew_lane, lane, template))
        self.retry()

    @property
    def is_feeding(self) -> bool:
        return self._thread.is_alive()

    def join(self) -> None:
        self._thread.join()

    def _feed(self) -> None:
        try:
            with closing(self._intake):
                while self._step():
                    pass
        except BaseException as error:
            self.error = error
            if self._has_begun:
                logger.error("allot: the run %s gets no more inputs: %r", self._name, error)
        finally:
            self._may_return.set()

    def _begin(self) -> None:
        self._has_begun = True
        self._may_return.set()

    def _state(self) -> RunState:
        return patiently(self._stored.state) or gone(self._name)

    def _step(self) -> bool:
        """Returns whether there is more to do."""
        state = self._state()
        if state.total < self._position:
            raise AllotError(
                f"Redis has lost inputs of the run {show(self._name)}. Make the same call again."
            )
        if state.total > self._position:
            self._compare()
            return True
        if state.is_whole and self._take(1, is_exact=True):
            raise self._differs(f"it has only {state.total:,}")
        if self._is_resumed:
            self._is_resumed = False
            self._take_over()
        if state.is_whole:
            return False
        if not self._is_in_memory:
            self._begin()
        while self._add_block():
            pass
        return self._state().total > self._position or bool(self._left_over)

    def _take(self, most: int, is_exact: bool) -> list[object]:
        taken, self._left_over = self._left_over[:most], self._left_over[most:]
        if not taken or (is_exact and len(taken) < most):
            taken += self._intake.take(most - len(taken), is_exact)
        if self._intake.error and len(taken) < (most if is_exact else 1):
            raise self._intake.error
        return taken

    def _compare(self) -> None:
        stored = patiently(lambda: self._stored.digest(self._position)) or gone(self._name)
        count = self._intake.ahead = int(stored.partition(":")[0])
        block = self._take(count, is_exact=True)
        if _digest(block, self._encode(block)[0]) != stored:
            last = self._position + count - 1
            raise self._differs(f"they differ between items {self._position:,} and {last:,}")
        self._position += count

    def _differs(self, how: str) -> ConfigError:
        name = show(self._name)
        return ConfigError(
            f"The run {name} was begun with other inputs: {how}. Pass the same ones in the same "
            f"order, choose another name, or first call allot.run({name}).forget()."
        )

    def _encode(self, block: list[object]) -> tuple[bytes, dict[int, Exception]]:
        """An item that cannot be sent is left out, and has its error under its place."""
        try:
            return self._encoded(block), {}
        except EncodeError:
            errors: dict[int, Exception] = {}
        for at, item in enumerate(block):
            try:
                self._encoded([item])
            except EncodeError as error:
                errors[at] = EncodeError(str(error))
        return self._lanes.encode([None if x in errors else y for x, y in enumerate(block)]), errors

    def _encoded(self, block: list[object]) -> bytes:
        if len(packed := self._lanes.encode(block)) > MAX_MESSAGE_BYTES:
            raise EncodeError(
                f"The input takes {measured(len(packed))}, but the limit is "
                f"{MAX_MESSAGE_BYTES // 2**20} MiB. Pass a path or a key instead of the data."
            )
        return packed

    def _add_block(self) -> bool:
        """Returns False at the end, and if another driver has been quicker."""
        block = self._take(self._size, is_exact=False)
        call = AddItems(id=self._stored.id, start=self._position)
        if not block:
            self._send(call)
            return False
        packed, errors = self._encode(block)
        self._size = max(min(len(block) * _BLOCK_BYTES // len(packed), 4 * self._size), 1)
        self._size = self._intake.ahead = min(self._size, _BLOCK_ITEMS)
        fitting = self._size if len(packed) > 4 * _BLOCK_BYTES else len(block)
        failures = self._sort(block[:fitting], errors, call)
        if call.count < len(block):
            block, self._left_over = block[: call.count], block[call.count :] + self._left_over
            packed = self._encode(block)[0]
        call.digest = _digest(block, packed)
        self._send(call, packed, *failures)
        if patiently(lambda: self._stored.digest(call.start)) != call.digest:
            self._left_over = block + self._left_over
            return False
        self._position += call.count
        return True

    def _sort(
        self, block: list[object], errors: dict[int, Exception], call: AddItems
    ) -> list[bytes]:
        """Gives the call as many of the items as it can carry. Returns the failures among them."""
        failures, lane = [], None
        for at, item in enumerate(block):
            if len(call.spans) == _BLOCK_SPANS or len(call.lanes) == _BLOCK_LANES:
                break
            index, error = call.start + at, errors.get(at)
            if not error and (not lane or self._lanes.varies):
                try:
                    lane = patiently(lambda: self._lanes.of(item))  # noqa: B023
                except LedgerUnavailable:
                    raise
                except AllotError as refusal:
                    error = refusal
            if error or not lane:
                failures.append(items.of_error(self._ctx.app, index, error or Exception()))
                call.spans.append(Span(start=index, count=1, block=call.start))
            elif call.spans and call.spans[-1].lane == lane.id:
                call.spans[-1].count += 1
            else:
                call.lanes[lane.id] = lane.template
                call.spans.append(Span(lane=lane.id, start=index, count=1, block=call.start))
            call.count += 1
        return failures

    def _send(self, call: AddItems, *blocks: bytes) -> None:
        """Waits while Redis is nearly full, or the run is far ahead of its workers."""
        while True:
            reply = self._add(call, blocks)
            state = reply.state or gone(self._name)
            if not blocks or state.total != call.start or state.is_whole:
                break
            if not state.unfinished or state.cause:
                raise LedgerFull(
                    f"The run {show(self._name)} does not fit: Redis is at 90 % of its maxmemory "
                    f"after {state.total:,} items. Make room, and make the same call again."
                )
            self._begin()
            time.sleep(_LOOK_SECONDS)
        while blocks and _is_far_ahead(state, reply.chunks):
            self._begin()
            time.sleep(_LOOK_SECONDS)
            reply = self._add(AddItems(id=call.id, start=-1), ())
            state = reply.state or gone(self._name)

    def _add(self, call: AddItems, blocks: Sequence[bytes]) -> AddedItems:
        return patiently(lambda: self._stored.add(call, *blocks))


def _is_far_ahead(state: RunState, chunks: int) -> bool:
    """A run that was stopped gets its inputs no further ahead, in case it is taken up again."""
    is_large = state.unfinished > _AHEAD_ITEMS or state.bytes > _AHEAD_BYTES
    return bool(state.unfinished) and (is_large or chunks > _AHEAD_CHUNKS)


def _digest(block: list[object], packed: bytes) -> str:
    return f"{len(block)}:{hashlib.blake2b(packed, digest_size=12).hexdigest()}"
